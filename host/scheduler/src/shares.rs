//! Who holds how much, and whose turn is next: one tree of queues, their users, and those users'
//! applications.
//!
//! Each share keeps its children that want something in order, so the next turn is found by walking down
//! the front of the tree, and a change costs one walk up.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use nmhost_protocol::{ApplicationId, Resources};

use crate::Policy;
use crate::application::Application;
use crate::policy::QueueId;
use crate::rooms::Sizes;

/// A queue's share has the queue's own number.
pub type ShareId = usize;

/// A queue with no guarantee is weighed as if it had this one.
const LEAST_WEIGHT: f64 = 1e-6;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub masters: Resources,
    pub workers: Resources,
    /// Room that is kept for containers to come.
    pub promised: Resources,
    /// The part of `workers` that is being preempted.
    pub leaving: Resources,
}

/// Masters and workers wait apart, since different things hold them back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Masters,
    Workers,
}

/// All that the tree knows of an application.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    pub load: Load,
    pub has_master: bool,
    /// The worker that its master cannot do without.
    pub need: Option<Resources>,
    /// No container that it waits for is smaller than this.
    pub wish: Option<(Lane, Resources)>,
}

pub enum Holder {
    Queue,
    User(String),
    Application(ApplicationId),
}

/// The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    priority: Reverse<i32>,
    usage: u64,
    turn: u64,
    /// Of the application that it stands for.
    arrival: u32,
}

pub struct Share {
    pub holder: Holder,
    pub parent: Option<ShareId>,
    pub children: BTreeSet<ShareId>,
    pub queue: QueueId,
    /// A queue's guaranteed part of the partition, or a user's minimum.
    pub guarantee: f64,
    pub limit: Resources,
    /// An application's own priority, or the highest that counts for a user.
    pub priority: i32,
    /// Whether it is served in the order of arrival, whatever it holds.
    pub first_come: bool,
    pub load: Load,
    pub masters: u32,
    pub needs: Sizes,
    /// An application's.
    arrival: u32,
    standing: Standing,
    turn: u64,
    ranks: [Option<Rank>; 2],
    waiting: [BTreeSet<(Rank, ShareId)>; 2],
}

pub struct Shares {
    total: Resources,
    all: Vec<Share>,
    unused: Vec<ShareId>,
    users: BTreeMap<(QueueId, String), ShareId>,
    turns: u64,
    /// The least that each application wants of workers.
    pub wished: Sizes,
}

impl Load {
    pub fn used(&self) -> Resources {
        self.masters + self.workers
    }

    /// What it comes to once promises are kept and preemption is done.
    pub fn soon(&self) -> Resources {
        self.used() + self.promised - self.leaving
    }

    fn replace(&mut self, old: &Self, new: &Self) {
        self.masters = self.masters - old.masters + new.masters;
        self.workers = self.workers - old.workers + new.workers;
        self.promised = self.promised - old.promised + new.promised;
        self.leaving = self.leaving - old.leaving + new.leaving;
    }
}

/// Cores round up, so that a small part of a small cluster can still run something.
pub fn part_of(total: Resources, part: f64) -> Resources {
    if part >= 1.0 {
        return total;
    }
    let cores = (f64::from(total.cores) * part - 1e-9).ceil() as u32;
    Resources { memory: (total.memory as f64 * part).round() as u64, cores }
}

impl Share {
    fn new(holder: Holder, parent: Option<ShareId>, queue: QueueId, limit: Resources) -> Self {
        Self {
            holder,
            parent,
            children: BTreeSet::new(),
            queue,
            guarantee: 0.0,
            limit,
            priority: 0,
            first_come: false,
            load: Load::default(),
            masters: 0,
            needs: Sizes::default(),
            arrival: 0,
            standing: Standing::default(),
            turn: 0,
            ranks: [None; 2],
            waiting: Default::default(),
        }
    }

    /// Its children that wait in this lane, the next to be served first.
    pub fn waiting(&self, lane: Lane) -> impl Iterator<Item = ShareId> {
        self.waiting[lane as usize].iter().map(|(_, child)| *child)
    }

    pub fn is_waiting(&self, lane: Lane) -> bool {
        self.ranks[lane as usize].is_some()
    }

    /// The priority with which it stands among its siblings.
    pub fn rank_priority(&self) -> i32 {
        self.ranks.iter().flatten().map(|rank| rank.priority.0).max().unwrap_or(self.priority.min(0))
    }

    pub fn weight(&self) -> f64 {
        if matches!(self.holder, Holder::Queue) { self.guarantee.max(LEAST_WEIGHT) } else { 1.0 }
    }
}

impl Shares {
    pub fn new(policy: &Policy, total: Resources) -> Self {
        let mut all: Vec<Share> = Vec::new();
        for (id, queue) in policy.queues.iter().enumerate() {
            let limit = part_of(total, queue.maximum_capacity);
            all.push(Share {
                guarantee: queue.capacity,
                ..Share::new(Holder::Queue, queue.parent, id, limit)
            });
            queue.parent.map(|parent| all[parent].children.insert(id));
        }
        Self { total, all, unused: Vec::new(), users: BTreeMap::new(), turns: 0, wished: Sizes::default() }
    }

    pub fn user(&self, queue: QueueId, name: &str) -> Option<&Share> {
        self.users.get(&(queue, name.into())).map(|id| &self.all[*id])
    }

    /// Every queue's and every user's share.
    pub fn groups(&self, policy: &Policy) -> impl Iterator<Item = ShareId> {
        (0..policy.queues.len()).chain(self.users.values().copied())
    }

    pub fn user_limit(&self, policy: &Policy, id: QueueId) -> Resources {
        let queue = &policy.queues[id];
        part_of(self.total, queue.user_limit_factor.map_or(1.0, |factor| factor * queue.capacity))
    }

    pub fn add(&mut self, policy: &Policy, application: &Application) -> ShareId {
        let (id, queue) = (application.queue, &policy.queues[application.queue]);
        let user = self.users.get(&(id, application.user.clone())).copied().unwrap_or_else(|| {
            let user = self.insert(Share {
                guarantee: queue.minimum_user_share * queue.capacity,
                priority: queue.maximum_priority,
                first_come: queue.fifo,
                ..Share::new(
                    Holder::User(application.user.clone()),
                    Some(id),
                    id,
                    self.user_limit(policy, id),
                )
            });
            self.users.insert((id, application.user.clone()), user);
            user
        });
        self.insert(Share {
            priority: application.submission.priority,
            first_come: queue.fifo || application.submission.first_come,
            arrival: application.arrival,
            ..Share::new(Holder::Application(application.attempt.application), Some(user), id, self.total)
        })
    }

    fn insert(&mut self, mut share: Share) -> ShareId {
        self.turns += 1;
        share.turn = self.turns;
        let id = self.unused.pop().unwrap_or(self.all.len());
        share.parent.map(|parent| self.all[parent].children.insert(id));
        if id == self.all.len() {
            self.all.push(share)
        } else {
            self.all[id] = share
        }
        id
    }

    /// Takes an application out, and its user if it was the last.
    pub fn remove(&mut self, id: ShareId) {
        self.set(id, Standing::default());
        let user = self.all[id].parent.expect("an application has a user");
        self.all[user].children.remove(&id);
        self.unused.push(id);
        if let Share { holder: Holder::User(name), children, queue, .. } = &self.all[user]
            && children.is_empty()
        {
            let queue = *queue;
            self.users.remove(&(queue, name.clone()));
            self.all[queue].children.remove(&user);
            self.unused.push(user);
        }
    }

    pub fn set(&mut self, application: ShareId, new: Standing) {
        let old = std::mem::replace(&mut self.all[application].standing, new);
        let wished = |it: Standing| it.wish.filter(|wish| wish.0 == Lane::Workers).map(|wish| wish.1);
        self.wished.update(wished(old), wished(new));
        let served = new.load.workers.cores > old.load.workers.cores;
        self.turns += u64::from(served);
        let mut next = Some(application);
        while let Some(id) = next {
            let share = &mut self.all[id];
            share.load.replace(&old.load, &new.load);
            share.masters = share.masters + u32::from(new.has_master) - u32::from(old.has_master);
            share.needs.update(old.need, new.need);
            if served {
                share.turn = self.turns;
            }
            next = share.parent;
            for lane in [Lane::Masters, Lane::Workers] {
                let rank = self.rank(&self.all[id], lane);
                let before = std::mem::replace(&mut self.all[id].ranks[lane as usize], rank);
                if let Some(parent) = next.filter(|_| before != rank) {
                    let waiting = &mut self.all[parent].waiting[lane as usize];
                    before.map(|rank| waiting.remove(&(rank, id)));
                    waiting.extend(rank.map(|rank| (rank, id)));
                }
            }
        }
    }

    /// Masters do not count here. If they did, one with a large driver would lose every turn.
    fn rank(&self, share: &Share, lane: Lane) -> Option<Rank> {
        let first = share.waiting[lane as usize].first().map(|(rank, _)| rank);
        let (priority, arrival) = match share.holder {
            Holder::Application(_) => {
                share.standing.wish.filter(|wish| wish.0 == lane).map(|_| (share.priority, share.arrival))?
            }
            Holder::User(_) => {
                first.map(|first| (first.priority.0.clamp(0, share.priority), first.arrival))?
            }
            Holder::Queue => first.map(|first| (0, first.arrival))?,
        };
        let usage = self.dominant(share.load.workers);
        let by_arrival =
            share.first_come || matches!(share.holder, Holder::User(_)) && usage < share.guarantee;
        let (usage, turn) =
            if by_arrival { (0, 0) } else { ((usage / share.weight()).to_bits(), share.turn) };
        Some(Rank { priority: Reverse(priority), usage, turn, arrival })
    }

    /// The larger of its parts of the memory and of the cores.
    pub fn dominant(&self, amount: Resources) -> f64 {
        let memory = amount.memory as f64 / self.total.memory.max(1) as f64;
        memory.max(f64::from(amount.cores) / f64::from(self.total.cores.max(1)))
    }

    /// The share, and then its ancestors.
    pub fn path(&self, id: ShareId) -> impl Iterator<Item = ShareId> {
        std::iter::successors(Some(id), |id| self.all[*id].parent)
    }

    /// Those of its path whose limit is less than the whole partition.
    pub fn limited(&self, id: ShareId) -> impl Iterator<Item = ShareId> {
        self.path(id).filter(|id| self.all[*id].limit != self.total)
    }

    pub fn is_within(&self, id: ShareId, ancestor: ShareId) -> bool {
        self.path(id).any(|id| id == ancestor)
    }
}

impl Index<ShareId> for Shares {
    type Output = Share;

    fn index(&self, id: ShareId) -> &Share {
        &self.all[id]
    }
}
