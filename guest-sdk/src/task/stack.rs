//! Operators within a stage call each other, and how much stack each takes depends on its items.

/// Fails the task with advice, shortly before it would overflow its stack.
#[inline]
pub fn check() {
    /// The linker puts the stack first in memory, and it grows down to 0.
    const RESERVE: usize = 48 << 10;
    let local = 0u8;
    if cfg!(target_family = "wasm") && (&raw const local).addr() < RESERVE {
        super::fail_for_good(format_args!("its operators nest too deeply for a task's stack; {ADVICE}"))
    }
}

pub const ADVICE: &str =
    "call checkpoint or cache now and then, or give many RDDs to SparkContext::union at once";
