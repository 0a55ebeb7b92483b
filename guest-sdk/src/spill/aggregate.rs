//! Combines the values of each key in a hash table. A table that outgrows its allowance is dealt by hash
//! into the sections of a spill, and each section is then combined in the same way.

use std::hash::Hash;
use std::sync::Arc;

use indexmap::map::{Entry, IndexMap};

use super::Spill;
use crate::blocks::Writer;
use crate::hash::{self, FastState};
use crate::task::memory::Allowance;
use crate::{Data, Key};

const FAN_OUT: u32 = 16;
/// Keys that are still together after so many deals have equal hashes, and more would not part them.
const MAX_DEALS: u32 = 8;
/// Before a shuffle, a larger table costs more in cache misses and memory than it saves.
const MAX_MAP_SIDE_BYTES: usize = 64 << 20;

/// How the values `V` of one key become one `Combined`.
pub trait Combine<V>: Send + Sync {
    type Combined: Data;

    fn create(&self, value: V) -> Self::Combined;
    fn add(&self, combined: Self::Combined, value: V) -> Self::Combined;
    fn merge(&self, earlier: Self::Combined, later: Self::Combined) -> Self::Combined;

    /// A chance to free memory before the whole table is spilled.
    fn relieve<'t>(_: impl Iterator<Item = &'t mut Self::Combined>) {}
}

/// Keys come out in the order that they first went in. An entry is `None` only while it is being combined.
struct Table<K, C>(IndexMap<K, Option<C>, FastState>);

impl<K, C> Default for Table<K, C> {
    fn default() -> Self {
        Self(IndexMap::default())
    }
}

impl<K: Hash + Eq, C> Table<K, C> {
    #[inline]
    fn update<V>(&mut self, key: K, value: V, create: impl FnOnce(V) -> C, add: impl FnOnce(C, V) -> C) {
        match self.0.entry(key) {
            Entry::Occupied(entry) => {
                let slot = entry.into_mut();
                *slot = slot.take().map(|combined| add(combined, value));
            }
            Entry::Vacant(entry) => drop(entry.insert(Some(create(value)))),
        }
    }

    fn into_entries(self) -> impl Iterator<Item = (K, C)> {
        self.0.into_iter().filter_map(|(key, combined)| Some((key, combined?)))
    }
}

/// Combines ahead of a shuffle, where a key may come out more than once, so nothing has to spill.
pub fn combine_partly<K: Hash + Eq, V, C: Combine<V>>(
    mut pairs: impl Iterator<Item = (K, V)>,
    rule: Arc<C>,
) -> impl Iterator<Item = (K, C::Combined)> {
    let tables = std::iter::from_fn(move || {
        let (mut table, allowance) = (Table::default(), Allowance::at_most(MAX_MAP_SIDE_BYTES));
        for (key, value) in &mut pairs {
            table.update(key, value, |value| rule.create(value), |sum, value| rule.add(sum, value));
            if allowance.is_spent() {
                break;
            }
        }
        (!table.0.is_empty()).then_some(table)
    });
    tables.flat_map(Table::into_entries)
}

/// Gives each key once. A key's values are combined in the order that they came.
pub fn combine<K: Key, V, C: Combine<V>>(
    pairs: impl Iterator<Item = (K, V)>,
    rule: Arc<C>,
) -> impl Iterator<Item = (K, C::Combined)> {
    let first = absorb::<_, _, V, C>(pairs, 0, |value| rule.create(value), |sum, value| rule.add(sum, value));
    with_spills(first, rule)
}

/// Like [`combine`], for the output of [`combine_partly`].
pub fn merge<K: Key, V, C: Combine<V>>(
    pairs: impl Iterator<Item = (K, C::Combined)>,
    rule: Arc<C>,
) -> impl Iterator<Item = (K, C::Combined)> {
    with_spills(absorb::<_, _, V, C>(pairs, 0, |sum| sum, |a, b| rule.merge(a, b)), rule)
}

/// A whole table, or the spill that it became.
type Absorbed<K, C> = Result<Table<K, C>, Spill>;

fn absorb<K: Key, I, V, C: Combine<V>>(
    pairs: impl Iterator<Item = (K, I)>,
    deals: u32,
    create: impl Fn(I) -> C::Combined,
    add: impl Fn(C::Combined, I) -> C::Combined,
) -> Absorbed<K, C::Combined> {
    let (mut table, mut allowance, mut writer) = (Table::default(), Allowance::new(), None);
    for (key, value) in pairs {
        table.update(key, value, &create, &add);
        if allowance.is_spent() {
            make_room::<K, V, C>(&mut table, &mut allowance, &mut writer, deals);
        }
    }
    let Some(mut writer) = writer else { return Ok(table) };
    deal(table, &mut writer, deals);
    Err(Spill::keep(writer.finish()))
}

#[cold]
fn make_room<K: Key, V, C: Combine<V>>(
    table: &mut Table<K, C::Combined>,
    allowance: &mut Allowance,
    writer: &mut Option<Writer>,
    deals: u32,
) {
    C::relieve(table.0.values_mut().flatten());
    if !allowance.is_ample() {
        if table.0.len() > 1 && deals < MAX_DEALS {
            deal(std::mem::take(table), writer.get_or_insert_with(|| Writer::new(FAN_OUT)), deals);
        }
        *allowance = Allowance::new();
    }
}

fn deal<K: Key, C: Data>(table: Table<K, C>, writer: &mut Writer, deals: u32) {
    for entry in table.into_entries() {
        writer.push(hash::partition(&(&entry.0, deals), FAN_OUT), &entry);
    }
}

fn with_spills<K: Key, V, C: Combine<V>>(
    first: Absorbed<K, C::Combined>,
    rule: Arc<C>,
) -> impl Iterator<Item = (K, C::Combined)> {
    let mut next = Some(first);
    // Each spill that is not used up, with its next section. One was dealt once more than the one before.
    let mut spills: Vec<(Spill, u32)> = Vec::new();
    let tables = std::iter::from_fn(move || {
        loop {
            match next.take() {
                Some(Ok(table)) => return Some(table),
                Some(Err(spill)) => spills.push((spill, 0)),
                None => {}
            }
            match spills.pop()? {
                (spill, FAN_OUT) => spill.discard(),
                (spill, section) => {
                    spills.push((spill, section + 1));
                    let (pairs, deals) = (spill.read(section), spills.len() as u32);
                    next = Some(absorb::<_, _, V, C>(pairs, deals, |sum| sum, |a, b| rule.merge(a, b)));
                }
            }
        }
    });
    tables.flat_map(Table::into_entries)
}
