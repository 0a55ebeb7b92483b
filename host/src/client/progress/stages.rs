//! How far the running jobs' stages are, from the event log. A tenant wrote that, so all is bounded.

use std::collections::BTreeMap;

use nmhost_protocol::events::{Event, MAX_RECORD, Record};
use nmhost_protocol::wire;

const MAX_STAGES: usize = 1000;
const MAX_NAME: usize = 200;

#[derive(Default)]
pub struct Stages {
    /// How much of the log has been given.
    pub offset: u64,
    unfinished_record: Vec<u8>,
    stages: BTreeMap<u32, Stage>,
}

#[derive(Debug, PartialEq)]
pub struct Stage {
    pub number: u32,
    pub name: String,
    pub tasks: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub ended: bool,
    job: u32,
}

impl Stages {
    /// Takes the log's next bytes, cut anywhere.
    pub fn read(&mut self, bytes: &[u8]) {
        self.offset += bytes.len() as u64;
        let mut buffer = std::mem::take(&mut self.unfinished_record);
        buffer.extend(bytes);
        let mut rest = &buffer[..];
        while let Some(frame) = wire::take_frame(&mut rest) {
            if let Ok(Record { event, .. }) = wire::decode(frame) {
                self.apply(event);
            }
        }
        if rest.len() <= MAX_RECORD {
            self.unfinished_record = rest.into();
        }
    }

    /// Those of the jobs that run, in the order in which they started.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Stage> {
        self.stages.values()
    }

    fn apply(&mut self, event: Event) {
        match event {
            // A new attempt.
            Event::LogStarted { .. } => self.stages.clear(),
            Event::JobEnded { job, .. } => self.stages.retain(|_, stage| stage.job != job),
            Event::StageStarted { job, stage: number, name, tasks, .. } => {
                let name = name[..name.floor_char_boundary(MAX_NAME)].into();
                self.stages.insert(
                    number,
                    Stage { number, name, tasks, succeeded: 0, failed: 0, ended: false, job },
                );
                if self.stages.len() > MAX_STAGES {
                    self.stages.pop_first();
                }
            }
            Event::TaskEnded(task) => self.change(task.stage, |stage| {
                let count = if task.failure.is_some() { &mut stage.failed } else { &mut stage.succeeded };
                *count = count.saturating_add(1);
            }),
            Event::StageProgressed { stage, succeeded } => {
                self.change(stage, |stage| stage.succeeded = succeeded)
            }
            Event::StageEnded { stage, .. } => self.change(stage, |stage| stage.ended = true),
            _ => {}
        }
    }

    fn change(&mut self, number: u32, change: impl FnOnce(&mut Stage)) {
        self.stages.entry(number).and_modify(|stage| {
            change(stage);
            stage.succeeded = stage.succeeded.min(stage.tasks);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log(events: impl IntoIterator<Item = Event>) -> Vec<u8> {
        let mut bytes = Vec::new();
        events.into_iter().for_each(|event| wire::encode_frame(&Record { at: 0, event }, &mut bytes));
        bytes
    }

    fn started(job: u32, stage: u32) -> Event {
        Event::StageStarted { job, stage, name: "map".into(), tasks: 4, parents: Vec::new() }
    }

    #[test]
    fn a_log_may_be_cut_anywhere() {
        let log = log([
            started(0, 0),
            started(1, 1),
            started(1, 2),
            Event::StageProgressed { stage: 1, succeeded: 3 },
            Event::StageProgressed { stage: 2, succeeded: 99 },
            Event::JobEnded { job: 0, failure: None },
        ]);
        for size in 1..=log.len() {
            let mut stages = Stages::default();
            log.chunks(size).for_each(|piece| stages.read(piece));
            assert_eq!(Vec::from_iter(stages.all().map(|it| (it.number, it.succeeded))), [(1, 3), (2, 4)]);
        }
    }

    #[test]
    fn no_log_makes_it_grow_without_bound() {
        let mut stages = Stages::default();
        stages.read(&log((0..5000).map(|stage| started(0, stage))));
        (0..5).for_each(|_| stages.read(&vec![0xff; MAX_RECORD / 2]));
        assert!(stages.all().count() == MAX_STAGES && stages.unfinished_record.len() <= MAX_RECORD);
    }
}
