//! Functions that find a part of a text, or give one. Places count characters from 1.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::datatypes::DataType::{Binary, Int32};

use super::building::written;
use super::{Call, Scalar};
use crate::error::{Result, bail, refuse};
use crate::expressions::Typed;
use crate::expressions::kernel::Kernel;
use crate::expressions::rows::Argument;
use crate::types::STRING;

pub const FUNCTIONS: &[Scalar] = &[
    ("substring substr", 2..=3, |call| {
        let call = call.defaulting(2, written(i32::MAX));
        if call.args[0].data_type == Binary {
            return call.total(|bytes: &[u8], place: i32, count: i32| {
                bytes[span(place, count, || bytes.len(), bytes.len())].to_vec()
            });
        }
        let run = |args: &[ArrayRef]| {
            let (places, counts) = (i32::reader(&args[1]), i32::reader(&args[2]));
            Ok(parts(&args[0], |text, row| Some(substring(text, places(row)?, counts(row)?))))
        };
        call.with_kernel(&[STRING, Int32, Int32], Kernel::new("substring", STRING, run).infallible())
    }),
    ("left", 2..=2, |call| match call.args[0].data_type {
        Binary => call.binder.call("substring", [call.args[0].clone(), written(1), call.args[1].clone()]),
        _ => end(call, |text, count| substring(text, 1, count)),
    }),
    ("right", 2..=2, |call| {
        end(call, |text, count| if count > 0 { substring(text, -count, count) } else { "" })
    }),
    ("trim", 1..=2, |call| trim(call, "BOTH")),
    ("ltrim", 1..=2, |call| trim(call, "LEADING")),
    ("rtrim", 1..=2, |call| trim(call, "TRAILING")),
    ("btrim", 1..=2, |mut call| {
        call.args.reverse();
        call.binder.call("trim", call.args)
    }),
    ("substring_index", 3..=3, |call| {
        call.partial(|text: &str, mark: &str, count: i32| match count {
            i32::MIN => refuse!("substring_index with the count {count}"),
            _ => Ok(up_to(text, mark, count).to_owned()),
        })
    }),
    ("split_part", 3..=3, |call| call.partial(split_part)),
    ("overlay", 3..=4, |call| {
        let call = call.requiring(0, "text", |it| *it != Binary)?.defaulting(3, written(-1));
        call.total(|text: &str, new: &str, place: i32, count: i32| {
            let count = if count < 0 { new.chars().count() as i32 } else { count };
            let rest = substring(text, place.saturating_add(count), i32::MAX);
            [substring(text, 1, place.saturating_sub(1)), new, rest].concat()
        })
    }),
    ("contains", 2..=2, |call| match call.text_or_bytes() {
        Binary => call
            .total(|all: &[u8], part: &[u8]| part.is_empty() || all.windows(part.len()).any(|it| it == part)),
        _ => call.total(|text: &str, part: &str| text.contains(part)),
    }),
    ("startswith", 2..=2, |call| match call.text_or_bytes() {
        Binary => call.total(|all: &[u8], part: &[u8]| all.starts_with(part)),
        _ => call.total(|text: &str, part: &str| text.starts_with(part)),
    }),
    ("endswith", 2..=2, |call| match call.text_or_bytes() {
        Binary => call.total(|all: &[u8], part: &[u8]| all.ends_with(part)),
        _ => call.total(|text: &str, part: &str| text.ends_with(part)),
    }),
    ("instr", 2..=2, |call| call.total(|text: &str, part: &str| locate(part, text, 1))),
    ("locate position", 2..=3, |call| {
        call.defaulting(2, written(1)).total(|part: Option<&str>, text: Option<&str>, from: Option<i32>| {
            from.map_or(Some(0), |from| Some(locate(part?, text?, from)))
        })
    }),
    ("find_in_set", 2..=2, |call| {
        call.total(|item: &str, set: &str| {
            set.split(',').position(|it| it == item).map_or(0, |it| it as i32 + 1)
        })
    }),
    ("like ilike", 2..=2, |Call { binder, name, args }| {
        let matches = binder.like(args[0].clone(), args[1].clone(), '\\', name == "ilike")?;
        Ok(matches.clone().called(matches.name))
    }),
];

fn parts<'a>(texts: &'a ArrayRef, part: impl Fn(&'a str, usize) -> Option<&'a str>) -> ArrayRef {
    Arc::new(StringViewArray::from_iter(
        texts.as_string_view().iter().enumerate().map(|(row, text)| part(text?, row)),
    ))
}

/// The items that `substring` takes, from 0. The length is counted only if it is needed, and is at most `bound`.
fn span(place: i32, count: i32, length: impl Fn() -> usize, bound: usize) -> std::ops::Range<usize> {
    let start = if place < 0 { length() as i64 + i64::from(place) } else { i64::from(place.max(1)) - 1 };
    let [start, end] = [start, start + i64::from(count.max(0))].map(|it| it.clamp(0, bound as i64) as usize);
    start..end
}

/// The byte at which a text goes on after some characters.
pub fn offset_after(text: &str, characters: usize) -> usize {
    match text.as_bytes().get(..characters) {
        None => text.len(),
        Some(start) if start.is_ascii() => characters,
        Some(_) => text.char_indices().nth(characters).map_or(text.len(), |(offset, _)| offset),
    }
}

fn substring(text: &str, place: i32, count: i32) -> &str {
    let span = span(place, count, || text.chars().count(), text.len());
    let rest = &text[offset_after(text, span.start)..];
    &rest[..offset_after(rest, span.len())]
}

fn end(call: Call, part: fn(&str, i32) -> &str) -> Result<Typed> {
    let run = move |args: &[ArrayRef]| {
        let counts = i32::reader(&args[1]);
        Ok(parts(&args[0], |text, row| Some(part(text, counts(row)?))))
    };
    let kernel = Kernel::new(call.name, STRING, run).infallible();
    call.with_kernel(&[STRING, Int32], kernel)
}

/// The characters to remove come before the text.
fn trim(mut call: Call, side: &'static str) -> Result<Typed> {
    let name = match &call.args[..] {
        [marks, text] => format!("TRIM({side} {} FROM {})", marks.name, text.name),
        _ => call.spelling(),
    };
    call.args.reverse();
    let (trims_start, trims_end) = (side != "TRAILING", side != "LEADING");
    let run = move |args: &[ArrayRef]| {
        let marks = <&str>::reader(&args[1]);
        Ok(parts(&args[0], |text, row| {
            let marks = marks(row)?;
            let is_mark = |letter| marks.chars().any(|mark| mark == letter);
            let text = if trims_start { text.trim_start_matches(is_mark) } else { text };
            Some(if trims_end { text.trim_end_matches(is_mark) } else { text })
        }))
    };
    let kernel = Kernel::new(call.name, STRING, run).infallible();
    Ok(call.defaulting(1, written(" ")).with_kernel(&[STRING, STRING], kernel)?.called(name))
}

fn locate(part: &str, text: &str, from: i32) -> i32 {
    if from < 1 || part.is_empty() {
        return (from >= 1).into();
    }
    let rest = &text[offset_after(text, from as usize - 1)..];
    rest.find(part).map_or(0, |offset| from + rest[..offset].chars().count() as i32)
}

/// Marks may overlap.
fn up_to<'a>(text: &'a str, mark: &str, count: i32) -> &'a str {
    let mut places =
        text.char_indices().map(|(offset, _)| offset).filter(|offset| text[*offset..].starts_with(mark));
    match count {
        _ if count == 0 || mark.is_empty() => "",
        1.. => places.nth(count as usize - 1).map_or(text, |offset| &text[..offset]),
        _ => places
            .nth_back(count.unsigned_abs() as usize - 1)
            .map_or(text, |offset| &text[offset + mark.len()..]),
    }
}

fn split_part(text: &str, mark: &str, place: i32) -> Result<String> {
    let skipped = place.unsigned_abs().saturating_sub(1) as usize;
    let part = match place {
        0 => bail!("INVALID_INDEX_OF_ZERO", "split_part counts from 1, or back from -1"),
        i32::MIN => refuse!("split_part with the place {place}"),
        _ if mark.is_empty() => (skipped == 0).then_some(text),
        1.. => text.split(mark).nth(skipped),
        _ => Vec::from_iter(text.split(mark)).into_iter().nth_back(skipped),
    };
    Ok(part.unwrap_or_default().into())
}
