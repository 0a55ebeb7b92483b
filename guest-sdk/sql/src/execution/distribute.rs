//! Where each operator needs its rows. Only the operators named here are divided among tasks.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::fragment::row_bytes;
use super::input::InputExec;
use super::{Execution, Fragment, Input, Plan, frames};
use crate::error::{Result, bail};

/// The most rows, and bytes, of a `LIMIT` that the driver gathers itself. It can then stop after the first tasks.
const MAX_DRIVER_ROWS: usize = 10_000;
const MAX_DRIVER_BYTES: usize = 8 << 20;
/// The share of rows that a filter is taken to keep.
const SELECTIVITY: f64 = 0.5;

impl Execution {
    pub(super) fn distribute(&self, plan: &Plan) -> Result<Fragment> {
        let input = || self.distribute(plan.children()[0]);
        if let Some(InputExec { input, .. }) = plan.downcast_ref() {
            Ok(Fragment::of(input.clone()))
        } else if plan.is::<CoalescePartitionsExec>()
            || plan.downcast_ref().is_some_and(SortExec::preserve_partitioning)
        {
            // These were added for the operator above, which gets them again if its tasks need them.
            input()
        } else if plan.is::<ProjectionExec>() {
            input()?.then(plan)
        } else if plan.downcast_ref::<FilterExec>().is_some() && plan.fetch().is_none() {
            Ok(input()?.then(plan)?.scaled(SELECTIVITY))
        } else if plan.is::<UnnestExec>() {
            Ok(input()?.then(plan)?.scaled(4.0))
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            self.aggregate(plan, aggregate)
        } else if let Some(window) = plan.downcast_ref::<WindowAggExec>() {
            self.window(plan, window.window_expr())
        } else if let Some(window) = plan.downcast_ref::<BoundedWindowAggExec>() {
            self.window(plan, window.window_expr())
        } else if let Some(sort) = plan.downcast_ref::<SortExec>() {
            self.sort(input()?, sort)
        } else if let Some(limit) = plan.downcast_ref::<GlobalLimitExec>() {
            self.limit(input()?, limit.skip(), limit.fetch())
        } else if plan.is::<UnionExec>() {
            let mut all = input()?;
            plan.children()[1..]
                .iter()
                .try_for_each(|next| self.distribute(next).map(|next| all.append(next)))?;
            Ok(all)
        } else if plan.is::<HashJoinExec>() || plan.is::<NestedLoopJoinExec>() || plan.is::<CrossJoinExec>() {
            self.join(plan)
        } else if let Some(subqueries) = plan.downcast_ref::<ScalarSubqueryExec>() {
            for subquery in subqueries.subqueries() {
                subqueries.results().set(subquery.index, self.scalar(&subquery.plan)?)?;
            }
            input()
        } else {
            Fragment::whole(plan)
        }
    }

    fn aggregate(&self, plan: &Plan, aggregate: &AggregateExec) -> Result<Fragment> {
        let keys = aggregate.group_expr().input_exprs();
        match aggregate.mode() {
            AggregateMode::Partial => {
                let partial = self.distribute(aggregate.input())?.then(plan)?;
                let one_row_each = partial.tasks() as f64 * row_bytes(&plan.schema());
                Ok(if keys.is_empty() { Fragment { bytes: one_row_each, ..partial } } else { partial })
            }
            AggregateMode::Final => self.cluster(self.distribute(aggregate.input())?, keys)?.then(plan),
            _ => Fragment::whole(plan),
        }
    }

    pub(super) fn limit(&self, input: Fragment, skip: usize, fetch: Option<usize>) -> Result<Fragment> {
        let (mut input, wanted) = (input, fetch.map(|fetch| fetch.saturating_add(skip)));
        if let Some(wanted) = wanted.filter(|_| input.tasks() > 1) {
            input = input.map(|plan| Ok(Arc::new(LocalLimitExec::new(plan, wanted))))?;
            if let Some(batches) = self.first_rows(&input, wanted)? {
                input = Fragment::of(Input::of_batches(batches[0].schema(), batches));
            }
        }
        let limited =
            self.gather(input)?.map(|plan| Ok(Arc::new(GlobalLimitExec::new(plan, skip, fetch))))?;
        let most = fetch.map_or(f64::MAX, |fetch| fetch as f64 * row_bytes(&limited.schema()));
        Ok(Fragment { bytes: limited.bytes.min(most), ..limited })
    }

    /// At least `wanted` rows if there are so many, in one batch or more, or `None` if they are too much for the driver.
    fn first_rows(&self, input: &Fragment, wanted: usize) -> Result<Option<Vec<RecordBatch>>> {
        if wanted > MAX_DRIVER_ROWS || self.only_plans {
            return Ok(None);
        }
        let (mut batches, mut rows, mut bytes) = (vec![RecordBatch::new_empty(input.schema())], 0, 0);
        self.fetch(input, true, &mut |batch| {
            (rows, bytes) = (rows + batch.num_rows(), bytes + frames::used_bytes(&batch));
            batches.push(batch);
            Ok(rows < wanted && bytes <= MAX_DRIVER_BYTES)
        })?;
        Ok((bytes <= MAX_DRIVER_BYTES).then_some(batches))
    }

    /// Runs a subquery that has one column. Later stages find its value in their snapshot.
    fn scalar(&self, plan: &Plan) -> Result<ScalarValue> {
        let at_most_two = self.distribute(plan)?.map(|plan| Ok(Arc::new(LocalLimitExec::new(plan, 2))))?;
        let mut value = None;
        self.fetch(&at_most_two, false, &mut |batch| {
            if value.is_some() || batch.num_rows() > 1 {
                bail!(
                    "SCALAR_SUBQUERY_TOO_MANY_ROWS",
                    "a subquery that is used as a value gave more than one row"
                );
            }
            value = Some(ScalarValue::try_from_array(batch.column(0), 0)?);
            Ok(true)
        })?;
        value.map_or_else(|| Ok(ScalarValue::try_new_null(plan.schema().field(0).data_type())?), Ok)
    }
}
