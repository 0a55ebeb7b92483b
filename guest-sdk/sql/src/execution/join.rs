//! Chooses how a join runs, once the side that looks smaller has run and its size is known. If one side looks selective,
//! it runs before any of the other, which its keys then [filter](super::join_filter).
//!
//! If that side is small, every task of the other side reads all of it. That is right unless the join gives rows of the
//! small side that depend on all the other's, as an outer join's unmatched rows do. Otherwise both sides are shuffled by
//! their keys. A task then holds its share of the smaller one in a hash table, or sorts and merges them, which can spill.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::common::JoinType;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{is_not_null, is_null, lit};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, HashJoinExecBuilder, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec,
};
use datafusion::physical_plan::limit::LocalLimitExec;
use nmhost_protocol::units::MIB;

use super::fragment::{row_bytes, with_inputs};
use super::{Execution, Fragment, Plan, Shuffled};
use crate::error::Result;

/// What a hash table adds to each row.
const TABLE_BYTES_PER_ROW: f64 = 24.0;
const SMALL_BYTES: f64 = 4096.0;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Left,
    Right,
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::Left { Self::Right } else { Self::Left }
    }

    /// Puts this side's value and the other's in the order left, right. It also takes such a pair apart.
    pub fn order<T>(self, own: T, other: T) -> (T, T) {
        if self == Self::Left { (own, other) } else { (other, own) }
    }

    /// Whether each task may have all the rows of this side, and only some of the other's.
    fn can_be_broadcast(self, join_type: JoinType) -> bool {
        use JoinType::*;
        let as_right = if self == Self::Right { join_type } else { join_type.swap() };
        matches!(as_right, Inner | Left | LeftSemi | LeftAnti | LeftMark)
    }
}

impl Execution {
    pub(super) fn join(&self, plan: &Plan) -> Result<Fragment> {
        if let Some(join) = plan.downcast_ref::<HashJoinExec>()
            && let Some(side) = self.filtering_side(join)?
        {
            return self.join_with_filter(plan, join, side);
        }
        let (left, right) = (self.distribute(plan.children()[0])?, self.distribute(plan.children()[1])?);
        // A small cross join then gives its rows in Spark's order.
        let is_small_cross = plan.is::<CrossJoinExec>() && left.bytes < SMALL_BYTES;
        let smaller = if left.bytes < right.bytes || is_small_cross { Side::Left } else { Side::Right };
        let join_type = match (plan.downcast_ref::<HashJoinExec>(), plan.downcast_ref::<NestedLoopJoinExec>())
        {
            (Some(join), _) if !join.null_aware => {
                return self.join_by_keys(plan, join, smaller, left, right, false);
            }
            (Some(join), _) => *join.join_type(),
            (_, Some(join)) => *join.join_type(),
            _ => JoinType::Inner,
        };
        // No shuffle helps a join without keys, nor `NOT IN`, whose answer depends on a null in any row.
        let side = [smaller, smaller.other()].into_iter().find(|side| side.can_be_broadcast(join_type));
        let (whole, divided) = side.unwrap_or(smaller).order(left, right);
        let divided = if side.is_some() { divided } else { self.gather(divided)? };
        let stored = self.store(&whole)?;
        if let Some(join) =
            plan.downcast_ref::<HashJoinExec>().filter(|_| table_bytes(&stored) > self.max_table_bytes())
            && let (JoinType::LeftAnti, [keys], None) = (join_type, join.on(), join.filter())
        {
            return self.large_not_in(join, keys, divided, &stored);
        }
        let growth =
            if join_type == JoinType::Inner && !plan.is::<HashJoinExec>() { stored.rows.max(1) } else { 1 };
        Ok(broadcast(plan, side.unwrap_or(smaller), &stored, divided)?.scaled(growth as f64))
    }

    fn join_with_filter(&self, plan: &Plan, join: &HashJoinExec, side: Side) -> Result<Fragment> {
        let (first, second) = side.order(join.left(), join.right());
        let stored = self.store(&self.distribute(first)?)?;
        let filtered = self.with_join_filters(join, side, &stored)?;
        let second = self.distribute(filtered.as_ref().unwrap_or(second))?;
        let can_broadcast = |side: Side| side.can_be_broadcast(*join.join_type());
        let is_smaller = stored.bytes() <= second.bytes || !can_broadcast(side.other());
        if can_broadcast(side)
            && (is_smaller || stored.bytes() <= MIB as f64)
            && self.is_worth_broadcasting(table_bytes(&stored), &second)
        {
            return broadcast(plan, side, &stored, second);
        }
        let first = Fragment::of(stored.by_map(self.sizing.scan_tasks(stored.bytes())));
        let smaller = if first.bytes < second.bytes { side } else { side.other() };
        let (left, right) = side.order(first, second);
        self.join_by_keys(plan, join, smaller, left, right, filtered.is_some() && smaller == side)
    }

    /// `NOT IN` keeps no row if the subquery has a null. Otherwise it is an anti join of the rows whose key is not null.
    fn large_not_in(
        &self,
        join: &HashJoinExec,
        (own, other): &(PhysicalExprRef, PhysicalExprRef),
        left: Fragment,
        right: &Shuffled,
    ) -> Result<Fragment> {
        let filter = |rows: Fragment, condition: PhysicalExprRef| {
            rows.map(|plan| Ok(Arc::new(FilterExec::try_new(condition.clone(), plan)?)))
        };
        let (right, mut has_null) =
            (Fragment::of(right.by_map(self.sizing.scan_tasks(right.bytes()))), false);
        let nulls = filter(right.clone(), is_null(other.clone())?)?
            .map(|plan| Ok(Arc::new(LocalLimitExec::new(plan, 1))))?;
        self.fetch(&nulls, false, &mut |batch| {
            has_null |= batch.num_rows() > 0;
            Ok(!has_null)
        })?;
        let left = filter(left, if has_null { lit(false) } else { is_not_null(own.clone())? })?;
        let plain = join.builder().with_null_aware(false).recompute_properties().build_exec()?;
        let side = if left.bytes < right.bytes { Side::Left } else { Side::Right };
        self.join_by_keys(&plain, plain.downcast_ref().expect("it is a hash join"), side, left, right, false)
    }

    /// `is_filtered` says that the other side has already been filtered by the keys of `side`.
    fn join_by_keys(
        &self,
        plan: &Plan,
        join: &HashJoinExec,
        side: Side,
        left: Fragment,
        right: Fragment,
        is_filtered: bool,
    ) -> Result<Fragment> {
        let (left_keys, right_keys): (Vec<_>, Vec<_>) = join.on().iter().cloned().unzip();
        let ((first, mut second), (first_keys, second_keys)) =
            (side.order(left, right), side.order(left_keys, right_keys));
        let sections = self.sizing.sections(first.bytes + second.bytes);
        // A side that is surely small is read whole by many tasks, which is quicker from one section.
        let is_tiny = side.can_be_broadcast(*join.join_type())
            && self.is_worth_broadcasting(4.0 * first.bytes, &second);
        let mut small =
            self.shuffle_by_hash(&first, first_keys.clone(), if is_tiny { 1 } else { sections })?;
        if self.is_worth_broadcasting(table_bytes(&small), &second) {
            if side.can_be_broadcast(*join.join_type()) {
                return broadcast(plan, side, &small, second);
            }
            if *join.join_type() != JoinType::Full && !is_filtered {
                second = without_unmatched(second, &second_keys, &small, &first_keys, join)?;
            }
        } else if is_tiny {
            let stored = Fragment::of(small.by_map(self.sizing.scan_tasks(small.bytes())));
            small = self.shuffle_by_hash(
                &stored,
                first_keys,
                self.sizing.sections(small.bytes() + second.bytes),
            )?;
        }
        let large = self.shuffle_by_hash(&second, second_keys, small.sizes.len() as u32)?;
        let (left, right) = side.order(small, large);
        self.join_shuffled(plan, join, &left, &right)
    }

    /// Each task builds a table of the broadcast side, which must fit, and cost less than shuffling the other side.
    fn is_worth_broadcasting(&self, bytes: f64, other: &Fragment) -> bool {
        let fits = other.held_bytes + bytes <= self.max_table_bytes();
        let is_cheaper = bytes <= MIB as f64 || bytes * (other.tasks() - 1) as f64 <= other.bytes;
        fits && self.settings.broadcast_threshold.map_or(is_cheaper, |most| most > 0 && bytes <= most as f64)
    }

    /// Building a table copies its rows once, and other operators need room too.
    fn max_table_bytes(&self) -> f64 {
        (self.sizing.task_memory / 8) as f64
    }

    fn join_shuffled(
        &self,
        plan: &Plan,
        join: &HashJoinExec,
        left: &Shuffled,
        right: &Shuffled,
    ) -> Result<Fragment> {
        let sizes = Vec::from_iter(left.sizes.iter().zip(&right.sizes).map(|(left, right)| left + right));
        let table = |side: &Shuffled, sections: &Range<u32>| {
            table_bytes(side) * side.bytes_in(sections) / side.bytes().max(1.0)
        };
        let usual = if table_bytes(left) <= table_bytes(right) { Side::Left } else { Side::Right };
        // Which side a task holds in memory, if either fits.
        let held = |sections: &Range<u32>| {
            let fits = |side: &Side| table(side.order(left, right).0, sections) <= self.max_table_bytes();
            [usual, usual.other()].into_iter().find(fits).filter(|_| !self.settings.prefers_sort_merge)
        };
        let (tasks, mut all) = (self.merge_sections(&sizes), None::<Fragment>);
        for choice in [Some(usual), Some(usual.other()), None] {
            let tasks = Vec::from_iter(tasks.iter().filter(|sections| held(sections) == choice).cloned());
            if tasks.is_empty() {
                continue;
            }
            let right_input = right.read(right.parts(&tasks));
            let mut joined = Fragment::of(left.read(left.parts(&tasks)));
            joined.needs.extend(&right_input.needs);
            let right_plan = right_input.into_plan();
            let largest = |side: &Shuffled| tasks.iter().map(|it| side.bytes_in(it)).fold(0.0, f64::max);
            let skewed = if largest(left) >= largest(right) { Side::Left } else { Side::Right };
            joined = joined.map(|left| match choice {
                Some(side) => holding(plan, side, left, right_plan.clone()),
                None => sort_merge(join, skewed, left, right_plan.clone()),
            })?;
            let tables =
                choice.iter().flat_map(|side| tasks.iter().map(|it| table(side.order(left, right).0, it)));
            joined.held_bytes = tables.fold(0.0, f64::max);
            match &mut all {
                Some(all) => all.append(joined),
                None => all = Some(joined),
            }
        }
        let all = all.expect("there is a task");
        let rows = match join.join_type() {
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => left.rows,
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => right.rows,
            _ => left.rows.max(right.rows),
        };
        Ok(Fragment { bytes: rows as f64 * row_bytes(&all.schema()), ..all })
    }
}

fn table_bytes(side: &Shuffled) -> f64 {
    side.bytes() + side.rows as f64 * TABLE_BYTES_PER_ROW
}

/// Joins each task's rows with all those of `side`.
fn broadcast(join: &Plan, side: Side, whole: &Shuffled, mut divided: Fragment) -> Result<Fragment> {
    let input = super::Input { name: "Broadcast", ..whole.whole() };
    divided.needs.extend(&input.needs);
    divided.held_bytes += table_bytes(whole);
    divided.map(|own| {
        let (left, right) = side.order(input.clone().into_plan(), own);
        holding(join, side, left, right)
    })
}

/// A copy of a join that holds `side` in memory, and streams the other. DataFusion's joins hold their left.
fn holding(join: &Plan, side: Side, left: Plan, right: Plan) -> Result<Plan> {
    let join = with_inputs(join, vec![left, right])?;
    Ok(
        match (
            join.downcast_ref::<HashJoinExec>(),
            join.downcast_ref::<NestedLoopJoinExec>(),
            join.downcast_ref(),
        ) {
            _ if side == Side::Left => join,
            (Some(hash), ..) if hash.null_aware => join,
            (Some(hash), ..) => hash.swap_inputs(PartitionMode::CollectLeft)?,
            (_, Some(nested_loop), _) => nested_loop.swap_inputs()?,
            (.., Some(cross)) => CrossJoinExec::swap_inputs(cross)?,
            _ => join,
        },
    )
}

/// A merge holds one side's rows of a key. So it streams the `skewed` side, where the type of join leaves the choice.
fn sort_merge(join: &HashJoinExec, skewed: Side, left: Plan, right: Plan) -> Result<Plan> {
    let (on, filter, options) =
        (join.on().to_vec(), join.filter().cloned(), vec![SortOptions::default(); join.on().len()]);
    let inputs = vec![left.clone(), right.clone()];
    let merge = SortMergeJoinExec::try_new(
        left,
        right,
        on,
        filter,
        *join.join_type(),
        options,
        join.null_equality(),
    )?;
    let merge: Plan = Arc::new(merge.with_projection(join.projection.as_deref().map(<[usize]>::to_vec))?);
    let merge = with_inputs(&merge, inputs)?;
    match (merge.downcast_ref::<SortMergeJoinExec>(), join.join_type(), skewed) {
        (Some(merge), JoinType::Inner | JoinType::Full, Side::Right) => Ok(merge.swap_inputs()?),
        _ => Ok(merge),
    }
}

/// Drops the rows whose keys the small side lacks, before they are shuffled.
fn without_unmatched(
    mut large: Fragment,
    large_keys: &[PhysicalExprRef],
    small: &Shuffled,
    small_keys: &[PhysicalExprRef],
    join: &HashJoinExec,
) -> Result<Fragment> {
    let input = super::Input { name: "Broadcast", ..small.whole() };
    large.needs.extend(&input.needs);
    large.map(|plan| {
        let on = small_keys.iter().cloned().zip(large_keys.iter().cloned()).collect();
        let filter = HashJoinExecBuilder::new(input.clone().into_plan(), plan, on, JoinType::RightSemi);
        Ok(filter
            .with_partition_mode(PartitionMode::CollectLeft)
            .with_null_equality(join.null_equality())
            .build_exec()?)
    })
}
