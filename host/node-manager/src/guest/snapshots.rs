//! Stores the driver's snapshots, and moves them between hosts.
//!
//! Their home is the master's node. A client-mode submitter pushes each snapshot there, and other nodes fetch it when a
//! task needs it. Either way, only the pages that the receiver lacks are sent.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use nmhost_common::call_error::CallError;
use nmhost_common::limits::{Limit, QuotaPermit};
use nmhost_protocol::abi::SnapshotId;
use nmhost_rpc::messages::AttemptRequest;
use nmhost_rpc::net::{FrameReader, FrameWriter, TrafficClass};
use nmhost_runtime::{Snapshot, SnapshotReceiver};
use parking_lot::Mutex;

use super::GuestServices;

/// How many snapshots a node keeps if it is not the master's node.
const KEPT_AWAY_FROM_HOME: usize = 4;
/// A larger piece than this is processed off the network threads.
const SMALL_PIECE: usize = 256 << 10;

/// The driver's snapshots that this host holds for an attempt.
#[derive(Default)]
pub struct Snapshots {
    held: Mutex<BTreeMap<SnapshotId, (Snapshot, QuotaPermit)>>,
    /// Locked during a transfer, because each snapshot is sent as its changes from the previous one.
    turn: tokio::sync::Mutex<()>,
}

impl Snapshots {
    fn get(&self, id: SnapshotId) -> Option<Snapshot> {
        self.held.lock().get(&id).map(|(snapshot, _)| snapshot.clone())
    }

    fn latest_up_to(&self, id: SnapshotId) -> Option<Snapshot> {
        self.held.lock().range(..=id).next_back().map(|(_, (snapshot, _))| snapshot.clone())
    }

    pub fn forget(&self, id: SnapshotId) {
        let forgotten = self.held.lock().remove(&id);
        drop(forgotten);
    }
}

pub(super) fn id_of(snapshot: &Snapshot) -> SnapshotId {
    SnapshotId(snapshot.generation())
}

impl GuestServices {
    /// Sends a snapshot from this host's driver to the master's node.
    pub(super) async fn publish_snapshot(&self, snapshot: Snapshot) -> Result<(), CallError> {
        if let Some(masters) = &self.masters {
            let refused = |why| CallError::io(format!("cannot send the driver's snapshot: {why}"));
            return masters.publish(snapshot).await.map_err(refused);
        }
        let share = self.disk.take(snapshot.bytes())?;
        self.snapshots.held.lock().insert(id_of(&snapshot), (snapshot, share));
        Ok(())
    }

    pub(super) async fn snapshot(&self, id: SnapshotId) -> Result<Snapshot> {
        let home = &self.context.master_node;
        if let Some(snapshot) = self.snapshots.get(id) {
            return Ok(snapshot);
        }
        anyhow::ensure!(self.node.as_ref() != Some(home), "the driver has dropped it");
        let _turn = self.snapshots.turn.lock().await;
        let previous = self.snapshots.latest_up_to(id);
        let since = previous.as_ref().map(id_of);
        if let Some(snapshot) = previous.as_ref().filter(|_| since == Some(id)) {
            return Ok(snapshot.clone());
        }
        let (_, mut reader) =
            self.request(home, TrafficClass::Bulk, AttemptRequest::GetSnapshot { id, since }).await?;
        reader.reply::<()>().await?;
        let snapshot = self.receive(previous, &mut reader).await?;
        let newest: Vec<_> =
            self.snapshots.held.lock().keys().rev().take(KEPT_AWAY_FROM_HOME - 1).copied().collect();
        self.keep_snapshot(snapshot.clone(), &newest)?;
        Ok(snapshot)
    }

    pub async fn serve_snapshot(
        &self,
        id: SnapshotId,
        since: Option<SnapshotId>,
        to: &mut FrameWriter,
    ) -> Result<()> {
        let snapshot = self.snapshots.get(id).context("the driver has dropped it")?;
        to.reply(&()).await?;
        send(&snapshot, since.map(|since| since.0), to).await
    }

    pub async fn accept_snapshot(&self, keep: &[SnapshotId], from: &mut FrameReader) -> Result<()> {
        let most = self.limits.get(Limit::Handles);
        anyhow::ensure!(keep.len() as u64 <= most, self.limits.explain("the driver", Limit::Handles, None));
        let _turn = self.snapshots.turn.lock().await;
        let snapshot = self.receive(self.snapshots.latest_up_to(SnapshotId(u64::MAX)), from).await?;
        self.keep_snapshot(snapshot, keep)
    }

    pub(super) fn keep_snapshot(&self, snapshot: Snapshot, others: &[SnapshotId]) -> Result<()> {
        self.snapshots.held.lock().retain(|id, _| others.contains(id));
        let share = self.disk.take(snapshot.bytes());
        let share = share
            .map_err(|exceeded| anyhow!(self.limits.explain("the job", exceeded.limit, exceeded.wanted)))?;
        self.snapshots.held.lock().insert(id_of(&snapshot), (snapshot, share));
        Ok(())
    }

    async fn receive(&self, previous: Option<Snapshot>, from: &mut FrameReader) -> Result<Snapshot> {
        let mut receiver =
            SnapshotReceiver::new(self.dir.created()?, previous, self.limits.get(Limit::Blocks));
        while let Some(piece) = from.frame().await? {
            match piece.len() {
                ..=SMALL_PIECE => receiver.push(&piece)?,
                _ => tokio::task::block_in_place(|| receiver.push(&piece))?,
            }
        }
        Ok(receiver.finish()?)
    }
}

pub(super) async fn send(snapshot: &Snapshot, since: Option<u64>, to: &mut FrameWriter) -> Result<()> {
    for piece in snapshot.delta(since) {
        to.send_frame(piece?).await?;
    }
    Ok(())
}
