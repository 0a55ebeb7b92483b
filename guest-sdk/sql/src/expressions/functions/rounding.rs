//! `round`, `bround`, `ceil` and `floor`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::DataType::*;
use datafusion::arrow::datatypes::Decimal128Type;

use super::building::{in_capitals, written};
use super::{Call, Scalar};
use crate::error::{Result, error};
use crate::expressions::kernel::Kernel;
use crate::expressions::{CastMode, Typed, decimal};
use crate::types::{self, MAX_PRECISION};

pub const FUNCTIONS: &[Scalar] = &[
    ("round", 1..=2, |call| to_places(call.defaulting(1, written(0)), Rounding::HalfUp)),
    ("bround", 1..=2, |call| to_places(call.defaulting(1, written(0)), Rounding::HalfEven)),
    ("ceil", 1..=2, |call| towards(call, Rounding::Ceiling)),
    ("ceiling", 1..=2, |call| {
        let name = call.spelling();
        Ok(towards(call, Rounding::Ceiling)?.called(name))
    }),
    ("floor", 1..=2, |call| towards(call, Rounding::Floor)),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    HalfUp,
    HalfEven,
    Ceiling,
    Floor,
}

impl Rounding {
    /// Rounds away the last `count` digits.
    pub fn drop_digits(self, digits: i128, count: u32) -> i128 {
        let (kept, rest, half) = match 10i128.checked_pow(count) {
            Some(unit) => (digits / unit, digits % unit, (unit + 1) / 2),
            None => (0, digits, i128::MAX),
        };
        let moves = match self {
            Self::HalfUp => rest.abs() >= half,
            Self::HalfEven => rest.abs() > half || (rest.abs() == half && kept % 2 != 0),
            Self::Ceiling => rest > 0,
            Self::Floor => rest < 0,
        };
        kept + i128::from(moves) * rest.signum()
    }

    /// Rounds digits of one scale to a number of places. The result has no fewer places than 0, and no more than before.
    fn rescale(self, digits: i128, scale: i32, places: i32) -> Option<i128> {
        match self.drop_digits(digits, (scale - places).max(0) as u32) {
            0 => Some(0),
            kept => kept.checked_mul(10i128.checked_pow((-places).max(0) as u32)?),
        }
    }

    /// Spark rounds the digits that a number is shown with, and not its exact value.
    fn double(self, number: f64, places: i32) -> f64 {
        if !number.is_finite() {
            return number;
        } else if (0..=15).contains(&places) {
            // Far from a tie, both round the same way.
            let unit = 10i64.pow(places as u32) as f64;
            let scaled = number * unit;
            if scaled.abs() < 1e11 && (scaled.fract().abs() - 0.5).abs() > 1e-3 {
                return scaled.round() / unit + 0.0;
            }
        }
        match shortest_digits(number) {
            (_, scale) if scale <= places => number + 0.0,
            (digits, scale) => {
                let kept = self.drop_digits(digits, (scale - places) as u32);
                format!("{kept}e{}", -places).parse().expect("it is a number")
            }
        }
    }
}

/// The fewest digits that read back as a finite number, and how many of them are after the point.
pub fn shortest_digits(number: f64) -> (i128, i32) {
    let text = format!("{number:e}");
    let (digits, exponent) = text.split_once('e').expect("it has an exponent");
    let places = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
    (
        digits.replace('.', "").parse().expect("they are digits"),
        places - exponent.parse::<i32>().expect("it is a number"),
    )
}

fn towards(mut call: Call, rounding: Rounding) -> Result<Typed> {
    let (binder, name) = (call.binder, call.spelling());
    let value = binder.number(call.name, call.args[0].clone())?;
    if call.args.len() == 2 {
        let (precision, scale) = decimal::of_type(&value.data_type)
            .unwrap_or(if value.data_type == Float32 { (14, 7) } else { (30, 15) });
        call.args[0] = binder.cast(value, &Decimal128(precision, scale), CastMode::Ansi)?;
        return to_places(call, rounding);
    }
    let rounded = match value.data_type {
        Decimal128(_, 0) => value,
        Decimal128(precision, scale) => of_decimal(value, (precision, scale), 0, rounding),
        // As in Spark, a number beyond BIGINT gives the nearest end of it.
        Float32 | Float64 if rounding == Rounding::Floor => {
            call.total(|number: f64| number.floor() as i64)?
        }
        Float32 | Float64 => call.total(|number: f64| number.ceil() as i64)?,
        _ => binder.cast(value, &Int64, CastMode::Ansi)?,
    };
    Ok(in_capitals(rounded.called(name)))
}

fn to_places(call: Call, rounding: Rounding) -> Result<Typed> {
    let (binder, name) = (call.binder, call.spelling());
    let value = binder.number(call.name, call.args[0].clone())?;
    let (data_type, places) =
        (value.data_type.clone(), binder.implicit(call.name, call.args[1].clone(), &Int32)?);
    if places.constant()?.is_none() {
        return Err(places.mismatch(call.name, "a constant number of places"));
    }
    let given = places.constant_integer()?;
    // No number has digits beyond these.
    let places = given.unwrap_or(0).clamp(-1000, 1000) as i32;
    let label = format!("round_{rounding:?}_{places}");
    let rounded = match data_type {
        Decimal128(precision, scale) => of_decimal(value, (precision, scale), places, rounding),
        Float32 | Float64 => {
            let call = Call { binder, name: &label, args: vec![value] };
            binder.cast(
                call.total(move |number: f64| rounding.double(number, places))?,
                &data_type,
                CastMode::Ansi,
            )?
        }
        _ if places >= 0 => value,
        _ => {
            let wide = binder.rows(&label, [value], move |number: i64| {
                let rounded =
                    rounding.rescale(number.into(), 0, places).and_then(|it| i64::try_from(it).ok());
                rounded.ok_or_else(|| {
                    error!(
                        "ARITHMETIC_OVERFLOW",
                        "{number} does not fit in BIGINT when it is rounded; cast to DECIMAL first"
                    )
                })
            })?;
            binder.cast(wide, &data_type, CastMode::Ansi)?
        }
    };
    Ok(if given.is_some() { rounded } else { Typed::null(&rounded.data_type)? }.called(name))
}

fn of_decimal(value: Typed, (precision, scale): decimal::Digits, places: i32, rounding: Rounding) -> Typed {
    let (whole, kept) = (i32::from(precision) - i32::from(scale) + 1, places.clamp(0, scale.into()));
    let precision = (whole.max(1 - places) + kept).min(MAX_PRECISION.into()) as u8;
    let returns = Decimal128(precision, kept as i8);
    let data_type = returns.clone();
    let run = move |args: &[ArrayRef]| {
        let rounded =
            args[0].as_primitive::<Decimal128Type>().try_unary::<_, Decimal128Type, _>(|digits| {
                let rounded = rounding.rescale(digits, scale.into(), places);
                rounded.filter(|it| it.abs() < decimal::power(precision)).ok_or_else(|| {
                    let type_name = types::upper(&data_type);
                    error!(
                        "NUMERIC_VALUE_OUT_OF_RANGE",
                        "a rounded number does not fit in {type_name}; cast to DOUBLE first"
                    )
                })
            })?;
        Ok(Arc::new(rounded.with_data_type(data_type.clone())) as ArrayRef)
    };
    Kernel::new(format!("round_{rounding:?}_{places}"), returns, run).call([value])
}
