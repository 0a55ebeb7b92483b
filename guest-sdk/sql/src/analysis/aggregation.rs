//! Moves the aggregates and the windows of a query's expressions into operators of their own.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::grouping::grouping_udaf;
use datafusion::logical_expr::{
    Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, cast, grouping_set, ident, lit,
};
use datafusion::sql::sqlparser::ast::{self, Expr as Sql, GroupByExpr, GroupByWithModifier};

use super::expression::members;
use super::scope::{Scope, is_aggregate, is_windowed};
use super::subqueries::without_subqueries;
use super::{Attribute, Relation};
use crate::error::{Result, bail, error, refuse};
use crate::expressions::{Typed, names};

/// As in Spark. A cube of 12 keys has so many.
const MAX_SETS: usize = 4096;
const MAX_KEYS_IN_SETS: usize = 48;

#[derive(Default)]
pub struct Grouping {
    pub keys: Vec<Typed>,
    /// For `ROLLUP`, `CUBE` and `GROUPING SETS`, the keys of each set.
    pub sets: Option<Vec<Vec<usize>>>,
}

/// Stands for the bits that say which of these keys, or of all keys, a row's set lacks.
pub fn grouping_id(keys: Vec<Typed>) -> Typed {
    Typed::new(grouping_udaf().call(keys.into_iter().map(|key| key.expr).collect()), DataType::Int64)
}

pub fn grouping(function: &str, keys: Vec<Typed>) -> Result<Typed> {
    let name = format!("{function}({})", names(&keys));
    match (function, keys.len()) {
        ("grouping_id", _) => Ok(grouping_id(keys).named(name)),
        (_, 1) => Ok(Typed::new(cast(grouping_id(keys).expr, DataType::Int8), DataType::Int8).named(name)),
        (_, count) => bail!("WRONG_NUM_ARGS", "grouping takes 1 argument, and has {count}"),
    }
}

impl Grouping {
    /// Gives `None` if there is no `GROUP BY`. `scope` has the select list as its aliases.
    pub fn resolve(scope: &Scope, clause: &GroupByExpr) -> Result<Option<Self>> {
        let mut grouping = Self::default();
        let (exprs, modifiers) = match clause {
            GroupByExpr::Expressions(exprs, modifiers) if exprs.is_empty() && modifiers.is_empty() => {
                return Ok(None);
            }
            GroupByExpr::Expressions(exprs, modifiers) => (exprs, modifiers),
            GroupByExpr::All(_) => {
                scope
                    .aliases
                    .iter()
                    .filter(|item| !is_aggregate(&item.expr))
                    .try_for_each(|item| grouping.add(item.clone()).map(drop))?;
                return Ok(Some(grouping));
            }
        };
        let singly = Vec::from_iter(exprs.iter().map(|expr| vec![expr.clone()]));
        let modified = match &modifiers[..] {
            [] => None,
            [GroupByWithModifier::Rollup] => Some(Sql::Rollup(singly)),
            [GroupByWithModifier::Cube] => Some(Sql::Cube(singly)),
            [GroupByWithModifier::GroupingSets(sets)] => {
                grouping.indexes(scope, exprs)?;
                Some(sets.clone())
            }
            _ => refuse!("this form of GROUP BY"),
        };
        let (mut sets, mut has_sets) = (vec![Vec::new()], false);
        for expr in modified.as_ref().map_or(&exprs[..], std::slice::from_ref) {
            if matches!(expr, Sql::Tuple(keys) if keys.is_empty()) {
                bail!("PARSE_SYNTAX_ERROR", "Spark SQL has no GROUP BY (); leave it out");
            }
            has_sets |= matches!(expr, Sql::Rollup(_) | Sql::Cube(_) | Sql::GroupingSets(_));
            let choices = grouping.sets_of(scope, expr)?;
            if sets.len() * choices.len() > MAX_SETS {
                bail!("STATEMENT_TOO_COMPLEX", "GROUP BY may have {MAX_SETS} grouping sets");
            }
            sets = sets
                .iter()
                .flat_map(|set| choices.iter().map(move |more| [&set[..], more].concat()))
                .collect();
        }
        if has_sets && grouping.keys.len() > MAX_KEYS_IN_SETS {
            bail!("GROUPING_SIZE_LIMIT_EXCEEDED", "grouping sets may have {MAX_KEYS_IN_SETS} keys");
        }
        grouping.sets = has_sets.then_some(sets);
        Ok(Some(grouping))
    }

    fn sets_of(&mut self, scope: &Scope, expr: &Sql) -> Result<Vec<Vec<usize>>> {
        let (Sql::Rollup(groups) | Sql::Cube(groups) | Sql::GroupingSets(groups)) = expr else {
            return Ok(vec![self.indexes(scope, std::slice::from_ref(expr))?]);
        };
        let groups = groups.iter().map(|group| self.indexes(scope, group)).collect::<Result<Vec<_>>>()?;
        Ok(match expr {
            Sql::Rollup(_) => (0..=groups.len()).rev().map(|count| groups[..count].concat()).collect(),
            Sql::Cube(_) => {
                let chosen = |bits: usize| {
                    groups
                        .iter()
                        .enumerate()
                        .filter(|(at, _)| bits >> at & 1 == 0)
                        .flat_map(|(_, it)| it.clone())
                        .collect()
                };
                (0..1 << groups.len().min(MAX_SETS.ilog2() as usize + 1)).map(chosen).collect()
            }
            _ => groups,
        })
    }

    fn indexes(&mut self, scope: &Scope, exprs: &[Sql]) -> Result<Vec<usize>> {
        exprs
            .iter()
            .flat_map(members)
            .map(|expr| {
                self.add(by_position(scope, expr, "GROUP BY")?)
                    .map_err(|error| error.at(ast::Spanned::span(expr)))
            })
            .collect()
    }

    fn add(&mut self, key: Typed) -> Result<usize> {
        if is_aggregate(&key.expr) || is_windowed(&key.expr) {
            bail!(
                "GROUP_BY_AGGREGATE",
                "GROUP BY cannot have an aggregate or a window function, as `{}` is",
                key.name
            );
        } else if !crate::types::is_orderable(&key.data_type) {
            refuse!("GROUP BY a map; group by its entries");
        }
        Ok(self.keys.iter().position(|known| known.expr == key.expr).unwrap_or_else(|| {
            self.keys.push(key);
            self.keys.len() - 1
        }))
    }

    /// Aggregates `input`, and rewrites the expressions to use the result.
    pub fn apply(self, input: Relation, exprs: &mut [&mut Expr]) -> Result<LogicalPlan> {
        // A key that is a column keeps its name, so that subqueries can still refer to it.
        let computed =
            Vec::from_iter(self.keys.iter().filter(|key| !matches!(key.expr, Expr::Column(_))).cloned());
        let known = input.columns.len();
        let input = if computed.is_empty() { input } else { input.extend(computed)? };
        let mut added = input.columns[known..].iter();
        let columns = Vec::from_iter(self.keys.iter().map(|key| match &key.expr {
            column @ Expr::Column(_) => column.clone(),
            _ => added.next().expect("it was added").expr(),
        }));

        let mut aggregates = Vec::<(Expr, String)>::new();
        let mut rewrite = |expr: Expr| {
            let is_plain_constant = self.sets.is_none() && expr.as_literal().is_some();
            let replacement = match (
                self.keys.iter().position(|key| key.expr == expr && !is_plain_constant),
                &expr,
            ) {
                (Some(key), _) => columns[key].clone(),
                (_, Expr::AggregateFunction(call)) if call.func.name() == "grouping" => {
                    self.bits(&call.params.args)?
                }
                (_, Expr::AggregateFunction(_)) => ident(name_of(&mut aggregates, expr)),
                (_, Expr::Column(column)) => {
                    let name = input
                        .columns
                        .iter()
                        .find(|it| it.id == column.name)
                        .map_or(&column.name, |it| &it.name);
                    Err(error!(
                        "MISSING_AGGREGATION",
                        "`{name}` is neither grouped by nor aggregated; add it to GROUP BY, or use any_value({name})"
                    ))?
                }
                _ => return Ok(Transformed::no(expr)),
            };
            Ok(Transformed::new(replacement, true, TreeNodeRecursion::Jump))
        };
        for expr in exprs {
            **expr = std::mem::take(*expr).transform_down(&mut rewrite)?.data;
        }
        let input = without_subqueries(input, aggregates.iter_mut().map(|it| &mut it.0))?;
        let mut aggregates = Vec::from_iter(aggregates.into_iter().map(|(expr, id)| expr.alias(id)));
        let rows = Attribute::new("rows", DataType::Int64);
        // DataFusion gives a row for the empty set even if there is no input, and Spark does not.
        let has_empty_set = !columns.is_empty() && self.sets.iter().flatten().any(Vec::is_empty);
        if has_empty_set || (aggregates.is_empty() && (columns.is_empty() || self.sets.is_some())) {
            aggregates.push(datafusion::functions_aggregate::count::count(lit(1i64)).alias(&rows.id));
        }
        let group_by = match &self.sets {
            Some(sets) if !columns.is_empty() => {
                let keys_of = |set: &Vec<usize>| {
                    (0..columns.len())
                        .filter(|key| set.contains(key))
                        .map(|key| columns[key].clone())
                        .collect()
                };
                vec![grouping_set(sets.iter().map(keys_of).collect())]
            }
            _ => columns,
        };
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(input.plan.into(), group_by, aggregates)?);
        Ok(if has_empty_set {
            LogicalPlanBuilder::from(plan).filter(rows.expr().gt(lit(0i64)))?.build()?
        } else {
            plan
        })
    }

    /// DataFusion's own column has a bit for each key, in the order in which the sets first use them, the first highest.
    fn bits(&self, keys: &[Expr]) -> Result<Expr> {
        let Some(sets) = &self.sets else {
            bail!("UNSUPPORTED_GROUPING_EXPRESSION", "grouping needs ROLLUP, CUBE or GROUPING SETS")
        };
        let mut order = Vec::new();
        for key in sets.iter().flat_map(|set| (0..self.keys.len()).filter(|key| set.contains(key))) {
            order.extend((!order.contains(&key)).then_some(key));
        }
        let all = Vec::from_iter(self.keys.iter().map(|key| key.expr.clone()));
        (if keys.is_empty() { &all } else { keys }).iter().try_fold(lit(0i64), |bits, key| {
            let place = order.iter().rev().position(|index| all[*index] == *key);
            let place = place.ok_or_else(|| {
                error!("GROUPING_COLUMN_MISMATCH", "grouping takes only the keys of the grouping sets")
            })?;
            let bit = (cast(ident(Aggregate::INTERNAL_GROUPING_ID), DataType::Int64) >> lit(place as i64))
                & lit(1i64);
            Ok(bits * lit(2i64) + bit)
        })
    }
}

/// In `GROUP BY` and `ORDER BY`, a number is a place in the select list.
pub fn by_position(scope: &Scope, expr: &Sql, clause: &str) -> Result<Typed> {
    let value = scope.resolve(expr)?;
    match (expr, &value.data_type, value.constant_integer()) {
        (Sql::Value(_), DataType::Int32, Ok(Some(place))) => {
            let item = usize::try_from(place - 1).ok().and_then(|index| scope.aliases.get(index));
            item.cloned().ok_or_else(|| {
                let message = format!(
                    "{clause} {place} is outside the select list, which has {} items",
                    scope.aliases.len()
                );
                crate::Error::new(&format!("{}_POS_OUT_OF_RANGE", clause.replace(' ', "_")), message)
            })
        }
        _ => Ok(value),
    }
}

/// The name of an aggregate's or a window's column, which equal expressions share.
fn name_of(known: &mut Vec<(Expr, String)>, expr: Expr) -> String {
    let index = known.iter().position(|(other, _)| *other == expr).unwrap_or_else(|| {
        let kind = if let Expr::AggregateFunction(call) = &expr { call.func.name() } else { "window" };
        let id = Attribute::new(kind, DataType::Null).id;
        known.push((expr, id));
        known.len() - 1
    });
    known[index].1.clone()
}

/// Computes the windows of the expressions, and rewrites them to use the result.
pub fn apply_windows(mut plan: LogicalPlan, exprs: &mut [&mut Expr]) -> Result<LogicalPlan> {
    let mut windows = Vec::new();
    for expr in exprs {
        let rewrite = |expr| match expr {
            Expr::WindowFunction(_) => Ok(Transformed::yes(ident(name_of(&mut windows, expr)))),
            other => Ok(Transformed::no(other)),
        };
        **expr = std::mem::take(*expr).transform_down(rewrite)?.data;
    }
    let keys = |expr: &Expr| {
        if let Expr::WindowFunction(it) = expr {
            Some((it.params.partition_by.clone(), it.params.order_by.clone()))
        } else {
            None
        }
    };
    while let Some(first) = windows.first().map(|(expr, _)| keys(expr)) {
        let alike = windows.extract_if(.., |(expr, _)| keys(expr) == first).map(|(expr, id)| expr.alias(id));
        plan = LogicalPlanBuilder::from(plan).window(Vec::from_iter(alike))?.build()?;
    }
    Ok(plan)
}
