//! Changes an application's queue, priority or lifetime, kills it or one of its containers, and purges it.

use anyhow::{Context, Result, ensure};
use nmhost_protocol::{ApplicationId, Cause, ContainerId, Exit};
use nmhost_rpc::auth::Identity;
use nmhost_rpc::messages::{ApplicationChange, NodeCommand};
use nmhost_scheduler::{Adjustment, ApplicationReport, ContainerState, Event};

use super::ApplicationService;
use crate::application::{Permission, public_view};
use crate::state::LeaderTerm;

impl ApplicationService {
    pub async fn amend(&self, who: &Identity, amendment: ApplicationChange) -> Result<ApplicationReport> {
        self.dispatcher.leadership.await_recovery().await?;
        let ApplicationChange { application: id, queue, priority, lifetime } = amendment;
        let moved = queue.map(|queue| self.adjust(who, id, Adjustment::Queue(queue))).transpose()?;
        let ranked =
            priority.map(|priority| self.adjust(who, id, Adjustment::Priority(priority))).transpose()?;
        let timed = lifetime.map(|left| self.adjust(who, id, Adjustment::Lifetime(left))).transpose()?;
        self.dispatcher.durable().await?;
        timed.or(ranked).or(moved).context("nothing was to be changed")
    }

    /// Stops a container, and returns whether it was running. Its node reports the exit as usual.
    pub fn stop_container(&self, who: &Identity, id: ContainerId) -> Result<bool> {
        let application = self.access.authorize(who, id.attempt.application, Permission::Modify)?;
        let containers = self.dispatcher.read(|scheduler| scheduler.containers(application.id));
        let container = containers.iter().find(|container| container.id == id);
        let container = container
            .with_context(|| format!("{id} does not run; see `nmhost container list {}`", application.id))?;
        if container.state != ContainerState::Running {
            return Ok(false);
        }
        if application.user != who.name {
            self.audit.done(who, &format!("kill {id} of {}", application.user));
        }
        let mut state = self.dispatcher.lock();
        state.command(&container.node, NodeCommand::Stop { container: id, by: Some(who.to_string()) });
        self.dispatcher.run_actions(&mut state);
        Ok(true)
    }

    fn adjust(&self, who: &Identity, id: ApplicationId, adjustment: Adjustment) -> Result<ApplicationReport> {
        let (application, principal) =
            (self.access.authorize(who, id, Permission::Modify)?, self.access.identities.principal(who));
        let mut state = self.dispatcher.lock();
        if let Adjustment::Queue(name) = &adjustment {
            state.scheduler.policy().queue_for(&principal, Some(name))?;
        }
        state.scheduler.adjust(self.dispatcher.now(), id, adjustment.clone())?;
        self.dispatcher.run_actions(&mut state);
        let report = state.scheduler.application(id).context("it has been forgotten")?;
        drop(state);
        if application.user != who.name {
            self.audit.done(who, &format!("adjust {id} of {}: {adjustment:?}", application.user));
        }
        Ok(public_view(report))
    }

    /// Forgets an application that has ended, with its logs and its owner's unused staged files.
    pub(crate) async fn purge(&self, who: &Identity, id: ApplicationId, term: &LeaderTerm) -> Result<()> {
        let application = self.access.authorize(who, id, Permission::Modify)?;
        let has_ended = application.reports().borrow().finished_at.is_some();
        ensure!(has_ended, "{id} has not ended; wait for it, or use `nmhost app kill` first");
        self.audit.done(who, &format!("purge {id} of {}", application.user));
        self.dispatcher.handle_event(Event::Forget(id));
        self.dispatcher.durable().await?;
        application.logs.remove().await;
        self.dir.remove_staged(&term.staging, move |user, _| user == application.user).await
    }

    pub async fn kill(&self, who: &Identity, id: ApplicationId) -> Result<(ApplicationReport, bool)> {
        let application = self.access.authorize(who, id, Permission::Modify)?;
        let undecided = application.reports().borrow().exit.is_none();
        if undecided && application.user != who.name {
            self.audit.done(who, &format!("kill {id} of {}", application.user));
        }
        let exit = Exit::new(Cause::Killed, format!("it was killed by {who}"));
        self.dispatcher.handle_event(Event::End(id, exit));
        application.cancel_waits();
        // A user may be allowed to kill an application but not to view it.
        Ok((public_view(application.finished().await?), undecided))
    }
}
