//! The NodeManager: runs the containers that the ResourceManager grants, and keeps their blocks.
//!
//! `session` is its link to the ResourceManager, and `service` answers everyone else. A [`Tenancy`] is
//! one application attempt's stay on the node.

mod container;
mod courier;
mod output;
mod service;
mod session;
mod start_times;
mod tenancy;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use nmhost_protocol::{AttemptId, NodeId, Resources};
use nmhost_runtime::Runtime;
use nmhost_scheduler::NodeOffer;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::session::Uplink;
use self::start_times::StartTimes;
use self::tenancy::Tenancy;
use crate::limits::Limits;
use crate::localization::Localizer;
use crate::net::{self, Binding, Endpoint, Peers};
use crate::storage::Exports;
use crate::trust::{ClusterFile, Gate};

pub const DEFAULT_RACK: &str = "/default-rack";

#[derive(Clone)]
pub struct NodeConfig {
    pub cluster: ClusterFile,
    pub binding: Binding,
    /// It starts empty, and no other node uses it.
    pub dir: PathBuf,
    pub rack: String,
    pub label: String,
    pub capacity: Resources,
    pub max_containers: u32,
    pub exports: Arc<Exports>,
    pub limits: Limits,
    /// For localized files that no application uses.
    pub cache_bytes: u64,
    pub runtime: Runtime,
}

pub struct NodeManager {
    node: Arc<Node>,
    leave: CancellationToken,
    membership: JoinHandle<()>,
}

struct Node {
    id: NodeId,
    /// Tells this node from another that answers at its address.
    incarnation: u64,
    offer: NodeOffer,
    peers: Arc<Peers>,
    runtime: Runtime,
    gate: Gate,
    exports: Arc<Exports>,
    limits: Limits,
    localizer: Localizer,
    work_dir: PathBuf,
    uplink: Mutex<Uplink>,
    tenancies: Mutex<HashMap<AttemptId, Arc<Tenancy>>>,
    closing: TaskTracker,
    start_times: StartTimes,
}

impl NodeManager {
    /// Returns once the ResourceManager has taken the node in.
    pub async fn start(config: NodeConfig) -> Result<Self> {
        let NodeConfig { cluster, binding, dir, rack, label, capacity, max_containers, .. } = config;
        let endpoint = Endpoint::server(binding.listen, &cluster.credentials)?;
        let peers = Arc::new(Peers::new(endpoint.clone(), cluster.resource_manager()));
        let node = Arc::new(Node {
            id: NodeId::new(binding.address(endpoint.port()?)?),
            incarnation: rand::random(),
            offer: NodeOffer { rack, label, capacity, max_containers, version: crate::RELEASE.into() },
            localizer: Localizer::new(dir.join("localized"), config.cache_bytes, peers.clone())?,
            peers,
            runtime: config.runtime,
            gate: Gate::default(),
            exports: config.exports,
            limits: config.limits,
            work_dir: dir.join("work"),
            uplink: Mutex::new(Uplink::new().0),
            tenancies: Mutex::default(),
            closing: TaskTracker::new(),
            start_times: StartTimes::default(),
        });
        tokio::spawn(net::serve(endpoint, node.clone()));
        let session = node.join().await?;
        let leave = CancellationToken::new();
        let membership = tokio::spawn(node.clone().stay_joined(session, leave.clone()));
        Ok(Self { node, leave, membership })
    }

    pub fn id(&self) -> &NodeId {
        &self.node.id
    }

    /// Ends every container, and removes what applications had on the node.
    pub async fn shut_down(self) {
        self.leave.cancel();
        let _ = self.membership.await;
        self.node.peers.endpoint.close().await;
        self.node.closing.close();
        self.node.closing.wait().await;
    }
}

impl Node {
    fn tenancy(&self, attempt: AttemptId) -> Option<Arc<Tenancy>> {
        self.tenancies.lock().get(&attempt).cloned()
    }

    fn close_attempt(&self, attempt: AttemptId) {
        if let Some(tenancy) = self.tenancies.lock().remove(&attempt) {
            self.closing.spawn(tenancy.close());
        }
    }

    fn close_all_attempts(&self) {
        for (_, tenancy) in self.tenancies.lock().drain() {
            self.closing.spawn(tenancy.close());
        }
    }

    fn trim_cache(&self) {
        let running: Vec<_> = self.tenancies.lock().keys().map(|attempt| attempt.application).collect();
        self.localizer.trim(|application| running.contains(&application));
    }
}
