//! Which column `df.name` means, once `df` has become a part of another DataFrame.
//!
//! Each column remembers the DataFrames that have had it. If several columns come from the one that is named, as in a
//! self-join, the one that has been through the fewest steps since is meant.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::Ident;

use crate::analysis::{Attribute, Origin, Relation, find};
use crate::error::{Result, bail, error};
use crate::types::same_name;

pub fn mark(relation: &mut Relation, plan_id: i64) {
    for column in relation.columns.iter_mut().filter(|column| !column.is_hidden) {
        column.origin = Some(Arc::new(Origin { plan_id, earlier: column.origin.take() }));
    }
}

/// Gives each column that only repeats an old one what is known of that.
pub fn inherit(mut relation: Relation, old: &[Attribute]) -> Relation {
    let LogicalPlan::Projection(projection) = &relation.plan else { return relation };
    let old = HashMap::<_, _>::from_iter(old.iter().map(|column| (&column.id, column)));
    let sources = HashMap::<_, _>::from_iter(projection.expr.iter().filter_map(|expr| match expr {
        Expr::Alias(alias) if let Expr::Column(source) = &*alias.expr => {
            Some((&alias.name, *old.get(&source.name)?))
        }
        _ => None,
    }));
    for column in &mut relation.columns {
        if let Some(source) = sources.get(&column.id) {
            column.metadata = source.metadata.clone();
            if same_name(&source.name, &column.name) {
                (column.origin, column.qualifier) = (source.origin.clone(), source.qualifier.clone());
            }
        }
    }
    relation
}

/// The same, for a relation whose columns stand for the old ones in order.
pub fn inherit_by_place(mut relation: Relation, old: &[Attribute]) -> Relation {
    for (column, old) in relation.columns.iter_mut().zip(old.iter().filter(|old| !old.is_hidden)) {
        *column = Attribute { id: column.id.clone(), data_type: column.data_type.clone(), ..old.clone() };
    }
    relation
}

/// Whether one of `others` is the same column of the same DataFrame.
pub fn is_among(column: &Attribute, others: &[Attribute]) -> bool {
    let Some(own) = &column.origin else { return false };
    others.iter().filter_map(|other| other.origin.as_ref()).any(|other| Arc::ptr_eq(own, other))
}

fn steps_since(column: &Attribute, plan_id: i64) -> Option<usize> {
    std::iter::successors(column.origin.as_deref(), |it| it.earlier.as_deref())
        .position(|it| it.plan_id == plan_id)
}

/// The columns that have come from a DataFrame by the shortest way.
fn nearest<'c>(columns: impl Iterator<Item = &'c Attribute>, plan_id: i64) -> Vec<&'c Attribute> {
    let found = Vec::from_iter(columns.filter_map(|column| Some((column, steps_since(column, plan_id)?))));
    let least = found.iter().map(|it| it.1).min();
    found.into_iter().filter(|it| Some(it.1) == least).map(|it| it.0).collect()
}

/// `df["*"]`
pub fn all_of(columns: &[Attribute], plan_id: i64) -> Result<Vec<&Attribute>> {
    let is_nearest = |column: &&Attribute| {
        let namesakes = columns.iter().filter(|other| other.name == column.name);
        nearest(namesakes, plan_id).iter().any(|it| it.id == column.id)
    };
    match Vec::from_iter(columns.iter().filter(is_nearest)) {
        none if none.is_empty() => {
            bail!("CANNOT_RESOLVE_DATAFRAME_COLUMN", "`*` is of a DataFrame that this one is not made from")
        }
        found => Ok(found),
    }
}

/// A column, and how many parts of the name mean it. It gives `None` for a name that SQL's own rules should resolve.
pub fn find_column<'c>(
    scopes: impl Iterator<Item = &'c [Attribute]>,
    parts: &[Ident],
    plan_id: Option<i64>,
) -> Result<Option<(&'c Attribute, usize)>> {
    let name = &parts[0].value;
    for columns in scopes {
        let mut named = columns.iter().filter(|column| same_name(&column.name, name));
        let Some(plan_id) = plan_id else {
            // A filter or a sort may use a column that has just been left out.
            return Ok(if find(columns, parts)?.is_some() {
                None
            } else {
                named.next().map(|column| (column, 1))
            });
        };
        match nearest(named, plan_id)[..] {
            [column] => return Ok(Some((column, 1))),
            [] => {}
            _ => bail!(
                "AMBIGUOUS_COLUMN_REFERENCE",
                "both sides of the join have `{name}` from the same DataFrame; write df.alias(\"a\") and col(\"a.{name}\")"
            ),
        }
        let own =
            Vec::from_iter(columns.iter().filter(|column| steps_since(column, plan_id).is_some()).cloned());
        if let Some((found, used)) = find(&own, parts)? {
            return Ok(columns.iter().find(|column| column.id == found.id).map(|column| (column, used)));
        }
    }
    plan_id.map_or(Ok(None), |_| {
        Err(error!(
            "CANNOT_RESOLVE_DATAFRAME_COLUMN",
            "`{name}` is of a DataFrame that this one does not have it from; write col(\"{name}\") to use this one's own"
        ))
    })
}
