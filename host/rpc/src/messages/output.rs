//! The chunks in which containers' output travels and is stored.

use std::collections::BTreeMap;

use nmhost_protocol::{ByteBuf, ContainerId};
use serde::{Deserialize, Serialize};

/// A piece of what a container wrote. An application's log file is a run of these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogChunk {
    pub container: ContainerId,
    pub stream: LogStream,
    /// Whether it is the submitting command's own output too.
    pub foreground: bool,
    pub bytes: ByteBuf,
    #[serde(default)]
    pub stamp: ChunkId,
    /// Nodes set a position on each chunk that is meant for the log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
}

/// Where a chunk lies in all that its sender has sent for the log, or for the event log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// How many bytes came before it.
    pub offset: u64,
    /// Whether this chunk or any earlier one is in the foreground.
    pub has_foreground: bool,
    /// The last chunk is empty, and says that no more will come.
    pub is_last: bool,
}

/// A chunk's sender, and its sequence number from 1. It exposes repeats, since a chunk that may be lost is resent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChunkId(pub u64, pub u64);

/// Detects repeated chunks, by keeping the highest number that has come from each sender.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ChunkDeduplicator(BTreeMap<u64, u64>);

impl ChunkDeduplicator {
    pub fn is_new(&mut self, chunk: &LogChunk) -> bool {
        let ChunkId(sender, number) = chunk.stamp;
        let highest = self.0.entry(sender).or_default();
        std::mem::replace(highest, number.max(*highest)) < number
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogStream {
    Stdout,
    Stderr,
    /// The master's event log.
    Events,
    /// The node's notices about what the container is waiting for.
    Notices,
    /// Whole lines of sampled stacks.
    Profile,
    /// Whole frames of [`Fetched`], for the submitter alone.
    Fetched,
}

/// A step in bringing files to the submitter's `--fetch` folder. Files and batches have random numbers.
#[derive(Debug, Serialize, Deserialize)]
pub enum Fetched {
    /// Appends to a file that has no name yet.
    Bytes { file: u64, bytes: ByteBuf },
    /// `path` is relative to the folder.
    Name { batch: u64, file: u64, path: String },
    /// Makes the batch's files appear, in order. A batch of the same `writer` repeats or replaces an earlier one.
    /// `folder` is an output that must hold no other files.
    Commit { batch: u64, writer: String, folder: Option<String> },
}

impl Fetched {
    /// The writer of a shell container's files.
    pub fn shell_writer(id: impl std::fmt::Display) -> String {
        format!("YARN_SHELL_ID {id}")
    }
}

/// Where a chunk goes. A log keeps only the start and the end of long output, while a waiting submitter gets it all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Destination {
    Both,
    Submitter,
    Log,
}

/// Bounds a function's name in [`LogStream::Profile`]. A module chooses its names, and each is kept and sent once for
/// each of its callers.
pub fn truncate_frame_name(name: &str) -> &str {
    const MAX_BYTES: usize = 500;
    &name[..name.floor_char_boundary(MAX_BYTES)]
}
