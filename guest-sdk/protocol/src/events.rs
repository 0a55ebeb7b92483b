//! The event log: an ApplicationMaster's record of its executors, jobs, stages and tasks.
//!
//! The log is a run of [`wire`](crate::wire) frames, each a [`Record`], of which the first is
//! [`Event::LogStarted`]. Progress and reports are made from it alone. A tenant wrote it, so a
//! reader skips what it cannot decode, and trusts no count or text.

use serde::{Deserialize, Serialize};

use crate::{Cause, ContainerId, NodeId, Resources};

pub const VERSION: u32 = 1;

/// The longest frame that a reader accepts.
pub const MAX_RECORD: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Microseconds since 1970.
    pub at: u64,
    pub event: Event,
}

/// Jobs, stages and executors are numbered within the log's attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    LogStarted {
        version: u32,
    },
    ExecutorAdded {
        executor: u32,
        container: ContainerId,
        node: NodeId,
        resources: Resources,
    },
    ExecutorRemoved {
        executor: u32,
        reason: String,
        #[serde(default)]
        cause: Option<Cause>,
    },
    /// `name` is the action and where it was called.
    JobStarted {
        job: u32,
        name: String,
        snapshot: SnapshotSize,
    },
    /// Written just before the `JobEnded` of a successful save. A checkpoint has none.
    OutputPublished {
        job: u32,
        path: String,
        /// How many saves to this path the driver had completed before. A later attempt that repeats a save has the same.
        ordinal: u32,
        rows: u64,
        files: u64,
        bytes: u64,
        /// How many `key=value` folders were written, which is 0 for output that is not partitioned.
        partitions: u64,
    },
    JobEnded {
        job: u32,
        failure: Option<String>,
    },
    StageStarted {
        job: u32,
        stage: u32,
        name: String,
        tasks: u32,
        parents: Vec<u32>,
    },
    /// Totals are over the stage's successful tasks, so they stay right when tasks go unrecorded.
    StageEnded {
        stage: u32,
        failure: Option<String>,
        totals: TaskMetrics,
    },
    /// Written in place of `TaskEnded` once the log has grown large.
    StageProgressed {
        stage: u32,
        succeeded: u32,
    },
    /// Summarizes the successful tasks that have had no `TaskEnded` since the last summary. A stage's slowest task
    /// always has a `TaskEnded`.
    TasksSummarized {
        stage: u32,
        /// How many fell in each [`duration_bucket`].
        durations: Vec<(u16, u32)>,
        totals: TaskMetrics,
    },
    /// Written once for a long attempt, so short ones cost nothing. The attempt runs until its `TaskEnded`, or until
    /// the task succeeds elsewhere, or its stage or its executor ends.
    TaskRunning {
        stage: u32,
        partition: u32,
        attempt: u32,
        executor: u32,
        /// How long the attempt has run so far.
        run_micros: u64,
    },
    TaskEnded(Task),
    /// The node writes this where it stops keeping the log.
    LogCut,
    /// The jobs that start before its `QueryEnded` are those of this SQL statement.
    QueryStarted {
        query: u32,
        text: String,
    },
    /// `stages` is the plan as it ran, in the order of running.
    QueryEnded {
        query: u32,
        failure: Option<String>,
        stages: Vec<QueryStage>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueryStage {
    /// As in `StageStarted`. Several stages of the log have it if the result was fetched a few partitions at a time.
    pub name: String,
    pub tasks: u32,
    /// Each comes before its inputs.
    pub operators: Vec<QueryOperator>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueryOperator {
    /// How many operators of its stage lie above it.
    pub depth: u32,
    pub name: String,
    /// Its keys, conditions or files.
    pub detail: String,
    /// The rows that it gave, and the time that it computed, summed over the stage's tasks.
    pub rows: u64,
    pub micros: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub stage: u32,
    pub partition: u32,
    pub attempt: u32,
    pub executor: u32,
    pub failure: Option<String>,
    /// The cause, if something outside the task ended it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    pub metrics: TaskMetrics,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotSize {
    /// The driver's memory.
    pub bytes: u64,
    /// What changed since the snapshot before, which is all that travels.
    pub changed_bytes: u64,
}

macro_rules! task_metrics {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        /// What tasks did, in bytes unless named otherwise. Zeros take no room in the log.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct TaskMetrics {
            $($(#[$doc])* #[serde(skip_serializing_if = "is_zero")] pub $field: u64,)*
        }

        impl std::ops::AddAssign for TaskMetrics {
            fn add_assign(&mut self, other: Self) {
                $(self.$field = self.$field.saturating_add(other.$field);)*
            }
        }
    };
}

task_metrics! {
    run_micros,
    input_bytes,
    output_bytes,
    shuffle_written_bytes,
    /// Read from the task's own node.
    shuffle_local_bytes,
    /// Fetched from other nodes.
    shuffle_remote_bytes,
    spilled_bytes,
    result_bytes,
    input_records,
    output_records,
    shuffle_written_records,
    shuffle_read_records,
}

/// The number of buckets for each doubling of a duration. A bucket's middle is within 5% of every duration in it.
const BUCKETS_PER_DOUBLING: f64 = 8.0;
/// The bucket for durations of twelve days and more.
pub const LAST_BUCKET: u16 = 320;

pub fn duration_bucket(micros: u64) -> u16 {
    (((micros.max(1) as f64).log2() * BUCKETS_PER_DOUBLING).round() as u16).min(LAST_BUCKET)
}

/// The duration in the middle of a bucket, in microseconds.
pub fn middle_of_bucket(bucket: u16) -> u64 {
    (f64::from(bucket) / BUCKETS_PER_DOUBLING).exp2().round() as u64
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
