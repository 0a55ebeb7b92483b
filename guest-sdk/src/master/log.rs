//! Gathers the event log, to write it in batches, and keeps it bounded.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use nmhost_protocol::events::{self, Event, Record};
use nmhost_protocol::wire;

use crate::sys;

/// Past this, successful tasks are only counted.
const DETAILED_BYTES: usize = 2 << 20;
/// A failure's text is cut to this. The driver gets all of it.
const MAX_TEXT: usize = 16 << 10;

pub struct Log {
    /// When the master's clock read zero.
    epoch: Duration,
    frames: Vec<u8>,
    written: usize,
    /// For each running stage, how many tasks have succeeded, and how many of those the log shows.
    succeeded: BTreeMap<u32, (u32, u32)>,
}

impl Log {
    pub fn start() -> Self {
        let epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut log = Self { epoch, frames: Vec::new(), written: 0, succeeded: BTreeMap::new() };
        log.add(Duration::ZERO, Event::LogStarted { version: events::VERSION });
        log
    }

    pub fn add(&mut self, now: Duration, mut event: Event) {
        match &mut event {
            Event::TaskEnded(events::Task { stage, failure: None, .. }) => {
                let (succeeded, shown) = self.succeeded.entry(*stage).or_default();
                *succeeded += 1;
                if self.written + self.frames.len() > DETAILED_BYTES {
                    return;
                }
                *shown += 1;
            }
            Event::TaskEnded(events::Task { failure: Some(text), .. })
            | Event::JobEnded { failure: Some(text), .. }
            | Event::StageEnded { failure: Some(text), .. } => {
                text.truncate(text.floor_char_boundary(MAX_TEXT))
            }
            _ => {}
        }
        if let Event::StageEnded { stage, .. } = event {
            self.show_progress(now);
            self.succeeded.remove(&stage);
        }
        self.append(now, event);
    }

    pub fn flush(&mut self, now: Duration) {
        self.show_progress(now);
        if !self.frames.is_empty() {
            self.written += self.frames.len();
            // A job goes on without its log.
            let _ = sys::record(std::mem::take(&mut self.frames));
        }
    }

    fn show_progress(&mut self, now: Duration) {
        let behind = self.succeeded.iter_mut().filter(|(_, (succeeded, shown))| shown < succeeded);
        let events = behind.map(|(&stage, (succeeded, shown))| {
            *shown = *succeeded;
            Event::StageProgressed { stage, succeeded: *succeeded }
        });
        for event in events.collect::<Vec<_>>() {
            self.append(now, event);
        }
    }

    fn append(&mut self, now: Duration, event: Event) {
        wire::encode_frame(&Record { at: (self.epoch + now).as_micros() as u64, event }, &mut self.frames);
    }
}
