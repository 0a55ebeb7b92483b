//! Moves an application to another queue, and changes its priority or its lifetime.

use anyhow::{Context, Result};
use nmhost_protocol::ApplicationId;
use nmhost_scheduler::{Adjustment, ApplicationReport, Time};

use super::ResourceManager;
use super::access::{Right, outside};
use crate::trust::Identity;

impl ResourceManager {
    pub(super) fn move_to(
        &self,
        who: &Identity,
        id: ApplicationId,
        queue: &str,
    ) -> Result<ApplicationReport> {
        self.adjust(who, id, Adjustment::Queue(queue.into()))
    }

    pub(super) fn set_priority(
        &self,
        who: &Identity,
        id: ApplicationId,
        priority: i32,
    ) -> Result<ApplicationReport> {
        self.adjust(who, id, Adjustment::Priority(priority))
    }

    /// `left` is in milliseconds.
    pub(super) fn set_lifetime(
        &self,
        who: &Identity,
        id: ApplicationId,
        left: Time,
    ) -> Result<ApplicationReport> {
        self.adjust(who, id, Adjustment::Lifetime(left))
    }

    /// An id that this person's next submission may ask for.
    pub fn reserve_id(&self, who: &Identity) -> ApplicationId {
        self.state.lock().scheduler.reserve_id(&who.name)
    }

    fn adjust(&self, who: &Identity, id: ApplicationId, adjustment: Adjustment) -> Result<ApplicationReport> {
        let (application, person) = (self.open_to(who, id, Right::Modify)?, self.person(who));
        let mut state = self.state.lock();
        if let Adjustment::Queue(name) = &adjustment {
            state.scheduler.policy().queue_for(&person, Some(name))?;
        }
        state.scheduler.adjust(self.clock.now(), id, adjustment.clone())?;
        self.carry_out(&mut state);
        let report = state.scheduler.application(id).context("it has been forgotten")?;
        drop(state);
        if application.user != who.name {
            self.audit.done(who, &format!("adjust {id} of {}: {adjustment:?}", application.user));
        }
        Ok(outside(report))
    }
}
