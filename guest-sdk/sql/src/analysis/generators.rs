//! `explode` and its kin, which make several rows of one.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, NullHandling, UnnestOptions};
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{self, Ident, Spanned};

use super::calls::function_name;
use super::scope::Scope;
use super::{Analyzer, Attribute, Relation};
use crate::error::{Result, bail, refuse};
use crate::expressions::{Binder, Typed, element_type};

pub const NAMES: [&str; 8] = [
    "explode",
    "explode_outer",
    "posexplode",
    "posexplode_outer",
    "inline",
    "inline_outer",
    "stack",
    "json_tuple",
];

/// Arrays of equal length, whose items become the columns of new rows.
pub struct Generator {
    pub lists: Vec<Typed>,
    pub columns: Vec<Attribute>,
    /// Whether a row with no items is kept, with nulls.
    is_outer: bool,
}

impl Generator {
    /// Each list has the name of its column.
    pub fn of_lists(lists: Vec<Typed>) -> Self {
        let column = |list: &Typed| {
            Attribute::new(&list.name, element_type(&list.data_type).expect("it is a list").clone())
        };
        Self { columns: lists.iter().map(column).collect(), lists, is_outer: false }
    }

    /// Gives `None` if the expression is no call of a generator.
    pub fn of(scope: &Scope, expr: &ast::Expr) -> Result<Option<Self>> {
        let ast::Expr::Function(function) = expr else { return Ok(None) };
        let name = function_name(function);
        let new = || {
            Self::new(scope.binder(), &name, scope.arguments(function)?)
                .map_err(|error| error.at(expr.span()))
        };
        NAMES.contains(&&*name).then(new).transpose()
    }

    pub fn new(binder: &Binder, name: &str, args: Vec<Typed>) -> Result<Self> {
        let kind = name.trim_end_matches("_outer");
        let mut lists = match (kind, &args[..]) {
            ("explode" | "posexplode", [value]) => match value.data_type {
                DataType::List(_) => vec![value.clone().named("col")],
                DataType::Map(..) => vec![
                    binder.map_part(value.clone(), 0)?.named("key"),
                    binder.map_part(value.clone(), 1)?.named("value"),
                ],
                _ => return Err(value.mismatch(name, "an array or a map")),
            },
            ("inline", [value]) => match element_type(&value.data_type) {
                Some(DataType::Struct(fields)) if !fields.is_empty() => fields
                    .iter()
                    .map(|field| Ok(binder.field(value.clone(), field.name())?.named(field.name())))
                    .collect::<Result<_>>()?,
                _ => return Err(value.mismatch(name, "an array of structs")),
            },
            ("stack", [rows, values @ ..]) if !values.is_empty() => stack(binder, rows, values)?,
            ("json_tuple", [json, keys @ ..]) if !keys.is_empty() => {
                let column = |(number, key): (usize, &Typed)| {
                    let value = binder.call("json_field", [json.clone(), key.clone()])?;
                    Ok(binder.call("array", [value])?.named(format!("c{number}")))
                };
                keys.iter().enumerate().map(column).collect::<Result<_>>()?
            }
            _ => bail!("WRONG_NUM_ARGS", "{name} cannot take {} arguments", args.len()),
        };
        if kind == "posexplode" {
            lists.insert(0, binder.positions(lists[0].clone()).named("pos"));
        }
        if lists.len() > 1 && args.iter().any(|arg| arg.expr.is_volatile()) {
            refuse!("{name} of a random value; select it in a subquery");
        }
        Ok(Self { is_outer: kind != name, ..Self::of_lists(lists) })
    }

    pub fn outer(self) -> Self {
        Self { is_outer: true, ..self }
    }

    /// Without names, the columns keep their own.
    pub fn named(mut self, names: &[Ident]) -> Result<Self> {
        if !names.is_empty() && names.len() != self.columns.len() {
            bail!(
                "UDTF_ALIAS_NUMBER_MISMATCH",
                "the generator makes {} columns, and has {} aliases",
                self.columns.len(),
                names.len()
            );
        }
        self.columns.iter_mut().zip(names).for_each(|(column, name)| column.name = name.value.clone());
        Ok(self)
    }

    pub fn qualified(mut self, table: &str) -> Self {
        self.columns.iter_mut().for_each(|column| column.qualifier = vec![table.into()]);
        self
    }

    /// Adds its columns to a relation.
    pub fn apply(self, mut input: Relation) -> Result<Relation> {
        let mut exprs = Vec::from_iter(input.plan.schema().columns().into_iter().map(Expr::Column));
        exprs.extend(
            self.lists.into_iter().zip(&self.columns).map(|(list, column)| list.expr.alias(&column.id)),
        );
        let unnested = self.columns.iter().map(|column| Column::from_name(&column.id)).collect();
        let nulls = if self.is_outer { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
        input.columns.extend(self.columns);
        input.with_projection(exprs)?.then(|plan| {
            plan.unnest_columns_with_options(unnested, UnnestOptions::new().with_null_handling(nulls))
        })
    }
}

/// Lays values out in rows.
fn stack(binder: &Binder, rows: &Typed, values: &[Typed]) -> Result<Vec<Typed>> {
    let count = rows.constant_integer()?.filter(|count| (1..=10_000).contains(count));
    let count =
        count.ok_or_else(|| rows.mismatch("stack", "a constant number of rows, from 1 to 10,000"))? as usize;
    let (width, null) = (values.len().div_ceil(count), Typed::null(&DataType::Null)?);
    let column = |column: usize| {
        let cells =
            Vec::from_iter((0..count).map(|row| values.get(row * width + column).unwrap_or(&null).clone()));
        let typed = Vec::from_iter(cells.iter().filter(|cell| !cell.data_type.is_null()));
        match typed.iter().find(|cell| cell.data_type != typed[0].data_type) {
            Some(other) => Err(other.mismatch(
                "stack",
                &format!("{} in column {column}", crate::types::upper(&typed[0].data_type)),
            )),
            None => Ok(binder.call("array", cells)?.named(format!("col{column}"))),
        }
    };
    (0..width).map(column).collect()
}

impl Analyzer<'_> {
    pub(super) fn lateral_view(&self, input: Relation, view: &ast::LateralView) -> Result<Relation> {
        let Some(generator) = Generator::of(&Scope::new(self, &input.columns), &view.lateral_view)? else {
            refuse!("LATERAL VIEW {}; use one of {}", view.lateral_view, NAMES.join(", "));
        };
        let table =
            super::from::parts(&view.lateral_view_name).pop().map(|name| name.value).unwrap_or_default();
        let generator = generator.named(&view.lateral_col_alias)?.qualified(&table);
        if view.outer { generator.outer() } else { generator }.apply(input)
    }
}
