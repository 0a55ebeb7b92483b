//! Numbers, texts, dates and intervals that are written out.

use datafusion::arrow::datatypes::{DataType, IntervalDayTime};
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Value};

use crate::error::{Result, error, refuse};
use crate::expressions::{Binder, CastMode, Typed, parse};
use crate::types::{self, MAX_PRECISION};

/// The microseconds in each unit of a day-time interval, largest first.
const TIME_UNITS: [(&str, i128); 7] = [
    ("week", 604_800_000_000),
    ("day", 86_400_000_000),
    ("hour", 3_600_000_000),
    ("minute", 60_000_000),
    ("second", 1_000_000),
    ("millisecond", 1000),
    ("microsecond", 1),
];

/// The fields of intervals, with their months or microseconds, and the mark that comes before each.
const FIELDS: [(&str, i128, &str); 6] = [
    ("YEAR", 12, ""),
    ("MONTH", 1, "-"),
    ("DAY", 86_400_000_000, ""),
    ("HOUR", 3_600_000_000, " "),
    ("MINUTE", 60_000_000, ":"),
    ("SECOND", 1_000_000, ":"),
];
const DAY: usize = 2;

pub fn value(binder: &Binder, value: &Value) -> Result<Typed> {
    Ok(match value {
        Value::Number(digits, _) => number(binder, digits)?,
        Value::SingleQuotedString(text) => Typed::literal(text.as_str()).named(text),
        Value::Boolean(truth) => Typed::literal(*truth).named(truth.to_string()),
        Value::Null => Typed::literal(ScalarValue::Null).named("NULL"),
        Value::HexStringLiteral(digits) => {
            let even = format!("{}{digits}", "0".repeat(digits.len() % 2));
            let bytes =
                (0..even.len()).step_by(2).map(|at| u8::from_str_radix(even.get(at..at + 2)?, 16).ok());
            let bytes = bytes
                .collect::<Option<_>>()
                .ok_or_else(|| error!("INVALID_TYPED_LITERAL", "'{digits}' is not hexadecimal"))?;
            Typed::literal(ScalarValue::Binary(Some(bytes))).named(format!("X'{}'", even.to_uppercase()))
        }
        other => refuse!("the literal {other}"),
    })
}

/// It may have a sign, and a suffix for its type.
pub fn number(binder: &Binder, spelled: &str) -> Result<Typed> {
    let digits = spelled.trim_end_matches(char::is_alphabetic);
    let value: Option<ScalarValue> = match &spelled[digits.len()..] {
        "Y" => digits.parse::<i8>().ok().map(Into::into),
        "S" => digits.parse::<i16>().ok().map(Into::into),
        "L" => digits.parse::<i64>().ok().map(Into::into),
        "F" => digits.parse::<f32>().ok().filter(|it| it.is_finite()).map(Into::into),
        "BD" => decimal(digits),
        suffix if suffix == "D" || digits.contains(['e', 'E']) => {
            digits.parse::<f64>().ok().filter(|it| it.is_finite()).map(Into::into)
        }
        _ => (digits.parse::<i32>().ok().map(Into::into))
            .or_else(|| digits.parse::<i64>().ok().map(Into::into))
            .or_else(|| decimal(digits)),
    };
    let value = Typed::literal(
        value.ok_or_else(|| error!("INVALID_NUMERIC_LITERAL_RANGE", "{spelled} does not fit in its type"))?,
    );
    let name = binder.cast(value.clone(), &types::STRING, CastMode::Ansi)?.constant_text()?;
    Ok(value.named(name.unwrap_or_default()))
}

fn decimal(digits: &str) -> Option<ScalarValue> {
    let (plain, exponent) = digits
        .split_once(['e', 'E'])
        .map_or(Some((digits, 0)), |(plain, exponent)| Some((plain, exponent.parse::<i64>().ok()?)))?;
    let scale =
        (plain.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64).checked_sub(exponent)?)
            .max(0);
    let scale = i8::try_from(scale).ok().filter(|scale| *scale as u8 <= MAX_PRECISION)?;
    let value = parse::decimal(digits, MAX_PRECISION, scale)?;
    let precision = value.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
    Some(ScalarValue::Decimal128(Some(value), precision.max(scale as u8), scale))
}

/// `DATE '...'`, `TIMESTAMP '...'` or `INTERVAL ...`
pub fn prefixed(binder: &Binder, prefix: &str, text: &str) -> Result<Typed> {
    let invalid = || error!("INVALID_TYPED_LITERAL", "'{text}' is not a valid {}", prefix.to_uppercase());
    let data_type = match prefix {
        "interval" => return interval(text).ok_or_else(invalid)?,
        "date" => DataType::Date32,
        "timestamp" | "timestamp_ltz" => types::timestamp(),
        "timestamp_ntz" => types::TIMESTAMP_NTZ,
        other => refuse!("the literal {other} '{text}'"),
    };
    if ["epoch", "now", "today", "tomorrow", "yesterday"].contains(&&*text.trim().to_lowercase()) {
        refuse!("the literal {} '{text}'; use current_date() or current_timestamp()", prefix.to_uppercase());
    }
    let value = binder.cast(Typed::literal(text), &data_type, CastMode::Try)?;
    let shown =
        binder.cast(value.clone(), &types::STRING, CastMode::Ansi)?.constant_text()?.ok_or_else(invalid)?;
    Ok(value.named(format!("{} '{shown}'", types::upper(&data_type))))
}

/// Takes `1 day -2 hours`, or `1 02:03 day to minute`. It gives `None` for what is neither.
fn interval(text: &str) -> Option<Result<Typed>> {
    let words = Vec::from_iter(
        text.trim_start_matches("interval").split_whitespace().map(|word| word.trim_end_matches('s')),
    );
    let pairs: Vec<(String, &str)> = match words[..] {
        [ref amounts @ .., from, "to", to] => {
            let units = ["year", "month", "day", "hour", "minute", "second"];
            let units = units
                .get(units.iter().position(|it| *it == from)?..=units.iter().position(|it| *it == to)?)?;
            let amounts = amounts.join(" ");
            let (sign, amounts) =
                amounts.strip_prefix('-').map_or(("", amounts.trim_start_matches('+')), |rest| ("-", rest));
            let amounts = Vec::from_iter(amounts.split([' ', ':', '-']));
            let is_within = |(amount, unit): (&&str, &&str)| {
                amount.parse().is_ok_and(|amount: f64| {
                    amount
                        < if *unit == "month" {
                            12.0
                        } else if *unit == "hour" {
                            24.0
                        } else {
                            60.0
                        }
                })
            };
            let is_valid = amounts.len() == units.len() && amounts.iter().zip(units).skip(1).all(is_within);
            is_valid.then(|| {
                amounts.iter().map(|amount| format!("{sign}{amount}")).zip(units.iter().copied()).collect()
            })?
        }
        _ if words.len().is_multiple_of(2) && !words.is_empty() => {
            words.chunks(2).map(|pair| (pair[0].into(), pair[1])).collect()
        }
        _ => return None,
    };
    let (mut months, mut micros) = (None::<i128>, None::<i128>);
    for (amount, unit) in &pairs {
        let whole = || amount.parse::<i64>().ok().map(i128::from);
        match *unit {
            "year" | "month" => *months.get_or_insert(0) += whole()? * if *unit == "year" { 12 } else { 1 },
            "second" => *micros.get_or_insert(0) += parse::decimal(amount, 25, 6)?,
            _ => *micros.get_or_insert(0) += whole()? * TIME_UNITS.iter().find(|(known, _)| known == unit)?.1,
        }
    }
    let value = match (months, micros) {
        (Some(months), None) => ScalarValue::IntervalYearMonth(Some(months.try_into().ok()?)),
        (None, Some(micros)) if pairs.iter().all(|(_, unit)| matches!(*unit, "day" | "week")) => {
            ScalarValue::IntervalDayTime(Some(IntervalDayTime::new(
                (i128::from(i64::try_from(micros).ok()?) / TIME_UNITS[1].1) as i32,
                0,
            )))
        }
        (None, Some(micros)) => ScalarValue::DurationMicrosecond(Some(micros.try_into().ok()?)),
        _ => {
            return Some(Err(error!(
                "INVALID_INTERVAL_FORMAT",
                "'{text}' mixes years or months with days or times; add two intervals"
            )));
        }
    };
    let places = pairs.iter().filter_map(|(_, unit)| field_of(unit));
    let name = interval_name(months.or(micros)?, places.clone().min()?, places.max()?);
    Some(Ok(Typed::literal(value).named(name)))
}

/// The place in `FIELDS` of the field that a unit counts towards.
fn field_of(unit: &str) -> Option<usize> {
    let unit = match unit.trim_end_matches('s') {
        "week" => "day",
        "millisecond" | "microsecond" => "second",
        unit => unit,
    };
    FIELDS.iter().position(|(name, ..)| name.eq_ignore_ascii_case(unit))
}

fn interval_name(amount: i128, first: usize, last: usize) -> String {
    let (mut text, mut rest) = (String::from(if amount < 0 { "-" } else { "" }), amount.abs());
    for (place, (_, length, mark)) in FIELDS.iter().enumerate().take(last + 1).skip(first) {
        let width = if place > DAY { 2 } else { 1 };
        text += &format!("{}{:0width$}", if place > first { mark } else { "" }, rest / length);
        rest %= length;
    }
    text += format!(".{rest:06}").trim_end_matches('0').trim_end_matches('.');
    let end = if first < last { format!(" TO {}", FIELDS[last].0) } else { String::new() };
    format!("INTERVAL '{text}' {}{end}", FIELDS[first].0)
}

/// Spark shows an interval with the fields that it was written with, and our types keep only three sets of them. The
/// others can take part in an expression, but cannot be its result.
pub fn check_interval_fields(expr: &Expr) -> Result<()> {
    let (mut pending, mut places) = (vec![expr], Vec::new());
    while let Some(expr) = pending.pop() {
        match expr {
            Expr::Nested(inner) | Expr::UnaryOp { expr: inner, .. } => pending.push(inner),
            Expr::BinaryOp { left, op: BinaryOperator::Plus | BinaryOperator::Minus, right } => {
                pending.extend([&**left, right])
            }
            Expr::Prefixed { prefix, value } if prefix.value == "interval" => {
                places.extend(value.to_string().split([' ', '\'']).filter_map(field_of))
            }
            _ => return Ok(()),
        }
    }
    let whole = match (places.iter().min().copied(), places.iter().max().copied()) {
        (Some(first), Some(last)) if first == last && first < DAY => "YEAR TO MONTH",
        (Some(first), Some(last))
            if first > DAY || (first == DAY && last > DAY && last < FIELDS.len() - 1) =>
        {
            "DAY TO SECOND"
        }
        _ => return Ok(()),
    };
    refuse!("an interval with these fields as a column; cast it to INTERVAL {whole}")
}
