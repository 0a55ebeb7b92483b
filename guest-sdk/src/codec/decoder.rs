//! The codec's deserializer. Each typed method has a fast path for the tag it expects, and leaves the rest to `any`.

use std::hint::cold_path;

use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};

use super::floats::Floats;
use super::{Error, tag};
use crate::data::utf8::as_text;

type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy)]
pub struct Decoder<'de> {
    pub rest: &'de [u8],
    /// Whether the type has called `deserialize_any`, as an untagged enum does before it guesses a variant.
    pub used_any: bool,
}

#[cold]
fn damaged() -> Error {
    Error::new("its bytes are cut short or damaged")
}

#[cold]
fn unread() -> Error {
    Error::new("its Deserialize reads less than its Serialize wrote")
}

#[cold]
fn unnamed_field_skipped() -> Error {
    Error::new("skip_serializing_if left out a field that has no name; name the fields, or do not skip")
}

impl<'de> Decoder<'de> {
    /// Consumes the next tag if it lies in the range, and returns its offset from `first`.
    #[inline]
    fn tag_in(&mut self, first: u8, last: u8) -> Option<usize> {
        let (tag, rest) = self.rest.split_first().filter(|(tag, _)| (first..=last).contains(tag))?;
        self.rest = rest;
        Some(usize::from(tag - first))
    }

    #[inline]
    fn tag_is(&mut self, tag: u8) -> bool {
        self.tag_in(tag, tag).is_some()
    }

    #[inline]
    fn bytes(&mut self, len: usize) -> Result<&'de [u8]> {
        self.rest.split_off(..len).ok_or_else(damaged)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.rest.split_first_chunk().ok_or_else(damaged)?;
        self.rest = rest;
        Ok(*array)
    }

    /// Takes the next value if it is an unsigned number that fits.
    #[inline]
    fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let (&tag, rest) = self.rest.split_first()?;
        let (number, rest) = match tag {
            ..=tag::LAST_SMALL => (tag.into(), rest),
            tag::UNSIGNED..=tag::LAST_UNSIGNED => {
                let width = usize::from(tag - tag::UNSIGNED) + 1;
                let number = match rest.first_chunk() {
                    Some(word) => u64::from_le_bytes(*word) & (u64::MAX >> (64 - 8 * width)),
                    None => last_number(rest.get(..width)?),
                };
                (number, rest.get(width..)?)
            }
            _ => return None,
        };
        let number = number.try_into().ok()?;
        self.rest = rest;
        Some(number)
    }

    #[inline]
    fn expect_number<T: TryFrom<u64>>(&mut self) -> Result<T> {
        self.number().ok_or_else(damaged)
    }

    /// Consumes the header of a string or a sequence, if one is next, and returns its length.
    #[inline]
    fn header(&mut self, short: u8, last_short: u8, long: u8) -> Result<Option<usize>> {
        match self.tag_in(short, last_short) {
            None if self.tag_is(long) => self.expect_number().map(Some),
            len => Ok(len),
        }
    }

    #[inline]
    fn text(&mut self, len: usize) -> Result<&'de str> {
        as_text(self.bytes(len)?).ok_or_else(damaged)
    }

    #[inline]
    fn seq<V: Visitor<'de>, const OPEN: bool>(&mut self, mut left: usize, visitor: V) -> Result<V::Value> {
        let value = visitor.visit_seq(ElementAccess::<OPEN> { decoder: self, left: &mut left })?;
        self.finish::<OPEN>(left).map(|()| value)
    }

    #[inline]
    fn map<V: Visitor<'de>>(&mut self, mut left: usize, visitor: V) -> Result<V::Value> {
        let value = visitor.visit_map(ElementAccess::<true> { decoder: self, left: &mut left })?;
        self.finish::<true>(left).map(|()| value)
    }

    #[inline]
    fn finish<const OPEN: bool>(&mut self, left: usize) -> Result<()> {
        if left == 0 || OPEN && left == UNTIL_END && self.tag_is(tag::END) { Ok(()) } else { Err(unread()) }
    }

    /// Calls `any` on a copy of the decoder, so that the fast paths can keep the original in registers.
    #[inline]
    fn slow_path<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value> {
        let mut copy = *self;
        let value = copy.any(visitor);
        *self = copy;
        value
    }

    /// Reads unnamed fields. All must be present, or the later ones would shift into the wrong positions.
    #[inline]
    fn fields<V: Visitor<'de>>(&mut self, declared: usize, visitor: V) -> Result<V::Value> {
        match self.header(tag::SHORT_SEQ, tag::LAST_SHORT_SEQ, tag::SEQ)? {
            Some(len) if len < declared => Err(unnamed_field_skipped()),
            Some(len) => self.seq::<V, false>(len, visitor),
            None => self.slow_path(visitor),
        }
    }

    #[inline(never)]
    fn any<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value> {
        if let Some(number) = self.number() {
            return visitor.visit_u64(number);
        } else if let Some(len) = self.header(tag::SHORT_STR, tag::LAST_SHORT_STR, tag::STR)? {
            return visitor.visit_borrowed_str(self.text(len)?);
        } else if let Some(len) = self.header(tag::SHORT_SEQ, tag::LAST_SHORT_SEQ, tag::SEQ)? {
            return self.seq::<V, true>(len, visitor);
        }
        match self.array::<1>()?[0] {
            tag::NEGATIVE => visitor.visit_i64(!self.expect_number::<i64>()?),
            tag::U128 => visitor.visit_u128(u128::from_le_bytes(self.array()?)),
            tag::I128 => visitor.visit_i128(i128::from_le_bytes(self.array()?)),
            tag::F32 => visitor.visit_f32(f32::from_le_bytes(self.array()?)),
            tag::F64 => visitor.visit_f64(f64::from_le_bytes(self.array()?)),
            tag::CHAR => visitor.visit_char(char::from_u32(self.expect_number()?).ok_or_else(damaged)?),
            tag::FALSE => visitor.visit_bool(false),
            tag::TRUE => visitor.visit_bool(true),
            tag::UNIT => visitor.visit_unit(),
            tag::NONE => visitor.visit_none(),
            tag::SOME => visitor.visit_some(self),
            tag::BYTES => visitor.visit_borrowed_bytes(self.expect_number().and_then(|len| self.bytes(len))?),
            tag::MAP => self.expect_number().and_then(|len| self.map(len, visitor)),
            tag::OPEN_SEQ => self.seq::<V, true>(UNTIL_END, visitor),
            tag::OPEN_MAP => self.map(UNTIL_END, visitor),
            _ => Err(damaged()),
        }
    }
}

#[cold]
fn last_number(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}

macro_rules! integers {
    ($($method:ident $visit:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            match self.number() {
                Some(number) => visitor.$visit(number),
                None => self.slow_path(visitor),
            }
        }
    )*};
}

macro_rules! same_as {
    ($target:ident: $($method:ident($($unused:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $(_: $unused,)* visitor: V) -> Result<V::Value> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Decoder<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.used_any = true;
        self.slow_path(visitor)
    }

    integers! {
        deserialize_u8 visit_u8 deserialize_u16 visit_u16 deserialize_u32 visit_u32 deserialize_u64 visit_u64
        deserialize_i8 visit_i8 deserialize_i16 visit_i16 deserialize_i32 visit_i32 deserialize_i64 visit_i64
    }

    same_as!(deserialize_str: deserialize_string() deserialize_identifier());
    same_as! {
        slow_path: deserialize_char() deserialize_u128() deserialize_i128() deserialize_bytes()
        deserialize_byte_buf() deserialize_unit_struct(&str) deserialize_map()
        deserialize_struct(&str, &[&str]) deserialize_ignored_any()
    }

    #[inline]
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.tag_in(tag::FALSE, tag::TRUE) {
            Some(value) => visitor.visit_bool(value == 1),
            None => self.slow_path(visitor),
        }
    }

    #[inline]
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.tag_is(tag::UNIT) { visitor.visit_unit() } else { self.slow_path(visitor) }
    }

    #[inline]
    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.tag_is(tag::F32) {
            visitor.visit_f32(f32::from_le_bytes(self.array()?))
        } else {
            self.slow_path(visitor)
        }
    }

    #[inline(always)]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.rest.split_first_chunk::<9>() {
            Some(([tag::F64, bytes @ ..], rest)) => {
                self.rest = rest;
                visitor.visit_f64(f64::from_le_bytes(*bytes))
            }
            _ => {
                cold_path();
                self.slow_path(visitor)
            }
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.header(tag::SHORT_STR, tag::LAST_SHORT_STR, tag::STR)? {
            Some(len) => visitor.visit_borrowed_str(self.text(len)?),
            None => self.slow_path(visitor),
        }
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.header(tag::SHORT_SEQ, tag::LAST_SHORT_SEQ, tag::SEQ)? {
            Some(len) => self.seq::<V, false>(len, visitor),
            None => self.slow_path(visitor),
        }
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        // The size only says which types are worth a second copy of their visitor.
        if const { size_of::<V::Value>() >= 24 && align_of::<V::Value>() == 8 }
            && size_of::<V::Value>() == 8 * len
            && let Some(mut floats) = Floats::take(&mut self.rest, len, &mut self.used_any)
        {
            let value = visitor.visit_seq(&mut floats)?;
            return if floats.is_empty() { Ok(value) } else { Err(unread()) };
        }
        self.deserialize_seq(visitor)
    }

    #[inline]
    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, len: usize, visitor: V) -> Result<V::Value> {
        self.fields(len, visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.tag_is(tag::NONE) {
            return visitor.visit_none();
        }
        // A `serialize_with` function may write the bare value.
        self.tag_is(tag::SOME);
        visitor.visit_some(self)
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        if let Some(len) = self.header(tag::SHORT_STR, tag::LAST_SHORT_STR, tag::STR)? {
            visitor.visit_enum(self.text(len)?.into_deserializer())
        } else if let [tag::MAP, 1, rest @ ..] = self.rest {
            self.rest = rest;
            visitor.visit_enum(self)
        } else {
            self.slow_path(visitor)
        }
    }
}

/// The count of remaining elements for a collection that has no length.
const UNTIL_END: usize = usize::MAX;

/// Reads the elements of a sequence or a map. If `OPEN` is true, `left` may be [`UNTIL_END`]. Only the fast paths use
/// false, so they get their own instance of the visitor's code, which is then inlined.
struct ElementAccess<'a, 'de, const OPEN: bool> {
    decoder: &'a mut Decoder<'de>,
    left: &'a mut usize,
}

impl<'de, const OPEN: bool> ElementAccess<'_, 'de, OPEN> {
    #[inline(always)]
    fn next<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        let open = OPEN && *self.left == UNTIL_END;
        if *self.left == 0 || open && self.decoder.tag_is(tag::END) {
            cold_path();
            *self.left = 0;
            return Ok(None);
        }
        *self.left -= usize::from(!open);
        // Without the `cold_path` hints, the compiler deems each element half as likely as the
        // last, and stops inlining.
        seed.deserialize(&mut *self.decoder).map(Some).inspect_err(|_| cold_path())
    }

    #[inline]
    fn hint(&self) -> Option<usize> {
        (*self.left != UNTIL_END).then_some((*self.left).min(self.decoder.rest.len()))
    }
}

impl<'de, const OPEN: bool> de::SeqAccess<'de> for ElementAccess<'_, 'de, OPEN> {
    type Error = Error;

    /// Inlining is forced, or each number of a tuple or an array would be a call that returns through memory.
    #[inline(always)]
    fn next_element<T: de::Deserialize<'de>>(&mut self) -> Result<Option<T>> {
        self.next(std::marker::PhantomData)
    }

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        self.next(seed)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.hint()
    }
}

impl<'de, const OPEN: bool> de::MapAccess<'de> for ElementAccess<'_, 'de, OPEN> {
    type Error = Error;

    #[inline]
    fn next_key_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        self.next(seed)
    }

    #[inline]
    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value> {
        seed.deserialize(&mut *self.decoder)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.hint()
    }
}

impl<'de> de::EnumAccess<'de> for &mut Decoder<'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<(T::Value, Self)> {
        Ok((seed.deserialize(&mut *self)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Decoder<'de> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        de::Deserialize::deserialize(self)
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        self.fields(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value> {
        self.slow_path(visitor)
    }
}
