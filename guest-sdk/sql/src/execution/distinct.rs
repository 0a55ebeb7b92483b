//! Turns `count(DISTINCT x)` and its like into a grouping by `x`, as Spark does.
//!
//! An accumulator would keep all of a group's values in one task, and could not spill them. Groups spread and spill.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, ScalarValue};
use datafusion::error::Result;
use datafusion::functions_aggregate::min_max::max;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprFunctionExt, GroupingSet, LogicalPlan, Projection, lit, when,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// A grouping set is a mask of this many bits.
const MAX_KEYS: usize = 64;

#[derive(Debug)]
pub struct GroupByDistinctValues;

impl OptimizerRule for GroupByDistinctValues {
    /// That of the rule which it replaces. DataFusion's takes one set of values, and no aggregate with an alias.
    fn name(&self) -> &str {
        "single_distinct_aggregation_to_group_by"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Aggregate(aggregate) = &plan else { return Ok(Transformed::no(plan)) };
        let rewritten = in_two_steps(aggregate, &|| config.alias_generator().next("distinct"))?;
        Ok(rewritten.map_or(Transformed::no(plan), Transformed::yes))
    }
}

/// The rows that some of the aggregates see: each different value of `args`, where `filter` holds.
#[derive(PartialEq)]
struct Values {
    args: Vec<Expr>,
    filter: Option<Box<Expr>>,
}

fn is_rewritten(call: &AggregateFunction) -> bool {
    call.params.distinct && call.params.order_by.is_empty() && is_null_or_zero_of_no_rows(call)
}

fn is_null_or_zero_of_no_rows(call: &AggregateFunction) -> bool {
    matches!(call.func.name(), "count" | "sum" | "avg" | "min" | "max")
}

/// The first step has a grouping set for each [`Values`], and one for the other aggregates. The second merges them.
fn in_two_steps(aggregate: &Aggregate, new_name: &dyn Fn() -> String) -> Result<Option<LogicalPlan>> {
    let Aggregate { input, group_expr, aggr_expr, schema, .. } = aggregate;
    let calls = aggr_expr.iter().map(|expr| match expr.clone().unalias_nested().data {
        Expr::AggregateFunction(call) => Some(call),
        _ => None,
    });
    let Some(calls) = calls.collect::<Option<Vec<_>>>() else { return Ok(None) };
    let fields = &schema.fields()[schema.fields().len() - calls.len()..];
    let can_pass_on = |(call, field): (&AggregateFunction, &FieldRef)| {
        !field.data_type().is_nested() && (!group_expr.is_empty() || is_null_or_zero_of_no_rows(call))
    };
    if !calls.iter().any(is_rewritten)
        || !calls.iter().zip(fields).all(can_pass_on)
        || group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_)))
    {
        return Ok(None);
    }

    let values_of = |call: &AggregateFunction| match is_rewritten(call) {
        true => Values { args: call.params.args.clone(), filter: call.params.filter.clone() },
        false => Values { args: Vec::new(), filter: None },
    };
    let mut all = Vec::new();
    for values in calls.iter().map(values_of) {
        if !all.contains(&values) {
            all.push(values);
        }
    }
    if group_expr.len() + all.iter().map(|values| values.args.len() + 1).sum::<usize>() > MAX_KEYS {
        return Ok(None);
    }
    let needs_marks = all.len() > 1 || all[0].filter.is_some();

    let mut computed = Vec::from_iter(input.schema().columns().into_iter().map(Expr::Column));
    let mut compute = |expr: &Expr| {
        let name = new_name();
        computed.push(expr.clone().unalias().alias(&name));
        column(name)
    };
    let keys = Vec::from_iter(group_expr.iter().map(&mut compute));
    // A set's mark is true in the rows that its aggregates see, and null in those of the other sets.
    let own_keys = Vec::from_iter(all.iter().map(|values| {
        let mark = needs_marks.then(|| compute(values.filter.as_deref().unwrap_or(&lit(true))));
        (Vec::from_iter(values.args.iter().map(&mut compute)), mark)
    }));
    let mut sets = Vec::from_iter(
        own_keys.iter().map(|(args, mark)| Vec::from_iter(keys.iter().chain(args).chain(mark).cloned())),
    );

    let (mut first, mut second, mut results) = (Vec::new(), Vec::new(), keys.clone());
    for (mut call, field) in calls.into_iter().zip(fields) {
        let (args, mark) =
            &own_keys[all.iter().position(|it| *it == values_of(&call)).expect("it is listed")];
        let (name, of_no_rows) = (new_name(), call.func.default_value(field.data_type())?);
        if is_rewritten(&call) {
            call.params.distinct = false;
            call.params.args = args.clone();
            call.params.filter = mark.clone().map(Box::new);
            second.push(Expr::AggregateFunction(call).alias(&name));
            results.push(column(name));
        } else {
            let whole = new_name();
            first.push(Expr::AggregateFunction(call).alias(&whole));
            second.push(
                max(column(whole)).filter(mark.clone().expect("there are two sets")).build()?.alias(&name),
            );
            results.push(or_else(column(name), of_no_rows)?);
        }
    }

    let rows = LogicalPlan::Projection(Projection::try_new(computed, input.clone())?);
    let groups = match sets.len() {
        1 => sets.remove(0),
        _ => vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets))],
    };
    let first = LogicalPlan::Aggregate(Aggregate::try_new(rows.into(), groups, first)?);
    let second = LogicalPlan::Aggregate(Aggregate::try_new(first.into(), keys, second)?);
    let named = results.into_iter().zip(schema.iter());
    let named = named.map(|(result, (table, field))| result.alias_qualified(table.cloned(), field.name()));
    Ok(Some(LogicalPlan::Projection(Projection::try_new(named.collect(), second.into())?)))
}

fn column(name: String) -> Expr {
    Expr::Column(Column::from_name(name))
}

fn or_else(value: Expr, default: ScalarValue) -> Result<Expr> {
    if default.is_null() { Ok(value) } else { when(value.clone().is_null(), lit(default)).otherwise(value) }
}
