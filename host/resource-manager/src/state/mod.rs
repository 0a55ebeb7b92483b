//! What a leader knows during one term, and the [`Dispatcher`] through which every service changes it.

mod cluster_metrics;
mod dispatcher;
mod journal;
mod leadership;
mod node_connection;
pub mod records;
mod sessions;
pub mod usage;

use std::collections::HashMap;
use std::sync::Arc;

use nmhost_protocol::{ApplicationId, NodeId};
use nmhost_rpc::messages::NodeCommand;
use nmhost_scheduler::{QueueConfig, Scheduler, Time};

pub use self::cluster_metrics::{ClusterMetrics, FinishedCounts};
pub use self::dispatcher::Dispatcher;
pub use self::journal::{DeferredEffect, Journal};
pub use self::leadership::{HaState, LeaderTerm, Leadership};
pub use self::node_connection::NodeConnection;
pub use self::sessions::{SessionId, SignedOutSessions};
use crate::application::{Application, SubmissionContext};

/// The leader's in-memory state, which is rebuilt for each term.
pub struct State {
    pub scheduler: Scheduler,
    pub journal: Journal,
    /// `None` between terms.
    pub term: Option<LeaderTerm>,
    pub node_connections: HashMap<NodeId, NodeConnection>,
    pub applications: HashMap<ApplicationId, Arc<Application>>,
    /// The submission contexts of the unfinished applications.
    pub contexts: HashMap<ApplicationId, SubmissionContext>,
    /// The nodes that wait for the end of recovery to hear that they have caught up.
    pub catching_up: Vec<NodeId>,
    pub metrics: ClusterMetrics,
    /// The part of the counts in `metrics` that is for applications which are no longer remembered.
    pub forgotten: FinishedCounts,
    pub past_usage: usage::PastUsage,
    /// Signed-out web sessions, by user.
    pub signed_out: HashMap<String, SignedOutSessions>,
    /// When `run_timers` will next wake by itself.
    alarm: Time,
}

impl State {
    pub fn new(scheduler: Scheduler, journal: Journal, term: Option<LeaderTerm>) -> Self {
        Self {
            scheduler,
            journal,
            term,
            catching_up: Vec::new(),
            node_connections: HashMap::new(),
            applications: HashMap::new(),
            contexts: HashMap::new(),
            metrics: ClusterMetrics::default(),
            forgotten: FinishedCounts::default(),
            past_usage: usage::PastUsage::default(),
            signed_out: HashMap::new(),
            alarm: 0,
        }
    }

    pub fn idle(now: Time, policy: QueueConfig) -> Self {
        Self::new(Scheduler::new(now, policy), Journal::default(), None)
    }

    /// Queues a command for a node. [`Dispatcher::run_actions`] sends it once the writes before it are durable.
    pub fn command(&mut self, node: &NodeId, command: NodeCommand) {
        if let Some(link) = self.node_connections.get(node) {
            self.journal.hold(DeferredEffect::Command(link.commands.clone(), command));
        }
    }
}
