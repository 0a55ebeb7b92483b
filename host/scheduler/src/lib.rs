//! The ResourceManager's decisions: who is admitted, which node holds which container, and how an
//! application ends.
//!
//! [`Scheduler`] has no socket and no clock. It is told the time and an [`Event`], and answers with
//! [`Action`]s that its caller carries out in order.

mod allocation;
mod application;
mod lifecycle;
mod node;
mod report;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use nmhost_protocol::master::{FromResourceManager, ToResourceManager};
use nmhost_protocol::{ApplicationId, AttemptId, ContainerId, Exit, NodeId, Resources};
use serde::{Deserialize, Serialize};

use crate::application::Application;
use crate::node::Node;
pub use crate::report::*;

/// Milliseconds since 1970.
pub type Time = u64;

/// A node that is silent for this many milliseconds is lost.
pub const NODE_EXPIRY: Time = 10_000;
/// How many ended applications are remembered.
const HISTORY: usize = 1000;
const MAX_ACTIVE_APPLICATIONS: usize = 10_000;
pub const DEFAULT_QUEUE: &str = "default";

/// What the scheduler needs to know of an application.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeOffer {
    pub rack: String,
    pub capacity: Resources,
    pub max_containers: u32,
    /// The release of nmhost that the node runs.
    pub version: String,
}

#[derive(Clone, Debug)]
pub enum Event {
    NodeJoined(NodeId, NodeOffer),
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
    /// [`Scheduler::next_deadline`] has come.
    Timeout,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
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
    /// The node went silent, and its connection should be closed.
    Disconnect(NodeId),
    /// The application's state, or its reason for waiting, changed.
    Changed(ApplicationId),
    /// The application has left the history.
    Forget(ApplicationId),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the cluster has no nodes; start one with `nmhost --sandbox --join FILE`")]
    NoNodes,
    #[error("there is no queue {0:?}; this cluster has one queue, {DEFAULT_QUEUE:?}")]
    NoSuchQueue(String),
    #[error("{what} needs {needed}, but the largest node has {largest}; ask for less, or add a larger node")]
    TooLarge { what: &'static str, needed: Resources, largest: Resources },
    #[error(
        "the ApplicationMaster needs {master} and each container needs {worker}, but the only node that \
         can hold either has {node}; ask for less, or add a node"
    )]
    NotTogether { master: Resources, worker: Resources, node: Resources },
    #[error("a container needs at least 1 MiB and 1 core, but {0} was asked for")]
    TooSmall(Resources),
    #[error("the cluster already has {MAX_ACTIVE_APPLICATIONS} unfinished applications; try again later")]
    Full,
}

pub struct Scheduler {
    cluster: u64,
    last_number: u32,
    now: Time,
    nodes: BTreeMap<NodeId, Node>,
    applications: BTreeMap<ApplicationId, Application>,
    /// Applications that want a container, the one whose turn is next in front.
    turns: VecDeque<ApplicationId>,
    lifetimes: BTreeSet<(Time, ApplicationId)>,
    history: VecDeque<ApplicationId>,
    actions: VecDeque<Action>,
}

impl Scheduler {
    pub fn new(now: Time) -> Self {
        Self {
            cluster: now,
            last_number: 0,
            now,
            nodes: BTreeMap::new(),
            applications: BTreeMap::new(),
            turns: VecDeque::new(),
            lifetimes: BTreeSet::new(),
            history: VecDeque::new(),
            actions: VecDeque::new(),
        }
    }

    /// Whether [`submit`](Self::submit) would take it, so that a refusal need not wait for uploads.
    pub fn admissible(&self, submission: &Submission) -> Result<(), Refusal> {
        if ![DEFAULT_QUEUE, "root.default"].contains(&submission.queue.as_str()) {
            return Err(Refusal::NoSuchQueue(submission.queue.clone()));
        }
        if self.applications.len() - self.history.len() >= MAX_ACTIVE_APPLICATIONS {
            return Err(Refusal::Full);
        }
        self.could_ever_run(submission)
    }

    pub fn submit(
        &mut self,
        now: Time,
        user: &str,
        submission: Submission,
    ) -> Result<ApplicationId, Refusal> {
        self.now = now;
        self.admissible(&submission)?;
        self.last_number += 1;
        let id = ApplicationId { cluster: self.cluster, number: self.last_number };
        let application = Application::new(id, user, submission, now);
        self.lifetimes.extend(application.deadline().map(|deadline| (deadline, id)));
        self.applications.insert(id, application);
        self.turns.push_back(id);
        self.allocate();
        Ok(id)
    }

    pub fn handle(&mut self, now: Time, event: Event) {
        self.now = now;
        match event {
            Event::NodeHeard(node) => {
                if let Some(node) = self.nodes.get_mut(&node) {
                    node.last_heard = now;
                }
                return;
            }
            Event::NodeJoined(node, offer) => self.node_joined(node, offer),
            Event::NodeLeft { node, cleanly: true } => self.node_left(&node, NodeState::Shutdown),
            Event::NodeLeft { node, cleanly: false } => self.node_left(&node, NodeState::Lost),
            Event::Master(attempt, message) => self.master_said(attempt, message),
            Event::ContainerEnded(container, exit) => self.container_ended(container, exit),
            Event::AttemptClosed(node, attempt) => self.attempt_closed(&node, attempt),
            Event::End(application, exit) => self.end_from_outside(application, exit),
            Event::Timeout => self.expire(),
        }
        self.allocate();
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When to send [`Event::Timeout`]. Only a submission or a new node can bring it forward.
    pub fn next_deadline(&self) -> Option<Time> {
        let silence = self.running_nodes().map(|(_, node)| node.last_heard + NODE_EXPIRY);
        silence.chain(self.lifetimes.first().map(|(deadline, _)| *deadline)).min()
    }

    /// When this scheduler started, which is part of every id.
    pub fn started_at(&self) -> Time {
        self.cluster
    }

    pub fn application(&self, id: ApplicationId) -> Option<ApplicationReport> {
        self.applications.get(&id).map(Application::report)
    }

    pub fn applications(&self) -> impl Iterator<Item = ApplicationReport> {
        self.applications.values().map(Application::report)
    }

    /// The application's live containers, and the last few that ended.
    pub fn containers(&self, id: ApplicationId) -> Vec<ContainerReport> {
        self.applications.get(&id).map(Application::container_reports).unwrap_or_default()
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeReport> {
        self.nodes.iter().map(|(id, node)| node.report(id))
    }

    /// The size of the running node that has the most memory.
    pub fn largest_node(&self) -> Option<Resources> {
        self.running_nodes().map(|(_, node)| node.offer.capacity).max_by_key(|size| (size.memory, size.cores))
    }

    fn running_nodes(&self) -> impl Iterator<Item = (&NodeId, &Node)> {
        self.nodes.iter().filter(|(_, node)| node.state == NodeState::Running)
    }
}
