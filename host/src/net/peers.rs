use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nmhost_protocol::NodeId;
use parking_lot::Mutex;
use quinn::Connection;

use super::{Endpoint, Lane, Reader, Writer, ask, request};
use crate::messages::{NodeRequest, RmRequest};
use crate::trust::Role;

type Slot = Arc<tokio::sync::Mutex<Option<Connection>>>;

/// A node's or a client's connections to the cluster, each made on first use and again if it breaks.
pub struct Peers {
    pub endpoint: Endpoint,
    resource_manager: String,
    to_resource_manager: [Slot; 2],
    to_nodes: Mutex<HashMap<(NodeId, Lane), Slot>>,
}

impl Peers {
    pub fn new(endpoint: Endpoint, resource_manager: &str) -> Self {
        let resource_manager = resource_manager.into();
        Self {
            endpoint,
            resource_manager,
            to_resource_manager: Default::default(),
            to_nodes: Mutex::default(),
        }
    }

    pub async fn resource_manager(&self, lane: Lane) -> Result<Connection> {
        let address = &self.resource_manager;
        let connect = self.endpoint.connect(address, Role::ResourceManager, lane);
        let connection = reuse(&self.to_resource_manager[lane as usize], connect).await;
        connection.with_context(|| format!("cannot reach the ResourceManager at {address}"))
    }

    pub async fn ask_resource_manager<T: serde::de::DeserializeOwned>(
        &self,
        question: &RmRequest,
    ) -> Result<T> {
        ask(&self.resource_manager(Lane::Control).await?, question).await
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

async fn reuse(slot: &Slot, connect: impl Future<Output = Result<Connection>>) -> Result<Connection> {
    let mut slot = slot.lock().await;
    match &*slot {
        Some(open) if open.close_reason().is_none() => Ok(open.clone()),
        // Boxed, so that callers' futures stay small when the connection is there.
        _ => Ok(slot.insert(Box::pin(connect).await?).clone()),
    }
}
