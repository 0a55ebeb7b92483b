//! A deserializer that supplies dummy values, and stops to report what a type asks of it.

use std::any::type_name;
use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{self, Deserializer, IntoDeserializer, Visitor};

use super::{LogicalType, Shape};
use crate::data::time::{DATE, TIMESTAMP};

/// Dummy strings to try for the parts of a tuple or a map that come before the part being probed.
pub const DUMMY_TEXTS: [&str; 6] = [
    "1",
    "2000-01-01",
    "2000-01-01T00:00:00",
    "2000-01-01T00:00:00Z",
    "00000000-0000-0000-0000-000000000000",
    "0.0.0.0",
];
/// A path step that supplies the preceding field twice. The duplicate-field error reveals an alias's primary name.
pub const REPEAT_FIELD: usize = usize::MAX;

#[derive(Debug)]
pub enum ProbedKind {
    Plain(Shape),
    /// With the shape that serde shows.
    Logical(LogicalType, Shape),
    Option,
    List,
    Map,
    Tuple(usize),
    Struct(&'static [&'static str]),
}

#[derive(Debug)]
pub enum ProbeOutcome {
    /// The probe reached its target. Holds the target's kind and type name.
    Found(ProbedKind, &'static str),
    Twice(&'static str),
    Missing(&'static str),
    /// What the type expected instead of the dummy value, in serde's words.
    Expected(String),
    /// A variant that an enum would have accepted.
    Variant(&'static str),
    Refused,
}

impl fmt::Display for ProbeOutcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the type is only being looked at")
    }
}

impl std::error::Error for ProbeOutcome {}

impl de::Error for ProbeOutcome {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Refused
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::Twice(field)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::Missing(field)
    }

    fn invalid_type(_: de::Unexpected, expected: &dyn de::Expected) -> Self {
        Self::Expected(expected.to_string())
    }

    fn unknown_variant(_: &str, variants: &'static [&'static str]) -> Self {
        variants.first().map_or(Self::Refused, |variant| Self::Variant(variant))
    }
}

/// The kind of dummy value to supply to a type that calls `deserialize_any`.
#[derive(Clone, Copy)]
pub enum DummyKind {
    Null,
    Bool,
    Integer,
    List,
    Text,
}

#[derive(Clone, Copy)]
pub struct Probe<'p> {
    /// The steps to the part being probed. With `None`, the probe only supplies a dummy value.
    pub path: Option<&'p [usize]>,
    pub text: &'p str,
    pub untyped: DummyKind,
}

impl Probe<'_> {
    fn filler(self) -> Self {
        Self { path: None, ..self }
    }

    /// Reports `kind` if the path ends here. Otherwise returns the next step and the probe for the rest of the path.
    fn step<T>(self, kind: ProbedKind) -> Result<Option<(usize, Self)>, ProbeOutcome> {
        match self.path {
            None => Ok(None),
            Some([]) => Err(ProbeOutcome::Found(kind, type_name::<T>())),
            Some([step, rest @ ..]) => {
                Ok(Some((*step, Self { path: (rest != [REPEAT_FIELD]).then_some(rest), ..self })))
            }
        }
    }
}

impl IntoDeserializer<'_, ProbeOutcome> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! plain {
    ($($method:ident $shape:expr => $visit:ident($($value:expr)?);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ProbeOutcome> {
            self.step::<V::Value>(ProbedKind::Plain($shape))?;
            visitor.$visit($($value)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = ProbeOutcome;

    plain! {
        deserialize_bool Shape::Bool => visit_bool(false);
        deserialize_i8 Shape::Integer { bits: 8, signed: true } => visit_i8(1);
        deserialize_i16 Shape::Integer { bits: 16, signed: true } => visit_i16(1);
        deserialize_i32 Shape::Integer { bits: 32, signed: true } => visit_i32(1);
        deserialize_i64 Shape::Integer { bits: 64, signed: true } => visit_i64(1);
        deserialize_i128 Shape::Integer { bits: 128, signed: true } => visit_i128(1);
        deserialize_u8 Shape::Integer { bits: 8, signed: false } => visit_u8(1);
        deserialize_u16 Shape::Integer { bits: 16, signed: false } => visit_u16(1);
        deserialize_u32 Shape::Integer { bits: 32, signed: false } => visit_u32(1);
        deserialize_u64 Shape::Integer { bits: 64, signed: false } => visit_u64(1);
        deserialize_u128 Shape::Integer { bits: 128, signed: false } => visit_u128(1);
        deserialize_f32 Shape::F32 => visit_f32(1.0);
        deserialize_f64 Shape::F64 => visit_f64(1.0);
        deserialize_char Shape::Text => visit_char('1');
        deserialize_bytes Shape::Bytes => visit_bytes(&[]);
        deserialize_byte_buf Shape::Bytes => visit_bytes(&[]);
    }

    serde::forward_to_deserialize_any!(unit unit_struct identifier ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ProbeOutcome> {
        if let Some(logical) = LogicalType::of::<V>() {
            self.step::<V::Value>(ProbedKind::Logical(logical, Shape::Unknown))?;
            return visitor.visit_str(logical.example());
        }
        self.step::<V::Value>(ProbedKind::Plain(Shape::Unknown))?;
        match self.untyped {
            DummyKind::Null => visitor.visit_unit(),
            DummyKind::Bool => visitor.visit_bool(true),
            DummyKind::Integer => visitor.visit_u8(1),
            DummyKind::List => visitor.visit_seq(SeqDeserializer::new(std::iter::empty::<Self>())),
            DummyKind::Text => visitor.visit_str(self.text),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ProbeOutcome> {
        if let Some(logical) = LogicalType::of::<V>() {
            self.step::<V::Value>(ProbedKind::Logical(logical, Shape::Text))?;
            return visitor.visit_str(logical.example());
        }
        self.step::<V::Value>(ProbedKind::Plain(Shape::Text))?;
        visitor.visit_str(self.text)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ProbeOutcome> {
        self.deserialize_str(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ProbeOutcome> {
        self.step::<V::Value>(ProbedKind::Plain(Shape::Text))?;
        visitor.visit_enum(StrDeserializer::new(variants.first().ok_or(ProbeOutcome::Refused)?))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, ProbeOutcome> {
        match name {
            TIMESTAMP => self.step::<V::Value>(ProbedKind::Plain(Shape::Timestamp))?,
            DATE => self.step::<V::Value>(ProbedKind::Plain(Shape::Date))?,
            _ => return visitor.visit_newtype_struct(self),
        };
        visitor.visit_i64(0)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ProbeOutcome> {
        match self.step::<V::Value>(ProbedKind::Option)? {
            Some((_, inner)) => visitor.visit_some(inner),
            None => visitor.visit_none(),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ProbeOutcome> {
        let item = self.step::<V::Value>(ProbedKind::List)?.map(|(_, item)| item);
        visitor.visit_seq(SeqDeserializer::new(item.into_iter()))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, ProbeOutcome> {
        let sought = self.step::<V::Value>(ProbedKind::Tuple(len))?;
        let part = |at| sought.filter(|(step, _)| *step == at).map_or(self.filler(), |(_, part)| part);
        visitor.visit_seq(SeqDeserializer::new((0..len).map(part)))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, ProbeOutcome> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ProbeOutcome> {
        let entry = self.step::<V::Value>(ProbedKind::Map)?;
        let entry = entry.map(|(step, part)| (if step == 0 { part } else { self.filler() }, part));
        visitor.visit_map(MapDeserializer::new(entry.into_iter()))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ProbeOutcome> {
        match self.step::<V::Value>(ProbedKind::Struct(names))? {
            Some((step, field)) => {
                visitor.visit_map(MapDeserializer::new([(names[step], field); 2].into_iter()))
            }
            None => visitor.visit_seq(SeqDeserializer::new(std::iter::repeat_n(self, names.len()))),
        }
    }
}
