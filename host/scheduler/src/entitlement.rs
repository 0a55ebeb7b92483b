//! Whose containers one application may take.
//!
//! Two applications are compared where their paths through the tree part. Under every rule the taker ends
//! up with something that the same rules do not let the other take back, so preemption comes to rest.

use nmhost_protocol::{ApplicationId, Resources};

use crate::Scheduler;
use crate::application::Application;
use crate::shares::{Holder, Share, ShareId, Shares};

const MAX_DONORS: usize = 64;
const SLACK: f64 = 1e-9;

impl Scheduler {
    /// Whether `taker`, to get a container of size `wanted`, may have one of size `taken` from `giver`.
    pub(crate) fn may_take(
        &self,
        taker: &Application,
        wanted: Resources,
        giver: &Application,
        taken: Resources,
    ) -> bool {
        let shares = &self.partitions[taker.partition].shares;
        if taker.share == giver.share || !self.policy.queues[giver.queue].preemptable {
            return false;
        }
        for theirs in shares.path(giver.share()) {
            let parent = shares[theirs].parent;
            if let Some(ours) = shares.path(taker.share()).find(|ours| shares[*ours].parent == parent) {
                // An application that asked for a fixed number of containers keeps them from its own user.
                let protected = theirs == giver.share() && !giver.submission.elastic;
                return !protected && outweighs(shares, ours, wanted, theirs, taken);
            }
            if matches!(shares[theirs].holder, Holder::Queue) && !has_surplus(shares, theirs) {
                return false;
            }
        }
        false
    }

    /// Applications that `taker` may be able to take from, those of the richest first.
    pub(crate) fn donors(&self, taker: &Application, wanted: Resources) -> Vec<ApplicationId> {
        let (shares, mut donors) = (&self.partitions[taker.partition].shares, Vec::new());
        for ours in Vec::from_iter(shares.path(taker.share())).into_iter().rev().skip(1) {
            let siblings = shares[ours].parent.iter().flat_map(|parent| &shares[*parent].children).copied();
            let least = Resources { memory: 0, cores: 1 };
            let richer =
                siblings.filter(|theirs| *theirs != ours && outweighs(shares, ours, wanted, *theirs, least));
            self.gather(shares, richer.collect(), &mut donors);
        }
        donors
    }

    pub(crate) fn gather(&self, shares: &Shares, mut from: Vec<ShareId>, donors: &mut Vec<ApplicationId>) {
        from.retain(|id| staying(&shares[*id]).cores > 0);
        let wealth = |id: &ShareId| shares.dominant(staying(&shares[*id])) / shares[*id].weight();
        from.sort_by(|a, b| wealth(b).total_cmp(&wealth(a)));
        for id in from {
            match shares[id].holder {
                _ if donors.len() >= MAX_DONORS => return,
                Holder::Application(id) => donors.push(id),
                _ => self.gather(shares, shares[id].children.iter().copied().collect(), donors),
            }
        }
    }
}

/// Its workers, present and promised, that are not leaving.
fn staying(share: &Share) -> Resources {
    share.load.workers + share.load.promised - share.load.leaving
}

/// A queue's guarantee, or an equal part of what its parent has.
fn entitlement(shares: &Shares, id: ShareId) -> f64 {
    match (&shares[id].holder, shares[id].parent) {
        (Holder::Queue, _) | (_, None) => shares[id].guarantee,
        (_, Some(parent)) => {
            let parent = &shares[parent];
            shares[id].guarantee.max(shares.dominant(staying(parent)) / parent.children.len() as f64)
        }
    }
}

fn has_surplus(shares: &Shares, id: ShareId) -> bool {
    let share = &shares[id];
    let held = if matches!(share.holder, Holder::Queue) { share.load.soon() } else { staying(share) };
    shares.dominant(held) > entitlement(shares, id) + SLACK
}

fn outweighs(shares: &Shares, ours: ShareId, wanted: Resources, theirs: ShareId, taken: Resources) -> bool {
    let (taker, giver) = (&shares[ours], &shares[theirs]);
    if taker.first_come
        || giver.first_come
        || giver.rank_priority() > taker.rank_priority()
        || !has_surplus(shares, theirs)
    {
        return false;
    }
    let (gained, left) = (staying(taker) + wanted, staying(giver) - taken);
    let guaranteed = matches!(taker.holder, Holder::Queue)
        && shares.dominant(taker.load.soon() + wanted) <= taker.guarantee + SLACK;
    let fairer = shares.dominant(gained) / taker.weight() <= shares.dominant(left) / giver.weight() + SLACK;
    // On a small cluster, a share can be less than one container.
    let first_worker = staying(taker).cores == 0 && left.cores > 0 && entitlement(shares, ours) > 0.0;
    guaranteed || fairer || first_worker
}
