use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nmhost_protocol::NodeId;
use parking_lot::Mutex;
use quinn::Connection;

use super::leader::Leader;
use super::{Endpoint, Lane, Reader, Writer, ask, request};
use crate::messages::{NodeRequest, RmRequest};
use crate::trust::Role;

pub(super) type Slot = Arc<tokio::sync::Mutex<Option<Connection>>>;

/// A node's or a client's connections to the cluster, each made on first use and again if it breaks.
pub struct Peers {
    pub endpoint: Endpoint,
    pub leader: Arc<Leader>,
    to_nodes: Mutex<HashMap<(NodeId, Lane), Slot>>,
}

impl Peers {
    /// `patience` is how long a ResourceManager that has gone is waited for.
    pub fn new(endpoint: Endpoint, resource_managers: &[String], patience: Duration) -> Self {
        Self {
            leader: Leader::new(endpoint.clone(), resource_managers, patience),
            endpoint,
            to_nodes: Mutex::default(),
        }
    }

    pub async fn resource_manager(&self, lane: Lane) -> Result<Connection> {
        self.leader.connection(lane).await
    }

    /// Does `work` again with the next leader if the connection breaks, so it must be safe to repeat.
    pub async fn with_resource_manager<T, F>(&self, lane: Lane, work: impl Fn(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            let connection = self.resource_manager(lane).await?;
            match work(connection.clone()).await {
                Err(error) if connection.close_reason().is_some() => {
                    tracing::debug!("asking again: {error:#}")
                }
                done => return done,
            }
        }
    }

    pub async fn ask_resource_manager<T: serde::de::DeserializeOwned>(
        &self,
        question: &RmRequest,
    ) -> Result<T> {
        self.with_resource_manager(
            Lane::Control,
            |connection| async move { ask(&connection, question).await },
        )
        .await
    }

    /// Fails whatever is being read from the node, which would otherwise wait for a timeout.
    pub fn hang_up(&self, node: &NodeId) {
        for lane in [Lane::Control, Lane::Bulk] {
            let Some(slot) = self.to_nodes.lock().remove(&(node.clone(), lane)) else { continue };
            // Whoever is connecting just now holds the slot, and goes first.
            tokio::spawn(async move {
                slot.lock().await.iter().for_each(|it| it.close(0u32.into(), b"it has left the cluster"));
            });
        }
    }

    pub async fn request_of_node(
        &self,
        node: &NodeId,
        lane: Lane,
        first: &NodeRequest,
    ) -> Result<(Writer, Reader)> {
        let key = (node.clone(), lane);
        let slot = self.to_nodes.lock().entry(key.clone()).or_default().clone();
        let connect = async {
            // Guests name nodes, and must not be able to send this host's packets to any address.
            let known: bool = self.ask_resource_manager(&RmRequest::HasNode(node.clone())).await?;
            ensure!(known, "it is not a running node of this cluster");
            self.endpoint.connect(node.as_str(), Role::Node, lane).await
        };
        let connection = reuse(&slot, connect).await.inspect_err(|_| drop(self.to_nodes.lock().remove(&key)));
        request(&connection.with_context(|| format!("cannot reach node {node}"))?, first).await
    }
}

pub(super) async fn reuse(
    slot: &Slot,
    connect: impl Future<Output = Result<Connection>>,
) -> Result<Connection> {
    let mut slot = slot.lock().await;
    match &*slot {
        Some(open) if open.close_reason().is_none() => Ok(open.clone()),
        // Boxed, so that callers' futures stay small when the connection is there.
        _ => Ok(slot.insert(Box::pin(connect).await?).clone()),
    }
}
