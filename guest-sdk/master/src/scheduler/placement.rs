//! Hands queued tasks to executors.

use std::collections::BTreeMap;
use std::time::Duration;

use nmhost_protocol::abi::MAX_MESSAGE;
use nmhost_protocol::events::Event;
use nmhost_protocol::master::Grant;
use nmhost_protocol::{Cause, ContainerId, Exit, NodeId, Resources, wire};

use super::stage::{Stage, State, TaskSet};
use super::{Action, Scheduler};
use crate::event_log::RunningTask;
use crate::messages::{
    ExecutorProperties, LaunchId, RddId, TaskDescription, TaskFailure, TaskLaunch, ToExecutor,
};

/// An executor is sent up to this much work beyond what it is running, so that short tasks do not wait on
/// round trips. Longer tasks are never sent ahead, since another executor may come free first.
const AHEAD_MICROS: u64 = 10_000;
const MAX_AHEAD: u64 = 256;
/// What a task costs beyond the time that it measures itself.
const FORK_MICROS: u64 = 50;
const BATCH_BYTES: usize = 1 << 20;

pub struct Executor {
    number: u32,
    pub node: NodeId,
    pub size: Resources,
    pub launched: u64,
    /// The executor is being preempted or released, and gets no more tasks.
    pub leaving: bool,
    /// The executor's node is excluded, and other executors can do its work.
    pub excluded: bool,
    batch: Vec<TaskLaunch>,
    batch_bytes: usize,
}

/// A task attempt that holds a slot on an executor, even if it has been cancelled.
pub struct LaunchedTask {
    pub executor: ContainerId,
    pub executor_number: u32,
    pub node: NodeId,
    pub at: Duration,
    pub stage: RddId,
    pub partition: u32,
    pub attempt: u32,
}

impl Executor {
    pub fn takes(&self, size: Resources) -> bool {
        self.size == size && !self.leaving && !self.excluded
    }
}

#[derive(Clone, Copy)]
enum PlacementRound {
    NodeLocal,
    RackLocal,
    Anywhere,
    Ahead,
}

impl Scheduler {
    /// From now on, tasks whose data is on the executor's node may wait for it.
    pub fn handle_executor_starting(&mut self, grant: &Grant) {
        self.locations.add(grant);
    }

    pub fn handle_executor_leaving(&mut self, container: ContainerId) {
        self.locations.remove(container);
        self.executors.entry(container).and_modify(|executor| executor.leaving = true);
    }

    pub fn is_busy(&self, container: ContainerId) -> bool {
        self.executors.get(&container).is_some_and(|executor| executor.launched > 0)
    }

    /// The attempts that have a core, so not those that were sent ahead and still wait, nor cancelled ones.
    pub fn running(&self) -> impl Iterator<Item = RunningTask> {
        let mut free = BTreeMap::from_iter(self.executors.values().map(|it| (it.number, it.size.cores)));
        self.launched.iter().filter_map(move |(&launch, launched)| {
            let LaunchedTask { executor_number: executor, at: since, partition, attempt, .. } = *launched;
            let cores = free.get_mut(&executor)?;
            *cores = cores.checked_sub(1)?;
            let Stage { tasks, task_set: Some(task_set), .. } = self.stages.get(&launched.stage)? else {
                return None;
            };
            let is_current = matches!(tasks[partition as usize].state, State::Launched(it) if it == launch)
                || task_set.speculative.get(&partition) == Some(&launch);
            let stage = task_set.number.filter(|_| is_current)?;
            Some(RunningTask { launch, since, stage, partition, attempt, executor })
        })
    }

    pub fn handle_size_refused(&mut self, size: Resources, reason: &str) {
        let stages = self.stages.values().filter(|stage| stage.size == size);
        for (job, name) in Vec::from_iter(
            stages.filter_map(|stage| Some((stage.task_set.as_ref()?.job, stage.name.clone()))),
        ) {
            self.fail_job(job, format!("the executors that {name} asks for cannot be had: {reason}"));
        }
    }

    pub fn handle_executor_added(&mut self, Grant { container, node, resources, .. }: Grant) {
        let (number, cores) = (self.counts.executors, u64::from(resources.cores.max(1)));
        self.counts.executors += 1;
        let properties = ExecutorProperties { node: node.clone(), task_memory: resources.memory / cores };
        self.actions.push_back(Action::TellExecutor(container, ToExecutor::Registered(properties)));
        self.log(Event::ExecutorAdded { executor: number, container, node: node.clone(), resources });
        let executor = Executor {
            number,
            node,
            size: resources,
            launched: 0,
            leaving: false,
            excluded: false,
            batch: Vec::new(),
            batch_bytes: 0,
        };
        self.executors.insert(container, executor);
    }

    /// The executor's node keeps its blocks, so they count as present until a task fails to fetch one.
    pub fn handle_executor_removed(&mut self, container: ContainerId, exit: &Exit) {
        let node = self.locations.node_of(container).cloned();
        self.locations.remove(container);
        match (node, exit.cause) {
            (None, _) | (_, Cause::Killed | Cause::Preempted) => {}
            (Some(node), Cause::Lost) => self.exclude(node),
            (Some(node), _) => self.count_node_failure(node),
        }
        let Some(executor) = self.executors.remove(&container) else { return };
        self.log(Event::ExecutorRemoved {
            executor: executor.number,
            reason: exit.to_string(),
            cause: Some(exit.cause),
        });
        let orphans = self.launched.iter().filter(|(_, launched)| launched.executor == container);
        for launch in Vec::from_iter(orphans.map(|(launch, _)| *launch)) {
            let exit = Exit::new(exit.cause, format!("its executor ended: {exit}"));
            self.handle_task_ended(launch, Err(TaskFailure::Exit(exit)));
        }
    }

    pub(super) fn free_slot(&mut self, launch: LaunchId) -> Option<LaunchedTask> {
        let launched = self.launched.remove(&launch)?;
        if let Some(executor) = self.executors.get_mut(&launched.executor) {
            executor.launched -= 1;
        }
        Some(launched)
    }

    /// The attempt keeps its slot until its executor reports its end.
    pub(super) fn cancel(&mut self, launch: LaunchId) {
        let executor = self.launched[&launch].executor;
        // The message that launches the attempt must go first.
        self.send_batch(executor);
        self.actions.push_back(Action::TellExecutor(executor, ToExecutor::Cancel(launch)));
    }

    pub(super) fn place(&mut self) {
        self.deadline = None;
        self.runnable.retain(|(_, id)| {
            self.stages[id].task_set.as_ref().is_some_and(|task_set| task_set.queue.len() > 0)
        });
        if self.runnable.is_empty() {
            return;
        }
        self.mark_excluded_executors();
        let mut containers = Vec::from_iter(self.executors.keys().copied());
        containers.sort_by_key(|container| self.executors[container].launched);
        let stages = Vec::from_iter(self.runnable.iter().map(|(_, stage)| *stage));
        for round in [
            PlacementRound::NodeLocal,
            PlacementRound::RackLocal,
            PlacementRound::Anywhere,
            PlacementRound::Ahead,
        ] {
            for &stage in &stages {
                // Executors take one task each in turn, which spreads a small stage over them.
                let mut takers = containers.clone();
                while !takers.is_empty() {
                    takers.retain(|container| self.offer(stage, *container, round).is_some());
                }
            }
        }
        containers.into_iter().for_each(|container| self.send_batch(container));
    }

    fn offer(&mut self, id: RddId, container: ContainerId, round: PlacementRound) -> Option<()> {
        let executor = &self.executors[&container];
        let stage = self.stages.get_mut(&id).filter(|stage| executor.takes(stage.size))?;
        let (task_set, cores) = (stage.task_set.as_mut()?, u64::from(executor.size.cores));
        let ahead =
            if let PlacementRound::Ahead = round { ahead(task_set, cores, self.executors.len()) } else { 0 };
        if executor.launched >= cores + ahead || task_set.queue.len() == 0 {
            return None;
        }
        let partition = match round {
            PlacementRound::NodeLocal => {
                let failed_least_here = |partition| {
                    let failed_attempts = &task_set.failed_attempts[&partition];
                    let mut others = self.executors.values().filter(|other| other.takes(executor.size));
                    others.all(|other| failed_attempts.on(&other.node) >= failed_attempts.on(&executor.node))
                };
                task_set
                    .queue
                    .pop_retry(failed_least_here)
                    .or_else(|| task_set.queue.pop_local(&executor.node))?
            }
            PlacementRound::Ahead => task_set.queue.pop_local(&executor.node)?,
            PlacementRound::RackLocal | PlacementRound::Anywhere => {
                let since = *task_set.locality_wait_since.get_or_insert(self.now);
                task_set.queue.pop_remote(|data_node| {
                    let due = since.saturating_add(self.locations.wait(
                        data_node,
                        &executor.node,
                        self.locality_wait,
                    ));
                    if due > self.now {
                        self.deadline = Some(self.deadline.map_or(due, |other| other.min(due)));
                    }
                    due <= self.now
                        && (matches!(round, PlacementRound::Anywhere)
                            || self.locations.share_a_rack(data_node, &executor.node))
                })?
            }
        };
        if self.launch(id, partition, container).is_none() {
            self.want_again(id, partition);
        }
        Some(())
    }

    /// Gives `None` if an input was lost since the task was queued. A task that is already running gets a speculative
    /// attempt.
    pub(super) fn launch(&mut self, stage: RddId, partition: u32, container: ContainerId) -> Option<()> {
        let Stage { tasks, seed, task_set: Some(task_set), .. } = &self.stages[&stage] else { return None };
        let inputs = tasks[partition as usize].sources.iter().map(|&(parent, which)| {
            let stage = &self.stages[&parent];
            let blocks = stage.partitions(which).map(|partition| stage.block(partition));
            Some(((parent, which), blocks.collect::<Option<_>>()?))
        });
        let (job, attempt) = (
            task_set.job,
            task_set
                .failed_attempts
                .get(&partition)
                .map_or(0, |failed_attempts| failed_attempts.next_attempt),
        );
        let output = self.jobs[&job].output().filter(|_| stage == job).cloned();
        let description =
            TaskDescription { stage, partition, attempt, inputs: inputs.collect::<Option<_>>()?, output };
        let description = wire::encode(&description);
        if description.len() > MAX_MESSAGE - 2 * BATCH_BYTES {
            self.fail_job(job, "one task would read too many partitions; coalesce them first".into());
            return Some(());
        }
        let id = LaunchId(self.counts.launches);
        self.counts.launches += 1;
        let seed = seed ^ u64::from(partition);
        let Stage { tasks, task_set, .. } = self.stages.get_mut(&stage)?;
        match &mut tasks[partition as usize].state {
            State::Launched(_) => drop(task_set.as_mut()?.speculative.insert(partition, id)),
            state => *state = State::Launched(id),
        }

        let executor = self.executors.get_mut(&container)?;
        let (executor_number, node, at) = (executor.number, executor.node.clone(), self.now);
        let launched =
            LaunchedTask { executor: container, executor_number, node, at, stage, partition, attempt };
        self.launched.insert(id, launched);
        executor.launched += 1;
        executor.batch_bytes += description.len();
        executor.batch.push(TaskLaunch {
            id,
            snapshot: self.jobs[&job].snapshot,
            job,
            seed,
            description: description.into(),
        });
        if executor.batch_bytes > BATCH_BYTES {
            self.send_batch(container);
        }
        Some(())
    }

    pub(super) fn send_batch(&mut self, container: ContainerId) {
        if let Some(executor) =
            self.executors.get_mut(&container).filter(|executor| !executor.batch.is_empty())
        {
            executor.batch_bytes = 0;
            let batch = std::mem::take(&mut executor.batch);
            self.actions.push_back(Action::TellExecutor(container, ToExecutor::Launch(batch)));
        }
    }
}

/// How many of a task set's tasks may wait for a core on one executor.
fn ahead(task_set: &TaskSet, cores: u64, executors: usize) -> u64 {
    let Some(mean) = task_set.totals.run_micros.checked_div(task_set.succeeded.into()) else { return 0 };
    let fair_share = (task_set.queue.len() / executors) as u64;
    (cores * (AHEAD_MICROS / (mean + FORK_MICROS))).min(fair_share).min(MAX_AHEAD)
}
