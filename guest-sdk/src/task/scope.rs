//! Which RDD's closure is running, and on which partition. Accumulators count by this.

use std::cell::Cell;

use crate::messages::RddId;

thread_local! {
    static CURRENT: Cell<Scope> = const { Cell::new(Scope { rdd: RddId(0), partition: 0, serial: 0 }) };
    static LAST_SERIAL: Cell<u32> = const { Cell::new(0) };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Scope {
    pub rdd: RddId,
    pub partition: u32,
    /// Tells apart the times that one task computes one partition.
    pub serial: u32,
}

impl Scope {
    pub fn new(rdd: RddId, partition: u32) -> Self {
        LAST_SERIAL.set(LAST_SERIAL.get() + 1);
        Self { rdd, partition, serial: LAST_SERIAL.get() }
    }

    #[inline]
    pub fn current() -> Self {
        CURRENT.get()
    }

    #[inline]
    pub fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        let outer = CURRENT.replace(self);
        let result = work();
        CURRENT.set(outer);
        result
    }
}
