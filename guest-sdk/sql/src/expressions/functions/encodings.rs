//! Conversions between texts and bytes, and between bases.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;
use datafusion::arrow::datatypes::DataType::{Binary, Utf8View};

use super::{Call, Scalar};
use crate::error::{Result, bail, error, excerpt, refuse};
use crate::expressions::Typed;

pub const FUNCTIONS: &[Scalar] = &[
    ("base64", 1..=1, |call| {
        // Spark breaks lines as MIME does.
        call.total(|bytes: &[u8]| {
            Vec::from_iter(bytes.chunks(57).map(|line| BASE64_STANDARD.encode(line))).join("\r\n")
        })
    }),
    ("unbase64", 1..=1, |call| {
        call.partial(|text: &str| from_base64(text).ok_or_else(|| invalid(text, "base64")))
    }),
    ("hex", 1..=1, |call| match call.args[0].data_type {
        Binary | Utf8View => {
            call.total(|bytes: &[u8]| String::from_iter(bytes.iter().flat_map(|byte| hex_digits(*byte))))
        }
        _ => call.total(|number: i64| format!("{number:X}")),
    }),
    ("unhex", 1..=1, |call| call.total(from_hex)),
    ("bin", 1..=1, |call| call.total(|number: i64| format!("{number:b}"))),
    ("conv", 3..=3, |call| call.partial(change_base)),
    ("encode", 2..=2, |call| call.partial(encode)),
    ("to_binary try_to_binary", 1..=2, to_binary),
];

pub fn hex_digits(byte: u8) -> [char; 2] {
    [byte >> 4, byte & 15].map(|digit| b"0123456789ABCDEF"[usize::from(digit)].into())
}

pub fn from_hex(text: &str) -> Option<Vec<u8>> {
    let byte = |pair: &[u8]| {
        pair.iter().try_fold(0, |byte, digit| Some(16 * byte + char::from(*digit).to_digit(16)? as u8))
    };
    text.as_bytes().rchunks(2).rev().map(byte).collect()
}

fn is_base64(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "+/=".contains(letter)
}

/// As in MIME, what is not of the alphabet is skipped.
fn from_base64(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_allow_trailing_bits(true)
            .with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    let digits = text.replace(|letter| !is_base64(letter), "");
    LENIENT.decode(&digits).ok().filter(|_| !digits.ends_with('=') || digits.len().is_multiple_of(4))
}

fn invalid(text: &str, format: &str) -> crate::Error {
    let text = excerpt(text, 200);
    error!(
        "CONVERSION_INVALID_INPUT",
        "the text '{text}' is not valid {format}; correct it, or use try_to_binary to get NULL"
    )
}

fn to_binary(call: Call) -> Result<Typed> {
    let (name, nulls_errors) = (call.spelling(), call.name == "try_to_binary");
    let converted = call.defaulting(1, Typed::literal("hex")).rows(move |text: &str, format: &str| {
        let bytes = match &*format.to_lowercase() {
            "hex" => from_hex(text),
            "utf-8" | "utf8" => Some(text.into()),
            "base64" => {
                from_base64(text).filter(|_| text.chars().all(|it| is_base64(it) || it.is_whitespace()))
            }
            _ if nulls_errors => None,
            _ => bail!(
                "DATATYPE_MISMATCH",
                "'{format}' is not a format of to_binary; use hex, utf-8 or base64"
            ),
        };
        if bytes.is_none() && !nulls_errors { Err(invalid(text, format)) } else { Ok(bytes) }
    });
    Ok(converted?.called(name))
}

/// It reads as far as the digits go. The number has 64 bits, and a sign only if the new base is negative.
fn change_base(text: &str, from: i32, to: i32) -> Result<Option<String>> {
    let (text, base) = (text.trim_matches(' '), to.unsigned_abs());
    if !(2..=36).contains(&from) || !(2..=36).contains(&base) || text.is_empty() {
        return Ok(None);
    }
    let mut digits =
        text.strip_prefix('-').unwrap_or(text).chars().map_while(|digit| digit.to_digit(from as u32));
    let Some(read) =
        digits.try_fold(0u64, |sum, digit| sum.checked_mul(from as u64)?.checked_add(digit.into()))
    else {
        bail!("ARITHMETIC_OVERFLOW", "the number '{}' of conv does not fit in 64 bits", excerpt(text, 200))
    };
    let (mut rest, is_negative) = match (text.starts_with('-'), (read as i64) < 0) {
        (_, true) if to < 0 => (read.wrapping_neg(), true),
        (is_negative, false) if to < 0 => (read, is_negative),
        (true, true) => (u64::MAX, false),
        (true, false) => (read.wrapping_neg(), false),
        (false, _) => (read, false),
    };
    let mut written = Vec::new();
    while rest > 0 || written.is_empty() {
        written.extend(char::from_digit((rest % u64::from(base)) as u32, base));
        rest /= u64::from(base);
    }
    written.extend(is_negative.then_some('-'));
    Ok(Some(written.iter().rev().map(char::to_ascii_uppercase).collect()))
}

enum Charset {
    Utf8,
    /// One byte for each character, up to this one.
    Bytes(u8),
    Utf16 {
        is_big_endian: bool,
        is_marked: bool,
    },
}

fn charset(name: &str) -> Result<Charset> {
    Ok(match &*name.to_ascii_uppercase() {
        "UTF-8" => Charset::Utf8,
        "US-ASCII" => Charset::Bytes(127),
        "ISO-8859-1" => Charset::Bytes(255),
        "UTF-16" => Charset::Utf16 { is_big_endian: true, is_marked: true },
        "UTF-16BE" => Charset::Utf16 { is_big_endian: true, is_marked: false },
        "UTF-16LE" => Charset::Utf16 { is_big_endian: false, is_marked: false },
        "UTF-32" => refuse!("the charset UTF-32"),
        _ => bail!(
            "INVALID_PARAMETER_VALUE.CHARSET",
            "'{name}' is not a charset; use UTF-8, US-ASCII, ISO-8859-1, UTF-16, UTF-16BE or UTF-16LE"
        ),
    })
}

fn malformed(charset: &str) -> crate::Error {
    error!("MALFORMED_CHARACTER_CODING", "a value is not valid in {charset}; use another charset")
}

fn encode(text: &str, name: &str) -> Result<Vec<u8>> {
    match charset(name)? {
        Charset::Utf8 => Ok(text.into()),
        Charset::Bytes(last) => text
            .chars()
            .map(|letter| u8::try_from(letter).ok().filter(|it| *it <= last).ok_or_else(|| malformed(name)))
            .collect(),
        Charset::Utf16 { is_big_endian, is_marked } => {
            let units =
                (is_marked && !text.is_empty()).then_some(0xfeff).into_iter().chain(text.encode_utf16());
            Ok(units.flat_map(if is_big_endian { u16::to_be_bytes } else { u16::to_le_bytes }).collect())
        }
    }
}

pub fn decode(call: Call) -> Result<Typed> {
    call.partial(|bytes: &[u8], name: &str| {
        let text = match charset(name)? {
            Charset::Utf8 => String::from_utf8(bytes.into()).ok(),
            Charset::Bytes(last) => {
                bytes.iter().map(|byte| (*byte <= last).then_some(char::from(*byte))).collect()
            }
            Charset::Utf16 { is_big_endian, is_marked } => {
                let (bytes, is_big_endian) = match bytes {
                    [0xfe, 0xff, rest @ ..] if is_marked => (rest, true),
                    [0xff, 0xfe, rest @ ..] if is_marked => (rest, false),
                    _ => (bytes, is_big_endian),
                };
                let (pairs, odd) = bytes.as_chunks::<2>();
                let units = pairs.iter().copied().map(if is_big_endian {
                    u16::from_be_bytes
                } else {
                    u16::from_le_bytes
                });
                String::from_utf16(&Vec::from_iter(units)).ok().filter(|_| odd.is_empty())
            }
        };
        text.ok_or_else(|| malformed(name))
    })
}
