//! Functions that measure, join and rewrite texts.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringViewArray, StringViewBuilder};
use datafusion::arrow::datatypes::DataType::*;
use datafusion::arrow::datatypes::Int32Type;
use datafusion::functions::string as library;

use super::building::{within_limit, written};
use super::substrings::offset_after;
use super::{Call, Scalar};
use crate::error::{Result, bail, refuse};
use crate::expressions::Typed;
use crate::expressions::format::items;
use crate::expressions::kernel::Kernel;
use crate::types::{self, STRING};

pub const FUNCTIONS: &[Scalar] = &[
    ("length len char_length character_length", 1..=1, |call| match call.text_or_bytes() {
        Binary => call.total(|bytes: &[u8]| bytes.len() as i32),
        _ => call.total(|text: &str| text.chars().count() as i32),
    }),
    ("octet_length", 1..=1, |call| match call.text_or_bytes() {
        Binary => call.total(|bytes: &[u8]| bytes.len() as i32),
        _ => call.total(|text: &str| text.len() as i32),
    }),
    ("bit_length", 1..=1, |Call { binder, args, .. }| {
        binder.arithmetic(
            crate::expressions::Arithmetic::Multiply,
            binder.call("octet_length", args)?,
            written(8),
        )
    }),
    ("upper ucase", 1..=1, |call| call.with_library(&[STRING], library::upper())),
    ("lower lcase", 1..=1, |call| call.with_library(&[STRING], library::lower())),
    ("initcap", 1..=1, |call| call.partial(initial_capitals)),
    ("reverse", 1..=1, |call| match call.args[0].data_type {
        List(_) => call.binder.call("array_reverse", call.args),
        Binary => refuse!("reverse of BINARY"),
        _ => call.total(|text: &str| String::from_iter(text.chars().rev())),
    }),
    ("concat", 0..=usize::MAX, concat),
    ("concat_ws", 1..=usize::MAX, |call| {
        let takes = call.args.iter().enumerate().map(|(index, arg)| match arg.data_type {
            List(_) if index > 0 => types::array(STRING),
            _ => STRING,
        });
        let takes = Vec::from_iter(takes);
        call.with_kernel(&takes, Kernel::new("concat_ws", STRING, separated).infallible())
    }),
    ("elt", 2..=usize::MAX, |call| {
        if call.args[1..].iter().all(|arg| arg.data_type == Binary) {
            refuse!("elt of BINARY; use CASE");
        }
        let takes = [vec![Int32], vec![STRING; call.args.len() - 1]].concat();
        call.with_kernel(&takes, Kernel::new("elt", STRING, chosen))
    }),
    ("repeat", 2..=2, |call| call.partial(repeat)),
    ("space", 1..=1, |call| call.partial(|count: i32| repeat(" ", count))),
    ("lpad rpad", 2..=3, |call| {
        if call.args[0].data_type == Binary {
            refuse!("{} of BINARY", call.name);
        }
        let is_left = call.name == "lpad";
        call.defaulting(2, written(" "))
            .partial(move |text: &str, length: i32, filler: &str| pad(text, length, filler, is_left))
    }),
    ("replace", 2..=3, |call| {
        call.defaulting(2, written("")).partial(|text: &str, old: &str, new: &str| -> Result<String> {
            if old.is_empty() {
                return Ok(text.into());
            } else if new.len() > old.len() {
                within_limit(text.matches(old).count() as u64 * new.len() as u64)?;
            }
            Ok(text.replace(old, new))
        })
    }),
    ("translate", 3..=3, |call| {
        call.total(|text: &str, from: &str, to: &str| {
            String::from_iter(text.chars().filter_map(
                |letter| match from.chars().position(|it| it == letter) {
                    Some(index) => to.chars().nth(index).filter(|it| *it != '\0'),
                    None => Some(letter),
                },
            ))
        })
    }),
    ("mask", 1..=5, |call| {
        let call = call.defaulting(1, written("X")).defaulting(2, written("x")).defaulting(3, written("n"));
        let call = call.requiring(0, "a STRING", |it| *it == STRING)?;
        call.defaulting(4, Typed::null(&STRING)?.named("NULL")).partial(mask)
    }),
    ("ascii", 1..=1, |call| call.total(|text: &str| text.chars().next().map_or(0, |letter| letter as i32))),
    ("chr char", 1..=1, |call| {
        call.total(|code: i64| String::from_iter((code >= 0).then_some(char::from(code as u8))))
    }),
    ("quote", 1..=1, |call| call.total(|text: &str| format!("'{}'", text.replace('\'', "\\'")))),
    ("soundex", 1..=1, |call| call.total(soundex)),
    ("levenshtein", 2..=3, |call| match call.args.len() {
        2 => call.total(|one: &str, other: &str| strsim::levenshtein(one, other) as i32),
        _ => call.total(|one: &str, other: &str, most: i32| {
            Some(strsim::levenshtein(one, other) as i32).filter(|distance| *distance <= most).unwrap_or(-1)
        }),
    }),
    ("luhn_check", 1..=1, |call| {
        call.total(|text: &str| {
            let digits = text.chars().rev().enumerate().map(|(place, digit)| {
                digit
                    .to_digit(10)
                    .map(|digit| u64::from(if place % 2 == 0 { digit } else { 2 * digit % 10 + digit / 5 }))
            });
            !text.is_empty() && digits.sum::<Option<u64>>().is_some_and(|sum| sum % 10 == 0)
        })
    }),
];

fn concat(call: Call) -> Result<Typed> {
    if call.args.iter().any(|arg| matches!(arg.data_type, List(_))) {
        return call.binder.call("array_concat", call.args);
    } else if call.args.is_empty() {
        return Ok(Typed::literal(""));
    }
    let data_type = call.text_or_bytes();
    let run = if data_type == Binary { joined_bytes } else { joined_texts };
    let takes = vec![data_type.clone(); call.args.len()];
    call.with_kernel(&takes, Kernel::new("concat", data_type, run).infallible())
}

fn joined_bytes(args: &[ArrayRef]) -> Result<ArrayRef> {
    let joined = |row| {
        let parts = args.iter().map(|arg| arg.is_valid(row).then(|| arg.as_binary::<i32>().value(row)));
        Some(parts.collect::<Option<Vec<_>>>()?.concat())
    };
    Ok(Arc::new(BinaryArray::from_iter((0..args[0].len()).map(joined))))
}

fn joined_texts(args: &[ArrayRef]) -> Result<ArrayRef> {
    let columns = Vec::from_iter(args.iter().map(|arg| arg.as_string_view()));
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(args[0].len()), String::new());
    for row in 0..args[0].len() {
        text.clear();
        let is_valid = columns.iter().all(|column| column.is_valid(row));
        text.extend(columns.iter().filter(|_| is_valid).map(|column| column.value(row)));
        texts.append_option(is_valid.then_some(&text));
    }
    Ok(Arc::new(texts.finish()))
}

fn separated(args: &[ArrayRef]) -> Result<ArrayRef> {
    let columns = Vec::from_iter(args[1..].iter().map(|arg| match arg.as_list_opt::<i32>() {
        Some(lists) => (lists.values().as_string_view(), Some(lists)),
        None => (arg.as_string_view(), None),
    }));
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(args[0].len()), String::new());
    for (row, separator) in args[0].as_string_view().iter().enumerate() {
        let parts = columns.iter().flat_map(|(parts, lists)| {
            let places = match lists {
                Some(lists) if lists.is_null(row) => 0..0,
                Some(lists) => items(lists.value_offsets(), row),
                None => row..row + 1,
            };
            places.filter(|place| parts.is_valid(*place)).map(|place| parts.value(place))
        });
        text.clear();
        text.extend(parts.flat_map(|part| [separator.unwrap_or_default(), part]).skip(1));
        texts.append_option(separator.map(|_| &text));
    }
    Ok(Arc::new(texts.finish()))
}

fn chosen(args: &[ArrayRef]) -> Result<ArrayRef> {
    let texts = args[0].as_primitive::<Int32Type>().iter().enumerate().map(|(row, place)| {
        let Some(place) = place else { return Ok(None) };
        match args.get(place as usize).filter(|_| place > 0) {
            Some(texts) => Ok(texts.is_valid(row).then(|| texts.as_string_view().value(row))),
            None => bail!(
                "INVALID_ARRAY_INDEX",
                "elt has no value {place}; give a place from 1 to {}",
                args.len() - 1
            ),
        }
    });
    Ok(Arc::new(texts.collect::<Result<StringViewArray>>()?))
}

fn repeat(text: &str, count: i32) -> Result<String> {
    within_limit(text.len() as u64 * count.max(0) as u64).map(|_| text.repeat(count.max(0) as usize))
}

fn pad(text: &str, length: i32, filler: &str, is_left: bool) -> Result<String> {
    let (length, width) = (length.max(0) as usize, filler.chars().count());
    let missing = length.saturating_sub(text.chars().count());
    if missing == 0 || width == 0 {
        return Ok(text[..offset_after(text, length)].into());
    }
    let mut padded =
        repeat(filler, (missing / width) as i32)? + &filler[..offset_after(filler, missing % width)];
    padded.insert_str(if is_left { padded.len() } else { 0 }, text);
    Ok(padded)
}

/// Only a space starts a word.
fn initial_capitals(text: &str) -> Result<String> {
    let mut result = String::with_capacity(text.len());
    for word in text.to_lowercase().split_inclusive(' ') {
        let mut letters = word.chars();
        match letters.next() {
            Some('ß') => result += "Ss",
            // The title case of these is not their upper case, and Rust has no table of it.
            Some(first)
                if first.to_uppercase().len() > 1 || matches!(first, 'ǆ' | 'ǉ' | 'ǌ' | 'ǳ' | 'ა'..='ჿ') =>
            {
                refuse!("initcap of a word that starts with {first}")
            }
            first => result.extend(first.into_iter().flat_map(char::to_uppercase)),
        }
        result += letters.as_str();
    }
    Ok(result)
}

fn mask(
    text: &str,
    upper: Option<&str>,
    lower: Option<&str>,
    digit: Option<&str>,
    other: Option<&str>,
) -> Result<String> {
    if [upper, lower, digit, other].iter().flatten().any(|mark| mark.encode_utf16().count() != 1) {
        bail!("DATATYPE_MISMATCH", "each replacement of mask must be one character, or NULL");
    }
    let mut masked = String::new();
    for letter in text.chars() {
        // Spark masks each half of a surrogate pair.
        let mark = match letter {
            _ if letter.len_utf16() == 2 => other,
            _ if letter.is_uppercase() => upper,
            _ if letter.is_lowercase() => lower,
            '0'..='9' => digit,
            _ if letter.is_numeric() => refuse!("mask of the numeral {letter}"),
            _ => other,
        };
        match mark {
            Some(mark) => masked.extend(std::iter::repeat_n(mark, letter.len_utf16())),
            None => masked.push(letter),
        }
    }
    Ok(masked)
}

fn soundex(text: &str) -> String {
    // Vowels are 0 and part equal codes. H and W are 7, and do not.
    const CODES: &[u8; 26] = b"01230127022455012623017202";
    let code = |byte: u8| {
        if byte.is_ascii_alphabetic() { CODES[usize::from(byte.to_ascii_uppercase() - b'A')] } else { b'0' }
    };
    let Some(first) = text.bytes().next().filter(u8::is_ascii_alphabetic) else { return text.into() };
    let (mut result, mut last) = (String::from(char::from(first.to_ascii_uppercase())), code(first));
    for next in text.bytes().skip(1).map(code).filter(|code| *code != b'7') {
        result.extend((next != b'0' && next != last).then_some(char::from(next)));
        last = next;
    }
    format!("{result:0<4.4}")
}
