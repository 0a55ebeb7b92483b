//! A serde value as the value of a partition column.

use nmhost_protocol::table::{PartitionFilter, PartitionKey};
use serde::Serialize;

use super::record_error::{RecordError, Result};
use super::tokens::{Token, TokenBuffer, Value};

pub fn is_typed(value: Value) -> bool {
    !matches!(value.token(), Token::Null | Token::Skipped | Token::Text(_) | Token::Name(_))
}

/// Whether a Rust type is a time or a number that serde shows as text.
pub fn is_typed_text(type_name: &str) -> bool {
    ["chrono::", "jiff::", "rust_decimal::", "bigdecimal::"].iter().any(|library| type_name.contains(library))
}

/// The value as Spark spells it in a folder's name. `None` is null.
pub fn text(value: Value) -> Result<Option<String>> {
    Ok(Some(match *value.token() {
        Token::Null | Token::Skipped => return Ok(None),
        Token::Text(_) | Token::Name(_) | Token::Wide(_) => value.text().unwrap_or_default().into(),
        Token::Bool(value) => value.to_string(),
        Token::Signed(number) => number.to_string(),
        Token::Unsigned(number) => number.to_string(),
        Token::F32(number) => number.to_string(),
        Token::F64(number) => number.to_string(),
        Token::Date(date) => date.to_string(),
        Token::Timestamp(time) => {
            time.with_text(|text| text.replace('T', " ").replace(".000000", "").replace('Z', ""))
        }
        Token::Bytes(_) | Token::List(_) | Token::Map(_) | Token::Omitted => {
            return Err(RecordError::new(
                "a partition's value must be text, a number, a boolean, a date or a time",
            ));
        }
    }))
}

/// Appends bytes that are equal only for equal values. The usual kinds need no formatting.
#[inline]
pub fn append_key(value: Value, key: &mut Vec<u8>) -> Result {
    let mut append = |kind: u8, word: u64| {
        key.push(kind);
        key.extend(word.to_le_bytes());
    };
    match (value.token(), value.text()) {
        (Token::Signed(number), _) => append(0, number.cast_unsigned()),
        (Token::Unsigned(number), _) => append(1, *number),
        (Token::Date(date), _) => append(2, date.days().cast_unsigned()),
        (_, Some(text)) => {
            append(3, text.len() as u64);
            key.extend(text.as_bytes());
        }
        _ => {
            let text = text(value)?;
            append(4, text.as_ref().map_or(u64::MAX, |text| text.len() as u64));
            key.extend(text.unwrap_or_default().as_bytes());
        }
    }
    Ok(())
}

pub fn filter(column: &str, wanted: impl IntoIterator<Item: Serialize>) -> Result<PartitionFilter> {
    let (mut tokens, mut values, mut is_text) = (TokenBuffer::default(), Vec::new(), true);
    for value in wanted {
        is_text &= !is_typed_text(std::any::type_name_of_val(&value));
        let value = tokens.of(&value)?;
        is_text &= !is_typed(value);
        values.push(text(value).map_err(|error| error.in_field(column))?);
    }
    Ok(PartitionFilter { key: PartitionKey { name: column.into(), is_text }, values })
}
