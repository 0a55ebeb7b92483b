//! A person's side of the cluster: packing an application, submitting it, and seeing it through.

mod console;
mod driver;
mod local;
mod news;
mod package;
mod submission;

use std::sync::Arc;

use anyhow::{Result, ensure};
pub use console::{Console, plain};
pub use local::LocalCluster;
use nmhost_protocol::ApplicationId;
use nmhost_runtime::Runtime;
pub use package::{Module, Package, Packed};
use serde::de::DeserializeOwned;

use crate::guest::{CompileLimits, compile_cache, start_runtime};
use crate::messages::RmRequest;
use crate::net::{Endpoint, Lane, Peers, Reader, Writer, request};
use crate::trust::ClusterFile;

/// It accepts no connection, so it works from behind NAT.
pub struct Client {
    peers: Arc<Peers>,
    pub address: String,
}

impl Client {
    pub async fn new(cluster: &ClusterFile) -> Result<Self> {
        let identity = cluster.credentials.identity()?;
        ensure!(
            !identity.role.is_daemon(),
            "this cluster file is for {identity}; people use admin.toml, or a file from `nmhost user add`"
        );
        let address = cluster.resource_manager();
        let endpoint = Endpoint::client(address, &cluster.credentials).await?;
        Ok(Self { peers: Arc::new(Peers::new(endpoint, address)), address: address.into() })
    }

    pub async fn ask<T: DeserializeOwned>(&self, question: &RmRequest) -> Result<T> {
        self.peers.ask_resource_manager(question).await
    }

    /// The reader gives [`Update`](crate::messages::Update)s.
    pub async fn logs(
        &self,
        application: ApplicationId,
        follow: bool,
        foreground_only: bool,
    ) -> Result<Reader> {
        Ok(self.request(&RmRequest::Logs { application, follow, foreground_only }).await?.1)
    }

    pub async fn close(self) {
        self.peers.endpoint.close().await;
    }

    async fn request(&self, first: &RmRequest) -> Result<(Writer, Reader)> {
        request(&self.peers.resource_manager(Lane::Control).await?, first).await
    }
}

/// For guests on the submitter's own machine. Their compiled code is cached for each user.
pub fn own_runtime() -> Result<Runtime> {
    let default = dirs::cache_dir().unwrap_or_else(|| "/nonexistent".into()).join("nmhost/compiled");
    start_runtime(compile_cache(default), CompileLimits::default())
}
