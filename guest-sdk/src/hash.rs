//! The hash of keys. Its seed is fixed, because a rerun must partition and order records as before.
//!
//! The usual fast hashes either fold a 128-bit product, which wasm must piece together, or leave a key's
//! high bits out of the low ones that tables index by. This takes one 64-bit product and a shift per word.

use std::hash::{BuildHasher, Hash, Hasher};

// The fractional bits of the golden ratio and of the roots of 3, 5 and 7, made odd.
const ABSORB: u64 = 0x9e37_79b9_7f4a_7c15;
const TABLE: u64 = 0xbb67_ae85_84ca_a73b;
const PARTITION: u64 = 0x3c6e_f372_fe94_f82b;
const SEED: u64 = 0xa54f_f53a_5f1d_36f1;

#[derive(Clone, Copy, Debug, Default)]
pub struct FastState;

impl BuildHasher for FastState {
    type Hasher = FastHasher;

    #[inline]
    fn build_hasher(&self) -> FastHasher {
        FastHasher(SEED)
    }
}

/// Which of `partitions` a key belongs to. The keys of one partition still fill a table evenly.
#[inline]
pub fn partition(key: &(impl Hash + ?Sized), partitions: u32) -> u32 {
    let mut hasher = FastState.build_hasher();
    key.hash(&mut hasher);
    // One more round, or keys that differ only in their top bits, as round floats do, would bunch.
    hasher.write_u64(0);
    let fraction = hasher.0.wrapping_mul(PARTITION) >> 32;
    ((fraction * u64::from(partitions)) >> 32) as u32
}

#[derive(Clone, Copy, Debug)]
pub struct FastHasher(u64);

macro_rules! as_word {
    ($($method:ident($type:ty))*) => {$(
        #[inline]
        fn $method(&mut self, number: $type) {
            self.write_u64(number as u64);
        }
    )*};
}

impl Hasher for FastHasher {
    as_word!(write_u8(u8) write_u16(u16) write_u32(u32) write_usize(usize));

    #[inline]
    fn write_u64(&mut self, word: u64) {
        let product = (self.0 ^ word).wrapping_mul(ABSORB);
        self.0 = product ^ (product >> 32);
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        // The last word overlaps the others or itself, so the length has to tell such keys apart.
        self.0 = self.0.wrapping_add((bytes.len() as u64).wrapping_mul(TABLE));
        let last = if let Some(last) = bytes.last_chunk() {
            for word in bytes[..bytes.len() - 1].as_chunks().0 {
                self.write_u64(u64::from_le_bytes(*word));
            }
            u64::from_le_bytes(*last)
        } else if let (Some(low), Some(high)) = (bytes.first_chunk(), bytes.last_chunk()) {
            u64::from(u32::from_le_bytes(*low)) | u64::from(u32::from_le_bytes(*high)) << 32
        } else if let (Some(&first), Some(&last)) = (bytes.first(), bytes.last()) {
            u32::from_le_bytes([first, bytes[bytes.len() / 2], last, 0]).into()
        } else {
            0
        };
        self.write_u64(last);
    }

    #[inline]
    fn finish(&self) -> u64 {
        // Tables on wasm32 use only the low half, and a product's best bits are its high ones.
        self.0.wrapping_mul(TABLE).rotate_left(32)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    /// Chi-squared, within six deviations of what chance gives.
    fn assert_even(family: &str, buckets: u32, chosen: impl Iterator<Item = u32>) {
        let mut counts = vec![0.0; buckets as usize];
        chosen.for_each(|bucket| counts[(bucket % buckets) as usize] += 1.0);
        let mean = counts.iter().sum::<f64>() / f64::from(buckets);
        let score = counts.iter().map(|count| (count - mean).powi(2) / mean).sum::<f64>();
        assert!(
            score < f64::from(buckets) + 6.0 * f64::from(2 * buckets).sqrt(),
            "{family}, {buckets}: {score}"
        );
    }

    fn assert_spreads<K: Hash>(family: &str, key: impl Fn(u64) -> K) {
        let keys = (0..1 << 13).map(key).map(|key| (FastState.hash_one(&key), key)).collect::<Vec<_>>();
        assert_eq!(keys.iter().map(|(hash, _)| hash).collect::<HashSet<_>>().len(), keys.len(), "{family}");
        for partitions in [2, 7, 200] {
            assert_even(family, partitions, keys.iter().map(|(_, key)| partition(key, partitions)));
        }
        let of_one_partition =
            || keys.iter().filter(|(_, key)| partition(key, 4) == 0).map(|(hash, _)| *hash);
        for shift in [0, 25, 57] {
            assert_even(family, 128, of_one_partition().map(|hash| (hash >> shift) as u32));
        }
    }

    #[test]
    fn regular_keys_spread_over_partitions_and_over_the_table_of_each() {
        for shift in (0..=51).step_by(3) {
            assert_spreads(&format!("shifted by {shift}"), |n| n << shift);
        }
        assert_spreads("thousands", |n| n * 1000);
        assert_spreads("floats", |n| (n as f64).to_bits());
        assert_spreads("grid", |n| ((n / 90) as u32, (n % 90) as u32));
        assert_spreads("words", |n| format!("w{n}"));
        assert_spreads("padded", |n| format!("{n:016}"));
        assert_spreads("addresses", |n| format!("https://example.org/{n}/index.html"));
        assert_spreads("runs", |n| char::from(n as u8 % 128).to_string().repeat(1 + n as usize / 128));
    }
}
