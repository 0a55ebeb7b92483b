//! Answers users' questions about an application. `control` changes and kills one.

mod control;

use std::sync::Arc;

use anyhow::{Context, Result};
use nmhost_protocol::ApplicationId;
use nmhost_rpc::auth::Identity;
use nmhost_rpc::messages::{
    ApplicationStatus, LogChunk, Progress, SubmissionSummary, UsageGroup, UsageTotal,
};
use nmhost_scheduler::{ApplicationReport, ContainerReport, Time};

use crate::application::Permission;
use crate::history::History;
use crate::logs::FileRange;
use crate::security::{AccessControl, AuditLog};
use crate::state::Dispatcher;
use crate::state::usage::{self, UsageRecord};
use crate::state_dir::StateDir;

/// All that a user with view permission may see of an application.
pub struct ApplicationView {
    pub report: ApplicationReport,
    pub containers: Vec<ContainerReport>,
    pub has_unlisted_containers: bool,
    pub submitted: Arc<SubmissionSummary>,
    pub may_modify: bool,
    pub output: FileRange,
    /// The notices that mark the gaps at the end of the output.
    pub closing_notices: Vec<LogChunk>,
    pub events: FileRange,
    pub events_are_cut: bool,
}

/// Shows, changes and kills applications on behalf of users.
pub struct ApplicationService {
    pub access: Arc<AccessControl>,
    pub dispatcher: Arc<Dispatcher>,
    pub audit: Arc<AuditLog>,
    pub(crate) dir: Arc<StateDir>,
}

impl ApplicationService {
    pub async fn view(&self, who: &Identity, id: ApplicationId) -> Result<ApplicationView> {
        let application = self.access.authorize(who, id, Permission::View)?;
        application.logs.restore().await?;
        let (report, containers, has_unlisted_containers) = self
            .dispatcher
            .read(|it| (it.application(id), it.containers(id), it.has_unlisted_containers(id)));
        // All output comes before the last report, so the report is read before the log's length.
        let [output, events] = application.logs.extents();
        let report = report.context("it has been forgotten")?;
        Ok(ApplicationView {
            closing_notices: application.logs.closing_notices(&report),
            report,
            containers,
            has_unlisted_containers,
            submitted: application.description.clone(),
            may_modify: self.access.may_modify(who, id),
            output,
            events,
            events_are_cut: application.logs.events_are_cut(),
        })
    }

    pub async fn status(&self, who: &Identity, id: ApplicationId) -> Result<ApplicationStatus> {
        let ApplicationView { report, containers, submitted, events, .. } = self.view(who, id).await?;
        let work = tokio::task::spawn_blocking(move || {
            let mut history = History::without_tasks();
            history.catch_up(&events.path, events.bytes.end)?;
            std::io::Result::Ok(history.summary())
        });
        Ok(ApplicationStatus { report, containers, submitted, work: work.await?? })
    }

    /// Only the administrator sees other users' usage, since it shows their tags.
    pub fn usage(&self, who: &Identity, period: (Time, Time), by: UsageGroup) -> Vec<UsageTotal> {
        let only_user = (!self.access.identities.principal(who).is_admin).then_some(&*who.name);
        let (now, state) = (self.dispatcher.now(), self.dispatcher.lock());
        let remembered = Vec::from_iter(state.scheduler.applications().map(|it| UsageRecord::of(&it, now)));
        usage::totals(state.past_usage.records().chain(&remembered), only_user, period, by)
    }

    pub async fn progress(&self, who: &Identity, id: ApplicationId, events_from: u64) -> Result<Progress> {
        let application = self.access.authorize(who, id, Permission::View)?;
        let report =
            self.dispatcher.read(|scheduler| scheduler.application(id)).context("it has been forgotten")?;
        let read = move || application.logs.read_events_from(events_from, Progress::MAX_EVENT_BYTES);
        Ok(Progress { report, events: tokio::task::spawn_blocking(read).await??.into() })
    }
}
