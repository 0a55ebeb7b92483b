//! Puts a row together from its columns, as the type asks for its fields.

use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::column::{Column, Scalar};
use super::tree::{Kind, Node};
use crate::data::time::{DATE, MICROS_PER_DAY, OUT_OF_RANGE, TIMESTAMP, TOO_FINE};
use crate::files::problem::{Problem, Result};
use crate::{Date, Timestamp};

pub struct Field<'r> {
    pub node: &'r Node,
    pub columns: &'r mut [Column],
}

impl<'r> Field<'r> {
    #[inline]
    fn first(&self) -> &Column {
        &self.columns[self.node.columns.start]
    }

    #[inline]
    fn is_null(&self) -> bool {
        self.node.is_optional && self.first().definition() < self.node.defined
    }

    /// A null or an empty list is one entry in each column beneath it.
    #[inline]
    fn skip(&mut self) {
        self.columns[self.node.columns.clone()].iter_mut().for_each(Column::skip);
    }

    /// Gives a lone value to `scalar`, and the parts of any other to the visitor.
    #[inline]
    fn read<'de, V: Visitor<'de>>(
        mut self,
        visitor: V,
        as_list: bool,
        scalar: impl FnOnce(Scalar, V) -> Result<V::Value>,
    ) -> Result<V::Value> {
        if self.is_null() {
            return Err(Problem::new("it is null; make the field an Option"));
        }
        let (nodes, level) = match &self.node.kind {
            Kind::Leaf => return scalar(self.columns[self.node.columns.start].take()?, visitor),
            Kind::Struct(members) => (&members[..], None),
            Kind::Repeated(item, level) => (&item[..], Some(*level)),
        };
        let is_empty = level.is_some() && self.first().definition() <= self.node.defined;
        if is_empty {
            self.skip();
        }
        let mut parts = Parts { left: if is_empty { &[] } else { nodes }, nodes, level, field: self };
        let is_list = if level.is_some() { nodes.len() == 1 } else { as_list };
        let value = if is_list { visitor.visit_seq(&mut parts) } else { visitor.visit_map(&mut parts) }?;
        if parts.left.is_empty() { Ok(value) } else { Err(Problem::new("it has more items than the type")) }
    }
}

/// The members of a struct, or the items of a list or a map.
struct Parts<'r> {
    field: Field<'r>,
    nodes: &'r [Node],
    left: &'r [Node],
    /// The level at which `nodes` repeat.
    level: Option<i16>,
}

impl<'de> SeqAccess<'de> for Parts<'_> {
    type Error = Problem;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(node) = self.left.split_off_first() else { return Ok(None) };
        let value = seed.deserialize(Field { node, columns: self.field.columns });
        if self.left.is_empty() && self.level.is_some_and(|level| self.field.first().repetition() >= level) {
            self.left = self.nodes;
        }
        value.map(Some).map_err(|problem| problem.within(&node.name))
    }
}

impl<'de> MapAccess<'de> for Parts<'_> {
    type Error = Problem;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        match self.level {
            Some(_) => self.next_element_seed(seed),
            None => {
                self.left.first().map(|node| seed.deserialize(StrDeserializer::new(&node.name))).transpose()
            }
        }
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.next_element_seed(seed)?.ok_or_else(|| Problem::new("a key has no value"))
    }
}

macro_rules! scalars {
    ($($read:ident, $as_list:literal: $($method:ident($($type:ty),*))*;)*) => {$($(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $(_: $type,)* visitor: V) -> Result<V::Value> {
            self.read(visitor, $as_list, $read)
        }
    )*)*};
}

type Name = &'static str;

impl<'de> Deserializer<'de> for Field<'_> {
    type Error = Problem;

    scalars! {
        as_it_is, false: deserialize_bool() deserialize_char() deserialize_str() deserialize_string()
            deserialize_bytes() deserialize_byte_buf() deserialize_identifier() deserialize_map()
            deserialize_struct(Name, &'static [Name]);
        as_integer, false: deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
            deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128();
        as_float, false: deserialize_f32() deserialize_f64();
        as_list, true: deserialize_seq() deserialize_tuple(usize) deserialize_tuple_struct(Name, usize);
    }

    serde::forward_to_deserialize_any!(unit unit_struct ignored_any);

    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
        if !self.is_null() {
            return self.read(visitor, false, as_it_is);
        }
        self.skip();
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
        if !self.is_null() {
            return visitor.visit_some(self);
        }
        self.skip();
        visitor.visit_none()
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: Name, visitor: V) -> Result<V::Value> {
        let unit = match name {
            TIMESTAMP => 1000,
            DATE => i128::from(MICROS_PER_DAY) * 1000,
            _ => return visitor.visit_newtype_struct(self),
        };
        self.read(visitor, false, |scalar, visitor| {
            let nanos = match scalar {
                Scalar::Timestamp(nanos) => nanos,
                Scalar::Date(days) => i128::from(days) * i128::from(MICROS_PER_DAY) * 1000,
                Scalar::Text(text) => {
                    return visitor.visit_str(text).map_err(|why: Problem| blame(text, why));
                }
                _ => {
                    return Err(blame(
                        &spell(scalar)?,
                        "it is not a time, and as a number it could be in any unit",
                    ));
                }
            };
            match i64::try_from(nanos / unit) {
                Ok(count) if i128::from(count) * unit == nanos => visitor.visit_i64(count),
                _ => {
                    Err(blame(&spell(scalar)?, if name == DATE { "it has a time of day" } else { TOO_FINE }))
                }
            }
        })
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: Name, _: &'static [Name], visitor: V) -> Result<V::Value> {
        self.read(visitor, false, |scalar, visitor| match scalar {
            Scalar::Text(text) => visitor.visit_enum(StrDeserializer::new(text)),
            other => as_it_is(other, visitor),
        })
    }
}

fn blame(value: &str, why: impl std::fmt::Display) -> Problem {
    Problem::new(format_args!("{} cannot be read: {why}", crate::files::problem::Excerpt(value)))
}

#[inline]
fn as_it_is<'de, V: Visitor<'de>>(scalar: Scalar, visitor: V) -> Result<V::Value> {
    match scalar {
        Scalar::Bool(value) => visitor.visit_bool(value),
        Scalar::Signed(number) => visitor.visit_i64(number),
        Scalar::Unsigned(number) => visitor.visit_u64(number),
        Scalar::F32(number) => visitor.visit_f32(number),
        Scalar::F64(number) => visitor.visit_f64(number),
        Scalar::Text(text) => visitor.visit_str(text),
        Scalar::Bytes(bytes) => visitor.visit_bytes(bytes),
        _ => visitor.visit_string(spell(scalar)?),
    }
}

/// pandas makes floats of the integers of a column with gaps, and DuckDB of their sums.
#[inline]
fn as_integer<'de, V: Visitor<'de>>(scalar: Scalar, visitor: V) -> Result<V::Value> {
    match scalar {
        Scalar::F64(number) if number.fract() == 0.0 && number.abs() < 2f64.powi(53) => {
            visitor.visit_i64(number as i64)
        }
        Scalar::Decimal(digits, scale) if digits % 10i128.pow(scale) == 0 => {
            let whole = digits / 10i128.pow(scale);
            match (i64::try_from(whole), u64::try_from(whole)) {
                (Ok(whole), _) => visitor.visit_i64(whole),
                (_, Ok(whole)) => visitor.visit_u64(whole),
                _ => visitor.visit_i128(whole),
            }
        }
        other => as_it_is(other, visitor),
    }
}

#[inline]
fn as_float<'de, V: Visitor<'de>>(scalar: Scalar, visitor: V) -> Result<V::Value> {
    match scalar {
        Scalar::Decimal(..) => visitor.visit_f64(spell(scalar)?.parse().map_err(Problem::new)?),
        other => as_it_is(other, visitor),
    }
}

fn as_list<'de, V: Visitor<'de>>(scalar: Scalar, visitor: V) -> Result<V::Value> {
    match scalar {
        Scalar::Bytes(bytes) => SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor),
        other => as_it_is(other, visitor),
    }
}

/// The exact text of a value.
fn spell(scalar: Scalar) -> Result<String> {
    let out_of_range = || Problem::new(OUT_OF_RANGE);
    Ok(match scalar {
        Scalar::Bool(value) => value.to_string(),
        Scalar::Signed(number) => number.to_string(),
        Scalar::Unsigned(number) => number.to_string(),
        Scalar::F32(number) => number.to_string(),
        Scalar::F64(number) => number.to_string(),
        Scalar::Text(text) => text.into(),
        Scalar::Bytes(bytes) => bytes.escape_ascii().to_string(),
        Scalar::Date(days) => Date::from_days(days).ok_or_else(out_of_range)?.to_string(),
        Scalar::Timestamp(nanos) => {
            let time = nanos.div_euclid(1000).try_into().ok().and_then(Timestamp::from_micros);
            match (time.ok_or_else(out_of_range)?.to_string(), nanos.rem_euclid(1000)) {
                (text, 0) => text,
                (text, nanos) => text.replace('Z', &format!("{nanos:03}Z")),
            }
        }
        Scalar::Time(nanos) => {
            let (seconds, fraction) = (nanos / 1_000_000_000, format!(".{:09}", nanos % 1_000_000_000));
            let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
            format!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
        }
        Scalar::Decimal(digits, 0) => digits.to_string(),
        Scalar::Decimal(digits, scale) => {
            let (sign, size, one) =
                (if digits < 0 { "-" } else { "" }, digits.unsigned_abs(), 10u128.pow(scale));
            format!("{sign}{}.{:02$}", size / one, size % one, scale as usize)
        }
        Scalar::Uuid(id) => {
            let hex = format!("{id:032x}");
            [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
        }
    })
}
