//! The leaf of every task's plan: rows from files, from a shuffle, or from memory.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use nmhost_sdk::engine::StageInputs;

use super::Plan;
use super::task::RunningTask;
use crate::error::Result;

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>>>;

/// Rows that are divided among tasks.
#[derive(Clone)]
pub struct Input {
    pub name: &'static str,
    pub detail: String,
    pub schema: SchemaRef,
    pub tasks: usize,
    /// An estimate of the rows' size in memory.
    pub bytes: f64,
    /// The share of the rows that join filters are taken to keep. `bytes` counts only those.
    pub share: f64,
    pub needs: StageInputs,
    pub open: Arc<dyn Fn(usize) -> Batches + Send + Sync>,
}

impl Input {
    /// Rows that the driver holds, for one task.
    pub fn of_batches(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        Self {
            name: "LocalRows",
            detail: format!("rows={rows}"),
            schema,
            tasks: 1,
            bytes: batches.iter().map(RecordBatch::get_array_memory_size).sum::<usize>() as f64,
            share: 1.0,
            needs: StageInputs::default(),
            open: Arc::new(move |_| Box::new(batches.clone().into_iter().map(Ok))),
        }
    }

    /// An estimate.
    pub fn rows(&self) -> f64 {
        self.bytes / super::fragment::row_bytes(&self.schema)
    }

    /// All the rows, in order, for whichever task reads them.
    pub fn whole(self) -> Self {
        let (open, tasks) = (self.open, self.tasks);
        let open = move |_| -> Batches {
            let open = open.clone();
            Box::new((0..tasks).flat_map(move |task| open(task)))
        };
        Self { tasks: 1, open: Arc::new(open), ..self }
    }

    pub fn projected(self, columns: Option<&[usize]>) -> Result<Self> {
        let Some(columns) = columns.map(Arc::<[usize]>::from) else { return Ok(self) };
        let (open, schema) = (self.open, Arc::new(self.schema.project(&columns)?));
        let bytes =
            self.bytes * super::fragment::row_bytes(&schema) / super::fragment::row_bytes(&self.schema);
        let open = move |task| -> Batches {
            let columns = columns.clone();
            Box::new(open(task).map(move |batch| Ok(batch?.project(&columns)?)))
        };
        Ok(Self { schema, bytes, open: Arc::new(open), ..self })
    }

    pub fn into_plan(self) -> Plan {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(self.schema.clone()),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Arc::new(InputExec { input: self, properties: Arc::new(properties), metrics: Default::default() })
    }
}

pub struct InputExec {
    pub input: Input,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl fmt::Debug for InputExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for InputExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.input.name, self.input.detail)
    }
}

impl ExecutionPlan for InputExec {
    fn name(&self) -> &str {
        self.input.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> DataFusionResult<Plan> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> DataFusionResult<Plan> {
        let (input, properties) = (self.input.clone(), self.properties.clone());
        Ok(Arc::new(Self { input, properties, metrics: Default::default() }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        let task = context.session_config().get_extension::<RunningTask>().expect("plans run in tasks");
        let (open, metrics) = (self.input.open.clone(), BaselineMetrics::new(&self.metrics, 0));
        // It is opened when it is first read, so that a join's sides do not hold their buffers at once.
        let mut batches = SingleThreaded(None);
        let next = move || {
            task.meters.read_if_due();
            let started = Instant::now();
            let batch = batches.get().get_or_insert_with(|| open(task.number)).next();
            metrics.elapsed_compute().add_elapsed(started);
            Some(batch?.inspect(|batch| metrics.record_output(batch.num_rows())).map_err(Into::into))
        };
        let stream = futures::stream::iter(std::iter::from_fn(next).fuse());
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.input.schema.clone(), stream)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

/// DataFusion wants streams that can move between threads, and the SDK's readers cannot.
struct SingleThreaded<T>(T);

#[allow(unsafe_code)]
// SAFETY: a task runs its plan on a runtime of one thread, and drops that runtime on the same thread.
unsafe impl<T> Send for SingleThreaded<T> {}

impl<T> SingleThreaded<T> {
    fn get(&mut self) -> &mut T {
        &mut self.0
    }
}
