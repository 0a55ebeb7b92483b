//! Finds what a name in an expression refers to.

use std::cell::Cell;

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, out_ref_col};
use datafusion::sql::sqlparser::ast::{self, Ident, NamedWindowDefinition, Spanned};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::{Analyzer, Attribute};
use crate::error::{Error, Result, bail, error, refuse, suggestion};
use crate::expressions::Typed;
use crate::expressions::lambdas::PARAMETER_NAME;
use crate::types::same_name;

/// How many columns an error lists.
const LISTED: usize = 12;
/// An alias is copied to where it is used, so a chain of them would make expressions of any depth.
const MAX_ALIAS_DEPTH: usize = 48;

#[derive(Clone)]
pub struct Scope<'a> {
    pub analyzer: &'a Analyzer<'a>,
    pub columns: &'a [Attribute],
    /// The items of the select list that names may refer to.
    pub aliases: &'a [Typed],
    /// Whether an alias hides a column of the same name, as in `ORDER BY`.
    pub prefers_aliases: bool,
    /// The parameters of the lambdas around the expression, the innermost last.
    pub parameters: Vec<Typed>,
    pub windows: &'a [NamedWindowDefinition],
    /// How many expressions are being resolved.
    pub depth: Cell<usize>,
}

pub fn is_aggregate(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(matches!(expr, Expr::AggregateFunction(_)))).unwrap_or(false)
}

pub fn is_windowed(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(matches!(expr, Expr::WindowFunction(_)))).unwrap_or(false)
}

fn is_deeper_than(expr: &Expr, depth: usize) -> bool {
    let visit = |part: &Expr| {
        Ok(if depth == 0 || is_deeper_than(part, depth - 1) {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    };
    expr.apply_children(visit).is_ok_and(|it| it == TreeNodeRecursion::Stop)
}

/// Whether a column's qualifier ends with these names.
pub fn is_qualified_by(column: &Attribute, given: &[Ident]) -> bool {
    given.len() <= column.qualifier.len()
        && column
            .qualifier
            .iter()
            .rev()
            .zip(given.iter().rev())
            .all(|(own, given)| same_name(own, &given.value))
}

fn spelled(parts: &[Ident]) -> String {
    Vec::from_iter(parts.iter().map(|part| &*part.value)).join(".")
}

/// A name that means exactly this column. No statement can spell it, since brackets are not quotes in Spark.
pub fn by_id(column: &Attribute) -> Vec<Ident> {
    vec![Ident::with_quote('[', &column.id), Ident::new(&column.name)]
}

/// The column that the start of a name refers to, and how many parts that takes. The rest are its fields.
pub fn find<'c>(columns: &'c [Attribute], parts: &[Ident]) -> Result<Option<(&'c Attribute, usize)>> {
    if parts[0].quote_style == Some('[') {
        return Ok(columns.iter().find(|column| column.id == parts[0].value).map(|column| (column, 2)));
    }
    for used in (1..=parts.len().min(4)).rev() {
        let (name, qualifier) = (&parts[used - 1].value, &parts[..used - 1]);
        let is_meant = |column: &&Attribute| {
            same_name(&column.name, name)
                && is_qualified_by(column, qualifier)
                && !(column.is_hidden && used == 1)
        };
        let found = Vec::from_iter(columns.iter().filter(is_meant));
        match found[..] {
            [] => {}
            [column] => return Ok(Some((column, used))),
            _ => {
                let full = |column: &&Attribute| {
                    format!(
                        "`{}`",
                        column
                            .qualifier
                            .last()
                            .into_iter()
                            .chain([&column.name])
                            .cloned()
                            .collect::<Vec<_>>()
                            .join(".")
                    )
                };
                let choices = Vec::from_iter(found.iter().map(full));
                if choices.iter().all(|choice| *choice == choices[0]) {
                    bail!(
                        "AMBIGUOUS_REFERENCE",
                        "{} columns are named {}; rename one, join on the name, or take it from its DataFrame, as in df[name]",
                        choices.len(),
                        choices[0]
                    );
                }
                let choices = choices.join(" or ");
                bail!(
                    "AMBIGUOUS_REFERENCE",
                    "`{}` could be {choices}; give its table, or an alias",
                    spelled(&parts[..used])
                );
            }
        }
    }
    Ok(None)
}

impl<'a> Scope<'a> {
    pub fn new(analyzer: &'a Analyzer<'a>, columns: &'a [Attribute]) -> Self {
        Self {
            analyzer,
            columns,
            aliases: &[],
            prefers_aliases: false,
            parameters: Vec::new(),
            windows: &[],
            depth: Cell::new(0),
        }
    }

    /// Resolves an expression that may have neither aggregates nor windows.
    pub fn per_row(&self, expr: &ast::Expr, clause: &str) -> Result<Typed> {
        let value = self.resolve(expr)?;
        if is_aggregate(&value.expr) || is_windowed(&value.expr) {
            let remedy = "use HAVING or QUALIFY, or compute it in a subquery";
            return Err(error!(
                "UNSUPPORTED_EXPR_FOR_OPERATOR",
                "{clause} cannot have an aggregate or a window function; {remedy}"
            )
            .at(expr.span()));
        }
        Ok(value)
    }

    pub fn name(&self, parts: &[Ident]) -> Result<Typed> {
        let span = Span::union_iter(parts.iter().map(|part| part.span));
        let (value, used) = self
            .start_of_name(parts)
            .and_then(|found| found.ok_or_else(|| self.unresolved(parts)))
            .map_err(|error| error.at(span))?;
        let is_parameter = matches!(value.expr, Expr::LambdaVariable(_));
        let value = value.named(if is_parameter { PARAMETER_NAME } else { &parts[used - 1].value });
        parts[used..].iter().try_fold(value, |value, field| {
            self.analyzer.binder.field(value, &field.value).map_err(|error| error.at(field.span))
        })
    }

    pub fn start_of_name(&self, parts: &[Ident]) -> Result<Option<(Typed, usize)>> {
        if let Some(parameter) = self.parameters.iter().rev().find(|it| same_name(&it.name, &parts[0].value))
        {
            return Ok(Some((parameter.clone(), 1)));
        }
        let column =
            || Ok::<_, Error>(find(self.columns, parts)?.map(|(column, used)| (column.value(), used)));
        // `t.a` means a table's column, even if an alias is called `t`.
        let found = match self.prefers_aliases && parts.len() == 1 {
            true => self.alias(&parts[0])?.map_or_else(column, |alias| Ok(Some(alias)))?,
            false => column()?.map_or_else(|| self.alias(&parts[0]), |column| Ok(Some(column)))?,
        };
        if found.is_some() {
            return Ok(found);
        }
        for outer in self.analyzer.outer.iter().rev() {
            if let Some((column, used)) = find(outer, parts)? {
                let reference = out_ref_col(column.data_type.clone(), Column::from_name(&column.id));
                return Ok(Some((Typed::new(reference, column.data_type.clone()), used)));
            }
        }
        Ok(None)
    }

    fn alias(&self, name: &Ident) -> Result<Option<(Typed, usize)>> {
        let mut found = self.aliases.iter().filter(|alias| same_name(&alias.name, &name.value));
        let Some(first) = found.next() else { return Ok(None) };
        if found.any(|other| other.expr != first.expr) {
            bail!(
                "AMBIGUOUS_REFERENCE",
                "several items of the select list are called `{}`; rename one",
                name.value
            );
        } else if !self.prefers_aliases && is_deeper_than(&first.expr, MAX_ALIAS_DEPTH) {
            bail!(
                "STATEMENT_TOO_COMPLEX",
                "`{}` nests over {MAX_ALIAS_DEPTH} deep, and cannot be used again; select it in a subquery",
                name.value
            );
        } else if first.expr.is_volatile() && !(self.prefers_aliases && self.depth.get() <= 1) {
            refuse!(
                "a second use of the random value `{}` in its own query; select it in a subquery",
                name.value
            );
        }
        Ok(Some((first.clone(), 1)))
    }

    fn unresolved(&self, parts: &[Ident]) -> Error {
        let outer = self.analyzer.outer.iter().rev().flat_map(|columns| columns.iter());
        let columns = Vec::from_iter(self.columns.iter().chain(outer));
        let names = columns.iter().map(|column| &*column.name).chain(
            self.aliases
                .iter()
                .map(|alias| &*alias.name)
                .filter(|name| columns.iter().all(|column| column.name != *name)),
        );
        let (name, qualifier) = parts.split_last().expect("a name has a part");
        let advice = match columns.iter().find(|column| same_name(&column.name, &name.value)) {
            Some(column) if !qualifier.is_empty() => {
                column.qualifier.last().map(|table| format!("; did you mean `{table}.{}`?", column.name))
            }
            _ => suggestion(&name.value, names.clone()).or_else(|| {
                let starts_so =
                    |it: &&str| it.split_once(' ').is_some_and(|(word, _)| same_name(word, &name.value));
                names
                    .clone()
                    .find(starts_so)
                    .map(|it| format!("; a name with a space needs backticks, as in `{it}`"))
            }),
        };
        let listed = || match Vec::from_iter(names.take(LISTED + 1)) {
            none if none.is_empty() => "; text needs single quotes".into(),
            many if many.len() > LISTED => format!("; the columns are {}, ...", many[..LISTED].join(", ")),
            few => format!("; the columns are {}", few.join(", ")),
        };
        error!(
            "UNRESOLVED_COLUMN",
            "there is no column `{}`{}",
            spelled(parts),
            advice.unwrap_or_else(listed)
        )
    }
}
