//! Gives a slow task a second attempt, on another node. The first to succeed counts.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Scheduler;
use super::stage::{Run, Stage, State};
use crate::master::config::Speculation;
use crate::messages::LaunchId;

impl Speculation {
    /// How long one of this run's tasks may take, if that can be said yet.
    fn allowance(&self, run: &mut Run) -> Option<Duration> {
        let (done, all) = (run.durations.len(), run.succeeded + run.unfinished);
        let enough = done >= ((self.quantile * f64::from(all)) as usize).max(1);
        let by_median = enough.then(|| {
            let median = *run.durations.select_nth_unstable(done / 2).1;
            Duration::from_micros((median as f64 * self.multiplier) as u64).max(self.min_runtime)
        });
        by_median.or(self.threshold)
    }
}

impl Scheduler {
    /// Follows placement, so that copies take only the room that first attempts have left.
    pub(super) fn speculate(&mut self) {
        let Some(rules) = self.speculation else { return };
        if self.launched.is_empty() {
            self.speculate_at = None;
            return self.uncopied.clear();
        }
        let next = self.now.saturating_add(rules.interval);
        if *self.speculate_at.get_or_insert(next) > self.now {
            return;
        }
        self.speculate_at = Some(next);
        self.uncopied.clear();
        self.bench_excluded();
        let mut allowances = BTreeMap::new();
        let slow = self.launched.iter().filter(|(launch, launched)| {
            let Some(Stage { tasks, run: Some(run), .. }) = self.stages.get_mut(&launched.stage) else {
                return false;
            };
            let allowance = *allowances.entry(launched.stage).or_insert_with(|| rules.allowance(run));
            matches!(tasks[launched.partition as usize].state, State::Launched(first) if first == **launch)
                && !run.copies.contains_key(&launched.partition)
                && allowance.is_some_and(|allowance| self.now - launched.at > allowance)
        });
        for launch in Vec::from_iter(slow.map(|(launch, _)| *launch)) {
            self.copy(launch);
        }
    }

    fn copy(&mut self, launch: LaunchId) -> Option<()> {
        let slow = &self.launched[&launch];
        let (id, partition) = (slow.stage, slow.partition);
        let Stage { size, run, .. } = self.stages.get_mut(&id)?;
        let setbacks = run.as_mut()?.setbacks.entry(partition).or_default();
        let able = || self.executors.iter().filter(|(_, executor)| executor.takes(*size));
        let alone = able().all(|(_, executor)| executor.node == slow.node);
        let free = able().filter(|(_, executor)| executor.launched < u64::from(size.cores));
        // Copies that failed again and again on a bad node would fail a task that is doing well.
        let apart = free.filter(|(_, it)| (alone || it.node != slow.node) && setbacks.on(&it.node) == 0);
        let Some((&container, _)) = apart.min_by_key(|(_, executor)| executor.launched) else {
            self.uncopied.push(*size);
            return None;
        };
        setbacks.next_attempt = setbacks.next_attempt.max(slow.attempt + 1);
        self.launch(id, partition, container)?;
        self.send_batch(container);
        Some(())
    }
}
