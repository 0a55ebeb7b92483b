//! spark-submit's options and nmhost's own, and the values that are derived from them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, ValueEnum, value_parser};
use nmhost_common::paths::normalize;
use nmhost_protocol::settings;
use nmhost_rpc::messages::{FolderGrant, Visibility};

use super::configuration::{Configuration, SettingOptions};
use super::values::{size, time_limit};
use super::{SubmitterEnvironment, keys};

/// The options that say what to run, and not what to read from the submitter's machine.
#[derive(Args)]
pub struct RunOptions {
    /// local, local[N], local[*], yarn or spark://HOST:PORT [default: yarn if a cluster is asked for, else local[*]]
    #[arg(long, value_name = "URL")]
    master: Option<String>,
    /// Where the driver runs: in this command, or beside its ApplicationMaster [default: client]
    #[arg(long, value_name = "MODE", value_parser = ["client", "cluster"])]
    deploy_mode: Option<String>,
    /// Which of the module's jobs to run
    #[arg(long, value_name = "NAME")]
    class: Option<String>,
    /// The application's name
    #[arg(long)]
    name: Option<String>,
    /// [default: `default`, or the only one that you may use]
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// A fixed number of executors [default: as many as the tasks need; 1 on a local master]
    #[arg(long, value_name = "N")]
    pub(super) num_executors: Option<u32>,
    /// Tasks that each executor runs at once [default: 1, or all on a local master]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    executor_cores: Option<u32>,
    /// [default: 1g, or what fits; on a local master, 1g for each core]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    executor_memory: Option<u64>,
    /// In place of --num-executors: as many executors as have this many cores
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    total_executor_cores: Option<u32>,
    /// Cores to reserve for a driver in cluster mode [default: none]
    #[arg(long, value_name = "N")]
    driver_cores: Option<u32>,
    /// At most 4g [default: 1g, or what fits]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    driver_memory: Option<u64>,
    /// Who shares a node's copy of the module and the files
    #[arg(long, value_name = "SCOPE", default_value = "private")]
    visibility: VisibilityOption,
    #[command(flatten)]
    sources: SettingOptions,
    /// The higher goes first among your applications, and among users if the queue allows [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Words to find the application by, separated by commas
    #[arg(long, value_name = "TAGS")]
    tags: Option<String>,
    /// Run on the nodes that were started with this --label
    #[arg(long, value_name = "NAME")]
    node_label: Option<String>,
    /// Nodes or hosts to prefer for containers, separated by commas
    #[arg(long, value_name = "NAMES")]
    hosts: Option<String>,
    /// Racks to prefer after those
    #[arg(long, value_name = "NAMES")]
    racks: Option<String>,
    /// Start a cluster-mode driver again if it fails, up to 10 times in all
    #[arg(long)]
    supervise: bool,
    /// Print the settings that the application gets
    #[arg(long, short)]
    pub verbose: bool,
    /// Print only the application's own output, and errors
    #[arg(long, short, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Grant a folder, to read
    #[arg(long, value_name = "PATH[::GUEST]")]
    dir: Vec<OsString>,
    /// Grant a folder, to read and write
    #[arg(long, value_name = "PATH[::GUEST]")]
    dir_rw: Vec<OsString>,
    /// A variable for every container. A bare name copies its value from here
    #[arg(long, value_name = "K[=V]")]
    env: Vec<OsString>,
    /// The application's longest life, such as 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = time_limit)]
    pub timeout: Option<Duration>,
    /// Attach to your application with this key if it runs or has succeeded, and else start one
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub key: Option<String>,
    /// Print the application's id and leave it running, in cluster mode
    #[arg(long)]
    pub detach: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum VisibilityOption {
    /// Whoever submits the same content
    Public,
    /// This user's applications
    Private,
    /// Only this application
    Application,
}

pub fn text(given: &OsStr, what: &str) -> Result<String> {
    let not_text = || anyhow!("{what}, {given:?}, is not UTF-8, and WASI carries only text");
    given.to_str().map(String::from).ok_or_else(not_text)
}

impl RunOptions {
    pub fn visibility(&self) -> Visibility {
        match self.visibility {
            VisibilityOption::Public => Visibility::Public,
            VisibilityOption::Private => Visibility::Private,
            VisibilityOption::Application => Visibility::Application,
        }
    }

    /// `more` are the command's own options, as settings.
    pub(super) fn configuration<'a>(
        &self,
        machine: &dyn SubmitterEnvironment,
        more: impl IntoIterator<Item = (&'a str, Option<String>)>,
    ) -> Result<Configuration> {
        let count = |given: Option<u32>| given.map(|count| count.to_string());
        let size = |given: Option<u64>| given.map(|bytes| format!("{bytes}b"));
        let given = [
            (settings::MASTER, self.master.clone()),
            (settings::DEPLOY_MODE, self.deploy_mode.clone()),
            (settings::CLASS, self.class.clone()),
            (settings::APP_NAME, self.name.clone()),
            (keys::QUEUE, self.queue.clone()),
            (settings::EXECUTOR_INSTANCES, count(self.num_executors)),
            (settings::EXECUTOR_CORES, count(self.executor_cores)),
            (settings::EXECUTOR_MEMORY, size(self.executor_memory)),
            (keys::TOTAL_CORES, count(self.total_executor_cores)),
            (settings::DRIVER_CORES, count(self.driver_cores)),
            (settings::DRIVER_MEMORY, size(self.driver_memory)),
            (keys::PRIORITY, self.priority.map(|priority| priority.to_string())),
            (keys::TAGS, self.tags.clone()),
            (keys::LABEL, self.node_label.clone()),
            (settings::HOSTS, self.hosts.clone()),
            (settings::RACKS, self.racks.clone()),
            (keys::SUPERVISE, self.supervise.then(|| "true".into())),
        ];
        self.sources.gather(machine.default_settings()?, given.into_iter().chain(more))
    }

    pub fn environment(&self, machine: &dyn SubmitterEnvironment) -> Result<Vec<(String, String)>> {
        let variable = |given: &OsString| {
            let mut halves = given.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
            let name = text(halves.next().unwrap_or_default(), "a name for --env")?;
            ensure!(!name.is_empty(), "--env needs a name, as in NAME=VALUE");
            let value = halves.next().map_or_else(|| machine.variable(&name), |value| Ok(value.into()))?;
            // The value may be a secret, and is not shown.
            let value = value.into_string().map_err(|_| anyhow!("the value of --env {name} is not UTF-8"))?;
            Ok((name, value))
        };
        self.env.iter().map(variable).collect()
    }

    pub(super) fn folders(
        &self,
        machine: &dyn SubmitterEnvironment,
        working_directory: &str,
    ) -> Result<Vec<FolderGrant>> {
        let given = self.dir.iter().map(|dir| (dir, false)).chain(self.dir_rw.iter().map(|dir| (dir, true)));
        let folder = |(given, writable): (&OsString, bool)| {
            let given = text(given, "a granted folder")?;
            let (host, guest) = machine.split_grant(&given)?;
            ensure!(
                !host.is_empty() && !guest.is_empty(),
                "write the grant {given:?} as PATH or PATH::GUEST"
            );
            Ok(FolderGrant {
                host: normalize(working_directory, host),
                guest: normalize(working_directory, guest),
                writable,
                rules: Vec::new(),
            })
        };
        given.map(folder).collect()
    }
}
