//! Parses JSON into values that keep their text, and makes arrays of them.
//!
//! serde_json turns numbers into doubles, which loses the digits of decimals and long ids, and it refuses the `NaN` and
//! the single quotes that Spark reads.

use std::borrow::Cow;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::arrow::array::{Array, ArrayRef, BinaryArray, MapArray, StringViewArray, StructArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Fields};

use crate::error::{Result, excerpt, refuse};
use crate::expressions::{format, lists};
use crate::types::{self, STRING};

const MAX_DEPTH: usize = 128;

pub struct Json<'t> {
    /// The value as it was written.
    pub raw: &'t str,
    pub kind: Kind<'t>,
}

pub enum Kind<'t> {
    Null,
    Boolean,
    Number,
    Text(Cow<'t, str>),
    Array(Vec<Json<'t>>),
    Object(Vec<(Cow<'t, str>, Json<'t>)>),
}

struct Parser<'t> {
    text: &'t str,
    at: usize,
    leniency: Leniency,
}

/// What is read besides JSON. Spark's functions differ in that.
#[derive(Clone, Copy)]
pub struct Leniency {
    /// `NaN` and `Infinity` as numbers.
    pub nan: bool,
    /// Tabs and their like in a text, without an escape.
    pub controls: bool,
}

impl<'t> Json<'t> {
    pub fn parse(text: &'t str) -> Result<Self, String> {
        let mut parser = Parser { text, at: 0, leniency: Leniency { nan: true, controls: true } };
        let value = parser
            .value(0)
            .and_then(|value| parser.peek().map_or(Ok(value), |_| Err("more follows the value")));
        value.map_err(|why| {
            format!("{why} at column {}", text[..text.floor_char_boundary(parser.at)].chars().count() + 1)
        })
    }

    /// The first value of a text. Spark's functions do not look at what follows it.
    pub fn parse_start(text: &'t str, leniency: Leniency) -> Option<Self> {
        Parser { text, at: 0, leniency }.value(0).ok()
    }

    /// If a key comes twice, the last counts.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Kind::Object(entries) = &self.kind else { return None };
        entries.iter().rev().find(|(own, _)| own == key).map(|(_, value)| value)
    }

    /// As Spark's functions copy it: without spaces, and with fractions as Java writes doubles.
    pub fn copied(&self) -> String {
        let mut text = String::new();
        self.write(true, &mut text);
        text
    }

    /// A text without its quotes, and any other value [copied](Self::copied).
    pub fn copied_text(&self) -> Cow<'_, str> {
        if let Kind::Text(text) = &self.kind { Cow::Borrowed(text) } else { self.copied().into() }
    }

    /// Appends it without spaces.
    fn write(&self, as_doubles: bool, into: &mut String) {
        match &self.kind {
            Kind::Number if as_doubles && self.raw == "-0" => into.push('0'),
            Kind::Number if as_doubles && self.raw.contains(['.', 'e', 'E']) => match self.raw.parse::<f64>()
            {
                Ok(number) if number.is_finite() => format::float(number, into),
                _ => into.push_str(if self.raw.starts_with('-') { "\"-Infinity\"" } else { "\"Infinity\"" }),
            },
            Kind::Text(text) => format::json_text(text, into),
            Kind::Array(items) => {
                into.push('[');
                for (index, item) in items.iter().enumerate() {
                    into.push_str(if index > 0 { "," } else { "" });
                    item.write(as_doubles, into);
                }
                into.push(']');
            }
            Kind::Object(entries) => {
                into.push('{');
                for (index, (key, value)) in entries.iter().enumerate() {
                    into.push_str(if index > 0 { "," } else { "" });
                    format::json_text(key, into);
                    into.push(':');
                    value.write(as_doubles, into);
                }
                into.push('}');
            }
            _ => into.push_str(self.raw),
        }
    }
}

impl<'t> Parser<'t> {
    fn peek(&mut self) -> Option<u8> {
        self.at +=
            self.text.as_bytes()[self.at..].iter().take_while(|byte| byte.is_ascii_whitespace()).count();
        self.text.as_bytes().get(self.at).copied()
    }

    fn take(&mut self, wanted: u8) -> bool {
        let is_next = self.peek() == Some(wanted);
        self.at += usize::from(is_next);
        is_next
    }

    fn items<T>(
        &mut self,
        end: u8,
        mut item: impl FnMut(&mut Self) -> Result<T, &'static str>,
    ) -> Result<Vec<T>, &'static str> {
        let mut items = Vec::new();
        while !self.take(end) {
            if !items.is_empty() && !self.take(b',') {
                return Err("a comma or a closing bracket is missing");
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn value(&mut self, depth: usize) -> Result<Json<'t>, &'static str> {
        let (next, start) = (self.peek(), self.at);
        let kind = match next {
            _ if depth > MAX_DEPTH => return Err("it nests over 128 deep"),
            Some(b'"' | b'\'') => Kind::Text(self.text()?),
            _ if self.take(b'[') => Kind::Array(self.items(b']', |inner| inner.value(depth + 1))?),
            _ if self.take(b'{') => Kind::Object(self.items(b'}', |inner| {
                let key = inner.text()?;
                if inner.take(b':') { Ok((key, inner.value(depth + 1)?)) } else { Err("a colon is missing") }
            })?),
            _ => {
                let length = self.text[start..]
                    .bytes()
                    .take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte))
                    .count();
                let kind = match &self.text[start..start + length] {
                    "null" => Kind::Null,
                    "true" | "false" => Kind::Boolean,
                    "NaN" | "Infinity" | "+Infinity" | "-Infinity" if self.leniency.nan => Kind::Number,
                    word if is_number(word) => Kind::Number,
                    _ => return Err("a value is expected"),
                };
                self.at += length;
                kind
            }
        };
        Ok(Json { raw: &self.text[start..self.at], kind })
    }

    fn text(&mut self) -> Result<Cow<'t, str>, &'static str> {
        let quote = self.peek().filter(|byte| b"\"'".contains(byte)).ok_or("a quoted key is expected")?;
        let (start, mut has_escapes) = (self.at, false);
        self.at += 1;
        loop {
            match *self.text.as_bytes().get(self.at).ok_or("a quote is never closed")? {
                b'\\' => (self.at, has_escapes) = (self.at + 2, true),
                byte if byte == quote => break,
                ..b' ' if !self.leniency.controls => return Err("a control character has no escape"),
                _ => self.at += 1,
            }
        }
        self.at += 1;
        let inner = &self.text[start + 1..self.at - 1];
        if !has_escapes {
            return Ok(inner.into());
        }
        // serde_json takes only double quotes, and no control characters.
        let (mut strict, mut letters) = (String::from('"'), inner.chars());
        while let Some(letter) = letters.next() {
            match letter {
                '\\' => match letters.next() {
                    Some('\'') => strict.push('\''),
                    escaped => strict.extend(['\\'].into_iter().chain(escaped)),
                },
                '"' | ..' ' => strict += &format!("\\u{:04x}", u32::from(letter)),
                _ => strict.push(letter),
            }
        }
        serde_json::from_str(&(strict + "\"")).map(Cow::Owned).map_err(|_| "an escape is not valid")
    }
}

fn is_number(word: &str) -> bool {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = word.strip_prefix('-').unwrap_or(word);
    let (plain, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = plain.split_once('.').unwrap_or((plain, "0"));
    let exponent = exponent.strip_prefix(['-', '+']).unwrap_or(exponent);
    is_digits(whole)
        && (whole.len() == 1 || !whole.starts_with('0'))
        && is_digits(fraction)
        && is_digits(exponent)
}

/// A value, if there is one, and the row that it belongs to.
pub type Slot<'j> = (usize, Option<&'j Json<'j>>);

/// Makes arrays of JSON values. One that does not fit its type becomes null.
pub struct ArrayMaker<'c> {
    /// Converts texts to a type, with null for those that are not valid.
    pub convert: &'c dyn Fn(ArrayRef, &DataType) -> Result<ArrayRef>,
    /// The rows that have a value which does not fit, and why.
    pub bad: Vec<(usize, String)>,
    /// Whether a value that is read as a `STRING` is [copied](Json::copied), and does not keep its digits.
    pub copies_text: bool,
}

impl ArrayMaker<'_> {
    /// A column for each field of some objects.
    pub fn fields(&mut self, objects: &[Slot], fields: &Fields) -> Result<Vec<ArrayRef>> {
        let column = |field: &Arc<datafusion::arrow::datatypes::Field>| {
            let values = Vec::from_iter(
                objects
                    .iter()
                    .map(|(row, object)| (*row, object.and_then(|object| object.get(field.name())))),
            );
            self.array(&values, field.data_type(), field.name())
        };
        fields.iter().map(column).collect()
    }

    pub fn array(&mut self, values: &[Slot], to: &DataType, name: &str) -> Result<ArrayRef> {
        let fitting =
            Vec::from_iter(values.iter().map(|(row, value)| (*row, value.filter(|value| fits(value, to)))));
        let nulls = Some(NullBuffer::from_iter(fitting.iter().map(|(_, value)| value.is_some())));
        let kinds = || fitting.iter().map(|(row, value)| (*row, value.map(|value| &value.kind)));
        let array: ArrayRef = match to {
            DataType::Struct(fields) => Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                self.fields(&fitting, fields)?,
                nulls,
                values.len(),
            )?),
            DataType::List(element) => {
                let own = || {
                    kinds().map(|(row, kind)| {
                        (row, if let Some(Kind::Array(items)) = kind { &items[..] } else { &[] })
                    })
                };
                let items = Vec::from_iter(
                    own().flat_map(|(row, items)| items.iter().map(move |item| (row, Some(item)))),
                );
                let offsets = OffsetBuffer::from_lengths(own().map(|it| it.1.len()));
                let made = self.array(&items, element.data_type(), name)?;
                let nulls = where_all_fit(nulls, &offsets, &items, &made);
                lists(offsets, made, nulls)?
            }
            DataType::Map(entry, _) => {
                let (DataType::Struct(fields), (&STRING, value_type)) =
                    (entry.data_type(), types::entry_types(entry))
                else {
                    refuse!("JSON as a map whose keys are not STRING");
                };
                let own = || {
                    kinds().map(|(row, kind)| {
                        (row, if let Some(Kind::Object(entries)) = kind { &entries[..] } else { &[] })
                    })
                };
                let keys = StringViewArray::from_iter_values(own().flat_map(|it| it.1).map(|entry| &entry.0));
                let items = Vec::from_iter(
                    own().flat_map(|(row, entries)| entries.iter().map(move |entry| (row, Some(&entry.1)))),
                );
                let offsets = OffsetBuffer::from_lengths(own().map(|it| it.1.len()));
                let made = self.array(&items, value_type, name)?;
                let nulls = where_all_fit(nulls, &offsets, &items, &made);
                let entries = StructArray::try_new(fields.clone(), vec![Arc::new(keys), made], None)?;
                Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false)?)
            }
            DataType::Utf8View if self.copies_text => {
                Arc::new(StringViewArray::from_iter(fitting.iter().map(|it| it.1.map(Json::copied_text))))
            }
            DataType::Timestamp(_, Some(_)) => (self.convert)(
                Arc::new(StringViewArray::from_iter(fitting.iter().map(|it| time_of(it.1?)))),
                to,
            )?,
            // Spark's functions drop the commas that group a decimal's digits.
            DataType::Decimal128(..) if self.copies_text => {
                let texts = fitting.iter().map(|it| Some(text_of(it.1?).replace(',', "")));
                (self.convert)(Arc::new(StringViewArray::from_iter(texts)), to)?
            }
            DataType::Binary => Arc::new(BinaryArray::from_iter(
                fitting.iter().map(|it| BASE64_STANDARD.decode(&*text_of(it.1?)).ok()),
            )),
            _ => (self.convert)(
                Arc::new(StringViewArray::from_iter(fitting.iter().map(|it| it.1.map(text_of)))),
                to,
            )?,
        };
        for (index, (row, value)) in values.iter().enumerate().filter(|_| array.null_count() > 0) {
            if let Some(value) =
                value.filter(|value| !matches!(value.kind, Kind::Null) && array.is_null(index))
            {
                self.bad.push((
                    *row,
                    format!("{} in `{name}` is not a valid {}", excerpt(value.raw, 100), types::upper(to)),
                ));
            }
        }
        Ok(array)
    }
}

/// As in Spark, an item that does not fit makes its whole array or map null.
fn where_all_fit(
    nulls: Option<NullBuffer>,
    offsets: &[i32],
    items: &[Slot],
    made: &ArrayRef,
) -> Option<NullBuffer> {
    let fits =
        |item: usize| made.is_valid(item) || items[item].1.is_none_or(|it| matches!(it.kind, Kind::Null));
    let whole =
        NullBuffer::from_iter((0..offsets.len() - 1).map(|row| format::items(offsets, row).all(fits)));
    NullBuffer::union(nulls.as_ref(), Some(&whole))
}

fn fits(value: &Json, to: &DataType) -> bool {
    match (&value.kind, to) {
        (Kind::Null, _) => false,
        (_, DataType::Utf8View)
        | (Kind::Boolean, DataType::Boolean)
        | (Kind::Array(_), DataType::List(_)) => true,
        (Kind::Object(_), _) => matches!(to, DataType::Struct(_) | DataType::Map(..)),
        (Kind::Number, DataType::Timestamp(_, Some(_))) => true,
        (Kind::Number, _) => to.is_numeric(),
        (Kind::Text(text), DataType::Float32 | DataType::Float64) => {
            ["NaN", "Infinity", "+Infinity", "-Infinity"].contains(&&**text)
        }
        (Kind::Text(_), _) => {
            types::is_datetime(to) || matches!(to, DataType::Binary | DataType::Decimal128(..))
        }
        _ => false,
    }
}

/// A timestamp's text. A whole number stands for the seconds since 1970.
fn time_of<'j>(value: &'j Json) -> Option<Cow<'j, str>> {
    let Kind::Number = value.kind else { return Some(text_of(value)) };
    let mut text = String::new();
    format::local_time(value.raw.parse::<i64>().ok()?.checked_mul(1_000_000)?, &mut text);
    Some((text + "Z").into())
}

/// A text without its quotes, and any other value as JSON.
fn text_of<'j>(value: &'j Json) -> Cow<'j, str> {
    match &value.kind {
        Kind::Text(text) => Cow::Borrowed(text),
        Kind::Array(_) | Kind::Object(_) => {
            let mut text = String::new();
            value.write(false, &mut text);
            text.into()
        }
        _ => value.raw.into(),
    }
}
