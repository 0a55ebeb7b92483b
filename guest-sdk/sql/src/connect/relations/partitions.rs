//! `repartition` and `coalesce`.
//!
//! Sizes decide how rows are divided among tasks, so these do nothing unless that can be seen: in `spark_partition_id`
//! and its like, for which the rows are shuffled here, or in the number of files, which a write looks for itself.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Int32Type};
use datafusion::sql::sqlparser::ast::{self, Expr as Sql, SelectItem};

use super::{Planner, origins};
use crate::analysis::Relation;
use crate::connect::expressions::{call, column};
use crate::connect::proto::expression::ExprType;
use crate::connect::{given, proto};
use crate::error::{Result, bail};
use crate::execution::{Execution, Fragment, Input};
use crate::expressions::{CastMode, Typed};
use crate::tables::InputTable;

/// As many as a shuffle may have sections.
pub const MAX_PARTITIONS: i32 = 4096;
const DEFAULT_PARTITIONS: i32 = 200;

fn checked(partitions: i32) -> Result<u32> {
    if !(1..=MAX_PARTITIONS).contains(&partitions) {
        bail!("INVALID_OPTIONS", "there may be 1 to {MAX_PARTITIONS} partitions, and not {partitions}");
    }
    Ok(partitions as u32)
}

impl<'p> Planner<'p> {
    /// Runs the input, and gives its columns as `divide` divides them.
    fn divided(
        &self,
        input: &Relation,
        rows: Relation,
        divide: impl FnOnce(&Execution, Fragment) -> Result<Input>,
    ) -> Result<Relation> {
        let spark = self.spark();
        let parts = spark.logged("repartition", || {
            spark.run(|execution| divide(execution, execution.prepare(&rows.plan)?))
        })?;
        let own = parts.projected(Some(&Vec::from_iter(0..input.visible().count())))?;
        Ok(origins::inherit_by_place(
            Relation::scan("partitions", Arc::new(InputTable(own)))?,
            &input.columns,
        ))
    }

    /// Sends each row to the partition that its last column names.
    fn routed(&self, input: &Relation, rows: Relation, partitions: u32) -> Result<Relation> {
        let route = |batch: &RecordBatch| {
            let ids = batch.column(batch.num_columns() - 1).as_primitive::<Int32Type>();
            Ok(ids.iter().map(|id| id.unwrap_or(0) as u32).collect())
        };
        self.divided(input, rows, |execution, all| {
            Ok(execution.shuffle(&all, "repartition", partitions, Arc::new(route))?.by_section())
        })
    }

    /// Runs of neighbouring rows, as a range has them.
    pub(super) fn in_runs(&self, input: Relation, partitions: Option<i32>) -> Result<Relation> {
        let Some(partitions) = partitions.filter(|_| self.shows_partitions).map(checked).transpose()? else {
            return Ok(input);
        };
        let text = format!(
            "SELECT *, int((row_number() OVER (ORDER BY 1) * {partitions}L - 1) DIV count(*) OVER ()) FROM t"
        );
        self.routed(&input, self.query(&text, &input, &[])?, partitions)
    }

    pub(super) fn repartition(&self, repartition: &'p proto::Repartition) -> Result<Relation> {
        let input = self.passing(&repartition.input)?;
        if !self.shows_partitions {
            return Ok(input);
        }
        let partitions = checked(repartition.num_partitions)?;
        self.divided(&input, input.renewed()?, |execution, all| match repartition.shuffle() {
            true => execution.deal(&all, partitions),
            false => Ok(execution.store(&all)?.by_map(partitions as usize)),
        })
    }

    pub(super) fn repartition_by(&self, repartition: &'p proto::RepartitionByExpression) -> Result<Relation> {
        let (input, binder) = (self.passing(&repartition.input)?, &self.analyzer.binder);
        let (mut translator, keys) = (self.translator(&input), &repartition.partition_exprs);
        let partitions = repartition.num_partitions.unwrap_or(DEFAULT_PARTITIONS);
        let count = Typed::literal(partitions);
        let id = match keys.first().and_then(|key| key.expr_type.as_ref()) {
            Some(ExprType::SortOrder(_)) => {
                let order = |key: &proto::Expression| match &key.expr_type {
                    Some(ExprType::SortOrder(order)) => translator.sort_key(order),
                    _ => bail!("INVALID_OPTIONS", "either all the keys have an order, or none"),
                };
                let order_by = keys.iter().map(order).collect::<Result<_>>()?;
                let over = ast::WindowSpec {
                    window_name: None,
                    partition_by: Vec::new(),
                    order_by,
                    window_frame: None,
                };
                // Equal keys have one rank, and so one partition.
                let rank = Sql::Function(ast::Function {
                    over: Some(ast::WindowType::WindowSpec(over)),
                    ..call("rank", [], false)
                });
                let items = input.visible().map(column).chain([rank]).map(SelectItem::UnnamedExpr).collect();
                let ranked = translator.analyzer.select_items(input.clone(), items, Vec::new())?;
                let last = format!("c{}", input.visible().count());
                let text =
                    format!("SELECT * EXCEPT ({last}), int(({last} - 1L) * :v0 DIV count(*) OVER ()) FROM t");
                let rows = self.query(&text, &ranked, &[count])?;
                return if self.shows_partitions {
                    self.routed(&input, rows, checked(partitions)?)
                } else {
                    Ok(input)
                };
            }
            Some(ExprType::DirectShufflePartitionId(id)) => binder.cast(
                translator.resolve(given(&id.child, "id")?, "repartitionById")?,
                &DataType::Int32,
                CastMode::Ansi,
            )?,
            _ => binder.call(
                "hash",
                keys.iter().map(|key| translator.resolve(key, "repartition")).collect::<Result<Vec<_>>>()?,
            )?,
        };
        let rows =
            input.clone().project([input.values(), vec![binder.call("pmod", [id, count])?]].concat())?;
        if self.shows_partitions { self.routed(&input, rows, checked(partitions)?) } else { Ok(input) }
    }
}
