//! Turns options into the submission that is sent to the cluster.

use std::sync::Arc;

use anyhow::Result;
use nmhost_common::limits::LimitOption;
use nmhost_protocol::settings::{self, Settings};
use nmhost_rpc::messages::{ApplicationSpec, FolderGrant, LocalResource, MasterKind, RmRequest, Stdin};
use nmhost_scheduler::{Headroom, Submission};

use super::configuration::Configuration;
use super::options::RunOptions;
use super::placement::Placement;
use super::sizes::ContainerSizes;
use super::{PlanInputs, keys, scheduling};
use crate::deliveries::Deliveries;
use crate::package::{BuiltinModules, Module, Package, PackagedFile};
use crate::stdin::choose_stdin;

/// The submitted module, by how it is run.
pub enum ApplicationKind {
    /// Built on `SparkContext`.
    Job(Module),
    /// Its `main` is an ApplicationMaster.
    Framework(Module),
    /// Any WASI program, which DistributedShell runs.
    Plain(Module),
}

impl ApplicationKind {
    fn module(&self) -> &LocalResource {
        let (Self::Job(own) | Self::Framework(own) | Self::Plain(own)) = self;
        &own.packed.resource
    }
}

/// A submission without its container sizes, which depend on the cluster.
pub struct SubmissionPlan {
    pub placement: Placement,
    program: ApplicationKind,
    builtins: &'static BuiltinModules,
    pub(crate) settings: Settings,
    pub args: Vec<String>,
    env: Vec<(String, String)>,
    pub(crate) files: Vec<PackagedFile>,
    pub(super) folders: Vec<FolderGrant>,
    pub(crate) working_directory: String,
    pub(crate) fetch: Option<String>,
    pub(crate) deliveries: Arc<Deliveries>,
    submission: Submission,
    warnings: Vec<String>,
    verbose: bool,
    pub is_quiet: bool,
    /// Whether a local master may start the user's module on quickly compiled code.
    pub allows_quick_code: bool,
    attached: bool,
}

impl SubmissionPlan {
    pub(super) fn new(
        PlanInputs { machine, builtins, .. }: &PlanInputs,
        options: &RunOptions,
        Configuration { mut settings, mut warnings }: Configuration,
        program: ApplicationKind,
        args: Vec<String>,
    ) -> Result<Self> {
        let working_directory = machine.working_directory()?;
        LimitOption::in_settings(&settings)?;
        let placement = Placement::decide(options, machine.names_a_cluster(), &mut settings)?;
        let in_cluster_mode = placement == Placement::Cluster { driver_on_node: true };
        let driver_is_here = matches!(program, ApplicationKind::Job(_)) && !in_cluster_mode;
        let submission = scheduling::submission(&settings, placement, driver_is_here, &mut warnings)?;
        if options.key.is_some() && matches!(placement, Placement::Local { .. }) {
            warnings.push(
                "warning: a local master remembers nothing, so --key has no effect; add --master yarn".into(),
            );
        }
        let leaves = keys::WAIT.iter().any(|key| matches!(settings.flag(key), Ok(Some(false))));
        let mut env = options.environment(*machine)?;
        for (key, name) in keys::S3 {
            let value = settings.get(key).filter(|_| env.iter().all(|(given, _)| given != name));
            // Hadoop takes a bare host name.
            let scheme = if name == "AWS_ENDPOINT_URL" && value.is_some_and(|it| !it.contains("://")) {
                "https://"
            } else {
                ""
            };
            env.extend(value.map(|value| (name.into(), format!("{scheme}{value}"))));
        }
        Ok(Self {
            placement,
            program,
            files: machine.files(&settings, options.visibility())?,
            builtins,
            settings,
            args,
            env,
            folders: options.folders(*machine, &working_directory)?,
            working_directory,
            fetch: None,
            deliveries: Arc::default(),
            submission: Submission {
                lifetime: options.timeout.map(|time| time.as_millis() as u64),
                key: options.key.clone(),
                ..submission
            },
            warnings,
            verbose: options.verbose,
            is_quiet: options.quiet,
            allows_quick_code: false,
            attached: !(options.detach || leaves && in_cluster_mode),
        })
    }

    /// The module that the user named, which is not the master's if that is DistributedShell's.
    pub fn own_module(&self) -> &LocalResource {
        self.program.module()
    }

    /// The request for the cluster's headroom. Pass its reply to [`Self::package`].
    pub fn headroom_request(&self) -> RmRequest {
        RmRequest::Room { queue: self.submission.queue.clone(), label: self.submission.label.clone() }
    }

    /// Only a job has a driver that can run in the client, but the mode also decides who gets the command's stdin.
    pub fn deploy_mode(&self) -> &'static str {
        if self.placement == (Placement::Cluster { driver_on_node: true }) { "cluster" } else { "client" }
    }

    /// Sizes the containers, and returns the package with any warnings.
    pub fn package(self, room: Option<Headroom>) -> Result<(Package, Vec<String>)> {
        let Self { placement, program, mut settings, args, env, mut files, folders, .. } = self;
        let file_name = program.module().name.clone();
        let default_name = settings.get(settings::CLASS).unwrap_or(&file_name);
        let name = settings.get(settings::APP_NAME).unwrap_or(default_name).to_owned();
        settings.set(settings::APP_NAME, &name);
        if let ApplicationKind::Plain(_) = program {
            settings.set(settings::SHELL_PROGRAM, &file_name);
        }

        let mut sizes = ContainerSizes::new(&mut settings, placement, room.map(|room| room.largest_node));
        let mut master = sizes.master()?;
        let (module, kind, label, worker) = match program {
            ApplicationKind::Job(module) => {
                let (driver, mut kind) = (sizes.driver()?, MasterKind::ClientJob);
                if placement == (Placement::Cluster { driver_on_node: true }) {
                    (master, kind) =
                        (master + driver, MasterKind::ClusterJob { driver_memory: driver.memory });
                }
                (module, kind, "SPARK", Some(sizes.executor(master)?))
            }
            ApplicationKind::Framework(module) => (module, MasterKind::Framework, "YARN", None),
            ApplicationKind::Plain(module) => {
                files.push(module.packed);
                let shell = Module::builtin(self.builtins.shell_master)
                    .map_err(|exit| anyhow::anyhow!(exit.message))?;
                (shell, MasterKind::Framework, "SHELL", Some(sizes.shell_container(master)?))
            }
        };
        let mut warnings = [self.warnings, sizes.warnings].concat();
        if self.verbose {
            warnings.extend(settings.0.iter().map(|(key, value)| {
                format!("setting {key}={}", nmhost_common::redaction::value(key, value))
            }));
        }
        let elastic = label == "SPARK" && settings.flag(settings::DYNAMIC_ALLOCATION)? == Some(true);
        let label = settings.get(keys::APPLICATION_TYPE).unwrap_or(label).into();
        let submission = Submission { name, kind: label, master, worker, elastic, ..self.submission };
        let stdin = match kind {
            // The driver reads stdin in this process.
            MasterKind::ClientJob => Stdin::Empty,
            _ => {
                let runs_alone = settings.get(settings::SHELL_CONTAINERS).is_none_or(|count| count == "1")
                    && settings.get(settings::SHELL_EACH).is_none();
                choose_stdin(placement == Placement::Cluster { driver_on_node: true }, runs_alone)
            }
        };
        let mut package = Package::new(module.packed, files, |module, resources| ApplicationSpec {
            submission,
            kind,
            module,
            args,
            env,
            settings,
            resources,
            folders,
            working_directory: self.working_directory,
            attached: self.attached,
            local: matches!(placement, Placement::Local { .. }),
            stdin,
            fetch: self.fetch,
        })?;
        package.deliveries = self.deliveries;
        Ok((package, warnings))
    }
}
