//! Reads a value only in the form that its type is written in, and leaves the rarer types to `rmp_serde`.
//!
//! That crate's own deserializer gives every struct, enum and field name a branch for each MessagePack type, which would
//! be a quarter of a job's code, and of the wait for it to compile.

use rmp::{Marker, decode};
use rmp_serde::decode::Error;
use serde::de::{self, DeserializeSeed, Deserializer, Visitor};

use super::Malformed;

type Result<T> = std::result::Result<T, Malformed>;

pub struct Decoder<'de> {
    pub rest: &'de [u8],
    /// How much deeper values may nest.
    pub depth: usize,
}

#[cold]
fn malformed(error: impl Into<Error>) -> Malformed {
    Malformed(Box::new(error.into()))
}

impl de::Error for Malformed {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        malformed(Error::Syntax(message.to_string()))
    }
}

impl<'de> Decoder<'de> {
    fn peek(&self) -> Option<Marker> {
        self.rest.first().copied().map(Marker::from_u8)
    }

    fn take(&mut self, len: u32) -> Result<&'de [u8]> {
        let cut_short = || malformed(Error::InvalidDataRead(std::io::ErrorKind::UnexpectedEof.into()));
        self.rest.split_off(..len as usize).ok_or_else(cut_short)
    }

    #[inline(never)]
    fn unsigned(&mut self) -> Result<u64> {
        decode::read_int(&mut self.rest).map_err(malformed)
    }

    #[inline(never)]
    fn signed(&mut self) -> Result<i64> {
        decode::read_int(&mut self.rest).map_err(malformed)
    }

    /// A string's bytes, which need not be UTF-8.
    #[inline(never)]
    fn name(&mut self) -> Result<&'de [u8]> {
        decode::read_str_len(&mut self.rest).map_err(malformed).and_then(|len| self.take(len))
    }

    /// Reads the header of a map or an array.
    #[inline(never)]
    fn open(&mut self, is_map: bool) -> Result<Contents<'_, 'de>> {
        let read_len = if is_map { decode::read_map_len } else { decode::read_array_len };
        let len = read_len(&mut self.rest).map_err(malformed)?;
        if self.depth <= 1 {
            return Err(malformed(Error::DepthLimitExceeded));
        }
        self.depth -= 1;
        Ok(Contents { decoder: self, len, left: len })
    }

    fn general(&mut self) -> rmp_serde::Deserializer<rmp_serde::decode::ReadReader<&mut &'de [u8]>> {
        let mut general = rmp_serde::Deserializer::new(&mut self.rest);
        general.set_max_depth(self.depth);
        general
    }
}

macro_rules! read_as {
    ($read:ident $visit:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(self.$read()?)
        }
    )*};
}

macro_rules! same_as {
    ($target:ident: $($method:ident($($unused:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $unused,)* visitor: V) -> Result<V::Value> {
            self.$target(visitor)
        }
    )*};
}

macro_rules! general {
    ($($method:ident($($argument:ident: $type:ty)?))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)? visitor: V) -> Result<V::Value> {
            self.general().$method($($argument,)? visitor).map_err(malformed)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Decoder<'de> {
    type Error = Malformed;

    read_as!(unsigned visit_u64: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    read_as!(signed visit_i64: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    read_as!(name visit_borrowed_bytes: deserialize_identifier);
    same_as!(deserialize_str: deserialize_string() deserialize_char());
    same_as!(deserialize_bytes: deserialize_byte_buf());
    same_as!(deserialize_seq: deserialize_tuple(usize) deserialize_tuple_struct(&str, usize));
    same_as!(deserialize_map: deserialize_struct(&str, &[&str]));
    general! {
        deserialize_any() deserialize_ignored_any() deserialize_f32() deserialize_f64() deserialize_i128()
        deserialize_u128() deserialize_unit_struct(name: &'static str)
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bool(decode::read_bool(&mut self.rest).map_err(malformed)?)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        decode::read_nil(&mut self.rest).map_err(malformed)?;
        visitor.visit_unit()
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_borrowed_str(str::from_utf8(self.name()?).map_err(malformed)?)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let len = decode::read_bin_len(&mut self.rest).map_err(malformed)?;
        visitor.visit_borrowed_bytes(self.take(len)?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.peek() != Some(Marker::Null) {
            return visitor.visit_some(self);
        }
        self.take(1)?;
        visitor.visit_none()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let mut contents = self.open(false)?;
        let value = visitor.visit_seq(&mut contents)?;
        contents.close().map(|()| value)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let mut contents = self.open(true)?;
        let value = visitor.visit_map(&mut contents)?;
        contents.close().map(|()| value)
    }

    /// A variant is its name, or a map of one entry from its name to its contents.
    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        let (depth, has_contents) = (self.depth, self.peek() == Some(Marker::FixMap(1)));
        if has_contents {
            self.open(true)?;
        }
        let value = visitor.visit_enum(Variant { decoder: self, has_contents });
        self.depth = depth;
        value
    }
}

/// The elements of an array, or the entries of a map.
struct Contents<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    len: u32,
    left: u32,
}

impl Contents<'_, '_> {
    fn close(self) -> Result<()> {
        self.decoder.depth += 1;
        if self.left == 0 { Ok(()) } else { Err(malformed(Error::LengthMismatch(self.len - self.left))) }
    }
}

impl<'de> de::SeqAccess<'de> for Contents<'_, 'de> {
    type Error = Malformed;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.decoder).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.decoder.rest.len().min(self.left as usize))
    }
}

impl<'de> de::MapAccess<'de> for Contents<'_, 'de> {
    type Error = Malformed;

    fn next_key_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value> {
        seed.deserialize(&mut *self.decoder)
    }
}

struct Variant<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    has_contents: bool,
}

impl<'a, 'de> Variant<'a, 'de> {
    fn contents(self) -> Result<&'a mut Decoder<'de>> {
        let bare = || de::Error::invalid_type(de::Unexpected::UnitVariant, &"a variant with contents");
        if self.has_contents { Ok(self.decoder) } else { Err(bare()) }
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Malformed;
    type Variant = Self;

    fn variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<(T::Value, Self)> {
        Ok((seed.deserialize(&mut *self.decoder)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Malformed;

    fn unit_variant(self) -> Result<()> {
        if self.has_contents { de::Deserialize::deserialize(self.decoder) } else { Ok(()) }
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value> {
        seed.deserialize(self.contents()?)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.contents()?.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value> {
        self.contents()?.deserialize_map(visitor)
    }
}
