//! A user's side of the cluster, for the command line and for REST.
//!
//! [`request`] turns options into a [`Package`]. A [`Client`] submits that and follows the application, and in client
//! mode runs its driver. A [`LocalCluster`] is a ResourceManager and a node inside this process.

mod console;
mod counts;
mod deliveries;
mod driver;
mod error;
mod following;
mod footer;
mod local;
mod local_environment;
mod package;
mod progress;
pub mod request;
mod stall;
mod status_lines;
mod stdin;
mod submission;
mod sweep;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
pub use console::{Console, plain};
pub use counts::counted;
pub use deliveries::FetchOptions;
pub use error::{CommandFailed, bad_options};
use following::Updates;
use futures::future::select_ok;
pub use local::LocalCluster;
pub use local_environment::{FileOptions, LocalEnvironment};
use nmhost_protocol::ApplicationId;
use nmhost_rpc::auth::ClusterFile;
use nmhost_rpc::messages::RmRequest;
use nmhost_rpc::net::{ConnectionPool, Endpoint};
pub use package::{BuiltinModule, BuiltinModules, Module, Package, PackagedFile};
use serde::de::DeserializeOwned;
pub use submission::Submitted;
pub use sweep::SweepOptions;

/// How long a command waits for an unreachable ResourceManager.
const RM_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a command waits for a ResourceManager whose disk is full.
const UNWRITABLE_TIMEOUT: Duration = Duration::from_secs(5);

/// A user's connection to a cluster. It accepts no incoming connections, so it works from behind NAT.
pub struct Client {
    connections: Arc<ConnectionPool>,
    pub address: String,
    pub file: ClusterFile,
    local_node: Option<nmhost_node_manager::LocalNode>,
}

impl Client {
    pub async fn new(cluster: &ClusterFile) -> Result<Self> {
        let identity = cluster.credentials.identity()?;
        ensure!(
            !identity.role.is_daemon(),
            "this cluster file is for {identity}; people use admin.toml, or a file from `nmhost user add`"
        );
        let address = cluster.resource_manager();
        // Try every ResourceManager's address, since the name of one that is down may no longer resolve.
        let near = |address| Box::pin(Endpoint::client(address, &cluster.credentials));
        let (endpoint, _) = select_ok(cluster.resource_managers().iter().map(|it| near(it))).await?;
        let connections = Arc::new(ConnectionPool::new(endpoint, cluster.resource_managers(), RM_TIMEOUT));
        *connections.leader.unwritable_timeout.lock() = UNWRITABLE_TIMEOUT;
        Ok(Self { connections, address: address.into(), file: cluster.clone(), local_node: None })
    }

    pub async fn ask<T: DeserializeOwned>(&self, question: &RmRequest) -> Result<T> {
        self.connections.ask_resource_manager(question).await
    }

    pub fn set_timeout(&self, max_wait: Duration) {
        *self.connections.leader.max_wait.lock() = max_wait;
        *self.connections.leader.unwritable_timeout.lock() = max_wait;
    }

    pub async fn logs(
        &self,
        application: ApplicationId,
        follow: bool,
        foreground_only: bool,
    ) -> Result<Updates> {
        Updates::open(self.connections.clone(), RmRequest::Logs { application, follow, foreground_only })
            .await
    }

    pub async fn close(self) {
        self.connections.endpoint.close().await;
    }
}
