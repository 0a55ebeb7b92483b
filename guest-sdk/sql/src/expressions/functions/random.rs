//! Values that each task draws one after another. A task that is tried again repeats them.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use nmhost_sdk::TaskContext;

use super::hashes::murmur3;
use super::{Call, Scalar};
use crate::error::Result;
use crate::expressions::Typed;
use crate::expressions::kernel::{Kernel, Nulls};
use crate::expressions::rows::Value;

pub const FUNCTIONS: &[Scalar] = &[
    ("rand random", 0..=1, |call| drawn(call.alias("rand"), Generator::fraction)),
    ("randn", 0..=1, |call| drawn(call, Generator::normal)),
    ("uuid", 0..=1, |call| Ok(drawn(call, Generator::uuid)?.called("uuid()"))),
    ("monotonically_increasing_id", 0..=0, |call| drawn(call, Generator::id)),
    ("spark_partition_id", 0..=0, |call| {
        Ok(drawn(call, |it| it.partition.unwrap_or(0) as i32)?.called("SPARK_PARTITION_ID()"))
    }),
];

/// Spark's xorshift, so that a seed gives its values in a partition of the same number.
struct Generator {
    /// It is `None` in the driver, which evaluates some expressions itself.
    partition: Option<usize>,
    bits: u64,
    /// Normal values come in pairs.
    spare: Option<f64>,
    ids: i64,
}

fn drawn<T: Value + 'static>(call: Call, draw: fn(&mut Generator) -> T) -> Result<Typed> {
    // Calls with one name would be taken for one value.
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let seed = call.args.first().map(|seed| match seed.constant_integer()? {
        None if !seed.data_type.is_null() => Err(seed.mismatch(call.name, "a constant integer for its seed")),
        seed => Ok(seed.unwrap_or(0)),
    });
    let (seed, state) = (seed.transpose()?, Mutex::new(None::<Generator>));
    let run = move |_: &[_], rows| {
        let mut state = state.lock().unwrap_or_else(PoisonError::into_inner);
        state.take_if(|generator| generator.partition != TaskContext::get().map(TaskContext::partition));
        let generator = state.get_or_insert_with(|| Generator::new(seed));
        Ok(T::collect((0..rows).map(|_| Some(draw(generator)))))
    };
    let kernel = Kernel::of_values(
        format!("{}_{}", call.name, CALLS.fetch_add(1, Ordering::Relaxed)),
        T::data_type(),
        run,
    );
    Ok(kernel.with_nulls(Nulls::Never).infallible().volatile().call([]).called(call.spelling()))
}

impl Generator {
    fn new(seed: Option<i64>) -> Self {
        let partition = TaskContext::get().map(TaskContext::partition);
        let bits = match seed.map(|seed| seed.wrapping_add(partition.unwrap_or(0) as i64).to_be_bytes()) {
            Some(seed) => {
                let low = murmur3(0x3c07_4a61, &seed);
                murmur3(low, &seed) << 32 | low
            }
            None => {
                TaskContext::get().map_or_else(|| RandomState::new().hash_one(()), TaskContext::random_u64)
                    | 1
            }
        };
        Self { partition, bits, spare: None, ids: 0 }
    }

    fn next(&mut self) -> u64 {
        self.bits ^= self.bits << 21;
        self.bits ^= self.bits >> 35;
        self.bits ^= self.bits << 4;
        self.bits
    }

    fn fraction(&mut self) -> f64 {
        (((self.next() % (1 << 26)) << 27) | (self.next() % (1 << 27))) as f64 / (1u64 << 53) as f64
    }

    /// By the polar method, as Java does it.
    fn normal(&mut self) -> f64 {
        self.spare.take().unwrap_or_else(|| {
            loop {
                let (x, y) = (2.0 * self.fraction() - 1.0, 2.0 * self.fraction() - 1.0);
                let square = x * x + y * y;
                if square < 1.0 && square > 0.0 {
                    let scale = (-2.0 * libm::log(square) / square).sqrt();
                    self.spare = Some(y * scale);
                    break x * scale;
                }
            }
        })
    }

    fn uuid(&mut self) -> String {
        let (high, low) = (self.next() & !0xf000 | 0x4000, self.next() >> 2 | 1 << 63);
        let mut text = format!("{high:016x}{low:016x}");
        [20, 16, 12, 8].into_iter().for_each(|place| text.insert(place, '-'));
        text
    }

    fn id(&mut self) -> i64 {
        self.ids += 1;
        ((self.partition.unwrap_or(0) as i64) << 33) + self.ids - 1
    }
}
