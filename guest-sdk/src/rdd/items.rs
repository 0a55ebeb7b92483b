//! Operators are plain iterators, whose types are erased a batch at a time and not an item at a time.

use nmhost_protocol::events::TaskMetrics;

use crate::Data;
use crate::blocks::BlockReader;
use crate::heap::live_bytes;
use crate::task::origin::{self, Origin};
use crate::task::scope::Scope;
use crate::task::{self};

/// A batch stays in the processor's nearest cache.
const BATCH_BYTES: usize = 4 << 10;
/// A batch of items that own memory ends early, at about this much.
const BATCH_HEAP_BYTES: usize = 32 << 10;

/// The items of one partition, in order.
pub struct Items<'a, T> {
    batch: Batch<T>,
    source: Box<dyn Batches<T> + 'a>,
}

/// The items that have been computed, and not yet taken.
pub(crate) struct Batch<T> {
    items: std::vec::IntoIter<T>,
    /// The origins of all its items, last first. It is empty unless the task reads files.
    origins: Vec<Origin>,
}

trait Batches<T> {
    /// Replaces a batch that is used up. An empty batch is the last.
    fn refill(&mut self, batch: &mut Batch<T>);
}

struct Batching<I> {
    /// Dropped as soon as it ends, with its tables and buffers.
    items: Option<I>,
    scope: Scope,
    /// Doubles from 1, so that `take` computes little more than it needs.
    len: usize,
    counter: Option<Counter>,
}

/// The metric that counts some items.
type Counter = fn(&mut TaskMetrics) -> &mut u64;

/// What batches are made from.
trait Fill {
    type Item;

    /// Gives at most `len` items, and stops early once more than `heap_bytes` are in use. Also says if more may follow.
    fn fill(
        &mut self,
        len: usize,
        heap_bytes: usize,
        origins: Option<&mut Vec<Origin>>,
    ) -> (Vec<Self::Item>, bool);
}

impl<I: Iterator> Fill for I {
    type Item = I::Item;

    #[inline(always)]
    fn fill(
        &mut self,
        len: usize,
        heap_bytes: usize,
        mut origins: Option<&mut Vec<Origin>>,
    ) -> (Vec<I::Item>, bool) {
        let mut batch = Vec::with_capacity(len);
        // With the capacity known to suffice, the vector stays in registers.
        while batch.len() < len.min(batch.capacity()) {
            let Some(item) = self.next() else { return (batch, false) };
            batch.push(item);
            if let Some(origins) = &mut origins {
                origins.push(origin::get());
            }
            if std::mem::needs_drop::<I::Item>() && live_bytes() > heap_bytes {
                break;
            }
        }
        (batch, true)
    }
}

/// A block's records, which are decoded straight into batches.
struct Decoded<T>(BlockReader<T>);

impl<T: Data> Fill for Decoded<T> {
    type Item = T;

    fn fill(&mut self, len: usize, heap_bytes: usize, origins: Option<&mut Vec<Origin>>) -> (Vec<T>, bool) {
        let mut batch = Vec::with_capacity(len);
        let more = self.0.read_many(&mut batch, len, heap_bytes);
        origins.into_iter().for_each(|origins| origins.resize(batch.len(), Origin::default()));
        (batch, more)
    }
}

impl<I: Fill> Batches<I::Item> for Batching<I> {
    fn refill(&mut self, Batch { items: filled, origins }: &mut Batch<I::Item>) {
        let is_tracked = resume(origins, self.items.is_some());
        let Some(items) = &mut self.items else { return };
        task::stack::check();
        let (len, limit) = (self.len, live_bytes().saturating_add(BATCH_HEAP_BYTES));
        self.len = (2 * len).min(const { BATCH_BYTES / (size_of::<I::Item>() + 1) + 1 });
        let (batch, more) = self.scope.enter(|| items.fill(len, limit, is_tracked.then_some(&mut *origins)));
        if !more {
            self.items = None;
        }
        end_batch(origins, self.counter, batch.len());
        *filled = batch.into_iter();
    }
}

/// Restores the origin that an iterator had when its last batch ended, and gives whether to keep origins.
#[inline(never)]
fn resume(origins: &mut Vec<Origin>, has_more: bool) -> bool {
    origin::set(origins.first().copied().filter(|_| has_more).unwrap_or_default());
    origins.clear();
    origin::is_tracked()
}

#[inline(never)]
fn end_batch(origins: &mut [Origin], counter: Option<Counter>, len: usize) {
    origins.reverse();
    origin::set(Origin::default());
    if let Some(counter) = counter {
        task::with(|task| *counter(&mut task.metrics) += len as u64);
    }
}

impl<T> Batch<T> {
    #[inline]
    pub fn as_slice(&self) -> &[T] {
        self.items.as_slice()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Takes an item, and makes its origin current.
    #[inline]
    pub fn take(&mut self) -> Option<T> {
        let item = self.items.next()?;
        if let Some(origin) = self.origins.get(self.items.len()) {
            origin::set(*origin);
        }
        Some(item)
    }
}

impl<'a, T> Items<'a, T> {
    /// Whenever `items` runs, it does so in the scope that is current now.
    pub(crate) fn new(items: impl Iterator<Item = T> + 'a) -> Self {
        Self::batching(items, None)
    }

    /// Like [`new`](Self::new), and counts the items in one of the task's metrics.
    pub(crate) fn counted(items: impl Iterator<Item = T> + 'a, counter: Counter) -> Self {
        Self::batching(items, Some(counter))
    }

    /// The records of blocks, which are counted if there is a `counter`.
    pub(crate) fn of_blocks(reader: BlockReader<T>, counter: Option<Counter>) -> Self
    where
        T: Data,
    {
        Self::batching(Decoded(reader), counter)
    }

    fn batching(items: impl Fill<Item = T> + 'a, counter: Option<Counter>) -> Self {
        let source = Box::new(Batching { items: Some(items), scope: Scope::for_later(), len: 1, counter });
        Self { batch: Batch { items: Default::default(), origins: Vec::new() }, source }
    }

    pub(crate) fn expand<I: IntoIterator>(self, f: impl FnMut(T) -> I) -> impl Iterator<Item = I::Item> {
        expand(self, f)
    }

    /// Those of the next items that have been computed already, and at least one.
    #[inline]
    pub(crate) fn batch(&mut self) -> Option<&mut Batch<T>> {
        if self.batch.len() == 0 {
            std::hint::cold_path();
            self.source.refill(&mut self.batch);
        }
        (self.batch.len() > 0).then_some(&mut self.batch)
    }
}

/// Like `flat_map`, whose steps are not inlined when the inner iterator has much code.
pub(crate) fn expand<T, I: IntoIterator>(
    mut outer: impl Iterator<Item = T>,
    mut f: impl FnMut(T) -> I,
) -> impl Iterator<Item = I::Item> {
    let mut inner = None;
    std::iter::from_fn(move || {
        loop {
            if let Some(item) = inner.as_mut().and_then(I::IntoIter::next) {
                return Some(item);
            }
            inner = None;
            inner = Some(f(outer.next()?).into_iter());
        }
    })
}

impl<T> Iterator for Items<'_, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.batch()?.take()
    }

    #[inline]
    fn fold<S, F: FnMut(S, T) -> S>(self, mut sum: S, mut f: F) -> S {
        let Self { mut batch, mut source } = self;
        loop {
            let (mut left, origins) = (batch.len(), &batch.origins[..]);
            sum = std::mem::take(&mut batch.items).fold(sum, |sum, item| {
                left = left.wrapping_sub(1);
                if let Some(origin) = origins.get(left) {
                    origin::set(*origin);
                }
                f(sum, item)
            });
            source.refill(&mut batch);
            if batch.len() == 0 {
                return sum;
            }
        }
    }
}

impl<T> std::iter::FusedIterator for Items<'_, T> {}
