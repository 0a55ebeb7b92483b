use std::collections::BTreeSet;

use nmhost_protocol::{AttemptId, ContainerId, NodeId, Resources};

use crate::{NodeOffer, NodeReport, NodeState, Time};

pub struct Node {
    pub offer: NodeOffer,
    pub state: NodeState,
    pub last_heard: Time,
    pub used: Resources,
    /// The part of `used` that masters hold, which is free again only when their applications end.
    pub used_by_masters: Resources,
    pub containers: BTreeSet<ContainerId>,
    /// Attempts that have or had a container here, and so may keep blocks here.
    pub attempts: BTreeSet<AttemptId>,
}

impl Node {
    pub fn new(offer: NodeOffer, now: Time) -> Self {
        Self {
            offer,
            state: NodeState::Running,
            last_heard: now,
            used: Resources::default(),
            used_by_masters: Resources::default(),
            containers: BTreeSet::new(),
            attempts: BTreeSet::new(),
        }
    }

    pub fn free(&self) -> Resources {
        self.offer.capacity - self.used
    }

    pub fn has_room_for(&self, size: Resources) -> bool {
        size.fits_in(self.free()) && self.containers.len() < self.offer.max_containers as usize
    }

    pub fn report(&self, id: &NodeId) -> NodeReport {
        NodeReport {
            id: id.clone(),
            state: self.state,
            rack: self.offer.rack.clone(),
            version: self.offer.version.clone(),
            capacity: self.offer.capacity,
            used: self.used,
            containers: self.containers.len(),
            last_heard: self.last_heard,
        }
    }
}
