//! `PIVOT` and `UNPIVOT`.

use std::collections::HashSet;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, Operator, lit};
use datafusion::sql::sqlparser::ast::{Expr as Sql, ExprWithAlias, Ident, PivotValueSource};

use super::aggregation::Grouping;
use super::generators::Generator;
use super::scope::{Scope, is_aggregate};
use super::{Analyzer, Relation};
use crate::error::{Result, bail, refuse};
use crate::expressions::Typed;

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
        let (scope, binder) = (Scope::new(self, &input.columns), &self.binder);
        let aliased = |item: &ExprWithAlias| {
            scope.resolve(&item.expr).map(|it| item.alias.iter().fold(it, |it, alias| it.named(&alias.value)))
        };
        let (column, aggregates) =
            (scope.per_row(column, "PIVOT")?, aggregates.iter().map(aliased).collect::<Result<Vec<_>>>()?);
        if let Some(other) = aggregates.iter().find(|value| !is_aggregate(&value.expr)) {
            bail!(
                "AGGREGATE_EXPRESSION_REQUIRED_FOR_PIVOT",
                "PIVOT needs an aggregate, and `{}` is none",
                other.name
            );
        }
        let keys = others(&input, aggregates.iter().chain([&column]));
        let mut items = keys.clone();
        for value in values {
            let value = binder.implicit("PIVOT", aliased(value)?, &column.data_type)?;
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
            for aggregate in &aggregates {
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

    pub(super) fn unpivot(
        &self,
        input: Relation,
        value: &Sql,
        name: &Ident,
        columns: &[ExprWithAlias],
        keeps_nulls: bool,
    ) -> Result<Relation> {
        let Sql::Identifier(value) = value else { refuse!("UNPIVOT into several value columns") };
        let values =
            Scope::new(self, &input.columns).resolve_all(columns.iter().map(|column| &column.expr))?;
        let label = |(column, value): (&ExprWithAlias, &Typed)| {
            Typed::literal(column.alias.as_ref().map_or(&value.name, |alias| &alias.value).as_str())
        };
        let (mut items, labels) =
            (others(&input, &values), Vec::from_iter(columns.iter().zip(&values).map(label)));
        let lists = vec![
            self.binder.call("array", labels)?.named(&name.value),
            self.binder.call("array", values)?.named(&value.value),
        ];
        let generator = Generator::of_lists(lists);
        items.extend(generator.columns.iter().map(|column| column.value()));
        let is_kept = if keeps_nulls { lit(true) } else { generator.columns[1].expr().is_not_null() };
        generator.apply(input)?.then(|plan| plan.filter(is_kept))?.project(items)
    }
}
