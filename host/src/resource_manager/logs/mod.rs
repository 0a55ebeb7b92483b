//! An application's two files: its containers' output, and its master's event log.
//!
//! `ID.log` is [`HEADER`], then one frame for each `OutputChunk`. `ID.events` is the event log as it was written.

mod keeping;

use std::fs::File;
use std::io::{self, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use nmhost_protocol::units::{GIB, Size};
use nmhost_protocol::{ApplicationId, ContainerId, wire};
use nmhost_scheduler::{ApplicationReport, Time};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncSeekExt, BufReader};
use tokio::sync::{OnceCell, watch};

use super::Extent;
use super::shelf::Shelf;
use crate::messages::{LogStream, OutputChunk, Seen, Stamp, Update};
use crate::net::Writer;

/// It names the format's version.
const HEADER: &[u8] = b"nmhost log 1\n";
const MAX_BYTES: u64 = GIB;
/// While the shelf fails, so much is kept for it.
const MAX_UNSHELVED: usize = 64 << 20;

pub struct Logs {
    output: LogFile,
    events: LogFile,
    id: ApplicationId,
    /// When this leader's term started.
    term: Time,
    shelf: Option<Shelf>,
    restored: OnceCell<()>,
    intake: Mutex<Intake>,
    /// How many this term has put on the shelf.
    stretches: tokio::sync::Mutex<u64>,
    /// How much longer a disk or a store that fails is waited for.
    patience: tokio::sync::Mutex<Duration>,
}

#[derive(Default)]
struct Intake {
    seen: Seen,
    has_grown: bool,
    /// Whether some output could not be kept, which every reader is then told.
    has_gap: bool,
    unshelved: Vec<u8>,
}

struct LogFile {
    path: PathBuf,
    header: &'static [u8],
    /// Up to here the file has whole entries.
    length: watch::Sender<u64>,
    /// Locked while writing. `false` once the file is full, or its disk is.
    growing: Mutex<bool>,
}

/// Has the files open for one node's stream.
pub struct LogWriter<'a> {
    logs: &'a Logs,
    output: Option<File>,
    events: Option<File>,
}

impl Logs {
    fn new(dir: &Path, id: ApplicationId, term: Time, shelf: Option<Shelf>) -> Self {
        let file = |extension, header| LogFile {
            path: dir.join(format!("{id}.{extension}")),
            header,
            length: watch::Sender::new(0),
            growing: Mutex::new(true),
        };
        let (output, events) = (file("log", HEADER), file("events", b""));
        let restored = OnceCell::new_with((id.cluster == term).then_some(()));
        Self {
            output,
            events,
            id,
            term,
            shelf,
            restored,
            intake: Mutex::default(),
            stretches: Default::default(),
            patience: keeping::PATIENCE.into(),
        }
    }

    /// A log that cannot be restored must not keep output from the submitter, so this does not fail.
    pub async fn writer(&self) -> LogWriter<'_> {
        if !self.restored.initialized()
            && let Err(error) = self.patiently(|| self.restore()).await
        {
            tracing::warn!("{error:#}");
        }
        LogWriter::of(self)
    }

    /// Of the output, and of the events. Only once the log has been restored.
    pub fn extents(&self) -> [Extent; 2] {
        [&self.output, &self.events].map(|file| Extent {
            path: file.path.clone(),
            bytes: file.header.len() as u64..*file.length.borrow(),
        })
    }

    /// Up to `most` bytes of the event log. It blocks.
    pub fn read_events_from(&self, offset: u64, most: usize) -> io::Result<Vec<u8>> {
        self.restore_now()?;
        let mut bytes = vec![0; self.events.length.borrow().saturating_sub(offset).min(most as u64) as usize];
        if !bytes.is_empty() {
            File::open(&self.events.path)?.read_exact_at(&mut bytes, offset)?;
        }
        Ok(bytes)
    }

    /// Comes before any reading of the files. It blocks.
    fn restore_now(&self) -> io::Result<()> {
        if self.restored.initialized() {
            return Ok(());
        }
        let restored =
            tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(self.restore()));
        restored.map_err(|error| io::Error::other(format!("{error:#}")))
    }

    /// Sends the output so far, or with `follow` until the application has finished, and then its report.
    pub async fn send(
        &self,
        reports: watch::Receiver<ApplicationReport>,
        follow: bool,
        foreground_only: bool,
        to: &mut Writer,
    ) -> Result<()> {
        self.relay(reports, follow, foreground_only, false, to).await
    }

    /// Follows what a submitter would see: the foreground's output, and every report.
    pub async fn send_with_news(
        &self,
        reports: watch::Receiver<ApplicationReport>,
        to: &mut Writer,
    ) -> Result<()> {
        self.relay(reports, true, true, true, to).await
    }

    async fn relay(
        &self,
        mut reports: watch::Receiver<ApplicationReport>,
        follow: bool,
        foreground_only: bool,
        with_news: bool,
        to: &mut Writer,
    ) -> Result<()> {
        self.restore().await?;
        let mut told = None;
        let (mut length, mut offset) = (self.output.length.subscribe(), HEADER.len() as u64);
        loop {
            // All output comes before the last report, so the report is looked at first.
            let report = reports.borrow_and_update().clone();
            let end = *length.borrow_and_update();
            if offset < end {
                let mut file = tokio::fs::File::open(&self.output.path).await?;
                file.seek(SeekFrom::Start(offset)).await?;
                let mut file = BufReader::with_capacity(256 << 10, file);
                while offset < end {
                    let size = file.read_u32_le().await?;
                    offset += 4 + u64::from(size);
                    ensure!(offset <= end, "the log of {} is damaged", self.id);
                    let mut frame = vec![0; size as usize];
                    file.read_exact(&mut frame).await?;
                    let chunk: OutputChunk = wire::decode(&frame)?;
                    if chunk.foreground || !foreground_only {
                        to.reply(&Update::Output(chunk)).await?;
                    }
                }
            }
            if !follow || report.finished_at.is_some() {
                if self.intake.lock().has_gap {
                    to.reply(&Update::Output(gap_notice(&report))).await?;
                }
                return to.reply(&Update::Report(Box::new(report))).await;
            }
            if with_news && told.as_ref() != Some(&report) {
                to.reply(&Update::Report(Box::new(told.insert(report).clone()))).await?;
            }
            tokio::select! {
                changed = reports.changed() => changed?,
                changed = length.changed() => changed?,
                _ = to.0.stopped() => return Ok(()),
            }
        }
    }
}

fn gap_notice(report: &ApplicationReport) -> OutputChunk {
    let text =
        "[nmhost could not keep all of this output, since the ResourceManager's disk or store failed]\n";
    OutputChunk {
        container: ContainerId { attempt: report.attempt, epoch: 0, number: 1 },
        stream: LogStream::Stderr,
        foreground: true,
        bytes: text.as_bytes().to_vec().into(),
        stamp: Stamp(0, 1),
    }
}

impl<'a> LogWriter<'a> {
    fn of(logs: &'a Logs) -> Self {
        Self { logs, output: None, events: None }
    }

    pub fn append(&mut self, chunk: &OutputChunk) {
        if self.logs.restored.initialized() {
            self.enter(chunk);
        } else {
            self.logs.intake.lock().has_gap = true;
        }
    }

    /// Skips a chunk that it has had before.
    fn enter(&mut self, chunk: &OutputChunk) {
        let mut intake = self.logs.intake.lock();
        if !intake.seen.is_new(chunk) {
            return;
        }
        intake.has_grown = true;
        let file = if chunk.stream == LogStream::Events { &self.logs.events } else { &self.logs.output };
        if self.logs.shelf.as_ref().is_some_and(Shelf::is_shared)
            && *file.growing.lock()
            && intake.unshelved.len() < MAX_UNSHELVED
        {
            wire::encode_frame(chunk, &mut intake.unshelved);
        }
        if chunk.stream == LogStream::Events {
            self.logs.events.append(&mut self.events, &chunk.bytes, true);
            return;
        }
        let (file, mut frame) = (&self.logs.output, Vec::new());
        let fits = *file.length.borrow() + chunk.bytes.len() as u64 <= MAX_BYTES;
        if fits {
            wire::encode_frame(chunk, &mut frame);
        } else {
            let mark = format!("\n[nmhost keeps {} of an application's log, and no more]\n", Size(MAX_BYTES));
            let mark = OutputChunk { stream: LogStream::Stderr, bytes: mark.into_bytes().into(), ..*chunk };
            wire::encode_frame(&mark, &mut frame);
        }
        intake.has_gap |= !file.append(&mut self.output, &frame, fits);
    }
}

impl LogFile {
    /// Gives `false` if a write has failed.
    fn append(&self, open: &mut Option<File>, entry: &[u8], more_may_follow: bool) -> bool {
        let mut growing = self.growing.lock();
        if !*growing {
            return true;
        }
        let written = self.write(open, entry);
        let written =
            written.inspect_err(|error| tracing::warn!("{} ends early: {error}", self.path.display()));
        *growing = more_may_follow && written.is_ok();
        written.is_ok()
    }

    fn write(&self, open: &mut Option<File>, entry: &[u8]) -> io::Result<()> {
        let file = match open {
            Some(file) => file,
            None => open.insert(File::options().write(true).create(true).truncate(false).open(&self.path)?),
        };
        let mut offset = *self.length.borrow();
        if offset == 0 {
            file.write_all_at(self.header, 0)?;
            offset = self.header.len() as u64;
        }
        file.write_all_at(entry, offset)?;
        self.length.send_replace(offset + entry.len() as u64);
        Ok(())
    }
}
