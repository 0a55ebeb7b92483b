//! Tells the scheduler what happens, and carries out what it decides.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use nmhost_protocol::{ApplicationId, NodeId};
use nmhost_scheduler::{Action, Event, Scheduler, Time};

use super::ResourceManager;
use super::access::Denied;
use super::application::{Application, Belongings, Live};
use super::membership::Link;
use crate::messages::{AttemptContext, NodeCommand};
use crate::trust::Identity;

/// Milliseconds since 1970 that never jump, whatever is done to the system's clock.
pub struct Clock(Time, Instant);

impl Clock {
    pub fn start() -> Self {
        Self(crate::trust::wall_clock(), Instant::now())
    }

    pub fn now(&self) -> Time {
        self.0 + self.1.elapsed().as_millis() as Time
    }
}

pub struct State {
    pub scheduler: Scheduler,
    pub links: HashMap<NodeId, Link>,
    pub applications: HashMap<ApplicationId, Arc<Application>>,
    /// Of those that have not finished.
    pub belongings: HashMap<ApplicationId, Belongings>,
    /// When `keep_time` will next wake by itself.
    alarm: Time,
}

impl State {
    pub fn new(scheduler: Scheduler) -> Self {
        Self {
            scheduler,
            links: HashMap::new(),
            applications: HashMap::new(),
            belongings: HashMap::new(),
            alarm: 0,
        }
    }

    fn command(&self, node: &NodeId, command: NodeCommand) {
        if let Some(link) = self.links.get(node) {
            link.command(command);
        }
    }
}

impl ResourceManager {
    pub(super) fn handle_event(&self, event: Event) {
        self.apply(&mut self.state.lock(), event);
    }

    pub(super) fn apply(&self, state: &mut State, event: Event) {
        state.scheduler.handle(self.clock.now(), event);
        self.carry_out(state);
    }

    pub(super) fn admit(
        &self,
        who: &Identity,
        belongings: Belongings,
        live: Option<Live>,
    ) -> Result<Arc<Application>> {
        let mut state = self.state.lock();
        // It may have been revoked while its files arrived.
        self.gate.refusal(who).map_or(Ok(()), |refusal| Err(Denied(refusal)))?;
        let id = state.scheduler.submit(self.clock.now(), &who.name, belongings.spec.submission.clone())?;
        let report = state.scheduler.application(id).expect("it has just been submitted");
        let application = Arc::new(Application::new(report, &belongings.spec, &self.log_dir, live));
        state.applications.insert(id, application.clone());
        state.belongings.insert(id, belongings);
        self.carry_out(&mut state);
        Ok(application)
    }

    pub(super) async fn keep_time(self: Arc<Self>) {
        loop {
            let deadline = {
                let mut state = self.state.lock();
                state.alarm = state.scheduler.next_deadline().unwrap_or(Time::MAX);
                state.alarm
            };
            let left = Duration::from_millis(deadline.saturating_sub(self.clock.now()));
            if tokio::time::timeout(left, self.deadline_moved.notified()).await.is_err() {
                self.handle_event(Event::Timeout);
            }
        }
    }

    pub(super) fn trim_staging(&self) {
        let staging = self.staging.clone();
        tokio::task::spawn_blocking(move || staging.trim(|_| false));
    }

    pub(super) fn carry_out(&self, state: &mut State) {
        if let Some(sooner) = state.scheduler.next_deadline().filter(|deadline| *deadline < state.alarm) {
            state.alarm = sooner;
            self.deadline_moved.notify_one();
        }
        while let Some(action) = state.scheduler.poll_action() {
            match action {
                Action::OpenAttempt { node, attempt, master_node } => {
                    let Some(Belongings { spec, secret, .. }) = state.belongings.get(&attempt.application)
                    else {
                        continue;
                    };
                    let user = state.applications[&attempt.application].user.clone();
                    let context =
                        AttemptContext { attempt, user, spec: spec.clone(), master_node, secret: *secret };
                    state.command(&node, NodeCommand::OpenAttempt(context));
                }
                Action::StartMaster { node, container, resources } => {
                    state.command(&node, NodeCommand::StartMaster { container, resources });
                }
                Action::Grant { node, container, resources } => {
                    state.command(&node, NodeCommand::Grant { container, resources });
                }
                Action::Stop { node, container } => state.command(&node, NodeCommand::Stop(container)),
                Action::CloseAttempt { node, attempt, .. } => {
                    state.command(&node, NodeCommand::CloseAttempt(attempt))
                }
                Action::TellMaster { node, attempt, message } => {
                    state.command(&node, NodeCommand::TellMaster(attempt, message));
                }
                Action::Disconnect(node) => {
                    tracing::warn!("node {node} went silent, and is lost");
                    state.links.remove(&node);
                }
                Action::Changed(id) => self.publish_report(state, id),
                Action::Forget(id) => {
                    let forgotten = state.applications.remove(&id);
                    // Its logs go with it.
                    tokio::task::spawn_blocking(move || {
                        forgotten.inspect(|application| application.logs.remove())
                    });
                }
            }
        }
    }

    fn publish_report(&self, state: &mut State, id: ApplicationId) {
        let Some((application, report)) = state.applications.get(&id).zip(state.scheduler.application(id))
        else {
            return;
        };
        if report.finished_at.is_some() && state.belongings.remove(&id).is_some() {
            tracing::info!("{id} of {} has ended: {}", report.user, report.final_status);
            self.trim_staging();
        }
        application.update(report);
    }
}
