//! Connects a client-mode driver to its ApplicationMaster, which may be lost and replaced.
//!
//! The submitter keeps the snapshots of unfinished actions, and sends them to each master that it reaches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use nmhost_protocol::abi::{Sender, SnapshotId};
use nmhost_protocol::{AttemptId, NodeId};
use nmhost_rpc::messages::{AttemptRequest, NodeRequest};
use nmhost_rpc::net::{ConnectionPool, FrameReader, FrameWriter, TrafficClass};
use nmhost_runtime::Snapshot;
use nmhost_scheduler::{ApplicationReport, AttemptState};
use nmhost_storage::S3Endpoint;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::snapshots::{id_of, send};
use crate::LocalNode;

/// The submitter gives up on a master that is unreachable for this long, unless the cluster has replaced it.
const MASTER_TIMEOUT: Duration = Duration::from_secs(40);
const RETRY: Duration = Duration::from_millis(200);

/// An attempt, and its master's node.
type MasterLocation = (AttemptId, NodeId);

pub struct MasterConnector {
    connections: Arc<ConnectionPool>,
    reports: watch::Receiver<Option<ApplicationReport>>,
    live: Mutex<BTreeMap<SnapshotId, Snapshot>>,
    /// Locked during a transfer, because each snapshot is sent as its changes from the previous one.
    home: tokio::sync::Mutex<Option<SnapshotHome>>,
    given_up: AtomicBool,
    local_node: Option<LocalNode>,
}

/// The node that holds every live snapshot, until the [`MasterSession`] ends.
struct SnapshotHome {
    location: MasterLocation,
    latest: Option<SnapshotId>,
    over: CancellationToken,
}

/// The driver's session with one master. It lasts as long as one channel.
pub(super) struct MasterSession {
    location: MasterLocation,
    over: DropGuard,
}

fn master_location(report: &Option<ApplicationReport>) -> Option<MasterLocation> {
    let report = report.as_ref()?;
    let has_master = matches!(report.attempt_state, AttemptState::Launched | AttemptState::Running);
    Some((report.attempt, report.master_node.clone().filter(|_| has_master)?))
}

impl MasterConnector {
    pub fn new(
        connections: Arc<ConnectionPool>,
        reports: watch::Receiver<Option<ApplicationReport>>,
        local_node: Option<LocalNode>,
    ) -> Arc<Self> {
        let (live, home, given_up) = Default::default();
        Arc::new(Self { connections, reports, live, home, given_up, local_node })
    }

    /// Asks the master's node for its S3 endpoints, so that the driver uses the same services as its tasks.
    pub async fn s3_endpoints(&self) -> Result<Vec<S3Endpoint>> {
        self.retry_with_each_master(|location| async move {
            self.request(&location, TrafficClass::Control, AttemptRequest::S3Endpoints).await?.1.reply().await
        })
        .await
    }

    /// Waits until a guest reads its stdin, and returns the stream on which to send the input.
    pub async fn offer_stdin(&self) -> Result<FrameWriter> {
        self.retry_with_each_master(|location| async move {
            let (writer, mut reader) =
                self.request(&location, TrafficClass::Bulk, AttemptRequest::OfferStdin).await?;
            reader.reply::<()>().await.map(|()| writer)
        })
        .await
    }

    pub(super) fn attempt(&self) -> Option<AttemptId> {
        self.reports.borrow().as_ref().map(|report| report.attempt)
    }

    pub(super) fn is_given_up(&self) -> bool {
        self.given_up.load(Relaxed)
    }

    /// Opens a channel, once the master's node has every live snapshot.
    pub(super) async fn connect(&self) -> Result<(MasterSession, FrameWriter, FrameReader)> {
        self.retry_with_each_master(|location| self.session(location))
            .await
            .inspect_err(|_| self.given_up.store(true, Relaxed))
    }

    pub(super) async fn until_over(&self, session: &MasterSession) {
        session.over.token().run_until_cancelled(self.until_left(&session.location)).await;
    }

    /// Sends a snapshot to the master's node, and fails only if the node refuses it. If the node is unreachable, the
    /// channel ends, and the snapshot is sent when the next one opens.
    pub(super) async fn publish(&self, snapshot: Snapshot) -> Result<(), String> {
        let (mut home, id) = (self.home.lock().await, id_of(&snapshot));
        if let Some(SnapshotHome { location, latest, over }) = &mut *home {
            let keep = self.live.lock().keys().copied().collect();
            match over.run_until_cancelled(self.push(location, &snapshot, *latest, keep)).await {
                Some(Ok(Ok(()))) => *latest = Some(id),
                Some(Ok(Err(refusal))) => {
                    // The node may have dropped the latest snapshot to make room.
                    *latest = None;
                    return Err(refusal);
                }
                Some(Err(_)) | None => over.cancel(),
            }
        }
        self.live.lock().insert(id, snapshot);
        Ok(())
    }

    pub(super) fn forget(&self, id: SnapshotId) {
        let forgotten = self.live.lock().remove(&id);
        drop(forgotten);
    }

    async fn session(&self, location: MasterLocation) -> Result<(MasterSession, FrameWriter, FrameReader)> {
        let over = CancellationToken::new();
        let session = MasterSession { location: location.clone(), over: over.clone().drop_guard() };
        {
            let (mut home, mut sent) = (self.home.lock().await, Vec::new());
            let live = self.live.lock().clone();
            for (id, snapshot) in live {
                self.push(&location, &snapshot, None, sent.clone())
                    .await?
                    .map_err(|refusal| anyhow!(refusal))?;
                sent.push(id);
            }
            *home = Some(SnapshotHome { location, latest: sent.pop(), over });
        }
        let channel = AttemptRequest::Channel { to: None, from: Sender::Driver };
        let (writer, mut reader) = self.request(&session.location, TrafficClass::Control, channel).await?;
        reader.reply::<()>().await?;
        Ok((session, writer, reader))
    }

    /// The inner error is the node's refusal.
    async fn push(
        &self,
        location: &MasterLocation,
        snapshot: &Snapshot,
        since: Option<SnapshotId>,
        keep: Vec<SnapshotId>,
    ) -> Result<Result<(), String>> {
        if let Some(node) = &self.local_node {
            let kept = node.services(location.0).await?.keep_snapshot(snapshot.clone(), &keep);
            return Ok(kept.map_err(|error| format!("{error:#}")));
        }
        let (mut writer, mut reader) =
            self.request(location, TrafficClass::Bulk, AttemptRequest::PutSnapshot { keep }).await?;
        // The node's reply explains a failure better than the write error does.
        let _ = send(snapshot, since.map(|since| since.0), &mut writer).await;
        drop(writer);
        reader.reply().await
    }

    async fn request(
        &self,
        (attempt, node): &MasterLocation,
        class: TrafficClass,
        request: AttemptRequest,
    ) -> Result<(FrameWriter, FrameReader)> {
        self.connections.request_of_node(node, class, &NodeRequest::ForAttempt(*attempt, request)).await
    }

    /// Retries with each new master. If none comes, the application ends, and that ends the submitter.
    async fn retry_with_each_master<T, F: Future<Output = Result<T>>>(
        &self,
        act: impl Fn(MasterLocation) -> F,
    ) -> Result<T> {
        loop {
            let location = self.until(|location| location.is_some()).await.expect("it was waited for");
            let tries = async {
                let mut failing_since = None;
                loop {
                    match act(location.clone()).await {
                        Err(_)
                            if failing_since.get_or_insert_with(Instant::now).elapsed() < MASTER_TIMEOUT =>
                        {
                            tokio::time::sleep(RETRY).await
                        }
                        outcome => return outcome,
                    }
                }
            };
            tokio::select! {
                outcome = tries => return outcome,
                () = self.until_left(&location) => {}
            }
        }
    }

    async fn until_left(&self, location: &MasterLocation) {
        self.until(|now| now.as_ref() != Some(location)).await;
    }

    async fn until(&self, wanted: impl Fn(&Option<MasterLocation>) -> bool) -> Option<MasterLocation> {
        let mut reports = self.reports.clone();
        let location = reports
            .wait_for(|report| wanted(&master_location(report)))
            .await
            .map(|report| master_location(&report));
        match location {
            Ok(location) => location,
            Err(_) => std::future::pending().await,
        }
    }
}
