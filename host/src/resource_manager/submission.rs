//! A submitter's stream: checks, uploads, admission, and then for as long as it waits, news and output.

use std::sync::Arc;

use anyhow::Result;
use nmhost_protocol::{Cause, Exit};
use nmhost_scheduler::{Event, Person, Refusal, Room, Scheduler};
use tokio::sync::mpsc;

use super::ResourceManager;
use super::access::{Denied, attach_rules};
use super::application::{Application, Belongings};
use crate::cache::{self, Lease};
use crate::guest::shorten;
use crate::limits::LimitOption;
use crate::messages::{ApplicationSpec, OutputChunk, SubmitStep, Update};
use crate::net::{Reader, Writer};
use crate::trust::Identity;

const LIVE_CHUNKS: usize = 16;

impl ResourceManager {
    pub(super) fn room_for(&self, who: &Identity, queue: &str, label: Option<&str>) -> Result<Room> {
        let person = self.person(who);
        Ok(self.read(|scheduler| scheduler.room(&queue_for(&person, queue, scheduler)?, label))?)
    }

    /// Writes the queue and the folders' rules into the spec, and gives the label of its nodes.
    fn check(&self, who: &Identity, spec: &mut ApplicationSpec) -> Result<String> {
        self.throttle
            .count_submission(who, self.read(|scheduler| scheduler.policy().submissions_per_second))?;
        spec.check().map_err(|error| Denied(format!("{error:#}")))?;
        LimitOption::in_settings(&spec.settings)?;
        let person = self.person(who);
        self.read(|scheduler| {
            spec.submission.queue = queue_for(&person, &spec.submission.queue, scheduler)?;
            scheduler.admissible(&who.name, &spec.submission)?;
            attach_rules(&mut spec.folders, &person, scheduler.policy());
            Ok(scheduler.label_of(&spec.submission)?.into())
        })
    }

    pub(super) async fn serve_submitter(
        &self,
        who: &Identity,
        mut spec: ApplicationSpec,
        shares_folders: bool,
        writer: &mut Writer,
        reader: &mut Reader,
    ) -> Result<()> {
        let label = self.check(who, &mut spec)?;
        if !spec.folders.is_empty() && !spec.local {
            let submitter = shares_folders.then_some((&mut *writer, &mut *reader));
            self.check_folders(&spec.folders, &label, submitter).await?;
        }
        let staged =
            self.stage(&who.name, &spec, writer, reader).await.inspect_err(|_| self.trim_staging())?;
        let (attached, (live, output)) = (spec.attached, mpsc::channel(LIVE_CHUNKS));
        let belongings = Belongings { spec: Arc::new(spec), secret: rand::random(), staged };
        let application = self.admit(who, belongings, attached.then_some(live))?;
        if !attached {
            return writer.reply(&SubmitStep::Accepted(application.id)).await;
        }
        let end = tokio::select! {
            end = relay(&application, output, writer) => end,
            end = self.hear_submitter(&application, reader) => end,
        };
        let left = Exit::new(
            Cause::Killed,
            "the command that submitted it has gone; use --detach to leave one running",
        );
        self.handle_event(Event::End(application.id, left));
        end
    }

    async fn stage(
        &self,
        user: &str,
        spec: &ApplicationSpec,
        writer: &mut Writer,
        reader: &mut Reader,
    ) -> Result<Vec<Lease>> {
        let mut staged = Vec::new();
        for resource in spec.all_resources() {
            let (writer, reader) = (&mut *writer, &mut *reader);
            let upload = |path: std::path::PathBuf| async move {
                writer.reply(&SubmitStep::Upload(resource.hash)).await?;
                cache::receive(&mut reader.0, resource, &path).await
            };
            staged.push(self.staging.get((user.into(), resource.hash), upload).await?);
        }
        Ok(staged)
    }

    /// Ends when the submitter has gone.
    async fn hear_submitter(&self, application: &Application, reader: &mut Reader) -> Result<()> {
        while let Some(mut exit) = reader.next().await? {
            shorten(&mut exit);
            self.handle_event(Event::End(application.id, exit));
        }
        Ok(())
    }
}

/// An empty name leaves the choice to the cluster.
fn queue_for(person: &Person, name: &str, scheduler: &Scheduler) -> Result<String, Refusal> {
    Ok(scheduler.policy().queue_for(person, Some(name).filter(|name| !name.is_empty()))?.name.clone())
}

async fn relay(
    application: &Application,
    mut output: mpsc::Receiver<OutputChunk>,
    to: &mut Writer,
) -> Result<()> {
    to.reply(&SubmitStep::Accepted(application.id)).await?;
    let mut reports = application.reports();
    reports.mark_changed();
    loop {
        tokio::select! {
            Some(chunk) = output.recv() => to.reply(&Update::Output(chunk)).await?,
            changed = reports.changed() => {
                changed?;
                let report = Box::new(reports.borrow_and_update().clone());
                let finished = report.finished_at.is_some();
                while finished && let Ok(chunk) = output.try_recv() {
                    to.reply(&Update::Output(chunk)).await?;
                }
                to.reply(&Update::Report(report)).await?;
                if finished {
                    return Ok(());
                }
            }
        }
    }
}
