//! The nodes that have one label, or none. An application lives in one partition, and every queue has
//! its shares in each.

use std::collections::{BTreeMap, BTreeSet};

use nmhost_protocol::{ApplicationId, Resources};
use rustc_hash::FxHashMap;

use crate::node::{Node, NodeIndex};
use crate::rooms::{Rooms, Sizes};
use crate::shares::Shares;
use crate::{Policy, Scheduler, Time};

pub type PartitionIndex = usize;

pub struct Partition {
    pub label: String,
    pub total: Resources,
    pub capacities: Sizes,
    /// How many of its running nodes take no work.
    pub closed: usize,
    pub free: Rooms,
    pub beside_masters: Rooms,
    pub racks: BTreeMap<String, usize>,
    /// For workers, so without the nodes that have no core free.
    pub free_by_rack: Vec<Rooms>,
    /// Running nodes, by their ids and by their host names.
    pub hosts: FxHashMap<String, BTreeSet<NodeIndex>>,
    pub shares: Shares,
    /// Whether something has changed that may let a master start.
    pub masters_stirred: bool,
    /// Until then, other masters let this application's go first.
    pub gate: Option<(ApplicationId, Time)>,
    /// Where in the line of claimants the last review ran out of time.
    pub claims_resume_at: usize,
}

impl Partition {
    pub fn new(label: &str, policy: &Policy) -> Self {
        Self {
            label: label.into(),
            total: Resources::default(),
            capacities: Sizes::default(),
            closed: 0,
            free: Rooms::default(),
            beside_masters: Rooms::default(),
            racks: BTreeMap::new(),
            free_by_rack: Vec::new(),
            hosts: FxHashMap::default(),
            shares: Shares::new(policy, Resources::default()),
            masters_stirred: false,
            gate: None,
            claims_resume_at: 0,
        }
    }

    pub fn rack_index(&mut self, rack: &str) -> usize {
        *self.racks.entry(rack.into()).or_insert_with(|| {
            self.free_by_rack.push(Rooms::default());
            self.free_by_rack.len() - 1
        })
    }

    pub fn add(&mut self, index: NodeIndex, node: &Node) {
        self.total += node.offer.capacity;
        self.closed += usize::from(!node.takes_work());
        self.capacities.update(None, Some(node.offer.capacity));
        for name in [node.id.as_str(), node.id.host()] {
            self.hosts.entry(name.into()).or_default().insert(index);
        }
        self.reindex(index, node, None, rooms_of(node));
    }

    pub fn remove(&mut self, index: NodeIndex, node: &Node) {
        self.total -= node.offer.capacity;
        self.closed -= usize::from(!node.takes_work());
        self.capacities.update(Some(node.offer.capacity), None);
        for name in [node.id.as_str(), node.id.host()] {
            if self.hosts.get_mut(name).is_some_and(|nodes| nodes.remove(&index) && nodes.is_empty()) {
                self.hosts.remove(name);
            }
        }
        self.reindex(index, node, rooms_of(node), None);
    }

    fn reindex(
        &mut self,
        index: NodeIndex,
        node: &Node,
        old: Option<[Resources; 2]>,
        new: Option<[Resources; 2]>,
    ) {
        let (old, new) = (|at: usize| old.map(|rooms| rooms[at]), |at: usize| new.map(|rooms| rooms[at]));
        self.free.update(index, old(0), new(0));
        let for_workers = |room: Option<Resources>| room.filter(|room| room.cores > 0);
        self.free_by_rack[node.rack_index].update(index, for_workers(old(0)), for_workers(new(0)));
        self.beside_masters.update(index, old(1), new(1));
    }

    /// The size of the node that has the most memory.
    pub fn largest_node(&self) -> Option<Resources> {
        self.capacities.iter().max_by_key(|size| (size.memory, size.cores))
    }

    pub fn could_hold(&self, size: Resources) -> bool {
        self.capacities.iter().any(|capacity| size.fits_in(capacity))
    }
}

fn rooms_of(node: &Node) -> Option<[Resources; 2]> {
    node.is_running().then(|| [node.free(), node.beside_masters()])
}

impl Scheduler {
    /// Every change to what a node holds goes through here, which keeps the indexes right.
    pub(crate) fn change_node(&mut self, index: NodeIndex, change: impl FnOnce(&mut Node)) {
        let node = &mut self.nodes[index];
        let old = rooms_of(node);
        change(node);
        self.partitions[node.partition].reindex(index, node, old, rooms_of(node));
        if !node.holds.is_empty() {
            self.ripening.insert(index);
        }
    }

    /// Every change to what an application holds or wants is followed by this.
    pub(crate) fn restate(&mut self, id: ApplicationId) {
        let application = &self.applications[&id];
        if let Some(share) = application.share {
            self.partitions[application.partition].shares.set(share, application.standing());
        }
    }

    /// Works every share out again, for other queues or another total.
    pub(crate) fn rebuild_shares(&mut self) {
        for partition in &mut self.partitions {
            partition.shares = Shares::new(&self.policy, partition.total);
            partition.masters_stirred = true;
        }
        for application in self.applications.values_mut().filter(|application| application.share.is_some()) {
            let shares = &mut self.partitions[application.partition].shares;
            let share = shares.add(&self.policy, application);
            shares.set(share, application.standing());
            application.share = Some(share);
        }
    }
}
