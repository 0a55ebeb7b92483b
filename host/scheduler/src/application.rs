use std::collections::{BTreeMap, BTreeSet, VecDeque};

use nmhost_protocol::{ApplicationId, AttemptId, ContainerId, Exit, NodeId, Resources};

use crate::report::*;
use crate::{Submission, Time};

/// How many of an application's ended containers are remembered.
const CONTAINER_HISTORY: usize = 100;

/// ```text
/// Queued -> Launched -> Running -> Ending -> Ended
///    \_________\____________________^
/// ```
pub enum Phase {
    Queued,
    Launched,
    Running,
    /// The outcome is decided, and the nodes are stopping its containers.
    Ending(Outcome),
    Ended(Outcome, Time),
}

#[derive(Clone)]
pub struct Outcome {
    pub state: ApplicationState,
    pub exit: Exit,
}

#[derive(Default)]
pub struct Demand {
    pub resources: Resources,
    pub total: u64,
    pub granted: u64,
}

pub struct Application {
    pub attempt: AttemptId,
    user: String,
    pub submission: Submission,
    submitted_at: Time,
    pub phase: Phase,
    pub progress: f32,
    pub waiting: Option<String>,
    pub master_node: Option<NodeId>,
    pub asks: BTreeMap<u32, Demand>,
    /// Nodes that have the attempt open.
    pub nodes: BTreeSet<NodeId>,
    pub containers: BTreeMap<ContainerId, ContainerReport>,
    ended_containers: VecDeque<ContainerReport>,
    last_container: u64,
}

impl Application {
    pub fn new(id: ApplicationId, user: &str, submission: Submission, now: Time) -> Self {
        Self {
            attempt: id.attempt(1),
            user: user.into(),
            submission,
            submitted_at: now,
            phase: Phase::Queued,
            progress: 0.0,
            waiting: None,
            master_node: None,
            asks: BTreeMap::new(),
            nodes: BTreeSet::new(),
            containers: BTreeMap::new(),
            ended_containers: VecDeque::new(),
            last_container: 0,
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.submission.lifetime.map(|lifetime| self.submitted_at.saturating_add(lifetime))
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.phase {
            Phase::Ending(outcome) | Phase::Ended(outcome, _) => Some(outcome),
            _ => None,
        }
    }

    pub fn has_master(&self) -> bool {
        matches!(self.phase, Phase::Launched | Phase::Running)
    }

    pub fn open_asks(&self) -> impl Iterator<Item = (u32, Resources)> {
        self.asks.iter().filter(|(_, ask)| ask.granted < ask.total).map(|(id, ask)| (*id, ask.resources))
    }

    pub fn add_container(&mut self, node: &NodeId, resources: Resources, now: Time) -> ContainerId {
        self.last_container += 1;
        let id = ContainerId { attempt: self.attempt, epoch: 0, number: self.last_container };
        let report = ContainerReport {
            id,
            node: node.clone(),
            resources,
            state: ContainerState::Running,
            granted_at: now,
            finished_at: None,
            exit: None,
        };
        self.containers.insert(id, report);
        id
    }

    /// Gives back the container's node and size, unless it had already ended.
    pub fn end_container(&mut self, id: ContainerId, exit: &Exit, now: Time) -> Option<(NodeId, Resources)> {
        let mut report = self.containers.remove(&id)?;
        let held = (report.node.clone(), report.resources);
        report.state = ContainerState::Complete;
        report.finished_at = Some(now);
        report.exit = Some(Exit { backtrace: String::new(), ..exit.clone() });
        if self.ended_containers.len() == CONTAINER_HISTORY {
            self.ended_containers.pop_front();
        }
        self.ended_containers.push_back(report);
        Some(held)
    }

    pub fn container_reports(&self) -> Vec<ContainerReport> {
        let mut all: Vec<_> = self.containers.values().chain(&self.ended_containers).cloned().collect();
        all.sort_by_key(|container| container.id);
        all
    }

    pub fn report(&self) -> ApplicationReport {
        let (state, attempt_state, finished_at) = match &self.phase {
            Phase::Queued => (ApplicationState::Accepted, AttemptState::Scheduled, None),
            Phase::Launched => (ApplicationState::Accepted, AttemptState::Launched, None),
            Phase::Running => (ApplicationState::Running, AttemptState::Running, None),
            Phase::Ending(outcome) => (outcome.state, AttemptState::Finishing, None),
            Phase::Ended(outcome, at) => {
                let attempt_state = match outcome.state {
                    ApplicationState::Failed => AttemptState::Failed,
                    ApplicationState::Killed => AttemptState::Killed,
                    _ => AttemptState::Finished,
                };
                (outcome.state, attempt_state, Some(*at))
            }
        };
        let final_status = match self.outcome() {
            None => FinalStatus::Undefined,
            Some(outcome) if outcome.state == ApplicationState::Killed => FinalStatus::Killed,
            Some(outcome) if outcome.exit.is_success() => FinalStatus::Succeeded,
            Some(_) => FinalStatus::Failed,
        };
        ApplicationReport {
            id: self.attempt.application,
            name: self.submission.name.clone(),
            kind: self.submission.kind.clone(),
            user: self.user.clone(),
            queue: self.submission.queue.clone(),
            state,
            final_status,
            progress: if self.outcome().is_some() { 1.0 } else { self.progress },
            submitted_at: self.submitted_at,
            finished_at,
            attempt: self.attempt,
            attempt_state,
            master_node: self.master_node.clone(),
            allocated: self.containers.values().fold(Resources::default(), |sum, c| sum + c.resources),
            running_containers: self.containers.len(),
            waiting: self.waiting.clone(),
            exit: self.outcome().map(|outcome| outcome.exit.clone()),
        }
    }
}

pub fn is_master(container: ContainerId) -> bool {
    container.number == 1
}
