//! Sums and averages, which fail or give null where they overflow.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType::*, *};
use datafusion::functions_aggregate as library;

use super::{AggregateCall, count};
use crate::error::{Result, bail, refuse};
use crate::expressions::kernel::Kernel;
use crate::expressions::{Arithmetic, CastMode, Typed};
use crate::types::{self, MAX_PRECISION};

fn number(call: &AggregateCall) -> Result<Typed> {
    if types::is_interval(&call.args[0].data_type) {
        refuse!("{} of intervals", call.name);
    }
    call.binder.number(call.name, call.args[0].clone())
}

/// DataFusion's sums wrap around, so they are made in a type that cannot overflow, and then checked.
pub fn sum(call: AggregateCall, mode: CastMode) -> Result<Typed> {
    let (binder, value) = (call.binder, number(&call)?);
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
        let mut narrowed = datafusion::arrow::compute::cast(&args[0], &to)?;
        if let Some(sums) = narrowed.as_primitive_opt::<Decimal128Type>() {
            narrowed = std::sync::Arc::new(
                sums.null_if_overflow_precision(sums.precision()).with_data_type(to.clone()),
            );
        }
        if mode == CastMode::Ansi && narrowed.null_count() > args[0].null_count() {
            bail!(
                "ARITHMETIC_OVERFLOW",
                "a sum does not fit in {}; cast its values to a wider type, or use try_sum",
                types::upper(&to)
            );
        }
        Ok(narrowed)
    };
    let name = if mode == CastMode::Try { "try_sum" } else { "checked_sum" };
    Ok(Kernel::new(name, returns, check).call([summed(value, wide)?]))
}

pub fn average(call: AggregateCall, mode: CastMode) -> Result<Typed> {
    let (binder, value) = (call.binder, number(&call)?);
    let Decimal128(precision, scale) = value.data_type else {
        return call.of_doubles(library::average::avg_udaf());
    };
    // The sum is null if the count is zero.
    let quotient =
        binder.numeric(Arithmetic::Divide, sum(call.clone(), mode)?, count(call)?, mode == CastMode::Try)?;
    let returns = Decimal128((precision + 4).min(MAX_PRECISION), (scale + 4).min(MAX_PRECISION as i8));
    binder.cast(quotient, &returns, mode)
}
