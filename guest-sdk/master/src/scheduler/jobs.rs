//! A job's life: its output folder, its results, and its end.

use std::collections::BTreeSet;
use std::ops::Range;

use nmhost_protocol::abi::{Answer, Operation, Output, Reply, SnapshotId};
use nmhost_protocol::events::Event;

use super::stage::Stage;
use super::updates::Batch;
use super::written::Written;
use super::{Action, PendingOperation, Scheduler};
use crate::messages::{JobPlan, RddId, Records, StagedFiles, ToDriver};

pub struct Job {
    pub number: u32,
    pub snapshot: SnapshotId,
    /// The stages whose task sets fork this job's snapshot.
    pub task_sets: BTreeSet<RddId>,
    partitions: Range<u32>,
    phase: Phase,
    written: Written,
    save_ordinal: Option<u32>,
    results: Batch<(u32, Records)>,
    result_bytes: u64,
    max_result_bytes: u64,
    only_prepares: bool,
}

enum Phase {
    CreatingOutput,
    Running(Option<Output>),
    Publishing(Output),
}

impl Job {
    pub fn output(&self) -> Option<&Output> {
        match &self.phase {
            Phase::CreatingOutput => None,
            Phase::Running(output) => output.as_ref(),
            Phase::Publishing(output) => Some(output),
        }
    }
}

impl Scheduler {
    pub fn handle_job(&mut self, plan: JobPlan) {
        let (id, number) = (plan.stage.id, self.counts.jobs);
        self.counts.jobs += 1;
        self.log(Event::JobStarted {
            job: number,
            name: plan.stage.name.clone(),
            snapshot: plan.snapshot_size,
        });
        self.stages.insert(id, Stage::new(plan.stage, self.executor_size));
        let job = Job {
            number,
            snapshot: plan.snapshot,
            task_sets: BTreeSet::new(),
            partitions: plan.partitions,
            phase: if plan.output.is_some() { Phase::CreatingOutput } else { Phase::Running(None) },
            written: Written::default(),
            save_ordinal: plan.save_ordinal,
            results: Batch::default(),
            result_bytes: 0,
            max_result_bytes: plan.max_result_bytes,
            only_prepares: plan.only_prepares,
        };
        self.jobs.insert(id, job);
        match plan.output {
            Some(operation) => self.begin(id, number, operation),
            None => self.start_job(id),
        }
    }

    fn begin(&mut self, id: RddId, number: u32, operation: Operation) {
        self.actions.push_back(Action::Begin(PendingOperation::Output(id, number), operation));
    }

    pub(super) fn handle_output_done(&mut self, id: RddId, number: u32, answer: Answer) {
        match (self.jobs.get_mut(&id).filter(|job| job.number == number), answer) {
            (Some(job), Ok(Reply::Output(output))) => {
                job.phase = Phase::Running(Some(output));
                self.start_job(id);
            }
            (Some(_), Ok(_)) => self.end_job(id, Ok(())),
            (Some(_), Err(error)) => self.fail_job(id, error.message),
            (None, Ok(Reply::Output(output))) => self.begin(id, number, Operation::Abort(output)),
            (None, _) => {}
        }
    }

    pub fn handle_cancel(&mut self, id: RddId) {
        if self.jobs.get(&id).is_some_and(|job| !matches!(job.phase, Phase::Publishing(_))) {
            self.fail_job(id, "it was cancelled".into());
        }
    }

    /// Fails every job. The stages keep their blocks, since the driver may reconnect.
    pub fn handle_driver_gone(&mut self) {
        for id in Vec::from_iter(self.jobs.keys().copied()) {
            self.fail_job(id, "it was cancelled, as its driver has gone".into());
        }
    }

    /// Wants every partition of the job. It also restarts a job whose results were discarded.
    pub(super) fn start_job(&mut self, id: RddId) {
        let Some(job @ Job { phase: Phase::Running(_), .. }) = self.jobs.get_mut(&id) else { return };
        job.result_bytes = 0;
        match job.partitions.clone() {
            partitions if partitions.is_empty() => self.complete_job(id),
            partitions => drop(self.want(id, partitions, id)),
        }
    }

    pub(super) fn take_files(&mut self, id: RddId, partition: u32, files: StagedFiles) {
        if let Some(Err(why)) = self.jobs.get_mut(&id).map(|job| job.written.add(partition, files)) {
            self.fail_job(id, why);
        }
    }

    pub(super) fn take_records(&mut self, id: RddId, partition: u32, records: Records) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.result_bytes += records.bytes();
        let (size, limit) = (job.result_bytes, job.max_result_bytes);
        if let Some(results) = job.results.push(records.inline.len(), (partition, records)) {
            self.actions.push_back(Action::TellDriver(ToDriver::Results { job: id, results, end: None }));
        }
        if size > limit {
            self.fail_job(id, crate::advice::result_too_large(size, limit));
        }
    }

    /// Called when the last task of the job's last stage has succeeded.
    pub(super) fn complete_job(&mut self, id: RddId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let (written, ordinal) = (std::mem::take(&mut job.written), job.save_ordinal);
        let (number, output) = (job.number, job.output().cloned());
        if let Some(output) = &output {
            job.phase = Phase::Publishing(output.clone());
        }
        let mut used = if job.only_prepares { Vec::new() } else { vec![id] };
        while let Some(stage) = used.pop().and_then(|id| self.stages.get_mut(&id)) {
            if !std::mem::replace(&mut stage.delivered, true) {
                used.extend(&stage.parents);
            }
        }
        self.report_checksums();
        match output {
            Some(output) => {
                let (operation, event) = written.publish(output, number, ordinal);
                let pending = PendingOperation::Publish(id, number, event.map(Box::new));
                self.actions.push_back(Action::Begin(pending, operation));
            }
            None => self.end_job(id, Ok(())),
        }
    }

    fn report_checksums(&mut self) {
        self.unreported.retain(|id| {
            let Some(stage) = self.stages.get(id) else { return false };
            if stage.delivered {
                let checksums = stage.tasks.iter().map(|task| task.checksum).collect();
                self.actions.push_back(Action::TellDriver(ToDriver::Delivered(*id, checksums)));
            }
            !stage.delivered
        });
    }

    pub(super) fn fail_job(&mut self, id: RddId, why: String) {
        self.end_job(id, Err(why));
    }

    fn end_job(&mut self, id: RddId, end: Result<(), String>) {
        let Some(mut job) = self.jobs.remove(&id) else { return };
        let failure = end.clone().err();
        for stage in &job.task_sets {
            self.end_task_set(*stage, Some(failure.as_deref().unwrap_or("its job has ended")));
        }
        self.stages.remove(&id);
        if let (Some(output), Err(_)) = (job.output(), &end) {
            self.begin(id, job.number, Operation::Abort(output.clone()));
        }
        self.drains.idle_since = self.now;
        self.log(Event::JobEnded { job: job.number, failure });
        self.send_updates();
        let results = job.results.take();
        self.actions.push_back(Action::TellDriver(ToDriver::Results { job: id, results, end: Some(end) }));
    }
}
