//! The primitive of wide operators. Each task writes one block, with a section for each new partition.

use std::sync::Arc;

use super::{Dependency, Items, NO_PARTITIONS, Partitioning, Rdd, RddNode};
use crate::blocks::{BlockReader, BlockWriter};
use crate::messages::{RddId, TaskOutput};
use crate::{Data, Key, hash, task};

/// Each task that writes a shuffle holds a buffer for every partition.
const MAX_SHUFFLE_PARTITIONS: u32 = 1 << 16;

/// One section of all the blocks of a stage, in the order of their partitions.
pub fn read_shuffle<T>(stage: RddId, section: u32) -> BlockReader<T> {
    BlockReader::open_shuffle(task::input((stage, None)).expect("a task is told of its inputs"), section)
}

impl<'a, T: Data> Rdd<'a, T> {
    /// Moves each item to the partition that its task's router names. Items keep their order.
    /// A router may read the shuffle of `range_bounds`.
    #[track_caller]
    pub(crate) fn shuffle<R: FnMut(&T) -> usize>(
        &self,
        operator: &'static str,
        partitions: u32,
        range_bounds: Option<Arc<RddNode<'a>>>,
        router: impl Fn(u32) -> R + Send + Sync + 'a,
    ) -> Self {
        if partitions == 0 {
            return Self::failing(operator, &[&self.node], NO_PARTITIONS);
        } else if partitions > MAX_SHUFFLE_PARTITIONS {
            let why = format!(
                "a shuffle may have {MAX_SHUFFLE_PARTITIONS} partitions, not {partitions}; call shuffle_into first"
            );
            return Self::failing(operator, &[&self.node], why);
        }
        let writing = self.write_shuffle(operator, partitions, range_bounds, router);
        let stage = writing.id;
        Self::new(operator, partitions.into(), vec![(writing, Dependency::Shuffle)], move |partition| {
            Items::of_blocks(
                read_shuffle(stage, partition),
                Some(|metrics| &mut metrics.shuffle_read_records),
            )
        })
    }

    #[track_caller]
    pub(crate) fn write_shuffle<R: FnMut(&T) -> usize>(
        &self,
        operator: &'static str,
        partitions: u32,
        range_bounds: Option<Arc<RddNode<'a>>>,
        router: impl Fn(u32) -> R + Send + Sync + 'a,
    ) -> Arc<RddNode<'a>> {
        let (rdd, range_bounds) =
            (self.clone(), range_bounds.map(|range_bounds| (range_bounds, Dependency::Shuffle)));
        RddNode::sink(
            operator,
            [self.dependency(Dependency::Same)].into_iter().chain(range_bounds).collect(),
            move |partition| {
                let (mut route, mut writer) = (router(partition), BlockWriter::new(partitions));
                let records = rdd.items(partition).fold(0u64, |records, item| {
                    match route(&item) {
                        section if section < partitions as usize => writer.push(section as u32, &item),
                        section => task::fail_fatally(format_args!(
                            "a partitioner of {partitions} partitions chose number {section}"
                        )),
                    }
                    records.wrapping_add(1)
                });
                let block = writer.finish();
                task::with(|task| {
                    task.metrics.shuffle_written_bytes += block.bytes;
                    task.metrics.shuffle_written_records += records;
                });
                TaskOutput::Block(block)
            },
        )
    }

    /// All items, in order, in one partition.
    #[track_caller]
    pub(crate) fn gather(&self, operator: &'static str) -> Self {
        self.shuffle(operator, 1, None, |_| |_: &T| 0)
    }
}

impl<'a, K: Key, V: Data> Rdd<'a, (K, V)> {
    /// Shuffles by key, unless the pairs are already where they belong.
    #[track_caller]
    pub(crate) fn place(&self, operator: &'static str, target: &Partitioning<'a>) -> Self {
        let partitions = target.partitions;
        let placed = match target.rule::<K>() {
            _ if self.partitioning.as_ref() == Some(target) => self.clone(),
            Some(rule) => self.shuffle(operator, partitions, target.bounds.clone(), move |_| {
                let route = rule.router();
                move |(key, _): &(K, V)| route(key)
            }),
            None => self.shuffle(operator, partitions, None, move |_| {
                move |(key, _): &(K, V)| hash::partition(key, partitions) as usize
            }),
        };
        placed.placed_by(Some(target.clone()))
    }
}
