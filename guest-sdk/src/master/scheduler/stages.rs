//! Starts and ends the runs of stages.

use std::collections::BTreeMap;

use nmhost_protocol::events::Event;

use super::Scheduler;
use super::stage::{Run, Stage, State};
use crate::messages::{Checksums, RddId, Source, StagePlan};

impl Scheduler {
    /// A driver that comes back defines them all again.
    pub fn handle_stages(&mut self, plans: Vec<StagePlan>) {
        for plan in plans {
            self.stages.entry(plan.id).or_insert_with(|| Stage::new(plan, self.executor_size));
        }
    }

    pub fn handle_delivered(&mut self, id: RddId, checksums: Checksums) {
        let Some(stage) = self.stages.get_mut(&id).filter(|stage| stage.number.is_none()) else { return };
        stage.delivered = true;
        stage.tasks.iter_mut().zip(checksums).for_each(|(task, checksum)| task.checksum = checksum);
    }

    pub fn handle_unpersist(&mut self, id: RddId) {
        let Some(stage) = self.stages.get_mut(&id) else { return };
        let blocks = stage.take_blocks(|_| true);
        // To compute it anew is what the user asked for, so it may differ.
        stage.tasks.iter_mut().for_each(|task| task.checksum = None);
        self.drop_blocks(blocks);
    }

    pub fn handle_forget(&mut self, ids: Vec<RddId>) {
        let mut blocks = Vec::new();
        for id in ids {
            self.end_run(id, Some("nothing needs it any more"));
            blocks.extend(
                self.stages.remove(&id).into_iter().flat_map(|mut stage| stage.take_blocks(|_| true)),
            );
        }
        self.drop_blocks(blocks);
    }

    /// Has these partitions computed, unless that is under way. Some must be missing.
    pub(super) fn want(
        &mut self,
        id: RddId,
        partitions: impl IntoIterator<Item = u32>,
        job: RddId,
    ) -> &mut Run {
        let stage = self.stages.get_mut(&id).expect("a stage outlives its children");
        let run = stage.run.get_or_insert_with(|| {
            self.jobs.get_mut(&job).expect("a run ends with its job").runs.insert(id);
            Box::new(Run { job, ..Run::default() })
        });
        for partition in partitions {
            let task = &mut stage.tasks[partition as usize];
            if let State::Idle = task.state {
                task.state = State::Wanted;
                run.wanted.push(partition);
                run.unfinished += 1;
                self.stirred.insert(id);
            }
        }
        run
    }

    /// Sends a task that was queued or launched back to check its inputs.
    pub(super) fn want_again(&mut self, id: RddId, partition: u32) {
        if let Some(Stage { tasks, run: Some(run), .. }) = self.stages.get_mut(&id) {
            tasks[partition as usize].state = State::Wanted;
            run.wanted.push(partition);
            self.stirred.insert(id);
        }
    }

    /// Queues the wanted tasks whose inputs are there, and wants the inputs of the others.
    pub(super) fn start_wanted(&mut self, id: RddId) {
        let Some(Stage { run: Some(run), .. }) = self.stages.get_mut(&id) else { return };
        let (job, wanted) = (run.job, std::mem::take(&mut run.wanted));
        let mut missing = BTreeMap::<Source, Vec<u32>>::new();
        let mut main_nodes = BTreeMap::new();
        let (mut ready, mut blocked) = (Vec::new(), Vec::new());
        for partition in wanted {
            let sources = &self.stages[&id].tasks[partition as usize].sources;
            let lacking = sources.iter().filter(|&&(parent, which)| {
                let stage = &self.stages[&parent];
                let absent = || stage.partitions(which).filter(|p| stage.block(*p).is_none()).collect();
                !missing.entry((parent, which)).or_insert_with(absent).is_empty()
            });
            if lacking.count() > 0 {
                blocked.push(partition);
            } else {
                let block = sources.iter().find_map(|(parent, which)| self.stages[parent].block((*which)?));
                let of_shuffle = || match sources[..] {
                    [(parent, None)] => {
                        main_nodes.entry(parent).or_insert_with(|| self.stages[&parent].main_node()).clone()
                    }
                    _ => None,
                };
                ready.push((block.map(|block| block.0.clone()).or_else(of_shuffle), partition));
            }
        }
        for ((parent, _), partitions) in missing.into_iter().filter(|(_, partitions)| !partitions.is_empty())
        {
            self.want(parent, partitions, job).waiters.insert(id);
        }
        if !ready.is_empty() {
            self.void_forgotten_run(id);
            self.announce_run(id);
            self.runnable.insert((job, id));
        }
        let Some(Stage { tasks, run: Some(run), .. }) = self.stages.get_mut(&id) else { return };
        run.wanted = blocked;
        for (node, partition) in ready {
            tasks[partition as usize].state = State::Queued;
            match run.setbacks.get(&partition) {
                Some(setbacks) if !setbacks.nodes.is_empty() => run.queue.push_retry(partition),
                _ => run.queue.push(node, partition),
            }
        }
    }

    fn announce_run(&mut self, id: RddId) {
        let parents =
            self.stages[&id].parents.iter().filter_map(|parent| self.stages[parent].number).collect();
        let Some(Stage { name, number, run: Some(run), .. }) = self.stages.get_mut(&id) else { return };
        if run.number.is_none() {
            let (job, stage, tasks) = (self.jobs[&run.job].number, self.counts.runs, run.unfinished);
            (*number, run.number) = (Some(stage), Some(stage));
            self.counts.runs += 1;
            let event = Event::StageStarted { job, stage, name: name.clone(), tasks, parents };
            self.log(event);
        }
    }

    /// Stops whatever is left of a stage's run, and lets those who wait for it look again.
    pub(super) fn end_run(&mut self, id: RddId, failure: Option<&str>) {
        let Some(stage) = self.stages.get_mut(&id) else { return };
        let Some(mut run) = stage.run.take() else { return };
        let mut launches = Vec::from_iter(run.copies.values().copied());
        for task in &mut stage.tasks {
            if let State::Launched(launch) = task.state {
                launches.push(launch);
            }
            if let State::Wanted | State::Queued | State::Launched(_) = task.state {
                task.state = State::Idle;
            }
        }
        launches.into_iter().for_each(|launch| self.cancel(launch));
        if let Some(job) = self.jobs.get_mut(&run.job) {
            job.runs.remove(&id);
        }
        self.runnable.remove(&(run.job, id));
        self.stirred.append(&mut run.waiters);
        if let Some(stage) = run.number {
            self.log(Event::StageEnded { stage, failure: failure.map(String::from), totals: run.totals });
        }
    }
}
