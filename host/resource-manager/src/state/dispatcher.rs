//! Tells the scheduler what happens, and carries out what it decides.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nmhost_protocol::ApplicationId;
use nmhost_rpc::messages::{AttemptContext, NodeCommand};
use nmhost_scheduler::{Action, Event, QueueConfig, Scheduler, StateChange, Time};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};

use super::usage::UsageRecord;
use super::{ClusterMetrics, Journal, Leadership, State, records};
use crate::application::{Application, SubmissionContext};
use crate::store::LeaderLease;

/// Owns the leader's [`State`], passes events to the scheduler, and runs the scheduler's actions.
pub struct Dispatcher {
    pub leadership: Leadership,
    state: Mutex<State>,
    has_writes: Notify,
    deadline_moved: Notify,
}

impl Dispatcher {
    pub fn new(queues: QueueConfig) -> Self {
        let leadership = Leadership::new();
        let state = Mutex::new(State::idle(leadership.now(), queues));
        Self { leadership, state, has_writes: Notify::new(), deadline_moved: Notify::new() }
    }

    pub fn now(&self) -> Time {
        self.leadership.now()
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn read<T>(&self, read: impl FnOnce(&Scheduler) -> T) -> T {
        read(&self.state.lock().scheduler)
    }

    pub fn application(&self, id: ApplicationId) -> Result<Arc<Application>> {
        let found = self.state.lock().applications.get(&id).cloned();
        found.with_context(|| {
            format!("this cluster knows no {id}; `nmhost app list` shows those that it does")
        })
    }

    pub fn metrics<T>(&self, read: impl FnOnce(&ClusterMetrics) -> T) -> T {
        read(&self.state.lock().metrics)
    }

    pub fn handle_event(&self, event: Event) {
        self.apply(&mut self.state.lock(), event);
    }

    pub fn apply(&self, state: &mut State, event: Event) {
        state.scheduler.handle(self.now(), event);
        self.run_actions(state);
    }

    /// Waits until all that has been decided so far will outlive this term. It fails if the term ends first.
    pub async fn durable(&self) -> Result<()> {
        let (done, durable) = oneshot::channel();
        {
            let mut state = self.state.lock();
            if state.term.is_some() {
                state.journal.then(move || _ = done.send(()));
                self.run_actions(&mut state);
            } else {
                drop(done);
            }
        }
        durable.await.context("this ResourceManager no longer leads")
    }

    pub async fn run_timers(&self) {
        loop {
            let deadline = {
                let mut state = self.state.lock();
                state.alarm = state.scheduler.next_deadline().unwrap_or(Time::MAX);
                state.alarm
            };
            let left = Duration::from_millis(deadline.saturating_sub(self.now()));
            if tokio::time::timeout(left, self.deadline_moved.notified()).await.is_err() {
                self.handle_event(Event::Timeout);
            }
        }
    }

    pub fn run_actions(&self, state: &mut State) {
        state.metrics.note_usage(self.now(), state.scheduler.usage());
        if let Some(sooner) = state.scheduler.next_deadline().filter(|deadline| *deadline < state.alarm) {
            state.alarm = sooner;
            self.deadline_moved.notify_one();
        }
        while let Some(action) = state.scheduler.poll_action() {
            match action {
                Action::Store(change) if change.can_lag() => {
                    state.journal.write_behind(|| records::of_scheduler(&change))
                }
                Action::Store(change) => {
                    state.journal.write(|| records::of_scheduler(&change));
                    if let StateChange::Node(gone, None) = change {
                        for node in Vec::from_iter(state.node_connections.keys().cloned()) {
                            state.command(&node, NodeCommand::HangUp(gone.clone()));
                        }
                    }
                }
                Action::OpenAttempt { node, attempt, master_node } => {
                    let Some(SubmissionContext { spec, secret, .. }) =
                        state.contexts.get(&attempt.application)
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
                Action::Stop { node, container } => {
                    state.command(&node, NodeCommand::Stop { container, by: None })
                }
                Action::CloseAttempt { node, attempt, .. } => {
                    state.command(&node, NodeCommand::CloseAttempt(attempt))
                }
                Action::TellMaster { node, attempt, message } => {
                    state.command(&node, NodeCommand::TellMaster(attempt, message));
                }
                Action::ForgetExits { node, containers } => {
                    state.command(&node, NodeCommand::ForgetExits(containers))
                }
                Action::Disconnect(node) => {
                    let link = state.node_connections.remove(&node);
                    state.journal.then(move || {
                        tracing::warn!(
                            "node {node} is given up: it went silent, or ran out of time to drain"
                        );
                        drop(link);
                    });
                }
                Action::Changed(id) => self.publish_report(state, id),
                Action::Forget(id) => {
                    let forgotten = state.applications.remove(&id);
                    if let Some(report) = forgotten.as_ref().map(|it| it.reports().borrow().clone()) {
                        state.forgotten.add(&report);
                        state.past_usage.add(
                            UsageRecord::of(&report, self.now()),
                            self.now(),
                            &mut state.journal,
                        );
                    }
                    state.journal.write(|| records::forgotten(state.forgotten));
                    state.journal.write(|| records::metadata(id, None));
                    state.journal.write(|| records::log_size(id, None));
                    state.journal.then(|| {
                        drop(forgotten.map(|it| tokio::spawn(async move { it.logs.remove().await })))
                    });
                }
            }
        }
        if !state.scheduler.is_recovering() {
            std::mem::take(&mut state.catching_up)
                .iter()
                .for_each(|node| state.command(node, NodeCommand::CaughtUp));
            state
                .term
                .iter()
                .filter(|term| !term.recovered.is_cancelled())
                .for_each(|term| term.recovered.cancel());
        }
        if self.leadership.is_leader() {
            state.journal.release();
            if state.journal.has_writes() {
                self.has_writes.notify_one();
            }
        } else {
            // The lease has expired. Pending decisions are dropped, since the nodes may only seem silent because this
            // process was paused.
            state.journal = Journal::default();
            state.term.iter().for_each(|term| term.ended.cancel());
        }
    }

    fn publish_report(&self, state: &mut State, id: ApplicationId) {
        let Some((application, report)) =
            state.applications.get(&id).cloned().zip(state.scheduler.application(id))
        else {
            return;
        };
        let contexts = report.finished_at.and_then(|_| state.contexts.remove(&id));
        let staging = contexts.as_ref().and(state.term.as_ref()).map(|term| term.staging.clone());
        if contexts.is_some() {
            state.journal.write_behind(|| records::context(id, None));
            state.journal.write_behind(|| records::log_size(id, Some(application.logs.sent_bytes())));
            state.metrics.ended.add(&report);
        }
        state.journal.then(move || {
            if let Some(staging) = staging {
                tracing::info!("{id} of {} has ended: {}", report.user, report.final_status);
                drop(contexts);
                staging.trim();
                // A lost node never asked for the end of its output to be made durable.
                let application = application.clone();
                tokio::spawn(async move { application.logs.persist().await });
            }
            application.update(report);
        });
    }

    pub async fn write_journal(&self, lease: &dyn LeaderLease) -> Result<()> {
        loop {
            let writes = self.state.lock().journal.take_writes();
            let count = writes.len();
            if count == 0 {
                self.has_writes.notified().await;
                continue;
            }
            lease.commit(writes).await?;
            let mut state = self.state.lock();
            state.journal.committed(count);
            self.run_actions(&mut state);
        }
    }
}
