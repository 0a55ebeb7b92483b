//! Gathers the event log, to write it in batches, and keeps it bounded.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use nmhost_protocol::events::{self, Event, Record};
use nmhost_protocol::wire;

use crate::messages::LaunchId;
use crate::sys;

/// Past this, successful tasks are only counted.
const DETAILED_BYTES: usize = 2 << 20;
/// A failure's text is cut to this. The driver gets all of it.
const MAX_TEXT: usize = 16 << 10;
/// A task that has run this long is logged as running.
const LASTING: Duration = Duration::from_millis(500);

/// An attempt that has a core.
pub struct Running {
    pub launch: LaunchId,
    pub since: Duration,
    pub stage: u32,
    pub partition: u32,
    pub attempt: u32,
    pub executor: u32,
}

pub struct Log {
    /// When the master's clock read zero.
    epoch: Duration,
    frames: Vec<u8>,
    written: usize,
    /// For each running stage, how many tasks have succeeded, and how many of those the log shows.
    succeeded: BTreeMap<u32, (u32, u32)>,
    /// By stage and partition, the latest launch that the log shows as running.
    running: BTreeMap<(u32, u32), LaunchId>,
}

impl Log {
    pub fn start() -> Self {
        let epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut log = Self {
            epoch,
            frames: Vec::new(),
            written: 0,
            succeeded: BTreeMap::new(),
            running: BTreeMap::new(),
        };
        log.add(Duration::ZERO, Event::LogStarted { version: events::VERSION });
        log
    }

    pub fn add(&mut self, now: Duration, mut event: Event) {
        match &mut event {
            Event::TaskEnded(events::Task { stage, partition, failure: None, .. }) => {
                let shows_as_running = self.running.remove(&(*stage, *partition)).is_some();
                let (succeeded, shown) = self.succeeded.entry(*stage).or_default();
                *succeeded += 1;
                if self.written + self.frames.len() > DETAILED_BYTES && !shows_as_running {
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
            self.running.retain(|(other, _), _| *other != stage);
        }
        self.append(now, event);
    }

    /// Gives whether some are too young to be shown, so that it is worth another look.
    pub fn show_running(&mut self, now: Duration, attempts: impl Iterator<Item = Running>) -> bool {
        let mut some_are_young = false;
        for Running { launch, since, stage, partition, attempt, executor } in attempts {
            if self.written + self.frames.len() > DETAILED_BYTES {
                return false;
            }
            let age = now.saturating_sub(since);
            some_are_young |= age < LASTING;
            if age >= LASTING && self.running.get(&(stage, partition)).is_none_or(|shown| *shown < launch) {
                self.running.insert((stage, partition), launch);
                let run_micros = age.as_micros() as u64;
                self.append(now, Event::TaskRunning { stage, partition, attempt, executor, run_micros });
            }
        }
        some_are_young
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

#[cfg(test)]
mod tests {
    use super::*;

    fn take(log: &mut Log) -> Vec<Event> {
        let frames = std::mem::take(&mut log.frames);
        let mut rest = &frames[..];
        let frames = std::iter::from_fn(|| wire::take_frame(&mut rest));
        frames.map(|frame| wire::decode::<Record>(frame).unwrap().event).collect()
    }

    #[test]
    fn a_task_that_lasts_is_shown_once_and_then_its_end_is_shown_too() {
        let (mut log, since) = (Log::start(), Duration::ZERO);
        let (stage, partition, attempt, executor) = (1, 2, 0, 3);
        let running = || [Running { launch: LaunchId(0), since, stage, partition, attempt, executor }];
        take(&mut log);
        let again =
            [LASTING / 2, LASTING, LASTING * 2].map(|now| log.show_running(now, running().into_iter()));
        assert_eq!(again, [true, false, false]);
        assert_eq!(
            take(&mut log),
            [Event::TaskRunning { stage, partition, attempt, executor, run_micros: 500_000 }]
        );

        log.written = DETAILED_BYTES + 1;
        let task =
            events::Task { stage, partition, attempt, executor, failure: None, metrics: Default::default() };
        log.add(LASTING, Event::TaskEnded(events::Task { partition: 9, ..task.clone() }));
        log.add(LASTING, Event::TaskEnded(task.clone()));
        assert_eq!(take(&mut log), [Event::TaskEnded(task)]);
    }
}
