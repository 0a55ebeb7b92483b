//! What a job's driver, master, executors and tasks say to each other.
//!
//! All four run the same module, so these types are free to change.

use std::ops::Range;

use nmhost_protocol::ByteBuf;
use nmhost_protocol::abi::{Block, BlockId, Operation, Output, SnapshotId, Staged, WriteSummary};
use nmhost_protocol::events::{SnapshotSize, TaskMetrics};
use nmhost_protocol::{BlockList, Exit, NodeId};
use serde::{Deserialize, Serialize};

/// Names an RDD, and the stage that computes it. A child's is greater than its parents'. A job goes by
/// the id of its last stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RddId(pub u32);

/// Names one attempt of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LaunchId(pub u64);

#[derive(Debug, Serialize, Deserialize)]
pub enum FromDriver {
    /// Asks for executors, and is answered with [`ToDriver::Ready`].
    Start,
    /// Follows `Start` when the driver has reconnected.
    Reconnected,
    /// Acknowledges each message that [needs it](ToDriver::needs_ack).
    Ack,
    /// Comes before the first job that needs these stages.
    Define(Vec<StagePlan>),
    /// Passes on what an earlier master said in [`ToDriver::Delivered`].
    Delivered(RddId, Checksums),
    Submit(Box<JobPlan>),
    Cancel(RddId),
    /// Frees a stage's blocks. They are made again if they are needed.
    Unpersist(RddId),
    /// No job will need these stages again.
    Forget(Vec<RddId>),
    /// The driver will keep blocks that the master does not know of, so no node may be given up for a drain.
    PinNodes,
    /// For the event log. It is answered with [`ToDriver::Recorded`].
    Record(nmhost_protocol::events::Event),
}

/// For each partition of a stage, the checksum of the block that it last made.
pub type Checksums = Vec<Option<u32>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobPlan {
    pub stage: StagePlan,
    pub partitions: Range<u32>,
    pub snapshot: SnapshotId,
    pub snapshot_size: SnapshotSize,
    /// Creates the output folder, if the last stage writes files.
    pub output: Option<Operation>,
    /// For a save that the event log shows, how many to its path the driver has completed before.
    pub save_ordinal: Option<u32>,
    pub max_result_bytes: u64,
    /// The job only has earlier stages run, and the user sees nothing of them. So they may still come out differently.
    pub only_prepares: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagePlan {
    pub id: RddId,
    /// The operator, and where it was called.
    pub name: String,
    pub partitions: u32,
    /// With the partition, this decides a task's random bytes.
    pub seed: u64,
    pub inputs: Vec<BlockDependency>,
    pub profile: Profile,
}

/// How a stage's executors differ from the application's.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    pub memory: Option<u64>,
    pub cores: Option<u32>,
}

/// Says which blocks of an earlier stage some tasks read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockDependency {
    pub tasks: Range<u32>,
    pub stage: RddId,
    /// The first task reads this partition's block, the next task the next. With `None`, each reads all.
    pub first: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToDriver {
    Ready,
    Recorded,
    /// A result has used this stage, so it must come out the same under a later master.
    Delivered(RddId, Checksums),
    /// Accumulator updates, each with the task that made it.
    Updates(Vec<(TaskId, AccumulatorUpdate)>),
    /// What these tasks added to accumulators no longer counts.
    InvalidateUpdates(Vec<StagePartitions>),
    /// A job's results so far, and last of all how it ended.
    Results {
        job: RddId,
        /// Results by partition. A later result replaces an earlier one.
        results: Vec<(u32, Records)>,
        end: Option<Result<(), String>>,
    },
}

impl ToDriver {
    /// Whether the master must resend this until it is acknowledged. Resubmitting a job would not produce it again,
    /// because the job's stages keep their blocks.
    pub fn needs_ack(&self) -> bool {
        matches!(self, Self::Delivered(..) | Self::Updates(_) | Self::InvalidateUpdates(_))
    }
}

/// What one computation of one partition added to an accumulator.
#[derive(Debug, Serialize, Deserialize)]
pub struct AccumulatorUpdate {
    pub accumulator: u32,
    pub rdd: RddId,
    pub partition: u32,
    pub additions: u64,
    pub value: ByteBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromExecutor {
    Register,
    Ended(Vec<(LaunchId, Result<TaskReport, TaskFailure>)>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToExecutor {
    Registered(ExecutorProperties),
    Launch(Vec<TaskLaunch>),
    Cancel(LaunchId),
}

/// What an executor tells each of its tasks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExecutorProperties {
    pub node: NodeId,
    pub task_memory: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TaskLaunch {
    pub id: LaunchId,
    pub snapshot: SnapshotId,
    pub job: RddId,
    pub seed: u64,
    /// An encoded [`TaskDescription`], which the executor passes on unread.
    pub description: ByteBuf,
}

/// What a task is told: which partition to compute, and where its inputs are.
#[derive(Debug, Serialize, Deserialize)]
pub struct TaskDescription {
    pub stage: RddId,
    pub partition: u32,
    pub attempt: u32,
    /// The blocks that the task reads, sorted by stage and partition.
    pub inputs: Vec<(StagePartitions, BlockList)>,
    pub output: Option<Output>,
}

/// A stage, and one of its partitions or all.
pub type StagePartitions = (RddId, Option<u32>);
/// A stage, and one of its partitions.
pub type TaskId = (RddId, u32);

pub fn is_among((stage, partition): TaskId, sources: &[StagePartitions]) -> bool {
    sources.contains(&(stage, None)) || sources.contains(&(stage, Some(partition)))
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TaskReport {
    pub output: TaskOutput,
    pub metrics: TaskMetrics,
    pub updates: Vec<AccumulatorUpdate>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TaskOutput {
    /// For later stages.
    Block(Block),
    /// For the driver.
    Records(Records),
    /// For the job's output folder.
    Files(StagedFiles),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StagedFiles {
    /// Each with its name in the folder.
    pub files: Vec<(String, Staged)>,
    pub summary: WriteSummary,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Records {
    pub count: u64,
    /// The records' frame, if they are too few to be worth a block.
    pub inline: ByteBuf,
    pub block: Option<Block>,
}

impl Records {
    pub fn bytes(&self) -> u64 {
        self.block.as_ref().map_or(self.inline.len() as u64, |block| block.bytes)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum TaskFailure {
    /// An input must be made again.
    Fetch {
        block: BlockId,
        /// The block's node is unreachable.
        whole_node: bool,
        message: String,
    },
    /// Another attempt may do better.
    Error(String),
    /// Every attempt would fail in the same way.
    Fatal(String),
    Exit(Exit),
}
