//! Reuses connections to the ResourceManager and to nodes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nmhost_protocol::NodeId;
use parking_lot::Mutex;
use quinn::Connection;

use super::leader::LeaderTracker;
use super::{Endpoint, FrameReader, FrameWriter, TrafficClass, ask, request};
use crate::auth::Role;
use crate::messages::{NodeRequest, RmRequest};

pub(super) type Slot = Arc<tokio::sync::Mutex<Option<Connection>>>;

/// A node's or a client's connections to the cluster, each made on first use and again if it breaks.
pub struct ConnectionPool {
    pub endpoint: Endpoint,
    pub leader: Arc<LeaderTracker>,
    to_nodes: Mutex<HashMap<(NodeId, TrafficClass), Slot>>,
}

impl ConnectionPool {
    /// `max_wait` is how long to wait for a new leader after losing one.
    pub fn new(endpoint: Endpoint, resource_managers: &[String], max_wait: Duration) -> Self {
        Self {
            leader: LeaderTracker::new(endpoint.clone(), resource_managers, max_wait),
            endpoint,
            to_nodes: Mutex::default(),
        }
    }

    /// Does `work` again with the next leader if the connection breaks, so it must be safe to repeat.
    pub async fn with_resource_manager<T, F>(
        &self,
        class: TrafficClass,
        work: impl Fn(Connection) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            let connection = self.leader.connection(class).await?;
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
        self.with_resource_manager(TrafficClass::Control, |connection| async move {
            ask(&connection, question).await
        })
        .await
    }

    /// Fails whatever is being read from the node, which would otherwise wait for a timeout.
    pub fn hang_up(&self, node: &NodeId) {
        for class in [TrafficClass::Control, TrafficClass::Bulk] {
            let Some(slot) = self.to_nodes.lock().remove(&(node.clone(), class)) else { continue };
            // A task that is still connecting holds the slot, so the close waits for it.
            tokio::spawn(async move {
                slot.lock().await.iter().for_each(|it| it.close(0u32.into(), b"it has left the cluster"));
            });
        }
    }

    pub async fn request_of_node(
        &self,
        node: &NodeId,
        class: TrafficClass,
        first: &NodeRequest,
    ) -> Result<(FrameWriter, FrameReader)> {
        let key = (node.clone(), class);
        let slot = self.to_nodes.lock().entry(key.clone()).or_default().clone();
        let connect = async {
            // Guests name nodes, and must not be able to send this host's packets to any address.
            let known: bool = self.ask_resource_manager(&RmRequest::HasNode(node.clone())).await?;
            ensure!(known, "it is not a running node of this cluster");
            self.endpoint.connect(node.as_str(), Role::Node, class).await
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
