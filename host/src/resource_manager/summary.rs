//! Sums up an event log. A tenant wrote it, so every list and text that comes from it is bounded.

use std::collections::{BTreeMap, VecDeque};

use nmhost_protocol::events::{Event, MAX_RECORD, Record, TaskMetrics};
use nmhost_protocol::wire;

use crate::messages::{ExecutorSummary, JobSummary, WorkSummary};

const MAX_EXECUTORS: usize = 10_000;
const MAX_JOBS: usize = 1000;
const MAX_TEXT: usize = 1000;

pub fn summarize(mut log: &[u8]) -> WorkSummary {
    let mut summary = WorkSummary::default();
    let (mut executors, mut jobs) = (BTreeMap::new(), VecDeque::<JobSummary>::new());
    while let Some(frame) = wire::take_frame(&mut log).filter(|frame| frame.len() <= MAX_RECORD) {
        let Ok(Record { at, event }) = wire::decode(frame) else { continue };
        match event {
            Event::ExecutorAdded { executor: id, container, node, resources }
                if executors.len() < MAX_EXECUTORS && node.as_str().len() <= MAX_TEXT =>
            {
                let totals = TaskMetrics::default();
                let added = ExecutorSummary {
                    id,
                    container,
                    node,
                    resources,
                    tasks: 0,
                    failed_tasks: 0,
                    totals,
                    removed: None,
                };
                executors.insert(id, added);
            }
            Event::ExecutorRemoved { executor, reason } => {
                executors.entry(executor).and_modify(|executor| executor.removed = Some(brief(reason)));
            }
            Event::TaskEnded(task) => {
                executors.entry(task.executor).and_modify(|executor| {
                    executor.tasks += 1;
                    executor.failed_tasks += u64::from(task.failure.is_some());
                    executor.totals += task.metrics;
                });
            }
            Event::JobStarted { job: id, name, snapshot } => {
                summary.job_count += 1;
                if jobs.len() == MAX_JOBS {
                    jobs.pop_front();
                }
                let name = brief(name);
                jobs.push_back(JobSummary {
                    id,
                    name,
                    snapshot,
                    started_micros: at,
                    ended_micros: None,
                    failure: None,
                });
            }
            Event::JobEnded { job: id, failure } => {
                if let Ok(place) = jobs.binary_search_by_key(&id, |job| job.id) {
                    (jobs[place].ended_micros, jobs[place].failure) = (Some(at), failure.map(brief));
                }
            }
            Event::StageStarted { .. } => summary.stage_count += 1,
            Event::StageEnded { totals, .. } => summary.totals += totals,
            _ => {}
        }
    }
    WorkSummary { executors: executors.into_values().collect(), jobs: jobs.into(), ..summary }
}

fn brief(text: String) -> String {
    text[..text.floor_char_boundary(MAX_TEXT)].into()
}
