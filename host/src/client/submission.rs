//! The submitter's stream: it answers the ResourceManager's questions, and then hears how things go.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nmhost_protocol::{ApplicationId, Cause, Exit};
use nmhost_runtime::Runtime;
use nmhost_scheduler::ApplicationReport;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::driver::Driver;
use super::news::News;
use super::package::Source;
use super::{Client, Console, Package};
use crate::messages::{ContentHash, MasterKind, RmRequest, SubmitStep, Update};
use crate::net::{Reader, Writer};
use crate::storage::{Exports, answer_probe};

/// After Ctrl-C, the cluster has this long to confirm. Leaving ends the application too.
const LONGEST_GOODBYE: Duration = Duration::from_secs(3);

pub(super) type Reports = watch::Receiver<Option<ApplicationReport>>;

pub struct Submitted {
    pub id: ApplicationId,
    driver: Option<Driver>,
    writer: Writer,
    reader: Reader,
}

impl Client {
    /// `runtime` is asked for if the driver is to run here.
    pub async fn submit(
        &self,
        package: &Package,
        runtime: impl FnOnce() -> Result<Runtime>,
    ) -> Result<Submitted> {
        let (spec, drives) = (&package.spec, package.spec.kind == MasterKind::ClientJob);
        let exports = Arc::new(if drives { Exports::of(spec)? } else { Exports::default() });
        let driver =
            drives.then(|| Driver::prepare(package, &exports, self.peers.clone(), runtime()?)).transpose()?;
        let submit = RmRequest::Submit { spec: Box::new(spec.clone()), shares_folders: drives };
        let (mut writer, mut reader) = self.request(&submit).await?;
        loop {
            match reader.reply().await? {
                SubmitStep::Probe(probe) => {
                    let exports = exports.clone();
                    writer
                        .send(&tokio::task::spawn_blocking(move || answer_probe(&exports, &probe)).await?)
                        .await?;
                }
                SubmitStep::Upload(hash) => {
                    if let Err(error) = upload(package, hash, &mut writer).await {
                        drop(writer);
                        // The cluster's refusal says more than the failed write that it causes.
                        return Err(reader.reply::<SubmitStep>().await.err().unwrap_or(error));
                    }
                }
                SubmitStep::Accepted(id) => return Ok(Submitted { id, driver, writer, reader }),
            }
        }
    }
}

async fn upload(package: &Package, hash: ContentHash, to: &mut Writer) -> Result<()> {
    match package.find(hash).context("the cluster asked for a file that was not submitted")? {
        (_, Source::Memory(bytes)) => to.send_bytes(bytes.clone()).await,
        (resource, Source::File(path)) => {
            let file = tokio::fs::File::open(path).await?.take(resource.bytes);
            let sent = tokio::io::copy_buf(&mut BufReader::with_capacity(1 << 20, file), &mut to.0).await?;
            anyhow::ensure!(sent == resource.bytes, "{} has shrunk meanwhile; submit again", path.display());
            Ok(())
        }
    }
}

impl Submitted {
    /// Runs the driver, if it is to run here, and shows the output until the application has finished.
    pub async fn attend(self, console: &Arc<Console>, interrupt: &CancellationToken) -> Result<Exit> {
        let Self { id, driver, mut writer, mut reader } = self;
        let (latest, reports) = watch::channel(None::<ApplicationReport>);
        let follow = async {
            let mut news = News::default();
            loop {
                let report = match reader.reply().await.with_context(|| format!("the cluster lost {id}"))? {
                    Update::Output(chunk) => {
                        interrupt.run_until_cancelled(console.show(chunk)).await;
                        continue;
                    }
                    Update::Report(report) => *report,
                };
                news.of(&report).iter().for_each(|line| console.say(line));
                if report.finished_at.is_some() {
                    return report.exit.ok_or_else(|| anyhow!("{id} has no outcome"));
                }
                latest.send_replace(Some(report));
            }
        };
        let drive = async {
            match driver {
                Some(driver) => driver.run(reports, console).await,
                None => std::future::pending().await,
            }
        };
        let end_it = async {
            let interrupted = || Exit::new(Cause::Killed, "it was interrupted");
            let exit = interrupt.run_until_cancelled(drive).await.unwrap_or_else(interrupted);
            // If this fails, so does the reading.
            let _ = writer.send(&exit).await;
            interrupt.cancelled().await;
            tokio::time::sleep(LONGEST_GOODBYE).await;
            interrupted()
        };
        tokio::select! {
            exit = follow => exit,
            exit = end_it => Ok(exit),
        }
    }
}
