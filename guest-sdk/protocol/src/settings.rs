//! An application's settings, with the keys and defaults that more than one crate reads.
//!
//! `nmhost submit` fills in the sizes, [`DYNAMIC_ALLOCATION`] and [`DEPLOY_MODE`].

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::master::Locality;
use crate::units;

pub const APP_NAME: &str = "spark.app.name";
pub const MASTER: &str = "spark.master";
/// `client` or `cluster`.
pub const DEPLOY_MODE: &str = "spark.submit.deployMode";
/// What `--class` was given.
pub const CLASS: &str = "spark.app.class";
pub const EXECUTOR_INSTANCES: &str = "spark.executor.instances";
pub const EXECUTOR_CORES: &str = "spark.executor.cores";
/// A bare number is MiB, as for every memory key.
pub const EXECUTOR_MEMORY: &str = "spark.executor.memory";
pub const DRIVER_CORES: &str = "spark.driver.cores";
pub const DRIVER_MEMORY: &str = "spark.driver.memory";
pub const DEFAULT_PARALLELISM: &str = "spark.default.parallelism";
pub const MAX_RESULT_SIZE: &str = "spark.driver.maxResultSize";
pub const TASK_MAX_FAILURES: &str = "spark.task.maxFailures";
pub const EXECUTOR_MAX_FAILURES: &str = "spark.executor.maxNumFailures";
pub const STAGE_MAX_ATTEMPTS: &str = "spark.stage.maxConsecutiveAttempts";
pub const EXCLUDE_ON_FAILURE: &str = "spark.excludeOnFailure.enabled";
/// A bare number is milliseconds, as for the durations of speculation.
pub const EXCLUSION_TIMEOUT: &str = "spark.excludeOnFailure.timeout";
pub const SPECULATION: &str = "spark.speculation";
pub const SPECULATION_INTERVAL: &str = "spark.speculation.interval";
pub const SPECULATION_QUANTILE: &str = "spark.speculation.quantile";
pub const SPECULATION_MULTIPLIER: &str = "spark.speculation.multiplier";
pub const SPECULATION_MIN_RUNTIME: &str = "spark.speculation.minTaskRuntime";
pub const SPECULATION_THRESHOLD: &str = "spark.speculation.task.duration.threshold";
/// How long a cluster-mode `main` may take to make its context. A bare number is milliseconds.
pub const CONTEXT_WAIT: &str = "spark.yarn.am.waitTime";
/// The longest that a task waits for the node, and then the rack, that has its data. A bare number is
/// milliseconds.
pub const LOCALITY_WAIT: &str = "spark.locality.wait";
/// This key and the next are prefixes, which a variable's name follows.
pub const EXECUTOR_ENV: &str = "spark.executorEnv.";
pub const MASTER_ENV: &str = "spark.yarn.appMasterEnv.";
/// Where executors and shell containers should run: see [`Settings::locality`].
pub const HOSTS: &str = "spark.placement.hosts";
pub const RACKS: &str = "spark.placement.racks";
pub const STRICT_PLACEMENT: &str = "spark.placement.strict";

pub const DYNAMIC_ALLOCATION: &str = "spark.dynamicAllocation.enabled";
pub const MIN_EXECUTORS: &str = "spark.dynamicAllocation.minExecutors";
pub const MAX_EXECUTORS: &str = "spark.dynamicAllocation.maxExecutors";
pub const INITIAL_EXECUTORS: &str = "spark.dynamicAllocation.initialExecutors";
pub const ALLOCATION_RATIO: &str = "spark.dynamicAllocation.executorAllocationRatio";
/// A bare number is seconds, for this and the next two.
pub const BACKLOG_TIMEOUT: &str = "spark.dynamicAllocation.schedulerBacklogTimeout";
pub const SUSTAINED_BACKLOG_TIMEOUT: &str = "spark.dynamicAllocation.sustainedSchedulerBacklogTimeout";
pub const IDLE_TIMEOUT: &str = "spark.dynamicAllocation.executorIdleTimeout";

/// The name under which `nmhost shell` stages its program.
pub const SHELL_PROGRAM: &str = "spark.shell.program";
pub const SHELL_CONTAINERS: &str = "spark.shell.containers";
pub const SHELL_CORES: &str = "spark.shell.cores";
pub const SHELL_MEMORY: &str = "spark.shell.memory";
/// How often a failed shell container is run again.
pub const SHELL_RETRIES: &str = "spark.shell.retries";
/// Whether each line of a shell container's output starts with its input.
pub const SHELL_TAG: &str = "spark.shell.tag";
/// Whether no more shell containers start once one has failed.
pub const SHELL_HALT: &str = "spark.shell.haltOnFailure";
/// Whether the shell's master has a [list of inputs](crate::sweep).
pub const SHELL_EACH: &str = "spark.shell.each";
/// Whether it prints a [`Finished`](crate::sweep::Finished) for each input.
pub const SHELL_JOBLOG: &str = "spark.shell.joblog";

pub const MASTER_MEMORY: &str = "spark.yarn.am.memory";
pub const PROFILER: &str = "spark.profiler.executor.enabled";
/// Followed by a limit's name.
pub const LIMIT_PREFIX: &str = "spark.limit.";

/// Each of these three is a list of users. With `.groups` after it, it is a list of groups.
pub const VIEW_ACLS: &str = "spark.ui.view.acls";
pub const MODIFY_ACLS: &str = "spark.modify.acls";
pub const ADMIN_ACLS: &str = "spark.admin.acls";

/// Spark's default for a driver, an executor and a shell container.
pub const DEFAULT_MEMORY: u64 = units::GIB;
/// The number of executors, or under dynamic allocation the initial number.
pub const DEFAULT_EXECUTORS: u32 = 2;
/// All that wasm32 can address.
pub const MAX_DRIVER_MEMORY: u64 = 4 * units::GIB;

/// What an application was submitted with, by key. Each reader gives `None` for a key that is not set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Settings(pub BTreeMap<String, String>);

/// A setting whose value cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("the setting {key} is wrong: {problem}")]
#[cfg_attr(target_family = "wasm", non_exhaustive)]
#[deny(missing_docs)]
pub struct BadSetting {
    /// Which one.
    pub key: String,
    /// What is wrong with its value.
    pub problem: String,
}

#[deny(missing_docs)]
impl Settings {
    /// Its text.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Changes this copy alone.
    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.0.insert(key.into(), value.to_string());
    }

    /// A number, or whatever else parses from text.
    pub fn number<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>, BadSetting> {
        self.read(key, |text| text.trim().parse().map_err(|error| format!("{text:?}: {error}")))
    }

    /// Its items are separated by commas.
    pub fn list(&self, key: &str) -> Vec<String> {
        let items = self.get(key).unwrap_or("").split(',').map(str::trim);
        items.filter(|item| !item.is_empty()).map(String::from).collect()
    }

    /// The settings whose keys start so, without that start.
    pub fn family(&self, start: &str) -> Vec<(String, String)> {
        self.0
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(start)?.into(), value.clone())))
            .collect()
    }

    /// Where `spark.placement.hosts`, `.racks` and `.strict` want containers.
    pub fn locality(&self) -> Result<Locality, BadSetting> {
        let strict = self.flag(STRICT_PLACEMENT)?.unwrap_or(false);
        Ok(Locality { hosts: self.list(HOSTS), racks: self.list(RACKS), strict, avoid: Vec::new() })
    }

    /// `true` or `false`, in any case.
    pub fn flag(&self, key: &str) -> Result<Option<bool>, BadSetting> {
        let parse = |text: &str| text.trim().to_ascii_lowercase().parse();
        self.read(key, |text| parse(text).map_err(|_| format!("{text:?} is neither true nor false")))
    }

    /// The bytes in a size like `1.5g`. A number with no unit counts in `bare`.
    pub fn size(&self, key: &str, bare: u64) -> Result<Option<u64>, BadSetting> {
        self.read(key, |text| units::parse_size(text, bare))
    }

    /// A time like `30s`. A number with no unit counts in `bare`.
    pub fn duration(&self, key: &str, bare: Duration) -> Result<Option<Duration>, BadSetting> {
        self.read(key, |text| units::parse_duration(text, bare))
    }

    fn read<T, E: Display>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, BadSetting> {
        let value = self.get(key).map(parse).transpose();
        value.map_err(|problem| BadSetting { key: key.into(), problem: problem.to_string() })
    }
}
