//! A stable sort by key, which spills sorted runs and merges them.

use std::any::Any;
use std::cmp::Ordering;
use std::hint::black_box;

use itertools::{Either, Itertools};

use super::Spill;
use super::bytes::{as_bytes, padded_start, touch};
use crate::blocks::{Frames, Writer};
use crate::task::memory::Allowance;
use crate::{Data, Items};

/// Sorted pairs lie all over memory. So many are loaded together, so that the waits overlap.
const LOAD_AHEAD: usize = 128;

#[derive(Clone, Copy)]
pub enum Direction {
    Ascending,
    Descending,
}

impl Direction {
    #[inline]
    pub fn compare<K: Ord>(self, a: &K, b: &K) -> Ordering {
        match self {
            Self::Ascending => a.cmp(b),
            Self::Descending => b.cmp(a),
        }
    }

    /// For a key that is text or bytes, its start as a number. Of two that differ, the smaller goes first.
    #[inline]
    pub fn prefix<K: Any>(self, key: &K) -> Option<u64> {
        let prefix = u64::from_be_bytes(padded_start(as_bytes(key)?));
        Some(if let Self::Ascending = self { prefix } else { !prefix })
    }
}

pub fn sort<K: Data + Ord, V: Data>(
    pairs: Items<'_, (K, V)>,
    direction: Direction,
) -> impl Iterator<Item = (K, V)> + use<K, V> {
    let (mut held, mut runs, mut allowance) = (Vec::new(), Vec::new(), Allowance::new());
    let mut longest = 0;
    let mut spill = |held| {
        let mut writer = Writer::new(1);
        sort_in_memory(held, direction).for_each(|pair| writer.push(0, &pair));
        longest = writer.longest_frame().max(longest);
        Spill::keep(writer.finish())
    };
    for pair in pairs {
        held.push(Some(pair));
        if allowance.is_spent() {
            runs.push(spill(std::mem::take(&mut held)));
            allowance = Allowance::new();
        }
    }
    if runs.is_empty() {
        return Either::Left(sort_in_memory(held, direction));
    }
    runs.push(spill(held));
    // A merge holds a frame of each run, and a record from it.
    let fan_in = (Allowance::new().bytes() / Frames::BYTES.max(2 * longest)).clamp(2, 256);
    while runs.len() > fan_in {
        let merged = runs.chunks(fan_in).map(|runs| {
            let block = Writer::write_all(merge::<K, V>(runs, direction));
            runs.iter().for_each(|run| run.discard());
            Spill::keep(block)
        });
        runs = merged.collect();
    }
    Either::Right(merge(&runs, direction))
}

fn merge<K: Data + Ord, V: Data>(
    runs: &[Spill],
    direction: Direction,
) -> impl Iterator<Item = (K, V)> + use<K, V> {
    let runs =
        runs.iter().enumerate().map(|(index, run)| run.read::<(K, V)>(0).map(move |pair| (pair, index)));
    let before = move |a: &((K, V), usize), b: &((K, V), usize)| {
        direction.compare(&a.0.0, &b.0.0).then(a.1.cmp(&b.1)).is_lt()
    };
    Vec::from_iter(runs).into_iter().kmerge_by(before).map(|(pair, _)| pair)
}

/// Every pair is `Some`, so that they can be taken in any order.
fn sort_in_memory<K: Any + Ord, V: Any>(
    mut pairs: Vec<Option<(K, V)>>,
    direction: Direction,
) -> impl Iterator<Item = (K, V)> {
    let compare = move |a: &Option<(K, V)>, b: &Option<(K, V)>| match (a, b) {
        (Some((a, _)), Some((b, _))) => direction.compare(a, b),
        _ => Ordering::Equal,
    };
    let Some(mut order) = prefixes(pairs.iter().flatten().map(|(key, _)| key), direction) else {
        pairs.sort_by(compare);
        return Either::Left(pairs.into_iter().flatten());
    };
    order.sort_unstable();
    // Ties are settled only as they come out, when their keys have been loaded anyway.
    let (mut next, mut ready) = (0, 0);
    Either::Right(std::iter::from_fn(move || {
        if next == ready {
            let ahead = &mut order[next..];
            let last = ahead.get(LOAD_AHEAD).map_or(u64::MAX, |entry| entry >> 32);
            let len = ahead.iter().take_while(|entry| *entry >> 32 <= last).count();
            let (ahead, pair) = (&mut ahead[..len], |entry: &u64| &pairs[*entry as u32 as usize]);
            black_box(ahead.iter().filter(|entry| pair(entry).is_some()).count());
            black_box(
                ahead.iter().flat_map(pair).fold(0, |all, (key, value)| all ^ touch(key) ^ touch(value)),
            );
            for ties in ahead.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|ties| ties.len() > 1) {
                ties.sort_by(|a, b| compare(pair(a), pair(b)));
            }
            ready += len;
        }
        let entry = *order.get(next)?;
        next += 1;
        pairs[entry as u32 as usize].take()
    }))
}

/// For keys that are text or bytes: each one's first four bytes after those that all share, above its index.
/// These sort as plain numbers, with no pointer to follow.
fn prefixes<'k, K: Any>(keys: impl Iterator<Item = &'k K> + Clone, direction: Direction) -> Option<Vec<u64>> {
    let first = as_bytes(keys.clone().next()?)?;
    let keys = keys.filter_map(as_bytes);
    let common =
        |shared: usize, key: &[u8]| first[..shared].iter().zip(key).take_while(|(a, b)| a == b).count();
    let shared = keys.clone().fold(first.len(), common);
    let entries = keys.zip(0u64..).map(|(key, index)| {
        let prefix = u32::from_be_bytes(padded_start(&key[shared..]));
        u64::from(if let Direction::Ascending = direction { prefix } else { !prefix }) << 32 | index
    });
    Some(entries.collect())
}
