//! The binary serde format in which records are written to blocks.
//!
//! Each value starts with a tag byte, and fields and variants carry their names. Serde's `flatten`,
//! `skip_serializing_if` and untagged or internally tagged enums need that, and a writer cannot tell when they are in
//! use. Formats without tags refuse or misread them, and MessagePack merges `Some(None)` with `None`. Object files
//! store these bytes too, so a change to the format needs a new version of those files.
//!
//! Serde reads an untagged enum as its first variant that fits, which may be the wrong one. So a value read that way is
//! encoded again, and refused if the bytes differ. Only variants with the same encoding cannot be told apart.

mod decoder;
mod encoder;
mod floats;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::hash::BuildHasher;

use serde::{Deserialize, Serialize};

use crate::hash::FastState;

/// Boxed to one word, so that results travel in registers.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(Box<Box<str>>);

impl Error {
    #[cold]
    fn new(message: impl Display) -> Self {
        Self(Box::new(message.to_string().into()))
    }
}

impl serde::ser::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }
}

impl serde::de::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }
}

/// Appends the encoding of `value` to `bytes`. On an error, `bytes` is left unchanged.
#[inline]
pub fn encode<T: Serialize + ?Sized>(value: &T, bytes: &mut Vec<u8>) -> Result<(), Error> {
    let start = bytes.len();
    value.serialize(encoder::Encoder(bytes)).map_err(|error| {
        bytes.truncate(start);
        explain("write", std::any::type_name::<T>(), error)
    })
}

/// Decodes one value from the front of `bytes`, and advances past it. On an error, `bytes` is left unchanged.
#[inline(always)]
pub fn decode<'de, T: Serialize + Deserialize<'de>>(bytes: &mut &'de [u8]) -> Result<T, Error> {
    let mut decoder = decoder::Decoder { rest: bytes, used_any: false };
    let value = T::deserialize(&mut decoder)
        .map_err(|error| explain("read back", std::any::type_name::<T>(), error))?;
    if decoder.used_any {
        verify_round_trip(&value, &bytes[..bytes.len() - decoder.rest.len()])?;
    }
    *bytes = decoder.rest;
    Ok(value)
}

/// Decodes values until `bytes` ends, or `values` has `len`, or more than `heap_bytes` are in use.
///
/// Tasks and the driver share this one copy of the loop, since a `Deserialize` is inlined only if it has one caller.
#[inline(never)]
pub fn decode_many<'de, T: Serialize + Deserialize<'de>>(
    bytes: &mut &'de [u8],
    values: &mut Vec<T>,
    len: usize,
    heap_bytes: usize,
) -> Result<(), Error> {
    let mut rest = *bytes;
    while !rest.is_empty() && values.len() < len {
        values.push(decode(&mut rest)?);
        if std::mem::needs_drop::<T>() && crate::heap::live_bytes() > heap_bytes {
            break;
        }
    }
    *bytes = rest;
    Ok(())
}

#[inline(never)]
fn verify_round_trip<T: Serialize>(value: &T, read: &[u8]) -> Result<(), Error> {
    let mut again = Vec::with_capacity(read.len() + 8);
    encode(value, &mut again)?;
    // A hash map's entries come in another order each time, so the digest ignores order.
    let digest = |bytes: &[u8]| bytes.iter().map(|byte| FastState.hash_one(byte) >> 32).sum::<u64>();
    if again == read || digest(&again) == digest(read) {
        return Ok(());
    }
    let why = "it reads as another value, as an untagged enum does when an earlier variant also fits; \
               tag the enum, or put the more exact variant first";
    Err(explain("read back", std::any::type_name::<T>(), Error::new(why)))
}

#[cold]
fn explain(verb: &str, type_name: &str, error: Error) -> Error {
    Error::new(format_args!("cannot {verb} a {type_name}: {error}"))
}

/// A value's first byte. Numbers are little-endian, and a length is written as an unsigned number.
mod tag {
    /// Tags up to this are the number itself.
    pub const LAST_SMALL: u8 = 0x7f;
    /// A short string's tag is this plus its length.
    pub const SHORT_STR: u8 = 0x80;
    pub const LAST_SHORT_STR: u8 = 0xbf;
    /// A short sequence's tag is this plus its length.
    pub const SHORT_SEQ: u8 = 0xc0;
    pub const LAST_SHORT_SEQ: u8 = 0xdf;
    /// An unsigned number's tag is this plus its width in bytes, minus one.
    pub const UNSIGNED: u8 = 0xe0;
    pub const LAST_UNSIGNED: u8 = 0xe7;
    /// A negative number. Its bitwise complement follows, as an unsigned number.
    pub const NEGATIVE: u8 = 0xe8;
    pub const U128: u8 = 0xe9;
    pub const I128: u8 = 0xea;
    pub const F32: u8 = 0xeb;
    pub const F64: u8 = 0xec;
    pub const CHAR: u8 = 0xed;
    pub const FALSE: u8 = 0xee;
    pub const TRUE: u8 = 0xef;
    pub const UNIT: u8 = 0xf0;
    pub const NONE: u8 = 0xf1;
    pub const SOME: u8 = 0xf2;
    pub const STR: u8 = 0xf3;
    pub const BYTES: u8 = 0xf4;
    pub const SEQ: u8 = 0xf5;
    /// A map. A variant with contents is a map of one entry, from its name to its contents.
    pub const MAP: u8 = 0xf6;
    /// A sequence or a map with no length, which runs until [`END`]. A struct is such a map.
    pub const OPEN_SEQ: u8 = 0xf7;
    pub const OPEN_MAP: u8 = 0xf8;
    pub const END: u8 = 0xf9;
}
