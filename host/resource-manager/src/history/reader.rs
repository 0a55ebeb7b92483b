//! Folds an event log into a [`History`], piece by piece.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::Path;

use nmhost_protocol::events::{
    self, Event, LAST_BUCKET, MAX_RECORD, Record, TaskMetrics, duration_bucket, middle_of_bucket,
};
use nmhost_protocol::{Cause, wire};

use super::{Executor, History, Job, RunningTask, Save, Stage, Status, Task};

pub(super) const MAX_JOBS: usize = 1000;
const MAX_STAGES: usize = 5000;
const MAX_EXECUTORS: usize = 10_000;
/// The most tasks that are listed. As many again are listed if they were their stage's slowest, or did not succeed.
const MAX_TASKS: usize = 100_000;
pub(super) const MAX_RUNNING: usize = 10_000;
const MAX_PARENTS: usize = 100;
pub(super) const MAX_NAME: usize = 300;
pub(super) const MAX_PATH: usize = 1024;
const MAX_FAILURE: usize = 16 << 10;
/// Once failure messages add up to this many bytes, each further one is cut to [`MAX_NAME`].
const FAILURE_BYTES: usize = 4 << 20;
const PIECE: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct ReaderState {
    offset: u64,
    /// The start of a frame whose end has not been read yet.
    rest: Vec<u8>,
    /// Set after a frame of impossible length, since the next frame cannot be found then.
    lost: bool,
    skips_tasks: bool,
    failure_bytes: usize,
}

impl History {
    /// Returns a history that counts tasks but does not list them, and has no queries.
    pub fn without_tasks() -> Self {
        Self { reader_state: ReaderState { skips_tasks: true, ..ReaderState::default() }, ..Self::default() }
    }

    /// Returns how many bytes of the log have been read.
    pub fn offset(&self) -> u64 {
        self.reader_state.offset
    }

    /// Reads the unread part of the file's first `length` bytes. It blocks.
    pub fn catch_up(&mut self, log: &Path, length: u64) -> io::Result<&Self> {
        if self.offset() < length {
            let file = File::open(log)?;
            while self.offset() < length {
                let mut piece = vec![0; PIECE.min(length - self.offset()) as usize];
                file.read_exact_at(&mut piece, self.offset())?;
                self.feed(&piece);
            }
        }
        Ok(self)
    }

    /// Takes the log's next bytes, which may end anywhere.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.reader_state.offset += bytes.len() as u64;
        if self.reader_state.lost {
            return;
        }
        let mut all = std::mem::take(&mut self.reader_state.rest);
        all.extend(bytes);
        let mut rest = &all[..];
        loop {
            if rest.first_chunk().is_some_and(|length| u32::from_le_bytes(*length) as usize > MAX_RECORD) {
                (self.reader_state.lost, self.is_cut) = (true, true);
                return;
            }
            let Some(frame) = wire::take_frame(&mut rest) else { break };
            if let Ok(record) = wire::decode(frame) {
                self.apply(record);
            }
        }
        self.reader_state.rest = rest.into();
    }

    fn apply(&mut self, Record { at, event }: Record) {
        match event {
            Event::LogStarted { .. } => {
                let reader_state = ReaderState { failure_bytes: 0, ..std::mem::take(&mut self.reader_state) };
                let outputs = std::mem::take(&mut self.outputs);
                *self = Self { began: at, outputs, reader_state, ..Self::default() };
                self.outputs.begin_attempt();
            }
            Event::ExecutorAdded { executor, container, node, resources }
                if node.as_str().len() <= MAX_NAME =>
            {
                self.counts.executors += 1;
                let added = Executor {
                    container,
                    node,
                    resources,
                    added: at,
                    removed: None,
                    removal: None,
                    status: Status::Running,
                    succeeded: 0,
                    failed: 0,
                    killed: 0,
                    totals: TaskMetrics::default(),
                };
                keep_latest(&mut self.executors, MAX_EXECUTORS, executor, added);
            }
            Event::ExecutorRemoved { executor, reason, cause } => {
                if let Some(executor) = self.executors.get_mut(&executor) {
                    (executor.removed, executor.removal) =
                        (Some(at), Some(self.reader_state.failure(&reason)));
                    executor.status =
                        cause.map_or(Status::Ended, |cause| Status::of_container(cause, &reason, false));
                }
            }
            Event::JobStarted { job, name, snapshot } => {
                self.counts.jobs += 1;
                let (query, name) = (self.queries.running, cut(&name, MAX_NAME));
                let started = Job { query, name, snapshot, started: at, ended: None, failure: None };
                keep_latest(&mut self.jobs, MAX_JOBS, job, started);
            }
            Event::OutputPublished { path, ordinal, rows, files, bytes, partitions, .. } => {
                let path = cut(&path, MAX_PATH);
                self.outputs.add(Save { path, published: at, rows, files, bytes, partitions }, ordinal);
            }
            Event::JobEnded { job, failure } => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    (job.ended, job.failure) =
                        (Some(at), failure.map(|text| self.reader_state.failure(&text)));
                }
            }
            Event::StageStarted { job, stage, name, tasks, parents } => {
                self.counts.stages += 1;
                let started = Stage {
                    job,
                    query: self.jobs.get(&job).and_then(|job| job.query),
                    name: cut(&name, MAX_NAME),
                    parents: parents[..parents.len().min(MAX_PARENTS)].into(),
                    tasks,
                    succeeded: 0,
                    failed: 0,
                    killed: 0,
                    other_durations: BTreeMap::new(),
                    slowest_micros: 0,
                    started: at,
                    ended: None,
                    failure: None,
                    totals: TaskMetrics::default(),
                };
                keep_latest(&mut self.stages, MAX_STAGES, stage, started);
            }
            Event::StageEnded { stage, failure, totals } => {
                self.counts.totals += totals;
                self.no_longer_run((stage, 0, 0)..=(stage, u32::MAX, u32::MAX));
                if let Some(stage) = self.stages.get_mut(&stage) {
                    (stage.ended, stage.totals) = (Some(at), totals);
                    stage.failure = failure.map(|text| self.reader_state.failure(&text));
                }
            }
            Event::StageProgressed { stage, succeeded } => {
                if let Some(stage) = self.stages.get_mut(&stage) {
                    self.counts.succeeded_tasks += u64::from(succeeded.saturating_sub(stage.succeeded));
                    stage.succeeded = stage.succeeded.max(succeeded);
                }
            }
            Event::TaskRunning { stage, partition, attempt, executor, run_micros }
                if !self.reader_state.skips_tasks && self.running.len() < MAX_RUNNING =>
            {
                let task = RunningTask {
                    stage,
                    partition,
                    attempt,
                    executor,
                    started: at.saturating_sub(run_micros),
                };
                self.running.insert((stage, partition, executor), task);
            }
            Event::TasksSummarized { stage, durations, totals } => {
                if let Some(stage) = self.stages.get_mut(&stage) {
                    stage.totals += totals;
                    let wanted = durations.into_iter().filter(|_| !self.reader_state.skips_tasks);
                    wanted.for_each(|(bucket, count)| stage.count_durations(bucket, count));
                }
            }
            Event::QueryStarted { query, text } if !self.reader_state.skips_tasks => {
                self.queries.start(query, at, &text)
            }
            Event::QueryEnded { query, failure, stages } if !self.reader_state.skips_tasks => {
                let failure = failure.map(|text| self.reader_state.failure(&text));
                self.queries.end(query, at, failure, &stages);
            }
            Event::LogCut => self.is_cut = true,
            Event::TaskEnded(task) => self.task_ended(at, task),
            _ => {}
        }
    }

    fn task_ended(&mut self, ended: u64, task: events::Task) {
        let events::Task { stage, partition, attempt, executor, failure, cause, mut metrics } = task;
        let status = match cause {
            _ if failure.is_none() => Status::Succeeded,
            Some(Cause::Killed) => Status::Killed,
            Some(Cause::Preempted) => Status::Preempted,
            _ => Status::Failed,
        };
        let (succeeded, failed, killed) =
            (status == Status::Succeeded, status == Status::Failed, status.is_killed());
        let started = self.running.get(&(stage, partition, executor)).map(|running| running.started);
        // A success ends the task's other attempt too.
        let (first, last) = if succeeded { (0, u32::MAX) } else { (executor, executor) };
        self.no_longer_run((stage, partition, first)..=(stage, partition, last));
        self.counts.succeeded_tasks += u64::from(succeeded);
        self.counts.failed_tasks += u64::from(failed);
        self.counts.killed_tasks += u64::from(killed);
        if let Some(executor) = self.executors.get_mut(&executor) {
            executor.succeeded += u64::from(succeeded);
            executor.failed += u64::from(failed);
            executor.killed += u64::from(killed);
            executor.totals += metrics;
        }
        let mut is_listed = self.tasks.len() < MAX_TASKS;
        if let Some(stage) = self.stages.get_mut(&stage) {
            stage.succeeded = stage.succeeded.saturating_add(succeeded.into());
            stage.failed = stage.failed.saturating_add(failed.into());
            stage.killed = stage.killed.saturating_add(killed.into());
            stage.totals += metrics;
            is_listed |=
                (!succeeded || metrics.run_micros > stage.slowest_micros) && self.tasks.len() < 2 * MAX_TASKS;
            stage.slowest_micros = stage.slowest_micros.max(metrics.run_micros);
            if succeeded && !is_listed {
                stage.count_durations(duration_bucket(metrics.run_micros), 1);
            }
        }
        if is_listed && !self.reader_state.skips_tasks {
            // Only a successful attempt reports its run time, so that of the others is computed.
            metrics.run_micros =
                started.filter(|_| !succeeded).map_or(metrics.run_micros, |it| ended.saturating_sub(it));
            let failure = failure.map(|text| self.reader_state.failure(&text).into());
            self.tasks.push(Task { stage, partition, attempt, executor, ended, status, failure, metrics });
        }
    }

    fn no_longer_run(&mut self, tasks: RangeInclusive<(u32, u32, u32)>) {
        self.running.extract_if(tasks, |_, _| true).for_each(drop);
    }
}

impl Stage {
    fn count_durations(&mut self, bucket: u16, count: u32) {
        *self.other_durations.entry(middle_of_bucket(bucket.min(LAST_BUCKET))).or_default() +=
            u64::from(count);
    }
}

impl ReaderState {
    fn failure(&mut self, text: &str) -> String {
        let kept = cut(text, if self.failure_bytes < FAILURE_BYTES { MAX_FAILURE } else { MAX_NAME });
        self.failure_bytes += kept.len();
        kept
    }
}

fn keep_latest<T>(list: &mut BTreeMap<u32, T>, most: usize, number: u32, item: T) {
    list.insert(number, item);
    if list.len() > most {
        list.pop_first();
    }
}

pub(super) fn cut(text: &str, most: usize) -> String {
    text[..text.floor_char_boundary(most)].into()
}
