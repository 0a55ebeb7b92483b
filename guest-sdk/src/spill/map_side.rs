//! Combines ahead of a shuffle, where a key may come out more than once, so nothing has to spill.
//!
//! A table that outgrows the processor's cache costs more than it saves, unless keys repeat often. How many
//! pairs are still to come is unknown. So a table grows only once the partition has had twice as many as there
//! seem to be keys. Until then most pairs pass as they are, which at worst triples a small shuffle.

use std::sync::Arc;

use super::aggregate::Combine;
use super::table::Table;
use crate::task::memory::Allowance;
use crate::{Items, Key};

/// A table of so many keys is in the cache, and has shown how often they repeat.
const TRIAL_KEYS: usize = 1 << 14;
/// How many pairs pass between two trials.
const PASSING: u32 = 8 * TRIAL_KEYS as u32;
const MAX_BYTES: usize = 64 << 20;

pub fn combine_partly<K: Key, V, C: Combine<V>>(
    mut pairs: Items<'_, (K, V)>,
    rule: Arc<C>,
) -> impl Iterator<Item = (K, C::Combined)> {
    let (mut entries, mut seen, mut passing) = (None, 0, 0);
    std::iter::from_fn(move || {
        loop {
            if let Some(entry) = entries.as_mut().and_then(Iterator::next) {
                return Some(entry);
            }
            entries = None;
            if passing > 0 {
                passing -= 1;
                return pairs.next().map(|(key, value)| (key, rule.create(value)));
            }
            let table;
            (table, passing) = next_table(&mut pairs, &*rule, seen)?;
            seen += table.pairs + u64::from(passing);
            entries = Some(table.into_entries());
        }
    })
}

/// Also says how many pairs should pass after it.
#[inline(never)]
fn next_table<K: Key, V, C: Combine<V>>(
    pairs: &mut Items<'_, (K, V)>,
    rule: &C,
    seen: u64,
) -> Option<(Table<K, C::Combined>, u32)> {
    let (mut table, allowance) = (Table::default(), Allowance::at_most(MAX_BYTES));
    for keys in [TRIAL_KEYS, usize::MAX] {
        let more = table.fill(
            pairs,
            &allowance,
            keys,
            |value| rule.create(value),
            |sum, value| rule.add(sum, value),
        );
        if !more || allowance.is_spent() {
            break;
        }
        // The birthday estimate.
        let repeats = table.pairs - table.len() as u64;
        let likely_keys = (table.pairs * table.len() as u64).checked_div(2 * repeats);
        if likely_keys.is_none_or(|keys| seen + table.pairs < 2 * keys) {
            return Some((table, PASSING));
        }
    }
    (table.len() > 0).then_some((table, 0))
}
