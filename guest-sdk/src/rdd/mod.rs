//! [`Rdd`], and the primitives that every operator is made of: a narrow step, a shuffle and an action.

mod action;
mod items;
pub mod job;
mod node;
mod partitioner;
mod profile;
mod shuffle;

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use nmhost_protocol::BlockList;
use nmhost_protocol::abi::Block;

pub use self::items::Items;
pub(crate) use self::items::expand;

use self::node::Work;
pub use self::node::{Dependency, Parents, RddNode};
pub use self::partitioner::Partitioner;
pub(crate) use self::partitioner::{Partitioning, Router, saturate};
pub use self::profile::ResourceProfile;
pub(crate) use self::shuffle::read_shuffle;
use crate::blocks::{BlockReader, BlockWriter};
use crate::messages::TaskOutput;
use crate::task::scope::Scope;
use crate::{Data, task};

pub const NO_PARTITIONS: &str = "the number of partitions must be at least 1";

/// A lazy collection of `T`, in partitions that tasks compute. Cloning one is cheap.
///
/// A transformation only describes a new RDD, and cannot fail: a bad argument or a missing file is the error
/// of the first action that needs it. Closures may borrow from the driver for `'a`, and an RDD can be
/// built upon in a loop:
///
/// ```
/// # let sc = nmhost_sdk::SparkContext::new()?;
/// let links = sc.parallelize(vec![(0, 1), (1, 2), (2, 0)], 2).cache();
/// let gain = 2;
/// let mut ranks = links.map(|(page, _)| (page, page));
/// for _ in 0..4 {
///     ranks = ranks.join(&links).map(|(_, (rank, next))| (next, rank * gain));
/// }
/// assert_eq!(ranks.sort_by_key().collect()?, [(0, 32), (1, 0), (2, 16)]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// What is borrowed must last until the action:
///
/// ```compile_fail,E0505
/// # let sc = nmhost_sdk::SparkContext::new().unwrap();
/// let table = vec![1, 2, 3];
/// let found = sc.range(0..3, 1).map(|n| table[n as usize]);
/// drop(table);
/// found.count().unwrap();
/// ```
///
/// A task works on its own copy of the driver's memory, so closures cannot hold a `Cell` or a `RefCell`. Use
/// an [`Accumulator`](crate::Accumulator): what a task writes to a mutex or an atomic stays in that task.
///
/// ```compile_fail,E0277
/// # let sc = nmhost_sdk::SparkContext::new().unwrap();
/// let seen = std::cell::RefCell::new(0);
/// sc.range(0..3, 1).map(|n| *seen.borrow_mut() += n).count().unwrap();
/// ```
#[must_use = "an RDD computes nothing until an action is called on it"]
pub struct Rdd<'a, T> {
    /// Declared before `node`, so that the node drops the last reference to it, and without recursion.
    body: Arc<dyn Body<T> + 'a>,
    pub(crate) node: Arc<RddNode<'a>>,
    /// How the RDD's keys are known to be partitioned.
    pub(crate) partitioning: Option<Partitioning<'a>>,
    /// The partitioning that the user has asked the next shuffle to use.
    pub(crate) next_shuffle: Option<Partitioning<'a>>,
}

/// `'a` is in no signature here, which keeps [`Rdd`] covariant in it.
trait Body<T>: Work {
    fn compute<'s>(&self, partition: u32) -> Items<'s, T>
    where
        Self: 's;

    fn cache(&self) -> &OnceLock<Cache<T>>;
}

/// How partitions go into blocks and back. Only `cache` knows that `T` is [`Data`].
struct Cache<T> {
    write: fn(Items<'_, T>) -> Block,
    read: fn(BlockList) -> Items<'static, T>,
}

struct Computed<'a, T, F> {
    compute: F,
    cache: OnceLock<Cache<T>>,
    borrows: PhantomData<&'a ()>,
}

impl<'a, T, F: Fn(u32) -> Items<'a, T> + Send + Sync> Body<T> for Computed<'a, T, F> {
    fn compute<'s>(&self, partition: u32) -> Items<'s, T>
    where
        Self: 's,
    {
        (self.compute)(partition)
    }

    fn cache(&self) -> &OnceLock<Cache<T>> {
        &self.cache
    }
}

impl<'a, T, F: Fn(u32) -> Items<'a, T> + Send + Sync> Work for Computed<'a, T, F> {
    fn run(&self, partition: u32) -> TaskOutput {
        let cache = self.cache.get().expect("only a cached RDD is a stage");
        TaskOutput::Block((cache.write)((self.compute)(partition)))
    }
}

impl<'a, T: 'a> Rdd<'a, T> {
    /// `compute` may read only the partitions that `parents` declare.
    #[track_caller]
    pub(crate) fn new(
        operator: &'static str,
        partitions: u64,
        parents: Parents<'a>,
        compute: impl Fn(u32) -> Items<'a, T> + Send + Sync + 'a,
    ) -> Self {
        let body = Arc::new(Computed { compute, cache: OnceLock::new(), borrows: PhantomData });
        let node = Arc::new(RddNode::new(operator, partitions, parents, body.clone()));
        Self { body, node, partitioning: None, next_shuffle: None }
    }

    /// An RDD whose every action gives this error, unless one of its inputs has an earlier one.
    #[track_caller]
    pub(crate) fn failing(
        operator: &'static str,
        inputs: &[&Arc<RddNode<'a>>],
        why: impl fmt::Display,
    ) -> Self {
        let parents = inputs.iter().map(|&input| (input.clone(), Dependency::Same)).collect();
        let mut rdd = Self::new(operator, 0, parents, |_| unreachable!("it has no partitions"));
        Arc::get_mut(&mut rdd.node).expect("it is new").set_error(why);
        rdd
    }

    /// Makes each partition from the same one of this RDD.
    #[track_caller]
    pub(crate) fn narrow<I: Iterator + 'a>(
        &self,
        operator: &'static str,
        step: impl Fn(u32, Items<'a, T>) -> I + Send + Sync + 'a,
    ) -> Rdd<'a, I::Item> {
        let parent = self.clone();
        let compute = move |partition| Items::new(step(partition, parent.items(partition)));
        let mut rdd =
            Rdd::new(operator, self.node.partitions.into(), vec![self.dependency(Dependency::Same)], compute);
        rdd.next_shuffle =
            self.next_shuffle.as_ref().map(|requested| Partitioning::hash(requested.partitions));
        rdd
    }

    /// Like [`narrow`](Self::narrow), for an iterator that goes on using the user's closure.
    #[track_caller]
    pub(crate) fn narrow_with<F: Send + Sync + 'a, I: Iterator + 'a>(
        &self,
        operator: &'static str,
        f: F,
        step: impl Fn(Arc<F>, Items<'a, T>) -> I + Send + Sync + 'a,
    ) -> Rdd<'a, I::Item> {
        let f = Arc::new(f);
        self.narrow(operator, move |_, items| step(f.clone(), items))
    }

    /// Says that this has the keys of `parent`, or some of them, in the same partitions.
    pub(crate) fn placed_like<P>(self, parent: &Rdd<'a, P>) -> Self {
        Self { partitioning: parent.partitioning.clone(), next_shuffle: parent.next_shuffle.clone(), ..self }
    }

    /// Records the partitioning that a shuffle has just given this RDD.
    pub(crate) fn placed_by(self, partitioning: Option<Partitioning<'a>>) -> Self {
        Self { partitioning, next_shuffle: None, ..self }
    }

    pub(crate) fn dependency(&self, dependency: Dependency) -> (Arc<RddNode<'a>>, Dependency) {
        (self.node.clone(), dependency)
    }

    /// Computes a partition, or reads it from the cache. Only a task can.
    pub(crate) fn items(&self, partition: u32) -> Items<'a, T> {
        task::stack::check();
        if let Some(cache) = self.body.cache().get()
            && let Some(blocks) = task::input((self.node.id, Some(partition)))
        {
            return (cache.read)(blocks);
        }
        Scope::new(self.node.id, partition).enter(|| self.body.compute(partition))
    }
}

impl<T: Data> Rdd<'_, T> {
    /// From the next action on, partitions are computed by a stage of their own, and kept.
    pub(crate) fn store(&self) {
        self.body.cache().get_or_init(|| Cache {
            write: |items| BlockWriter::write_all(items),
            read: |blocks| Items::of_blocks(BlockReader::open(blocks.ids().collect(), 0), None),
        });
        self.node.set_stored(true);
    }
}

impl<T> Clone for Rdd<'_, T> {
    fn clone(&self) -> Self {
        let Self { body, node, partitioning, next_shuffle } = self;
        Self {
            body: body.clone(),
            node: node.clone(),
            partitioning: partitioning.clone(),
            next_shuffle: next_shuffle.clone(),
        }
    }
}

impl<T> fmt::Debug for Rdd<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.node.fmt(f)
    }
}

/// The items, out of `len`, that fall in slice `part` of `parts`, by the formula of Spark's `parallelize`.
pub fn slice_range(len: u64, part: u32, parts: u32) -> Range<u64> {
    let edge = |part: u32| (u128::from(len) * u128::from(part) / u128::from(parts)) as u64;
    edge(part)..edge(part + 1)
}
