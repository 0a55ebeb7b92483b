//! Who gets the next container, and on which node.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::mem;

use nmhost_protocol::master::{FromResourceManager, Grant};
use nmhost_protocol::units::MIB;
use nmhost_protocol::{ApplicationId, ContainerId, NodeId, Resources};

use crate::application::Phase;
use crate::{Action, Refusal, Scheduler, Submission};

const SMALLEST_CONTAINER: Resources = Resources { memory: MIB, cores: 1 };

impl Scheduler {
    /// Hands out containers one at a time, to each waiting application in turn, until none fits.
    pub(crate) fn allocate(&mut self) {
        let mut stuck = VecDeque::new();
        let mut grants: BTreeMap<ApplicationId, Vec<Grant>> = BTreeMap::new();
        let mut worker_sizes = None;
        while let Some(id) = self.turns.pop_front() {
            let application = &self.applications[&id];
            let served = match application.phase {
                Phase::Queued => {
                    let worker_sizes = worker_sizes.get_or_insert_with(|| self.worker_sizes());
                    if self.start_master(id, worker_sizes) {
                        continue;
                    }
                    false
                }
                Phase::Running if application.open_asks().next().is_some() => {
                    self.grant_one(id).map(|grant| grants.entry(id).or_default().push(grant)).is_some()
                }
                _ => continue,
            };
            if served { self.turns.push_back(id) } else { stuck.push_back(id) }
        }
        // Those who got nothing this time go first the next.
        stuck.make_contiguous().sort_by_key(|id| grants.contains_key(id));
        for (id, grants) in grants {
            self.set_waiting(id, None);
            self.tell_master(id, FromResourceManager::Granted(grants));
        }
        stuck.iter().for_each(|id| self.explain_wait(*id));
        self.turns = stuck;
    }

    pub(crate) fn could_ever_run(&self, submission: &Submission) -> Result<(), Refusal> {
        let master = submission.master;
        self.could_ever_hold("the ApplicationMaster's container, with its driver if it has one,", master)?;
        let Some(worker) = submission.worker else { return Ok(()) };
        self.could_ever_grant(worker)?;
        let useful: Vec<Resources> = self
            .running_nodes()
            .map(|(_, node)| node.offer.capacity)
            .filter(|size| master.fits_in(*size) || worker.fits_in(*size))
            .take(2)
            .collect();
        match useful[..] {
            [node] if !(master + worker).fits_in(node) => Err(Refusal::NotTogether { master, worker, node }),
            _ => Ok(()),
        }
    }

    pub(crate) fn could_ever_grant(&self, size: Resources) -> Result<(), Refusal> {
        if !SMALLEST_CONTAINER.fits_in(size) {
            return Err(Refusal::TooSmall(size));
        }
        self.could_ever_hold("a container", size)
    }

    fn could_ever_hold(&self, what: &'static str, needed: Resources) -> Result<(), Refusal> {
        if self.running_nodes().any(|(_, node)| needed.fits_in(node.offer.capacity)) {
            return Ok(());
        }
        Err(self.largest_node().map_or(Refusal::NoNodes, |largest| Refusal::TooLarge {
            what,
            needed,
            largest,
        }))
    }

    /// The sizes of container that the running masters cannot do without.
    fn worker_sizes(&self) -> HashSet<Resources> {
        let running = self.applications.values().filter(|application| application.has_master());
        running.filter_map(|application| application.submission.worker).collect()
    }

    fn start_master(&mut self, id: ApplicationId, worker_sizes: &mut HashSet<Resources>) -> bool {
        let Submission { master, worker, .. } = self.applications[&id].submission;
        // Masters that filled the cluster would wait for each other for ever.
        let leaves_room = |chosen: &NodeId| {
            worker_sizes.iter().chain(&worker).all(|size| {
                self.running_nodes().any(|(id, node)| {
                    let taken = if id == chosen { master } else { Resources::default() };
                    size.fits_in(node.offer.capacity - node.used_by_masters - taken)
                })
            })
        };
        let Some(node) = self.emptiest_node(master, leaves_room) else { return false };
        worker_sizes.extend(worker);
        let application = self.application_mut(id);
        application.phase = Phase::Launched;
        application.master_node = Some(node.clone());
        application.waiting = None;
        let container = self.place(id, &node, master);
        self.node_mut(&node).used_by_masters += master;
        self.actions.push_back(Action::StartMaster { node, container, resources: master });
        self.actions.push_back(Action::Changed(id));
        true
    }

    fn grant_one(&mut self, id: ApplicationId) -> Option<Grant> {
        let (ask, resources, node) = self.applications[&id]
            .open_asks()
            .find_map(|(ask, size)| Some((ask, size, self.emptiest_node(size, |_| true)?)))?;
        self.application_mut(id).asks.entry(ask).or_default().granted += 1;
        let container = self.place(id, &node, resources);
        self.actions.push_back(Action::Grant { node: node.clone(), container, resources });
        Some(Grant { container, ask, node, resources })
    }

    /// Choosing the emptiest spreads an application over the nodes.
    fn emptiest_node(&self, size: Resources, allowed: impl Fn(&NodeId) -> bool) -> Option<NodeId> {
        self.running_nodes()
            .filter(|(id, node)| node.has_room_for(size) && allowed(id))
            .min_by_key(|(_, node)| Reverse((node.free().cores, node.free().memory)))
            .map(|(id, _)| id.clone())
    }

    fn place(&mut self, id: ApplicationId, node_id: &NodeId, size: Resources) -> ContainerId {
        let now = self.now;
        let application = self.application_mut(id);
        let container = application.add_container(node_id, size, now);
        if application.nodes.insert(node_id.clone()) {
            let master_node = application.master_node.clone().expect("the master is placed first");
            let attempt = container.attempt;
            self.actions.push_back(Action::OpenAttempt { node: node_id.clone(), attempt, master_node });
        }
        let node = self.node_mut(node_id);
        node.used += size;
        node.containers.insert(container);
        node.attempts.insert(container.attempt);
        container
    }

    /// An application that has some of its containers is working, and is not said to wait.
    fn explain_wait(&mut self, id: ApplicationId) {
        let application = &self.applications[&id];
        if application.waiting.is_some() || application.containers.len() > 1 {
            return;
        }
        let free = self.running_nodes().map(|(_, node)| node.free());
        let most = free.max_by_key(|free| (free.cores, free.memory)).unwrap_or_default();
        let reason = match application.open_asks().next() {
            Some((_, size)) => format!("a container needs {size}, and the emptiest node has {most} free"),
            None => format!(
                "its ApplicationMaster needs {} and must leave room for containers, and the emptiest node \
                 has {most} free",
                application.submission.master
            ),
        };
        self.set_waiting(id, Some(reason));
    }

    fn set_waiting(&mut self, id: ApplicationId, reason: Option<String>) {
        let changed = mem::replace(&mut self.application_mut(id).waiting, reason.clone()) != reason;
        self.actions.extend(changed.then_some(Action::Changed(id)));
    }
}
