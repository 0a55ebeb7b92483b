//! Subqueries within expressions, in the forms that DataFusion can turn into joins.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::{
    self as logical, Expr, FetchType, LogicalPlan, Operator, SkipType, SortExpr, lit,
};
use datafusion::sql::sqlparser::ast::{self, Expr as Sql};

use super::Relation;
use super::aggregation::Grouping;
use super::scope::Scope;
use crate::error::{Result, bail, refuse};
use crate::expressions::{Typed, names};

impl Scope<'_> {
    pub(super) fn subquery(&self, query: &ast::Query) -> Result<Relation> {
        if !self.parameters.is_empty() {
            refuse!("a subquery within a lambda");
        }
        self.analyzer.within(self.columns).query(query)
    }

    pub(super) fn scalar_subquery(&self, query: &ast::Query) -> Result<Typed> {
        let relation = self.subquery(query)?;
        let [column] = &relation.columns[..] else {
            bail!(
                "INVALID_SUBQUERY_EXPRESSION",
                "a subquery that is used as a value must have one column, and this has {}",
                relation.columns.len()
            );
        };
        // DataFusion joins only with a correlated subquery that is an aggregate.
        let (data_type, is_plain) = (column.data_type.clone(), relation.plan.all_out_ref_exprs().is_empty());
        let value = match beneath_limit_of_one(&relation)? {
            Some((rows, value, _)) if rows.max_rows().is_some_and(|rows| rows <= 1) => {
                let only = Relation { plan: rows, columns: Vec::new() }
                    .project(vec![Typed::new(value, data_type.clone())])?;
                Typed::new(logical::scalar_subquery(Arc::new(only.plan)), data_type)
            }
            Some((rows, value, order)) if !is_plain => {
                aggregated(rows, Typed::new(first_value(value, order), data_type))?
            }
            _ if is_plain || relation.plan.max_rows().is_some_and(|rows| rows <= 1) => {
                Typed::new(logical::scalar_subquery(Arc::new(relation.plan)), data_type)
            }
            _ => self.only_value(relation)?,
        };
        Ok(value.named("scalarsubquery()"))
    }

    /// The rows are counted after the join, since a key that no outer row has may have several.
    fn only_value(&self, relation: Relation) -> Result<Typed> {
        let (binder, column) = (self.binder(), &relation.columns[0]);
        let first = Typed::new(first_value(column.expr(), Vec::new()), column.data_type.clone());
        let both = binder.structure(vec![
            first.named("value"),
            Typed::new(count(lit(1i64)), DataType::Int64).named("rows"),
        ]);
        Ok(binder.only_value(aggregated(relation.plan, both)?))
    }

    pub(super) fn in_subquery(&self, value: &Sql, query: &ast::Query, is_negated: bool) -> Result<Typed> {
        let (relation, values) = match value {
            Sql::Tuple(values) => (self.subquery(query)?, self.resolve_all(values)?),
            one => (self.subquery(query)?, vec![self.resolve(one)?]),
        };
        if values.len() != relation.columns.len() {
            bail!(
                "DATATYPE_MISMATCH",
                "IN compares {} values with a subquery of {} columns",
                values.len(),
                relation.columns.len()
            );
        }
        let name = format!("({} IN (listquery()))", names(&values));
        let pairs = values
            .into_iter()
            .zip(relation.values())
            .map(|(value, column)| self.binder().comparable("IN", vec![value, column]));
        let (mut values, columns): (Vec<_>, Vec<_>) = pairs
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .map(|pair| (pair[0].expr.clone(), pair[1].clone()))
            .unzip();
        // DataFusion takes several values as a call of its own `struct`, and compares them one by one.
        let value = if values.len() == 1 {
            values.remove(0)
        } else {
            datafusion::functions::core::r#struct().call(values)
        };
        let is_in = if is_negated { logical::not_in_subquery } else { logical::in_subquery };
        let found = Typed::boolean(is_in(value, Arc::new(relation.project(columns)?.plan)));
        Ok(found.named(if is_negated { format!("(NOT {name})") } else { name }))
    }
}

/// The rows beneath a `LIMIT 1`, their value, and the order that decides which is first.
fn beneath_limit_of_one(relation: &Relation) -> Result<Option<(LogicalPlan, Expr, Vec<SortExpr>)>> {
    let LogicalPlan::Limit(limit) = &relation.plan else { return Ok(None) };
    let (SkipType::Literal(0), FetchType::Literal(Some(1))) =
        (limit.get_skip_type()?, limit.get_fetch_type()?)
    else {
        return Ok(None);
    };
    let (rows, value) = match &*limit.input {
        LogicalPlan::Projection(it) if it.expr.len() == 1 => (&*it.input, it.expr[0].clone().unalias()),
        other => (other, relation.columns[0].expr()),
    };
    Ok(Some(match rows {
        LogicalPlan::Sort(sort) => ((*sort.input).clone(), value, sort.expr.clone()),
        other => (other.clone(), value, Vec::new()),
    }))
}

/// A relation of one row, with a value that is made of aggregates of a plan.
fn aggregated(plan: LogicalPlan, mut value: Typed) -> Result<Typed> {
    let plan = Grouping::default().apply(Relation { plan, columns: Vec::new() }, &mut [&mut value.expr])?;
    let data_type = value.data_type.clone();
    let one_row = Relation { plan, columns: Vec::new() }.project(vec![value])?;
    Ok(Typed::new(logical::scalar_subquery(Arc::new(one_row.plan)), data_type))
}

pub fn is_correlated(expr: &Expr) -> bool {
    let uses_row =
        |part: &Expr| Ok(matches!(part, Expr::ScalarSubquery(it) if !it.outer_ref_columns.is_empty()));
    expr.exists(uses_row).unwrap_or(false)
}

/// DataFusion makes no joins within an aggregate, so the arguments that need one become columns of the input.
pub fn without_subqueries<'e>(
    mut input: Relation,
    aggregates: impl Iterator<Item = &'e mut Expr>,
) -> Result<Relation> {
    for aggregate in aggregates {
        let Expr::AggregateFunction(call) = aggregate else { continue };
        for arg in call.params.args.iter_mut().chain(call.params.filter.as_deref_mut()) {
            if is_correlated(arg)
                || arg.exists(|part| Ok(matches!(part, Expr::Exists(_) | Expr::InSubquery(_))))?
            {
                input =
                    input.extend(vec![Typed::new(std::mem::take(arg), DataType::Null).named("argument")])?;
                *arg = input.columns.last().expect("it was added").expr();
            }
        }
    }
    Ok(input)
}

/// In Spark, `IN` and `NOT IN` with a subquery give false where the standard says null.
pub fn settle_value(expr: Expr) -> Result<Expr> {
    settle(expr, false, true)
}

/// A filter takes null as false anyway, and DataFusion makes a better join of a bare `IN`.
pub fn settle_condition(expr: Expr) -> Result<Expr> {
    settle(expr, true, true)
}

/// Spark first moves each `NOT` inwards, through `AND` and `OR`.
fn settle(expr: Expr, is_filter: bool, is_positive: bool) -> Result<Expr> {
    let (is_filter, is_positive) = match &expr {
        Expr::InSubquery(_) if is_filter => return Ok(expr),
        Expr::InSubquery(_) => return Ok(if is_positive { expr.is_true() } else { expr.is_not_false() }),
        Expr::Not(_) => (is_filter, !is_positive),
        Expr::BinaryExpr(it) if matches!(it.op, Operator::And | Operator::Or) => (is_filter, is_positive),
        _ => (false, true),
    };
    Ok(expr.map_children(|part| Ok(Transformed::yes(settle(part, is_filter, is_positive)?)))?.data)
}
