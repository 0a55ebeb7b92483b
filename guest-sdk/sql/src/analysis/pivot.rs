//! `PIVOT` and `UNPIVOT`.

use std::collections::HashSet;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, Operator, lit};
use datafusion::sql::sqlparser::ast::{Expr as Sql, ExprWithAlias, Ident, PivotValueSource};

use super::aggregation::Grouping;
use super::expression::{column_name, members};
use super::generators::Generator;
use super::scope::{Scope, is_aggregate};
use super::{Analyzer, Relation};
use crate::error::{Result, bail, refuse};
use crate::expressions::{CastMode, Typed, connect};
use crate::types::STRING;

/// The columns that some values do not use.
fn others<'v>(input: &Relation, used: impl IntoIterator<Item = &'v Typed>) -> Vec<Typed> {
    let used = HashSet::<_>::from_iter(
        used.into_iter().flat_map(|value| value.expr.column_refs()).map(|column| &column.name),
    );
    input.visible().filter(|column| !used.contains(&column.id)).map(|column| column.value()).collect()
}

impl Analyzer<'_> {
    /// Each new column is an aggregate of the rows with one value, grouped by the columns that are not used.
    pub(super) fn pivot(
        &self,
        input: Relation,
        aggregates: &[ExprWithAlias],
        column: &[Sql],
        values: &PivotValueSource,
    ) -> Result<Relation> {
        let PivotValueSource::List(values) = values else { refuse!("PIVOT without a list of values") };
        let column = &if let [one] = column { one.clone() } else { Sql::Tuple(column.into()) };
        let scope = Scope::new(self, &input.columns);
        let (column, aggregates) = (
            scope.per_row(column, "PIVOT")?,
            aggregates.iter().map(|it| scope.aliased(it)).collect::<Result<Vec<_>>>()?,
        );
        let values = values
            .iter()
            .map(|it| Ok((scope.resolve(&it.expr)?, it.alias.as_ref().map(|alias| alias.value.clone()))));
        let (values, keys) =
            (values.collect::<Result<_>>()?, others(&input, aggregates.iter().chain([&column])));
        self.pivot_by(input, keys, column, values, &aggregates)
    }

    /// Each value may have an alias.
    pub fn pivot_by(
        &self,
        input: Relation,
        keys: Vec<Typed>,
        column: Typed,
        values: Vec<(Typed, Option<String>)>,
        aggregates: &[Typed],
    ) -> Result<Relation> {
        let binder = &self.binder;
        if let Some(other) = aggregates.iter().find(|value| !is_aggregate(&value.expr)) {
            bail!(
                "AGGREGATE_EXPRESSION_REQUIRED_FOR_PIVOT",
                "PIVOT needs an aggregate, and `{}` is none",
                other.name
            );
        }
        let mut items = keys.clone();
        for (value, alias) in values {
            if value.constant()?.is_none() {
                bail!(
                    "NON_LITERAL_PIVOT_VALUES",
                    "PIVOT needs constant values, and `{}` is none",
                    value.name
                );
            }
            let name = match alias {
                Some(alias) => alias,
                None => binder
                    .cast(value.clone(), &STRING, CastMode::Ansi)?
                    .constant_text()?
                    .unwrap_or("null".into()),
            };
            let value = binder.implicit("PIVOT", value, &column.data_type)?.named(name);
            let is_its_row = binder.compare(Operator::IsNotDistinctFrom, column.clone(), value.clone())?.expr;
            let filtered = |expr: Expr| {
                let rewrite = |mut expr: Expr| {
                    if let Expr::AggregateFunction(call) = &mut expr {
                        call.params.filter = Some(Box::new(
                            call.params
                                .filter
                                .take()
                                .into_iter()
                                .fold(is_its_row.clone(), |all, own| all.and(*own)),
                        ));
                    }
                    Ok(Transformed::yes(expr))
                };
                expr.transform_up(rewrite).map(|it| it.data)
            };
            for aggregate in aggregates {
                let name = if aggregates.len() == 1 {
                    value.name.clone()
                } else {
                    format!("{}_{}", value.name, aggregate.name)
                };
                let mut cell = Typed::new(filtered(aggregate.expr.clone())?, aggregate.data_type.clone());
                // In Spark even a count is null where there are no rows, if all the aggregates are numbers.
                if aggregates.iter().all(|it| it.data_type.is_numeric()) {
                    let has_rows =
                        filtered(datafusion::functions_aggregate::count::count(lit(1i64)))?.gt(lit(0i64));
                    cell = binder.case(vec![(Typed::boolean(has_rows), cell)], None)?;
                }
                items.push(cell.named(name));
            }
        }
        let plan = Grouping { keys, sets: None }
            .apply(input, &mut Vec::from_iter(items.iter_mut().map(|item| &mut item.expr)))?;
        Relation { plan, columns: Vec::new() }.project(items)
    }

    pub fn unpivot(
        &self,
        input: Relation,
        value: &Sql,
        name: &Ident,
        columns: &[ExprWithAlias],
        keeps_nulls: bool,
    ) -> Result<Relation> {
        let scope = Scope::new(self, &input.columns);
        let groups = columns
            .iter()
            .map(|group| scope.resolve_all(members(&group.expr)))
            .collect::<Result<Vec<_>>>()?;
        if groups.iter().any(|group| group.len() != members(value).len()) {
            bail!(
                "UNPIVOT_VALUE_SIZE_MISMATCH",
                "each group of UNPIVOT needs {} columns",
                members(value).len()
            );
        }
        let label = |(given, group): (&ExprWithAlias, &Vec<Typed>)| {
            let joined = || Vec::from_iter(group.iter().map(|column| &*column.name)).join("_");
            Typed::literal(given.alias.as_ref().map_or_else(joined, |alias| alias.value.clone()))
        };
        let labels = Vec::from_iter(columns.iter().zip(&groups).map(label));
        let mut lists = vec![self.binder.call("array", labels)?.named(&name.value)];
        for (place, target) in members(value).iter().enumerate() {
            let Sql::Identifier(target) = target else {
                bail!("PARSE_SYNTAX_ERROR", "UNPIVOT needs a name, and has `{target}`")
            };
            let cells = Vec::from_iter(groups.iter().map(|group| group[place].clone()));
            lists.push(self.binder.call("array", cells)?.named(&target.value));
        }
        let (mut items, generator) = (others(&input, groups.iter().flatten()), Generator::of_lists(lists));
        items.extend(generator.columns.iter().map(|column| column.value()));
        let present = generator.columns[1..].iter().map(|column| column.expr().is_not_null()).collect();
        let is_kept = connect(Operator::Or, present).filter(|_| !keeps_nulls).unwrap_or(lit(true));
        generator.apply(input)?.then(|plan| plan.filter(is_kept))?.project(items)
    }
}

impl Scope<'_> {
    pub fn aliased(&self, item: &ExprWithAlias) -> Result<Typed> {
        let name = item.alias.as_ref().map(|alias| alias.value.clone()).or_else(|| column_name(&item.expr));
        self.resolve(&item.expr).map(|value| name.into_iter().fold(value, Typed::named))
    }
}
