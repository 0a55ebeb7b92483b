//! An application's two files: its containers' output, and its master's event log.
//!
//! `ID.log` is [`HEADER`], then one frame for each `OutputChunk`. `ID.events` is the event log as it was written.

use std::fs::{self, File};
use std::io::{self, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nmhost_protocol::units::{GIB, Size};
use nmhost_protocol::{ApplicationId, wire};
use nmhost_scheduler::ApplicationReport;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncSeekExt, BufReader};
use tokio::sync::watch;

use crate::messages::{LogStream, OutputChunk, Update};
use crate::net::Writer;

/// It names the format's version.
const HEADER: &[u8] = b"nmhost log 1\n";
const MAX_BYTES: u64 = GIB;

pub struct Logs {
    output: LogFile,
    events: LogFile,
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
    pub fn new(dir: &Path, id: ApplicationId) -> Self {
        let file = |extension, header| LogFile {
            path: dir.join(format!("{id}.{extension}")),
            header,
            length: watch::Sender::new(0),
            growing: Mutex::new(true),
        };
        Self { output: file("log", HEADER), events: file("events", b"") }
    }

    pub fn writer(&self) -> LogWriter<'_> {
        LogWriter { logs: self, output: None, events: None }
    }

    pub fn remove(&self) {
        for file in [&self.output, &self.events] {
            // It may never have been made.
            let _ = fs::remove_file(&file.path);
        }
    }

    /// It blocks.
    pub fn read_events(&self) -> io::Result<Vec<u8>> {
        if *self.events.length.borrow() == 0 { Ok(Vec::new()) } else { fs::read(&self.events.path) }
    }

    /// Sends the output so far, or with `follow` until the application has finished, and then its report.
    pub async fn send(
        &self,
        mut reports: watch::Receiver<ApplicationReport>,
        follow: bool,
        foreground_only: bool,
        to: &mut Writer,
    ) -> Result<()> {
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
                    let mut frame = vec![0; file.read_u32_le().await? as usize];
                    file.read_exact(&mut frame).await?;
                    offset += 4 + frame.len() as u64;
                    let chunk: OutputChunk = wire::decode(&frame)?;
                    if chunk.foreground || !foreground_only {
                        to.reply(&Update::Output(chunk)).await?;
                    }
                }
            }
            if !follow || report.finished_at.is_some() {
                return to.reply(&Update::Report(Box::new(report))).await;
            }
            tokio::select! {
                changed = reports.changed() => changed?,
                changed = length.changed() => changed?,
                _ = to.0.stopped() => return Ok(()),
            }
        }
    }
}

impl LogWriter<'_> {
    pub fn append(&mut self, chunk: &OutputChunk) {
        if chunk.stream == LogStream::Events {
            return self.logs.events.append(&mut self.events, &chunk.bytes, true);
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
        file.append(&mut self.output, &frame, fits);
    }
}

impl LogFile {
    fn append(&self, open: &mut Option<File>, entry: &[u8], more_may_follow: bool) {
        let mut growing = self.growing.lock();
        if *growing {
            let written = self.write(open, entry);
            let written =
                written.inspect_err(|error| tracing::warn!("{} ends early: {error}", self.path.display()));
            *growing = more_may_follow && written.is_ok();
        }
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
