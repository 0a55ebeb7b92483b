//! What people ask of an application while it runs: how far it is, to change it, and to stop one of its containers.

use anyhow::{Context, Result};
use nmhost_protocol::{ApplicationId, ContainerId};
use nmhost_scheduler::{ApplicationReport, ContainerState};

use super::ResourceManager;
use super::access::Right;
use crate::messages::{Amendment, NodeCommand, Progress};
use crate::trust::Identity;

impl ResourceManager {
    pub(super) async fn progress(
        &self,
        who: &Identity,
        id: ApplicationId,
        events_from: u64,
    ) -> Result<Progress> {
        let application = self.open_to(who, id, Right::View)?;
        let report = self.read(|scheduler| scheduler.application(id)).context("it has been forgotten")?;
        let read = move || application.logs.read_events_from(events_from, Progress::MAX_EVENT_BYTES);
        Ok(Progress { report, events: tokio::task::spawn_blocking(read).await??.into() })
    }

    pub async fn amend(&self, who: &Identity, amendment: Amendment) -> Result<ApplicationReport> {
        self.term().context("this ResourceManager no longer leads")?.recovered.cancelled().await;
        let Amendment { application: id, queue, priority, lifetime } = amendment;
        let moved = queue.map(|queue| self.move_to(who, id, &queue)).transpose()?;
        let ranked = priority.map(|priority| self.set_priority(who, id, priority)).transpose()?;
        let timed = lifetime.map(|left| self.set_lifetime(who, id, left)).transpose()?;
        self.durable().await?;
        timed.or(ranked).or(moved).context("nothing was to be changed")
    }

    /// Gives whether it was running. Its node reports its end, as of any other.
    pub(super) fn stop_container(&self, who: &Identity, id: ContainerId) -> Result<bool> {
        let application = self.open_to(who, id.attempt.application, Right::Modify)?;
        let containers = self.read(|scheduler| scheduler.containers(application.id));
        let container = containers.iter().find(|container| container.id == id);
        let container = container
            .with_context(|| format!("{id} does not run; see `nmhost container list {}`", application.id))?;
        if container.state != ContainerState::Running {
            return Ok(false);
        }
        if application.user != who.name {
            self.audit.done(who, &format!("kill {id} of {}", application.user));
        }
        let mut state = self.state.lock();
        state.command(&container.node, NodeCommand::Stop { container: id, by: Some(who.to_string()) });
        self.carry_out(&mut state);
        Ok(true)
    }
}
