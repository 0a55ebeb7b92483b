//! Decimal arithmetic, with Spark's precisions, scales and rounding.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, i256};

use super::arithmetic::{Arithmetic, divided_by_zero};
use super::kernel::Kernel;
use crate::error::{Result, error};
use crate::types::{self, MAX_PRECISION};

/// A precision and a scale.
pub type Digits = (u8, i8);

const POWERS: [i128; 39] = {
    let (mut powers, mut exponent) = ([1; 39], 1);
    while exponent < powers.len() {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

pub fn power(exponent: u8) -> i128 {
    POWERS[usize::from(exponent)]
}

/// The decimal that holds every value of an exact type.
pub fn of_type(data_type: &DataType) -> Option<Digits> {
    Some(match *data_type {
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        DataType::Int64 => (20, 0),
        DataType::Decimal128(precision, scale) => (precision, scale),
        _ => return None,
    })
}

/// If both do not fit, the digits before the point are kept.
pub fn wider((p1, s1): Digits, (p2, s2): Digits) -> DataType {
    let whole = (p1 as i8 - s1).max(p2 as i8 - s2);
    let scale = s1.max(s2).min(MAX_PRECISION as i8 - whole);
    DataType::Decimal128((whole + scale) as u8, scale)
}

/// The nearest double.
pub fn to_double(digits: i128, scale: i8) -> f64 {
    match i64::try_from(digits) {
        // Both numbers are then exact, so the division rounds once.
        Ok(small) if small.unsigned_abs() < 1 << 53 && scale <= 18 => {
            small as f64 / power(scale as u8) as i64 as f64
        }
        _ => format!("{digits}e-{scale}").parse().expect("it is a number"),
    }
}

/// Divides, and rounds half away from zero.
pub fn divide_rounding(dividend: i256, divisor: i256) -> i256 {
    let (quotient, twice_rest) =
        (dividend / divisor, (dividend % divisor).wrapping_abs().wrapping_mul(i256::from_i128(2)));
    match twice_rest >= divisor.wrapping_abs() {
        true => quotient + dividend.signum() * divisor.signum(),
        false => quotient,
    }
}

fn wide_power(exponent: i32) -> Option<i256> {
    i256::from_i128(10).checked_pow(exponent.try_into().ok()?)
}

/// wasm multiplies 128 bits in a library call, and most values are far smaller.
#[inline]
fn multiply(a: i128, b: i128) -> i128 {
    let spare_bits = |value: i64| value.unsigned_abs().leading_zeros();
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) if spare_bits(a) + spare_bits(b) > i64::BITS => a.wrapping_mul(b).into(),
        _ => a.wrapping_mul(b),
    }
}

pub fn kernel(operator: Arithmetic, (p1, s1): Digits, (p2, s2): Digits, nulls_errors: bool) -> Kernel {
    use Arithmetic::*;
    let [p1, s1, p2, s2] = [p1.into(), s1.into(), p2.into(), i32::from(s2)];
    let common = s1.max(s2);
    let (whole, exact_scale) = match operator {
        Add | Subtract => ((p1 - s1).max(p2 - s2) + 1, common),
        Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
        Divide => (p1 - s1 + s2, (s1 + p2 + 1).max(6)),
        Remainder => ((p1 - s1).min(p2 - s2), common),
        IntegerDivide => ((p1 - s1 + s2).max(1), 0),
    };
    // A result that is too wide gives up digits after the point, down to six.
    let most = i32::from(MAX_PRECISION);
    let scale = exact_scale.min((most - whole).max(exact_scale.min(6)));
    let precision = (whole + scale).clamp(1, most) as u8;
    let returns = DataType::Decimal128(precision, scale as i8);
    let (always_fits, limit) = (whole + exact_scale <= most, power(precision));

    let (up1, up2) = (power((common - s1) as u8), power((common - s2) as u8));
    let (shift, dropped) = (wide_power(scale + s2 - s1), wide_power(exact_scale - scale));
    let exact = move |a: i128, b: i128| -> Option<i128> {
        let is_small = |digits: i128| digits.unsigned_abs() < 1 << 62;
        if operator == Multiply && scale == exact_scale && is_small(a) && is_small(b) {
            return Some(multiply(a, b));
        }
        let (a, b) = (i256::from_i128(a), i256::from_i128(b));
        let aligned = || (a * i256::from_i128(up1), b * i256::from_i128(up2));
        let unrounded = match operator {
            Add => aligned().0 + aligned().1,
            Subtract => aligned().0 - aligned().1,
            Multiply => a * b,
            Remainder => aligned().0.checked_rem(aligned().1)?,
            IntegerDivide => aligned().0.checked_div(aligned().1)?,
            Divide if b == i256::ZERO => return None,
            Divide => {
                return match shift {
                    Some(shift) => divide_rounding(a.checked_mul(shift)?, b),
                    None => divide_rounding(a, b.checked_mul(wide_power(s1 - s2 - scale)?)?),
                }
                .to_i128();
            }
        };
        if scale == exact_scale { unrounded } else { divide_rounding(unrounded, dropped?) }.to_i128()
    };

    let data_type = returns.clone();
    let run = move |args: &[ArrayRef]| -> Result<ArrayRef> {
        let [a, b] = [0, 1].map(|side| args[side].as_primitive::<Decimal128Type>());
        let (pairs, nulls) = (a.values().iter().zip(b.values()), NullBuffer::union(a.nulls(), b.nulls()));
        let aligned = pairs.clone().map(|(a, b)| (multiply(*a, up1), multiply(*b, up2)));
        let values: Vec<i128> = match operator {
            Add if always_fits => aligned.map(|(a, b)| a.wrapping_add(b)).collect(),
            Subtract if always_fits => aligned.map(|(a, b)| a.wrapping_sub(b)).collect(),
            Multiply if always_fits => pairs.map(|(a, b)| multiply(*a, *b)).collect(),
            // `i128::MIN` marks a failure, since no decimal has that value.
            _ => pairs
                .map(|(a, b)| {
                    exact(*a, *b).filter(|it| it.unsigned_abs() < limit as u128).unwrap_or(i128::MIN)
                })
                .collect(),
        };
        let is_valid = |row: usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let nulls =
            match values.iter().enumerate().position(|(row, value)| *value == i128::MIN && is_valid(row)) {
                None => nulls,
                Some(_) if nulls_errors => {
                    Some((0..values.len()).map(|row| values[row] != i128::MIN && is_valid(row)).collect())
                }
                Some(row) if b.value(row) == 0 && operator.divides() => {
                    return Err(divided_by_zero(operator));
                }
                Some(_) => {
                    let (symbol, type_name) = (operator.symbol(), types::upper(&data_type));
                    return Err(error!(
                        "NUMERIC_VALUE_OUT_OF_RANGE",
                        "a result of {symbol} does not fit in {type_name}; cast to DOUBLE first"
                    ));
                }
            };
        Ok(Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(data_type.clone())))
    };
    let kernel = Kernel::new(operator.label(nulls_errors), returns, run);
    if nulls_errors || (always_fits && !operator.divides()) { kernel.infallible() } else { kernel }
}
