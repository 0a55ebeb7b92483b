//! A stable sort by key, which spills sorted runs and merges them.

use std::any::Any;
use std::cmp::Ordering;

use itertools::{Either, Itertools};

use super::Spill;
use crate::blocks::{Frames, Writer};
use crate::task::memory::Allowance;
use crate::{Data, Items, Text};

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
}

pub fn sort<K: Data + Ord, V: Data>(
    pairs: Items<'_, (K, V)>,
    direction: Direction,
) -> impl Iterator<Item = (K, V)> + use<K, V> {
    let (mut held, mut runs, mut allowance) = (Vec::new(), Vec::new(), Allowance::new());
    let spill = |held| Spill::keep(Writer::write_all(sort_in_memory(held, direction)));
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
    let fan_in = (Allowance::new().bytes() / Frames::BYTES).clamp(2, 256);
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
fn sort_in_memory<K: Any + Ord, V>(
    mut pairs: Vec<Option<(K, V)>>,
    direction: Direction,
) -> impl Iterator<Item = (K, V)> {
    let compare = |a: &Option<(K, V)>, b: &Option<(K, V)>| match (a, b) {
        (Some((a, _)), Some((b, _))) => direction.compare(a, b),
        _ => Ordering::Equal,
    };
    let Some(mut order) = prefixes(pairs.iter().flatten().map(|(key, _)| key), direction) else {
        pairs.sort_by(compare);
        return Either::Left(pairs.into_iter().flatten());
    };
    order.sort_unstable();
    for ties in order.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|ties| ties.len() > 1) {
        ties.sort_by(|a, b| compare(&pairs[*a as u32 as usize], &pairs[*b as u32 as usize]));
    }
    Either::Right(order.into_iter().filter_map(move |entry| pairs[entry as u32 as usize].take()))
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
        let prefix = u32::from_be_bytes(std::array::from_fn(|at| key.get(shared + at).copied().unwrap_or(0)));
        u64::from(if let Direction::Ascending = direction { prefix } else { !prefix }) << 32 | index
    });
    Some(entries.collect())
}

/// Which type it is, is settled when this is compiled.
#[inline]
fn as_bytes(key: &impl Any) -> Option<&[u8]> {
    let key: &dyn Any = key;
    let text =
        key.downcast_ref::<String>().map(String::as_str).or_else(|| key.downcast_ref().map(Text::as_str));
    text.map(str::as_bytes).or_else(|| key.downcast_ref::<Vec<u8>>().map(Vec::as_slice))
}
