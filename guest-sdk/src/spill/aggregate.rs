//! Combines the values of each key in a hash table. A table that outgrows its allowance is dealt by hash
//! into the sections of a spill, and each section is then combined in the same way.

use std::sync::Arc;

use super::Spill;
use super::table::Table;
use crate::blocks::Writer;
use crate::task::memory::Allowance;
use crate::{Data, Items, Key, hash};

const FAN_OUT: u32 = 16;
/// Keys that are still together after so many deals have equal hashes, and more would not part them.
const MAX_DEALS: u32 = 8;

/// How the values `V` of one key become one `Combined`.
pub trait Combine<V>: Send + Sync {
    type Combined: Data;

    fn create(&self, value: V) -> Self::Combined;
    fn add(&self, combined: Self::Combined, value: V) -> Self::Combined;
    fn merge(&self, earlier: Self::Combined, later: Self::Combined) -> Self::Combined;

    /// A chance to free memory before the whole table is spilled.
    fn relieve<'t>(_: impl Iterator<Item = &'t mut Self::Combined>) {}
}

/// Gives each key once. A key's values are combined in the order that they came.
pub fn combine<K: Key, V, C: Combine<V>>(
    pairs: Items<'_, (K, V)>,
    rule: Arc<C>,
) -> impl Iterator<Item = (K, C::Combined)> {
    let first = absorb::<_, _, V, C>(pairs, 0, |value| rule.create(value), |sum, value| rule.add(sum, value));
    with_spills(first, rule)
}

/// Like [`combine`], for the output of [`combine_partly`](super::map_side::combine_partly).
pub fn merge<K: Key, V, C: Combine<V>>(
    pairs: Items<'_, (K, C::Combined)>,
    rule: Arc<C>,
) -> impl Iterator<Item = (K, C::Combined)> {
    with_spills(absorb_combined(pairs, 0, &*rule), rule)
}

/// A whole table, or the spill that it became.
type Absorbed<K, C> = Result<Table<K, C>, Spill>;

fn absorb<K: Key, I, V, C: Combine<V>>(
    mut pairs: Items<'_, (K, I)>,
    deals: u32,
    create: impl Fn(I) -> C::Combined,
    add: impl Fn(C::Combined, I) -> C::Combined,
) -> Absorbed<K, C::Combined> {
    let (mut table, mut allowance, mut writer) = (Table::default(), Allowance::new(), None);
    while table.fill(&mut pairs, &allowance, usize::MAX, &create, &add) {
        make_room::<K, V, C>(&mut table, &mut allowance, &mut writer, deals);
    }
    let Some(mut writer) = writer else { return Ok(table) };
    deal(table, &mut writer, deals);
    Err(Spill::keep(writer.finish()))
}

fn absorb_combined<K: Key, V, C: Combine<V>>(
    pairs: Items<'_, (K, C::Combined)>,
    deals: u32,
    rule: &C,
) -> Absorbed<K, C::Combined> {
    absorb::<_, _, V, C>(pairs, deals, |sum| sum, |a, b| rule.merge(a, b))
}

#[cold]
fn make_room<K: Key, V, C: Combine<V>>(
    table: &mut Table<K, C::Combined>,
    allowance: &mut Allowance,
    writer: &mut Option<Writer>,
    deals: u32,
) {
    C::relieve(table.values_mut());
    if !allowance.is_ample() {
        if table.len() > 1 && deals < MAX_DEALS {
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
                    next =
                        Some(absorb_combined(Items::new(spill.read(section)), spills.len() as u32, &*rule));
                }
            }
        }
    });
    tables.flat_map(Table::into_entries)
}
