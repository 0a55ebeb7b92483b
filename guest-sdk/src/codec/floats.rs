//! Decodes an array of `f64`, such as a point, with one check of all its tags and no branch for each number.

use serde::de::{DeserializeSeed, Deserializer, SeqAccess, Visitor};

use super::{Error, tag};

pub struct Floats<'a> {
    /// Each is a tag and a number.
    rest: &'a [[u8; 9]],
    used_any: &'a mut bool,
}

impl<'a> Floats<'a> {
    /// Takes a short sequence off `bytes`, if it is `len` floats.
    #[inline(always)]
    pub fn take<'de: 'a>(bytes: &mut &'de [u8], len: usize, used_any: &'a mut bool) -> Option<Self> {
        let header =
            u8::try_from(len).ok()?.checked_add(tag::SHORT_SEQ).filter(|it| *it <= tag::LAST_SHORT_SEQ)?;
        let (encoded, after) = bytes.strip_prefix(&[header])?.split_at_checked(9 * len)?;
        let rest = encoded.as_chunks::<9>().0;
        (rest.iter().fold(0, |others, float| others | float[0] ^ tag::F64) == 0).then(|| {
            *bytes = after;
            Self { rest, used_any }
        })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }
}

impl<'de> SeqAccess<'de> for Floats<'_> {
    type Error = Error;

    #[inline(always)]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        let Some([_, bytes @ ..]) = self.rest.split_off_first() else { return Ok(None) };
        seed.deserialize(Float(f64::from_le_bytes(*bytes), self.used_any)).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.rest.len())
    }
}

/// Gives each visitor what the general decoder would, for a float.
struct Float<'a>(f64, &'a mut bool);

impl<'de> Deserializer<'de> for Float<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        *self.1 = true;
        visitor.visit_f64(self.0)
    }

    #[inline(always)]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_f64(self.0)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map struct enum identifier ignored_any
    }
}
