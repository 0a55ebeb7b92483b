//! Sends the output of an attempt's containers to the ResourceManager, which keeps the logs.
//!
//! Output is sent at once, but is kept until the ResourceManager acknowledges it, so that it can be sent again to the
//! next leader. The node asks for an acknowledgement about once a second.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use nmhost_common::byte_queue::{ByteQueue, ByteQueueReceiver};
use nmhost_protocol::events::{Event, Record};
use nmhost_protocol::units::Size;
use nmhost_protocol::{ApplicationId, ContainerId, wire};
use nmhost_rpc::auth::wall_clock;
use nmhost_rpc::messages::{ChunkId, Destination, Fetched, LogChunk, LogStream, Position, RmRequest};
use nmhost_rpc::net::{ConnectionPool, FrameReader, FrameWriter, TrafficClass, request};
use quinn::Connection;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::Node;
use super::status_updater::StatusUpdater;
use crate::guest::FetchSink;

/// Small writes are merged into chunks of up to this size.
const CHUNK_BYTES: usize = 256 << 10;
/// A batch of output ends when it reaches this size, or this age.
const BATCH_BYTES: usize = 2 << 20;
const BATCH_TIME: Duration = Duration::from_secs(1);
const MAX_EVENT_LOG: usize = 64 << 20;

enum Queued {
    Chunk(Destination, LogChunk),
    /// Ends the batch, and is answered when that is acknowledged.
    Flush(oneshot::Sender<()>),
    End,
}

pub struct LogShipper {
    queue: ByteQueue<Queued>,
    done: CancellationToken,
}

impl LogShipper {
    pub fn start(node: &Node, updater: &StatusUpdater, application: ApplicationId) -> Arc<Self> {
        let ((queue, drain), done) = (ByteQueue::new(), CancellationToken::new());
        let when_done = done.clone().drop_guard();
        let request =
            RmRequest::Output { application, node: node.id.clone(), incarnation: updater.incarnation() };
        let route = Upload {
            connections: node.connections.clone(),
            request,
            stream: None,
            pending: Vec::new(),
            sent: 0,
        };
        let given_up = updater.ended().clone();
        tokio::spawn(async move {
            if let Some(Err(error)) = given_up.run_until_cancelled(deliver(drain, route)).await {
                tracing::warn!("some output of {application} is lost: {error:#}");
            }
            drop(when_done);
        });
        Arc::new(Self { queue, done })
    }

    pub fn send(&self, destination: Destination, chunk: LogChunk) {
        let bytes = chunk.bytes.len();
        self.queue.push(Queued::Chunk(destination, chunk), bytes);
    }

    pub fn notify(&self, container: ContainerId, notice: String) {
        self.tell_submitter(container, LogStream::Notices, notice.into_bytes());
    }

    fn tell_submitter(&self, container: ContainerId, stream: LogStream, bytes: Vec<u8>) {
        let (bytes, stamp) = (bytes.into(), ChunkId::default());
        self.send(
            Destination::Submitter,
            LogChunk { container, stream, foreground: false, bytes, stamp, position: None },
        );
    }

    pub async fn has_room(&self) {
        self.queue.has_room().await;
    }

    /// Waits until the ResourceManager has all that was sent.
    pub async fn finish(&self) {
        self.queue.push(Queued::End, 0);
        self.done.cancelled().await;
    }
}

#[async_trait::async_trait]
impl FetchSink for LogShipper {
    async fn send(&self, from: Option<ContainerId>, piece: Fetched) {
        let mut frame = Vec::new();
        wire::encode_frame(&piece, &mut frame);
        self.has_room().await;
        self.tell_submitter(from.expect("on a node, each guest has a container"), LogStream::Fetched, frame);
    }

    async fn flush(&self) -> Result<()> {
        let (done, is_done) = oneshot::channel();
        self.queue.push(Queued::Flush(done), 0);
        is_done.await.context("the ResourceManager cannot be reached")
    }
}

async fn deliver(mut drain: ByteQueueReceiver<Queued>, mut route: Upload) -> Result<()> {
    let (mut stamp, mut due, mut positions) = (ChunkId(rand::random(), 0), None, EndMarkers::default());
    loop {
        let batch = match due {
            Some(due) => timeout_at(due, drain.next()).await.unwrap_or(Some(Vec::new())),
            None => drain.next().await,
        };
        let (mut last, mut chunks, mut flushes, mut frames) =
            (batch.is_none(), Vec::new(), Vec::new(), Vec::new());
        for queued in batch.into_iter().flatten() {
            match queued {
                Queued::Chunk(destination, chunk) => chunks.push((destination, chunk)),
                Queued::Flush(done) => flushes.push(done),
                Queued::End => last = true,
            }
        }
        let mut chunks = joined(chunks.into_iter());
        let logged = chunks.iter_mut().filter(|(destination, _)| *destination != Destination::Submitter);
        logged.for_each(|(_, chunk)| positions.place(chunk));
        if last {
            chunks.extend(positions.last_chunks().map(|chunk| (Destination::Log, chunk)));
        }
        for (destination, chunk) in chunks {
            stamp.1 += 1;
            wire::encode_frame(&Some((destination, LogChunk { stamp, ..chunk })), &mut frames);
        }
        if !frames.is_empty() {
            route.pending.push(frames.into());
            due.get_or_insert(Instant::now() + BATCH_TIME);
        }
        if let Some(time) = due {
            let is_full = route.pending.iter().map(Bytes::len).sum::<usize>() >= BATCH_BYTES;
            let ends = last || is_full || !flushes.is_empty() || time <= Instant::now();
            route.send(ends).await?;
            due = due.filter(|_| !ends);
        }
        flushes.into_iter().for_each(|done| _ = done.send(()));
        if last {
            return Ok(());
        }
    }
}

/// The current ends of the log and of the event log, each as the empty chunk that would close it.
#[derive(Default)]
struct EndMarkers([Option<LogChunk>; 2]);

impl EndMarkers {
    fn place(&mut self, chunk: &mut LogChunk) {
        let end = &mut self.0[usize::from(chunk.stream == LogStream::Events)];
        let before = end.as_ref().and_then(|end| end.position).unwrap_or_default();
        let has_foreground = before.has_foreground || chunk.foreground;
        chunk.position = Some(Position { offset: before.offset, has_foreground, is_last: false });
        let position =
            Position { offset: before.offset + chunk.bytes.len() as u64, has_foreground, is_last: true };
        *end = Some(LogChunk { bytes: Default::default(), position: Some(position), ..*chunk });
    }

    fn last_chunks(&mut self) -> impl Iterator<Item = LogChunk> {
        self.0.iter_mut().filter_map(Option::take)
    }
}

struct Upload {
    connections: Arc<ConnectionPool>,
    request: RmRequest,
    stream: Option<(Connection, FrameWriter, FrameReader)>,
    pending: Vec<Bytes>,
    /// How many of `pending` this stream has carried.
    sent: usize,
}

impl Upload {
    /// Sends the pending chunks. If the batch `ends`, waits until the ResourceManager has acknowledged it.
    async fn send(&mut self, ends: bool) -> Result<()> {
        loop {
            if self.stream.is_none() {
                let first = &self.request;
                let open = |connection: Connection| async move {
                    request(&connection, first).await.map(|(writer, reader)| (connection, writer, reader))
                };
                self.stream = Some(self.connections.with_resource_manager(TrafficClass::Bulk, open).await?);
            }
            let Some((connection, writer, reader)) = &mut self.stream else { continue };
            let sent = async {
                writer.0.write_all_chunks(&mut self.pending[self.sent..].to_vec()).await?;
                if ends {
                    writer.send(&None::<(Destination, LogChunk)>).await.and(reader.reply().await)
                } else {
                    Ok(true)
                }
            };
            match sent.await {
                Ok(true) => break,
                Ok(false) => {}
                Err(_) if connection.close_reason().is_some() => self.stream = None,
                Err(error) => return Err(error),
            }
            self.sent = 0;
        }
        if ends {
            self.pending.clear();
        }
        self.sent = self.pending.len();
        Ok(())
    }
}

fn joined(chunks: impl Iterator<Item = (Destination, LogChunk)>) -> Vec<(Destination, LogChunk)> {
    let mut joined: Vec<(Destination, LogChunk)> = Vec::new();
    for (destination, chunk) in chunks {
        match joined.last_mut() {
            Some((before, last))
                if (*before, last.container, last.stream) == (destination, chunk.container, chunk.stream)
                    && chunk.stream != LogStream::Notices
                    && last.bytes.len() + chunk.bytes.len() <= CHUNK_BYTES =>
            {
                last.bytes.extend_from_slice(&chunk.bytes);
            }
            _ => joined.push((destination, chunk)),
        }
    }
    joined
}

/// A master's event log, which stops growing at its limit.
pub struct EventLog {
    log_shipper: Arc<LogShipper>,
    container: ContainerId,
    bytes: AtomicUsize,
}

impl EventLog {
    pub fn new(log_shipper: Arc<LogShipper>, container: ContainerId) -> Self {
        Self { log_shipper, container, bytes: AtomicUsize::new(0) }
    }

    pub async fn append(&self, events: &[u8]) {
        let before = self.bytes.fetch_add(events.len(), Ordering::Relaxed);
        if before + events.len() > MAX_EVENT_LOG {
            if before <= MAX_EVENT_LOG {
                let most = Size(MAX_EVENT_LOG as u64);
                let notice = format!("\n[nmhost keeps {most} of an event log, so the history ends here]\n");
                self.send(LogStream::Stderr, notice.as_bytes());
                let mut frame = Vec::new();
                wire::encode_frame(&Record { at: 1000 * wall_clock(), event: Event::LogCut }, &mut frame);
                self.send(LogStream::Events, &frame);
            }
            return;
        }
        for piece in events.chunks(CHUNK_BYTES) {
            self.log_shipper.has_room().await;
            self.send(LogStream::Events, piece);
        }
    }

    fn send(&self, stream: LogStream, bytes: &[u8]) {
        let (container, bytes, stamp) = (self.container, bytes.to_vec().into(), ChunkId::default());
        let chunk = LogChunk { container, stream, foreground: false, bytes, stamp, position: None };
        self.log_shipper.send(Destination::Log, chunk);
    }
}
