//! Writes values as text, as Spark's casts do.

use std::fmt::{LowerExp, Write};

use chrono::Datelike;
use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::*;

use super::Zone;
use super::zone::{self, MICROS_PER_DAY, MICROS_PER_SECOND};

/// Appends a value that is not null.
pub fn value(array: &dyn Array, row: usize, zone: Zone, into: &mut String) {
    styled(array, row, zone, false, into)
}

/// [`value`] as a new text.
pub fn to_string(array: &dyn Array, row: usize, zone: Zone) -> String {
    let mut text = String::new();
    value(array, row, zone, &mut text);
    text
}

/// A value as PySpark's `show` has it, with `NULL` in capitals and bytes in hexadecimal.
pub fn shown(array: &dyn Array, row: usize, zone: Zone) -> String {
    let mut text = String::new();
    match is_null(array, row) {
        true => text.push_str("NULL"),
        false => styled(array, row, zone, true, &mut text),
    }
    text
}

fn styled(array: &dyn Array, row: usize, zone: Zone, is_shown: bool, into: &mut String) {
    macro_rules! at {
        ($type:ty) => {
            array.as_primitive::<$type>().value(row)
        };
    }
    let inner = |array: &dyn Array, row, into: &mut String| match is_null(array, row) {
        true => into.push_str(if is_shown { "NULL" } else { "null" }),
        false => styled(array, row, zone, is_shown, into),
    };
    let listed = |marks: [char; 2],
                  items: std::ops::Range<usize>,
                  into: &mut String,
                  item: &dyn Fn(usize, &mut String)| {
        into.push(marks[0]);
        for index in items.clone() {
            into.push_str(if index > items.start { ", " } else { "" });
            item(index, into);
        }
        into.push(marks[1]);
    };
    match array.data_type() {
        DataType::Boolean => display(array.as_boolean().value(row), into),
        DataType::Int8 => display(at!(Int8Type), into),
        DataType::Int16 => display(at!(Int16Type), into),
        DataType::Int32 => display(at!(Int32Type), into),
        DataType::Int64 => display(at!(Int64Type), into),
        DataType::Float32 => float(at!(Float32Type), into),
        DataType::Float64 => float(at!(Float64Type), into),
        DataType::Decimal128(_, scale) => decimal(at!(Decimal128Type), *scale, into),
        DataType::Utf8View => into.push_str(array.as_string_view().value(row)),
        DataType::Binary if is_shown => {
            let bytes = array.as_binary::<i32>().value(row).iter().map(|byte| format!("{byte:02X}"));
            display(format_args!("[{}]", Vec::from_iter(bytes).join(" ")), into)
        }
        DataType::Binary => into.push_str(&String::from_utf8_lossy(array.as_binary::<i32>().value(row))),
        DataType::Date32 => date(at!(Date32Type), into),
        DataType::Timestamp(_, None) => local_time(at!(TimestampMicrosecondType), into),
        DataType::Timestamp(..) => local_time(zone.to_local(at!(TimestampMicrosecondType)), into),
        DataType::Interval(IntervalUnit::YearMonth) => {
            let (sign, months) = (
                if at!(IntervalYearMonthType) < 0 { "-" } else { "" },
                at!(IntervalYearMonthType).unsigned_abs(),
            );
            display(format_args!("INTERVAL '{sign}{}-{}' YEAR TO MONTH", months / 12, months % 12), into)
        }
        DataType::Interval(_) => {
            display(format_args!("INTERVAL '{}' DAY", at!(IntervalDayTimeType).days), into)
        }
        DataType::Duration(_) => {
            let (micros, day) = (at!(DurationMicrosecondType), MICROS_PER_DAY as u64);
            display(
                format_args!(
                    "INTERVAL '{}{} ",
                    if micros < 0 { "-" } else { "" },
                    micros.unsigned_abs() / day
                ),
                into,
            );
            time_of_day((micros.unsigned_abs() % day) as i64, into);
            into.push_str("' DAY TO SECOND");
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            listed(['[', ']'], items(list.value_offsets(), row), into, &|item, into| {
                inner(list.values(), item, into)
            })
        }
        DataType::Map(..) => {
            let map = array.as_map();
            listed(['{', '}'], items(map.value_offsets(), row), into, &|entry, into| {
                inner(map.keys(), entry, into);
                into.push_str(" -> ");
                inner(map.values(), entry, into);
            })
        }
        DataType::Struct(fields) => listed(['{', '}'], 0..fields.len(), into, &|field, into| {
            inner(array.as_struct().column(field), row, into)
        }),
        _ => into.push_str(
            &datafusion::arrow::util::display::array_value_to_string(array, row).unwrap_or_default(),
        ),
    }
}

/// Appends a value as JSON, as Spark writes it. It leaves out the fields that are null, unless `keeps_nulls`.
pub fn json(array: &dyn Array, row: usize, zone: Zone, keeps_nulls: bool, into: &mut String) {
    if is_null(array, row) {
        return into.push_str("null");
    }
    let inner = |array: &dyn Array, row, into: &mut String| json(array, row, zone, keeps_nulls, into);
    let separate = |into: &mut String| into.push_str(if into.ends_with(['[', '{']) { "" } else { "," });
    match array.data_type() {
        DataType::List(_) => {
            into.push('[');
            for item in items(array.as_list::<i32>().value_offsets(), row) {
                separate(into);
                inner(array.as_list::<i32>().values(), item, into);
            }
            into.push(']');
        }
        DataType::Map(..) => {
            into.push('{');
            for entry in items(array.as_map().value_offsets(), row) {
                separate(into);
                json_text(&to_string(array.as_map().keys(), entry, zone), into);
                into.push(':');
                inner(array.as_map().values(), entry, into);
            }
            into.push('}');
        }
        DataType::Struct(fields) => {
            into.push('{');
            for (field, column) in fields.iter().zip(array.as_struct().columns()) {
                if keeps_nulls || !is_null(column, row) {
                    separate(into);
                    json_text(field.name(), into);
                    into.push(':');
                    inner(column, row, into);
                }
            }
            into.push('}');
        }
        DataType::Decimal128(_, scale) => {
            json_decimal(array.as_primitive::<Decimal128Type>().value(row), *scale, into)
        }
        DataType::Utf8View => json_text(array.as_string_view().value(row), into),
        DataType::Binary => {
            use base64::prelude::{BASE64_STANDARD, Engine};
            json_text(&BASE64_STANDARD.encode(array.as_binary::<i32>().value(row)), into)
        }
        DataType::Timestamp(..) => {
            into.push('"');
            iso_time(array, row, zone, into);
            into.push('"');
        }
        other => match to_string(array, row, zone) {
            text if *other == DataType::Boolean || (other.is_numeric() && !text.ends_with(['N', 'y'])) => {
                into.push_str(&text)
            }
            text => json_text(&text, into),
        },
    }
}

/// As Java's `BigDecimal` writes it, with an exponent below a millionth.
fn json_decimal(digits: i128, scale: i8, into: &mut String) {
    let places = digits.unsigned_abs().checked_ilog10().unwrap_or(0) as i8;
    if places - scale >= -6 {
        return decimal(digits, scale, into);
    }
    decimal(digits, places, into);
    display(format_args!("E{}", places - scale), into)
}

pub fn json_text(text: &str, into: &mut String) {
    into.push('"');
    for letter in text.chars() {
        match "\"\\\x08\x0c\n\r\t".find(letter) {
            Some(place) => into.extend(['\\', char::from(b"\"\\bfnrt"[place])]),
            // serde_json would write these digits in lower case, and Spark does not.
            None if letter < ' ' => display(format_args!("\\u{:04X}", u32::from(letter)), into),
            None => into.push(letter),
        }
    }
    into.push('"');
}

/// A timestamp as Spark writes it in files. Spark drops the microseconds there, and this keeps any that are not zero.
pub fn iso_time(array: &dyn Array, row: usize, zone: Zone, into: &mut String) {
    let stored = array.as_primitive::<TimestampMicrosecondType>().value(row);
    let offset = matches!(array.data_type(), DataType::Timestamp(_, Some(_))).then(|| zone.offset_at(stored));
    let local = stored.saturating_add(offset.unwrap_or(0));
    date(zone::day_of(local), into);
    into.push('T');
    let (time, micros) = (local.rem_euclid(MICROS_PER_DAY), local.rem_euclid(MICROS_PER_SECOND));
    time_of_day(time - micros, into);
    match micros % 1000 {
        0 => display(format_args!(".{:03}", micros / 1000), into),
        _ => display(format_args!(".{micros:06}"), into),
    }
    match offset.map(|offset| (if offset < 0 { '-' } else { '+' }, offset.abs() / (60 * MICROS_PER_SECOND))) {
        Some((_, 0)) => into.push('Z'),
        Some((sign, minutes)) => display(format_args!("{sign}{:02}:{:02}", minutes / 60, minutes % 60), into),
        None => {}
    }
}

pub fn is_null(array: &dyn Array, row: usize) -> bool {
    array.is_null(row) || *array.data_type() == DataType::Null
}

/// Where one row's items are among those of all the lists or maps.
pub fn items(offsets: &[i32], row: usize) -> std::ops::Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn display(value: impl std::fmt::Display, into: &mut String) {
    let _ = write!(into, "{value}");
}

/// As Java writes it: the shortest digits that read back, with an exponent outside 0.001 to 10,000,000.
pub fn float<F: LowerExp + std::fmt::Debug + Copy + Into<f64>>(number: F, into: &mut String) {
    match number.into() {
        special if special.is_nan() => into.push_str("NaN"),
        special if special.is_infinite() => {
            into.push_str(if special > 0.0 { "Infinity" } else { "-Infinity" })
        }
        plain if plain == 0.0 || (1e-3..1e7).contains(&plain.abs()) => {
            display(format_args!("{number:?}"), into)
        }
        _ => {
            let text = format!("{number:e}");
            let (digits, exponent) = text.split_once('e').expect("it has an exponent");
            display(format_args!("{digits}{}E{exponent}", if digits.contains('.') { "" } else { ".0" }), into)
        }
    }
}

pub fn decimal(digits: i128, scale: i8, into: &mut String) {
    let scale = scale.max(0) as usize;
    into.push_str(if digits < 0 { "-" } else { "" });
    display(format_args!("{:01$}", digits.unsigned_abs(), scale + 1), into);
    if scale > 0 {
        into.insert(into.len() - scale, '.');
    }
}

pub fn date(days: i32, into: &mut String) {
    let (date, years) = zone::in_cycle(days);
    let year = date.year() + years;
    let sign = if year < 0 {
        "-"
    } else if year > 9999 {
        "+"
    } else {
        ""
    };
    display(format_args!("{sign}{:04}-{:02}-{:02}", year.abs(), date.month(), date.day()), into)
}

pub fn local_time(micros: i64, into: &mut String) {
    date(zone::day_of(micros), into);
    into.push(' ');
    time_of_day(micros.rem_euclid(MICROS_PER_DAY), into)
}

fn time_of_day(micros: i64, into: &mut String) {
    let (seconds, fraction) = (micros / MICROS_PER_SECOND, micros % MICROS_PER_SECOND);
    display(format_args!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60), into);
    if fraction > 0 {
        display(format_args!(".{fraction:06}"), into);
        into.truncate(into.trim_end_matches('0').len());
    }
}
