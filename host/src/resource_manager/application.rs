//! What the ResourceManager keeps for an application, beside the scheduler's facts.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use nmhost_protocol::ApplicationId;
use nmhost_scheduler::{ApplicationReport, ApplicationState};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::access::Guests;
use super::logs::Logs;
use crate::cache::Lease;
use crate::messages::{ApplicationSpec, Audience, Description, OutputChunk};
use crate::net::Reader;
use crate::secrets;

/// Of each kind in a [`Description`], and of the bytes of each.
const DESCRIBED: usize = 256;

/// Leads to a submitter that waits. It is short, so that a slow reader slows the writer.
pub type Live = mpsc::Sender<OutputChunk>;

/// Kept only until the application has finished.
pub struct Belongings {
    pub spec: Arc<ApplicationSpec>,
    pub secret: [u8; 32],
    /// One for each of the spec's resources.
    pub staged: Vec<Lease>,
}

pub struct Application {
    pub id: ApplicationId,
    pub user: String,
    pub queue: String,
    pub guests: Guests,
    pub description: Arc<Description>,
    pub logs: Logs,
    report: watch::Sender<ApplicationReport>,
    live: Option<Live>,
    /// A kill does not wait for a submitter that has stopped reading.
    killed: CancellationToken,
}

impl Application {
    pub fn new(
        report: ApplicationReport,
        spec: &ApplicationSpec,
        log_dir: &Path,
        live: Option<Live>,
    ) -> Self {
        let (id, user, queue) = (report.id, report.user.clone(), report.queue.clone());
        let (guests, description) = (Guests::of(&spec.settings), Arc::new(describe(spec)));
        let (logs, killed) = (Logs::new(log_dir, id), CancellationToken::new());
        Self { id, user, queue, guests, description, logs, report: watch::Sender::new(report), live, killed }
    }

    pub fn update(&self, report: ApplicationReport) {
        if report.state == ApplicationState::Killed {
            self.hurry();
        }
        self.report.send_replace(report);
    }

    pub fn hurry(&self) {
        self.killed.cancel();
    }

    pub fn reports(&self) -> watch::Receiver<ApplicationReport> {
        self.report.subscribe()
    }

    pub async fn finished(&self) -> Result<ApplicationReport> {
        Ok(self.reports().wait_for(|report| report.finished_at.is_some()).await?.clone())
    }

    /// Takes what one node's containers write.
    pub async fn take_output(&self, from: &mut Reader) -> Result<()> {
        let mut log = self.logs.writer();
        while let Some((audience, chunk)) = from.next::<(Audience, OutputChunk)>().await? {
            if audience != Audience::Submitter {
                log.append(&chunk);
            }
            if let Some(live) = self.live.as_ref().filter(|_| audience != Audience::Log) {
                tokio::select! {
                    biased;
                    _ = live.send(chunk) => {}
                    () = self.killed.cancelled() => {}
                }
            }
        }
        Ok(())
    }
}

fn describe(spec: &ApplicationSpec) -> Description {
    let brief = |text: &str| match text.len() {
        ..=DESCRIBED => text.to_owned(),
        _ => format!("{}...", &text[..text.floor_char_boundary(DESCRIBED)]),
    };
    let pair = |name: &str, value: &str| (brief(name), brief(secrets::value(name, value)));
    Description {
        module: spec.module.name.clone(),
        args: secrets::arguments(&spec.args[..spec.args.len().min(DESCRIBED)])
            .iter()
            .map(|arg| brief(arg))
            .collect(),
        env: spec.env.iter().take(DESCRIBED).map(|(name, value)| pair(name, value)).collect(),
        settings: spec.settings.0.iter().take(DESCRIBED).map(|(name, value)| pair(name, value)).collect(),
        folders: spec.folders.iter().map(|folder| brief(&folder.to_string())).collect(),
    }
}
