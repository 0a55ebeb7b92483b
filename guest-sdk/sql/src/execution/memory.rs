//! Tells a task's operators when to spill.

use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::{human_readable_size, resources_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};

/// An operator that holds no more than this would gain nothing by spilling.
const LEAST_BYTES: usize = 1 << 20;

/// These fail if they are refused, so they may have whatever the task can allocate.
const CANNOT_SPILL: [&str; 5] = ["HashJoin", "CrossJoin", "AggregateStream", "TopK", "Recursive"];

/// Gives each operator that can spill an equal share. DataFusion's own pools let one operator's merge take what the next
/// needs for its first batch, which fails the task.
#[derive(Debug)]
pub struct EqualShares {
    bytes: usize,
    sharers: AtomicUsize,
    reserved: AtomicUsize,
}

impl EqualShares {
    pub fn of_task(task_memory: usize) -> Self {
        // Operators count what they keep, and not the copies that they make on the way, or the heap's gaps.
        Self { bytes: task_memory / 3, sharers: 0.into(), reserved: 0.into() }
    }

    fn limit_of(&self, consumer: &MemoryConsumer) -> usize {
        let share = self.bytes / self.sharers.load(Relaxed).max(1);
        match consumer.name() {
            _ if consumer.can_spill() => share,
            name if CANNOT_SPILL.iter().any(|start| name.starts_with(start)) => usize::MAX,
            // A merge takes over its sorter's rows, and counts their keys again.
            _ => 2 * share,
        }
    }
}

impl MemoryPool for EqualShares {
    fn name(&self) -> &str {
        "equal shares"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.sharers.fetch_add(consumer.can_spill().into(), Relaxed);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.sharers.fetch_sub(consumer.can_spill().into(), Relaxed);
    }

    fn grow(&self, _: &MemoryReservation, additional: usize) {
        self.reserved.fetch_add(additional, Relaxed);
    }

    fn shrink(&self, _: &MemoryReservation, shrink: usize) {
        self.reserved.fetch_sub(shrink, Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let (held, consumer) = (reservation.size(), reservation.consumer());
        let wanted = held.saturating_add(additional);
        if held > LEAST_BYTES && wanted > self.limit_of(consumer) {
            return resources_err!("{} wanted {}", consumer.name(), human_readable_size(wanted));
        }
        self.grow(reservation, additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.bytes)
    }
}

impl fmt::Display for EqualShares {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
