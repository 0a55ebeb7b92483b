//! Gathers what the driver is told when a job ends, and keeps its accumulators true.

use super::{Action, Scheduler};
use crate::messages::{RddId, Source, TaskId, ToDriver, Update, is_among};

/// With this much, the driver is told at once.
const BATCH_BYTES: usize = 512 << 10;
/// What an entry takes beyond its bytes, about.
const OVERHEAD: usize = 64;

pub struct Batch<T> {
    entries: Vec<T>,
    bytes: usize,
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), bytes: 0 }
    }
}

impl<T> Batch<T> {
    /// Gives all the entries once they are enough to be sent.
    pub fn push(&mut self, bytes: usize, entry: T) -> Option<Vec<T>> {
        self.entries.push(entry);
        self.bytes += bytes + OVERHEAD;
        (self.bytes > BATCH_BYTES).then(|| self.take())
    }

    pub fn take(&mut self) -> Vec<T> {
        std::mem::take(self).entries
    }
}

impl Scheduler {
    pub fn handle_driver_back(&mut self) {
        self.driver_is_back = true;
    }

    pub(super) fn take_updates(&mut self, task: TaskId, updates: Vec<Update>) {
        for update in updates {
            let full = self.updates.push(update.value.len(), (task, update));
            self.actions.extend(full.map(|updates| Action::TellDriver(ToDriver::Updates(updates))));
        }
    }

    /// Those of all jobs, since the one that ends may have used stages that ran for another.
    pub(super) fn send_updates(&mut self) {
        let updates = self.updates.take();
        if !updates.is_empty() {
            self.actions.push_back(Action::TellDriver(ToDriver::Updates(updates)));
        }
    }

    pub(super) fn void_updates(&mut self, tasks: Vec<Source>) {
        self.updates.entries.retain(|(task, _)| !is_among(*task, &tasks));
        self.actions.push_back(Action::TellDriver(ToDriver::Void(tasks)));
    }

    /// Comes before a stage runs. A driver that is back may have counted tasks of it that nothing here remembers,
    /// and that may now come out differently.
    pub(super) fn void_forgotten_run(&mut self, id: RddId) {
        if self.driver_is_back && self.stages[&id].number.is_none() && !self.stages[&id].delivered {
            self.void_updates(vec![(id, None)]);
        }
    }
}
