//! A whole query: its common tables, its body, its order and its limit.

use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::sql::sqlparser::ast::{self, Ident, LimitClause, SetExpr, Spanned};

use super::{Analyzer, Relation, from};
use crate::error::{Result, bail, error, refuse};
use crate::expressions::{CastMode, Typed};
use crate::types::same_name;

impl Analyzer<'_> {
    pub fn query(&self, query: &ast::Query) -> Result<Relation> {
        if !query.pipe_operators.is_empty() {
            refuse!("the pipe operator |>; use a subquery");
        } else if query.fetch.is_some() || !query.locks.is_empty() || query.for_clause.is_some() {
            bail!("PARSE_SYNTAX_ERROR", "Spark SQL has no FETCH or FOR clause; use LIMIT");
        }
        let mut analyzer = self.clone();
        for table in query.with.iter().flat_map(|with| &with.cte_tables) {
            let name = &table.alias.name;
            if query.with.as_ref().is_some_and(|with| with.recursive) {
                refuse!("WITH RECURSIVE");
            } else if analyzer.common_tables[self.common_tables.len()..]
                .iter()
                .any(|it| same_name(&it.0, &name.value))
            {
                return Err(
                    error!("DUPLICATED_CTE_NAMES", "WITH defines `{}` twice", name.value).at(name.span)
                );
            }
            let relation = from::aliased(analyzer.query(&table.query)?, Some(&table.alias))?;
            analyzer.define(&name.value, relation);
        }
        let sorted = match (&*query.body, &query.order_by) {
            (SetExpr::Select(select), order_by) => analyzer.select(select, order_by.as_ref())?,
            (body, Some(order_by)) => analyzer.sort(analyzer.body(body)?, order_by)?,
            (body, None) => analyzer.body(body)?,
        };
        match &query.limit_clause {
            None => sorted,
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                let fetch = limit.as_ref().map(|limit| self.row_count(limit, "LIMIT")).transpose()?;
                let skip = offset.as_ref().map_or(Ok(0), |offset| self.row_count(&offset.value, "OFFSET"))?;
                sorted.then(|plan| plan.limit(skip, fetch))?
            }
            Some(other) => refuse!("`{other}`; write LIMIT n OFFSET m"),
        }
        .bounded()
    }

    /// As in Spark it must be an `INT`, so that a limit and an offset together fit in the sandbox's 32 bits.
    pub(super) fn row_count(&self, expr: &ast::Expr, clause: &str) -> Result<usize> {
        let value = self.resolve(expr, &[], clause)?;
        let count = value
            .constant_integer()?
            .filter(|_| value.data_type == datafusion::arrow::datatypes::DataType::Int32);
        let invalid = || {
            error!("INVALID_LIMIT_LIKE_EXPRESSION", "{clause} needs a constant INT from 0 to {}", i32::MAX)
                .at(expr.span())
        };
        count.and_then(|count| count.try_into().ok()).ok_or_else(invalid)
    }

    pub(super) fn body(&self, body: &SetExpr) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => self.select(select, None),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { .. } => self.set_operation(body),
            SetExpr::Values(values) => self.values(values),
            SetExpr::Table(table) => {
                self.table(&Vec::from_iter(table.schema_name.iter().chain(&table.table_name).map(Ident::new)))
            }
            _ => refuse!("WITH before a statement that is no query; put it after INSERT INTO table"),
        }
    }

    fn values(&self, values: &ast::Values) -> Result<Relation> {
        let row = |row: &Vec<ast::Expr>| {
            row.iter().map(|cell| self.resolve(cell, &[], "VALUES")).collect::<Result<Vec<_>>>()
        };
        let rows = values.rows.iter().map(|cells| row(&cells.content)).collect::<Result<Vec<_>>>()?;
        let width = rows.first().map_or(0, Vec::len);
        if let Some(other) = rows.iter().position(|row| row.len() != width) {
            bail!(
                "INVALID_INLINE_TABLE",
                "row {} of VALUES has {} values, and the first has {width}",
                other + 1,
                rows[other].len()
            );
        }
        let mut types = Vec::new();
        for column in 0..width {
            let all = rows.iter().map(|row| &row[column].data_type);
            // Text is not promoted here, as it is in a comparison.
            let is_text = |it: &&datafusion::arrow::datatypes::DataType| **it == crate::types::STRING;
            if all.clone().any(|it| is_text(&it)) && all.clone().any(|it| !is_text(&it) && !it.is_null()) {
                bail!(
                    "INVALID_INLINE_TABLE",
                    "column {} of VALUES has both text and other values; cast some",
                    column + 1
                );
            }
            types.push(self.binder.common_type("a column of VALUES", all)?);
        }
        let cell = |(value, to): (Typed, _)| match self
            .binder
            .cast(value.clone(), to, CastMode::Ansi)?
            .constant()?
        {
            Some(constant) => Ok(Typed::literal(constant).expr),
            None => refuse!("`{}` in VALUES, which is not constant; use SELECT", value.name),
        };
        let rows = rows
            .into_iter()
            .map(|row| row.into_iter().zip(&types).map(cell).collect())
            .collect::<Result<_>>()?;
        let names = Vec::from_iter((1..=width).map(|number| format!("col{number}")));
        Relation::of_plan(LogicalPlanBuilder::values(rows)?.build()?)?.renamed(&names)
    }
}
