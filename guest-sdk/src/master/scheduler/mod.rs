//! Decides which task runs where, and what follows when one ends. It does no I/O, and is told the time.
//!
//! Work is pulled. A job wants partitions of its last stage. A stage whose inputs are missing wants those
//! of its parents, and waits for them. Recovery is the same rule: a lost block is just a missing input.

mod drain;
mod exclusion;
mod jobs;
mod locality;
mod news;
mod placement;
mod recovery;
mod speculation;
mod stage;
mod stages;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use nmhost_protocol::abi::{Answer, BlockId, Operation};
use nmhost_protocol::events::Event;
use nmhost_protocol::{ContainerId, NodeId, Resources};

use self::drain::Drains;
use self::exclusion::Exclusions;
use self::jobs::Job;
pub use self::locality::Backlog;
use self::locality::Presence;
use self::news::Batch;
use self::placement::{Executor, Launched};
use self::stage::Stage;
use super::config::{Config, Speculation};
use crate::messages::{LaunchId, RddId, TaskId, ToDriver, ToExecutor, Update};

#[derive(Debug)]
pub enum Action {
    Log(Event),
    TellDriver(ToDriver),
    TellExecutor(ContainerId, ToExecutor),
    DropBlocks(Vec<BlockId>),
    /// Its answer goes to [`Scheduler::handle_operation_done`].
    Begin(Errand, Operation),
    /// Another executor is to be asked for in this one's place.
    Replace(ContainerId),
    /// The same, and this one is to be released when its tasks are done.
    Retire(ContainerId),
    /// New executors should be on other nodes than these.
    Avoid(Vec<NodeId>),
    /// The application needs nothing of this draining node any more.
    Vacated(NodeId),
}

/// What an operation is for.
#[derive(Debug)]
pub enum Errand {
    /// With the job's number, since a driver that comes back submits the same job again.
    Output(RddId, u32),
    Move(TaskId, BlockId),
}

#[derive(Default)]
pub struct Scheduler {
    max_task_failures: u32,
    max_losses: u32,
    speculation: Option<Speculation>,
    driver_outlives: bool,
    executor_size: Resources,
    locality_wait: Duration,
    now: Duration,
    /// When a task will have waited long enough for the node of its data.
    deadline: Option<Duration>,
    presence: Presence,
    jobs: BTreeMap<RddId, Job>,
    stages: BTreeMap<RddId, Stage>,
    /// Stages whose wanted tasks may be able to start.
    stirred: BTreeSet<RddId>,
    /// Stages that may have queued tasks, by job, so that the earlier job goes first.
    runnable: BTreeSet<(RddId, RddId)>,
    executors: BTreeMap<ContainerId, Executor>,
    launched: BTreeMap<LaunchId, Launched>,
    exclusions: Exclusions,
    drains: Drains,
    /// When to look for slow tasks next.
    speculate_at: Option<Duration>,
    /// The size of executor for each slow task whose copy found no room.
    uncopied: Vec<Resources>,
    /// Stages with checksums that the driver has not had.
    unreported: BTreeSet<RddId>,
    /// What tasks have added to accumulators, and the driver has not had.
    updates: Batch<(TaskId, Update)>,
    /// It has had another channel before, to this master or an earlier one.
    driver_is_back: bool,
    counts: Counts,
    actions: VecDeque<Action>,
    placed: bool,
}

/// How many there have been, which is also the next one's number.
#[derive(Default)]
struct Counts {
    jobs: u32,
    runs: u32,
    executors: u32,
    launches: u64,
}

impl Scheduler {
    /// `home` is the master's own node.
    pub fn new(config: &Config, home: NodeId) -> Self {
        Self {
            max_task_failures: config.max_task_failures,
            max_losses: config.max_losses,
            speculation: config.speculation,
            driver_outlives: config.driver_outlives,
            executor_size: config.executor_size,
            locality_wait: config.locality_wait,
            exclusions: Exclusions::new(config.exclusion),
            drains: Drains::new(config, home),
            ..Self::default()
        }
    }

    /// Comes before the news of that time.
    pub fn handle_time(&mut self, now: Duration) {
        self.now = now;
        self.end_exclusions();
    }

    pub fn deadline(&self) -> Option<Duration> {
        [self.deadline, self.speculate_at, self.exclusions.deadline(), self.drains.deadline]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn handle_operation_done(&mut self, errand: Errand, answer: Answer) {
        match errand {
            Errand::Output(job, number) => self.handle_output_done(job, number, answer),
            Errand::Move(task, block) => self.handle_block_moved(task, block, answer),
        }
    }

    /// Tasks are placed here, after all the news is in, so that they go out in batches.
    pub fn poll_action(&mut self) -> Option<Action> {
        if !self.placed {
            loop {
                while let Some(stage) = self.stirred.pop_last() {
                    self.start_wanted(stage);
                }
                self.evacuate();
                self.place();
                self.speculate();
                if self.stirred.is_empty() {
                    break;
                }
            }
        }
        let action = self.actions.pop_front();
        self.placed = action.is_some() && self.stirred.is_empty();
        action
    }

    /// How far the running stages are, from 0 to 1.
    pub fn progress(&self) -> f32 {
        let runs = self.jobs.values().flat_map(|job| &job.runs).filter_map(|id| self.stages[id].run.as_ref());
        let (done, left) =
            runs.fold((0, 0), |(done, left), run| (done + run.succeeded, left + run.unfinished));
        if left == 0 { 1.0 } else { done as f32 / (done as f32 + left as f32) }
    }

    fn log(&mut self, event: Event) {
        self.actions.push_back(Action::Log(event));
    }

    fn drop_blocks(&mut self, blocks: impl IntoIterator<Item = BlockId>) {
        let blocks = Vec::from_iter(blocks);
        if !blocks.is_empty() {
            self.actions.push_back(Action::DropBlocks(blocks));
        }
    }
}
