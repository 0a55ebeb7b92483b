//! Serves nodes, and requests about them. YARN calls this the ResourceTrackerService.

mod session;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use nmhost_protocol::{ApplicationId, NodeId};
use nmhost_rpc::auth::Identity;
use nmhost_rpc::messages::{LocalResource, NodeRequest, NodeStatistics, NodeStatus};
use nmhost_rpc::net::{Endpoint, FrameWriter, ask};
use nmhost_scheduler::{Event, NodeReport, Time};
use tokio::io::AsyncReadExt;

use crate::security::{AuditLog, IdentityService};
use crate::staging::StagedFile;
use crate::state::Dispatcher;
use crate::state_dir::StateDir;
use crate::store::BlobStore;

const NODE_TIMEOUT: Duration = Duration::from_secs(3);

/// Runs the nodes' sessions, exchanges files and output with them, and drains them.
pub struct NodeService {
    pub endpoint: Endpoint,
    /// This ResourceManager's own address.
    pub address: String,
    pub identities: Arc<IdentityService>,
    pub dir: Arc<StateDir>,
    pub dispatcher: Arc<Dispatcher>,
    pub audit: Arc<AuditLog>,
}

impl NodeService {
    pub async fn drain(&self, admin: &Identity, node: NodeId, within: Option<Time>) -> Result<NodeReport> {
        let is_there = self.dispatcher.lock().node_connections.contains_key(&node);
        ensure!(is_there, "no node {node} is in the cluster now; see `nmhost node list`");
        self.dispatcher.handle_event(Event::Drain { node: node.clone(), within });
        self.dispatcher.durable().await?;
        self.audit.done(admin, &format!("drain node {node}"));
        self.dispatcher
            .read(|scheduler| scheduler.nodes().find(|report| report.id == node))
            .context("the node has gone")
    }

    /// Ends a node's drain, and returns whether it was drained.
    pub async fn resume(&self, admin: &Identity, node: NodeId) -> Result<bool> {
        let (was_drained, is_known) =
            self.dispatcher.read(|it| (it.is_drained(&node), it.nodes().any(|report| report.id == node)));
        ensure!(was_drained || is_known, "this cluster has no node {node}; see `nmhost node list`");
        self.dispatcher.handle_event(Event::Resume(node.clone()));
        self.dispatcher.durable().await?;
        self.audit.done(admin, &format!("resume node {node}"));
        Ok(was_drained)
    }

    pub async fn node_status(&self, node: &NodeId) -> Result<NodeStatus> {
        let report = self.dispatcher.read(|scheduler| scheduler.nodes().find(|report| report.id == *node));
        let report =
            report.with_context(|| format!("this cluster has no node {node}; see `nmhost node list`"))?;
        let connection =
            self.dispatcher.lock().node_connections.get(node).map(|link| link.connection.clone());
        let statistics = match connection {
            Some(connection) => ask(&connection, &NodeRequest::Statistics).await?,
            None => NodeStatistics::default(),
        };
        Ok(NodeStatus { report, statistics })
    }

    /// Returns the statistics of the nodes that answer in time.
    pub async fn node_statistics(&self) -> BTreeMap<NodeId, NodeStatistics> {
        let nodes = Vec::from_iter(
            self.dispatcher
                .lock()
                .node_connections
                .iter()
                .map(|(node, link)| (node.clone(), link.connection.clone())),
        );
        let asked = nodes.into_iter().map(|(node, connection)| async move {
            let answer = tokio::time::timeout(NODE_TIMEOUT, ask(&connection, &NodeRequest::Statistics)).await;
            Some((node, answer.ok()?.ok()?))
        });
        join_all(asked).await.into_iter().flatten().collect()
    }

    pub async fn send_file(
        &self,
        application: ApplicationId,
        is_wanted: impl Fn(&LocalResource) -> bool,
        (offset, bytes): (u64, u64),
        to: &mut FrameWriter,
    ) -> Result<()> {
        let staged = self.dispatcher.lock().contexts.get(&application).and_then(|contexts| {
            let index = contexts.spec.all_resources().position(is_wanted)?;
            contexts.staged.get(index).cloned()
        });
        let StagedFile { name, lease } =
            staged.with_context(|| format!("{application} has ended, or has no such file"))?;
        let file = match (&lease, &self.dir.blob_store) {
            (Some(lease), _) => BlobStore::open_file(&lease.path, offset, bytes).await?,
            (None, blob_store) => {
                let file =
                    blob_store.as_ref().context("there is no store")?.open_part(&name, offset, bytes).await;
                file.with_context(|| format!("the ResourceManager cannot read {name} in its store"))?
            }
        };
        to.reply(&()).await?;
        tokio::io::copy_buf(&mut file.take(bytes), &mut to.0).await?;
        Ok(())
    }
}
