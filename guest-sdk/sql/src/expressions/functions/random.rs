//! Random values. Each task has its own run of them, which it repeats if it is tried again.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicUsize, Ordering};

use nmhost_sdk::TaskContext;

use super::{Call, Scalar};
use crate::error::{Result, refuse};
use crate::expressions::Typed;
use crate::expressions::kernel::Kernel;
use crate::expressions::rows::Value;

pub const FUNCTIONS: &[Scalar] = &[
    ("rand random", 0..=1, |call| Ok(drawn(call, fraction)?.called("rand()"))),
    ("randn", 0..=1, |call| {
        drawn(call, || (-2.0 * (1.0 - fraction()).ln()).sqrt() * (std::f64::consts::TAU * fraction()).cos())
    }),
    ("uuid", 0..=1, |call| drawn(call, uuid)),
];

fn drawn<T: Value + 'static>(call: Call, draw: fn() -> T) -> Result<Typed> {
    // Calls with one name would be taken for one value.
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    if !call.args.is_empty() {
        refuse!(
            "{} with a seed; leave it out, or use hash or xxhash64 of a key for values that repeat",
            call.name
        );
    }
    let name = format!("{}_{}", call.name, CALLS.fetch_add(1, Ordering::Relaxed));
    let run = move |_: &[_], rows| Ok(T::collect((0..rows).map(|_| Some(draw()))));
    Ok(Kernel::of_values(name, T::data_type(), run).infallible().volatile().call([]))
}

/// The driver evaluates some expressions itself, such as those of `VALUES`.
fn bits() -> u64 {
    TaskContext::get().map_or_else(|| RandomState::new().hash_one(()), TaskContext::random_u64)
}

fn fraction() -> f64 {
    (bits() >> 11) as f64 / (1u64 << 53) as f64
}

fn uuid() -> String {
    let (high, low) = (bits() & !0xf000 | 0x4000, bits() >> 2 | 1 << 63);
    let mut text = format!("{high:016x}{low:016x}");
    [20, 16, 12, 8].into_iter().for_each(|place| text.insert(place, '-'));
    text
}
