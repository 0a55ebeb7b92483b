//! Room that is kept on a node for one container, until enough of it has come free.
//!
//! A **reservation** is made for a request whose turn it was, when a smaller one is about to pass it. A
//! **claim** goes with containers that are being preempted.

use nmhost_protocol::{ApplicationId, Resources};

use crate::allocation::{Grants, Passed};
use crate::application::Want;
use crate::node::NodeIndex;
use crate::placement::Obstacle;
use crate::{Scheduler, Time};

/// A request is passed over for this many milliseconds before room is reserved for it.
pub const RESERVE_AFTER: Time = 1000;
/// A reservation lapses, since what it waits for may never end. Each lasts twice as long as the one before.
pub const FIRST_PATIENCE: Time = 5000;
const LONGEST_PATIENCE: Time = 300_000;
const NODES_CONSIDERED: usize = 64;

/// Earlier holds have lower numbers, and are kept first.
pub type HoldId = u64;

#[derive(Clone, Copy)]
pub struct Hold {
    pub application: ApplicationId,
    pub want: Want,
    pub size: Resources,
    pub node: NodeIndex,
    pub until: Time,
    pub is_claim: bool,
}

impl Scheduler {
    pub(crate) fn add_hold(&mut self, hold: Hold) {
        self.last_hold += 1;
        let id = self.last_hold;
        self.holds.insert(id, hold);
        self.change_node(hold.node, |node| {
            node.holds.insert(id);
            node.load.promised += hold.size;
        });
        let application = self.application_mut(hold.application);
        application.load.promised += hold.size;
        application.demands.get_mut(&hold.want).expect("it is wanted").holds.insert(id);
        self.restate(hold.application);
    }

    pub(crate) fn drop_hold(&mut self, id: HoldId) {
        let Some(hold) = self.holds.remove(&id) else { return };
        self.change_node(hold.node, |node| {
            node.holds.remove(&id);
            node.load.promised -= hold.size;
        });
        let application = self.application_mut(hold.application);
        application.load.promised -= hold.size;
        application.demands.get_mut(&hold.want).map(|demand| demand.holds.remove(&id));
        self.restate(hold.application);
        if hold.is_claim && self.nodes[hold.node].holds.is_empty() {
            self.reprieve(hold.node);
        }
    }

    /// Grants the containers whose room has come free.
    pub(crate) fn keep_promises(&mut self, grants: &mut Grants) {
        let mut at_a_limit = Vec::new();
        while let Some(index) = self.ripening.pop_first() {
            let node = &self.nodes[index];
            let (mut count, mut taken) = (node.container_count(), node.load.used());
            let mut ripe = None;
            for id in &node.holds {
                let hold = self.holds[id];
                if !hold.size.fits_in(node.beside(count, taken)) {
                    break;
                }
                let application = &self.applications[&hold.application];
                let shares = &self.partitions[application.partition].shares;
                if shares
                    .limited(application.share())
                    .all(|id| (shares[id].load.used() + hold.size).fits_in(shares[id].limit))
                {
                    ripe = Some((*id, hold));
                    break;
                }
                at_a_limit.push(index);
                (count, taken) = (count + 1, taken + hold.size);
            }
            let Some((id, hold)) = ripe else { continue };
            let application = &self.applications[&hold.application];
            if hold.want == Want::Master
                && !(self.may_start(application).is_ok() && self.leaves_room(application, index))
            {
                self.drop_hold(id);
                continue;
            }
            // A grant uses up its demand's last hold, which must be this one and no other.
            let demand =
                self.application_mut(hold.application).demands.get_mut(&hold.want).expect("it is wanted");
            let later = demand.holds.split_off(&(id + 1));
            self.grant(hold.application, hold.want, index, grants);
            self.application_mut(hold.application).demands.entry(hold.want).or_default().holds.extend(later);
        }
        self.ripening.extend(at_a_limit);
    }

    /// Keeps room for a request that `passer` is about to pass, and gives whether it did.
    pub(crate) fn reserve(
        &mut self,
        (id, want, obstacle): Passed,
        passer: ApplicationId,
        passers_want: Want,
    ) -> bool {
        let (now, application) = (self.now, &self.applications[&id]);
        let (partition, size) =
            (&self.partitions[application.partition], application.demands[&want].resources);
        let (shares, until) = (&partition.shares, now + application.patience);
        let competes = |limit| shares.is_within(self.applications[&passer].share(), limit);
        match obstacle {
            Obstacle::Limit(limit) | Obstacle::Crowded(Some(limit)) if !competes(limit) => return false,
            Obstacle::Crowded(_) => {
                let closes = passers_want == Want::Master && partition.gate.is_none();
                let index = application.partition;
                if closes {
                    self.partitions[index].gate = Some((id, until));
                }
                return closes;
            }
            // Masters always leave room for workers, so they cannot starve one.
            _ if passers_want == Want::Master && want != Want::Master => return false,
            _ => {}
        }
        // Only what others' workers hold can be waited for.
        let lasting = |id| shares[id].load.masters + shares[id].load.promised + application.load.workers;
        let under_limits =
            shares.limited(application.share()).all(|id| (lasting(id) + size).fits_in(shares[id].limit));
        let emptiest = partition.free.fitting(Resources::default()).take(NODES_CONSIDERED);
        let named =
            application.demands[&want].locality.hosts.iter().filter_map(|name| partition.hosts.get(name));
        let mut nodes = (named.flatten().copied())
            .chain(emptiest)
            .chain(partition.beside_masters.fitting(size).take(NODES_CONSIDERED));
        let node = nodes.find(|index| {
            let node = &self.nodes[*index];
            node.holds.is_empty()
                && size.fits_in(node.beside_masters() - application.held_on(*index))
                && self.suits(application, want, *index)
        });
        drop(nodes);
        match node.filter(|_| under_limits) {
            Some(node) => self.add_hold(Hold { application: id, want, size, node, until, is_claim: false }),
            None => self.application_mut(id).reserves_from = now + RESERVE_AFTER,
        }
        node.is_some() && under_limits
    }

    /// Drops the holds whose time is up.
    pub(crate) fn lapse(&mut self) {
        let (now, mut lapsed) = (self.now, Vec::new());
        let due = self.holds.iter().filter(|(_, hold)| hold.until <= now);
        for (id, hold) in Vec::from_iter(due.map(|(id, hold)| (*id, *hold))) {
            self.drop_hold(id);
            lapsed.extend((!hold.is_claim).then_some(hold.application));
        }
        for partition in &mut self.partitions {
            lapsed.extend(partition.gate.take_if(|(_, until)| *until <= now).map(|(id, _)| id));
            partition.masters_stirred = true;
        }
        for id in lapsed {
            let application = self.application_mut(id);
            application.patience = LONGEST_PATIENCE.min(2 * application.patience);
            application.reserves_from = now + RESERVE_AFTER;
        }
    }

    pub(crate) fn next_lapse(&self) -> Option<Time> {
        let gates = self.partitions.iter().filter_map(|partition| partition.gate).map(|(_, until)| until);
        self.holds.values().map(|hold| hold.until).chain(gates).min()
    }
}
