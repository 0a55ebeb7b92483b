//! What follows when an attempt ends: progress, a retry, lost inputs made again, or the job's failure.

use std::collections::BTreeSet;

use nmhost_protocol::abi::{Block, BlockId};
use nmhost_protocol::events::{self, Event, TaskMetrics};
use nmhost_protocol::{Cause, NodeId};

use super::Scheduler;
use super::placement::LaunchedTask;
use super::stage::{Stage, State};
use crate::advice::SHORTEN_LINEAGE;
use crate::messages::{LaunchId, RddId, TaskFailure, TaskOutput, TaskReport};

/// A job fails when one task has been interrupted this often through no fault of its own.
const MAX_INTERRUPTIONS: u32 = 64;
/// When a task has failed this often on the only node with executors, executors are asked for elsewhere.
const MAX_ATTEMPTS_ON_NODE: usize = 2;

const TOO_LARGE: &str = "Operators spill by themselves, but each record, and whatever a closure gathers, must fit \
    in its task's memory. Iterate over a Group in place of collecting it.";

impl Scheduler {
    pub fn handle_task_ended(&mut self, launch: LaunchId, result: Result<TaskReport, TaskFailure>) {
        let Some(launched) = self.free_slot(launch) else { return };
        let current = self.detach_attempt(launch, &launched);
        match result {
            Ok(TaskReport { output: TaskOutput::Block(block), .. })
                if current && self.conflicts_with_delivered(&launched, &block) =>
            {
                self.drop_blocks([block.id]);
                self.fail_on_conflict(&launched);
            }
            Ok(report) if current => self.handle_success(&launched, report),
            // Preemption counts against nothing, as if the task had never started.
            Err(TaskFailure::Exit(exit)) if current && exit.cause == Cause::Preempted => {
                self.log_task(&launched, Some(exit.to_string()), Some(exit.cause), TaskMetrics::default());
                self.retry(&launched)
            }
            Err(failure) if current => self.handle_failure(&launched, failure),
            Ok(TaskReport { output: TaskOutput::Block(block), .. }) => self.drop_blocks([block.id]),
            Ok(TaskReport { output: TaskOutput::Records(records), .. }) => {
                self.drop_blocks(records.block.map(|block| block.id));
            }
            _ => {}
        }
    }

    /// The node's blocks are lost with it. If it rejoins, its earlier failures do not count.
    pub fn handle_node_lost(&mut self, node: &NodeId) {
        for container in self.locations.on(node) {
            self.handle_executor_leaving(container);
        }
        self.handle_drain_ended(node);
        self.clear_exclusion(node);
        self.take_blocks_on(node);
    }

    /// Removes an attempt from its task, which keeps its other attempt if it has two. Gives `false` for a stale
    /// attempt.
    fn detach_attempt(
        &mut self,
        launch: LaunchId,
        &LaunchedTask { stage, partition, .. }: &LaunchedTask,
    ) -> bool {
        let Some(Stage { tasks, task_set: Some(task_set), .. }) = self.stages.get_mut(&stage) else {
            return false;
        };
        let state = &mut tasks[partition as usize].state;
        if matches!(state, State::Launched(current) if *current == launch) {
            *state = task_set.speculative.remove(&partition).map_or(State::Wanted, State::Launched);
            return true;
        }
        task_set.speculative.get(&partition) == Some(&launch)
            && task_set.speculative.remove(&partition).is_some()
    }

    fn retry(&mut self, &LaunchedTask { stage, partition, .. }: &LaunchedTask) {
        if let State::Wanted = self.stages[&stage].tasks[partition as usize].state {
            self.want_again(stage, partition);
        }
    }

    fn log_task(
        &mut self,
        launched: &LaunchedTask,
        failure: Option<String>,
        cause: Option<Cause>,
        metrics: TaskMetrics,
    ) {
        let LaunchedTask { partition, attempt, executor_number: executor, .. } = *launched;
        if let Some(stage) = self.stages[&launched.stage].number {
            self.log(Event::TaskEnded(events::Task {
                stage,
                partition,
                attempt,
                executor,
                failure,
                cause,
                metrics,
            }));
        }
    }

    fn handle_success(&mut self, launched: &LaunchedTask, report: TaskReport) {
        self.log_task(launched, None, None, report.metrics);
        let (id, partition) = (launched.stage, launched.partition);
        let Some(Stage { tasks, task_set: Some(task_set), .. }) = self.stages.get_mut(&id) else { return };
        task_set.unfinished -= 1;
        task_set.succeeded += 1;
        task_set.totals += report.metrics;
        task_set.durations.extend(self.speculation.map(|_| report.metrics.run_micros));
        let failed_on = task_set
            .failed_attempts
            .get_mut(&partition)
            .map(|failed_attempts| std::mem::take(&mut failed_attempts.nodes));
        let (job, finished, task) = (task_set.job, task_set.unfinished == 0, &mut tasks[partition as usize]);
        let mut differs = false;
        let loser = std::mem::replace(&mut task.state, State::Returned);
        match report.output {
            TaskOutput::Block(block) => {
                let old = task.checksum.replace(block.checksum);
                differs = old.is_some_and(|old| old != block.checksum);
                if self.driver_outlives && old != task.checksum {
                    self.unreported.insert(id);
                }
                self.drains.handle_stored((id, partition), &block.id.0);
                task.state = State::Stored(block);
            }
            TaskOutput::Records(records) => self.take_records(job, partition, records),
            TaskOutput::Files(files) => self.take_files(job, partition, files),
        }
        if let State::Launched(loser) = loser {
            self.cancel(loser);
        }
        if let Some(mut nodes) = failed_on.filter(|nodes| !nodes.contains(&launched.node)) {
            nodes.sort_unstable();
            nodes.dedup();
            nodes.into_iter().for_each(|node| self.count_node_failure(node));
        }
        if differs {
            self.invalidate_updates(vec![(id, Some(partition))]);
        }
        self.take_updates((id, partition), report.updates);
        if finished {
            self.end_task_set(id, None);
            if id == job {
                self.complete_job(job);
            }
        }
        if differs {
            self.redo_dependents(id);
        }
    }

    fn handle_failure(&mut self, launched: &LaunchedTask, failure: TaskFailure) {
        let (id, partition) = (launched.stage, launched.partition);
        let (text, own_fault) = match &failure {
            TaskFailure::Fetch { message, .. } => (message.clone(), false),
            TaskFailure::Error(text) | TaskFailure::Fatal(text) => (text.clone(), true),
            TaskFailure::Exit(exit)
                if exit.cause == Cause::Limit && exit.message.contains(" ran out of ") =>
            {
                (format!("{exit}\n{TOO_LARGE}"), true)
            }
            TaskFailure::Exit(exit) if exit.message.contains("stack overflowed") => {
                (format!("{exit}\nIf the cause is a long chain of operators, {SHORTEN_LINEAGE}."), true)
            }
            TaskFailure::Exit(exit) => (exit.to_string(), !matches!(exit.cause, Cause::Lost | Cause::Killed)),
        };
        let cause = if let TaskFailure::Exit(exit) = &failure { Some(exit.cause) } else { None };
        self.log_task(launched, Some(text.clone()), cause, TaskMetrics::default());
        self.retry(launched);
        let losses = match &failure {
            TaskFailure::Fetch { block, whole_node, .. } => {
                Some(self.handle_fetch_failure(launched, block, *whole_node))
            }
            _ => None,
        };

        let Some(Stage { name, size, task_set: Some(task_set), .. }) = self.stages.get_mut(&id) else {
            return;
        };
        let failed_attempts = task_set.failed_attempts.entry(partition).or_default();
        failed_attempts.next_attempt = failed_attempts.next_attempt.max(launched.attempt + 1);
        if own_fault {
            failed_attempts.failures += 1;
            failed_attempts.first_failure.get_or_insert_with(|| text.clone());
        } else if losses.is_none() {
            failed_attempts.interruptions += 1;
        }
        // Neither a lost input nor a lost executor tells how this task fares on this node.
        let may_be_node_fault = losses.is_none() && self.executors.contains_key(&launched.executor);
        failed_attempts.nodes.extend(may_be_node_fault.then(|| launched.node.clone()));
        let task = if id == task_set.job {
            format!("task {partition}")
        } else {
            format!("task {partition} of {name}")
        };
        let why = match (failure, failed_attempts.failures, &failed_attempts.first_failure, losses) {
            (TaskFailure::Fatal(_), ..) => text,
            (_, 1, ..) if self.max_task_failures == 1 => format!("{task} failed: {text}"),
            (_, failures, Some(first), _) if failures >= self.max_task_failures => {
                format!("{task} failed {failures} times; the first time: {first}")
            }
            (.., Some(losses)) if losses >= self.max_losses => {
                format!("an input of {task} was lost {losses} times; the last time: {text}")
            }
            _ if failed_attempts.interruptions >= MAX_INTERRUPTIONS => {
                format!("{task} was interrupted {MAX_INTERRUPTIONS} times; the last time: {text}")
            }
            _ => {
                let mut eligible = self.executors.values().filter(|executor| executor.takes(*size));
                if may_be_node_fault
                    && failed_attempts.on(&launched.node) >= MAX_ATTEMPTS_ON_NODE
                    && eligible.all(|executor| executor.node == launched.node)
                {
                    self.exclude(launched.node.clone());
                }
                return;
            }
        };
        let (job, nodes) = (task_set.job, std::mem::take(&mut failed_attempts.nodes));
        // The task failed wherever it ran, so the nodes are not at fault.
        nodes.iter().for_each(|node| self.clear_exclusion(node));
        self.fail_job(job, why);
    }

    /// Forgets a block that `reader` could not read, and says how often that input has now been lost to it.
    /// A report about a block that was already replaced changes nothing.
    fn handle_fetch_failure(&mut self, reader: &LaunchedTask, block: &BlockId, unreachable: bool) -> u32 {
        let producer = self.stages[&reader.stage].parents.iter().find_map(|&id| {
            let stage = &self.stages[&id];
            Some((id, stage.partitions(None).find(|partition| stage.block(*partition) == Some(block))?))
        });
        let Some(producer) = producer else { return 0 };
        let Some(Stage { task_set: Some(task_set), .. }) = self.stages.get_mut(&reader.stage) else {
            return 0;
        };
        let losses = *task_set.losses.entry(producer).and_modify(|losses| *losses += 1).or_insert(1);
        let whole_node = unreachable || self.exclusions.is_disk_bad(&block.0);
        let blocks = match self.stages.get_mut(&producer.0) {
            Some(stage) if !whole_node => stage.take_blocks(|other| other == block),
            _ => self.take_blocks_on(&block.0),
        };
        self.drop_blocks(blocks);
        // Of two nodes that cannot reach each other, it is enough to avoid one.
        if (whole_node || losses > 1) && !(unreachable && self.exclusions.has(&reader.node)) {
            self.exclude(block.0.clone());
        }
        losses
    }

    fn take_blocks_on(&mut self, node: &NodeId) -> Vec<BlockId> {
        // Stages that wait for some inputs want these too, at once.
        self.dirty.extend(self.jobs.values().flat_map(|job| &job.task_sets));
        self.stages.values_mut().flat_map(|stage| stage.take_blocks(|block| block.0 == *node)).collect()
    }

    /// Whether the block differs from one that a delivered result may have used.
    fn conflicts_with_delivered(
        &self,
        &LaunchedTask { stage, partition, .. }: &LaunchedTask,
        block: &Block,
    ) -> bool {
        let Stage { delivered, tasks, .. } = &self.stages[&stage];
        *delivered && tasks[partition as usize].checksum.is_some_and(|old| old != block.checksum)
    }

    /// The first checksum is kept, so every job that needs this partition fails in the same way.
    fn fail_on_conflict(&mut self, &LaunchedTask { stage, partition, .. }: &LaunchedTask) {
        let Stage { name, task_set: Some(task_set), .. } = &self.stages[&stage] else { return };
        let why = format!(
            "partition {partition} of {name} was lost, and came out differently when computed again, but an \
             earlier action has used it; make it deterministic, or checkpoint it"
        );
        self.fail_job(task_set.job, why);
    }

    /// A partition came out differently the second time, so everything that used the first version is computed again.
    fn redo_dependents(&mut self, id: RddId) {
        let mut invalid = BTreeSet::from([id]);
        for (&later, stage) in self.stages.range(id..) {
            if !stage.parents.is_disjoint(&invalid) {
                invalid.insert(later);
            }
        }
        self.invalidate_updates(invalid.iter().skip(1).map(|later| (*later, None)).collect());
        for later in invalid.into_iter().skip(1) {
            self.end_task_set(later, Some("an input came out differently when computed again"));
            let Some(stage) = self.stages.get_mut(&later) else { continue };
            let blocks = stage.take_blocks(|_| true);
            for task in &mut stage.tasks {
                (task.state, task.checksum) = (State::Idle, task.checksum.filter(|_| stage.delivered));
            }
            self.drop_blocks(blocks);
            self.start_job(later);
        }
    }
}
