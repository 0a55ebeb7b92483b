//! Tests that run whole jobs on the in-process cluster, and their shared helpers.

mod bad_records;
mod csv;
mod files;
mod formats;
mod json;
mod limits;
#[cfg(unix)]
mod listing;
mod near_misses;
mod operators;
#[cfg(feature = "parquet")]
mod parquet;
mod partition_columns;
mod profiles;
mod quoting;
mod recovery;
mod sums;
#[cfg(feature = "parquet")]
mod tables;
mod two_passes;

use nmhost_protocol::events::{Event, Record, TaskMetrics};
use nmhost_protocol::wire;

use crate::SparkContext;
use crate::sys::native::faults;

fn context() -> SparkContext {
    with_memory("1g")
}

fn with_memory(memory: &str) -> SparkContext {
    SparkContext::in_process([("spark.executor.memory", memory)]).unwrap()
}

fn events() -> Vec<Event> {
    let log = faults::event_log();
    let mut rest = &log[..];
    std::iter::from_fn(|| wire::take_frame(&mut rest))
        .map(|frame| wire::decode::<Record>(frame).unwrap().event)
        .collect()
}

/// The task metrics, summed over all the stages so far.
fn totals() -> TaskMetrics {
    let mut all = TaskMetrics::default();
    for event in events() {
        if let Event::StageEnded { totals, .. } = event {
            all += totals;
        }
    }
    all
}

/// The names and task counts of the stages that `work` runs.
fn stages_of(work: impl FnOnce()) -> Vec<(String, u32)> {
    let before = events().len();
    work();
    let stages = events().into_iter().skip(before).filter_map(|event| match event {
        Event::StageStarted { name, tasks, .. } => Some((name.split(' ').next()?.to_owned(), tasks)),
        _ => None,
    });
    stages.collect()
}

#[track_caller]
fn assert_fails<T>(result: crate::Result<T>, expected: &[&str]) {
    let error = result.err().expect("it should fail").to_string();
    assert!(expected.iter().all(|part| error.contains(part)), "{expected:?} is not all in: {error}");
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    itertools::sorted(items).collect()
}
