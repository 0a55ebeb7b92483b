//! Taking a node out of service, and back in.

use anyhow::{Context, Result, ensure};
use nmhost_protocol::NodeId;
use nmhost_scheduler::{Event, NodeReport, Time};

use super::ResourceManager;
use crate::trust::Identity;

impl ResourceManager {
    pub(super) async fn drain(
        &self,
        admin: &Identity,
        node: NodeId,
        within: Option<Time>,
    ) -> Result<NodeReport> {
        let is_there = self.state.lock().links.contains_key(&node);
        ensure!(is_there, "no node {node} is in the cluster now; see `nmhost node list`");
        self.handle_event(Event::Drain { node: node.clone(), within });
        self.durable().await?;
        self.audit.done(admin, &format!("drain node {node}"));
        self.read(|scheduler| scheduler.nodes().find(|report| report.id == node)).context("the node has gone")
    }

    /// Gives whether it was drained.
    pub(super) async fn resume(&self, admin: &Identity, node: NodeId) -> Result<bool> {
        let (was_drained, is_known) =
            self.read(|it| (it.is_drained(&node), it.nodes().any(|report| report.id == node)));
        ensure!(was_drained || is_known, "this cluster has no node {node}; see `nmhost node list`");
        self.handle_event(Event::Resume(node.clone()));
        self.durable().await?;
        self.audit.done(admin, &format!("resume node {node}"));
        Ok(was_drained)
    }
}
