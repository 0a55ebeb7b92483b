//! The NodeManager: runs the containers that the ResourceManager grants, and keeps their blocks.
//!
//! `session` is the connection to the ResourceManager, `status_updater` keeps the state that outlasts a session, and
//! `service` answers everyone else. A `AttemptOnNode` holds what one application attempt has on the node.

mod attempt_on_node;
mod blocks;
mod container;
mod fold;
pub mod guest;
mod health;
pub mod localization;
mod log_shipper;
mod output;
mod profiling;
mod service;
mod session;
mod start_times;
mod status_updater;
mod stdin;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, anyhow};
use nmhost_common::limits::Limits;
use nmhost_protocol::{AttemptId, NodeId, Resources};
use nmhost_rpc::auth::{ClusterFile, RevocationFile, RevocationFilter};
use nmhost_rpc::messages::LocalResource;
use nmhost_rpc::net::{self, BindAddress, ConnectionPool, Endpoint};
use nmhost_runtime::Runtime;
use nmhost_scheduler::NodeRegistration;
use nmhost_storage::Exports;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::attempt_on_node::AttemptOnNode;
use self::start_times::StartTimes;
use self::status_updater::StatusUpdater;
use crate::localization::Localizer;

pub const DEFAULT_RACK: &str = "/default-rack";

#[derive(Clone)]
pub struct NodeConfig {
    pub cluster: ClusterFile,
    pub binding: BindAddress,
    /// The node's working folder. It starts empty, and no other node uses it.
    pub dir: PathBuf,
    pub rack: String,
    pub label: String,
    pub capacity: Resources,
    pub max_containers: u32,
    pub exports: Arc<Exports>,
    pub limits: Limits,
    /// The most disk space for localized files that no application uses.
    pub cache_bytes: u64,
    /// The node is unhealthy if its disk has fewer bytes free. `None` for a local master.
    pub least_free_disk: Option<u64>,
    /// Where the node saves the revocations that it has received. `None` if its ResourceManager is in this process.
    pub revocations_dir: Option<PathBuf>,
    pub runtime: Runtime,
}

pub struct NodeManager {
    node: Arc<Node>,
    leave: CancellationToken,
    membership: JoinHandle<()>,
}

/// The node of a local master, which takes the driver's snapshots without a copy.
#[derive(Clone)]
pub struct LocalNode(Arc<Node>);

impl LocalNode {
    async fn services(&self, attempt: AttemptId) -> Result<Arc<guest::GuestServices>> {
        let on_node = self.0.node_attempt(attempt);
        if on_node.is_none() {
            let updater = self.0.updater.lock().clone();
            updater.catch_up().await;
        }
        let on_node = on_node.or_else(|| self.0.node_attempt(attempt)).context("the node does not run it")?;
        on_node.attempt().await.cloned().map_err(|exit| anyhow!(exit))
    }
}

struct Node {
    id: NodeId,
    /// Code that needs both locks takes this one before `updater`.
    offer: Mutex<NodeRegistration>,
    connections: Arc<ConnectionPool>,
    runtime: Runtime,
    revocation_filter: RevocationFilter,
    revocation_file: Option<RevocationFile>,
    exports: Arc<Exports>,
    limits: Limits,
    localizer: Localizer,
    work_dir: PathBuf,
    updater: Mutex<StatusUpdater>,
    is_joined: AtomicBool,
    attempts: Mutex<HashMap<AttemptId, Arc<AttemptOnNode>>>,
    closing: TaskTracker,
    start_times: StartTimes,
}

impl NodeManager {
    /// Returns once the ResourceManager has registered the node.
    pub async fn start(config: NodeConfig) -> Result<Self> {
        let NodeConfig { cluster, binding, dir, rack, label, capacity, max_containers, .. } = config;
        let endpoint = Endpoint::server(binding.listen, &cluster.credentials)?;
        let connections = Arc::new(ConnectionPool::new(
            endpoint.clone(),
            cluster.resource_managers(),
            session::REJOIN_TIMEOUT,
        ));
        let problem = config.least_free_disk.and_then(|least| health::check(&dir, least));
        let revocation_file =
            config.revocations_dir.map(|dir| RevocationFile::new(&dir, &cluster.credentials.ca));
        let revocation_filter = RevocationFilter::default();
        revocation_filter
            .set(revocation_file.as_ref().map(RevocationFile::read).transpose()?.unwrap_or_default());
        let node = Arc::new(Node {
            id: NodeId::new(binding.address(endpoint.port()?)?),
            offer: Mutex::new(NodeRegistration {
                rack,
                label,
                capacity,
                max_containers,
                version: nmhost_common::RELEASE.into(),
                incarnation: 0,
                problem,
            }),
            localizer: Localizer::new(dir.join("localized"), config.cache_bytes, connections.clone())?,
            connections,
            runtime: config.runtime,
            revocation_filter,
            revocation_file,
            exports: config.exports,
            limits: config.limits,
            work_dir: dir.join("work"),
            updater: Mutex::new(StatusUpdater::new()),
            is_joined: AtomicBool::new(false),
            attempts: Mutex::default(),
            closing: TaskTracker::new(),
            start_times: StartTimes::default(),
        });
        tokio::spawn(net::serve(endpoint, node.clone()));
        let session = node.first_session().await?;
        let leave = CancellationToken::new();
        if let Some(least) = config.least_free_disk {
            tokio::spawn(leave.clone().run_until_cancelled_owned(node.clone().watch_disk(dir, least)));
        }
        let membership = tokio::spawn(node.clone().stay_joined(session, leave.clone()));
        Ok(Self { node, leave, membership })
    }

    pub fn id(&self) -> &NodeId {
        &self.node.id
    }

    pub fn as_local(&self) -> LocalNode {
        LocalNode(self.node.clone())
    }

    /// Localizes a file that is on this node's own file system, and is known to have the resource's content.
    pub async fn adopt(&self, user: &str, resource: &LocalResource, file: &Path) -> Result<()> {
        self.node.localizer.adopt(user, resource, file).await
    }

    /// Returns a readiness check, which says why the node cannot take containers at the moment.
    pub fn readiness(&self) -> impl Fn() -> Option<String> + use<> {
        let node = self.node.clone();
        move || {
            let is_joined = node.is_joined.load(Ordering::Relaxed);
            if is_joined {
                node.offer.lock().problem.clone()
            } else {
                Some("it has no ResourceManager".into())
            }
        }
    }

    /// Ends every container, and removes what applications had on the node.
    pub async fn shut_down(self) {
        self.leave.cancel();
        let _ = self.membership.await;
        self.node.connections.endpoint.close().await;
        self.node.closing.close();
        self.node.closing.wait().await;
    }
}

impl Node {
    fn node_attempt(&self, attempt: AttemptId) -> Option<Arc<AttemptOnNode>> {
        self.attempts.lock().get(&attempt).cloned()
    }

    fn close_attempt(&self, attempt: AttemptId) {
        if let Some(node_attempt) = self.attempts.lock().remove(&attempt) {
            self.closing.spawn(node_attempt.close());
        }
    }

    /// Ends this incarnation, and every container with it.
    fn start_new_incarnation(&self) {
        std::mem::replace(&mut *self.updater.lock(), StatusUpdater::new()).ended().cancel();
        for (_, node_attempt) in self.attempts.lock().drain() {
            self.closing.spawn(node_attempt.close());
        }
    }

    fn trim_cache(&self) {
        let running: Vec<_> = self.attempts.lock().keys().map(|attempt| attempt.application).collect();
        self.localizer.trim(|application| running.contains(&application));
    }
}
