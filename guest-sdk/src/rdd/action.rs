//! The primitive of actions: run a function on each partition, and bring back what it gives.

use std::ops::Range;

use nmhost_master::advice::result_too_large;

use super::{Dependency, Items, Rdd, RddNode};
use crate::blocks::BlockWriter;
use crate::error::Result;
use crate::messages::TaskOutput;
use crate::rdd::job::Action;
use crate::{Data, task};

impl<'a, T: 'a> Rdd<'a, T> {
    /// Gives the records of all partitions, in order.
    #[track_caller]
    pub(crate) fn run<I: IntoIterator<Item: Data>>(
        &self,
        operator: &'static str,
        work: impl Fn(Items<'a, T>) -> I + Send + Sync + 'a,
    ) -> Result<Vec<I::Item>> {
        self.run_on(operator, 0..self.node.partitions, work)
    }

    #[track_caller]
    pub(crate) fn run_on<I: IntoIterator<Item: Data>>(
        &self,
        operator: &'static str,
        partitions: Range<u32>,
        work: impl Fn(Items<'a, T>) -> I + Send + Sync + 'a,
    ) -> Result<Vec<I::Item>> {
        Action { partitions, ..self.gathering(operator, Action::max_result_bytes(), work) }.submit()?.wait()
    }

    /// An action whose tasks return at most `limit` bytes of records in all.
    #[track_caller]
    pub(crate) fn gathering<I: IntoIterator<Item: Data>>(
        &self,
        operator: &'static str,
        limit: u64,
        work: impl Fn(Items<'a, T>) -> I + Send + Sync + 'a,
    ) -> Action<'a> {
        let action = self.action(operator, move |_, items| {
            let (mut writer, mut count) = (BlockWriter::new(1), 0);
            work(items).into_iter().for_each(|record| {
                writer.push(0, &record);
                count += 1;
                if writer.written() > limit {
                    task::fail_fatally(result_too_large(writer.written(), limit))
                }
            });
            let records = writer.finish_records(count);
            task::with(|task| task.metrics.result_bytes += records.bytes());
            TaskOutput::Records(records)
        });
        Action { max_result_bytes: limit, ..action }
    }

    #[track_caller]
    pub(crate) fn action(
        &self,
        operator: &'static str,
        work: impl Fn(u32, Items<'a, T>) -> TaskOutput + Send + Sync + 'a,
    ) -> Action<'a> {
        let rdd = self.clone();
        let last = RddNode::sink(operator, vec![self.dependency(Dependency::Same)], move |partition| {
            work(partition, rdd.items(partition))
        });
        Action::new(last, 0..self.node.partitions)
    }
}
