//! [`DataFrame`]: a query that a job builds step by step.

use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::JoinType;
use datafusion::sql::sqlparser::ast::{self, Ident, SelectItem};
use datafusion::sql::sqlparser::parser::Parser;

use crate::analysis::{self, JoinCondition, Relation};
use crate::error::{Result, bail, error};
use crate::names::TemporaryView;
use crate::output::{OutputFormat, Printer};
use crate::session::SparkSession;
use crate::syntax::{self, IfExists};
use crate::types::{self, same_name};
use crate::writer::DataFrameWriter;

/// How many rows [`DataFrame::show`] prints.
const SHOWN_ROWS: usize = 20;

/// A query whose columns are known, and whose rows are computed when they are asked for. Cloning one is cheap.
///
/// Its methods take SQL, such as `"price * 2 AS twice"`, and fail at once if a name or a type is wrong.
#[derive(Clone)]
#[must_use = "a DataFrame computes nothing until its rows are asked for"]
pub struct DataFrame {
    pub(crate) session: SparkSession,
    pub(crate) relation: Relation,
    /// How the UI names it.
    pub(crate) text: Arc<str>,
}

/// The rows of a [`DataFrame`] in groups. [`agg`](Self::agg) makes a row of each.
#[must_use = "it needs agg"]
pub struct GroupedData {
    rows: DataFrame,
    keys: Vec<String>,
}

fn parse_all<T>(
    texts: impl IntoIterator<Item: AsRef<str>>,
    parse: fn(&mut Parser) -> Result<T>,
) -> Result<Vec<T>> {
    texts.into_iter().map(|text| syntax::parse(text.as_ref(), parse)).collect()
}

fn expression(text: &str) -> Result<ast::Expr> {
    syntax::parse(text, |parser| Ok(parser.parse_expr()?))
}

impl DataFrame {
    pub(crate) fn new(session: &SparkSession, relation: Relation, text: &str) -> Self {
        Self { session: session.clone(), relation, text: text.into() }
    }

    fn then(&self, relation: Result<Relation>) -> Result<Self> {
        Ok(Self { relation: relation?.bounded()?, session: self.session.clone(), text: self.text.clone() })
    }

    /// The name of each column, and its type as `DESCRIBE` shows it.
    pub fn columns(&self) -> Vec<(String, String)> {
        self.relation.visible().map(|column| (column.name.clone(), types::name(&column.data_type))).collect()
    }

    /// Takes the items of a select list.
    pub fn select(&self, items: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        self.select_grouped(parse_all(items, |parser| Ok(parser.parse_select_item()?))?, Vec::new())
    }

    fn select_grouped(&self, projection: Vec<SelectItem>, keys: Vec<ast::Expr>) -> Result<Self> {
        self.then(self.session.analyzer().select_items(self.relation.clone(), projection, keys))
    }

    /// Adds a column, or replaces the one of that name.
    pub fn with_column(&self, name: &str, value: &str) -> Result<Self> {
        let item = SelectItem::ExprWithAlias { expr: expression(value)?, alias: Ident::new(name) };
        let mut all =
            self.select_grouped(vec![SelectItem::Wildcard(Default::default()), item], Vec::new())?;
        let columns = &mut all.relation.columns;
        if let Some(old) =
            columns[..columns.len() - 1].iter().position(|column| same_name(&column.name, name))
        {
            columns.swap_remove(old);
        }
        Ok(all)
    }

    /// Leaves out columns. A name that no column has is an error.
    pub fn drop(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        let mut kept = self.clone();
        for name in names {
            let column = self.session.analyzer().resolve(
                &ast::Expr::Identifier(Ident::new(name.as_ref())),
                &self.relation.columns,
                "drop",
            )?;
            kept.relation.columns.retain(|own| own.expr() != column.expr);
        }
        Ok(kept)
    }

    /// Keeps the rows for which a condition is true.
    pub fn filter(&self, condition: &str) -> Result<Self> {
        self.then(self.session.analyzer().filter(self.relation.clone(), &expression(condition)?))
    }

    /// Groups the rows by some expressions, which may have aliases.
    pub fn group_by(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> GroupedData {
        GroupedData { rows: self.clone(), keys: keys.into_iter().map(|key| key.as_ref().into()).collect() }
    }

    /// Gives the columns a table's name, such as the `a` of `a.id`, for the condition of a join.
    pub fn alias(&self, name: &str) -> Result<Self> {
        self.then(self.relation.renewed().map(|relation| relation.qualified(&[name.into()])))
    }

    /// `how` is `inner`, `left`, `right`, `full`, `semi` or `anti`. `on` is a condition, or the names of columns that both
    /// sides have, as in `USING`.
    pub fn join(&self, other: &Self, on: &str, how: &str) -> Result<Self> {
        let join_type = match &*how.to_lowercase().replace(['_', ' '], "") {
            "inner" | "cross" => JoinType::Inner,
            "left" | "leftouter" => JoinType::Left,
            "right" | "rightouter" => JoinType::Right,
            "full" | "outer" | "fullouter" => JoinType::Full,
            "semi" | "leftsemi" => JoinType::LeftSemi,
            "anti" | "leftanti" => JoinType::LeftAnti,
            _ => bail!(
                "UNSUPPORTED_JOIN_TYPE",
                "a join is inner, left, right, full, semi or anti, and cannot be `{how}`"
            ),
        };
        let parts = syntax::parse(on, |parser| Ok(parser.parse_comma_separated(Parser::parse_expr)?))?;
        let names = parts
            .iter()
            .map(|part| if let ast::Expr::Identifier(name) = part { Some(name.clone()) } else { None });
        let condition = match (names.collect(), &parts[..]) {
            (Some(names), _) => JoinCondition::Using(names),
            (None, [condition]) => JoinCondition::On(condition),
            _ => bail!("PARSE_SYNTAX_ERROR", "a join takes one condition; join several with AND"),
        };
        // The other side may be this one again.
        let mut right = other.relation.renewed()?;
        right
            .columns
            .iter_mut()
            .zip(other.relation.visible())
            .for_each(|(new, old)| new.qualifier = old.qualifier.clone());
        self.then(self.session.analyzer().join(self.relation.clone(), right, join_type, condition))
    }

    /// The rows of both, with their columns matched by position, as in `UNION ALL`.
    pub fn union(&self, other: &Self) -> Result<Self> {
        self.then(self.session.analyzer().union(vec![self.relation.clone(), other.relation.clone()]))
    }

    /// Each different row once.
    pub fn distinct(&self) -> Result<Self> {
        self.then(self.relation.renewed().and_then(analysis::distinct))
    }

    /// Takes keys such as `"total DESC"`.
    pub fn order_by(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        let keys = parse_all(keys, |parser| Ok(parser.parse_order_by_expr()?))?;
        let order = ast::OrderBy { kind: ast::OrderByKind::Expressions(keys), interpolate: None };
        self.then(self.session.analyzer().sort(self.relation.clone(), &order))
    }

    /// The first rows.
    pub fn limit(&self, rows: usize) -> Result<Self> {
        self.then(self.relation.clone().then(|plan| plan.limit(0, Some(rows.min(i32::MAX as usize)))))
    }

    /// Computes the rows now, and keeps them on the executors' nodes for as long as the result is used.
    pub fn cache(&self) -> Result<Self> {
        self.then(self.session.logged(&self.text, || self.session.stored(self.relation.clone())))
    }

    /// Lets SQL use the rows by a name, in place of any temporary view that had it.
    pub fn create_temp_view(&self, name: &str) -> Result<()> {
        self.session.put_temporary_view(
            &[Ident::new(name)],
            IfExists::Replace,
            TemporaryView::Rows(self.relation.clone()),
        )
    }

    /// The options for saving the rows.
    pub fn write(&self) -> DataFrameWriter {
        DataFrameWriter::new(self.clone())
    }

    /// How many rows there are.
    pub fn count(&self) -> Result<u64> {
        Ok(self.select(["count(*)"])?.collect::<(i64,)>()?[0].0 as u64)
    }

    /// Prints the first 20 rows as a table.
    pub fn show(&self) -> Result<()> {
        let (mut out, mut rows) = (std::io::stdout().lock(), 0);
        let mut printer = Printer::new(OutputFormat::Table, true, self, &mut out);
        self.limit(SHOWN_ROWS + 1)?.for_each_batch(&mut |batch| {
            let shown = batch.num_rows().min(SHOWN_ROWS.saturating_sub(rows));
            rows += batch.num_rows();
            printer.print(&batch.slice(0, shown)).map(|()| true)
        })?;
        printer.finish()?;
        let more =
            if rows > SHOWN_ROWS { format!("only showing top {SHOWN_ROWS} rows\n") } else { String::new() };
        out.write_all(more.as_bytes()).map_err(|error| error!("OUTPUT_FAILED", "{error}"))
    }

    /// The stages that would run, as `EXPLAIN` shows them.
    pub fn explain(&self) -> Result<String> {
        Ok(crate::commands::plan_text(&self.session.stages_of(&self.relation.renewed()?, false)?, false))
    }

    /// Gives the rows to `take` in order, until it returns false.
    pub(crate) fn for_each_batch(&self, take: &mut dyn FnMut(RecordBatch) -> Result<bool>) -> Result<()> {
        let plan = self.relation.renewed()?.plan;
        self.session.logged(&self.text, || {
            self.session.run(|execution| execution.fetch(&execution.prepare(&plan)?, false, take))
        })
    }
}

impl GroupedData {
    /// A row for each group, with its keys and then these aggregates.
    pub fn agg(&self, aggregates: impl IntoIterator<Item: AsRef<str>>) -> Result<DataFrame> {
        let item = |parser: &mut Parser| Ok(parser.parse_select_item()?);
        let keys = parse_all(&self.keys, item)?;
        let exprs = keys.iter().map(|key| match key {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Ok(expr.clone()),
            other => Err(error!("PARSE_SYNTAX_ERROR", "`{other}` cannot be a key")),
        });
        let exprs = exprs.collect::<Result<_>>()?;
        self.rows.select_grouped([keys, parse_all(aggregates, item)?].concat(), exprs)
    }
}

impl std::fmt::Debug for DataFrame {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("DataFrame").field(&self.columns()).finish()
    }
}
