//! Runs DataFusion's plans as stages of the SDK's scheduler.
//!
//! DataFusion plans a query for one partition. [`distribute`] walks that plan from its leaves, and makes each operator
//! part of a [`Fragment`], which is a stage that is still growing. Where an operator needs other rows than its task has,
//! the fragment is run into a [shuffle], and the sizes that result decide how the plan goes on.
//!
//! A task runs a whole plan of one partition. So no operator has state that other partitions should have shared.

mod bloom;
mod distinct;
mod distribute;
mod estimate;
mod fragment;
pub mod frames;
mod input;
mod join;
mod join_filter;
mod limits;
mod memory;
mod meters;
mod shuffle;
mod sort;
mod spill;
mod stage;
mod task;
mod window;

use std::cell::RefCell;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{Optimizer, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;
use nmhost_protocol::events::QueryStage;
use nmhost_protocol::units::MIB;
use nmhost_sdk::{SparkContext, engine};

pub use self::fragment::Fragment;
pub use self::input::{Batches, Input};
pub use self::shuffle::Shuffled;
use self::stage::StageReport;
use crate::error::Result;
use crate::settings::Settings;

pub type Plan = Arc<dyn ExecutionPlan>;

/// The rows in a batch.
pub const BATCH_ROWS: usize = 8192;
/// The most tasks that read one input, and the most sections in a shuffle.
const MAX_TASKS: f64 = 100_000.0;
const MAX_SECTIONS: f64 = 4096.0;

/// How much work one task is given.
#[derive(Clone, Copy, Debug)]
pub struct Sizing {
    pub cores: usize,
    pub task_memory: u64,
    task_bytes: Option<u64>,
}

impl Sizing {
    pub fn new(sc: &SparkContext, settings: &Settings) -> Self {
        let task_memory = engine::configured_task_memory(sc).min(2 << 30);
        Self { cores: sc.default_parallelism(), task_memory, task_bytes: settings.task_bytes }
    }

    /// How many tasks read an input. A scan holds little, and each task builds the broadcast sides of its joins anew, so
    /// there are few.
    pub fn scan_tasks(&self, bytes: f64) -> usize {
        let Some(each) = self.task_bytes else {
            let busy = (bytes / MIB as f64).min(2.0 * self.cores as f64) as usize;
            let bounded = (bytes / (256 * MIB) as f64).min(MAX_TASKS) as usize;
            return if bounded > busy { bounded.next_multiple_of(self.cores) } else { busy.max(1) };
        };
        (bytes / each as f64).clamp(1.0, (bytes / MIB as f64).clamp(7.0, MAX_TASKS)) as usize
    }

    /// How many bytes of a shuffle one task reads.
    fn reduce_bytes(&self, total: f64) -> f64 {
        let most = (self.task_memory / 16).min(16 * MIB) as f64;
        self.task_bytes
            .map_or((total / (2 * self.cores) as f64).max(MIB as f64).min(most), |bytes| bytes as f64)
    }

    /// How many sections a shuffle has. Small ones are merged afterwards, so too many cost little.
    fn sections(&self, bytes: f64) -> u32 {
        let most = if self.task_bytes.is_some() {
            (bytes / MIB as f64).clamp(5.0, MAX_SECTIONS)
        } else {
            MAX_SECTIONS
        };
        (bytes / self.reduce_bytes(bytes)).ceil().max(2.0 * self.cores as f64).min(most) as u32
    }
}

/// DataFusion's optimiser and planner, with none of its catalog, formats or functions.
pub fn planner() -> SessionState {
    let mut config = SessionConfig::new().with_target_partitions(1).with_batch_size(BATCH_ROWS);
    let options = config.options_mut();
    options.catalog.create_default_catalog_and_schema = false;
    options.execution.planning_concurrency = 1;
    options.execution.enable_ansi_mode = true;
    options.execution.skip_physical_aggregate_schema_check = true;
    options.execution.sort_spill_reservation_bytes = MIB as usize;
    options.optimizer.enable_round_robin_repartition = false;
    // By its key, so that the options beneath it follow.
    options
        .set("datafusion.optimizer.enable_dynamic_filter_pushdown", "false")
        .expect("DataFusion has the key");
    let mut rules = Optimizer::new().rules;
    let own: [Arc<dyn OptimizerRule + Send + Sync>; 2] =
        [Arc::new(limits::PushDownLimitWherePure::default()), Arc::new(distinct::GroupByDistinctValues)];
    for own in own {
        *rules.iter_mut().find(|rule| rule.name() == own.name()).expect("it replaces one") = own.clone();
    }
    SessionStateBuilder::new()
        .with_config(config)
        .with_optimizer_rules(rules)
        .with_physical_optimizer_rules(vec![Arc::new(fragment::MeetRequirements)])
        .build()
}

/// One statement's run: its settings, and the stages that it has made.
pub struct Execution {
    sc: SparkContext,
    planner: Arc<SessionState>,
    settings: Arc<Settings>,
    pub sizing: Sizing,
    /// Starts the names of its stages.
    name: String,
    /// How many stages the statement had before these.
    earlier_stages: usize,
    /// For `EXPLAIN`: no stage runs, and estimates stand in for sizes.
    pub only_plans: bool,
    stages: RefCell<Vec<StageReport>>,
}

impl Execution {
    pub fn new(
        sc: &SparkContext,
        planner: &Arc<SessionState>,
        settings: &Arc<Settings>,
        name: String,
        earlier_stages: usize,
        only_plans: bool,
    ) -> Self {
        Self {
            sizing: Sizing::new(sc, settings),
            sc: sc.clone(),
            planner: planner.clone(),
            settings: settings.clone(),
            name,
            earlier_stages,
            only_plans,
            stages: RefCell::default(),
        }
    }

    /// Optimises a plan, and runs all its stages but the last.
    pub fn prepare(&self, plan: &LogicalPlan) -> Result<Fragment> {
        let optimized = crate::expressions::guard_fallible(self.planner.optimize(plan)?)?;
        let physical = DefaultPhysicalPlanner::default();
        let mut planning = physical.create_physical_plan(&optimized, &*self.planner);
        // Planning waits for nothing. It may run jobs, whose forks must not find themselves inside an executor.
        let physical = loop {
            if let Poll::Ready(plan) = planning.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                break plan?;
            }
        };
        if self.settings.is_single_task { Fragment::whole(&physical) } else { self.distribute(&physical) }
    }

    /// Runs a fragment, and gives its rows to `take` in order until that returns false. Only a few tasks' rows are
    /// stored at a time. If `take` is likely to stop early, the first tasks run alone.
    pub fn fetch(
        &self,
        fragment: &Fragment,
        may_stop: bool,
        take: &mut dyn FnMut(RecordBatch) -> Result<bool>,
    ) -> Result<()> {
        let frames = self.stage(fragment, "result", |_, batches| frames::of_batches(batches))?;
        let (schema, tasks, mut failure) = (fragment.schema(), fragment.tasks() as u32, Ok(()));
        let most = 8 * self.sizing.cores as u32;
        let (mut start, mut count) = (0, if may_stop { 1 } else { most });
        while start < tasks && !self.only_plans {
            let mut take = |frame: &[u8]| {
                frames::decode(frame, &schema).and_then(&mut *take).map_err(|error| failure = Err(error))
                    == Ok(true)
            };
            if !engine::fetch_frames(&frames, start..tasks.min(start + count), &mut take)? {
                break;
            }
            (start, count) = (start + count, most.min(4 * count));
        }
        failure
    }

    /// Runs a fragment only for what its operators report.
    pub fn discard(&self, fragment: &Fragment) -> Result<()> {
        let nothing = self.stage(fragment, "result", |_, batches| {
            batches.filter_map(|batch| batch.err()).map(engine::fail::<()>)
        })?;
        Ok(if self.only_plans { Ok(()) } else { nothing.count().map(drop) }?)
    }

    /// The stages so far, with what their operators did.
    pub fn report(&self) -> Vec<QueryStage> {
        self.stages.borrow().iter().map(StageReport::finish).collect()
    }
}
