//! What follows when a master speaks, or a container, an attempt or an application ends.

use std::mem;
use std::time::Duration;

use nmhost_protocol::master::{Ask, Completion, FromResourceManager, Locality, ToResourceManager};
use nmhost_protocol::{ApplicationId, AttemptId, Cause, ContainerId, Exit, NodeId};

use crate::application::{Application, Container, Outcome, Phase, Want, is_master};
use crate::{Action, ApplicationState, Change, ContainerReport, ContainerState, HISTORY, Scheduler};

pub const MAX_ASKS: usize = 256;
pub const MAX_NAME: usize = 300;

impl Scheduler {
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
                    self.restate(id);
                }
            }
            ToResourceManager::Ask(ask) => self.ask(id, ask),
            ToResourceManager::Release(containers) => {
                for container in containers.into_iter().filter(|container| !is_master(*container)) {
                    let node = application.container(container).map(|it| self.nodes[it.node].id.clone());
                    self.actions.extend(node.map(|node| Action::Stop { node, container }));
                }
            }
            ToResourceManager::Progress(part) if part.is_nan() => {}
            ToResourceManager::Progress(part) => application.progress = part.clamp(0.0, 1.0),
            ToResourceManager::Vacated(node) => self.vacated(attempt, &node),
            ToResourceManager::Unregister(exit) => self.end_attempt(id, ApplicationState::Finished, exit),
        }
    }

    fn ask(&mut self, id: ApplicationId, mut ask: Ask) {
        let (now, want, refusal) =
            (self.now, Want::Ask(ask.id), self.refusal_of(&self.applications[&id], &ask));
        let application = self.application_mut(id);
        if application.wants().next().is_none() {
            application.begin_waiting(now);
        }
        if let Some(reason) = refusal {
            let known = application.demands.contains_key(&want);
            self.tell_master(id, FromResourceManager::Refused { ask: ask.id, reason });
            if !known {
                return;
            }
            (ask.total, ask.locality) = (0, Locality::default());
        }
        let demand = self.application_mut(id).demands.entry(want).or_default();
        let moved = demand.locality != ask.locality && ask.locality.strict;
        let same = demand.resources == ask.resources && !moved;
        (demand.resources, demand.total, demand.locality) = (ask.resources, ask.total, ask.locality);
        let spare =
            Vec::from_iter(demand.holds.iter().skip(if same { demand.open() as usize } else { 0 }).copied());
        spare.into_iter().for_each(|hold| self.drop_hold(hold));
        self.restate(id);
    }

    fn refusal_of(&self, application: &Application, ask: &Ask) -> Option<String> {
        let Locality { hosts, racks, strict, avoid } = &ask.locality;
        // One of the demands is the master's own.
        if application.demands.len() > MAX_ASKS && !application.demands.contains_key(&Want::Ask(ask.id)) {
            return Some(format!(
                "a master may have {MAX_ASKS} asks; raise the total of one, in place of a new one"
            ));
        }
        if hosts.len() + racks.len() > Locality::MAX_NAMES
            || hosts.iter().chain(racks).any(|name| name.len() > MAX_NAME)
            || avoid.len() > Locality::MAX_NAMES
            || avoid.iter().any(|node| node.as_str().len() > MAX_NAME)
        {
            return Some(format!(
                "an ask may name {} hosts and racks, of {MAX_NAME} bytes each",
                Locality::MAX_NAMES
            ));
        }
        if *strict && hosts.is_empty() && racks.is_empty() {
            return Some("a strict ask must name a host or a rack".into());
        }
        let Application { submission, queue, partition, .. } = application;
        // What fitted at admission fits again when a node returns, so it waits.
        if ask.total == 0 || Some(ask.resources) == submission.worker {
            return None;
        }
        self.could_ever_grant(submission.master, ask.resources, *queue, *partition)
            .err()
            .map(|it| it.to_string())
    }

    pub(crate) fn container_ended(&mut self, container: ContainerId, mut exit: Exit) {
        let id = container.attempt.application;
        let Some(application) = self.applications.get_mut(&id) else { return };
        let Some(&Container { node, resources: size, granted_at, .. }) = application.container(container)
        else {
            return;
        };
        application.meter.advance(self.now, application.load.used());
        application.containers.remove(&container.number);
        let leaving = application.leaving.remove(&container.number);
        if let Some(leaving) = &leaving {
            application.load.leaving -= size;
            leaving.deadline.map(|deadline| self.stops.remove(&(deadline, container)));
            if exit.cause == Cause::Killed && application.has_master() {
                application.preempted += 1;
                exit = Exit::new(
                    Cause::Preempted,
                    format!("{container} was preempted, since its room was borrowed"),
                );
            }
        }
        if is_master(container) {
            application.load.masters -= size;
            self.partitions.iter_mut().for_each(|partition| partition.masters_stirred = true);
        } else {
            application.load.workers -= size;
            application.nodes.entry(node).and_modify(|held| *held -= size);
        }
        application.remember(ContainerReport {
            id: container,
            node: self.nodes[node].id.clone(),
            resources: size,
            state: ContainerState::Complete,
            granted_at,
            finished_at: Some(self.now),
            exit: Some(Exit {
                cause: exit.cause,
                code: exit.code,
                message: exit.message.clone(),
                backtrace: String::new(),
            }),
        });
        self.change_node(node, |node| {
            node.containers.remove(&container);
            if node.leaving.remove(&container) {
                node.load.leaving -= size;
            }
            if is_master(container) {
                node.masters -= 1;
                node.load.masters -= size;
            } else {
                node.load.workers -= size;
            }
        });
        self.restate(id);
        if is_master(container) {
            let state = if exit.is_success() { ApplicationState::Finished } else { ApplicationState::Failed };
            self.end_attempt(id, state, exit);
        } else {
            self.tell_master(id, FromResourceManager::Completed(vec![Completion { container, exit }]));
        }
    }

    pub(crate) fn end_from_outside(&mut self, id: ApplicationId, exit: Exit) {
        let killed = matches!(exit.cause, Cause::Killed | Cause::TimedOut);
        self.end(id, if killed { ApplicationState::Killed } else { ApplicationState::Finished }, exit);
    }

    /// The first outcome stands.
    pub(crate) fn end(&mut self, id: ApplicationId, state: ApplicationState, exit: Exit) {
        let Some(application) = self.applications.get_mut(&id).filter(|a| a.outcome().is_none()) else {
            return;
        };
        application.deadline.map(|deadline| self.lifetimes.remove(&(deadline, id)));
        application.note_attempts_end(self.now, &exit);
        self.close(id, Phase::Ending(Outcome { state, exit: exit.clone() }), &exit);
        self.settle(id);
    }

    /// Has the nodes stop the attempt's containers.
    pub(crate) fn close(&mut self, id: ApplicationId, next: Phase, outcome: &Exit) {
        let before = mem::replace(&mut self.application_mut(id).phase, next);
        self.save(id);
        let application = self.applications.get_mut(&id).expect("it has not ended");
        if !matches!(before, Phase::Restarting(_)) {
            let (attempt, nodes) =
                (application.attempt, application.nodes.keys().map(|node| self.nodes[*node].id.clone()));
            self.actions.extend(nodes.map(|node| Action::CloseAttempt {
                node,
                attempt,
                outcome: outcome.clone(),
            }));
        }
        let partition = &mut self.partitions[application.partition];
        partition.gate.take_if(|(first, _)| *first == id);
        partition.masters_stirred = true;
        application.told = None;
        let demands = mem::take(&mut application.demands);
        demands.into_values().flat_map(|demand| demand.holds).for_each(|hold| self.drop_hold(hold));
        self.restate(id);
        self.actions.push_back(Action::Changed(id));
    }

    pub(crate) fn attempt_closed(&mut self, node: &NodeId, attempt: AttemptId) {
        let Some(&index) = self.node_indexes.get(node) else { return };
        let node = &mut self.nodes[index];
        if !node.attempts.remove(&attempt) {
            return;
        }
        node.vacated.as_mut().map(|vacated| vacated.remove(&attempt));
        // A node reports them first, but nothing may be left behind if one does not.
        for container in node.containers_in_order(|container| container.attempt == attempt) {
            self.container_ended(container, Exit::new(Cause::Killed, "its application ended"));
        }
        self.application_mut(attempt.application).nodes.remove(&index);
        self.settle(attempt.application);
    }

    /// Moves on, if nothing of the attempt runs any more.
    pub(crate) fn settle(&mut self, id: ApplicationId) {
        let Some(application) =
            self.applications.get_mut(&id).filter(|it| it.nodes.is_empty() && self.recovery.is_none())
        else {
            return;
        };
        match &application.phase {
            Phase::Restarting(time) if *time <= self.now => {
                application.begin_attempt(self.now);
                self.partitions[application.partition].masters_stirred = true;
                self.restate(id);
                self.actions.push_back(Action::Changed(id));
            }
            Phase::Ending(outcome) => {
                application.phase = Phase::Ended(outcome.clone(), self.now);
                application
                    .share
                    .take()
                    .into_iter()
                    .for_each(|it| self.partitions[application.partition].shares.remove(it));
                self.policy.path(application.queue).for_each(|queue| self.unfinished[queue] -= 1);
                self.save(id);
                self.actions.push_back(Action::Changed(id));
                self.history.push_back(id);
                if self.history.len() > HISTORY
                    && let Some(oldest) = self.history.pop_front()
                {
                    self.applications.remove(&oldest);
                    self.store(Change::Application(oldest, None));
                    self.actions.push_back(Action::Forget(oldest));
                }
            }
            _ => {}
        }
    }

    /// The end of its life is the sooner of its own and its queue's.
    pub(crate) fn set_deadline(&mut self, id: ApplicationId) {
        let application = self.applications.get_mut(&id).expect("it has not ended");
        let lifetimes =
            [application.submission.lifetime, self.policy.queues[application.queue].maximum_lifetime];
        let deadline =
            lifetimes.into_iter().flatten().min().map(|time| application.submitted_at.saturating_add(time));
        mem::replace(&mut application.deadline, deadline).map(|old| self.lifetimes.remove(&(old, id)));
        self.lifetimes.extend(deadline.map(|deadline| (deadline, id)));
    }

    pub(crate) fn expire(&mut self) {
        while let Some(&(deadline, id)) = self.lifetimes.first().filter(|(deadline, _)| *deadline <= self.now)
        {
            let Application { submission, submitted_at, .. } = &*self.applications[&id];
            let lifetime = Duration::from_millis(deadline - submitted_at);
            let message = match submission.lifetime == Some(deadline - submitted_at) {
                true => format!("{id} passed its time limit of {lifetime:?}; raise it with --timeout"),
                false => format!(
                    "{id} passed the maximum-application-lifetime of queue {}, {lifetime:?}",
                    submission.queue
                ),
            };
            self.end_from_outside(id, Exit::new(Cause::TimedOut, message));
        }
        while let Some(&(time, id)) = self.restarts.first().filter(|(time, _)| *time <= self.now) {
            self.restarts.remove(&(time, id));
            self.settle(id);
        }
    }

    pub(crate) fn tell_master(&mut self, id: ApplicationId, message: FromResourceManager) {
        let application = &self.applications[&id];
        if let Some(node) =
            application.master_node.clone().filter(|_| application.has_master() && self.recovery.is_none())
        {
            self.actions.push_back(Action::TellMaster { node, attempt: application.attempt, message });
        }
    }

    pub(crate) fn application_mut(&mut self, id: ApplicationId) -> &mut Application {
        self.applications.get_mut(&id).expect("an application stays until it has ended")
    }
}
