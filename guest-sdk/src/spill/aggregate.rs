//! External hash aggregation. A table that exceeds its memory budget is partitioned by hash into the sections of a
//! spill, and each section is then aggregated recursively.

use std::sync::Arc;

use super::Spill;
use super::table::AggregationTable;
use crate::blocks::BlockWriter;
use crate::task::memory::MemoryBudget;
use crate::{Data, Items, Key, hash};

const FAN_OUT: u32 = 16;
/// The most levels of recursive spilling. Keys that are still together by then have equal hashes, and cannot be split.
const MAX_SPILL_DEPTH: u32 = 8;

/// How the values `V` of one key are combined into one `Combined`, like Spark's `Aggregator`.
pub trait Aggregator<V>: Send + Sync {
    type Combined: Data;

    fn create(&self, value: V) -> Self::Combined;
    fn add(&self, combined: Self::Combined, value: V) -> Self::Combined;
    fn merge(&self, earlier: Self::Combined, later: Self::Combined) -> Self::Combined;

    /// Lets the aggregator free memory before the whole table is spilled.
    fn free_memory<'t>(_: impl Iterator<Item = &'t mut Self::Combined>) {}
}

/// Yields each key once, with its values combined in their input order.
pub fn combine<K: Key, V, C: Aggregator<V>>(
    pairs: Items<'_, (K, V)>,
    aggregator: Arc<C>,
) -> impl Iterator<Item = (K, C::Combined)> {
    let first = aggregate_pass::<_, _, V, C>(
        pairs,
        0,
        |value| aggregator.create(value),
        |sum, value| aggregator.add(sum, value),
    );
    with_spills(first, aggregator)
}

/// Like [`combine`], for the output of [`map_side_combine`](super::map_side::map_side_combine).
pub fn merge<K: Key, V, C: Aggregator<V>>(
    pairs: Items<'_, (K, C::Combined)>,
    aggregator: Arc<C>,
) -> impl Iterator<Item = (K, C::Combined)> {
    with_spills(merge_pass(pairs, 0, &*aggregator), aggregator)
}

/// The result of one pass: the table if it fitted in memory, or else the spill that it was written to.
type PassResult<K, C> = Result<AggregationTable<K, C>, Spill>;

fn aggregate_pass<K: Key, I, V, C: Aggregator<V>>(
    mut pairs: Items<'_, (K, I)>,
    depth: u32,
    create: impl Fn(I) -> C::Combined,
    add: impl Fn(C::Combined, I) -> C::Combined,
) -> PassResult<K, C::Combined> {
    let (mut table, mut budget, mut writer) = (AggregationTable::default(), MemoryBudget::new(), None);
    while table.fill(&mut pairs, &budget, usize::MAX, &create, &add) {
        make_room::<K, V, C>(&mut table, &mut budget, &mut writer, depth);
    }
    let Some(mut writer) = writer else { return Ok(table) };
    spill_by_hash(table, &mut writer, depth);
    Err(Spill::register(writer.finish()))
}

fn merge_pass<K: Key, V, C: Aggregator<V>>(
    pairs: Items<'_, (K, C::Combined)>,
    depth: u32,
    aggregator: &C,
) -> PassResult<K, C::Combined> {
    aggregate_pass::<_, _, V, C>(pairs, depth, |sum| sum, |a, b| aggregator.merge(a, b))
}

#[cold]
fn make_room<K: Key, V, C: Aggregator<V>>(
    table: &mut AggregationTable<K, C::Combined>,
    budget: &mut MemoryBudget,
    writer: &mut Option<BlockWriter>,
    depth: u32,
) {
    C::free_memory(table.values_mut());
    if !budget.has_headroom() {
        if table.len() > 1 && depth < MAX_SPILL_DEPTH {
            spill_by_hash(
                std::mem::take(table),
                writer.get_or_insert_with(|| BlockWriter::new(FAN_OUT)),
                depth,
            );
        }
        *budget = MemoryBudget::new();
    }
}

fn spill_by_hash<K: Key, C: Data>(table: AggregationTable<K, C>, writer: &mut BlockWriter, depth: u32) {
    for entry in table.into_entries() {
        writer.push(hash::partition(&(&entry.0, depth), FAN_OUT), &entry);
    }
}

fn with_spills<K: Key, V, C: Aggregator<V>>(
    first: PassResult<K, C::Combined>,
    aggregator: Arc<C>,
) -> impl Iterator<Item = (K, C::Combined)> {
    let mut next = Some(first);
    // A stack of the unfinished spills, each with its next section. Each is one level deeper than the one before.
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
                    next = Some(merge_pass(
                        Items::of_blocks(spill.read(section), None),
                        spills.len() as u32,
                        &*aggregator,
                    ));
                }
            }
        }
    });
    tables.flat_map(AggregationTable::into_entries)
}
