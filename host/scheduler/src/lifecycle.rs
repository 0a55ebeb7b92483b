//! What follows when a master speaks, or a container, a node or an application ends.

use std::mem;
use std::time::Duration;

use nmhost_protocol::master::{Ask, Completion, FromResourceManager, ToResourceManager};
use nmhost_protocol::{ApplicationId, AttemptId, Cause, ContainerId, Exit, NodeId};

use crate::application::{Application, Outcome, Phase, is_master};
use crate::node::Node;
use crate::{Action, ApplicationState, HISTORY, NODE_EXPIRY, NodeOffer, NodeState, Scheduler};

const MAX_ASKS: usize = 256;
/// A node that has left is listed for this many milliseconds.
const NODE_MEMORY: u64 = 3_600_000;

impl Scheduler {
    pub(crate) fn node_joined(&mut self, id: NodeId, offer: NodeOffer) {
        // The same address again is a node that restarted, and has none of its old containers.
        self.node_left(&id, NodeState::Lost);
        let now = self.now;
        self.nodes.retain(|_, node| node.state == NodeState::Running || node.last_heard + NODE_MEMORY > now);
        self.nodes.insert(id, Node::new(offer, now));
    }

    pub(crate) fn node_left(&mut self, id: &NodeId, state: NodeState) {
        let Some(node) = self.nodes.get_mut(id).filter(|node| node.state == NodeState::Running) else {
            return;
        };
        node.state = state;
        let how = if state == NodeState::Shutdown { "was shut down" } else { "was lost" };
        let (containers, attempts) = (node.containers.clone(), node.attempts.clone());
        for container in containers {
            let what =
                if is_master(container) { "the ApplicationMaster".into() } else { container.to_string() };
            self.container_ended(
                container,
                Exit::new(Cause::Lost, format!("node {id}, which ran {what}, {how}")),
            );
        }
        attempts.into_iter().for_each(|attempt| self.attempt_closed(id, attempt));
    }

    pub(crate) fn master_said(&mut self, attempt: AttemptId, message: ToResourceManager) {
        let id = attempt.application;
        // A master whose application has ended may still have messages on their way.
        let Some(application) = self.applications.get_mut(&id) else { return };
        if application.attempt != attempt || !application.has_master() {
            return;
        }
        match message {
            ToResourceManager::Register => {
                if matches!(mem::replace(&mut application.phase, Phase::Running), Phase::Launched) {
                    self.tell_master(id, FromResourceManager::Registered);
                    self.actions.push_back(Action::Changed(id));
                    self.take_a_turn(id);
                }
            }
            ToResourceManager::Ask(ask) => self.ask(id, ask),
            ToResourceManager::Release(containers) => {
                let own = containers.iter().filter(|container| !is_master(**container));
                let stops = own.filter_map(|container| application.containers.get(container));
                self.actions.extend(stops.map(|c| Action::Stop { node: c.node.clone(), container: c.id }));
            }
            ToResourceManager::Progress(part) if part.is_nan() => {}
            ToResourceManager::Progress(part) => application.progress = part.clamp(0.0, 1.0),
            ToResourceManager::Unregister(exit) => self.end(id, ApplicationState::Finished, exit),
        }
    }

    fn ask(&mut self, id: ApplicationId, ask: Ask) {
        let asks = &self.applications[&id].asks;
        let refusal = match self.could_ever_grant(ask.resources) {
            Err(refusal) if ask.total > 0 => Some(refusal.to_string()),
            _ if asks.len() >= MAX_ASKS && !asks.contains_key(&ask.id) => Some(format!(
                "a master may have {MAX_ASKS} asks; raise the total of one, in place of a new one"
            )),
            _ => None,
        };
        let asks = &mut self.application_mut(id).asks;
        if let Some(reason) = refusal {
            asks.entry(ask.id).and_modify(|demand| demand.total = 0);
            return self.tell_master(id, FromResourceManager::Refused { ask: ask.id, reason });
        }
        let demand = asks.entry(ask.id).or_default();
        (demand.resources, demand.total) = (ask.resources, ask.total);
        self.take_a_turn(id);
    }

    fn take_a_turn(&mut self, id: ApplicationId) {
        if !self.turns.contains(&id) {
            self.turns.push_back(id);
        }
    }

    pub(crate) fn container_ended(&mut self, container: ContainerId, exit: Exit) {
        let (id, now) = (container.attempt.application, self.now);
        let Some(application) = self.applications.get_mut(&id) else { return };
        let Some((node, size)) = application.end_container(container, &exit, now) else { return };
        let node = self.node_mut(&node);
        node.used -= size;
        node.containers.remove(&container);
        if is_master(container) {
            node.used_by_masters -= size;
            let state = if exit.is_success() { ApplicationState::Finished } else { ApplicationState::Failed };
            self.end(id, state, exit);
        } else {
            self.tell_master(id, FromResourceManager::Completed(vec![Completion { container, exit }]));
        }
    }

    pub(crate) fn end_from_outside(&mut self, id: ApplicationId, exit: Exit) {
        let killed = matches!(exit.cause, Cause::Killed | Cause::TimedOut);
        self.end(id, if killed { ApplicationState::Killed } else { ApplicationState::Finished }, exit);
    }

    /// The first outcome stands.
    fn end(&mut self, id: ApplicationId, state: ApplicationState, exit: Exit) {
        let Some(application) = self.applications.get_mut(&id).filter(|a| a.outcome().is_none()) else {
            return;
        };
        let attempt = application.attempt;
        let closes = application.nodes.iter().cloned();
        self.actions.extend(closes.map(|node| Action::CloseAttempt { node, attempt, outcome: exit.clone() }));
        application.phase = Phase::Ending(Outcome { state, exit });
        application.waiting = None;
        application.asks.clear();
        if let Some(deadline) = application.deadline() {
            self.lifetimes.remove(&(deadline, id));
        }
        self.turns.retain(|waiting| *waiting != id);
        self.actions.push_back(Action::Changed(id));
        self.settle(id);
    }

    pub(crate) fn attempt_closed(&mut self, node: &NodeId, attempt: AttemptId) {
        if self.nodes.get_mut(node).is_some_and(|node| node.attempts.remove(&attempt)) {
            self.application_mut(attempt.application).nodes.remove(node);
            self.settle(attempt.application);
        }
    }

    fn settle(&mut self, id: ApplicationId) {
        let now = self.now;
        let application = self.application_mut(id);
        let Phase::Ending(outcome) = &application.phase else { return };
        if !application.nodes.is_empty() {
            return;
        }
        application.phase = Phase::Ended(outcome.clone(), now);
        self.actions.push_back(Action::Changed(id));
        self.history.push_back(id);
        if self.history.len() > HISTORY
            && let Some(oldest) = self.history.pop_front()
        {
            self.applications.remove(&oldest);
            self.actions.push_back(Action::Forget(oldest));
        }
    }

    pub(crate) fn expire(&mut self) {
        let silent = self.running_nodes().filter(|(_, node)| node.last_heard + NODE_EXPIRY <= self.now);
        for node in silent.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.actions.push_back(Action::Disconnect(node.clone()));
            self.node_left(&node, NodeState::Lost);
        }
        while let Some(&(_, id)) = self.lifetimes.first().filter(|(deadline, _)| *deadline <= self.now) {
            let lifetime = Duration::from_millis(self.applications[&id].submission.lifetime.unwrap_or(0));
            let message = format!("{id} passed its time limit of {lifetime:?}; raise it with --timeout");
            self.end_from_outside(id, Exit::new(Cause::TimedOut, message));
        }
    }

    pub(crate) fn tell_master(&mut self, id: ApplicationId, message: FromResourceManager) {
        let application = &self.applications[&id];
        if let Some(node) = application.master_node.clone().filter(|_| application.has_master()) {
            self.actions.push_back(Action::TellMaster { node, attempt: application.attempt, message });
        }
    }

    pub(crate) fn application_mut(&mut self, id: ApplicationId) -> &mut Application {
        self.applications.get_mut(&id).expect("an application stays until it has ended")
    }

    pub(crate) fn node_mut(&mut self, id: &NodeId) -> &mut Node {
        self.nodes.get_mut(id).expect("a node stays while it holds containers")
    }
}
