//! Reads one cell as the type that its field asks for.

use std::borrow::Cow;

use serde::de::value::StrDeserializer;
use serde::de::{Deserializer, Visitor};

use super::layout::Layout;
use crate::data::time::{DATE, TIMESTAMP};
use crate::files::problem::{Problem, Result};

#[derive(Clone, Copy)]
pub struct Cell<'r> {
    pub text: &'r str,
    pub is_quoted: bool,
    pub layout: &'r Layout,
}

impl<'r> Cell<'r> {
    #[inline]
    fn string(self) -> Result<Cow<'r, str>> {
        if self.is_quoted || !self.layout.is_padded {
            return Ok(self.text.into());
        }
        // After the space of `a, "b"`, the quote was not seen as one.
        let text = self.text.trim_matches(' ');
        match text.strip_prefix('"').map(|rest| rest.strip_suffix('"')) {
            None => Ok(text.into()),
            Some(Some(inner)) => Ok(inner.replace("\"\"", "\"").into()),
            Some(None) => {
                Err(Problem::new("its quote opens after a space; remove the spaces after separators"))
            }
        }
    }

    #[inline]
    fn is_null(self) -> bool {
        let text = if self.layout.is_padded && !self.is_quoted { self.text.trim_ascii() } else { self.text };
        (!self.is_quoted || self.layout.quotes_nulls)
            && (text.is_empty() || self.layout.nulls.iter().any(|null| null == text))
    }

    /// What holds several values is JSON. A field that was left out is `empty`.
    fn json<R>(
        self,
        empty: &str,
        read: impl FnOnce(serde_json::Value) -> serde_json::Result<R>,
    ) -> Result<R> {
        let text = self.string()?;
        let value = serde_json::from_str(if text.is_empty() { empty } else { &text });
        let not_json =
            |error| Problem::new(format_args!("a list or a struct in a field must be JSON: {error}"));
        read(value.map_err(not_json)?).map_err(Problem::new)
    }
}

macro_rules! numbers {
    ($($parse:ident: $($method:ident $visit:ident)*;)*) => {$($(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(self.layout.notation.$parse(self.text)?)
        }
    )*)*};
}

macro_rules! json {
    ($($method:ident($($name:ident: $type:ty),*) $empty:literal;)*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value> {
            self.json($empty, |value| value.$method($($name,)* visitor))
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = Problem;

    numbers! {
        integer: deserialize_i8 visit_i8 deserialize_i16 visit_i16 deserialize_i32 visit_i32
            deserialize_i64 visit_i64 deserialize_i128 visit_i128 deserialize_u8 visit_u8 deserialize_u16 visit_u16
            deserialize_u32 visit_u32 deserialize_u64 visit_u64 deserialize_u128 visit_u128;
        float: deserialize_f32 visit_f32 deserialize_f64 visit_f64;
    }

    json! {
        deserialize_seq() "[]";
        deserialize_bytes() "[]";
        deserialize_byte_buf() "[]";
        deserialize_map() "{}";
        deserialize_unit() "null";
        deserialize_unit_struct(name: &'static str) "null";
        deserialize_tuple(len: usize) "[]";
        deserialize_tuple_struct(name: &'static str, len: usize) "[]";
        deserialize_struct(name: &'static str, fields: &'static [&'static str]) "null";
    }

    /// For a field that does not say its type, as a flattened one. Only what would be written back the same is
    /// a number, so `007` stays text.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let text = self.string()?;
        match serde_json::from_str(&text) {
            _ if self.is_null() => visitor.visit_unit(),
            Ok(value @ (serde_json::Value::Bool(_) | serde_json::Value::Number(_)))
                if !self.is_quoted && *value.to_string() == *text =>
            {
                value.deserialize_any(visitor).map_err(Problem::new)
            }
            _ => visitor.visit_str(&text),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let is_one_of =
            |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(self.text.trim_ascii()));
        match (is_one_of(["true", "t", "yes", "1"]), is_one_of(["false", "f", "no", "0"])) {
            (false, false) => Err(Problem::new("it is not true or false, yes or no, or 1 or 0")),
            (value, _) => visitor.visit_bool(value),
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_str(&self.string()?)
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        match name {
            TIMESTAMP | DATE => visitor.visit_str(self.string()?.trim()),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self.string()? {
            text if text.starts_with('{') => {
                self.json("", |value| value.deserialize_enum(name, variants, visitor))
            }
            text => visitor.visit_enum(StrDeserializer::new(text.trim())),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }
}
