//! What follows when an attempt ends: progress, a retry, lost inputs made again, or the job's failure.

use std::collections::BTreeSet;

use nmhost_protocol::Cause;
use nmhost_protocol::abi::BlockId;
use nmhost_protocol::events::{self, Event, TaskMetrics};

use super::Scheduler;
use super::placement::Launched;
use super::stage::{Stage, State};
use crate::messages::{Failure, LaunchId, Product, RddId, TaskReport};
use crate::task::stack::ADVICE;

/// A job fails when one input has been lost this often while one stage tried to read it.
const MAX_LOSSES: u32 = 4;
/// A job fails when one task has been interrupted this often through no fault of its own.
const MAX_INTERRUPTIONS: u32 = 64;

const TOO_LARGE: &str = "Operators spill by themselves, but each record, and whatever a closure gathers, must fit \
    in its task's memory. Iterate over a Group in place of collecting it, or raise --executor-memory.";

impl Scheduler {
    pub fn handle_task_ended(&mut self, launch: LaunchId, result: Result<TaskReport, Failure>) {
        let Some(launched) = self.vacate(launch) else { return };
        let state =
            self.stages.get(&launched.stage).map(|stage| &stage.tasks[launched.partition as usize].state);
        let current = matches!(state, Some(State::Launched(current)) if *current == launch);
        match result {
            Ok(report) if current => self.handle_success(&launched, report),
            // It is as if the task had never started.
            Err(Failure::Exit(exit)) if current && exit.cause == Cause::Preempted => {
                self.want_again(launched.stage, launched.partition);
            }
            Err(failure) if current => self.handle_failure(&launched, failure),
            Ok(TaskReport { product: Product::Block(block), .. }) => self.drop_blocks([block.id]),
            Ok(TaskReport { product: Product::Records(records), .. }) => {
                self.drop_blocks(records.block.map(|block| block.id));
            }
            _ => {}
        }
    }

    fn log_task(&mut self, launched: &Launched, failure: Option<String>, metrics: TaskMetrics) {
        let Launched { partition, attempt, executor_number: executor, .. } = *launched;
        if let Some(stage) = self.stages[&launched.stage].number {
            self.log(Event::TaskEnded(events::Task {
                stage,
                partition,
                attempt,
                executor,
                failure,
                metrics,
            }));
        }
    }

    fn handle_success(&mut self, launched: &Launched, report: TaskReport) {
        self.log_task(launched, None, report.metrics);
        let (id, partition) = (launched.stage, launched.partition);
        let Some(Stage { tasks, run: Some(run), .. }) = self.stages.get_mut(&id) else { return };
        run.unfinished -= 1;
        run.succeeded += 1;
        run.totals += report.metrics;
        let (job, finished, task) = (run.job, run.unfinished == 0, &mut tasks[partition as usize]);
        let mut differs = false;
        task.state = State::Returned;
        match report.product {
            Product::Block(block) => {
                differs = task.checksum.replace(block.checksum).is_some_and(|old| old != block.checksum);
                task.state = State::Stored(block);
            }
            Product::Records(records) => self.take_records(job, partition, records),
            Product::File(name, staged) => self.take_file(job, partition, (name, staged)),
        }
        self.take_updates(job, report.updates);
        if finished {
            self.end_run(id, None);
            if id == job {
                self.complete_job(job);
            }
        }
        if differs {
            self.redo_dependents(id, partition, job);
        }
    }

    fn handle_failure(&mut self, launched: &Launched, failure: Failure) {
        let (id, partition) = (launched.stage, launched.partition);
        let (text, own_fault) = match &failure {
            Failure::Fetch { message, .. } => (message.clone(), false),
            Failure::Error(text) | Failure::Fatal(text) => (text.clone(), true),
            Failure::Exit(exit) if exit.cause == Cause::Limit => (format!("{exit}\n{TOO_LARGE}"), true),
            Failure::Exit(exit) if exit.message.contains("stack overflowed") => {
                (format!("{exit}\nIf the cause is a long chain of operators, {ADVICE}."), true)
            }
            Failure::Exit(exit) => (exit.to_string(), !matches!(exit.cause, Cause::Lost | Cause::Killed)),
        };
        self.log_task(launched, Some(text.clone()), TaskMetrics::default());
        self.want_again(id, partition);
        let losses = if let Failure::Fetch { block, .. } = &failure { self.lose(id, block) } else { 0 };

        let Some(Stage { name, run: Some(run), .. }) = self.stages.get_mut(&id) else { return };
        let setbacks = run.setbacks.entry(partition).or_default();
        setbacks.all += 1;
        if own_fault {
            setbacks.failures += 1;
            setbacks.first_failure.get_or_insert_with(|| text.clone());
        }
        let task =
            if id == run.job { format!("task {partition}") } else { format!("task {partition} of {name}") };
        let why = match (failure, setbacks.failures, &setbacks.first_failure) {
            (Failure::Fatal(_), ..) => text,
            (_, 1, _) if self.max_task_failures == 1 => format!("{task} failed: {text}"),
            (_, failures, Some(first)) if failures >= self.max_task_failures => {
                format!("{task} failed {failures} times; the first time: {first}")
            }
            _ if losses >= MAX_LOSSES => {
                format!("an input of {task} was lost {losses} times; the last time: {text}")
            }
            _ if setbacks.all - setbacks.failures >= MAX_INTERRUPTIONS => {
                format!("{task} was interrupted {MAX_INTERRUPTIONS} times; the last time: {text}")
            }
            _ => return,
        };
        let job = run.job;
        self.fail_job(job, why);
    }

    /// Forgets a block that `reader` could not read, and says how often that input has now been lost to it.
    /// A report about a block that was already replaced changes nothing.
    fn lose(&mut self, reader: RddId, block: &BlockId) -> u32 {
        let maker = self.stages[&reader].parents.iter().find_map(|&id| {
            let stage = &self.stages[&id];
            Some((id, stage.partitions(None).find(|partition| stage.block(*partition) == Some(block))?))
        });
        let Some(maker) = maker else { return 0 };
        // Where an executor was lost too, it is the node that has gone.
        let whole_node = self.suspects.remove(&block.0);
        let stages = self.stages.iter_mut().filter(|(id, _)| whole_node || **id == maker.0);
        let lost = |other: &BlockId| other == block || whole_node && other.0 == block.0;
        let blocks = Vec::from_iter(stages.flat_map(|(_, stage)| stage.take_blocks(lost)));
        self.drop_blocks(blocks);
        let Some(Stage { run: Some(run), .. }) = self.stages.get_mut(&reader) else { return 0 };
        *run.losses.entry(maker).and_modify(|losses| *losses += 1).or_insert(1)
    }

    /// A partition came out differently the second time, so all that used the first is void.
    fn redo_dependents(&mut self, id: RddId, partition: u32, job: RddId) {
        let Some(stage) = self.stages.get_mut(&id) else { return };
        if std::mem::take(&mut stage.delivered) {
            let why = format!(
                "partition {partition} of {} was lost, and came out differently when computed again, but an \
                 earlier action has used it; make it deterministic, or checkpoint it",
                stage.name
            );
            self.fail_job(job, why);
        }
        let mut void = BTreeSet::from([id]);
        for (&later, stage) in self.stages.range(id..) {
            if !stage.parents.is_disjoint(&void) {
                void.insert(later);
            }
        }
        for later in void.into_iter().skip(1) {
            self.end_run(later, Some("an input came out differently when computed again"));
            let Some(stage) = self.stages.get_mut(&later) else { continue };
            let blocks = stage.take_blocks(|_| true);
            stage.delivered = false;
            stage.tasks.iter_mut().for_each(|task| (task.state, task.checksum) = (State::Idle, None));
            self.drop_blocks(blocks);
            self.start_job(later);
        }
    }
}
