use std::collections::BTreeSet;
use std::sync::Arc;

use nmhost_protocol::{AttemptId, ContainerId, NodeId, Resources};
use rustc_hash::FxHashSet;

use crate::holds::HoldId;
use crate::partition::PartitionIndex;
use crate::shares::Load;
use crate::{NodeOffer, NodeReport, NodeState, Time};

pub type NodeIndex = usize;

pub struct Node {
    pub id: NodeId,
    pub offer: NodeOffer,
    pub rack: Arc<str>,
    pub partition: PartitionIndex,
    /// Its rack's place in its partition.
    pub rack_index: usize,
    /// How it left the cluster, if it has.
    pub left: Option<NodeState>,
    /// While it is drained, the attempts that need nothing on it any more.
    pub vacated: Option<FxHashSet<AttemptId>>,
    pub last_heard: Time,
    pub load: Load,
    pub masters: u32,
    /// Without those that are `leaving`.
    pub containers: FxHashSet<ContainerId>,
    /// Containers whose masters have been warned of preemption.
    pub leaving: FxHashSet<ContainerId>,
    pub holds: BTreeSet<HoldId>,
    /// Attempts that have or had a container here, and so may keep blocks here.
    pub attempts: FxHashSet<AttemptId>,
}

impl Node {
    pub fn new(
        id: NodeId,
        offer: NodeOffer,
        partition: PartitionIndex,
        rack_index: usize,
        now: Time,
    ) -> Self {
        Self {
            id,
            rack: offer.rack.as_str().into(),
            offer,
            partition,
            rack_index,
            left: None,
            vacated: None,
            last_heard: now,
            load: Load::default(),
            masters: 0,
            containers: FxHashSet::default(),
            leaving: FxHashSet::default(),
            holds: BTreeSet::new(),
            attempts: FxHashSet::default(),
        }
    }

    pub fn is_running(&self) -> bool {
        self.left.is_none()
    }

    pub fn takes_work(&self) -> bool {
        self.vacated.is_none() && self.offer.problem.is_none()
    }

    pub fn state(&self) -> NodeState {
        match (self.left, &self.vacated) {
            (Some(state), _) => state,
            (_, Some(vacated)) if self.container_count() == 0 && self.attempts.is_subset(vacated) => {
                NodeState::Decommissioned
            }
            (_, Some(_)) => NodeState::Decommissioning,
            _ if self.offer.problem.is_some() => NodeState::Unhealthy,
            _ => NodeState::Running,
        }
    }

    /// With those that are leaving.
    pub fn containers_in_order(&self, wanted: impl Fn(&ContainerId) -> bool) -> Vec<ContainerId> {
        let mut all = Vec::from_iter(self.containers.iter().chain(&self.leaving).copied().filter(wanted));
        all.sort_unstable();
        all
    }

    pub fn container_count(&self) -> usize {
        self.containers.len() + self.leaving.len()
    }

    /// What is left beside so many containers of that size in all.
    pub fn beside(&self, count: usize, size: Resources) -> Resources {
        if count < self.offer.max_containers as usize && self.takes_work() {
            self.offer.capacity - size
        } else {
            Resources::default()
        }
    }

    /// What anyone can have now.
    pub fn free(&self) -> Resources {
        self.beside(self.container_count() + self.holds.len(), self.load.used() + self.load.promised)
    }

    /// What will be free once the containers that are leaving have left.
    pub fn soon_free(&self) -> Resources {
        self.beside(self.containers.len() + self.holds.len(), self.load.soon())
    }

    /// What would be free if every worker ended. Masters stay until their applications end.
    pub fn beside_masters(&self) -> Resources {
        self.beside(self.masters as usize, self.load.masters)
    }

    pub fn report(&self) -> NodeReport {
        let needs_it = |attempt: &&AttemptId| self.vacated.as_ref().is_none_or(|it| !it.contains(*attempt));
        let mut applications = Vec::from_iter(self.attempts.iter().filter(needs_it).map(|it| it.application));
        applications.sort();
        NodeReport {
            id: self.id.clone(),
            state: self.state(),
            problem: self.offer.problem.clone(),
            rack: self.offer.rack.clone(),
            label: self.offer.label.clone(),
            version: self.offer.version.clone(),
            capacity: self.offer.capacity,
            used: self.load.used(),
            containers: self.container_count(),
            applications,
            last_heard: self.last_heard,
        }
    }
}
