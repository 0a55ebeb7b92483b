//! One value of a column, and its lossless conversion to the type that a field asks for.

use serde::de::value::SeqDeserializer;
use serde::de::{Deserializer, Visitor};

use crate::data::time::{DATE, MICROS_PER_DAY, OUT_OF_RANGE, TOO_FINE};
use crate::files::precision::{LosslessFloat, whole_number};
use crate::files::record_error::{RecordError, Result};
use crate::files::shape::LogicalType;
use crate::{Date, Timestamp};

#[derive(Clone, Copy)]
pub enum Scalar<'c> {
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    F32(f32),
    F64(f64),
    Text(&'c str),
    Bytes(&'c [u8]),
    /// Nanoseconds since 1970.
    Timestamp(i128),
    Date(i64),
    /// Nanoseconds since midnight.
    Time(i128),
    /// The unscaled value, and the scale: how many of its digits are the fraction.
    Decimal(i128, u32),
    Uuid(u128),
}

/// Reads a value as a [`Timestamp`] or a [`Date`]. `name` is the serde name of the one that is wanted.
#[inline]
pub fn as_time<'de, V: Visitor<'de>>(scalar: Scalar, name: &str, visitor: V) -> Result<V::Value> {
    let unit = if name == DATE { i128::from(MICROS_PER_DAY) * 1000 } else { 1000 };
    let nanos = match scalar {
        Scalar::Timestamp(nanos) => nanos,
        Scalar::Date(days) => i128::from(days) * i128::from(MICROS_PER_DAY) * 1000,
        Scalar::Text(text) => {
            return visitor.visit_str(text).map_err(|why: RecordError| value_error(text, why));
        }
        _ => {
            return Err(value_error(
                &to_text(scalar)?,
                "it is not a time, and as a number it could be in any unit",
            ));
        }
    };
    match i64::try_from(nanos / unit) {
        Ok(count) if i128::from(count) * unit == nanos => visitor.visit_i64(count),
        _ => {
            Err(value_error(&to_text(scalar)?, if name == DATE { "it has a time of day" } else { TOO_FINE }))
        }
    }
}

fn value_error(value: &str, why: impl std::fmt::Display) -> RecordError {
    RecordError::new(format_args!("{} cannot be read: {why}", crate::files::record_error::Excerpt(value)))
}

#[inline]
pub fn as_stored_type<'de, V: Visitor<'de>>(scalar: Scalar, visitor: V) -> Result<V::Value> {
    match scalar {
        Scalar::Bool(value) => visitor.visit_bool(value),
        Scalar::Signed(number) => visitor.visit_i64(number),
        Scalar::Unsigned(number) => visitor.visit_u64(number),
        Scalar::F32(number) => visitor.visit_f32(number),
        Scalar::F64(number) => visitor.visit_f64(number),
        Scalar::Text(text) => visitor.visit_str(text),
        Scalar::Bytes(bytes) => visitor.visit_bytes(bytes),
        _ => {
            if std::any::type_name::<V::Value>().starts_with("rust_decimal::") {
                check_fits_rust_decimal(scalar)?;
            }
            visitor.visit_string(to_text_for(scalar, LogicalType::of::<V>())?)
        }
    }
}

/// Reads a value as an integer. A whole float or decimal is accepted, since DuckDB writes sums that way.
#[inline]
pub fn as_integer<'de, V: Visitor<'de>>(scalar: Scalar, visitor: V) -> Result<V::Value> {
    match scalar {
        Scalar::F32(number) if let Some(whole) = whole_number(number.into()) => visitor.visit_i64(whole),
        Scalar::F64(number) if let Some(whole) = whole_number(number) => visitor.visit_i64(whole),
        Scalar::Decimal(digits, scale) if digits % 10i128.pow(scale) == 0 => {
            let whole = digits / 10i128.pow(scale);
            match (i64::try_from(whole), u64::try_from(whole)) {
                (Ok(whole), _) => visitor.visit_i64(whole),
                (_, Ok(whole)) => visitor.visit_u64(whole),
                _ => visitor.visit_i128(whole),
            }
        }
        other => as_stored_type(other, visitor),
    }
}

#[inline]
pub fn as_float<'de, F: LosslessFloat, V: Visitor<'de>>(scalar: Scalar, visitor: V) -> Result<V::Value> {
    let float = match scalar {
        Scalar::Signed(number) => F::from_integer(number),
        Scalar::Unsigned(number) => F::from_integer(number),
        Scalar::F64(number) => F::from_double(number),
        Scalar::Decimal(..) => F::from_digits(&to_text(scalar)?),
        other => return as_stored_type(other, visitor),
    };
    visitor.visit_f64(float?.into())
}

pub fn as_list<'de, V: Visitor<'de>>(scalar: Scalar, visitor: V) -> Result<V::Value> {
    match scalar {
        Scalar::Bytes(bytes) => SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor),
        other => as_stored_type(other, visitor),
    }
}

/// The text of a value, as another crate's type reads it.
fn to_text_for(scalar: Scalar, wanted: Option<LogicalType>) -> Result<String> {
    /// Above this scale, the zeros at the end of a value fill its column and say nothing of its accuracy.
    const MAX_MEANT_SCALE: u32 = 17;
    match (scalar, wanted) {
        (Scalar::Timestamp(_), Some(LogicalType::LocalTimestamp)) => Ok(to_text(scalar)?.replace('Z', "")),
        (Scalar::Decimal(mut digits, mut scale), Some(LogicalType::Decimal)) => {
            let is_padded = scale > MAX_MEANT_SCALE;
            while is_padded && scale > 0 && digits % 10 == 0 {
                (digits, scale) = (digits / 10, scale - 1);
            }
            to_text(Scalar::Decimal(digits, scale))
        }
        _ => to_text(scalar),
    }
}

/// Fails if rust_decimal, which has 96 bits and 28 places, would round a decimal.
fn check_fits_rust_decimal(scalar: Scalar) -> Result {
    let Scalar::Decimal(mut digits, mut scale) = scalar else { return Ok(()) };
    while digits.unsigned_abs() >> 96 != 0 || scale > 28 {
        if scale == 0 || digits % 10 != 0 {
            return Err(value_error(
                &to_text(scalar)?,
                "a Decimal would round it; read it as a BigDecimal or a String",
            ));
        }
        (digits, scale) = (digits / 10, scale - 1);
    }
    Ok(())
}

/// The exact text of a value.
fn to_text(scalar: Scalar) -> Result<String> {
    let out_of_range = || RecordError::new(OUT_OF_RANGE);
    Ok(match scalar {
        Scalar::Bool(value) => value.to_string(),
        Scalar::Signed(number) => number.to_string(),
        Scalar::Unsigned(number) => number.to_string(),
        Scalar::F32(number) => number.to_string(),
        Scalar::F64(number) => number.to_string(),
        Scalar::Text(text) => text.into(),
        Scalar::Bytes(bytes) => bytes.escape_ascii().to_string(),
        Scalar::Date(days) => Date::from_days(days).ok_or_else(out_of_range)?.to_string(),
        Scalar::Timestamp(nanos) => {
            let time = nanos.div_euclid(1000).try_into().ok().and_then(Timestamp::from_micros);
            match (time.ok_or_else(out_of_range)?.to_string(), nanos.rem_euclid(1000)) {
                (text, 0) => text,
                (text, nanos) => text.replace('Z', &format!("{nanos:03}Z")),
            }
        }
        Scalar::Time(nanos) => {
            let (seconds, fraction) = (nanos / 1_000_000_000, format!(".{:09}", nanos % 1_000_000_000));
            let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
            format!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
        }
        Scalar::Decimal(digits, 0) => digits.to_string(),
        Scalar::Decimal(digits, scale) => {
            let (sign, size, one) =
                (if digits < 0 { "-" } else { "" }, digits.unsigned_abs(), 10u128.pow(scale));
            format!("{sign}{}.{:02$}", size / one, size % one, scale as usize)
        }
        Scalar::Uuid(id) => {
            let hex = format!("{id:032x}");
            [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
        }
    })
}
