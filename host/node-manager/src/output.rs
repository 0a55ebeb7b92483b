//! A container's stdout and stderr. A waiting submitter gets all the output, and the log keeps its start and its end.

use std::collections::VecDeque;
use std::sync::Arc;

use nmhost_common::limits::{Limit, Limits};
use nmhost_protocol::units::{KIB, MIB, Size};
use nmhost_protocol::{ContainerId, Resources};
use nmhost_rpc::messages::{Destination, LogChunk, LogStream};
use nmhost_runtime::{Output, Stream};
use parking_lot::Mutex;

use super::AttemptOnNode;
use super::log_shipper::LogShipper;

const MAX_LINE_BYTES: u64 = MIB;
const MAX_TAG_BYTES: u64 = 4 * KIB;
const MAX_TAIL_BYTES: u64 = 256 * KIB;

/// How a container's output reaches the submitting command.
#[derive(Clone, Copy, PartialEq)]
pub enum OutputMode {
    /// As it is written.
    Stream,
    /// In whole lines, since other containers write too.
    Lines,
    /// Not at all, except on a local master.
    Background,
}

/// Collects a container's output. Dropping it sends what was held back, and discards what a dying guest writes later.
pub struct ContainerOutput(Arc<Sink>);

struct Sink {
    log_shipper: Arc<LogShipper>,
    container: ContainerId,
    mode: OutputMode,
    live: bool,
    /// What starts each line.
    prefix: String,
    limits: Limits,
    longest_line: usize,
    longest_tail: usize,
    state: Mutex<Option<State>>,
}

#[derive(Default)]
struct State {
    /// How many more bytes the log takes before it omits the middle of the output.
    room: usize,
    unfinished_lines: [Vec<u8>; 2],
    is_within_line: [bool; 2],
    tails: [Tail; 2],
}

#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    left_out: u64,
}

const STREAMS: [LogStream; 2] = [LogStream::Stdout, LogStream::Stderr];

impl ContainerOutput {
    pub fn new(
        node_attempt: &AttemptOnNode,
        limits: &Limits,
        container: ContainerId,
        size: Resources,
        mode: OutputMode,
        tag: Option<&str>,
    ) -> Self {
        let (spec, log) = (&node_attempt.context.spec, limits.get(Limit::Log));
        // Keep the buffered tail small compared with the container's own memory.
        let longest_tail = MAX_TAIL_BYTES.min(size.memory / 64).min(log / 4);
        Self(Arc::new(Sink {
            log_shipper: node_attempt.log_shipper.clone(),
            container,
            mode,
            live: spec.attached && (mode != OutputMode::Background || spec.local),
            // One write may have 65,536 lines, whose tags then take at most a quarter of the container's memory.
            prefix: tag.map_or(String::new(), |tag| {
                prefix(tag, (size.memory >> 18).clamp(64, MAX_TAG_BYTES) as usize)
            }),
            limits: limits.clone(),
            longest_line: MAX_LINE_BYTES.min(size.memory / 16) as usize,
            longest_tail: longest_tail as usize,
            state: Mutex::new(Some(State { room: (log - 2 * longest_tail) as usize, ..State::default() })),
        }))
    }

    pub fn sink(&self) -> Arc<dyn Output> {
        self.0.clone()
    }
}

/// Control characters are escaped, so that the first tab ends the tag.
fn prefix(tag: &str, most_bytes: usize) -> String {
    let escaped = nmhost_common::terminal::escape_controls(&tag[..tag.floor_char_boundary(most_bytes)], &[]);
    format!("{}\t", &escaped[..escaped.floor_char_boundary(most_bytes)])
}

impl Drop for ContainerOutput {
    fn drop(&mut self) {
        let sink = &self.0;
        let Some(mut state) = sink.state.lock().take() else { return };
        for index in 0..STREAMS.len() {
            let line = std::mem::take(&mut state.unfinished_lines[index]);
            sink.emit(&mut state, index, &line);
            let Tail { bytes, left_out } = &mut state.tails[index];
            if *left_out > 0 {
                let why = sink.limits.explain(sink.container, Limit::Log, None);
                let gap = format!("\n[nmhost left out {} here: {why}]\n", Size(*left_out));
                sink.send(Destination::Log, index, gap.as_bytes());
            }
            sink.send(Destination::Log, index, bytes.make_contiguous());
        }
    }
}

#[async_trait::async_trait]
impl Output for Sink {
    async fn ready(&self) {
        self.log_shipper.has_room().await;
    }

    fn write(&self, stream: Stream, bytes: &[u8]) {
        let index = usize::from(stream == Stream::Stderr);
        let mut state = self.state.lock();
        let Some(state) = &mut *state else { return };
        if self.mode == OutputMode::Stream {
            return self.emit(state, index, bytes);
        }
        let whole = match bytes.iter().rposition(|byte| *byte == b'\n') {
            Some(end) => end + 1,
            None if state.unfinished_lines[index].len() + bytes.len() > self.longest_line => bytes.len(),
            None => return state.unfinished_lines[index].extend(bytes),
        };
        let mut lines = std::mem::replace(&mut state.unfinished_lines[index], bytes[whole..].into());
        lines.extend(&bytes[..whole]);
        self.emit(state, index, &lines);
    }
}

impl Sink {
    fn emit(&self, state: &mut State, index: usize, bytes: &[u8]) {
        if self.prefix.is_empty() {
            return self.route(state, index, bytes);
        }
        let mut tagged = Vec::new();
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            if !std::mem::replace(&mut state.is_within_line[index], !line.ends_with(b"\n")) {
                tagged.extend(self.prefix.as_bytes());
            }
            tagged.extend(line);
            if tagged.len() as u64 >= MAX_LINE_BYTES {
                self.route(state, index, &std::mem::take(&mut tagged));
            }
        }
        self.route(state, index, &tagged);
    }

    fn route(&self, state: &mut State, index: usize, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(state.room));
        state.room -= head.len();
        if self.live && rest.is_empty() {
            return self.send(Destination::Both, index, bytes);
        }
        if self.live {
            self.send(Destination::Submitter, index, bytes);
        }
        self.send(Destination::Log, index, head);
        let tail = &mut state.tails[index];
        let kept = &rest[rest.len().saturating_sub(self.longest_tail)..];
        let pushed_out = (tail.bytes.len() + kept.len()).saturating_sub(self.longest_tail);
        tail.bytes.drain(..pushed_out);
        tail.bytes.extend(kept);
        tail.left_out += (pushed_out + rest.len() - kept.len()) as u64;
    }

    fn send(&self, destination: Destination, index: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            let (container, foreground) = (self.container, self.mode != OutputMode::Background);
            let chunk = LogChunk {
                container,
                stream: STREAMS[index],
                foreground,
                bytes: bytes.to_vec().into(),
                stamp: Default::default(),
                position: None,
            };
            self.log_shipper.send(destination, chunk);
        }
    }
}
