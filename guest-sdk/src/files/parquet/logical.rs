//! Converts the text that serde gives for a date, a time, a UUID or a decimal to the number that Parquet stores.

use chrono::{NaiveTime, Timelike};
use parquet::basic::LogicalType;
use parquet::schema::types::ColumnDescriptor;

use super::shred::shape_mismatch;
use crate::data::time::TOO_FINE;
use crate::files::record_error::{Excerpt, RecordError, Result};
use crate::files::tokens::{Token, Value};
use crate::{Date, Timestamp};

const ROUND_IT: &str = "it is finer than the microseconds that Parquet's times have for Spark; round it, as with \
                        chrono's trunc_subsecs(6) or jiff's round(Unit::Microsecond)";

#[derive(Clone, Copy)]
pub enum Conversion {
    Date,
    Timestamp,
    Time,
    Uuid,
    Decimal { precision: u32, scale: i32 },
}

impl Conversion {
    pub fn of(column: &ColumnDescriptor) -> Option<Self> {
        Some(match column.logical_type_ref()? {
            LogicalType::Date => Self::Date,
            LogicalType::Timestamp(_) => Self::Timestamp,
            LogicalType::Time(_) => Self::Time,
            LogicalType::Uuid => Self::Uuid,
            LogicalType::Decimal(_) => {
                Self::Decimal { precision: column.type_precision() as u32, scale: column.type_scale() }
            }
            _ => return None,
        })
    }
}

#[inline(never)]
pub fn convert(conversion: Conversion, value: Value) -> Result<i128> {
    let float;
    let text = match (value.text(), value.token()) {
        (Some(text), _) => text,
        // rust_decimal can be told to give floats.
        (None, Token::F64(number)) => {
            float = number.to_string();
            &float
        }
        _ => return Err(shape_mismatch()),
    };
    let time_error = |error: crate::Error| error.to_string().replace(TOO_FINE, ROUND_IT);
    let number = match conversion {
        Conversion::Date => text.parse::<Date>().map(|date| date.days().into()).map_err(time_error),
        Conversion::Timestamp => {
            text.parse::<Timestamp>().map(|time| time.micros().into()).map_err(time_error)
        }
        Conversion::Time => micros_of_day(text),
        Conversion::Uuid => u128::from_str_radix(&text.replace('-', ""), 16)
            .map(u128::cast_signed)
            .map_err(|_| "it is not a UUID".into()),
        Conversion::Decimal { precision, scale } => unscaled(text, precision, scale).ok_or_else(|| {
            format!(
                "it does not fit DECIMAL({precision}, {scale}); round it, or choose the column's digits with \
                 Output::from(path).decimal(field, precision, scale)"
            )
        }),
    };
    number.map_err(|why| RecordError::new(format_args!("{} cannot be written: {why}", Excerpt(text))))
}

fn micros_of_day(text: &str) -> std::result::Result<i128, String> {
    match text.parse::<NaiveTime>().ok().filter(|time| time.nanosecond() < 1_000_000_000) {
        Some(time) if time.nanosecond() % 1000 != 0 => Err(ROUND_IT.into()),
        Some(time) => {
            Ok(i128::from(time.num_seconds_from_midnight()) * 1_000_000
                + i128::from(time.nanosecond() / 1000))
        }
        None => Err("it is not a time of day, or is a leap second".into()),
    }
}

/// A decimal times ten to the `scale`, if that is a whole number of at most `precision` digits.
fn unscaled(text: &str, precision: u32, scale: i32) -> Option<i128> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let digits = [whole, fraction].concat();
    let significant = digits.trim_end_matches('0');
    if matches!(significant, "" | "-") {
        return (!digits.is_empty()).then_some(0);
    }
    let zeros = (digits.len() - significant.len()) as i64;
    let shift = i64::from(scale) + i64::from(exponent.parse::<i32>().ok()?) + zeros - fraction.len() as i64;
    let number =
        significant.parse::<i128>().ok()?.checked_mul(10i128.checked_pow(shift.try_into().ok()?)?)?;
    (number.unsigned_abs() < 10u128.pow(precision)).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::unscaled;

    #[test]
    fn a_decimal_is_stored_exactly_or_not_at_all() {
        for (text, expected) in [
            ("1.5", Some(150)),
            ("-0.01", Some(-1)),
            ("-0.000", Some(0)),
            ("999.99000", Some(99_999)),
            ("12E+1", Some(12_000)),
            ("5e-2", Some(5)),
            ("1000", None),
            ("0.001", None),
            ("1e99", None),
            ("NaN", None),
        ] {
            assert_eq!(unscaled(text, 5, 2), expected, "{text}");
        }
    }
}
