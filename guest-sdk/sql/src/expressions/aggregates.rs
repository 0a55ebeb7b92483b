//! Aggregate functions, which may also run over a window.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType::*, *};
use datafusion::functions_aggregate as library;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::{AggregateUDF, Expr};

use super::functions::{Definition, lookup};
use super::kernel::{Kernel, stand_in, wrong_arguments};
use super::windows::Window;
use super::{Arithmetic, Binder, CastMode, Typed, decimal, names};
use crate::error::{Result, error, refuse};
use crate::types::{self, MAX_PRECISION};

/// A call of an aggregate or a window function.
#[derive(Clone)]
pub struct AggregateCall<'b> {
    pub binder: &'b Binder,
    pub name: &'b str,
    /// `count(*)` has the constant 1.
    pub args: Vec<Typed>,
    pub is_distinct: bool,
    pub filter: Option<Expr>,
    pub ignores_nulls: bool,
    pub window: Option<Window>,
}

pub const FUNCTIONS: &[Definition<fn(AggregateCall) -> Result<Typed>>] = &[
    ("count", 1..=usize::MAX, count),
    ("sum", 1..=1, sum),
    ("avg mean", 1..=1, average),
    ("min", 1..=1, |call| call.of_comparable(library::min_max::min_udaf())),
    ("max", 1..=1, |call| call.of_comparable(library::min_max::max_udaf())),
    ("stddev stddev_samp std", 1..=1, |call| call.of_doubles(library::stddev::stddev_udaf())),
    ("stddev_pop", 1..=1, |call| call.of_doubles(library::stddev::stddev_pop_udaf())),
    ("variance var_samp", 1..=1, |call| call.of_doubles(library::variance::var_samp_udaf())),
    ("var_pop", 1..=1, |call| call.of_doubles(library::variance::var_pop_udaf())),
    ("covar_samp", 2..=2, |call| call.of_doubles(library::covariance::covar_samp_udaf())),
    ("covar_pop", 2..=2, |call| call.of_doubles(library::covariance::covar_pop_udaf())),
];

/// Gives `None` if there is no such aggregate function.
pub fn call(call: AggregateCall) -> Result<Option<Typed>> {
    let Some(build) = lookup(FUNCTIONS, call.name, call.args.len())? else { return Ok(None) };
    let name =
        format!("{}({}{})", call.name, if call.is_distinct { "DISTINCT " } else { "" }, names(&call.args));
    Ok(Some(build(call)?.or_named(name)))
}

impl AggregateCall<'_> {
    /// Calls an aggregate of DataFusion's, with this call's `DISTINCT`, `FILTER` and window. The result has DataFusion's type.
    pub fn library(&self, function: Arc<AggregateUDF>, args: Vec<Typed>) -> Result<Typed> {
        use datafusion::logical_expr::ExprSchemable;
        let stand_ins = function.call(args.iter().map(stand_in).collect());
        let data_type = stand_ins
            .get_type(&datafusion::common::DFSchema::empty())
            .map_err(|_| wrong_arguments(self.name, &args))?;
        let (args, filter) =
            (args.into_iter().map(|arg| arg.expr).collect(), self.filter.clone().map(Box::new));
        let nulls = self.ignores_nulls.then_some(NullTreatment::IgnoreNulls);
        let expr = match &self.window {
            Some(_) if self.is_distinct => {
                return Err(error!(
                    "DISTINCT_WINDOW_FUNCTION_UNSUPPORTED",
                    "{} cannot be DISTINCT over a window", self.name
                ));
            }
            Some(window) => window.apply(function.into(), args, filter, nulls),
            None => Expr::AggregateFunction(AggregateFunction::new_udf(
                function,
                args,
                self.is_distinct,
                filter,
                Vec::new(),
                nulls,
            )),
        };
        Ok(Typed::new(expr, data_type))
    }

    pub fn of_comparable(&self, function: Arc<AggregateUDF>) -> Result<Typed> {
        self.binder.canonical(self.library(function, self.binder.comparable(self.name, self.args.clone())?)?)
    }

    pub fn of_doubles(&self, function: Arc<AggregateUDF>) -> Result<Typed> {
        let args = self.args.iter().map(|arg| self.binder.implicit(self.name, arg.clone(), &Float64));
        self.binder.canonical(self.library(function, args.collect::<Result<_>>()?)?)
    }

    fn number(&self) -> Result<Typed> {
        if types::is_interval(&self.args[0].data_type) {
            refuse!("{} of intervals", self.name);
        }
        self.binder.number(self.name, self.args[0].clone())
    }
}

fn count(mut call: AggregateCall) -> Result<Typed> {
    let (binder, args) = (call.binder, std::mem::take(&mut call.args));
    let counted = match <[Typed; 1]>::try_from(args) {
        Ok([only]) => only,
        // A row counts if none of its values is null.
        Err(several) => {
            let present = several.iter().map(|arg| arg.expr.clone().is_not_null()).collect();
            let present =
                super::connect(datafusion::logical_expr::Operator::And, present).expect("there are some");
            binder.case(vec![(Typed::boolean(present), binder.structure(several))], None)?
        }
    };
    call.library(library::count::count_udaf(), vec![counted])
}

/// DataFusion's sums wrap around, so they are made in a type that cannot overflow, and then checked.
fn sum(call: AggregateCall) -> Result<Typed> {
    let (binder, value) = (call.binder, call.number()?);
    let summed = |value: Typed, as_type: DataType| {
        let widened = Typed::new(datafusion::logical_expr::cast(value.expr, as_type.clone()), as_type);
        call.library(library::sum::sum_udaf(), vec![widened])
    };
    let (wide, returns) = match value.data_type {
        Float32 | Float64 => return binder.canonical(summed(value, Float64)?),
        Decimal128(precision @ ..=28, scale) => {
            (Decimal128(precision, scale), Decimal128(precision + 10, scale))
        }
        Decimal128(_, scale) => (Decimal256(MAX_PRECISION, scale), Decimal128(MAX_PRECISION, scale)),
        _ => (Decimal128(20, 0), Int64),
    };
    let to = returns.clone();
    let check = move |args: &[ArrayRef]| {
        let narrowed = datafusion::arrow::compute::cast(&args[0], &to)?;
        let is_within = |sums: &datafusion::arrow::array::Decimal128Array| {
            sums.validate_decimal_precision(sums.precision()).is_ok()
        };
        let fits = narrowed.null_count() == args[0].null_count()
            && narrowed.as_primitive_opt().is_none_or(is_within);
        let overflow = || {
            error!(
                "ARITHMETIC_OVERFLOW",
                "a sum does not fit in {}; cast its values to a wider type",
                types::upper(&to)
            )
        };
        fits.then_some(narrowed).ok_or_else(overflow)
    };
    Ok(Kernel::new("checked_sum", returns, check).call([summed(value, wide)?]))
}

fn average(call: AggregateCall) -> Result<Typed> {
    let (binder, value) = (call.binder, call.number()?);
    let Some((precision, scale)) =
        decimal::of_type(&value.data_type).filter(|_| !value.data_type.is_integer())
    else {
        return call.of_doubles(library::average::avg_udaf());
    };
    // The sum is null if the count is zero.
    let quotient = binder.numeric(Arithmetic::Divide, sum(call.clone())?, count(call)?, false)?;
    let returns = Decimal128((precision + 4).min(MAX_PRECISION), (scale + 4).min(MAX_PRECISION as i8));
    binder.cast(quotient, &returns, CastMode::Ansi)
}
