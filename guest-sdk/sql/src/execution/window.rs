//! Windows: each task has whole partitions of the window, and sorts them.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{Column, cast};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::windows::WindowExpr;

use super::{Execution, Fragment, Plan};
use crate::error::Result;
use crate::types::STRING;

impl Execution {
    pub(super) fn window(&self, plan: &Plan, windows: &[Arc<dyn WindowExpr>]) -> Result<Fragment> {
        // The operator's own method gives no keys in a plan for one partition.
        let is_shared =
            |key: &&PhysicalExprRef| windows.iter().all(|window| window.partition_by().contains(key));
        let keys = windows[0].partition_by().iter().filter(is_shared).cloned().collect();
        let input = self.cluster(self.distribute(plan.children()[0])?, keys)?;
        if input.bytes < (self.sizing.task_memory / 8) as f64 {
            return input.then(plan);
        }
        // The operator joins the rows that it keeps to each new batch. Views would hold on to all the text before them.
        let used = windows
            .iter()
            .map(|window| window.all_expressions())
            .flat_map(|it| [it.args, it.partition_by_exprs, it.order_by_exprs]);
        let used = Vec::from_iter(
            used.flatten().flat_map(|expr| collect_columns(&expr)).map(|column| column.index()),
        );
        let is_only_passed = |place: usize, schema: &Schema| {
            *schema.field(place).data_type() == STRING && !used.contains(&place)
        };
        let packed = input.map(|rows| with_type(rows, &DataType::Utf8, is_only_passed))?.then(plan)?;
        packed.map(|rows| {
            with_type(rows, &STRING, |place, schema| *schema.field(place).data_type() == DataType::Utf8)
        })
    }
}

/// Casts the chosen columns.
fn with_type(rows: Plan, to: &DataType, is_chosen: impl Fn(usize, &Schema) -> bool) -> Result<Plan> {
    let schema = rows.schema();
    let columns = schema.fields().iter().enumerate().map(|(place, field)| {
        let column: PhysicalExprRef = Arc::new(Column::new(field.name(), place));
        Ok((
            if is_chosen(place, &schema) { cast(column, &schema, to.clone())? } else { column },
            field.name().clone(),
        ))
    });
    Ok(Arc::new(ProjectionExec::try_new(columns.collect::<Result<Vec<_>>>()?, rows)?))
}
