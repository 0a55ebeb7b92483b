//! Runs a plan inside a task.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::prelude::SessionConfig;
use futures::StreamExt;
use nmhost_sdk::engine;

use super::memory::EqualShares;
use super::meters::Meters;
use super::spill::SpillBlocks;
use super::{Batches, Plan};
use crate::error::{Error, Result};

/// What a plan's inputs learn of their task.
pub struct RunningTask {
    /// Which of the inputs' tasks it is.
    pub number: usize,
    pub meters: Meters,
}

/// Numbers that are added up over a stage's tasks.
pub type Counts = Vec<u64>;

pub fn add_counts(mut sum: Counts, more: Counts) -> Counts {
    sum.resize(sum.len().max(more.len()), 0);
    sum.iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(more));
    sum
}

/// The batches of one task. After the last, `report` gets the rows and the nanoseconds of each operator.
pub fn run(
    plan: &Plan,
    task: usize,
    config: &SessionConfig,
    report: impl FnOnce(Counts) + 'static,
) -> Batches {
    start(plan, task, config, report).unwrap_or_else(engine::fail)
}

fn start(
    plan: &Plan,
    task: usize,
    config: &SessionConfig,
    report: impl FnOnce(Counts) + 'static,
) -> Result<Batches> {
    let pool = EqualShares::of_task(engine::task_memory());
    let disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Custom(Arc::new(SpillBlocks)));
    let environment =
        RuntimeEnvBuilder::new().with_memory_pool(Arc::new(pool)).with_disk_manager_builder(disk);
    // Natively, tasks are threads that share the driver's plan.
    let plan = reset_plan_states(plan.clone())?;
    let running = Arc::new(RunningTask { number: task, meters: Meters::new(plan.clone()) });
    let config = config.clone().with_extension(running.clone());
    let (scalar, higher_order, aggregate, window) = Default::default();
    let context = TaskContext::new(
        None,
        String::new(),
        config,
        scalar,
        higher_order,
        aggregate,
        window,
        environment.build_arc()?,
    );

    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("it has no drivers to start");
    let mut stream = runtime.block_on(async { plan.execute(0, Arc::new(context)) })?;
    let mut report = Some(report);
    Ok(Box::new(std::iter::from_fn(move || {
        report.as_ref()?;
        let batch = runtime.block_on(stream.next());
        match batch {
            Some(_) => running.meters.read_if_due(),
            None => report.take()?(running.meters.totals()),
        }
        Some(batch?.map_err(Error::from))
    })))
}
