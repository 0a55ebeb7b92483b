//! Finds the types of text, and remembers what a session has learnt of files.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::Format;
use crate::expressions::parse;
use crate::types::{self, MAX_PRECISION};

/// Past this many, all are forgotten.
const MAX_FACTS: usize = 100_000;
/// A fraction with more digits is taken for a measurement, and not for an amount.
const MAX_DECIMAL_SCALE: usize = 6;
/// A double holds every number of so many digits, and prints with at most the second.
const DOUBLE_DIGITS: (u8, usize) = (15, 17);

/// What has been read from files, by a key that holds their versions.
#[derive(Clone, Default)]
pub struct FileFacts(Arc<Mutex<HashMap<String, Arc<dyn Any + Send + Sync>>>>);

impl FileFacts {
    pub fn get<T: Any + Send + Sync>(&self, key: &str) -> Option<Arc<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(key)?.clone().downcast().ok()
    }

    pub fn insert<T: Any + Send + Sync>(&self, key: String, fact: T) -> Arc<T> {
        let (mut facts, fact) = (self.0.lock().unwrap_or_else(PoisonError::into_inner), Arc::new(fact));
        if facts.len() >= MAX_FACTS {
            facts.clear();
        }
        facts.insert(key, fact.clone());
        fact
    }
}

/// What a column's values have in common so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Guess {
    #[default]
    Empty,
    Boolean,
    Number(Number),
    Date,
    Timestamp {
        has_zone: bool,
    },
    Text,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Number {
    whole_digits: u8,
    scale: u8,
    /// The bits that its whole numbers need: 32, 64 or more.
    bits: u8,
    is_double: bool,
    has_point: bool,
    has_comma: bool,
    /// Whether some value shows that the mark does not group thousands.
    is_fraction: bool,
}

impl Guess {
    /// As Spark's `inferSchema` does.
    pub fn of_csv(text: &str) -> Self {
        match Self::of_partition(text) {
            Self::Text if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => {
                Self::Boolean
            }
            Self::Text if text.len() > 10 && parse::local_time(text).is_some() => {
                Self::Timestamp { has_zone: true }
            }
            guess => guess,
        }
    }

    pub fn of_partition(text: &str) -> Self {
        let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
        let is_word = text.contains(char::is_alphabetic) && !text.contains(|c: char| c.is_ascii_digit());
        if !digits.is_empty()
            && digits.len() <= MAX_PRECISION.into()
            && digits.bytes().all(|byte| byte.is_ascii_digit())
        {
            Self::Number(Number::whole(text, digits.trim_start_matches('0').len()))
        } else if parse::float::<f64>(text).is_some()
            && (!is_word || ["NaN", "Inf", "Infinity"].contains(&digits))
        {
            Self::Number(Number { is_double: true, ..Number::default() })
        } else {
            match Self::of_time(text) {
                Self::Timestamp { .. } if text.len() > 21 || text.contains('T') => Self::Text,
                Self::Timestamp { .. } => Self::Timestamp { has_zone: true },
                other => other,
            }
        }
    }

    /// A type that loses nothing: only text that is a number's usual spelling is a number.
    pub fn exact(text: &str, separator: u8) -> Self {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (plain, exponent) = unsigned
            .split_once(['e', 'E'])
            .map_or((unsigned, None), |(plain, exponent)| (plain, Some(exponent)));
        let (whole, fraction) = plain
            .split_once(|c| c == '.' || (c == ',' && separator != b','))
            .map_or((plain, None), |(whole, it)| (whole, Some(it)));
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        // A code such as `12E4` is not a number in scientific notation.
        let is_exponent = |it: &str| {
            is_digits(it.trim_start_matches(['-', '+']))
                && it.len() <= 4
                && whole.len() == 1
                && (fraction.is_some() || !is_digits(it))
        };
        if !is_digits(whole)
            || (whole.len() > 1 && whole.starts_with('0'))
            || !fraction.is_none_or(is_digits)
            || !exponent.is_none_or(is_exponent)
        {
            let is_boolean = text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
            return if is_boolean { Self::Boolean } else { Self::of_time(text) };
        }
        let (scale, has_comma) = (fraction.map_or(0, str::len), plain.contains(','));
        let significant = || plain.trim_matches(['0', '.', ',']).bytes().filter(u8::is_ascii_digit).count();
        let is_double = exponent.is_some() || scale > MAX_DECIMAL_SCALE;
        let number = Number::whole(&text[..text.len() - unsigned.len() + whole.len()], whole.len());
        let is_normal =
            || text.replace(',', ".").parse::<f64>().is_ok_and(|it| it.is_normal() || significant() == 0);
        if number.bits > 64 || (is_double && (significant() > DOUBLE_DIGITS.1 || !is_normal())) {
            return Self::Text;
        }
        // Files have semicolons where numbers are written as in 1.234,5.
        let has_point = plain.contains('.');
        let may_group = scale == 3
            && whole.len() <= 3
            && whole != "0"
            && exponent.is_none()
            && (has_comma || separator == b';');
        let is_fraction = fraction.is_some() && !may_group;
        Self::Number(Number {
            scale: scale.min(MAX_DECIMAL_SCALE) as u8,
            is_double,
            has_point,
            has_comma,
            is_fraction,
            ..number
        })
    }

    /// Only ISO 8601, with all its digits, and no more of a second than a timestamp holds.
    fn of_time(text: &str) -> Self {
        let fraction =
            text.split_once('.').map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
        match text.as_bytes() {
            [_, _, _, _, b'-', _, _, b'-', _, _] if parse::date(text).is_some() => Self::Date,
            [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', ..] if fraction <= 6 => {
                parse::local_time(text)
                    .map_or(Self::Text, |(_, zone)| Self::Timestamp { has_zone: zone.is_some() })
            }
            _ => Self::Text,
        }
    }

    pub fn merge(&mut self, other: Self) {
        *self = match (*self, other) {
            (Self::Empty, guess) | (guess, Self::Empty) => guess,
            (Self::Number(one), Self::Number(other)) => Self::Number(Number {
                whole_digits: one.whole_digits.max(other.whole_digits),
                scale: one.scale.max(other.scale),
                bits: one.bits.max(other.bits),
                is_double: one.is_double || other.is_double,
                has_point: one.has_point || other.has_point,
                has_comma: one.has_comma || other.has_comma,
                is_fraction: one.is_fraction || other.is_fraction,
            }),
            (Self::Date, time @ Self::Timestamp { .. }) | (time @ Self::Timestamp { .. }, Self::Date) => time,
            (one, other) => {
                if one == other {
                    one
                } else {
                    Self::Text
                }
            }
        }
    }

    pub fn finish(self, format: Format) -> DataType {
        match self {
            Self::Empty | Self::Text => types::STRING,
            Self::Boolean => DataType::Boolean,
            Self::Date => DataType::Date32,
            Self::Timestamp { has_zone } => {
                if has_zone {
                    types::timestamp()
                } else {
                    types::TIMESTAMP_NTZ
                }
            }
            Self::Number(number) if format == Format::DetectedCsv => number.exact_type(),
            Self::Number(Number { is_double: true, .. }) => DataType::Float64,
            Self::Number(Number { bits: ..=32, .. }) => DataType::Int32,
            Self::Number(Number { bits: ..=64, .. }) => DataType::Int64,
            Self::Number(number) => DataType::Decimal128(number.whole_digits, 0),
        }
    }
}

impl Number {
    fn whole(text: &str, digits: usize) -> Self {
        let bits =
            text.parse::<i64>().map_or(128, |number| if i32::try_from(number).is_ok() { 32 } else { 64 });
        Self { whole_digits: digits.min(MAX_PRECISION.into()) as u8, bits, ..Self::default() }
    }

    fn exact_type(self) -> DataType {
        let is_ambiguous = (self.has_comma && self.has_point) || (self.scale > 0 && !self.is_fraction);
        match self {
            _ if is_ambiguous || (self.is_double && self.whole_digits > DOUBLE_DIGITS.0) => types::STRING,
            Self { is_double: true, .. } => DataType::Float64,
            Self { scale: 0, .. } => DataType::Int64,
            Self { whole_digits, scale, .. } => {
                DataType::Decimal128((whole_digits + scale).max(18), scale as i8)
            }
        }
    }
}
