//! Turns a command's options into the [`Package`](crate::Package) that is submitted.
//!
//! [`SubmitOptions`], [`ExampleOptions`] and [`ShellOptions`] are each parsed with clap, and produce a
//! [`SubmissionPlan`]. Nothing in this folder opens a file or reads a variable: it asks the [`SubmitterEnvironment`] that the caller
//! passes in. So a server can accept untrusted options without exposing its own machine.

mod configuration;
mod keys;
mod options;
mod placement;
mod plan;
mod scheduling;
mod sizes;
mod sql;
pub mod values;

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::{Arg, Args, value_parser};
use nmhost_protocol::Exit;
use nmhost_protocol::settings::{self, Settings};
use nmhost_rpc::messages::Visibility;

use self::configuration::Configuration;
pub use self::keys::{ARCHIVE_SETTINGS, FILE_SETTINGS, NETWORK_TIMEOUT, RESERVED_ID};
pub use self::options::RunOptions;
pub(crate) use self::options::text;
pub use self::placement::Placement;
use self::plan::ApplicationKind;
pub use self::plan::SubmissionPlan;
pub use self::sizes::local_cores;
use self::values::{size, time_limit};
use crate::error::{CommandFailed, bad_options};
use crate::package::{BuiltinModules, Module, PackagedFile};

const EXAMPLES: [&str; 10] =
    ["pi", "wordcount", "sort", "sessions", "etl", "pagerank", "kmeans", "tasks", "jobs", "repl"];

/// The source of everything that a submission reads besides its options.
pub trait SubmitterEnvironment {
    /// Whether the application goes to a cluster even if no option says so.
    fn names_a_cluster(&self) -> bool;

    /// The settings that options override.
    fn default_settings(&self) -> Result<Settings>;

    /// The value for an `--env NAME` that has none.
    fn variable(&self, name: &str) -> Result<OsString>;

    fn working_directory(&self) -> Result<String>;

    /// Splits `PATH[::GUEST]` into the host's path and the guest's.
    fn split_grant<'a>(&self, given: &'a str) -> Result<(&'a str, &'a str)>;

    fn module(&self, name: &OsStr, visibility: Visibility) -> Result<Module, Exit>;

    /// The files and archives that are submitted with the application.
    fn files(&self, settings: &Settings, visibility: Visibility) -> Result<Vec<PackagedFile>>;
}

/// The inputs to a [`SubmissionPlan`], besides the options.
pub struct PlanInputs<'a> {
    pub machine: &'a dyn SubmitterEnvironment,
    pub builtins: &'static BuiltinModules,
    /// The module or the example's name, and then its arguments.
    pub command: &'a [OsString],
    /// The caller's own settings, which win over all others.
    pub settings: Vec<(&'static str, Option<String>)>,
}

#[derive(Args)]
pub struct SubmitOptions {
    #[command(flatten)]
    pub run: RunOptions,
    /// The module's main is an ApplicationMaster of its own
    #[arg(long)]
    pub framework: bool,
}

#[derive(Args)]
pub struct ExampleOptions {
    #[command(flatten)]
    pub run: RunOptions,
}

#[derive(Args)]
pub struct ShellOptions {
    #[command(flatten)]
    pub run: RunOptions,
    /// How many containers to run, in waves if they do not all fit [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    num_containers: Option<u32>,
    /// Memory of each [default: 1g, or what fits]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    container_memory: Option<u64>,
    /// Cores of each [default: 1]
    #[arg(long, alias = "container-vcores", value_name = "N", value_parser = value_parser!(u32).range(1..))]
    container_cores: Option<u32>,
    /// The longest that one may run
    #[arg(long, value_name = "DURATION", value_parser = time_limit)]
    container_timeout: Option<Duration>,
    /// How often one that fails is run again [default: 0]
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Start each line of output with the container's input, or else its YARN_SHELL_ID, and a tab
    #[arg(long)]
    tag: bool,
    /// Start no more containers once one has failed
    #[arg(long)]
    halt_on_failure: bool,
}

/// Hides an option that is only for jobs. `nmhost shell` accepts those because it shares its settings with jobs.
pub fn hide_if_for_jobs(option: Arg) -> Arg {
    let is_for_jobs = option.get_long().is_some_and(|name| {
        name.contains("executor") || name.starts_with("driver-") || ["class", "deploy-mode"].contains(&name)
    });
    if is_for_jobs { option.hide(true) } else { option }
}

impl SubmitOptions {
    pub fn plan(&self, inputs: &PlanInputs) -> Result<SubmissionPlan> {
        let module = inputs.module(&self.run)?;
        let program = match (self.framework, module.is_job()) {
            (true, _) => ApplicationKind::Framework(module),
            (false, true) => ApplicationKind::Job(module),
            (false, false) => ApplicationKind::Plain(module),
        };
        inputs.plan(&self.run, inputs.configuration(&self.run, [])?, program)
    }
}

impl ExampleOptions {
    pub fn plan(&self, inputs: &PlanInputs) -> Result<SubmissionPlan> {
        let name = inputs.program()?.to_string_lossy();
        if !EXAMPLES.contains(&&*name) {
            return Err(bad_options(anyhow!(
                "there is no example {name:?}; the examples are {}",
                EXAMPLES.join(", ")
            )));
        }
        let module = inputs.builtins.example(&name).map_err(CommandFailed)?;
        let configuration = inputs.configuration(&self.run, [(settings::CLASS, Some(name.into()))])?;
        inputs.plan(&self.run, configuration, ApplicationKind::Job(module))
    }
}

impl ShellOptions {
    pub fn plan(&self, inputs: &PlanInputs) -> Result<SubmissionPlan> {
        let module = inputs.module(&self.run)?;
        let given = [
            (settings::SHELL_CONTAINERS, self.num_containers.map(|count| count.to_string())),
            (settings::SHELL_MEMORY, self.container_memory.map(|bytes| format!("{bytes}b"))),
            (settings::SHELL_CORES, self.container_cores.map(|count| count.to_string())),
            (settings::SHELL_RETRIES, self.retries.map(|count| count.to_string())),
            (settings::SHELL_TAG, self.tag.then(|| "true".into())),
            (settings::SHELL_HALT, self.halt_on_failure.then(|| "true".into())),
            ("spark.limit.time", self.container_timeout.map(|time| format!("{}ms", time.as_millis()))),
        ];
        let mut configuration = inputs.configuration(&self.run, given)?;
        if self.run.num_executors.is_some() {
            configuration.warnings.push("warning: --num-executors is for jobs; use --num-containers".into());
        }
        inputs.plan(&self.run, configuration, ApplicationKind::Plain(module))
    }
}

impl PlanInputs<'_> {
    fn program(&self) -> Result<&OsString> {
        self.command.first().ok_or_else(|| bad_options(anyhow!("the command names no module")))
    }

    fn module(&self, options: &RunOptions) -> Result<Module> {
        Ok(self.machine.module(self.program()?, options.visibility()).map_err(CommandFailed)?)
    }

    fn configuration(
        &self,
        options: &RunOptions,
        more: impl IntoIterator<Item = (&'static str, Option<String>)>,
    ) -> Result<Configuration> {
        options
            .configuration(self.machine, more.into_iter().chain(self.settings.clone()))
            .map_err(bad_options)
    }

    fn plan(
        &self,
        options: &RunOptions,
        configuration: Configuration,
        program: ApplicationKind,
    ) -> Result<SubmissionPlan> {
        let args = self
            .command
            .iter()
            .enumerate()
            .skip(1)
            .map(|(index, arg)| text(arg, &format!("argument {index}")));
        let args = args.collect::<Result<_>>().map_err(bad_options)?;
        SubmissionPlan::new(self, options, configuration, program, args).map_err(bad_options)
    }
}
