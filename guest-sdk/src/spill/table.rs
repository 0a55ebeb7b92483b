//! The hash table for aggregation, which takes its keys a batch at a time.
//!
//! In a large table nearly all the time goes to cache misses, and the loads of one lookup depend on each other. So each
//! kind of load is first done for the whole batch, which lets the misses overlap.

use std::hash::BuildHasher;
use std::hint::{black_box, select_unpredictable};

use super::bytes::prefetch_bytes;
use crate::hash::FastState;
use crate::task::memory::MemoryBudget;
use crate::{Items, Key};

/// A table smaller than this fits in the CPU cache, so it needs no prefetching.
const CACHED_BYTES: usize = 128 << 10;

/// Maps each key to its combined value. Entries are yielded in insertion order.
pub struct AggregationTable<K, C> {
    /// Open addressing, at most half full. An empty slot is 0. In any other, the low bits (those that index the slots)
    /// hold the entry's index plus one, and the high bits hold the rest of its hash.
    slots: Vec<u32>,
    entries: Vec<Entry<K, C>>,
    /// How many pairs have been combined into the table.
    pub pairs: u64,
}

struct Entry<K, C> {
    /// The hash is stored so that growing the table does not hash the keys again.
    hash: u32,
    key: K,
    value: C,
}

impl<K, C> Default for AggregationTable<K, C> {
    fn default() -> Self {
        Self { slots: Vec::new(), entries: Vec::new(), pairs: 0 }
    }
}

impl<K: Key, C> AggregationTable<K, C> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut C> {
        self.entries.iter_mut().map(|entry| &mut entry.value)
    }

    pub fn into_entries(self) -> impl Iterator<Item = (K, C)> {
        self.entries.into_iter().map(|entry| (entry.key, entry.value))
    }

    /// Adds pairs until the memory budget is spent or the table has `keys` keys. Returns false if
    /// the input ran out first.
    pub fn fill<V>(
        &mut self,
        pairs: &mut Items<'_, (K, V)>,
        budget: &MemoryBudget,
        keys: usize,
        create: impl Fn(V) -> C,
        add: impl Fn(C, V) -> C,
    ) -> bool {
        let (mut hashes, mut likely) = (Vec::new(), Vec::new());
        while let Some(batch) = pairs.batch() {
            self.pairs += batch.len() as u64;
            hashes.clear();
            hashes.extend(batch.as_slice().iter().map(|(key, _)| FastState.hash_one(key) as u32));
            if 2 * (self.len() + hashes.len()) > self.slots.len() {
                self.slots = Vec::new();
                self.slots = index(
                    self.entries.iter().map(|entry| entry.hash),
                    (2 * (self.len() + hashes.len())).next_power_of_two(),
                );
            }
            if size_of_val(&self.entries[..]) > CACHED_BYTES {
                self.prefetch(&hashes, &mut likely);
            }
            for &hash in &hashes {
                let Some((key, value)) = batch.take() else { break };
                match self.find(hash, &key) {
                    Ok(entry) => self.replace(entry, |sum| add(sum, value)),
                    Err(at) => {
                        self.entries.push(Entry { hash, key, value: create(value) });
                        self.slots[at] = slot(hash, self.entries.len(), self.slots.len());
                    }
                }
                if budget.is_exceeded() || self.len() >= keys {
                    self.pairs -= batch.len() as u64;
                    return true;
                }
            }
        }
        false
    }

    /// Replaces an entry's value in place. The safe way, an `Option` to take it from, would make
    /// most entries 50% larger.
    #[inline(always)]
    #[allow(unsafe_code)]
    fn replace(&mut self, entry: usize, change: impl FnOnce(C) -> C) {
        let len = self.entries.len();
        assert!(entry < len);
        // SAFETY: the entry exists, and gets a value back before the vector owns it again. If `change`
        // unwinds, the entries leak.
        unsafe {
            self.entries.set_len(0);
            let value = &raw mut (*self.entries.as_mut_ptr().add(entry)).value;
            value.write(change(value.read()));
            self.entries.set_len(len);
        }
    }

    /// Returns the index of the key's entry, or else the free slot where the key belongs.
    #[inline(always)]
    fn find(&self, hash: u32, key: &K) -> Result<usize, usize> {
        let mask = self.slots.len() as u32 - 1;
        let mut at = hash & mask;
        loop {
            let slot = self.slots[at as usize];
            let entry = (slot & mask).wrapping_sub(1) as usize;
            if slot == 0 {
                return Err(at as usize);
            } else if (slot ^ hash) <= mask && self.entries[entry].key == *key {
                return Ok(entry);
            }
            at = (at + 1) & mask;
        }
    }

    /// Prefetches the slots, entries and keys that looking up these hashes will need. The loops are short and do not
    /// branch on what they load, so that the processor can run many loads at once.
    #[inline(never)]
    fn prefetch(&self, hashes: &[u32], likely: &mut Vec<u32>) {
        let (slots, entries, mask) = (&self.slots[..], &self.entries[..], self.slots.len() as u32 - 1);
        let slot = |at: u32| slots[(at & mask) as usize];
        black_box(hashes.iter().fold(0, |all, hash| all ^ slot(*hash)));
        likely.clear();
        likely.extend(hashes.iter().map(|&hash| {
            let (first, second) = (slot(hash), slot(hash.wrapping_add(1)));
            let slot = select_unpredictable((first ^ hash) <= mask, first, second);
            let number = select_unpredictable((slot ^ hash) <= mask, slot & mask, 0);
            number - u32::from(number > 0)
        }));
        let likely = || likely.iter().map(|entry| &entries[*entry as usize]);
        black_box(likely().fold(0, |all, entry| all ^ entry.hash));
        black_box(likely().fold(0, |all, entry| all ^ prefetch_bytes(&entry.key)));
    }
}

#[inline]
fn slot(hash: u32, number: usize, slots: usize) -> u32 {
    hash & !(slots as u32 - 1) | number as u32
}

fn index(hashes: impl Iterator<Item = u32>, len: usize) -> Vec<u32> {
    let mut slots = vec![0; len];
    for (number, hash) in (1..).zip(hashes) {
        let mut at = hash as usize & (len - 1);
        while slots[at] != 0 {
            at = (at + 1) & (len - 1);
        }
        slots[at] = slot(hash, number, len);
    }
    slots
}
