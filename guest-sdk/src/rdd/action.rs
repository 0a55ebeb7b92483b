//! The primitive of actions: run a function on each partition, and bring back what it gives.

use std::ops::Range;

use super::{Items, Link, Node, Rdd};
use crate::blocks::Writer;
use crate::driver::Action;
use crate::error::{Result, result_too_large};
use crate::messages::Product;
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
            let (mut writer, mut count) = (Writer::new(1), 0);
            work(items).into_iter().for_each(|record| {
                writer.push(0, &record);
                count += 1;
                if writer.written() > limit {
                    task::fail_for_good(result_too_large(writer.written(), limit))
                }
            });
            let records = writer.finish_records(count);
            task::with(|task| task.metrics.result_bytes += records.bytes());
            Product::Records(records)
        });
        Action { max_result_bytes: limit, ..action }
    }

    #[track_caller]
    pub(crate) fn action(
        &self,
        operator: &'static str,
        work: impl Fn(u32, Items<'a, T>) -> Product + Send + Sync + 'a,
    ) -> Action<'a> {
        let rdd = self.clone();
        let last = Node::sink(operator, vec![self.link(Link::Same)], move |partition| {
            work(partition, rdd.items(partition))
        });
        Action { last, partitions: 0..self.node.partitions, output: None, max_result_bytes: u64::MAX }
    }
}
