//! The guest ABI: all that a guest can ask of its host beyond WASI.
//!
//! ```text
//! (import "nmhost_v1" "call"  (func (param $request i32) (param $len i32) (result i32)))
//! (import "nmhost_v1" "take"  (func (param $into i32)))
//! (import "nmhost_v1" "read"  (func (param $handle i32) (param $into i32) (param $len i32) (result i32)))
//! (import "nmhost_v1" "write" (func (param $handle i32) (param $section i32) (param $from i32) (param $len i32) (result i32)))
//! ```
//!
//! `call` takes an encoded [`Call`] and returns the length of an encoded [`Answer`], which `take`
//! then copies out. `read` and `write` move bulk bytes with no encoding. `read` returns how many it
//! gave, 0 at the end, and `write` takes all. On failure they return minus the length of an encoded
//! [`HostError`], for `take`.
//!
//! A pointer outside the guest's memory is a trap, and so is exceeding a limit.

use serde::{Deserialize, Serialize};

use crate::events::SnapshotSize;
use crate::settings::Settings;
use crate::table::{PartitionFilter, Schema};
use crate::{AttemptId, ByteBuf, ContainerId, Exit, NodeId, Resources};

/// The imports' module is this, followed by the version.
pub const IMPORT_PREFIX: &str = "nmhost_v";
pub const VERSION: u32 = 1;

/// The export that runs a job's ApplicationMaster, as `() -> ()`.
pub const MASTER_EXPORT: &str = "nmhost_master";
/// The export that a fork calls, as `(argument: i32, snapshot_pages: i32) -> ()`. Memory beyond the
/// snapshot's 64 KiB pages is zero, and the fork's own.
pub const TASK_EXPORT: &str = "nmhost_task";

/// The longest channel message, and the longest input or output of a fork.
pub const MAX_MESSAGE: usize = 16 << 20;
/// Blocks are checked and sent in chunks of at most this. A `read` of blocks needs room for one.
pub const CHUNK: usize = 64 << 10;
/// How many forks may wait in a container for a core.
pub const MAX_WAITING_FORKS: usize = 1024;

/// An open channel, fork, reader, writer or operation. It is never used twice, and a driver's
/// handles mean nothing in its forks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Handle(pub u32);

/// Counts the snapshots of an application's driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SnapshotId(pub u64);

/// Each call names its [`Reply`], unless that is [`Reply::Done`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Call {
    /// Gives [`Reply::Surroundings`]. Not in forks.
    Describe,
    /// Gives [`Reply::Path`], the working directory. The guest promises that it and its forks give WASI only
    /// absolute paths from now on, and that those which were relative start with this text. Not in forks.
    EnterWorkingDirectory,
    /// Explains the trap that is about to end this instance.
    LastWords {
        text: String,
        out_of_memory: bool,
    },
    /// Appends whole frames to the [event log](crate::events). Masters only.
    Record(ByteBuf),
    /// Gives [`Reply::Events`] as soon as there is one, or none when the time is up. Not in forks.
    Wait {
        timeout_micros: Option<u64>,
    },
    /// Closes a channel once what was sent has gone, cancels a fork, ends a reader, or discards a
    /// writer. No event for the handle follows, except a fork's [`Event::ForkEnded`].
    Close(Handle),

    /// Gives a channel's [`Reply::Handle`] at once. Messages wait until it is open, and a failure
    /// arrives as [`Event::Closed`]. Not in forks.
    Connect(Address),
    /// Never blocks. What is sent on a channel that the peer has closed is dropped.
    Send {
        channel: Handle,
        message: ByteBuf,
    },

    /// Freezes this instance's memory and globals, and gives [`Reply::Snapshot`]. Drivers only.
    Snapshot,
    DropSnapshot(SnapshotId),
    /// Gives a [`Reply::Handle`], and later [`Event::ForkEnded`]. Forks start in order, as many at
    /// once as the container has cores.
    Fork(Fork),
    /// Gives [`Reply::Bytes`], the input of this fork.
    ForkInput,
    /// Sets the output of this fork.
    ForkOutput(ByteBuf),
    /// Ends this fork at once, and drops its blocks. [`Event::ForkEnded`] gives these bytes as its
    /// output. It is how a typed failure leaves a task from beneath the user's code.
    Abandon(ByteBuf),

    /// Gives a [`Reply::Handle`] to `write` to. A block has sections, which may be written in any
    /// order, a piece at a time. The blocks of a fork that does not return are dropped.
    CreateBlock,
    /// Gives [`Reply::Block`], or [`Reply::Staged`], for a writer, and closes it.
    Finish(Handle),
    /// Gives a [`Reply::Handle`] that reads one section of each block, in order, as one run of
    /// bytes. Blocks on other nodes are fetched ahead. A section that was never written is empty.
    OpenBlocks {
        blocks: Vec<BlockId>,
        section: u32,
    },
    /// As [`Call::OpenBlocks`], for the many blocks of a shuffle.
    OpenBlockList {
        blocks: crate::BlockList,
        section: u32,
    },
    /// Frees blocks, on whichever node. It does not wait.
    DropBlocks(Vec<BlockId>),

    /// Gives [`Reply::Files`]: the file at a path, or those beneath it, sorted, by the rules of
    /// [`listing`](crate::listing). A file comes once for each path that leads to it, and may have no version.
    List {
        path: String,
    },
    /// As `List`, but each file comes once, with its version. With a glob, only the files beneath the path that
    /// match it are given, and those in folders that match.
    Find {
        path: String,
        glob: Option<String>,
        /// Only the partitions that pass all of these are listed.
        partitions: Vec<PartitionFilter>,
    },
    /// Gives [`Reply::Files`] with one file of a table that is not empty, if it has any. It does not wait for a writer.
    FindSample {
        path: String,
    },
    /// Gives a [`Reply::Handle`] that reads a listed file from `offset` up to `file.bytes`, which may be less
    /// than was listed. Opening or reading fails with [`ErrorKind::Changed`] if it has another version.
    OpenFile {
        file: FileInfo,
        offset: u64,
    },
    /// Gives a [`Reply::Handle`] that writes a private file, which the master may publish.
    Stage {
        output: Output,
        /// The name that it must be published under, with any partition folders. The host may make it unique.
        name: String,
    },
    /// Starts a WASI program that was submitted as a file, and gives a [`Reply::Handle`]. Forks only.
    ///
    /// A `write` to section 0 adds to its stdin and never waits, and one to section 1 ends that. A `read` gives its
    /// stdout, and 0 once it has taken all that was written. After the end of stdin, 0 means that it has succeeded.
    Pipe {
        program: String,
        args: Vec<String>,
    },
    /// Gives a [`Reply::Handle`], and later [`Event::Done`]. Masters only.
    Begin(Operation),
}

pub type Answer = Result<Reply, HostError>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Handle(Handle),
    Bytes(ByteBuf),
    Path(String),
    Surroundings(InstanceInfo),
    Events(Vec<Event>),
    Snapshot { id: SnapshotId, size: SnapshotSize },
    Block(Block),
    Files(Vec<FileInfo>),
    Output(Output),
    Staged(Staged),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// Another guest of this attempt connected. The host vouches for `from`.
    Accepted {
        channel: Handle,
        from: Sender,
    },
    Message {
        channel: Handle,
        message: ByteBuf,
    },
    /// The channel's last event. `error` is `None` if the peer closed it.
    Closed {
        channel: Handle,
        error: Option<String>,
    },
    /// The fork's output, or why it did not return.
    ForkEnded {
        fork: Handle,
        result: Result<ByteBuf, Exit>,
    },
    Done {
        operation: Handle,
        answer: Answer,
    },
    /// For a master in cluster mode. In client mode the submitter ends the application itself.
    DriverExited(Exit),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Address {
    /// This attempt's ApplicationMaster.
    Master,
    /// A running container of this attempt.
    Container { container: ContainerId, node: NodeId },
    /// Masters only. See [`master`](crate::master).
    ResourceManager,
    /// Masters only. See [`master`](crate::master).
    Node(NodeId),
    /// Client-mode drivers only: the command that runs this driver, if it offers a [`session`](crate::session).
    Submitter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sender {
    Driver,
    Container(ContainerId),
}

/// Where an instance runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstanceInfo {
    pub attempt: AttemptId,
    /// `None` for a driver in client mode, as is `node`.
    pub container: Option<ContainerId>,
    pub node: Option<NodeId>,
    /// What this instance and its forks may use together.
    pub resources: Resources,
    /// Drivers and masters get all the settings, and tell other instances what those need. Others get only `--class`.
    pub settings: Settings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fork {
    pub snapshot: SnapshotId,
    /// Passed to [`TASK_EXPORT`].
    pub argument: u32,
    /// With a secret of the application, this decides the fork's random bytes.
    pub seed: u64,
    pub input: ByteBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlockId(pub NodeId, pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub id: BlockId,
    pub bytes: u64,
    /// Equal for blocks with the same content.
    pub checksum: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileInfo {
    /// Starts with the path that was listed.
    pub path: String,
    pub bytes: u64,
    /// What the file was like when it was listed, in a form that only hosts read. A file that travels with
    /// the application has none, since each copy is checked against its hash and cannot change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

/// Work that takes a while. An output that is neither published nor aborted goes with its attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operation {
    /// Gives [`Reply::Output`], or refuses a path that exists.
    CreateOutput {
        path: String,
    },
    /// As `CreateOutput`, but what is at the path stays whole until publishing replaces it. It is
    /// refused if one of `inputs`, files or folders, lies inside.
    ReplaceOutput {
        path: String,
        inputs: Vec<String>,
        #[serde(default)]
        partition_by: Vec<String>,
        /// Without this, removing a partition that the output does not have is refused.
        #[serde(default)]
        whole_table: bool,
    },
    /// As `CreateOutput`, but the files are added to the table at the path.
    AppendOutput {
        path: String,
        schema: Schema,
        id: WriteId,
    },
    /// As `AppendOutput`, but the old files of the partitions that get new ones are removed. Publishing is refused if
    /// one of `inputs` lies in such a partition.
    ReplacePartitions {
        path: String,
        inputs: Vec<String>,
        schema: Schema,
        id: WriteId,
    },
    /// As `CreateOutput`, but what this same application has published at the path is replaced.
    RedoOutput {
        path: String,
    },
    /// Makes the folder appear with these files under these names, and `_SUCCESS`. Once the attempt has
    /// been given up, it is neither done nor answered.
    Publish {
        output: Output,
        files: Vec<(String, Staged)>,
        #[serde(default)]
        summary: WriteSummary,
    },
    Abort(Output),
    /// Gives [`Reply::Block`], a copy on another of the attempt's nodes.
    CopyBlock {
        block: BlockId,
        to: NodeId,
    },
}

impl Operation {
    /// The path of the output that this begins.
    pub fn new_output_path(&self) -> Option<&String> {
        match self {
            Self::CreateOutput { path }
            | Self::RedoOutput { path }
            | Self::ReplaceOutput { path, .. }
            | Self::AppendOutput { path, .. }
            | Self::ReplacePartitions { path, .. } => Some(path),
            Self::Publish { .. } | Self::Abort(_) | Self::CopyBlock { .. } => None,
        }
    }
}

/// Names a write that changes a table in place, so that it is committed only once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriteId {
    /// A random number of the driver. It differs when `main` runs again.
    pub driver: u64,
    pub job: u32,
    /// How many saves to this table the driver has completed before.
    pub ordinal: u32,
}

/// What the tasks of a write know of its rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriteSummary {
    pub rows: u64,
    /// The sum of the rows' hashes, which tells whether a later attempt has the same.  Only writes in place need it.
    pub digest: u64,
    /// A bit for each partition column whose values are not text.
    pub typed_keys: u32,
}

impl std::ops::AddAssign for WriteSummary {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.digest = self.digest.wrapping_add(other.digest);
        self.typed_keys |= other.typed_keys;
    }
}

/// An output folder that is being written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub path: String,
    pub token: u64,
    /// Whether the write changes a table in place.
    #[serde(default)]
    pub in_place: bool,
}

/// The host's name for a finished file that is not yet published.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Staged(pub String);

/// A failure that the guest can handle. `message` names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct HostError {
    pub kind: ErrorKind,
    pub message: String,
    /// Which block, for [`ErrorKind::BlockLost`] and [`ErrorKind::NodeLost`].
    pub block: Option<BlockId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The call is malformed, or names a handle that is not open.
    Invalid,
    /// This instance may not do that, or the path was not granted.
    Denied,
    NotFound,
    AlreadyExists,
    /// A block is missing or damaged. Making it again helps.
    BlockLost,
    /// A block's node is out of reach, and so are its other blocks.
    NodeLost,
    /// Storage failed. Trying again may help.
    Io,
    /// A file is no longer the one that was listed. Trying again does not help.
    Changed,
    /// A kind from a later release.
    #[serde(other)]
    Unknown,
}

impl HostError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), block: None }
    }

    pub fn block_lost(block: &BlockId, why: impl std::fmt::Display) -> Self {
        let message = format!("block {} on node {} is lost: {why}", block.1, block.0);
        Self { kind: ErrorKind::BlockLost, message, block: Some(block.clone()) }
    }
}
