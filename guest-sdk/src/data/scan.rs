//! Finds a byte that is likely to be near. For a line or a cell, memchr's alignment and its mispredicted exit cost more
//! than the search.

/// So many bytes are searched with no branch, if there are so many.
pub const BLOCK: usize = 64;

#[inline(always)]
pub fn find_either(bytes: &[u8], one: u8, other: u8) -> Option<usize> {
    #[cfg(target_feature = "simd128")]
    if let Some((start, rest)) = bytes.split_first_chunk::<BLOCK>() {
        use std::arch::wasm32::{u8x16_bitmask, u8x16_eq, u8x16_splat, u64x2, v128_or};

        let words = start.as_chunks::<8>().0;
        let matches = |part: usize| {
            let vector = u64x2(u64::from_le_bytes(words[2 * part]), u64::from_le_bytes(words[2 * part + 1]));
            let found = v128_or(u8x16_eq(vector, u8x16_splat(one)), u8x16_eq(vector, u8x16_splat(other)));
            u64::from(u8x16_bitmask(found)) << (16 * part)
        };
        return match matches(0) | matches(1) | matches(2) | matches(3) {
            0 => search(rest, one, other).map(|offset| BLOCK + offset),
            found => Some(found.trailing_zeros() as usize),
        };
    }
    search(bytes, one, other)
}

#[inline(never)]
fn search(bytes: &[u8], one: u8, other: u8) -> Option<usize> {
    memchr::memchr2(one, other, bytes)
}
