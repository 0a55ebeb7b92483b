use std::time::Duration;

use nmhost_protocol::Resources;
use nmhost_protocol::settings::{self, BadSetting, Settings};
use nmhost_protocol::units::{GIB, MIB};

/// The settings that the master goes by, with Spark's defaults.
pub struct Config {
    pub executors: u32,
    pub executor_size: Resources,
    pub max_task_failures: u32,
    pub max_executor_failures: u32,
    /// `None` in client mode, where the driver holds nothing of the cluster's while it dawdles.
    pub context_wait: Option<Duration>,
}

impl Config {
    pub fn read(settings: &Settings) -> Result<Self, BadSetting> {
        let count = |key, default| Ok(settings.number(key)?.map_or(default, std::num::NonZeroU32::get));
        let executors = count(settings::EXECUTOR_INSTANCES, 2)?;
        let local = settings.get(settings::MASTER).is_some_and(|master| master.starts_with("local"));
        let context_wait = settings.duration(settings::CONTEXT_WAIT, Duration::from_millis(1))?;
        Ok(Self {
            executors,
            executor_size: Resources {
                memory: settings.size(settings::EXECUTOR_MEMORY, MIB)?.unwrap_or(GIB),
                cores: count(settings::EXECUTOR_CORES, 1)?,
            },
            max_task_failures: count(settings::TASK_MAX_FAILURES, if local { 1 } else { 4 })?,
            max_executor_failures: count(
                settings::EXECUTOR_MAX_FAILURES,
                executors.saturating_mul(2).max(3),
            )?,
            context_wait: (settings.get(settings::DEPLOY_MODE) == Some("cluster"))
                .then(|| context_wait.unwrap_or(Duration::from_secs(100))),
        })
    }
}
