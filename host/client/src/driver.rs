//! A job's driver in client mode: the same sandbox as on a node, with the terminal's stdin and stdout.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use nmhost_common::files::ScratchDir;
use nmhost_common::limits::Limits;
use nmhost_common::temp_dir::TempDir;
use nmhost_node_manager::guest::{
    EntryPoint, GuestServices, Instance, InstanceKind, MasterConnector, SessionOffer, load_program,
};
use nmhost_node_manager::localization::{check_hash, lay_out, unpack};
use nmhost_protocol::abi::{ErrorKind, HostError};
use nmhost_protocol::settings::{DEFAULT_MEMORY, DRIVER_MEMORY};
use nmhost_protocol::units::MIB;
use nmhost_protocol::{Cause, Exit, Resources};
use nmhost_rpc::messages::{ApplicationSpec, AttemptContext, LocalResource, ResourceKind};
use nmhost_rpc::net::ConnectionPool;
use nmhost_runtime::Runtime;
use nmhost_storage::{Exports, Mounts, S3, S3Endpoint, Storage};

use super::deliveries::Deliveries;
use super::package::Content;
use super::submission::Reports;
use super::{Client, Console, Package};

pub struct Driver {
    spec: Arc<ApplicationSpec>,
    connections: Arc<ConnectionPool>,
    local_node: Option<nmhost_node_manager::LocalNode>,
    runtime: Runtime,
    limits: Limits,
    memory: u64,
    mounts: Mounts,
    /// Where the module is compiled from, and its content unless it has been written there.
    module: (PathBuf, Option<Content>),
    pub session: Option<SessionOffer>,
    deliveries: Arc<Deliveries>,
    dir: ScratchDir,
    _temporary: TempDir,
}

impl Driver {
    pub fn prepare(package: &Package, exports: &Exports, client: &Client, runtime: Runtime) -> Result<Self> {
        let spec = Arc::new(package.spec.clone());
        let limits = Limits::of_submitter(&spec.settings)?;
        let temporary = TempDir::new()?;
        let copy_of = |index: usize| temporary.path().join(index.to_string());
        let copies =
            (1..).zip(spec.resources.iter().zip(&package.sources[1..])).map(|(index, (resource, source))| {
                localize(resource, source, &copy_of(index), &limits).map(|()| Some(copy_of(index)))
            });
        let copies: Vec<_> = copies.collect::<Result<_>>()?;
        let module = match &package.module_copy {
            Some(copy) => (copy.clone(), None),
            None => (copy_of(0), Some(package.sources[0].clone())),
        };
        let dir = ScratchDir::new(temporary.path().join("work"));
        let mounts = lay_out(&spec, &copies, exports, &dir, "this machine")?;
        let memory = spec.settings.size(DRIVER_MEMORY, MIB)?.unwrap_or(DEFAULT_MEMORY);
        Ok(Self {
            spec,
            connections: client.connections.clone(),
            local_node: client.local_node.clone(),
            runtime,
            limits,
            memory,
            mounts,
            module,
            session: None,
            deliveries: package.deliveries.clone(),
            dir,
            _temporary: temporary,
        })
    }

    /// Starts `main` once the application has a master. Dropping the future kills the driver.
    pub async fn run(self, mut reports: Reports, console: &Arc<Console>) -> Exit {
        let Self {
            spec,
            connections,
            local_node,
            runtime,
            limits,
            memory,
            mounts,
            module,
            session,
            deliveries,
            dir,
            _temporary,
        } = self;
        let unfinished = UnfinishedCompile { console, module: &spec.module.name, is_compiling: false.into() };
        // A local master's node shares this compilation, and reports it itself.
        let notify = |notice| {
            if !spec.local {
                unfinished.is_compiling.store(true, Relaxed);
                console.say(&format!("this machine is {notice}"));
            }
        };
        let program = match (runtime.find(spec.module.hash.0).await, module) {
            (Some(program), _) => Ok(program),
            (None, (copy, content)) => {
                match content.map_or(Ok(()), |content| localize(&spec.module, &content, &copy, &limits)) {
                    Ok(()) => load_program(&runtime, &spec.module, copy, None, notify).await,
                    Err(error) => Err(Exit::new(Cause::Refused, format!("{error:#}"))),
                }
            }
        };
        unfinished.is_compiling.store(false, Relaxed);
        let program = match program {
            Ok(program) => program,
            Err(exit) => return exit,
        };
        let placed =
            reports.wait_for(|report| report.as_ref().is_some_and(|report| report.master_node.is_some()));
        let report = placed.await.ok().and_then(|report| report.clone());
        let Some((master_node, report)) =
            report.and_then(|report| Some((report.master_node.clone()?, report)))
        else {
            return std::future::pending().await;
        };
        let (attempt, user, secret) = (report.attempt, report.user, rand::random());
        let context = AttemptContext { attempt, user, spec: spec.clone(), master_node, secret };
        let masters = MasterConnector::new(connections.clone(), reports, local_node);
        let s3 = S3::new(&spec.env, s3_endpoints(masters.clone()));
        let storage = Storage::new(mounts, s3, attempt, connections.clone());
        let first = GuestServices::new(context, None, connections, runtime, limits, storage, dir)
            .fetching_through(deliveries);
        // A command that offers a session reads stdin itself.
        let reads_stdin = session.is_none();
        let attempt = Arc::new(GuestServices { masters: Some(masters), session: session.into(), ..first });
        let resources = Resources { memory, cores: 1 };
        let driver = Instance::new(
            attempt.clone(),
            InstanceKind::Driver,
            None,
            resources,
            Vec::new(),
            attempt.storage.namespace().clone(),
            console.clone(),
        );
        let mut entry = EntryPoint::new(None, &spec.module.name, spec.args.clone());
        if reads_stdin {
            entry.stdin = Some(Box::new(tokio::io::stdin()));
        }
        driver.run(&program, entry, &attempt.limits).await.0
    }
}

/// Tells the user if the command exits during a compilation. Unlike a node's, this compilation does not continue.
struct UnfinishedCompile<'a> {
    console: &'a Console,
    module: &'a str,
    is_compiling: AtomicBool,
}

impl Drop for UnfinishedCompile<'_> {
    fn drop(&mut self) {
        if *self.is_compiling.get_mut() {
            let remedy = "run it once with time for that, or use --deploy-mode cluster";
            self.console.say(&format!("this machine had not finished compiling {}; {remedy}", self.module));
        }
    }
}

async fn s3_endpoints(masters: Arc<MasterConnector>) -> Result<Vec<S3Endpoint>, HostError> {
    masters.s3_endpoints().await.map_err(|error| HostError::new(ErrorKind::Io, format!("{error:#}")))
}

fn localize(resource: &LocalResource, source: &Content, copy: &Path, limits: &Limits) -> Result<()> {
    let copied = match (source, resource.kind) {
        (Content::File(path), ResourceKind::Archive(format)) => {
            return unpack(path, format, &resource.name, copy, limits)
                .and_then(|_| check_hash(path, resource));
        }
        (Content::File(path), _) => fs::copy(path, copy).map(drop),
        (Content::Memory(bytes), _) => fs::write(copy, bytes),
        (Content::Pack(_), _) => Ok(()),
    };
    copied.with_context(|| {
        format!("cannot copy {} to {}; set TMPDIR to a folder with room", resource.name, copy.display())
    })?;
    if matches!(source, Content::File(_)) { check_hash(copy, resource) } else { Ok(()) }
}
