//! Holds back what the world is told until what it rests on is durable.
//!
//! Writes gather while a commit is under way, so a burst of them costs two commits and not one each.

use std::collections::VecDeque;

use tokio::sync::mpsc::UnboundedSender;

use super::store::Write;
use crate::messages::NodeCommand;

pub enum Effect {
    Command(UnboundedSender<NodeCommand>, NodeCommand),
    Other(Box<dyn FnOnce() + Send>),
}

#[derive(Default)]
pub struct Journal {
    /// `false` for a local master.
    keeps: bool,
    writes: Vec<Write>,
    /// These three count writes.
    written: u64,
    needed: u64,
    durable: u64,
    held: VecDeque<(u64, Effect)>,
}

impl Journal {
    pub fn new(keeps: bool) -> Self {
        Self { keeps, ..Self::default() }
    }

    /// Later effects wait for it.
    pub fn write(&mut self, write: impl FnOnce() -> Write) {
        self.write_behind(write);
        self.needed = self.written;
    }

    /// Nothing waits for it.
    pub fn write_behind(&mut self, write: impl FnOnce() -> Write) {
        if self.keeps {
            self.writes.push(write());
            self.written += 1;
        }
    }

    pub fn hold(&mut self, effect: Effect) {
        self.held.push_back((self.needed, effect));
    }

    pub fn then(&mut self, effect: impl FnOnce() + Send + 'static) {
        self.hold(Effect::Other(Box::new(effect)));
    }

    /// Makes later effects wait for every write so far.
    pub fn catch_up(&mut self) {
        self.needed = self.written;
    }

    pub fn has_writes(&self) -> bool {
        !self.writes.is_empty()
    }

    pub fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.writes)
    }

    pub fn committed(&mut self, count: usize) {
        self.durable += count as u64;
    }

    /// Carries out, in order, the effects that need wait no longer.
    pub fn release(&mut self) {
        while let Some((_, effect)) = self.held.pop_front_if(|(needed, _)| *needed <= self.durable) {
            match effect {
                // A session that has just ended is about to be reported.
                Effect::Command(node, command) => drop(node.send(command)),
                Effect::Other(effect) => effect(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn an_effect_waits_for_the_writes_before_it_and_for_no_other() {
        let (mut journal, (sender, told)) = (Journal::new(true), mpsc::channel());
        let tell = |journal: &mut Journal, number| {
            let sender = sender.clone();
            journal.then(move || sender.send(number).unwrap());
        };
        let write = || (String::new(), None);
        tell(&mut journal, 1);
        journal.write(write);
        journal.write_behind(write);
        tell(&mut journal, 2);
        journal.write(write);
        tell(&mut journal, 3);
        for (count, expected) in [(0, vec![1]), (1, vec![2]), (1, vec![]), (1, vec![3])] {
            journal.committed(count);
            journal.release();
            assert_eq!(Vec::from_iter(told.try_iter()), expected);
        }
    }
}
