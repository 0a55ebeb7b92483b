//! The submitter's stream: it answers the ResourceManager's requests, and then receives output and reports.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nmhost_node_manager::guest::{MasterConnector, SessionChannel};
use nmhost_protocol::{ApplicationId, Cause, Exit};
use nmhost_rpc::messages::{
    ChunkDeduplicator, ContentHash, FromSubmitter, MasterKind, RmRequest, Stdin, SubmitStep, Update,
};
use nmhost_rpc::net::{ConnectionPool, FrameWriter};
use nmhost_runtime::Runtime;
use nmhost_scheduler::ApplicationReport;
use nmhost_storage::{Exports, answer_probe};
use tokio::io::{AsyncReadExt, BufReader};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::deliveries::Deliveries;
use super::driver::Driver;
use super::following::{self, RmStream};
use super::package::Content;
use super::status_lines::StatusLines;
use super::stdin::stream_stdin;
use super::{Client, Console, Package};

/// How long the cluster has to confirm a kill after Ctrl-C. Disconnecting ends the application too.
const KILL_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) type Reports = watch::Receiver<Option<ApplicationReport>>;

/// An application that the ResourceManager has accepted, which the submitter can wait for.
pub struct Submitted {
    pub id: ApplicationId,
    /// Whether an earlier submit with the same key started it.
    pub was_found: bool,
    token: u64,
    connections: Arc<ConnectionPool>,
    is_local: bool,
    driver: Option<Driver>,
    stdin: Stdin,
    stream: RmStream,
    deliveries: Arc<Deliveries>,
}

impl Client {
    /// Submits an application. `runtime` is called only if the driver is to run in this process.
    pub async fn submit(
        &self,
        package: &Package,
        runtime: impl FnOnce() -> Result<Runtime>,
    ) -> Result<Submitted> {
        let (spec, drives) = (&package.spec, package.spec.kind == MasterKind::ClientJob);
        let exports = Arc::new(if drives { Exports::of(spec)? } else { Exports::default() });
        let driver = drives.then(|| Driver::prepare(package, &exports, self, runtime()?)).transpose()?;
        let (connections, token) = (self.connections.clone(), rand::random());
        let submit = RmRequest::Submit { spec: Box::new(spec.clone()), shares_folders: drives, token };
        loop {
            let mut stream = RmStream::open(&connections, &submit).await?;
            match negotiate(package, &exports, &mut stream).await {
                Ok((id, was_found)) => {
                    return Ok(Submitted {
                        id,
                        was_found,
                        is_local: spec.local,
                        token,
                        connections,
                        driver,
                        stdin: spec.stdin,
                        stream,
                        deliveries: package.deliveries.clone(),
                    });
                }
                // Retry. The next leader can tell from the token whether the submission was already accepted.
                Err(_) if stream.is_disconnected() => {}
                Err(error) => return Err(error),
            }
        }
    }
}

async fn negotiate(
    package: &Package,
    exports: &Arc<Exports>,
    stream: &mut RmStream,
) -> Result<(ApplicationId, bool)> {
    let RmStream { writer, reader, .. } = stream;
    loop {
        match reader.reply().await? {
            SubmitStep::Probe(probe) => {
                let exports = exports.clone();
                writer
                    .send(&tokio::task::spawn_blocking(move || answer_probe(&exports, &probe)).await?)
                    .await?;
            }
            SubmitStep::Upload(hash) => {
                if let Err(error) = upload(package, hash, writer).await {
                    let _ = writer.0.finish();
                    // The cluster's refusal explains more than the write error that it causes.
                    return Err(reader.reply::<SubmitStep>().await.err().unwrap_or(error));
                }
            }
            SubmitStep::Accepted(id) => return Ok((id, false)),
            SubmitStep::Found(id) => return Ok((id, true)),
        }
    }
}

async fn upload(package: &Package, hash: ContentHash, to: &mut FrameWriter) -> Result<()> {
    match package.find(hash).context("the cluster asked for a file that was not submitted")? {
        (_, Content::Memory(bytes)) => to.send_bytes(bytes.clone()).await,
        (resource, Content::File(path)) => upload_file(path, resource.bytes, to).await,
        (_, Content::Pack(files)) => {
            for (path, bytes) in files {
                upload_file(path, *bytes, to).await?;
            }
            Ok(())
        }
    }
}

async fn upload_file(path: &Path, bytes: u64, to: &mut FrameWriter) -> Result<()> {
    let file = tokio::fs::File::open(path).await?.take(bytes);
    let sent =
        tokio::io::copy_buf(&mut BufReader::with_capacity(bytes.clamp(1, 1 << 20) as usize, file), &mut to.0)
            .await?;
    anyhow::ensure!(sent == bytes, "{} has shrunk meanwhile; submit again", path.display());
    Ok(())
}

impl Submitted {
    /// Offers the driver a session, if it is to run here.
    pub fn offer_session(&mut self) -> Option<SessionChannel> {
        let (channel, offer) = SessionChannel::new();
        self.driver.as_mut().filter(|_| !self.was_found)?.session = Some(offer);
        Some(channel)
    }

    /// Runs the driver, if it is to run here, and shows the output until the application has finished.
    pub async fn wait(self, console: &Arc<Console>, interrupt: &CancellationToken) -> Result<Exit> {
        let Self { id, was_found, is_local, token, connections, driver, stdin, mut stream, deliveries } =
            self;
        let interrupted = || Exit::new(Cause::Killed, "it was interrupted");
        if was_found {
            let waited = interrupt.run_until_cancelled(following::wait(connections, id, true, console)).await;
            return waited.unwrap_or_else(|| Ok(interrupted()));
        }
        let ((latest, reports), (ending, ended)) = (watch::channel(None), watch::channel(None));
        let follow = async {
            let mut handler = UpdateHandler {
                console,
                deliveries: &deliveries,
                interrupt,
                latest,
                ended,
                status_lines: StatusLines::new(is_local),
                seen: ChunkDeduplicator::default(),
            };
            loop {
                match handler.handle_updates(&mut stream).await {
                    Err(_) if stream.is_disconnected() => {}
                    exit => return exit,
                }
                console.say(&format!(
                    "lost the ResourceManager; {id} goes on, and this command waits for the next"
                ));
                stream = RmStream::open(&connections, &RmRequest::Attend { application: id, token }).await?;
            }
        };
        let drive = async {
            match driver {
                Some(driver) => driver.run(reports, console).await,
                None if stdin == Stdin::Streamed => {
                    stream_stdin(MasterConnector::new(connections.clone(), reports, None)).await
                }
                None => std::future::pending().await,
            }
        };
        let end_it = async {
            ending.send_replace(Some(interrupt.run_until_cancelled(drive).await.unwrap_or_else(interrupted)));
            interrupt.cancelled().await;
            tokio::time::sleep(KILL_TIMEOUT).await;
            interrupted()
        };
        let exit = tokio::select! {
            exit = follow => exit.with_context(|| format!("the cluster lost {id}"))?,
            exit = end_it => exit,
        };
        Ok(deliveries.finish(exit))
    }
}

/// Handles output and reports, and holds the submitter's state across a change of ResourceManager.
struct UpdateHandler<'a> {
    console: &'a Console,
    deliveries: &'a Deliveries,
    interrupt: &'a CancellationToken,
    latest: watch::Sender<Option<ApplicationReport>>,
    /// How this command wants the application to end.
    ended: watch::Receiver<Option<Exit>>,
    status_lines: StatusLines,
    seen: ChunkDeduplicator,
}

impl UpdateHandler<'_> {
    async fn handle_updates(&mut self, RmStream { writer, reader, .. }: &mut RmStream) -> Result<Exit> {
        let (receipts, mut owed) = mpsc::unbounded_channel();
        let mut ended = self.ended.clone();
        ended.mark_changed();
        let speak = async {
            loop {
                let message = tokio::select! {
                    Ok(()) = ended.changed() => ended.borrow_and_update().clone().map(FromSubmitter::End),
                    receipt = owed.recv() => receipt,
                };
                if let Some(message) = message {
                    // If this write fails, the next read fails too and reports it.
                    let _ = writer.send(&message).await;
                }
            }
        };
        let listen = async {
            loop {
                match reader.reply().await? {
                    Update::Output(chunk) if self.seen.is_new(&chunk) && !self.deliveries.take(&chunk) => {
                        self.interrupt.run_until_cancelled(self.console.show(chunk)).await;
                    }
                    Update::Output(_) => {}
                    Update::Checkpoint => drop(receipts.send(FromSubmitter::Received)),
                    Update::Report(report) => {
                        self.status_lines.of(&report).iter().for_each(|line| self.console.say(line));
                        if report.finished_at.is_some() {
                            return report.exit.ok_or_else(|| anyhow!("it has no outcome"));
                        }
                        self.latest.send_replace(Some(*report));
                    }
                }
            }
        };
        tokio::select! {
            exit = listen => exit,
            never = speak => never,
        }
    }
}
