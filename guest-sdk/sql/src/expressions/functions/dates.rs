//! Functions that make dates and move them.

use chrono::{Datelike, NaiveDate};
use datafusion::arrow::datatypes::DataType::*;
use datafusion::common::ScalarValue;

use super::building::written;
use super::{Call, Scalar, times};
use crate::error::{Result, bail, error};
use crate::expressions::datetime_arithmetic::{add_months, in_range};
use crate::expressions::datetime_pattern::WEEKDAYS;
use crate::expressions::rows::{Date, Instant};
use crate::expressions::zone::{self, MICROS_PER_DAY, MICROS_PER_SECOND, day_of};
use crate::expressions::{Typed, Zone};

pub const FUNCTIONS: &[Scalar] = &[
    ("current_date curdate", 0..=0, |Call { binder, .. }| {
        Ok(Typed::literal(ScalarValue::Date32(Some(day_of(binder.zone.to_local(binder.now)))))
            .called("current_date()"))
    }),
    ("date_add dateadd", 2..=3, |call| match call.args.len() {
        2 => by_days(call.alias("date_add"), i32::checked_add),
        _ => times::add(call),
    }),
    ("date_sub", 2..=2, |call| by_days(call, i32::checked_sub)),
    ("datediff date_diff", 2..=3, |call| match call.args.len() {
        2 => call.partial(|end: Date, start: Date| in_range(end.0.checked_sub(start.0))),
        _ => times::difference(call),
    }),
    ("add_months", 2..=2, |call| {
        call.partial(|date: Date, months: i32| in_range(add_months(date.0, months).map(Date)))
    }),
    ("months_between", 2..=3, |call| {
        let zone = call.binder.zone;
        call.defaulting(2, written(true)).partial(move |end: Instant, start: Instant, rounds: bool| {
            let months = in_range(months_between(end.0, start.0, zone));
            months.map(|months| if rounds { (months * 1e8 + 0.5).floor() / 1e8 } else { months })
        })
    }),
    ("last_day", 1..=1, |call| {
        call.partial(|date: Date| {
            in_range(zone::date(date.0).map(|day| Date(date.0 + days_left_in_month(day))))
        })
    }),
    ("next_day", 2..=2, |call| call.partial(next_day)),
    ("trunc", 2..=2, |call| {
        call.partial(|date: Date, unit: &str| start_of(date.0, unit).map(|day| day.map(Date)))
    }),
    ("make_date", 3..=3, |call| {
        call.partial(|year: i32, month: i32, day: i32| make_date(year, month, day).map(Date))
    }),
    ("unix_date", 1..=1, |call| call.total(|date: Date| date.0)),
    ("date_from_unix_date", 1..=1, |call| call.total(|days: i32| Date(days))),
];

fn by_days(call: Call, apply: fn(i32, i32) -> Option<i32>) -> Result<Typed> {
    call.requiring(1, "an INT", |it| matches!(it, Int8 | Int16 | Int32 | Utf8View))?.partial(
        move |date: Date, days: i32| {
            // Spark wraps around.
            apply(date.0, days)
                .map(Date)
                .ok_or_else(|| crate::Error::unsupported("a date more than 5 million years away"))
        },
    )
}

pub fn make_date(year: i32, month: i32, day: i32) -> Result<i32> {
    NaiveDate::from_ymd_opt(year, month as u32, day as u32).map(|date| date.to_epoch_days()).ok_or_else(
        || {
            error!(
                "DATETIME_FIELD_OUT_OF_BOUNDS",
                "there is no day {day} of month {month} in the year {year}"
            )
        },
    )
}

/// The first day of a date's week, month, quarter or year. It is `None` for another unit.
pub fn start_of(days: i32, unit: &str) -> Result<Option<i32>> {
    let (date, is) = (in_range(zone::date(days))?, |names: &str| {
        names.split(' ').any(|name| name.eq_ignore_ascii_case(unit))
    });
    Ok(Some(match () {
        _ if is("month mon mm") => days - date.day0() as i32,
        _ if is("year yyyy yy") => days - date.ordinal0() as i32,
        _ if is("week") => days - date.weekday() as i32,
        _ if is("quarter") => make_date(date.year(), date.month0() as i32 / 3 * 3 + 1, 1)?,
        _ => return Ok(None),
    }))
}

fn days_left_in_month(date: NaiveDate) -> i32 {
    i32::from(date.num_days_in_month()) - date.day() as i32
}

fn next_day(date: Date, weekday: &str) -> Result<Date> {
    let is_named =
        |name: &&str| [&name[..2], &name[..3], name].iter().any(|it| it.eq_ignore_ascii_case(weekday));
    let Some(wanted) = WEEKDAYS.iter().position(is_named) else {
        bail!(
            "ILLEGAL_DAY_OF_WEEK",
            "'{weekday}' is not a day of the week; use a name such as Mo, Mon or Monday"
        )
    };
    let today = in_range(zone::date(date.0))?.weekday() as i32;
    Ok(Date(date.0 + (wanted as i32 - today - 1).rem_euclid(7) + 1))
}

/// A part of a month counts in 31sts.
fn months_between(end: i64, start: i64, zone: Zone) -> Option<f64> {
    let parts = |instant: i64| {
        let day = day_of(zone.to_local(instant));
        let date = zone::date(day)?;
        let seconds = (instant - zone.to_instant(i64::from(day) * MICROS_PER_DAY)) / MICROS_PER_SECOND;
        Some((date, 12 * date.year() + date.month() as i32, i64::from(date.day()) * 86_400 + seconds))
    };
    let ((end, end_month, end_second), (start, start_month, start_second)) = (parts(end)?, parts(start)?);
    let is_whole = end.day() == start.day() || (days_left_in_month(end), days_left_in_month(start)) == (0, 0);
    let rest = if is_whole { 0.0 } else { (end_second - start_second) as f64 / (31.0 * 86_400.0) };
    Some(f64::from(end_month - start_month) + rest)
}
