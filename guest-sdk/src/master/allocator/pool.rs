//! The executors of one size: how many there should be, and which are to go.

use std::collections::BTreeMap;
use std::time::Duration;

use nmhost_protocol::{ContainerId, NodeId, Resources};

use crate::master::config::Elasticity;
use crate::master::scheduler::Backlog;

pub struct Pool {
    pub size: Resources,
    rules: Elasticity,
    target: u32,
    /// Not granted yet.
    pub asked: u32,
    /// The nodes that were named when they were asked for.
    pub near: Vec<NodeId>,
    pub avoid: Vec<NodeId>,
    /// Granted, and not on their way out. Each says since when it has had nothing to do.
    pub members: BTreeMap<ContainerId, Option<Duration>>,
    /// The first target stands until there has been work, or until this time.
    fresh_until: Option<Duration>,
    /// When the target next grows, and by how much.
    growth: Option<(Duration, u32)>,
    /// Since when it has had tasks, and no executor.
    pub starved_since: Option<Duration>,
}

impl Pool {
    pub fn new(now: Duration, size: Resources, rules: Elasticity) -> Self {
        Self {
            size,
            rules,
            target: rules.initial,
            asked: 0,
            near: Vec::new(),
            avoid: Vec::new(),
            members: BTreeMap::new(),
            fresh_until: Some(now.saturating_add(rules.idle_timeout)),
            growth: None,
            starved_since: None,
        }
    }

    pub fn len(&self) -> u32 {
        self.members.len() as u32
    }

    pub fn is_full(&self) -> bool {
        self.len() >= self.rules.most
    }

    /// Gives how many should be asked for now. It `yields` while a pool of another size is starved.
    pub fn plan(&mut self, now: Duration, backlog: &Backlog, yields: bool) -> u32 {
        let Elasticity { least, most, initial, ratio, .. } = self.rules;
        let tasks = backlog.queued + backlog.launched;
        let by_tasks = (tasks as f64 * ratio / f64::from(self.size.cores)).ceil() as u32;
        let needed = by_tasks.clamp(if yields && tasks == 0 { 0 } else { least }, most);
        self.fresh_until.take_if(|until| tasks > 0 || yields || *until <= now);
        self.starved_since =
            (backlog.queued > 0 && self.members.is_empty()).then(|| self.starved_since.unwrap_or(now));
        if self.fresh_until.is_none() {
            // From nothing it starts at once, as it did at first, and with one for each node that has data.
            let restart =
                if self.members.is_empty() { initial.max(backlog.nodes.len() as u32).max(1) } else { 0 };
            self.target = self.target.max(self.len()).max(least).max(restart).min(needed);
        }
        self.growth = match self.growth {
            _ if backlog.queued == 0 || self.target >= needed => None,
            None => Some((now.saturating_add(self.rules.backlog_timeout), 1)),
            Some((due, step)) if due <= now => {
                self.target = needed.min(self.target.saturating_add(step));
                Some((now.saturating_add(self.rules.sustained_backlog_timeout), step.saturating_mul(2)))
            }
            waiting => waiting,
        };
        self.target.saturating_sub(self.len())
    }

    /// Takes out one that has been idle for long enough.
    pub fn take_idle(&mut self, now: Duration, yields: bool) -> Option<ContainerId> {
        let (container, due) = self.next_to_go(yields)?;
        (due <= now).then(|| self.members.remove(&container))?;
        self.target = self.target.min(self.len().max(self.rules.least));
        Some(container)
    }

    fn next_to_go(&self, yields: bool) -> Option<(ContainerId, Duration)> {
        if !yields && self.len() <= self.rules.least {
            return None;
        }
        let patience = if yields { Duration::ZERO } else { self.rules.idle_timeout };
        let idle =
            self.members.iter().filter_map(|(id, since)| Some((*id, (*since)?.saturating_add(patience))));
        idle.min_by_key(|(_, due)| *due)
    }

    pub fn deadline(&self) -> Option<Duration> {
        let fresh = self.fresh_until.filter(|_| self.asked > 0 && self.target > self.rules.least);
        [self.growth.map(|(due, _)| due), self.next_to_go(false).map(|(_, due)| due), fresh]
            .into_iter()
            .flatten()
            .min()
    }
}
