//! Functions that make timestamps and intervals, and move times by units and between zones.

use std::sync::Arc;

use chrono::Datelike;
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::{Decimal128Type, Int64Type};

use super::building::written;
use super::dates::{make_date, start_of};
use super::{Call, Scalar};
use crate::error::{Result, bail, error, refuse};
use crate::expressions::datetime_arithmetic::{add_to_time, in_range};
use crate::expressions::kernel::Kernel;
use crate::expressions::rows::{Instant, Local, Micros, Months};
use crate::expressions::zone::{
    self, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, day_of,
};
use crate::expressions::{Binder, CastMode, Typed, Zone};
use crate::types::{self, TIMESTAMP_NTZ};

pub const FUNCTIONS: &[Scalar] = &[
    ("current_timestamp now", 0..=0, |Call { binder, name, .. }| {
        binder.rows(name, [Typed::literal(binder.now)], Instant)
    }),
    ("localtimestamp", 0..=0, |Call { binder, name, .. }| {
        binder.rows(name, [Typed::literal(binder.zone.to_local(binder.now))], Local)
    }),
    ("current_timezone", 0..=0, |call| Ok(Typed::literal(call.binder.zone.to_string()))),
    ("unix_seconds", 1..=1, |call| call.total(|time: Instant| time.0.div_euclid(MICROS_PER_SECOND))),
    ("unix_millis", 1..=1, |call| call.total(|time: Instant| time.0.div_euclid(1000))),
    ("unix_micros", 1..=1, |call| call.total(|time: Instant| time.0)),
    ("timestamp_seconds", 1..=1, |call| match call.args[0].data_type {
        Decimal128(_, ..=6) => call.binder.cast(call.args[0].clone(), &types::timestamp(), CastMode::Ansi),
        Decimal128(..) => refuse!("timestamp_seconds of a DECIMAL with more than 6 places; round it"),
        Float32 | Float64 | Utf8View => {
            call.total(|seconds: f64| seconds.is_finite().then_some(Instant((seconds * 1e6) as i64)))
        }
        _ => from_count(call, MICROS_PER_SECOND),
    }),
    ("timestamp_millis", 1..=1, |call| from_count(call, 1000)),
    ("timestamp_micros", 1..=1, |call| from_count(call, 1)),
    ("make_timestamp make_timestamp_ltz try_make_timestamp try_make_timestamp_ltz", 1..=7, |mut call| {
        let (binder, zone) = (call.binder, (call.args.len() == 7).then(|| call.args.remove(6)));
        let local = make_local(call)?;
        let Some(zone) = zone else { return binder.cast(local, &types::timestamp(), CastMode::Ansi) };
        let call = Call { binder, name: "in_zone", args: vec![local, zone] };
        let zones = call.compiler(1, Zone::parse)?;
        call.rows(move |time: Local, zone: &str| zones.get(zone).map(|zone| Instant(zone.to_instant(time.0))))
    }),
    ("make_timestamp_ntz try_make_timestamp_ntz", 1..=6, make_local),
    ("make_interval try_make_interval", 0..=7, |call| {
        refuse!("{}; use make_ym_interval or make_dt_interval", call.name)
    }),
    ("make_ym_interval", 0..=2, |call| {
        call.defaulting(0, written(0)).defaulting(1, written(0)).partial(|years: i32, months: i32| {
            in_range((12 * i64::from(years) + i64::from(months)).try_into().ok().map(Months))
        })
    }),
    ("make_dt_interval", 0..=4, |call| {
        let call = call.defaulting(0, written(0)).defaulting(1, written(0)).defaulting(2, written(0));
        let mut call = call.defaulting(3, Typed::literal(0).named("0.000000"));
        call.args[3] = as_micros(call.binder, call.name, call.args[3].clone())?;
        call.partial(|days: i32, hours: i32, minutes: i32, micros: i64| {
            let minutes = (i64::from(days) * 24 + i64::from(hours)) * 60 + i64::from(minutes);
            in_range(minutes.checked_mul(MICROS_PER_MINUTE).and_then(|it| it.checked_add(micros)).map(Micros))
        })
    }),
    ("date_trunc", 2..=2, |call| {
        let zone = call.binder.zone;
        call.partial(move |unit: &str, time: Instant| {
            truncate(time.0, unit, zone).map(|time| time.map(Instant))
        })
    }),
    ("timestampadd", 3..=3, add),
    ("timestampdiff timediff", 3..=3, difference),
    ("from_utc_timestamp", 2..=2, |call| shift(call, Zone::to_local)),
    ("to_utc_timestamp", 2..=2, |call| shift(call, Zone::to_instant)),
    ("convert_timezone", 2..=3, |mut call| {
        if call.args.len() == 2 {
            call.args.insert(0, call.binder.call("current_timezone", [])?);
        }
        let (sources, targets) = (call.compiler(0, Zone::parse)?, call.compiler(1, Zone::parse)?);
        call.partial(move |from: &str, to: &str, time: Local| -> Result<Local> {
            Ok(Local(targets.get(to)?.to_local(sources.get(from)?.to_instant(time.0))))
        })
    }),
];

fn from_count(call: Call, unit: i64) -> Result<Typed> {
    call.requiring(0, "an integer", DataType::is_integer)?
        .partial(move |count: i64| in_range(count.checked_mul(unit).map(Instant)))
}

fn shift(call: Call, apply: fn(Zone, i64) -> i64) -> Result<Typed> {
    let zones = call.compiler(1, Zone::parse)?;
    call.partial(move |time: Instant, zone: &str| zones.get(zone).map(|zone| Instant(apply(*zone, time.0))))
}

/// The result keeps the name of the seconds.
fn as_micros(binder: &Binder, user: &str, seconds: Typed) -> Result<Typed> {
    let run = |args: &[ArrayRef]| {
        Ok(Arc::new(args[0].as_primitive::<Decimal128Type>().unary::<_, Int64Type>(|digits| digits as i64))
            as ArrayRef)
    };
    let (name, seconds) = (seconds.name.clone(), binder.implicit(user, seconds, &Decimal128(18, 6))?);
    Ok(Kernel::new("as_micros", Int64, run).infallible().call([seconds]).named(name))
}

fn make_local(mut call: Call) -> Result<Typed> {
    if call.args.len() < 6 {
        refuse!("{} of a date; give the year, month, day, hour, minute and second", call.name);
    }
    call.args[5] = as_micros(call.binder, call.name, call.args[5].clone())?;
    let nulls_errors = call.name.starts_with("try_");
    call.rows(move |year: i32, month: i32, day: i32, hour: i32, minute: i32, micros: i64| {
        let time = make_date(year, month, day).and_then(|day| {
            if !(0..24).contains(&hour)
                || !(0..60).contains(&minute)
                || !(0..=MICROS_PER_MINUTE).contains(&micros)
            {
                let seconds = micros as f64 / 1e6;
                bail!(
                    "DATETIME_FIELD_OUT_OF_BOUNDS",
                    "{hour}:{minute}:{seconds} is not a time of day; use try_make_timestamp to get NULL"
                );
            }
            Ok(Local(
                i64::from(day) * MICROS_PER_DAY + i64::from(hour * 60 + minute) * MICROS_PER_MINUTE + micros,
            ))
        });
        if nulls_errors { Ok(time.ok()) } else { time.map(Some) }
    })
}

/// It is `None` for an unknown unit.
fn truncate(instant: i64, unit: &str, zone: Zone) -> Result<Option<i64>> {
    const LENGTHS: [(&str, i64); 7] = [
        ("day", MICROS_PER_DAY),
        ("dd", MICROS_PER_DAY),
        ("hour", MICROS_PER_HOUR),
        ("minute", MICROS_PER_MINUTE),
        ("second", MICROS_PER_SECOND),
        ("millisecond", 1000),
        ("microsecond", 1),
    ];
    let local = zone.to_local(instant);
    match LENGTHS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)) {
        Some((_, length)) => {
            let start = in_range(local.checked_sub(local.rem_euclid(*length)))?;
            Ok(Some(zone.to_instant_like(start, instant)))
        }
        None => {
            Ok(start_of(day_of(local), unit)?.map(|day| zone.to_instant(i64::from(day) * MICROS_PER_DAY)))
        }
    }
}

#[derive(Clone, Copy)]
enum Unit {
    Months(i64),
    Days(i64),
    Micros(i64),
}

fn unit(call: &Call) -> Result<Unit> {
    Ok(match &*call.args[0].constant_text()?.unwrap_or_default().to_lowercase() {
        "year" => Unit::Months(12),
        "quarter" => Unit::Months(3),
        "month" => Unit::Months(1),
        "week" => Unit::Days(7),
        "day" | "dayofyear" => Unit::Days(1),
        "hour" => Unit::Micros(MICROS_PER_HOUR),
        "minute" => Unit::Micros(MICROS_PER_MINUTE),
        "second" => Unit::Micros(MICROS_PER_SECOND),
        "millisecond" => Unit::Micros(1000),
        "microsecond" => Unit::Micros(1),
        _ => {
            let given = &call.args[0].name;
            return Err(error!(
                "INVALID_PARAMETER_VALUE.DATETIME_UNIT",
                "{given} is not a unit; use one such as YEAR, DAY or SECOND"
            ));
        }
    })
}

pub fn add(call: Call) -> Result<Typed> {
    let (zone, unit, call) = (call.binder.zone, unit(&call)?, call.alias("timestampadd"));
    let moved = move |zone: Zone, time: i64, count: i64| match unit {
        Unit::Months(months) => add_to_time(zone, time, count.checked_mul(months)?.try_into().ok()?, 0),
        Unit::Days(days) => add_to_time(zone, time, 0, count.checked_mul(days * MICROS_PER_DAY)?),
        Unit::Micros(micros) => time.checked_add(count.checked_mul(micros)?),
    };
    // The unit stays an argument, to tell the calls apart.
    match call.args[2].data_type == TIMESTAMP_NTZ {
        true => call.partial(move |_: &str, count: i64, time: Local| {
            in_range(moved(Zone::UTC, time.0, count).map(Local))
        }),
        false => call.partial(move |_: &str, count: i64, time: Instant| {
            in_range(moved(zone, time.0, count).map(Instant))
        }),
    }
}

/// Counts whole units between local times.
pub fn difference(call: Call) -> Result<Typed> {
    let unit = unit(&call)?;
    let between = move |start: i64, end: i64| match unit {
        Unit::Months(months) => Some(whole_months(start, end)? / months),
        Unit::Days(days) => Some(end.checked_sub(start)? / (days * MICROS_PER_DAY)),
        Unit::Micros(micros) => Some(end.checked_sub(start)? / micros),
    };
    call.alias("timestampdiff")
        .partial(move |_: &str, start: Local, end: Local| in_range(between(start.0, end.0)))
}

fn whole_months(start: i64, end: i64) -> Option<i64> {
    let whole_days = end.checked_sub(start)? / MICROS_PER_DAY;
    let place = |day: i32| {
        zone::date(day)
            .map(|date| (12 * i64::from(date.year()) + i64::from(date.month())) * 32 + i64::from(date.day()))
    };
    Some((place(day_of(start) + whole_days as i32)? - place(day_of(start))?) / 32)
}
