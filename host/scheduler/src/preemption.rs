//! Takes borrowed containers back: a warning to their master, and a stop if they are still needed later.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use nmhost_protocol::master::FromResourceManager;
use nmhost_protocol::{ApplicationId, ContainerId, Resources};

use crate::application::{Leaving, Want, is_master};
use crate::holds::Hold;
use crate::node::NodeIndex;
use crate::partition::PartitionIndex;
use crate::placement::Obstacle;
use crate::policy::ROOT;
use crate::shares::{Lane, ShareId};
use crate::{Action, Scheduler, Time};

/// One review looks at about this many containers, which takes a few milliseconds. The next goes on.
const BUDGET: usize = 20_000;
/// Of each donor's containers, so many of the youngest are considered.
const YOUNGEST: usize = 64;
/// A claim outlasts its containers' deadline by this many milliseconds, in which they are stopped.
const STOP_TIME: Time = 2000;

/// What one review has decided so far.
#[derive(Default)]
struct Round {
    victims: Vec<ContainerId>,
    steps: usize,
}

impl Scheduler {
    /// Gives whether there is more to look at.
    pub(crate) fn preempt(&mut self, partition: PartitionIndex) -> bool {
        let mut round = Round::default();
        self.enforce_limits(partition, &mut round);
        let mut claimants = Vec::new();
        for lane in [Lane::Masters, Lane::Workers] {
            let _ =
                self.visit::<()>(&self.partitions[partition].shares, ROOT, lane, false, &mut |application| {
                    claimants
                        .extend(application.wants().map(|(want, _)| (application.attempt.application, want)));
                    ControlFlow::Continue(())
                });
        }
        let start = std::mem::take(&mut self.partitions[partition].claims_resume_at).min(claimants.len());
        claimants.rotate_left(start);
        let (count, mut tried) = (claimants.len(), 0);
        while !claimants.is_empty() && round.steps < BUDGET {
            claimants.retain(|&(id, want)| {
                round.steps < BUDGET && {
                    tried += 1;
                    self.claim(id, want, &mut round)
                }
            });
        }
        if tried < count {
            self.partitions[partition].claims_resume_at = (start + tried) % count;
        }
        let mut warnings: BTreeMap<ApplicationId, Vec<ContainerId>> = BTreeMap::new();
        for victim in round.victims {
            warnings.entry(victim.attempt.application).or_default().push(victim);
        }
        for (id, containers) in warnings {
            self.tell_master(
                id,
                FromResourceManager::Preempting { containers, within: self.policy.preemption_wait },
            );
        }
        round.steps >= BUDGET
    }

    /// A lower maximum, or a smaller cluster, can leave a queue or a user above its limit.
    fn enforce_limits(&mut self, partition: PartitionIndex, round: &mut Round) {
        let shares = &self.partitions[partition].shares;
        let over = |this: &Self, id: ShareId| {
            let share = &this.partitions[partition].shares[id];
            !(share.load.used() - share.load.leaving).fits_in(share.limit)
        };
        for share in Vec::from_iter(shares.groups(&self.policy).filter(|id| over(self, *id))) {
            while over(self, share) && round.steps < BUDGET {
                let mut donors = Vec::new();
                self.gather(&self.partitions[partition].shares, vec![share], &mut donors);
                donors.retain(|id| self.policy.queues[self.applications[id].queue].preemptable);
                let Some(victim) = donors.iter().find_map(|id| self.youngest(*id).next()) else { break };
                self.warn(victim, round);
            }
        }
    }

    /// Finds containers whose end makes room for one that is wanted, and gives whether it did.
    fn claim(&mut self, id: ApplicationId, want: Want, round: &mut Round) -> bool {
        let application = &self.applications[&id];
        let demand = &application.demands[&want];
        let (size, reservation) =
            (demand.resources, demand.holds.iter().copied().find(|id| !self.holds[id].is_claim));
        if demand.open() <= demand.holds.len() as u64 - u64::from(reservation.is_some())
            || !matches!(self.place(application, want), Err(Obstacle::NoRoom | Obstacle::Limit(_)))
        {
            return false;
        }
        // A claim takes the place of a reservation, which comes back if none can be made.
        let reservation = reservation.map(|id| (self.holds[&id], self.drop_hold(id)).0);
        let donors = self.donors(&self.applications[&id], size);
        round.steps += 1 + donors.len();
        if self.take_over_a_hold(id, want, &donors, round) {
            return true;
        }
        let before = round.victims.len();
        let possible = !donors.is_empty() && self.get_under_limits(id, size, &donors, round);
        match possible.then(|| self.clear_a_node(id, want, &donors, round)).flatten() {
            Some(node) => {
                self.add_claim(id, want, node);
                true
            }
            None => {
                self.take_back_warnings(before, round);
                reservation.into_iter().for_each(|hold| self.add_hold(hold));
                false
            }
        }
    }

    /// Room that is only promised to a donor costs nothing to take, and needs no second warning.
    fn take_over_a_hold(
        &mut self,
        id: ApplicationId,
        want: Want,
        donors: &[ApplicationId],
        round: &mut Round,
    ) -> bool {
        let taker = &self.applications[&id];
        let (size, shares) = (taker.demands[&want].resources, &self.partitions[taker.partition].shares);
        let demands = donors.iter().flat_map(|donor| self.applications[donor].demands.values());
        let mut holds = demands
            .flat_map(|demand| demand.holds.iter().rev().take(YOUNGEST))
            .map(|id| (*id, self.holds[id]));
        let found = holds.find(|(_, hold)| {
            round.steps += 1;
            let (giver, node) = (&self.applications[&hold.application], &self.nodes[hold.node]);
            let freed =
                |id| if shares.is_within(giver.share(), id) { hold.size } else { Resources::default() };
            let others = node.containers.len() + node.holds.len() - 1;
            size.fits_in(node.beside(others, node.load.soon() - hold.size))
                && shares
                    .limited(taker.share())
                    .all(|id| (shares[id].load.soon() - freed(id) + size).fits_in(shares[id].limit))
                && self.suits(taker, want, hold.node)
                && self.may_take(taker, size, giver, hold.size)
        });
        let Some((old, Hold { node, .. })) = found else { return false };
        self.add_claim(id, want, node);
        self.drop_hold(old);
        true
    }

    fn add_claim(&mut self, id: ApplicationId, want: Want, node: NodeIndex) {
        let size = self.applications[&id].demands[&want].resources;
        let until = self.now + self.policy.preemption_wait + STOP_TIME;
        self.add_hold(Hold { application: id, want, size, node, until, is_claim: true });
    }

    fn get_under_limits(
        &mut self,
        id: ApplicationId,
        size: Resources,
        donors: &[ApplicationId],
        round: &mut Round,
    ) -> bool {
        loop {
            let application = &self.applications[&id];
            let shares = &self.partitions[application.partition].shares;
            let full = |id: &ShareId| !(shares[*id].load.soon() + size).fits_in(shares[*id].limit);
            let Some(limit) = shares.limited(application.share()).find(full) else { return true };
            let beneath =
                donors.iter().filter(|donor| shares.is_within(self.applications[donor].share(), limit));
            let mut candidates =
                beneath.flat_map(|donor| self.youngest(*donor)).inspect(|_| round.steps += 1);
            let victim = candidates.find(|victim| self.may_preempt(id, size, *victim));
            drop(candidates);
            let Some(victim) = victim else { return false };
            self.warn(victim, round);
        }
    }

    fn clear_a_node(
        &mut self,
        id: ApplicationId,
        want: Want,
        donors: &[ApplicationId],
        round: &mut Round,
    ) -> Option<NodeIndex> {
        let application = &self.applications[&id];
        let size = application.demands[&want].resources;
        let has_room = |this: &Self, node: NodeIndex| size.fits_in(this.nodes[node].soon_free());
        let cleared = round.victims.iter().rev().take(YOUNGEST).filter_map(|victim| self.node_of(*victim));
        let mut ready =
            self.partitions[application.partition].free.fitting(size).take(YOUNGEST).chain(cleared);
        let ready_node = ready.find(|node| has_room(self, *node) && self.suits(application, want, *node));
        drop(ready);
        if ready_node.is_some() {
            return ready_node;
        }
        let (mut tried, last_step) = (BTreeSet::new(), round.steps + BUDGET / 10);
        for donor in donors {
            for first in Vec::from_iter(self.youngest(*donor)) {
                round.steps += 1;
                let node = self.node_of(first)?;
                let promising = size.fits_in(self.nodes[node].beside_masters())
                    && self.suits(&self.applications[&id], want, node);
                if !(promising && self.may_preempt(id, size, first) && tried.insert(node)) {
                    continue;
                }
                let (before, mut next, mut rest) = (round.victims.len(), Some(first), None);
                while let Some(victim) = next.filter(|_| !has_room(self, node)) {
                    if self.may_preempt(id, size, victim) {
                        self.warn(victim, round);
                    }
                    round.steps += 1;
                    let in_order = || self.nodes[node].containers_in_order(|_| true);
                    next = rest.get_or_insert_with(in_order).pop();
                }
                if has_room(self, node) {
                    return Some(node);
                }
                self.take_back_warnings(before, round);
                if round.steps > last_step {
                    return None;
                }
            }
        }
        None
    }

    fn youngest(&self, id: ApplicationId) -> impl Iterator<Item = ContainerId> {
        let application = &self.applications[&id];
        let mut numbers = Vec::from_iter(application.containers.keys().copied().map(Reverse));
        if numbers.len() > YOUNGEST {
            numbers.select_nth_unstable(YOUNGEST);
            numbers.truncate(YOUNGEST);
        }
        numbers.sort_unstable();
        let ids = numbers.into_iter().map(|Reverse(number)| application.container_id(number));
        ids.filter(|container| !is_master(*container))
    }

    fn node_of(&self, container: ContainerId) -> Option<NodeIndex> {
        Some(self.applications[&container.attempt.application].container(container)?.node)
    }

    fn may_preempt(&self, taker: ApplicationId, size: Resources, victim: ContainerId) -> bool {
        let giver = &self.applications[&victim.attempt.application];
        let container = giver.containers.get(&victim.number).filter(|_| !is_master(victim));
        container.is_some_and(|it| self.may_take(&self.applications[&taker], size, giver, it.resources))
    }

    fn warn(&mut self, victim: ContainerId, round: &mut Round) {
        let (id, deadline) = (victim.attempt.application, self.now + self.policy.preemption_wait);
        let application = self.application_mut(id);
        let container = application.containers.remove(&victim.number).expect("a victim runs");
        let (node, size) = (container.node, container.resources);
        application.leaving.insert(victim.number, Leaving { container, deadline: Some(deadline) });
        application.load.leaving += size;
        self.change_node(node, |node| {
            node.containers.remove(&victim);
            node.leaving.insert(victim);
            node.load.leaving += size;
        });
        self.restate(id);
        self.stops.insert((deadline, victim));
        round.victims.push(victim);
        round.steps += 1;
    }

    fn take_back_warnings(&mut self, from: usize, round: &mut Round) {
        round.victims.split_off(from).into_iter().for_each(|victim| self.pardon(victim));
    }

    /// Nobody waits for this node's room any more.
    pub(crate) fn reprieve(&mut self, node: NodeIndex) {
        self.nodes[node].leaving.clone().into_iter().for_each(|victim| self.pardon(victim));
    }

    /// It is too late for one that has been stopped.
    fn pardon(&mut self, victim: ContainerId) {
        let id = victim.attempt.application;
        let application = self.application_mut(id);
        let Some(deadline) = application.leaving.get(&victim.number).and_then(|it| it.deadline) else {
            return;
        };
        let Some(Leaving { container, .. }) = application.leaving.remove(&victim.number) else { return };
        let (node, size) = (container.node, container.resources);
        application.containers.insert(victim.number, container);
        application.load.leaving -= size;
        self.change_node(node, |node| {
            node.leaving.remove(&victim);
            node.containers.insert(victim);
            node.load.leaving -= size;
        });
        self.restate(id);
        self.stops.remove(&(deadline, victim));
    }

    pub(crate) fn stop_overdue(&mut self) {
        while let Some(&(deadline, container)) = self.stops.first().filter(|(time, _)| *time <= self.now) {
            self.stops.remove(&(deadline, container));
            let leaving =
                self.application_mut(container.attempt.application).leaving.get_mut(&container.number);
            let leaving = leaving.expect("a stop is due only for a container that is leaving");
            leaving.deadline = None;
            let node = leaving.container.node;
            self.actions.push_back(Action::Stop { node: self.nodes[node].id.clone(), container });
        }
    }
}
