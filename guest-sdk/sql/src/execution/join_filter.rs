//! Gives the keys of a join's selective side to the scans beneath its other side, which drop the rows that cannot match.
//!
//! Each task that scans builds a [`BloomFilter`] from the stored rows of that side. So no keys pass through the driver,
//! and the filter has lineage like any other input.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{JoinType, NullEquality};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use nmhost_protocol::units::MIB;

use super::bloom::{self, BloomFilter};
use super::estimate::{Estimate, is_grouped};
use super::input::InputExec;
use super::join::Side;
use super::{Batches, Execution, Input, Plan, Shuffled};
use crate::error::Result;

/// A side that keeps more of its rows than this is not worth a filter.
const MAX_SHARE: f64 = 0.6;
/// A row that a filter drops saves about as much as inserting so many keys costs.
const KEYS_PER_ROW: f64 = 4.0;

impl Execution {
    /// The side that should run first, so that its keys can filter the other.
    pub(super) fn filtering_side(&self, join: &HashJoinExec) -> Result<Option<Side>> {
        let mut best = None;
        for side in [Side::Left, Side::Right].into_iter().filter(|side| can_filter_by(join, *side)) {
            let (own, other) = side.order(join.left(), join.right());
            let (estimate, mut is_useful) = (Estimate::of(own), false);
            // `HAVING` may leave few of very many rows, and to store groups costs little beside making them.
            let rows = if is_grouped(own) { 1.0 } else { estimate.rows() };
            for (_, column) in keys(join, side).filter(|_| estimate.share <= MAX_SHARE) {
                replace_sources(other, column, &mut |input, _| {
                    is_useful |= self.is_worth_filtering(input, rows);
                    None
                })?;
            }
            if is_useful && best.is_none_or(|(_, bytes)| estimate.bytes(own) < bytes) {
                best = Some((side, estimate.bytes(own)));
            }
        }
        Ok(best.map(|(side, _)| side))
    }

    /// The other side's plan with filters in it, if any is worth its cost now that `side` has run.
    pub(super) fn with_join_filters(
        &self,
        join: &HashJoinExec,
        side: Side,
        stored: &Shuffled,
    ) -> Result<Option<Plan>> {
        let (own, other) = side.order(join.left(), join.right());
        let (mut plan, mut has_filter) = (other.clone(), false);
        let share = stored.rows.max(1) as f64 / Estimate::of(own).unfiltered_rows.max(1.0);
        for (key, column) in keys(join, side).filter(|_| share <= MAX_SHARE) {
            plan = replace_sources(&plan, column, &mut |input, column| {
                let is_worth_it = self.is_worth_filtering(input, stored.rows as f64);
                has_filter |= is_worth_it;
                is_worth_it.then(|| filtered(input, column, stored, key, share))
            })?;
        }
        Ok(has_filter.then_some(plan))
    }

    fn is_worth_filtering(&self, input: &Input, keys: f64) -> bool {
        let fits = keys * bloom::BYTES_PER_KEY as f64 <= (self.sizing.task_memory / 64) as f64;
        let is_large = input.bytes / input.share >= self.settings.task_bytes.unwrap_or(MIB / 16) as f64;
        fits && is_large && keys * input.tasks as f64 <= KEYS_PER_ROW * input.rows() / input.share
    }
}

/// Whether the other side's rows count for nothing unless they match one of this side's.
fn can_filter_by(join: &HashJoinExec, side: Side) -> bool {
    use JoinType::*;
    let as_left = if side == Side::Left { *join.join_type() } else { join.join_type().swap() };
    let is_plain = !join.null_aware && join.null_equality() == NullEquality::NullEqualsNothing;
    is_plain && matches!(as_left, Inner | Left | LeftSemi | RightSemi | LeftAnti | LeftMark)
}

/// Each key of this side whose equal values have equal hashes, with the other side's column that it must equal.
fn keys(join: &HashJoinExec, side: Side) -> impl Iterator<Item = (&PhysicalExprRef, usize)> {
    let (own_schema, other_schema) = side.order(join.left().schema(), join.right().schema());
    join.on().iter().filter_map(move |(left, right)| {
        let (own, other) = side.order(left, right);
        let column = column_of(other)?;
        let data_type = other_schema.field(column).data_type();
        let is_exact = !data_type.is_floating() && !data_type.is_nested() && !is_volatile(own);
        (is_exact && own.data_type(&own_schema).is_ok_and(|own| own == *data_type)).then_some((own, column))
    })
}

fn column_of(expression: &PhysicalExprRef) -> Option<usize> {
    expression.downcast_ref().map(Column::index)
}

/// Offers `replace` each input whose rows may be dropped by their value in one column, since every row of the plan that
/// they go into has that value in `column`.
fn replace_sources(
    plan: &Plan,
    column: usize,
    replace: &mut dyn FnMut(&Input, usize) -> Option<Input>,
) -> Result<Plan> {
    if let Some(InputExec { input, .. }) = plan.downcast_ref() {
        return Ok(replace(input, column).map_or_else(|| plan.clone(), Input::into_plan));
    }
    // A random value depends on how many rows came before.
    let mut is_pure = plan.fetch().is_none();
    plan.apply_expressions(&mut |expression| {
        is_pure &= !is_volatile(expression);
        Ok(TreeNodeRecursion::Continue)
    })?;
    let mut children = Vec::from_iter(plan.children().into_iter().cloned());
    for (child, column) in sources(plan, column).into_iter().filter(|_| is_pure) {
        children[child] = replace_sources(&children[child], column, replace)?;
    }
    Ok(replace_children_if_necessary(plan.clone(), children)?)
}

/// The children and their columns that an operator's column comes from. It has none for an operator that is not known.
fn sources(plan: &Plan, column: usize) -> Vec<(usize, usize)> {
    let unprojected = |projection: Option<&[usize]>| projection.map_or(column, |columns| columns[column]);
    let of_input = |expression: Option<&PhysicalExprRef>| {
        Vec::from_iter(expression.and_then(column_of).map(|it| (0, it)))
    };
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        of_input(Some(&projection.expr()[column].expr))
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        vec![(0, unprojected(filter.projection().as_deref()))]
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let groups = aggregate.group_expr();
        of_input(groups.expr().get(column).map(|(key, _)| key).filter(|_| groups.is_single()))
    } else if let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) {
        join_sources(join, unprojected(join.projection.as_deref()))
    } else if plan.is::<SortExec>() || plan.is::<CoalescePartitionsExec>() || plan.is::<UnionExec>() {
        (0..plan.children().len()).map(|child| (child, column)).collect()
    } else {
        Vec::new()
    }
}

fn join_sources(join: &HashJoinExec, column: usize) -> Vec<(usize, usize)> {
    use JoinType::*;
    let [left_width, right_width] = [join.left(), join.right()].map(|side| side.schema().fields().len());
    let (side, column) = match join.join_type() {
        Inner | Left | LeftSemi | LeftAnti | LeftMark if column < left_width => (Side::Left, column),
        Inner | Right if column >= left_width => (Side::Right, column - left_width),
        RightSemi | RightAnti | RightMark if column < right_width => (Side::Right, column),
        _ => return Vec::new(),
    };
    let mut sources = vec![(side as usize, column)];
    if matches!(join.join_type(), Inner | LeftSemi | RightSemi) {
        let equal = keys(join, side).filter(|(own, _)| column_of(own) == Some(column));
        sources.extend(equal.map(|(_, other)| (side.other() as usize, other)));
    }
    sources
}

fn filtered(input: &Input, column: usize, stored: &Shuffled, key: &PhysicalExprRef, share: f64) -> Input {
    let (open, source, key, count) = (input.open.clone(), stored.whole(), key.clone(), stored.rows);
    let detail =
        format!("{}, {} in the keys of {}", input.detail, input.schema.field(column).name(), source.detail);
    let mut needs = input.needs.clone();
    needs.extend(&source.needs);
    let build = move || -> Result<BloomFilter> {
        let mut filter = BloomFilter::for_keys(count);
        for batch in (source.open)(0) {
            let batch = batch?;
            filter.insert(&key.evaluate(&batch)?.into_array(batch.num_rows())?)?;
        }
        Ok(filter)
    };
    let open = move |task| -> Batches {
        let filter = build().unwrap_or_else(nmhost_sdk::engine::fail);
        let keep = move |batch: RecordBatch| {
            Ok(filter_record_batch(&batch, &filter.may_contain(batch.column(column))?)?)
        };
        Box::new(
            open(task)
                .map(move |batch| keep(batch?))
                .filter(|batch| !matches!(batch, Ok(it) if it.num_rows() == 0)),
        )
    };
    let (bytes, share) = (input.bytes * share, input.share * share);
    Input { detail, bytes, share, needs, open: Arc::new(open), ..input.clone() }
}
