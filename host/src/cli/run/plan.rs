//! From options to all that the cluster is told.

use anyhow::{Context, Result};
use nmhost_protocol::Resources;
use nmhost_protocol::settings::{self, Settings};
use nmhost_scheduler::{DEFAULT_QUEUE, Submission};

use super::options::{QUEUE, RunOptions};
use super::placement::Placement;
use super::sizes::Sizes;
use crate::client::{Module, Package, Packed};
use crate::limits::LimitOption;
use crate::messages::{ApplicationSpec, Folder, MasterKind};

pub enum Program {
    /// Built on `SparkContext`.
    Job(Module),
    /// Its `main` is an ApplicationMaster.
    Framework(Module),
    /// Any WASI program, which DistributedShell runs.
    Plain(Module),
}

/// Everything but the sizes, which depend on the cluster.
pub struct Plan {
    pub placement: Placement,
    program: Program,
    settings: Settings,
    args: Vec<String>,
    env: Vec<(String, String)>,
    files: Vec<Packed>,
    folders: Vec<Folder>,
    working_directory: String,
    lifetime: Option<u64>,
    attached: bool,
}

impl Plan {
    pub fn new(
        options: &RunOptions,
        mut settings: Settings,
        program: Program,
        args: Vec<String>,
    ) -> Result<Self> {
        let working_directory = std::env::current_dir().context("the working directory is gone")?;
        let working_directory = working_directory.to_string_lossy().into_owned();
        LimitOption::in_settings(&settings)?;
        Ok(Self {
            placement: Placement::decide(options, &mut settings)?,
            program,
            settings,
            args,
            env: options.environment()?,
            files: options.files()?,
            folders: options.folders(&working_directory)?,
            working_directory,
            lifetime: options.timeout.map(|time| time.as_millis() as u64),
            attached: !options.detach,
        })
    }

    /// Only a job has a driver that can run in the client.
    pub fn deploy_mode(&self) -> &'static str {
        match (&self.program, self.placement) {
            (Program::Job(_), Placement::Cluster { driver_on_node: false } | Placement::Local { .. }) => {
                "client"
            }
            _ => "cluster",
        }
    }

    /// Gives warnings too.
    pub fn package(self, largest_node: Option<Resources>) -> Result<(Package, Vec<String>)> {
        let Self { placement, program, mut settings, args, env, mut files, folders, .. } = self;
        let (Program::Job(own) | Program::Framework(own) | Program::Plain(own)) = &program;
        let file_name = own.packed.resource.name.clone();
        let default_name = settings.get(settings::CLASS).unwrap_or(&file_name);
        let name = settings.get(settings::APP_NAME).unwrap_or(default_name).to_owned();
        settings.set(settings::APP_NAME, &name);
        if let Program::Plain(_) = program {
            settings.set(settings::SHELL_PROGRAM, &file_name);
        }

        let mut sizes = Sizes::new(&mut settings, placement, largest_node);
        let mut master = sizes.master()?;
        let (module, kind, label, worker) = match program {
            Program::Job(module) => {
                let (driver, mut kind) = (sizes.driver()?, MasterKind::ClientJob);
                if placement == (Placement::Cluster { driver_on_node: true }) {
                    (master, kind) =
                        (master + driver, MasterKind::ClusterJob { driver_memory: driver.memory });
                }
                (module, kind, "SPARK", Some(sizes.executor(master)?))
            }
            Program::Framework(module) => (module, MasterKind::Framework, "YARN", None),
            Program::Plain(module) => {
                files.push(module.packed);
                let shell = Module::shell_master().map_err(|exit| anyhow::anyhow!(exit.message))?;
                (shell, MasterKind::Framework, "SHELL", Some(sizes.shell_container(master)?))
            }
        };
        let warnings = sizes.warnings;
        let queue = settings.get(QUEUE).unwrap_or(DEFAULT_QUEUE).into();
        let submission =
            Submission { name, kind: label.into(), queue, master, worker, lifetime: self.lifetime };
        let package = Package::new(module.packed, files, |module, resources| ApplicationSpec {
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
        })?;
        Ok((package, warnings))
    }
}
