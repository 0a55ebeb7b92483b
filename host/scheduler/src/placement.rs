//! Whether one container can be had now, and on which node.

use std::cmp::Reverse;

use nmhost_protocol::master::Locality;
use nmhost_protocol::{ApplicationId, Resources};

use crate::Scheduler;
use crate::application::{Application, Demand, Want};
use crate::node::{Node, NodeIndex};
use crate::partition::Partition;
use crate::policy::QueueId;
use crate::shares::{ShareId, Shares, part_of};

/// Spreading looks at this many of the emptiest nodes.
const SPREAD_CHOICES: usize = 16;

/// What keeps a container from being granted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    /// No running node is large enough, or is where it must be.
    NoNode,
    NoRoom,
    /// A queue's maximum, or a user's limit.
    Limit(ShareId),
    MasterShare,
    Parallel(QueueId),
    UserParallel,
    /// With one more master, a worker would not fit under this limit, or on any node.
    Crowded(Option<ShareId>),
    /// That application's master goes first.
    Behind(ApplicationId),
}

impl Scheduler {
    pub(crate) fn place(&self, application: &Application, want: Want) -> Result<NodeIndex, Obstacle> {
        let (partition, demand) = (&self.partitions[application.partition], &application.demands[&want]);
        let size = demand.resources;
        if want == Want::Master {
            self.may_start(application)?;
        }
        // What it has been promised already counts in its limits.
        let more = if demand.holds.is_empty() { size } else { Resources::default() };
        let shares = &partition.shares;
        let passes = |id: &ShareId| {
            !(shares[*id].load.used() + shares[*id].load.promised + more).fits_in(shares[*id].limit)
        };
        if let Some(share) = shares.limited(application.share()).find(passes) {
            return Err(Obstacle::Limit(share));
        }
        let node = match want {
            Want::Master => partition.free.fitting(size).find(|node| self.leaves_room(application, *node)),
            Want::Ask(_) if partition.free.has(size) => self.choose_node(partition, application, demand),
            Want::Ask(_) => None,
        };
        node.ok_or(Obstacle::NoRoom)
    }

    /// The rules for a master that no worker's end can change.
    pub(crate) fn may_start(&self, application: &Application) -> Result<(), Obstacle> {
        let (partition, submission) = (&self.partitions[application.partition], &application.submission);
        let (shares, queue) = (&partition.shares, &self.policy.queues[application.queue]);
        if !submission.worker.iter().chain([&submission.master]).all(|size| partition.could_hold(*size)) {
            return Err(Obstacle::NoNode);
        }
        for id in self.policy.path(application.queue) {
            if self.policy.queues[id].max_parallel_apps.is_some_and(|most| self.masters_of_queue(id) >= most)
            {
                return Err(Obstacle::Parallel(id));
            }
        }
        if queue.max_parallel_apps_per_user.is_some_and(|most| self.masters_of_user(application) >= most) {
            return Err(Obstacle::UserParallel);
        }
        // A user's first application is let through, so that others' masters cannot keep them out.
        let (user, leaf) = (&shares[application.user_share(shares)], &shares[application.queue]);
        if user.masters > 0
            && !(leaf.load.masters + submission.master).fits_in(self.master_limit(application))
        {
            return Err(Obstacle::MasterShare);
        }
        if let Some((first, _)) =
            partition.gate.filter(|(first, _)| *first != application.attempt.application)
            && (leaf.masters > 0 || self.applications[&first].queue == application.queue)
        {
            return Err(Obstacle::Behind(first));
        }
        // Masters that took all the room would wait for each other for ever.
        for id in shares.limited(application.share()) {
            let masters = shares[id].load.masters + submission.master;
            let mut needs = shares[id].needs.iter().chain(submission.worker).chain([Resources::default()]);
            if !needs.all(|need| (masters + need).fits_in(shares[id].limit)) {
                return Err(Obstacle::Crowded(Some(id)));
            }
        }
        let mut nodes = partition.beside_masters.fitting(submission.master);
        nodes.any(|node| self.leaves_room(application, node)).then_some(()).ok_or(Obstacle::Crowded(None))
    }

    /// Whether, with this master on that node, every master's worker would still fit somewhere.
    pub(crate) fn leaves_room(&self, application: &Application, index: NodeIndex) -> bool {
        let (partition, node) = (&self.partitions[application.partition], &self.nodes[index]);
        let left = node.beside(node.masters as usize + 1, node.load.masters + application.submission.master);
        let fits = |need: Resources| {
            need.fits_in(left) || partition.beside_masters.fitting(need).any(|other| other != index)
        };
        // A worker whose only node has gone fits nowhere, and must not keep everyone else out.
        let others = partition.shares[crate::policy::ROOT].needs.iter();
        others.filter(|need| partition.could_hold(*need)).chain(application.submission.worker).all(fits)
    }

    pub(crate) fn master_limit(&self, application: &Application) -> Resources {
        let queue = &self.policy.queues[application.queue];
        part_of(self.partitions[application.partition].total, queue.capacity * queue.master_share)
    }

    pub(crate) fn masters_of_queue(&self, queue: QueueId) -> u32 {
        self.partitions.iter().map(|partition| partition.shares[queue].masters).sum()
    }

    pub(crate) fn masters_of_user(&self, application: &Application) -> u32 {
        let shares =
            self.partitions.iter().filter_map(|it| it.shares.user(application.queue, &application.user));
        shares.map(|share| share.masters).sum()
    }

    fn choose_node(
        &self,
        partition: &Partition,
        application: &Application,
        demand: &Demand,
    ) -> Option<NodeIndex> {
        let avoid = &demand.locality.avoid;
        let chosen = self.prefer_node(partition, application, demand)?;
        if !avoid.contains(&self.nodes[chosen].id) {
            return Some(chosen);
        }
        let emptiest = partition.free.fitting(demand.resources).take(SPREAD_CHOICES + avoid.len());
        let is_good = |node: &Node| !avoid.contains(&node.id) && allows(&demand.locality, node);
        self.best(application, emptiest.filter(|node| is_good(&self.nodes[*node]))).or(Some(chosen))
    }

    fn prefer_node(
        &self,
        partition: &Partition,
        application: &Application,
        demand: &Demand,
    ) -> Option<NodeIndex> {
        let (size, locality) = (demand.resources, &demand.locality);
        let has_room =
            |node: &NodeIndex| self.nodes[*node].is_running() && size.fits_in(self.nodes[*node].free());
        let hosts = || locality.hosts.iter().filter_map(|name| partition.hosts.get(name)).flatten().copied();
        let on_racks = || {
            let named = locality.racks.iter().filter_map(|name| partition.racks.get(name)).copied();
            let of_hosts = hosts().filter(|_| !locality.strict).map(|node| self.nodes[node].rack_index);
            let mut racks = Vec::from_iter(named.chain(of_hosts));
            racks.sort_unstable();
            racks.dedup();
            let nodes = racks
                .into_iter()
                .flat_map(|rack| partition.free_by_rack[rack].fitting(size).take(SPREAD_CHOICES));
            self.best(application, nodes)
        };
        let anywhere = || {
            let last = application.last_node.filter(|node| application.submission.packed && has_room(node));
            let emptiest = || partition.free.fitting(size).take(SPREAD_CHOICES);
            let new = || {
                emptiest()
                    .next()
                    .filter(|node| application.held_on(*node).cores == 0 && !application.submission.packed)
            };
            last.or_else(new).or_else(|| self.best(application, emptiest()))
        };
        (self.best(application, hosts().filter(has_room)))
            .or_else(on_racks)
            .or_else(|| if locality.strict { None } else { anywhere() })
    }

    /// Where the application has least, or most if it is packed, and then the emptiest.
    fn best(&self, application: &Application, nodes: impl Iterator<Item = NodeIndex>) -> Option<NodeIndex> {
        nodes.min_by_key(|node| {
            let (own, free) = (i64::from(application.held_on(*node).cores), self.nodes[*node].free());
            (if application.submission.packed { -own } else { own }, Reverse((free.cores, free.memory)))
        })
    }

    /// Whether room on this node would be of use.
    pub(crate) fn suits(&self, application: &Application, want: Want, node: NodeIndex) -> bool {
        match want {
            Want::Master => self.leaves_room(application, node),
            Want::Ask(_) => allows(&application.demands[&want].locality, &self.nodes[node]),
        }
    }
}

pub fn allows(locality: &Locality, node: &Node) -> bool {
    !locality.strict
        || locality.hosts.iter().any(|name| name == node.id.as_str() || name == node.id.host())
        || locality.racks.iter().any(|name| **name == *node.rack)
}

impl Application {
    pub fn share(&self) -> ShareId {
        self.share.expect("an application has a share until it has ended")
    }

    pub fn user_share(&self, shares: &Shares) -> ShareId {
        shares[self.share()].parent.expect("an application has a user")
    }

    pub fn held_on(&self, node: NodeIndex) -> Resources {
        self.nodes.get(&node).copied().unwrap_or_default()
    }
}
