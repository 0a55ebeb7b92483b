//! Handles masters' messages, and the end of a container, an attempt or an application.

use std::mem;
use std::time::Duration;

use nmhost_protocol::master::{Ask, Completion, FromResourceManager, Locality, ToResourceManager};
use nmhost_protocol::{ApplicationId, AttemptId, Cause, ContainerId, Exit, NodeId};

use crate::application::{Application, ApplicationOutcome, Container, Phase, RequestId, is_master};
use crate::{
    Action, ApplicationState, ContainerReport, ContainerState, MAX_ENDED_APPLICATIONS, Scheduler, StateChange,
};

pub const MAX_ASKS: usize = 256;
pub const MAX_NAME: usize = 300;

impl Scheduler {
    pub(crate) fn handle_master_message(&mut self, attempt: AttemptId, message: ToResourceManager) {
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
                    self.update_tree(id);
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
        let (now, request_id, refusal) =
            (self.now, RequestId::Ask(ask.id), self.refusal_of(&self.applications[&id], &ask));
        let application = self.application_mut(id);
        if application.open_requests().next().is_none() {
            application.begin_waiting(now);
        }
        if let Some(reason) = refusal {
            let known = application.requests.contains_key(&request_id);
            self.tell_master(id, FromResourceManager::Refused { ask: ask.id, reason });
            if !known {
                return;
            }
            (ask.total, ask.locality) = (0, Locality::default());
        }
        let request = self.application_mut(id).requests.entry(request_id).or_default();
        let moved = request.locality != ask.locality && ask.locality.strict;
        let same = request.resources == ask.resources && !moved;
        (request.resources, request.total, request.locality) = (ask.resources, ask.total, ask.locality);
        let spare = Vec::from_iter(
            request.reservations.iter().skip(if same { request.open() as usize } else { 0 }).copied(),
        );
        spare.into_iter().for_each(|reservation| self.drop_reservation(reservation));
        self.update_tree(id);
    }

    fn refusal_of(&self, application: &Application, ask: &Ask) -> Option<String> {
        let Locality { hosts, racks, strict, avoid } = &ask.locality;
        // One of the requests is for the master itself, and is not an ask.
        if application.requests.len() > MAX_ASKS
            && !application.requests.contains_key(&RequestId::Ask(ask.id))
        {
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
        // A size that fitted at admission fits again when a node returns, so the ask waits instead of being refused.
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
        application.meter.advance(self.now, application.usage.used());
        application.containers.remove(&container.number);
        let preempting = application.preempting.remove(&container.number);
        if let Some(preempting) = &preempting {
            application.usage.preempting -= size;
            preempting.deadline.map(|deadline| self.preemption_deadlines.remove(&(deadline, container)));
            if exit.cause == Cause::Killed && application.has_master() {
                application.preempted += 1;
                exit = Exit::new(
                    Cause::Preempted,
                    format!("{container} was preempted, since its room was borrowed"),
                );
            }
        }
        if is_master(container) {
            application.usage.masters -= size;
            self.partitions.iter_mut().for_each(|partition| partition.recheck_masters = true);
        } else {
            application.usage.workers -= size;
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
            if node.preempting.remove(&container) {
                node.usage.preempting -= size;
            }
            if is_master(container) {
                node.masters -= 1;
                node.usage.masters -= size;
            } else {
                node.usage.workers -= size;
            }
        });
        self.update_tree(id);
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

    /// Ends the application, unless its outcome is decided already.
    pub(crate) fn end(&mut self, id: ApplicationId, state: ApplicationState, exit: Exit) {
        let Some(application) = self.applications.get_mut(&id).filter(|a| a.outcome().is_none()) else {
            return;
        };
        application.deadline.map(|deadline| self.lifetimes.remove(&(deadline, id)));
        application.record_attempt_exit(self.now, &exit);
        self.close(id, Phase::Ending(ApplicationOutcome { state, exit: exit.clone() }), &exit);
        self.advance_if_closed(id);
    }

    /// Tells the nodes to stop the attempt's containers.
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
        partition.next_master.take_if(|(first, _)| *first == id);
        partition.recheck_masters = true;
        application.announced = None;
        let requests = mem::take(&mut application.requests);
        requests
            .into_values()
            .flat_map(|request| request.reservations)
            .for_each(|reservation| self.drop_reservation(reservation));
        self.update_tree(id);
        self.actions.push_back(Action::Changed(id));
    }

    pub(crate) fn attempt_closed(&mut self, node: &NodeId, attempt: AttemptId) {
        let Some(&index) = self.node_indexes.get(node) else { return };
        let node = &mut self.nodes[index];
        if !node.attempts.remove(&attempt) {
            return;
        }
        node.vacated.as_mut().map(|vacated| vacated.remove(&attempt));
        // A node reports its containers' ends first. This cleans up after one that does not.
        for container in node.containers_in_order(|container| container.attempt == attempt) {
            self.container_ended(container, Exit::new(Cause::Killed, "its application ended"));
        }
        self.application_mut(attempt.application).nodes.remove(&index);
        self.advance_if_closed(attempt.application);
    }

    /// Begins the next attempt or finishes the application, once every node has closed the current attempt.
    pub(crate) fn advance_if_closed(&mut self, id: ApplicationId) {
        let Some(application) =
            self.applications.get_mut(&id).filter(|it| it.nodes.is_empty() && self.recovery.is_none())
        else {
            return;
        };
        match &application.phase {
            Phase::Restarting(time) if *time <= self.now => {
                application.begin_attempt(self.now);
                self.partitions[application.partition].recheck_masters = true;
                self.update_tree(id);
                self.actions.push_back(Action::Changed(id));
            }
            Phase::Ending(outcome) => {
                application.phase = Phase::Ended(outcome.clone(), self.now);
                application
                    .schedulable
                    .take()
                    .into_iter()
                    .for_each(|it| self.partitions[application.partition].tree.remove(it));
                self.policy.path(application.queue).for_each(|queue| self.unfinished[queue] -= 1);
                self.save(id);
                self.actions.push_back(Action::Changed(id));
                self.history.push_back(id);
                if self.history.len() > MAX_ENDED_APPLICATIONS {
                    self.forget(self.history[0]);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn forget(&mut self, id: ApplicationId) {
        if let Some(place) = self.history.iter().position(|ended| *ended == id) {
            self.history.remove(place);
            self.applications.remove(&id);
            self.store(StateChange::Application(id, None));
            self.actions.push_back(Action::Forget(id));
        }
    }

    /// Sets the application's deadline from its own lifetime or its queue's maximum, whichever is shorter.
    pub(crate) fn set_deadline(&mut self, id: ApplicationId) {
        let application = self.applications.get_mut(&id).expect("it has not ended");
        let lifetimes =
            [application.submission.lifetime, self.policy.queues[application.queue].maximum_lifetime];
        let deadline =
            lifetimes.into_iter().flatten().min().map(|time| application.submitted_at.saturating_add(time));
        mem::replace(&mut application.deadline, deadline).map(|old| self.lifetimes.remove(&(old, id)));
        self.lifetimes.extend(deadline.map(|deadline| (deadline, id)));
    }

    pub(crate) fn handle_application_deadlines(&mut self) {
        while let Some(&(deadline, id)) = self.lifetimes.first().filter(|(deadline, _)| *deadline <= self.now)
        {
            let Application { submission, submitted_at, .. } = &*self.applications[&id];
            let lifetime = Duration::from_millis(deadline - submitted_at);
            let message = match submission.lifetime == Some(deadline - submitted_at) {
                true => format!("{id} exceeded its time limit of {lifetime:?}; raise it with --timeout"),
                false => format!(
                    "{id} passed the maximum-application-lifetime of queue {}, {lifetime:?}",
                    submission.queue
                ),
            };
            self.end_from_outside(id, Exit::new(Cause::TimedOut, message));
        }
        while let Some(&(time, id)) = self.restarts.first().filter(|(time, _)| *time <= self.now) {
            self.restarts.remove(&(time, id));
            self.advance_if_closed(id);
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
