//! A Bloom filter of a join's keys. Each key has its four bits in one word, so a lookup is one load.

use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::hash_utils::{RandomState, create_hashes};

use crate::error::Result;

/// With so many, about one absent key in a hundred passes.
pub const BYTES_PER_KEY: u64 = 2;
/// A few keys get a filter of this size, which lets almost nothing else pass.
const MIN_WORDS: u64 = 1024;

pub struct BloomFilter {
    words: Vec<u64>,
}

impl BloomFilter {
    pub fn for_keys(count: u64) -> Self {
        Self { words: vec![0; (count * BYTES_PER_KEY / 8).max(MIN_WORDS) as usize] }
    }

    pub fn insert(&mut self, keys: &ArrayRef) -> Result<()> {
        for hash in hashes(keys)? {
            let (word, bits) = self.place(hash);
            self.words[word] |= bits;
        }
        Ok(())
    }

    /// It is true for every key that was inserted.
    pub fn may_contain(&self, keys: &ArrayRef) -> Result<BooleanArray> {
        let is_present = |hash: &u64| {
            let (word, bits) = self.place(*hash);
            self.words[word] & bits == bits
        };
        let hashes = hashes(keys)?;
        let found = hashes
            .chunks(64)
            .map(|some| some.iter().rfold(0, |found, it| found << 1 | u64::from(is_present(it))));
        Ok(BooleanBuffer::new(found.collect(), 0, keys.len()).into())
    }

    #[inline(always)]
    fn place(&self, hash: u64) -> (usize, u64) {
        // DataFusion's hash of an integer is one multiplication, whose low bits are poorly mixed.
        let mixed = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bit = |shift: u32| 1u64.rotate_left((mixed >> shift) as u32);
        let word = (mixed >> 32).wrapping_mul(self.words.len() as u64) >> 32;
        (word as usize, bit(8) | bit(14) | bit(20) | bit(26))
    }
}

fn hashes(keys: &ArrayRef) -> Result<Vec<u64>> {
    let mut hashes = vec![0; keys.len()];
    create_hashes(std::slice::from_ref(keys), &RandomState::with_seed(0x62_6c6f_6f6d), &mut hashes)?;
    Ok(hashes)
}
