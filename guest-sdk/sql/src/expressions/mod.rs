//! Spark's expressions, built from DataFusion's.
//!
//! A [`Typed`] knows its Spark type and its Spark name, and has had its implicit casts applied. DataFusion's own
//! operators and functions are used where they answer as Spark does. The rest are [kernels](kernel).

pub mod aggregates;
mod arithmetic;
mod cast;
mod coercion;
mod datetime_arithmetic;
mod datetime_pattern;
mod decimal;
pub mod format;
pub mod functions;
mod items;
mod java_regex;
mod kernel;
pub mod lambdas;
mod nested;
pub mod parse;
mod predicates;
pub mod rows;
pub mod windows;
mod zone;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::{PhysicalExprRef, create_physical_expr};

pub use self::arithmetic::Arithmetic;
pub use self::cast::{CastMode, can_store, cast_array, is_widening, with_canonical_nans};
pub use self::kernel::{guard_fallible, tell_kernels_apart};
pub use self::nested::{element_type, lists};
pub use self::predicates::connect;
pub use self::zone::Zone;
use crate::error::{Error, Result, error};
use crate::{execution, types};

/// An expression whose names have been resolved.
#[derive(Clone, Debug)]
pub struct Typed {
    pub expr: Expr,
    pub data_type: DataType,
    /// What Spark calls a column of it.
    pub name: String,
}

/// Builds expressions for one statement.
#[derive(Clone, Copy, Debug)]
pub struct Binder {
    pub zone: Zone,
    /// When the statement began, in microseconds since 1970.
    pub now: i64,
}

impl Typed {
    pub fn new(expr: Expr, data_type: DataType) -> Self {
        Self { expr, data_type, name: String::new() }
    }

    pub fn literal(value: impl Into<ScalarValue>) -> Self {
        let value = match value.into() {
            ScalarValue::Utf8(text) => ScalarValue::Utf8View(text),
            value => value,
        };
        let data_type = value.data_type();
        Self::new(Expr::Literal(value, None), data_type)
    }

    pub fn null(data_type: &DataType) -> Result<Self> {
        Ok(Self::literal(ScalarValue::try_new_null(data_type)?))
    }

    pub fn boolean(expr: Expr) -> Self {
        Self::new(expr, DataType::Boolean)
    }

    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Its value, if that is the same for every row.
    pub fn constant(&self) -> Result<Option<ScalarValue>> {
        if let Expr::Literal(value, _) = &self.expr {
            return Ok(Some(value.clone()));
        }
        let varies = |expr: &Expr| {
            use Expr::*;
            let is_bound = matches!(expr, Column(_) | OuterReferenceColumn(..) | LambdaVariable(_));
            let is_subquery = matches!(expr, ScalarSubquery(_) | Exists(_) | InSubquery(_));
            Ok(is_bound
                || is_subquery
                || matches!(expr, AggregateFunction(_) | WindowFunction(_))
                || expr.is_volatile_node())
        };
        if self.expr.exists(varies)? {
            return Ok(None);
        }
        let schema = Arc::new(Schema::empty());
        let one_row = execution::frames::batch(&schema, Vec::new(), 1)?;
        Ok(Some(ScalarValue::try_from_array(&evaluate(&compile(&self.expr, &schema)?, &one_row)?, 0)?))
    }

    /// Its value if it is constant text that is not null.
    pub fn constant_text(&self) -> Result<Option<String>> {
        Ok(self.constant()?.and_then(|value| value.try_as_str().flatten().map(String::from)))
    }

    /// Its value if it is a constant integer that is not null.
    pub fn constant_integer(&self) -> Result<Option<i64>> {
        let value = self.constant()?.filter(|_| self.data_type.is_integer());
        Ok(value.and_then(|value| value.cast_to(&DataType::Int64).ok()?.try_into().ok()))
    }

    /// The error for an argument of a type that its function or operator does not take.
    pub fn mismatch(&self, user: &str, wanted: &str) -> Error {
        let found = types::upper(&self.data_type);
        error!("DATATYPE_MISMATCH", "{user} needs {wanted}, and `{}` is {found}", self.name)
    }
}

/// An expression as something that can be evaluated on batches of a schema.
pub fn compile(expr: &Expr, schema: &Arc<Schema>) -> Result<PhysicalExprRef> {
    let unqualified = datafusion::logical_expr::expr_rewriter::unnormalize_col(expr.clone());
    Ok(create_physical_expr(
        &unqualified,
        &DFSchema::try_from(schema.clone())?,
        &Default::default(),
        &Default::default(),
    )?)
}

pub fn evaluate(expr: &PhysicalExprRef, batch: &RecordBatch) -> Result<datafusion::arrow::array::ArrayRef> {
    Ok(expr.evaluate(batch)?.into_array(batch.num_rows())?)
}

/// The names of some expressions, as they stand in the name of a call.
pub fn names(args: &[Typed]) -> String {
    Vec::from_iter(args.iter().map(|arg| &*arg.name)).join(", ")
}
