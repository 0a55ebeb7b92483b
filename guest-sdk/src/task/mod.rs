//! One task, from the inside: a fork of the driver that computes one partition of one stage.
//!
//! A fork runs nothing else, so its state is a thread local and is not passed through every operator. A task that
//! cannot go on [fails](fail) on the spot, which is why no iterator here yields errors.

mod context;
pub mod hash_keys;
pub mod memory;
pub mod origin;
pub mod rngs;
pub mod scope;
pub mod stack;

use std::cell::RefCell;
use std::io::Write;
use std::time::Instant;

use nmhost_protocol::abi::{BlockId, Call, ErrorKind, HostError, MAX_MESSAGE};
use nmhost_protocol::events::TaskMetrics;
use nmhost_protocol::units::Size;
use nmhost_protocol::{BlockList, wire};

pub use self::context::TaskContext;
use crate::accumulator::TaskAccumulators;
use crate::messages::{
    ExecutorProperties, RddId, StagePartitions, TaskDescription, TaskFailure, TaskOutput, TaskReport,
};
use crate::sys;

/// An error's text is cut to this, since it may hold a whole data set.
const MAX_TEXT: usize = 16 << 10;

thread_local! {
    static TASK: RefCell<Option<Task>> = const { RefCell::new(None) };
}

pub struct Task {
    pub description: TaskDescription,
    pub properties: ExecutorProperties,
    pub metrics: TaskMetrics,
    /// Blocks that are dropped when the task ends.
    pub spills: Vec<BlockId>,
    pub accumulators: TaskAccumulators,
    /// The heap bytes in use before any operator ran. They vary from one attempt to the next.
    baseline: usize,
    rngs: rngs::TaskRngs,
}

/// `compute` runs the task's stage on its partition.
pub fn run(compute: impl FnOnce(RddId, u32) -> TaskOutput) {
    let started = Instant::now();
    crate::fork::forget_driver();
    let input = sys::fork_input().unwrap_or_else(fail_on);
    let mut description = &input[..];
    let properties = wire::take_frame(&mut description).and_then(|frame| wire::decode(frame).ok());
    let (properties, description) =
        properties.zip(wire::decode::<TaskDescription>(description).ok()).expect("a task has an order");
    let (stage, partition) = (description.stage, description.partition);
    let (metrics, spills, accumulators, rngs) = Default::default();
    TASK.set(Some(Task { description, properties, metrics, spills, accumulators, baseline: 0, rngs }));

    let output = compute(stage, partition);
    let Task { mut metrics, spills, accumulators, .. } = TASK.take().expect("it was set above");
    if !spills.is_empty() {
        sys::drop_blocks(spills).unwrap_or_else(fail_on);
    }
    let _ = std::io::stdout().flush();
    metrics.run_micros = started.elapsed().as_micros() as u64;
    let report = wire::encode(&Ok::<_, TaskFailure>(TaskReport {
        output,
        metrics,
        updates: accumulators.into_updates(),
    }));
    let limit = MAX_MESSAGE / 2;
    if report.len() > limit {
        let (size, limit) = (Size(report.len() as u64), Size(limit as u64));
        fail(TaskFailure::Fatal(format!(
            "a task added {size} to accumulators, and may add {limit}; use collect instead"
        )));
    }
    sys::fork_output(report).unwrap_or_else(fail_on);
}

/// From here on, the heap bytes that are allocated count as the operators'.
pub fn set_heap_baseline() {
    with(|task| task.baseline = crate::heap::live_bytes());
}

pub fn is_running() -> bool {
    TASK.try_with(|task| task.borrow().is_some()).unwrap_or(false)
}

/// `action` must not run the user's code.
#[inline]
pub fn with<R>(action: impl FnOnce(&mut Task) -> R) -> R {
    TASK.with_borrow_mut(|task| action(task.as_mut().expect("only a task computes partitions")))
}

/// The blocks that the master has given this task for a stage, if it is to read that stage.
#[inline(never)]
pub fn input(source: StagePartitions) -> Option<BlockList> {
    with(|Task { description: TaskDescription { inputs, .. }, .. }| {
        Some(inputs[inputs.binary_search_by_key(&source, |(source, _)| *source).ok()?].1.clone())
    })
}

#[cold]
pub fn fail(mut failure: TaskFailure) -> ! {
    if let TaskFailure::Error(text) | TaskFailure::Fatal(text) = &mut failure {
        text.truncate(text.floor_char_boundary(MAX_TEXT));
    }
    let _ = std::io::stdout().flush();
    let _ = sys::call(Call::Abandon(wire::encode(&Err::<TaskReport, _>(&failure)).into()));
    panic!("{failure:?}")
}

/// Fails the task with a host error. Its type suits `unwrap_or_else`.
#[cold]
pub fn fail_on<T>(HostError { kind, message, block }: HostError) -> T {
    let is_input = |block: &BlockId| {
        with(|task| task.description.inputs.iter().any(|(_, blocks)| blocks.ids().any(|own| own == *block)))
    };
    fail(match (kind, block.filter(is_input)) {
        (_, Some(block)) => TaskFailure::Fetch { block, whole_node: kind == ErrorKind::NodeLost, message },
        (ErrorKind::Invalid | ErrorKind::Denied | ErrorKind::AlreadyExists | ErrorKind::Changed, _) => {
            TaskFailure::Fatal(message)
        }
        _ => TaskFailure::Error(message),
    })
}

/// Fails the task with no retry, since every attempt would fail alike. Its type suits `unwrap_or_else`.
#[cold]
pub fn fail_fatally<T>(error: impl std::fmt::Display) -> T {
    fail(TaskFailure::Fatal(error.to_string()))
}

/// Like [`fail_fatally`], for an error in the current item.
#[cold]
pub fn fail_on_item<T>(error: impl std::fmt::Display) -> T {
    fail_fatally(format_args!("{error}{}", origin::explain()))
}
