//! The state that all of an attempt's guests on one host share.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use nmhost_common::files::ScratchDir;
use nmhost_common::limits::{Limit, Limits, Quota};
use nmhost_protocol::abi::{Block, BlockId};
use nmhost_protocol::{AttemptId, NodeId};
use nmhost_rpc::messages::{AttemptContext, AttemptRequest, NodeRequest};
use nmhost_rpc::net::{ConnectionPool, FrameReader, FrameWriter, TrafficClass};
use nmhost_runtime::{Program, Runtime};
use nmhost_storage::Storage;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::fetch::{FetchFolder, FetchSink};
use super::snapshots::Snapshots;
use super::{MasterConnector, SessionOffer};
use crate::blocks::{BlockStore, receive_whole_block};

/// What one host keeps for an application attempt. The attempt's guests can reach nothing else.
pub struct GuestServices {
    pub context: AttemptContext,
    /// `None` in a submitter.
    pub node: Option<NodeId>,
    /// Set only in a submitter, whose driver survives from one attempt to the next.
    pub masters: Option<Arc<MasterConnector>>,
    /// Set only in a submitter that offers a session, until its driver connects.
    pub session: Mutex<Option<SessionOffer>>,
    pub connections: Arc<ConnectionPool>,
    pub runtime: Runtime,
    pub limits: Limits,
    pub storage: Storage,
    /// Set only with `--fetch`.
    pub fetch: Option<FetchFolder>,
    /// The programs that tasks have piped through, by name.
    pub piped: Mutex<HashMap<String, Program>>,
    pub blocks: Arc<BlockStore>,
    pub snapshots: Snapshots,
    /// The disk quota that blocks and snapshots share.
    pub disk: Arc<Quota>,
    pub dir: Arc<ScratchDir>,
    /// Cancels the transfers that outlive the guests that began them.
    pub closed: CancellationToken,
}

impl GuestServices {
    pub fn new(
        context: AttemptContext,
        node: Option<NodeId>,
        connections: Arc<ConnectionPool>,
        runtime: Runtime,
        limits: Limits,
        storage: Storage,
        dir: ScratchDir,
    ) -> Self {
        let (dir, disk) = (Arc::new(dir), Quota::new(&limits, Limit::Blocks));
        Self {
            context,
            node,
            masters: None,
            session: Mutex::default(),
            connections,
            runtime,
            limits,
            storage,
            fetch: None,
            piped: Mutex::default(),
            blocks: BlockStore::new(dir.clone(), disk.clone()),
            snapshots: Snapshots::default(),
            disk,
            dir,
            closed: CancellationToken::new(),
        }
    }

    pub fn fetching_through(self, sink: Arc<dyn FetchSink>) -> Self {
        Self { fetch: FetchFolder::of(&self.context.spec, sink), ..self }
    }

    pub(super) fn id(&self) -> AttemptId {
        self.masters.as_ref().and_then(|masters| masters.attempt()).unwrap_or(self.context.attempt)
    }

    /// Copies another node's block to this one.
    pub async fn adopt_block(&self, BlockId(from, number): BlockId) -> anyhow::Result<Block> {
        let node = self.node.clone().context("only nodes keep blocks")?;
        let (_, mut reader) =
            self.request(&from, TrafficClass::Bulk, AttemptRequest::ReadWholeBlock(number)).await?;
        receive_whole_block(&self.blocks, node, &mut reader).await
    }

    pub async fn request(
        &self,
        node: &NodeId,
        class: TrafficClass,
        request: AttemptRequest,
    ) -> anyhow::Result<(FrameWriter, FrameReader)> {
        self.connections.request_of_node(node, class, &NodeRequest::ForAttempt(self.id(), request)).await
    }

    /// Runs `work` on the network's threads, until it ends or the attempt does.
    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(work));
    }
}
