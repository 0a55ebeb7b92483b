//! What can follow `FROM`: tables, files, subqueries and table functions.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{self, Ident, ObjectName, Spanned, TableAlias, TableFactor};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::generators::{self, Generator};
use super::joins::JoinCondition;
use super::scope::Scope;
use super::{Analyzer, Relation};
use crate::error::{Result, bail, excerpt, refuse};
use crate::expressions::Typed;
use crate::syntax::Options;
use crate::tables;
use crate::types::same_name;

pub fn parts(name: &ObjectName) -> Vec<Ident> {
    name.0.iter().filter_map(|part| part.as_ident().cloned()).collect()
}

pub fn aliased(relation: Relation, alias: Option<&TableAlias>) -> Result<Relation> {
    let Some(TableAlias { name, columns, .. }) = alias else { return Ok(relation) };
    let names = Vec::from_iter(columns.iter().map(|column| column.name.value.clone()));
    Ok(relation
        .renamed(&names)
        .map_err(|error| error.at(name.span))?
        .qualified(std::slice::from_ref(&name.value)))
}

impl Analyzer<'_> {
    pub(super) fn from(&self, tables: &[ast::TableWithJoins]) -> Result<Relation> {
        let Some((first, others)) = tables.split_first() else { return Relation::one_row() };
        others.iter().try_fold(self.joined(first)?, |left, next| {
            let (cross, none) = (datafusion::common::JoinType::Inner, JoinCondition::None);
            match next.joins.is_empty() {
                true => self.join_factor(left, &next.relation, cross, none),
                false => self.join(left, self.joined(next)?, cross, none),
            }
        })
    }

    pub(super) fn factor(&self, factor: &TableFactor) -> Result<Relation> {
        match factor {
            TableFactor::Table { sample: Some(sample), .. }
            | TableFactor::Derived { sample: Some(sample), .. } => {
                let (ast::TableSampleKind::BeforeTableAlias(sample)
                | ast::TableSampleKind::AfterTableAlias(sample)) = sample;
                let Some(ast::TableSampleQuantity { value, unit: Some(ast::TableSampleUnit::Rows), .. }) =
                    &sample.quantity
                else {
                    refuse!("TABLESAMPLE of a share of the rows; use WHERE rand() < fraction")
                };
                let (mut whole, rows) = (factor.clone(), self.row_count(value, "TABLESAMPLE")?);
                if let TableFactor::Table { sample, .. } | TableFactor::Derived { sample, .. } = &mut whole {
                    *sample = None;
                }
                self.factor(&whole)?.then(|plan| plan.limit(0, Some(rows)))
            }
            TableFactor::Table { name, alias, args: None, version: None, with_hints, .. } => {
                let options = with_hints.iter().map(option).collect::<Result<_>>()?;
                aliased(self.table_with(&parts(name), options)?, alias.as_ref())
            }
            TableFactor::Table { name, alias, args: Some(ast::TableFunctionArgs { args, .. }), .. }
            | TableFactor::Function { name, args, alias, .. } => aliased(
                self.table_function(name, args).map_err(|error| error.at(name.span()))?,
                alias.as_ref(),
            ),
            TableFactor::Derived { subquery, alias, .. } => {
                aliased(self.query(subquery)?.qualified(&[]), alias.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                aliased(self.joined(table_with_joins)?, alias.as_ref())
            }
            TableFactor::Pivot {
                table,
                aggregate_functions,
                value_column,
                value_source,
                default_on_null: None,
                alias,
            } => aliased(
                self.pivot(self.factor(table)?, aggregate_functions, value_column, value_source)?,
                alias.as_ref(),
            ),
            TableFactor::Unpivot { table, value, name, columns, null_inclusion, alias } => {
                let keeps_nulls = *null_inclusion == Some(ast::NullInclusion::IncludeNulls);
                aliased(self.unpivot(self.factor(table)?, value, name, columns, keeps_nulls)?, alias.as_ref())
            }
            other => refuse!("the table `{}`", excerpt(&other.to_string(), 100)),
        }
    }

    /// A common table, a view, a table, or files.
    pub fn table(&self, name: &[Ident]) -> Result<Relation> {
        self.table_with(name, Options::new())
    }

    fn table_with(&self, name: &[Ident], options: Options) -> Result<Relation> {
        let common =
            |only: &Ident| self.common_tables.iter().rev().find(|table| same_name(&table.0, &only.value));
        match name {
            [only]
                if options.is_empty()
                    && let Some(table) = common(only) =>
            {
                Ok(table.1.renewed()?.qualified(std::slice::from_ref(&only.value)))
            }
            _ => self
                .session
                .table_relation(self, name, options)
                .map_err(|error| error.at(Span::union_iter(name.iter().map(|part| part.span)))),
        }
    }

    fn table_function(&self, name: &ObjectName, args: &[ast::FunctionArg]) -> Result<Relation> {
        let (name, scope) = (name.to_string().to_lowercase(), Scope::new(self, &[]));
        let args = scope.argument_list(&name, args)?;
        if generators::NAMES.contains(&&*name) {
            return Generator::new(&self.binder, &name, args)?.apply(Relation::one_row()?);
        } else if name.starts_with("read_") {
            refuse!("the table function {name}; write the path itself, as in FROM 'sales.csv'");
        } else if name != "range" {
            refuse!("the table function {name}");
        }
        let number = |arg: &Typed| {
            let whole =
                self.binder.implicit("range", arg.clone(), &datafusion::arrow::datatypes::DataType::Int64)?;
            whole.constant_integer()?.ok_or_else(|| arg.mismatch("range", "constant integers"))
        };
        let (start, end, step) = match args.iter().map(number).collect::<Result<Vec<_>>>()?[..] {
            [end] => (0, end, 1),
            [start, end] => (start, end, 1),
            [start, end, step] | [start, end, step, _] if step != 0 => (start, end, step),
            _ => bail!(
                "WRONG_NUM_ARGS",
                "range takes an end, or a start, an end and perhaps a step that is not 0"
            ),
        };
        Relation::scan("range", Arc::new(tables::range(start, end, step, self.session.sizing())))
    }
}

/// One `key = value` of the `WITH (...)` after a path.
fn option(given: &ast::Expr) -> Result<(String, String)> {
    let text = |side: &ast::Expr| match side {
        ast::Expr::Identifier(name) => Some(name.value.clone()),
        ast::Expr::Value(it) => Some(it.value.clone().into_string().unwrap_or_else(|| it.to_string())),
        _ => None,
    };
    if let ast::Expr::BinaryOp { left, op: ast::BinaryOperator::Eq, right } = given
        && let Some((key, value)) = text(left).zip(text(right))
    {
        return Ok((key.to_lowercase(), value));
    }
    bail!("PARSE_SYNTAX_ERROR", "write each option after WITH as in (encoding = 'windows-1252')")
}
