//! Shortcuts for the types that are a run of bytes. Which type a value has is settled when this is compiled.

use std::any::Any;

use crate::Text;

/// Bytes that sort as the value does.
#[inline(always)]
pub fn as_bytes(value: &impl Any) -> Option<&[u8]> {
    let value: &dyn Any = value;
    let text =
        value.downcast_ref::<String>().map(String::as_str).or_else(|| value.downcast_ref().map(Text::as_str));
    text.map(str::as_bytes).or_else(|| value.downcast_ref::<Vec<u8>>().map(Vec::as_slice))
}

#[inline(always)]
pub fn padded_start<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let padded = || std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
    bytes.first_chunk().copied().unwrap_or_else(padded)
}

/// Reads the start, the middle and the end of the bytes that a value points to, because wasm has no prefetch.
#[inline(always)]
pub fn touch(value: &impl Any) -> u8 {
    match (value as &dyn Any).downcast_ref().map_or_else(|| as_bytes(value), Text::distant_bytes) {
        Some(bytes @ [first, .., last]) => first ^ bytes[bytes.len() / 2] ^ last,
        _ => 0,
    }
}
