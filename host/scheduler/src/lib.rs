//! The ResourceManager's decisions: who is admitted, which node holds which container, and how an
//! application ends.
//!
//! [`Scheduler`] has no socket and no clock. It is told the time and an [`Event`], and answers with
//! [`Action`]s that its caller carries out in order.
//!
//! Read `tree` for which application is next, `placement` for where a container goes, and `preemption_rules` for who may
//! preempt whom. [`QueueConfig`] is the operator's queue file. `recovery` takes over from an earlier scheduler, with
//! its `records` and the nodes' [`NodeRecoveryState`]s.
//!
//! This crate is a part of `nmhost`, and promises no API. Only the serialized form of its types must stay compatible.

mod adjustment;
mod admission;
mod allocation;
mod application;
mod attempts;
mod capacity_index;
mod health;
mod ledger;
mod lifecycle;
mod membership;
mod node;
mod partition;
mod placement;
mod policy;
mod preemption;
mod preemption_rules;
mod reasons;
mod records;
mod recovery;
mod report;
mod reservations;
mod resource_seconds;
mod review;
#[cfg(test)]
mod tests;
mod tree;
mod views;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use nmhost_protocol::master::{FromResourceManager, ToResourceManager};
use nmhost_protocol::{ApplicationId, AttemptId, ContainerId, Exit, NodeId, Resources};
use serde::{Deserialize, Serialize};

pub use crate::adjustment::Adjustment;
pub use crate::admission::{AdmissionError, Headroom};
use crate::application::Application;
pub use crate::ledger::NodeRecoveryState;
use crate::node::{Node, NodeIndex};
use crate::partition::Partition;
pub use crate::policy::{AccessList, BadQueueConfig, ExportAccess, Principal, Queue, QueueConfig};
use crate::records::Drain;
pub use crate::records::{SavedState, StateChange, Term};
use crate::recovery::Recovery;
pub use crate::report::*;
use crate::reservations::{Reservation, ReservationId};
pub use crate::resource_seconds::ResourceSeconds;

/// Milliseconds since 1970.
pub type Time = u64;

/// A node that is silent for this many milliseconds is lost.
pub const NODE_EXPIRY: Time = 10_000;
/// How many ended applications are remembered.
const MAX_ENDED_APPLICATIONS: usize = 1000;
/// Within this many milliseconds, a waiting application gets its wait reason, and preemption begins for it.
const REVIEW_INTERVAL: Time = 200;
pub const DEFAULT_QUEUE: &str = "default";

/// What the scheduler needs to know of an application.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Submission {
    /// From [`Scheduler::reserve_id`].
    pub id: Option<ApplicationId>,
    pub name: String,
    /// YARN's application type, such as `SPARK`.
    pub kind: String,
    pub queue: String,
    /// The ApplicationMaster's container.
    pub master: Resources,
    /// A container without which the master cannot make progress, if that is known beforehand.
    pub worker: Option<Resources>,
    /// The application's longest life, in milliseconds.
    pub lifetime: Option<Time>,
    /// The label of the nodes to run on. `None` is the queue's default.
    pub label: Option<String>,
    /// Applications with a higher priority are served first.
    pub priority: i32,
    pub tags: Vec<String>,
    /// How often its master may be started. 0 is the same as 1.
    pub attempts: u32,
    /// How many masters may be lost with their nodes without counting against `attempts`.
    pub spare_attempts: u32,
    /// An idempotency key, which tells a repeated submission from a new one of the same user.
    pub key: Option<String>,
    /// Whether the application uses as many containers as it gets, and so may lose some to its user's other
    /// applications.
    pub elastic: bool,
    /// Whether the application is ordered among its user's others by arrival, as on a Spark standalone master.
    pub first_come: bool,
    /// Whether the containers are packed onto few nodes, instead of spread over many.
    pub packed: bool,
    /// Whether a client waits for the application. If so, it fails rather than wait long for a healthy node.
    #[serde(default)]
    pub is_attached: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeRegistration {
    pub rack: String,
    /// A node with a label runs only applications that ask for it.
    #[serde(default)]
    pub label: String,
    pub capacity: Resources,
    pub max_containers: u32,
    /// The release of nmhost that the node runs.
    pub version: String,
    /// Distinguishes this node from another at the same address, and from itself before it was declared lost.
    pub incarnation: u64,
    /// Why the node is unhealthy, if it is.
    pub problem: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// A node without containers has joined.
    NodeJoined(NodeId, NodeRegistration),
    /// A node has reconnected after a restart of the scheduler, which [`awaits`](Scheduler::awaits) it.
    NodeReturned(NodeId, NodeRegistration, NodeRecoveryState),
    /// The node has become unhealthy for this reason, or healthy again.
    NodeHealth(NodeId, Option<String>),
    /// The node gets no more containers. Those that it still runs after `within` milliseconds are stopped.
    Drain {
        node: NodeId,
        within: Option<Time>,
    },
    Resume(NodeId),
    /// From [`NodeRecoveryState::take_delivered`].
    Delivered(Vec<(NodeId, ContainerId)>),
    NodeHeard(NodeId),
    NodeLeft {
        node: NodeId,
        cleanly: bool,
    },
    Master(AttemptId, ToResourceManager),
    ContainerEnded(ContainerId, Exit),
    /// The node has stopped the attempt's containers and delivered their output.
    AttemptClosed(NodeId, AttemptId),
    /// A driver outside the cluster ended, or someone killed the application.
    End(ApplicationId, Exit),
    /// Drops the record of an application, if it has ended.
    Forget(ApplicationId),
    /// [`Scheduler::next_deadline`] has come.
    Timeout,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// No later action may be carried out before this is durable, unless it [`can_lag`](Change::can_lag).
    Store(StateChange),
    /// Comes before the attempt's first grant on that node.
    OpenAttempt {
        node: NodeId,
        attempt: AttemptId,
        master_node: NodeId,
    },
    StartMaster {
        node: NodeId,
        container: ContainerId,
        resources: Resources,
    },
    Grant {
        node: NodeId,
        container: ContainerId,
        resources: Resources,
    },
    Stop {
        node: NodeId,
        container: ContainerId,
    },
    CloseAttempt {
        node: NodeId,
        attempt: AttemptId,
        outcome: Exit,
    },
    TellMaster {
        node: NodeId,
        attempt: AttemptId,
        message: FromResourceManager,
    },
    /// The node may forget these containers' exits, since their masters have received them.
    ForgetExits {
        node: NodeId,
        containers: Vec<ContainerId>,
    },
    /// The scheduler has removed the node, whose connection should be closed.
    Disconnect(NodeId),
    /// The application's state, or its reason for waiting, changed.
    Changed(ApplicationId),
    /// The application has left the history.
    Forget(ApplicationId),
}

pub struct Scheduler {
    term: Term,
    recovery: Option<Recovery>,
    drains: BTreeMap<NodeId, Drain>,
    last_number: u32,
    arrivals: u32,
    /// The ids that were handed out but not yet submitted, by user.
    unused_ids: BTreeMap<String, BTreeSet<ApplicationId>>,
    now: Time,
    policy: QueueConfig,
    /// For each queue, how many applications beneath it have not ended.
    unfinished: Vec<u32>,
    nodes: Vec<Node>,
    node_indexes: BTreeMap<NodeId, NodeIndex>,
    /// Nodes that have left, by when they were last heard.
    departed: BTreeSet<(Time, NodeIndex)>,
    partitions: Vec<Partition>,
    applications: BTreeMap<ApplicationId, Box<Application>>,
    history: VecDeque<ApplicationId>,
    reservations: BTreeMap<ReservationId, Reservation>,
    last_reservation: ReservationId,
    /// Nodes with a reservation whose capacity may have become free.
    pending_reservations: BTreeSet<NodeIndex>,
    lifetimes: BTreeSet<(Time, ApplicationId)>,
    restarts: BTreeSet<(Time, ApplicationId)>,
    preemption_deadlines: BTreeSet<(Time, ContainerId)>,
    /// The earliest time at which a silent node can expire.
    next_node_expiry: Option<Time>,
    next_review: Option<Time>,
    actions: VecDeque<Action>,
}

impl Scheduler {
    pub fn new(now: Time, policy: QueueConfig) -> Self {
        Self {
            term: Term { started_at: now, epoch: 0 },
            recovery: None,
            drains: BTreeMap::new(),
            last_number: 0,
            arrivals: 0,
            unused_ids: BTreeMap::new(),
            now,
            unfinished: vec![0; policy.queues.len()],
            policy,
            nodes: Vec::new(),
            node_indexes: BTreeMap::new(),
            departed: BTreeSet::new(),
            partitions: Vec::new(),
            applications: BTreeMap::new(),
            history: VecDeque::new(),
            reservations: BTreeMap::new(),
            last_reservation: 0,
            pending_reservations: BTreeSet::new(),
            lifetimes: BTreeSet::new(),
            restarts: BTreeSet::new(),
            preemption_deadlines: BTreeSet::new(),
            next_node_expiry: None,
            next_review: None,
            actions: VecDeque::new(),
        }
    }

    pub fn policy(&self) -> &QueueConfig {
        &self.policy
    }

    /// Replaces the queue configuration. A refused one changes nothing.
    pub fn set_policy(&mut self, now: Time, policy: QueueConfig) -> Result<(), AdmissionError> {
        self.now = now;
        let mut moved = Vec::new();
        for (old, &count) in self.policy.queues.iter().zip(&self.unfinished) {
            let new = policy.queues.iter().position(|new| new.name == old.name && new.is_leaf);
            if old.is_leaf && count > 0 && new.is_none() {
                return Err(AdmissionError::QueueInUse { queue: old.name.clone(), count });
            }
            moved.push(new);
        }
        self.unfinished = vec![0; policy.queues.len()];
        self.policy = policy;
        let mut undecided = Vec::new();
        for (id, application) in self.applications.iter_mut().filter(|(_, it)| it.schedulable.is_some()) {
            application.queue = moved[application.queue].expect("a queue with applications stays");
            self.policy.path(application.queue).for_each(|queue| self.unfinished[queue] += 1);
            undecided.extend(application.outcome().is_none().then_some(*id));
        }
        undecided.into_iter().for_each(|id| self.set_deadline(id));
        self.rebuild_trees();
        self.review();
        Ok(())
    }

    /// Admits an application. The caller must check that the user may use the queue, with [`QueueConfig::queue_for`].
    pub fn submit(
        &mut self,
        now: Time,
        user: &str,
        mut submission: Submission,
    ) -> Result<ApplicationId, AdmissionError> {
        self.now = now;
        let place @ (queue, partition) = self.admit(user, &submission)?;
        submission.queue.clone_from(&self.policy.queues[queue].name);
        let id = self.take_id(user, submission.id.take())?;
        self.arrivals += 1;
        let mut application = Application::new(id, self.arrivals, user, submission, place, now);
        let partition = &mut self.partitions[partition];
        application.schedulable = Some(partition.tree.add(&self.policy, &application));
        partition.recheck_masters = true;
        self.applications.insert(id, Box::new(application));
        self.policy.path(queue).for_each(|queue| self.unfinished[queue] += 1);
        self.save(id);
        self.set_deadline(id);
        self.update_tree(id);
        self.allocate();
        self.plan_review();
        Ok(id)
    }

    pub fn handle(&mut self, now: Time, event: Event) {
        self.now = now;
        if self.recovery.as_mut().is_some_and(|recovery| recovery.note(&event)) {
            return;
        }
        match event {
            Event::NodeHeard(node) => {
                return self
                    .running_node(&node)
                    .into_iter()
                    .for_each(|node| self.nodes[node].last_heard = now);
            }
            Event::Master(attempt, progress @ ToResourceManager::Progress(_)) => {
                return self.handle_master_message(attempt, progress);
            }
            Event::Timeout => return self.handle_timeout(),
            Event::Forget(id) => return self.forget(id),
            Event::Delivered(containers) => return self.forget_exits(containers),
            Event::NodeJoined(node, registration) => self.node_joined(node, registration),
            Event::NodeReturned(node, registration, ledger) => self.node_returned(node, registration, ledger),
            Event::NodeHealth(node, problem) => self.set_health(&node, problem),
            Event::Drain { node, within } => self.drain(node, within),
            Event::Resume(node) => self.resume(node),
            Event::NodeLeft { node, cleanly: true } => self.node_left(&node, NodeState::Shutdown),
            Event::NodeLeft { node, cleanly: false } => self.node_left(&node, NodeState::Lost),
            Event::Master(attempt, message) => self.handle_master_message(attempt, message),
            Event::ContainerEnded(container, exit) => self.container_ended(container, exit),
            Event::AttemptClosed(node, attempt) => self.attempt_closed(&node, attempt),
            Event::End(application, exit) => self.end_from_outside(application, exit),
        }
        self.finish_recovery_if_due();
        self.allocate();
        self.plan_review();
    }

    fn handle_timeout(&mut self) {
        if self.next_node_expiry.is_some_and(|time| time <= self.now) {
            self.expire_nodes();
        }
        self.finish_recovery_if_due();
        if !self.is_recovering() {
            self.end_overdue_drains();
        }
        self.stop_preempted_containers();
        self.handle_application_deadlines();
        self.review();
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When to send [`Event::Timeout`]. Any call that changes something may bring it forward.
    pub fn next_deadline(&self) -> Option<Time> {
        let firsts =
            [self.lifetimes.first(), self.restarts.first()].map(|first| first.map(|(time, _)| *time));
        let others = [
            self.preemption_deadlines.first().map(|(time, _)| *time),
            self.next_node_expiry,
            self.next_review,
        ];
        let rare = [self.recovery.as_ref().map(|recovery| recovery.until), self.next_drain_deadline()];
        firsts.into_iter().chain(others).chain(rare).flatten().min()
    }

    /// When this scheduler started, which is part of every id.
    pub fn started_at(&self) -> Time {
        self.term.started_at
    }
}
