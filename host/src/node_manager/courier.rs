//! Carries what an attempt's containers write to the ResourceManager, which keeps the logs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use nmhost_protocol::{ApplicationId, ContainerId, wire};
use tokio_util::sync::CancellationToken;

use crate::backlog::{Backlog, Drain};
use crate::messages::{Audience, LogStream, OutputChunk, RmRequest};
use crate::net::{Lane, Peers, Reader, Writer, request};

/// Small writes are joined up to this.
const CHUNK_BYTES: usize = 256 << 10;
const MAX_EVENT_LOG: usize = 64 << 20;

/// `None` is the last.
type Parcel = Option<(Audience, OutputChunk)>;

pub struct Courier {
    backlog: Backlog<Parcel>,
    done: CancellationToken,
}

impl Courier {
    pub fn start(peers: Arc<Peers>, application: ApplicationId) -> Arc<Self> {
        let ((backlog, drain), done) = (Backlog::new(), CancellationToken::new());
        let when_done = done.clone().drop_guard();
        tokio::spawn(async move {
            if let Err(error) = deliver(drain, &peers, application).await {
                tracing::warn!("some output of {application} is lost: {error:#}");
            }
            drop(when_done);
        });
        Arc::new(Self { backlog, done })
    }

    pub fn send(&self, audience: Audience, chunk: OutputChunk) {
        let bytes = chunk.bytes.len();
        self.backlog.push(Some((audience, chunk)), bytes);
    }

    pub fn notify(&self, container: ContainerId, notice: String) {
        let bytes = notice.into_bytes().into();
        self.send(
            Audience::Submitter,
            OutputChunk { container, stream: LogStream::Notices, foreground: false, bytes },
        );
    }

    pub async fn has_room(&self) {
        self.backlog.has_room().await;
    }

    /// Waits until the ResourceManager has all that was sent.
    pub async fn finish(&self) {
        self.backlog.push(None, 0);
        self.done.cancelled().await;
    }
}

async fn deliver(mut drain: Drain<Parcel>, peers: &Peers, application: ApplicationId) -> Result<()> {
    let mut stream: Option<(Writer, Reader)> = None;
    while let Some(batch) = drain.next().await {
        let last = batch.iter().any(Option::is_none);
        let mut frames = Vec::new();
        joined(batch.into_iter().flatten()).iter().for_each(|parcel| wire::encode_frame(parcel, &mut frames));
        if !frames.is_empty() {
            let (writer, _) = match &mut stream {
                Some(stream) => stream,
                None => {
                    let connection = peers.resource_manager(Lane::Bulk).await?;
                    stream.insert(request(&connection, &RmRequest::Output(application)).await?)
                }
            };
            writer.send_bytes(frames).await?;
        }
        if last {
            break;
        }
    }
    let Some((writer, mut reader)) = stream else { return Ok(()) };
    drop(writer);
    reader.reply().await
}

fn joined(parcels: impl Iterator<Item = (Audience, OutputChunk)>) -> Vec<(Audience, OutputChunk)> {
    let mut joined: Vec<(Audience, OutputChunk)> = Vec::new();
    for (audience, chunk) in parcels {
        match joined.last_mut() {
            Some((before, last))
                if (*before, last.container, last.stream) == (audience, chunk.container, chunk.stream)
                    && chunk.stream != LogStream::Notices
                    && last.bytes.len() + chunk.bytes.len() <= CHUNK_BYTES =>
            {
                last.bytes.extend_from_slice(&chunk.bytes);
            }
            _ => joined.push((audience, chunk)),
        }
    }
    joined
}

/// A master's event log, which stops growing at its limit.
pub struct EventLog {
    courier: Arc<Courier>,
    container: ContainerId,
    bytes: AtomicUsize,
}

impl EventLog {
    pub fn new(courier: Arc<Courier>, container: ContainerId) -> Self {
        Self { courier, container, bytes: AtomicUsize::new(0) }
    }

    pub async fn append(&self, events: &[u8]) {
        if self.bytes.fetch_add(events.len(), Ordering::Relaxed) + events.len() > MAX_EVENT_LOG {
            return;
        }
        for piece in events.chunks(CHUNK_BYTES) {
            self.courier.has_room().await;
            let (container, bytes) = (self.container, piece.to_vec().into());
            let chunk = OutputChunk { container, stream: LogStream::Events, foreground: false, bytes };
            self.courier.send(Audience::Log, chunk);
        }
    }
}
