//! `UNION`, `INTERSECT` and `EXCEPT`.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, JoinType, NullEquality};
use datafusion::logical_expr::{LogicalPlan, Union, cast};
use datafusion::sql::sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};

use super::aggregation::apply_windows;
use super::select::distinct;
use super::{Analyzer, Attribute, Relation};
use crate::error::{Result, bail};
use crate::expressions::windows::Window;
use crate::expressions::{CastMode, Typed};

impl Analyzer<'_> {
    /// A chain of them is resolved in a loop, however long it is.
    pub(super) fn set_operation(&self, whole: &SetExpr) -> Result<Relation> {
        let (mut steps, mut first) = (Vec::new(), whole);
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = first {
            let keeps_duplicates = match set_quantifier {
                SetQuantifier::All => true,
                SetQuantifier::Distinct | SetQuantifier::None => false,
                other => bail!("PARSE_SYNTAX_ERROR", "Spark SQL has no {op} {other}"),
            };
            steps.push((*op, keeps_duplicates, &**right));
            first = left;
        }
        steps.reverse();
        let mut result = self.body(first)?;
        for run in steps.chunk_by(|a, b| a.0 == SetOperator::Union && (a.0, a.1) == (b.0, b.1)) {
            let (operator, keeps_duplicates, _) = run[0];
            let mut inputs = [Ok(result)]
                .into_iter()
                .chain(run.iter().map(|step| self.body(step.2)))
                .collect::<Result<Vec<_>>>()?;
            result = match operator {
                SetOperator::Union if keeps_duplicates => self.union(inputs)?,
                SetOperator::Union => distinct(self.union(inputs)?)?,
                _ => self.compare_rows(
                    inputs.remove(0),
                    inputs.remove(0),
                    operator == SetOperator::Intersect,
                    keeps_duplicates,
                )?,
            }
            .bounded()?;
        }
        Ok(result)
    }

    /// Each input's values, cast to the types that all have in common.
    fn aligned(&self, operation: &str, inputs: &[Relation]) -> Result<Vec<Vec<Typed>>> {
        let values = Vec::from_iter(inputs.iter().map(Relation::values));
        if let Some(other) = values.iter().find(|other| other.len() != values[0].len()) {
            bail!(
                "NUM_COLUMNS_MISMATCH",
                "the sides of {operation} have {} and {} columns",
                values[0].len(),
                other.len()
            );
        }
        let common = |column: usize| {
            self.binder.common_type(
                &format!("column {} of {operation}", column + 1),
                values.iter().map(|row| &row[column].data_type),
            )
        };
        let types = (0..values[0].len()).map(common).collect::<Result<Vec<_>>>()?;
        values
            .into_iter()
            .map(|row| {
                row.into_iter()
                    .zip(&types)
                    .map(|(value, to)| self.binder.cast(value, to, CastMode::Ansi))
                    .collect()
            })
            .collect()
    }

    pub fn union(&self, inputs: Vec<Relation>) -> Result<Relation> {
        let values = self.aligned("UNION", &inputs)?;
        let columns = Vec::from_iter(
            values[0].iter().map(|value| Attribute::new(&value.name, value.data_type.clone())),
        );
        let plans = inputs.into_iter().zip(values).map(|(input, values)| {
            let exprs = values.into_iter().zip(&columns).map(|(value, column)| value.expr.alias(&column.id));
            Ok(Arc::new(input.with_projection(exprs.collect())?.plan))
        });
        Ok(Relation {
            plan: LogicalPlan::Union(Union::try_new_with_loose_types(plans.collect::<Result<_>>()?)?),
            columns,
        })
    }

    /// A semi or an anti join, in which nulls are equal. Duplicates are told apart by numbering them.
    pub fn compare_rows(
        &self,
        left: Relation,
        right: Relation,
        keeps_matches: bool,
        keeps_duplicates: bool,
    ) -> Result<Relation> {
        let inputs = [left, right];
        let values = self.aligned(if keeps_matches { "INTERSECT" } else { "EXCEPT" }, &inputs)?;
        let (width, mut sides) = (values[0].len(), Vec::new());
        for (input, values) in inputs.into_iter().zip(values) {
            let side = input.project(values)?;
            let unique = distinct(side.clone())?;
            sides.push(if keeps_duplicates { numbered(side)? } else { unique });
        }
        let (right, left) = (sides.remove(1), sides.remove(0));
        let keys =
            |side: &Relation| Vec::from_iter(side.columns.iter().map(|column| Column::from_name(&column.id)));
        let (keys, join_type) = (
            (keys(&left), keys(&right)),
            if keeps_matches { JoinType::LeftSemi } else { JoinType::LeftAnti },
        );
        let joined = left.then(|plan| {
            plan.join_detailed(right.plan, join_type, keys, None, NullEquality::NullEqualsNull)
        })?;
        let own = joined.values().into_iter().take(width).collect();
        joined.project(own)
    }
}

fn numbered(relation: Relation) -> Result<Relation> {
    let window = Window {
        partition_by: relation.columns.iter().map(Attribute::expr).collect(),
        order_by: Vec::new(),
        frame: None,
    };
    let mut number = window.apply(
        datafusion::functions_window::row_number::row_number_udwf().into(),
        Vec::new(),
        None,
        None,
    );
    let plan = apply_windows(relation.plan, &mut [&mut number])?;
    Relation { plan, columns: relation.columns }
        .extend(vec![Typed::new(cast(number, DataType::Int64), DataType::Int64).named("copy")])
}
