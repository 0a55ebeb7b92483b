//! Functions that write dates and times as text, and read them from it.

use datafusion::arrow::datatypes::DataType::{self, Date32, Null, Utf8View};

use super::building::written;
use super::{Call, Scalar};
use crate::error::{Result, bail, excerpt, refuse};
use crate::expressions::datetime_arithmetic::in_range;
use crate::expressions::datetime_pattern::Pattern;
use crate::expressions::rows::{Instant, Local};
use crate::expressions::zone::MICROS_PER_SECOND;
use crate::expressions::{CastMode, Typed};
use crate::types::{self, TIMESTAMP_NTZ, is_datetime};

const USUAL_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub const FUNCTIONS: &[Scalar] = &[
    ("date_format", 2..=2, date_format),
    ("to_char to_varchar", 2..=2, |call| match is_datetime(&call.args[0].data_type) {
        true => date_format(call.alias("date_format")),
        false => {
            refuse!("{} of anything but a date or a time; use format_number or format_string", call.name)
        }
    }),
    ("from_unixtime", 1..=2, |call| {
        let call = call.defaulting(1, written(USUAL_PATTERN));
        let (zone, patterns) = (call.binder.zone, call.compiler(1, Pattern::for_writing)?);
        call.partial(move |seconds: i64, pattern: &str| {
            patterns.get(pattern)?.write(in_range(seconds.checked_mul(MICROS_PER_SECOND))?, zone)
        })
    }),
    ("to_date try_to_date", 1..=2, |call| read(call, &Date32)),
    ("to_timestamp to_timestamp_ltz try_to_timestamp", 1..=2, |call| read(call, &types::timestamp())),
    ("to_timestamp_ntz", 1..=2, |call| read(call, &TIMESTAMP_NTZ)),
    ("unix_timestamp", 0..=2, |call| {
        let now = call.binder.call("current_timestamp", [])?;
        unix_timestamp(call.defaulting(0, now))
    }),
    ("to_unix_timestamp", 1..=2, unix_timestamp),
];

fn date_format(call: Call) -> Result<Typed> {
    let (zone, patterns) = (call.binder.zone, call.compiler(1, Pattern::for_writing)?);
    call.partial(move |time: Instant, pattern: &str| patterns.get(pattern)?.write(time.0, zone))
}

fn unix_timestamp(call: Call) -> Result<Typed> {
    let call = call.requiring(0, "a text, a date or a time", |it| *it == Utf8View || is_datetime(it))?;
    let call = call.defaulting(1, written(USUAL_PATTERN));
    let (binder, name) = (call.binder, call.spelling());
    // Spark takes a TIMESTAMP_NTZ as if it were in UTC.
    let seconds = match call.args[0].data_type == TIMESTAMP_NTZ {
        true => {
            binder.rows("whole_seconds", [call.args[0].clone()], |time: Local| time.0 / MICROS_PER_SECOND)
        }
        false => binder.rows("whole_seconds", [read(call, &types::timestamp())?], |time: Instant| {
            time.0 / MICROS_PER_SECOND
        }),
    };
    Ok(seconds?.called(name))
}

/// A date or a time needs no pattern, and ignores one.
fn read(call: Call, to: &DataType) -> Result<Typed> {
    let (binder, zone) = (call.binder, call.binder.zone);
    let mode = if call.name.starts_with("try_") { CastMode::Try } else { CastMode::Ansi };
    if call.args.len() == 1 && *to != types::timestamp() && !is_datetime(&call.args[0].data_type) {
        return binder.cast(binder.implicit(call.name, call.args[0].clone(), &Utf8View)?, to, mode);
    } else if call.args.len() == 1 || call.args[0].data_type == Null || is_datetime(&call.args[0].data_type) {
        return binder.cast(call.args[0].clone(), to, mode);
    }
    let patterns = call.compiler(1, Pattern::for_reading)?;
    let checked = move |time: Option<i64>, text: &str, pattern: &str| {
        if time.is_none() && mode == CastMode::Ansi {
            let text = excerpt(text, 200);
            bail!(
                "CANNOT_PARSE_TIMESTAMP",
                "the text '{text}' does not fit the pattern '{pattern}'; correct it, or use try_to_timestamp to get NULL"
            );
        }
        Ok(time)
    };
    let time = match *to == TIMESTAMP_NTZ {
        true => call.rows(move |text: &str, pattern: &str| {
            checked(patterns.get(pattern)?.read_local(text), text, pattern).map(|time| time.map(Local))
        }),
        false => call.rows(move |text: &str, pattern: &str| {
            checked(patterns.get(pattern)?.read_instant(text, zone)?, text, pattern)
                .map(|time| time.map(Instant))
        }),
    };
    binder.cast(time?, to, mode)
}
