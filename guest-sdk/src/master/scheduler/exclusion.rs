//! Finds bad nodes, and keeps work off them for a while.
//!
//! An excluded node is still used when there is no other, so a mistake here costs time and never the job.

use std::collections::BTreeMap;
use std::time::Duration;

use nmhost_protocol::NodeId;
use nmhost_protocol::master::Locality;

use super::{Action, Scheduler};

/// So many executors may fail on a node, or tasks that then succeed elsewhere, before it is excluded.
const MAX_BLAME: u32 = 2;
/// So many blocks may be found damaged on a node before its others are given up too.
const MAX_DAMAGE: u32 = 8;

#[derive(Default)]
pub struct Exclusions {
    timeout: Option<Duration>,
    until: BTreeMap<NodeId, Duration>,
    blame: BTreeMap<NodeId, u32>,
    damage: BTreeMap<NodeId, u32>,
}

impl Exclusions {
    pub fn new(timeout: Option<Duration>) -> Self {
        Self { timeout, ..Self::default() }
    }

    pub fn has(&self, node: &NodeId) -> bool {
        self.until.contains_key(node)
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.until.values().min().copied()
    }

    /// Counts a damaged block, and says whether the node's disk is to be trusted no more.
    pub fn is_disk_bad(&mut self, node: &NodeId) -> bool {
        reaches(&mut self.damage, node, MAX_DAMAGE)
    }
}

/// Counts one more, and starts again at the limit.
fn reaches(counts: &mut BTreeMap<NodeId, u32>, node: &NodeId, limit: u32) -> bool {
    let count = counts.entry(node.clone()).or_default();
    *count = (*count + 1) % limit;
    *count == 0
}

impl Scheduler {
    pub(super) fn blame(&mut self, node: NodeId) {
        if reaches(&mut self.exclusions.blame, &node, MAX_BLAME) {
            self.exclude(node);
        }
    }

    /// Its executors go, and others are asked for elsewhere.
    pub(super) fn exclude(&mut self, node: NodeId) {
        let Some(timeout) = self.exclusions.timeout else { return };
        if self.exclusions.until.insert(node.clone(), self.now.saturating_add(timeout)).is_some() {
            return;
        }
        // Executors on a draining node, or on another that is excluded, show that no better ones are to be had.
        let is_last_resort =
            self.drains.has(&node) || self.executors.values().any(|it| it.benched && !it.leaving);
        self.announce_exclusions();
        if !is_last_resort {
            for container in self.presence.on(&node) {
                self.handle_executor_leaving(container);
                self.actions.push_back(Action::Retire(container));
            }
        }
    }

    pub(super) fn pardon(&mut self, node: &NodeId) {
        self.exclusions.blame.remove(node);
        if self.exclusions.until.remove(node).is_some() {
            self.announce_exclusions();
        }
    }

    pub(super) fn end_exclusions(&mut self) {
        if self.exclusions.until.extract_if(.., |_, until| *until <= self.now).count() > 0 {
            self.announce_exclusions();
        }
    }

    fn announce_exclusions(&mut self) {
        self.executors.values_mut().for_each(|executor| executor.benched = false);
        let nodes = self.exclusions.until.keys().take(Locality::MAX_NAMES).cloned().collect();
        self.actions.push_back(Action::Avoid(nodes));
    }

    pub(super) fn bench_excluded(&mut self) {
        if self.exclusions.until.is_empty() {
            return;
        }
        let good = self.executors.values().filter(|it| !it.leaving && !self.exclusions.has(&it.node));
        let mut sizes = Vec::from_iter(good.map(|executor| executor.size));
        sizes.dedup();
        for executor in self.executors.values_mut() {
            executor.benched = self.exclusions.has(&executor.node) && sizes.contains(&executor.size);
        }
    }
}
