//! Runs plans that DataFusion's own SQL has made. It lets tests compare our stages with one instance of DataFusion.

use std::sync::Arc;

pub use datafusion;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::logical_expr::LogicalPlan;

use crate::execution::{Batches, Input};
use crate::tables::InputTable;
use crate::{Result, SparkSession};

/// A table that has a task for each batch.
pub fn divided(schema: SchemaRef, batches: Vec<RecordBatch>) -> Arc<dyn TableProvider> {
    let (whole, tasks) = (Input::of_batches(schema, batches.clone()), batches.len());
    let open = move |task: usize| -> Batches { Box::new(std::iter::once(Ok(batches[task].clone()))) };
    Arc::new(InputTable(Input { tasks, open: Arc::new(open), ..whole }))
}

/// The rows of a plan that has been analyzed, in order.
pub fn run(spark: &SparkSession, plan: &LogicalPlan) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    let mut keep = |batch| {
        batches.push(batch);
        Ok(true)
    };
    spark.run(|execution| execution.fetch(&execution.prepare(plan)?, false, &mut keep)).map(|()| batches)
}
