//! The fields of dates, times and intervals.

use std::sync::Arc;

use chrono::{Datelike, NaiveDate};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::DataType::*;
use datafusion::arrow::datatypes::{Decimal128Type, Int64Type};

use super::{Call, Scalar};
use crate::error::{Result, bail};
use crate::expressions::Typed;
use crate::expressions::datetime_pattern::{MONTHS, WEEKDAYS};
use crate::expressions::kernel::Kernel;
use crate::expressions::rows::{Date, Local, Micros, Months};
use crate::expressions::zone::{
    MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, in_cycle,
};
use crate::types::{self, YEAR_MONTH, is_interval};

pub const FUNCTIONS: &[Scalar] = &[
    ("year", 1..=1, |call| year(call, |date| date.year())),
    ("quarter", 1..=1, |call| of_date(call, |date| date.quarter())),
    ("month", 1..=1, |call| of_date(call, |date| date.month())),
    ("weekofyear", 1..=1, |call| of_date(call, |date| date.iso_week().week())),
    ("day dayofmonth", 1..=1, |call| of_date(call, |date| date.day())),
    ("dayofyear", 1..=1, |call| of_date(call, |date| date.ordinal())),
    ("dayofweek", 1..=1, |call| of_date(call, |date| date.weekday().number_from_sunday())),
    ("weekday", 1..=1, |call| of_date(call, |date| date.weekday().num_days_from_monday())),
    ("dayname", 1..=1, |call| {
        call.total(|date: Date| WEEKDAYS[in_cycle(date.0).0.weekday() as usize][..3].to_owned())
    }),
    ("monthname", 1..=1, |call| {
        call.total(|date: Date| MONTHS[in_cycle(date.0).0.month0() as usize][..3].to_owned())
    }),
    ("hour", 1..=1, |call| of_time(call, MICROS_PER_HOUR, 24)),
    ("minute", 1..=1, |call| of_time(call, MICROS_PER_MINUTE, 60)),
    ("second", 1..=1, |call| of_time(call, MICROS_PER_SECOND, 60)),
    ("date_part", 2..=2, extract),
    ("datepart extract", 2..=2, |call| {
        let name = format!("{}({} FROM {})", call.name, call.args[0].name, call.args[1].name);
        Ok(extract(call)?.called(name))
    }),
];

fn year(call: Call, field: fn(NaiveDate) -> i32) -> Result<Typed> {
    call.total(move |date: Date| {
        let (date, years) = in_cycle(date.0);
        field(date) + years
    })
}

fn of_date(call: Call, field: fn(NaiveDate) -> u32) -> Result<Typed> {
    call.total(move |date: Date| field(in_cycle(date.0).0) as i32)
}

fn of_time(call: Call, unit: i64, count: i64) -> Result<Typed> {
    call.total(move |time: Local| time.0.div_euclid(unit).rem_euclid(count) as i32)
}

fn extract(call: Call) -> Result<Typed> {
    let (binder, name, source) = (call.binder, call.spelling(), call.args[1].clone());
    let given = match call.args[0].constant()? {
        Some(field) if field.is_null() => return Typed::null(&Float64),
        _ => call.args[0]
            .constant_text()?
            .ok_or_else(|| call.args[0].mismatch(call.name, "a constant field name"))?,
    };
    let lower = given.to_lowercase();
    let field = match &*lower {
        "y" | "years" | "yr" | "yrs" => "year",
        "qtr" => "quarter",
        "mon" | "mons" | "months" => "month",
        "w" | "weeks" => "week",
        "d" | "days" => "day",
        "dow" => "dayofweek",
        "dow_iso" => "dayofweek_iso",
        "h" | "hours" | "hr" | "hrs" => "hour",
        "m" | "min" | "mins" | "minutes" => "minute",
        "s" | "sec" | "seconds" | "secs" => "second",
        other => other,
    };
    let (data_type, label) = (source.data_type.clone(), format!("extract_{field}"));
    let (is_months, is_time) = (data_type == YEAR_MONTH, !is_interval(&data_type));
    let has_days = !is_time && !is_months;
    let has_time = has_days && data_type != types::DAYS;
    let call = Call { binder, name: &label, args: vec![source] };
    let value = match field {
        "year" if is_months => call.total(|months: Months| months.0 / 12),
        "month" if is_months => call.total(|months: Months| (months.0 % 12) as i8),
        "day" if has_days => call.total(|micros: Micros| (micros.0 / MICROS_PER_DAY) as i32),
        "hour" if has_time => call.total(|micros: Micros| (micros.0 / MICROS_PER_HOUR % 24) as i8),
        "minute" if has_time => call.total(|micros: Micros| (micros.0 / MICROS_PER_MINUTE % 60) as i8),
        "second" if has_time => call.total(|micros: Micros| micros.0 % MICROS_PER_MINUTE).map(as_seconds),
        "year" | "quarter" | "month" | "day" | "dayofweek" | "hour" | "minute" if is_time => {
            binder.call(field, call.args)
        }
        "week" if is_time => binder.call("weekofyear", call.args),
        "doy" if is_time => binder.call("dayofyear", call.args),
        "yearofweek" if is_time => year(call, |date| date.iso_week().year()),
        "dayofweek_iso" if is_time => of_date(call, |date| date.weekday().number_from_monday()),
        "second" if is_time => call.total(|time: Local| time.0.rem_euclid(MICROS_PER_MINUTE)).map(as_seconds),
        _ => bail!(
            "INVALID_EXTRACT_FIELD",
            "{} has no field {given}; use one such as YEAR, DAY or SECOND that it has",
            types::upper(&data_type)
        ),
    };
    Ok(value?.called(name))
}

fn as_seconds(micros: Typed) -> Typed {
    let run = |args: &[ArrayRef]| {
        let digits = args[0].as_primitive::<Int64Type>().unary::<_, Decimal128Type>(i128::from);
        Ok(Arc::new(digits.with_data_type(Decimal128(8, 6))) as ArrayRef)
    };
    Kernel::new("as_seconds", Decimal128(8, 6), run).infallible().call([micros])
}
