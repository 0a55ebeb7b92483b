//! Decides which task runs where, and what follows when one ends. It does no I/O, and is told the time.
//!
//! Work is pulled. A job wants partitions of its last stage. A stage whose inputs are missing wants those
//! of its parents, and waits for them. Recovery is the same rule: a lost block is just a missing input.

mod drain;
mod exclusion;
mod jobs;
mod locality;
mod placement;
mod recovery;
mod speculation;
mod stage;
mod stages;
mod updates;
mod written;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use nmhost_protocol::abi::{Answer, BlockId, Operation};
use nmhost_protocol::events::Event;
use nmhost_protocol::{ContainerId, NodeId, Resources};

use self::drain::Drains;
use self::exclusion::Exclusions;
use self::jobs::Job;
pub use self::locality::Backlog;
use self::locality::ExecutorLocations;
use self::placement::{Executor, LaunchedTask};
use self::stage::Stage;
use self::updates::Batch;
use crate::config::{Config, Speculation};
use crate::messages::{AccumulatorUpdate, LaunchId, RddId, TaskId, ToDriver, ToExecutor};

#[derive(Debug)]
pub enum Action {
    Log(Event),
    TellDriver(ToDriver),
    TellExecutor(ContainerId, ToExecutor),
    DropBlocks(Vec<BlockId>),
    /// Its answer goes to [`Scheduler::handle_operation_done`].
    Begin(PendingOperation, Operation),
    /// Asks for a replacement for this executor.
    Replace(ContainerId),
    /// Asks for a replacement, and releases this executor when its tasks are done.
    Retire(ContainerId),
    /// New executors should be on other nodes than these.
    Avoid(Vec<NodeId>),
    /// The application needs nothing of this draining node any more.
    Vacated(NodeId),
}

/// Why the scheduler began a host operation.
#[derive(Debug)]
pub enum PendingOperation {
    /// Creates or aborts a job's output. It has the job's number, since a driver that reconnects resubmits
    /// the job under the same id.
    Output(RddId, u32),
    /// Publishes it. The event is logged if that succeeds, even if the job has been failed meanwhile.
    Publish(RddId, u32, Option<Box<Event>>),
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
    /// When the next task's locality wait ends.
    deadline: Option<Duration>,
    locations: ExecutorLocations,
    jobs: BTreeMap<RddId, Job>,
    stages: BTreeMap<RddId, Stage>,
    /// Stages whose wanted tasks may be able to start.
    dirty: BTreeSet<RddId>,
    /// Stages that may have queued tasks, by job, so that the earlier job goes first.
    runnable: BTreeSet<(RddId, RddId)>,
    executors: BTreeMap<ContainerId, Executor>,
    launched: BTreeMap<LaunchId, LaunchedTask>,
    exclusions: Exclusions,
    drains: Drains,
    /// When to look for slow tasks next.
    speculate_at: Option<Duration>,
    /// The executor size of each slow task whose speculative attempt found no free core.
    unplaced_speculative: Vec<Resources>,
    /// Stages with checksums that the driver has not been sent.
    unreported: BTreeSet<RddId>,
    /// Accumulator updates that the driver has not been sent.
    updates: Batch<(TaskId, AccumulatorUpdate)>,
    /// Whether the driver has connected before, to this master or an earlier one.
    driver_has_reconnected: bool,
    counts: Counts,
    actions: VecDeque<Action>,
    /// Whether tasks have been placed for the actions that are being polled.
    placed: bool,
}

/// How many of each there have been, which is also the next one's number.
#[derive(Default)]
struct Counts {
    jobs: u32,
    task_sets: u32,
    executors: u32,
    launches: u64,
}

impl Scheduler {
    pub fn new(config: &Config, master_node: NodeId) -> Self {
        Self {
            max_task_failures: config.max_task_failures,
            max_losses: config.max_losses,
            speculation: config.speculation,
            driver_outlives: config.driver_outlives,
            executor_size: config.executor_size,
            locality_wait: config.locality_wait,
            exclusions: Exclusions::new(config.exclusion),
            drains: Drains::new(config, master_node),
            ..Self::default()
        }
    }

    /// Advances the clock. It is called before the events of that time.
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

    pub fn handle_operation_done(&mut self, pending: PendingOperation, answer: Answer) {
        match pending {
            PendingOperation::Output(job, number) => self.handle_output_done(job, number, answer),
            PendingOperation::Publish(job, number, event) => {
                event.filter(|_| answer.is_ok()).into_iter().for_each(|event| self.log(*event));
                self.handle_output_done(job, number, answer)
            }
            PendingOperation::Move(task, block) => self.handle_block_moved(task, block, answer),
        }
    }

    /// Tasks are placed here, after all events are handled, so that they go out in batches.
    pub fn poll_action(&mut self) -> Option<Action> {
        if !self.placed {
            loop {
                while let Some(stage) = self.dirty.pop_last() {
                    self.start_wanted(stage);
                }
                self.advance_drains();
                self.place();
                self.speculate();
                if self.dirty.is_empty() {
                    break;
                }
            }
        }
        let action = self.actions.pop_front();
        self.placed = action.is_some() && self.dirty.is_empty();
        action
    }

    /// How far the running stages are, from 0 to 1.
    pub fn progress(&self) -> f32 {
        let task_sets = self
            .jobs
            .values()
            .flat_map(|job| &job.task_sets)
            .filter_map(|id| self.stages[id].task_set.as_ref());
        let (done, left) = task_sets
            .fold((0, 0), |(done, left), task_set| (done + task_set.succeeded, left + task_set.unfinished));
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
