//! One application attempt on one node: its localized files, its programs, and its clean-up.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use nmhost_common::file_cache::PinnedEntry;
use nmhost_common::files::{self, ScratchDir};
use nmhost_common::limits::Limits;
use nmhost_protocol::{Cause, ContainerId, Exit};
use nmhost_rpc::messages::{AttemptContext, LocalResource, NodeEvent, ResourceKind};
use nmhost_runtime::{Profiler, Program};
use nmhost_storage::{S3, Storage};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Node;
use super::container::ContainerState;
use super::log_shipper::LogShipper;
use super::status_updater::StatusUpdater;
use super::stdin::StdinRelay;
use crate::guest::{GuestServices, load_program};
use crate::localization::lay_out;

const DOWNLOADS_AT_ONCE: usize = 8;

/// The containers, files and programs that one application attempt has on this node.
pub struct AttemptOnNode {
    pub node: Arc<Node>,
    pub updater: StatusUpdater,
    pub context: AttemptContext,
    pub log_shipper: Arc<LogShipper>,
    pub container_states: Mutex<HashMap<ContainerId, ContainerState>>,
    pub containers: TaskTracker,
    pub stopping: CancellationToken,
    pub profilers: Mutex<Vec<Profiler>>,
    pub stdin: StdinRelay,
    localized: OnceCell<Result<Localized, Exit>>,
    /// Pins each of the spec's resources in the cache, if the node needs a copy. The module comes first.
    pinned_files: Mutex<Vec<Option<PinnedEntry>>>,
}

struct Localized {
    attempt: Arc<GuestServices>,
    /// One for each of the spec's resources.
    programs: Vec<OnceCell<Result<Program, Exit>>>,
}

impl AttemptOnNode {
    pub fn open(node: Arc<Node>, updater: StatusUpdater, context: AttemptContext) -> Arc<Self> {
        Arc::new(Self {
            log_shipper: LogShipper::start(&node, &updater, context.attempt.application),
            node,
            updater,
            context,
            container_states: Mutex::default(),
            containers: TaskTracker::new(),
            stopping: CancellationToken::new(),
            profilers: Mutex::default(),
            stdin: StdinRelay::new(),
            localized: OnceCell::new(),
            pinned_files: Mutex::default(),
        })
    }

    /// Waits until the application's files are localized.
    pub async fn attempt(&self) -> Result<&Arc<GuestServices>, Exit> {
        Ok(&self.localized().await?.attempt)
    }

    pub fn block_bytes(&self) -> u64 {
        self.localized.get().into_iter().flatten().map(|localized| localized.attempt.disk.used()).sum()
    }

    /// Returns the named module's program, or else the master's own. `container` is the container that waits for it.
    pub async fn program(
        &self,
        name: Option<&str>,
        container: ContainerId,
    ) -> Result<(&LocalResource, &Program), Exit> {
        let resources = || self.context.spec.all_resources().enumerate();
        let named =
            |kind| resources().skip(1).find(|(_, file)| file.kind == kind && Some(&*file.name) == name);
        let (index, resource) = match name {
            None => (0, &self.context.spec.module),
            Some(name) => {
                named(ResourceKind::Module).or_else(|| named(ResourceKind::File)).ok_or_else(|| {
                    Exit::new(
                        Cause::BadModule,
                        format!("no module {name:?} was submitted; add it with --files"),
                    )
                })?
            }
        };
        let program = &self.localized().await?.programs[index];
        let user = Some(&*self.context.user);
        let notify =
            |notice| self.log_shipper.notify(container, format!("node {} is {notice}", self.node.id));
        let load = || {
            let copy = self.pinned_files.lock()[index].clone().expect("a module has a program or a copy");
            Box::pin(load_program(&self.node.runtime, resource, copy, user, notify))
        };
        Ok((resource, program.get_or_init(load).await.as_ref().map_err(Exit::clone)?))
    }

    async fn localized(&self) -> Result<&Localized, Exit> {
        let refuse = |error| Exit::new(Cause::Refused, format!("{error:#}"));
        let localize = || Box::pin(async { self.localize().await.map_err(refuse) });
        self.localized.get_or_init(localize).await.as_ref().map_err(Exit::clone)
    }

    async fn localize(&self) -> Result<Localized> {
        let (node, context) = (&self.node, &self.context);
        let limits = node.limits.lowered_by(&context.spec.settings)?;
        let fetches: Vec<_> = context.spec.all_resources().map(|file| self.fetch(file, &limits)).collect();
        let (programs, pinned_files): (Vec<_>, Vec<_>) =
            stream::iter(fetches).buffered(DOWNLOADS_AT_ONCE).try_collect().await?;
        let paths: Vec<_> = pinned_files.iter().map(|lease| Some(lease.as_ref()?.path.clone())).collect();
        *self.pinned_files.lock() = pinned_files;

        // The name is random, because a folder from this attempt's earlier time on the node may still exist.
        let dir =
            ScratchDir::new(node.work_dir.join(format!("{}-{:08x}", context.attempt, rand::random::<u32>())));
        let (node, context, log_shipper) = (node.clone(), context.clone(), self.log_shipper.clone());
        tokio::task::spawn_blocking(move || {
            let mounts =
                lay_out(&context.spec, &paths[1..], &node.exports, &dir, &format!("node {}", node.id))?;
            let (id, connections, runtime) =
                (Some(node.id.clone()), node.connections.clone(), node.runtime.clone());
            let endpoints = std::future::ready(Ok(node.exports.s3_endpoints.clone()));
            let storage = Storage::new(
                mounts,
                S3::new(&context.spec.env, endpoints),
                context.attempt,
                connections.clone(),
            );
            Ok(Localized {
                attempt: Arc::new(
                    GuestServices::new(context, id, connections, runtime, limits, storage, dir)
                        .fetching_through(log_shipper),
                ),
                programs: programs.into_iter().map(|program| OnceCell::new_with(program.map(Ok))).collect(),
            })
        })
        .await?
    }

    /// A module that is already compiled needs no copy, and containers download their own parts of a pack.
    async fn fetch(
        &self,
        file: &LocalResource,
        limits: &Limits,
    ) -> Result<(Option<Program>, Option<PinnedEntry>)> {
        let program = match file.kind {
            ResourceKind::Module => self.node.runtime.find(file.hash.0).await,
            _ => None,
        };
        if program.is_some() || file.kind == ResourceKind::Pack {
            return Ok((program, None));
        }
        Ok((None, Some(self.node.localizer.fetch(&self.context, file, limits).await?)))
    }

    pub async fn close(self: Arc<Self>) {
        self.stopping.cancel();
        self.end_grants();
        self.containers.close();
        self.containers.wait().await;
        let attempt = self.localized.get().into_iter().flatten().next().map(|it| it.attempt.clone());
        if let Some(attempt) = &attempt {
            attempt.closed.cancel();
            attempt.storage.close().await;
        }
        self.log_shipper.finish().await;
        self.updater.tell(NodeEvent::AttemptClosed(self.context.attempt));

        // Clean up in the background, so that nothing waits for the disk.
        let clean_up = move || {
            // Files that a dying guest still adds are removed when the last reference to the folder is dropped.
            attempt.iter().for_each(|attempt| drop(files::remove_dir(attempt.dir.path())));
            self.pinned_files.lock().clear();
            self.node.trim_cache();
        };
        let _ = tokio::task::spawn_blocking(clean_up).await;
    }
}
