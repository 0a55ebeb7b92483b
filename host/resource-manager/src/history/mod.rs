//! What an application's event log says: its executors, queries, jobs, stages and tasks. Progress bars, `app status`,
//! REST, metrics and the web UI all read it through here.
//!
//! A tenant wrote the log, so every list and text that comes from it is bounded. Times are microseconds
//! since 1970.

mod outputs;
mod queries;
mod reader;
mod summary;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use nmhost_protocol::events::{SnapshotSize, TaskMetrics};
use nmhost_protocol::{Cause, ContainerId, NodeId, Resources};
use nmhost_rpc::messages::{AT_APPLICATIONS_END, BY_ITS_MASTER};
use serde::Serialize;

pub use self::outputs::{Outputs, Save};
pub use self::queries::{Queries, Query, QueryDetails};

/// The history of an application's latest attempt. It keeps the latest jobs and stages, and the first tasks.
#[derive(Default, Serialize)]
pub struct History {
    /// When the attempt's master began its log.
    pub began: u64,
    pub executors: BTreeMap<u32, Executor>,
    pub queries: Queries,
    pub jobs: BTreeMap<u32, Job>,
    pub stages: BTreeMap<u32, Stage>,
    /// Task attempts, in the order in which they ended.
    #[serde(skip)]
    pub tasks: Vec<Task>,
    /// Totals, which keep counting when the lists are full.
    pub counts: Counts,
    /// What was saved, by earlier attempts too.
    pub outputs: Outputs,
    /// Whether the log ends before its attempt did.
    pub is_cut: bool,
    #[serde(skip)]
    reader_state: reader::ReaderState,
    /// Running tasks, by stage, partition and executor.
    #[serde(skip)]
    running: BTreeMap<(u32, u32, u32), RunningTask>,
}

/// Totals over an attempt's whole event log.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub executors: u64,
    pub jobs: u64,
    pub stages: u64,
    pub succeeded_tasks: u64,
    pub failed_tasks: u64,
    /// Attempts that were killed or preempted with their executor, which is no failure.
    pub killed_tasks: u64,
    pub totals: TaskMetrics,
}

#[derive(Serialize)]
pub struct Executor {
    pub container: ContainerId,
    pub node: NodeId,
    pub resources: Resources,
    pub added: u64,
    pub removed: Option<u64>,
    pub removal: Option<String>,
    pub status: Status,
    /// The executor's task counts leave out the tasks that the log only summarizes.
    pub succeeded: u64,
    pub failed: u64,
    pub killed: u64,
    pub totals: TaskMetrics,
}

#[derive(Serialize)]
pub struct Job {
    /// The SQL statement that it is a part of.
    pub query: Option<u32>,
    pub name: String,
    pub snapshot: SnapshotSize,
    pub started: u64,
    pub ended: Option<u64>,
    pub failure: Option<String>,
}

#[derive(Serialize)]
pub struct Stage {
    pub job: u32,
    pub query: Option<u32>,
    pub name: String,
    pub parents: Vec<u32>,
    pub tasks: u32,
    pub succeeded: u32,
    /// Attempts that failed, whether or not a later one succeeded.
    pub failed: u32,
    pub killed: u32,
    /// A histogram of the durations of the successful tasks that are not in [`History::tasks`].
    pub other_durations: BTreeMap<u64, u64>,
    #[serde(skip)]
    slowest_micros: u64,
    pub started: u64,
    pub ended: Option<u64>,
    pub failure: Option<String>,
    pub totals: TaskMetrics,
}

/// One attempt of a task.
pub struct Task {
    pub stage: u32,
    pub partition: u32,
    pub attempt: u32,
    pub executor: u32,
    pub ended: u64,
    pub status: Status,
    pub failure: Option<Box<str>>,
    pub metrics: TaskMetrics,
}

/// The status of a container, an executor or a task attempt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Status {
    Running,
    Succeeded,
    /// It was stopped because it was no longer needed.
    Ended,
    Failed,
    Killed,
    Preempted,
    Lost,
}

impl Status {
    /// Returns the status of a container that has ended with this cause and message.
    pub fn of_container(cause: Cause, message: &str, is_success: bool) -> Self {
        match cause {
            _ if is_success => Self::Succeeded,
            Cause::Killed
                if [AT_APPLICATIONS_END, BY_ITS_MASTER].iter().any(|why| message.ends_with(why)) =>
            {
                Self::Ended
            }
            Cause::Killed => Self::Killed,
            Cause::Preempted => Self::Preempted,
            Cause::Lost => Self::Lost,
            _ => Self::Failed,
        }
    }

    pub fn is_killed(self) -> bool {
        matches!(self, Self::Killed | Self::Preempted)
    }
}

#[derive(Serialize)]
pub struct RunningTask {
    pub stage: u32,
    pub partition: u32,
    pub attempt: u32,
    pub executor: u32,
    pub started: u64,
}

impl History {
    /// Returns the task attempts that the log shows as running. Short attempts never appear here.
    pub fn running_tasks(&self) -> impl Iterator<Item = &RunningTask> {
        let has_gone = |executor| self.executors.get(executor).is_some_and(|it| it.removed.is_some());
        self.running.values().filter(move |task| !has_gone(&task.executor))
    }

    /// Returns the stages of the running jobs, in the order in which they started.
    pub fn current_stages(&self) -> impl DoubleEndedIterator<Item = (u32, &Stage)> {
        // A long job may have been dropped from `jobs` to make room for later ones.
        let is_current =
            |stage: &Stage| self.jobs.get(&stage.job).map_or(stage.ended, |job| job.ended).is_none();
        self.stages.iter().filter(move |(_, stage)| is_current(stage)).map(|(number, stage)| (*number, stage))
    }
}

impl Task {
    pub fn started(&self) -> u64 {
        self.ended.saturating_sub(self.metrics.run_micros)
    }
}

impl Stage {
    /// Returns how many of the stage's tasks are running or waiting.
    pub fn unfinished(&self) -> u32 {
        if self.ended.is_some() { 0 } else { self.tasks.saturating_sub(self.succeeded) }
    }
}
