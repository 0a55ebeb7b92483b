//! Pairs items by their position.

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use itertools::{EitherOrBoth, Itertools};

use crate::rdd::{Dependency, RddNode};
use crate::{Items, Rdd, task};

impl<'a, T: 'a> Rdd<'a, T> {
    /// Pairs the items of two RDDs, which must have the same number of partitions and of items in each partition.
    ///
    /// Each side is computed on its own. So if both come from one `map_partitions` or `zip_partitions`, whose order
    /// may differ each time, that must be [cached](Self::cache).
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// let pairs = sc.range(0..2, 2).zip(&sc.parallelize(vec!['a', 'b'], 2));
    /// assert_eq!(pairs.collect()?, [(0, 'a'), (1, 'b')]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn zip<U: 'a>(&self, other: &Rdd<'a, U>) -> Rdd<'a, (T, U)> {
        let (site, sides) = (Location::caller(), [self.node.clone(), other.node.clone()]);
        self.zipped("zip", other, move |left, right| {
refuse_shared_reordering(&sides, site);
            left.zip_longest(right).map(move |pair| match pair {
                EitherOrBoth::Both(left, right) => (left, right),
                _ => task::fail_fatally(format_args!("zip at {site} needs as many items on each side of each partition; use zip_with_index and join")),
            })
        })
    }

    /// Makes each partition from the corresponding partitions of two RDDs.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// let both = sc.range(0..2, 2).zip_partitions(&sc.range(5..9, 2), |left, right| left.chain(right));
    /// assert_eq!(both.collect()?, [0, 5, 6, 1, 7, 8]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn zip_partitions<U: 'a, I: IntoIterator + 'a>(
        &self,
        other: &Rdd<'a, U>,
        f: impl Fn(Items<'a, T>, Items<'a, U>) -> I + Send + Sync + 'a,
    ) -> Rdd<'a, I::Item> {
        self.zipped("zip_partitions", other, move |left, right| f(left, right).into_iter())
    }

    /// Numbers the items from 0. With several partitions, an extra stage counts them first, and it is an error if a
    /// partition then has another number of items.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// let numbered = sc.parallelize(vec!['a', 'b', 'c'], 2).zip_with_index();
    /// assert_eq!(numbered.collect()?, [('a', 0), ('b', 1), ('c', 2)]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn zip_with_index(&self) -> Rdd<'a, (T, u64)> {
        const NAME: &str = "zip_with_index";
        if self.node.partitions <= 1 {
            return self.narrow(NAME, |_, items| items.zip(0..));
        }
        let counts = self.narrow(NAME, |_, items| [items.fold(0u64, |count, _| count + 1)].into_iter());
        let indexes = counts.gather(NAME).narrow(NAME, |_, counts| {
            counts.scan(0, |start, count| Some(std::mem::replace(start, *start + count)..*start)).enumerate()
        });
        let indexes = indexes
            .shuffle(NAME, self.node.partitions, None, |_| |(partition, _): &(usize, Range<u64>)| *partition);
        let site = Location::caller();
        self.zipped(NAME, &indexes, move |items, mut indexes| {
            with_indexes(items, indexes.next().map_or(0..0, |(_, indexes)| indexes), NAME, site)
        })
    }

    /// Gives item `i` of partition `k`, of `n`, the id `i * n + k`. It needs no extra stage.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// let numbered = sc.parallelize(vec!['a', 'b', 'c'], 2).zip_with_unique_id();
    /// assert_eq!(numbered.collect()?, [('a', 0), ('b', 1), ('c', 3)]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn zip_with_unique_id(&self) -> Rdd<'a, (T, u64)> {
        let step = self.node.partitions as usize;
        self.narrow("zip_with_unique_id", move |partition, items| {
            items.zip((u64::from(partition)..).step_by(step))
        })
    }

    #[track_caller]
    pub(crate) fn zipped<U: 'a, I: Iterator + 'a>(
        &self,
        operator: &'static str,
        other: &Rdd<'a, U>,
        step: impl Fn(Items<'a, T>, Items<'a, U>) -> I + Send + Sync + 'a,
    ) -> Rdd<'a, I::Item> {
        let (ours, theirs) = (self.node.partitions, other.node.partitions);
        if ours != theirs {
            let why =
                format!("one side has {ours} partitions and the other {theirs}, and they must have as many");
            return Rdd::failing(operator, &[&self.node, &other.node], why);
        }
        let (left, right) = (self.clone(), other.clone());
        Rdd::new(
            operator,
            ours.into(),
            vec![self.dependency(Dependency::Same), other.dependency(Dependency::Same)],
            move |partition| Items::new(step(left.items(partition), right.items(partition))),
        )
    }
}

/// Items have no identity that would show a changed order, so the lineage decides. It is looked at in the task, since an
/// RDD may be cached after it was zipped.
fn refuse_shared_reordering([left, right]: &[Arc<RddNode>; 2], site: &Location) {
    let reordering =
        BTreeSet::from_iter(left.computed_lineage().filter(|node| node.may_reorder()).map(|node| node.id));
    if let Some(shared) = right.computed_lineage().find(|node| reordering.contains(&node.id)) {
        task::fail_fatally(format_args!(
            "zip at {site} would compute {} once for each side, and its order may differ; call cache on that RDD, \
             or make both values in one map",
            shared.name()
        ))
    }
}

/// Pairs a partition's items with the indexes that an earlier count set aside for them. If it now has more or
/// fewer, indexes would repeat or be left out, so the task fails.
pub(super) fn with_indexes<'a, T: 'a>(
    items: Items<'a, T>,
    indexes: Range<u64>,
    operator: &'static str,
    site: &'static Location<'static>,
) -> impl Iterator<Item = (T, u64)> + 'a {
    items.zip_longest(indexes).map(move |pair| match pair {
        EitherOrBoth::Both(item, index) => (item, index),
        _ => task::fail_fatally(changed_between_passes(operator, site)),
    })
}

/// The error of an operator that computes its RDD twice, and got other items the second time.
#[cold]
pub(super) fn changed_between_passes(operator: &str, site: &Location) -> String {
    format!(
        "{operator} at {site} computes its RDD twice, and got other items the second time; call cache on it first"
    )
}
