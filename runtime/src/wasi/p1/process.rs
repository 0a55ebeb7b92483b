//! Arguments, environment, clocks and random bytes.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use rand::Rng;

use super::WasiCall;
use crate::files::{Errno, Result};

/// The monotonic clock starts from the wall clock, so that an instant which a driver took still makes
/// sense to its forks on other machines.
static ORIGIN: LazyLock<(Instant, Duration)> = LazyLock::new(|| (Instant::now(), wall_clock()));

fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// In nanoseconds. There are no CPU-time clocks, since a guest has no thread of its own.
pub(super) fn now(clock: u32) -> std::result::Result<u64, Errno> {
    match clock {
        0 => Ok(wall_clock().as_nanos() as u64),
        1 => Ok((ORIGIN.1 + ORIGIN.0.elapsed()).as_nanos() as u64),
        2 | 3 => Err(Errno::BADF),
        _ => Err(Errno::INVAL),
    }
}

impl WasiCall<'_> {
    pub(super) async fn proc_raise(&mut self, _signal: u32) -> Result {
        Err(Errno::NOTSUP.into())
    }

    fn variables(&self) -> Vec<String> {
        self.wasi.env.iter().map(|(name, value)| format!("{name}={value}")).collect()
    }

    fn put_sizes(&mut self, strings: Vec<String>, count: u32, size: u32) -> Result {
        self.put_u32(count, strings.len())?;
        self.put_u32(size, strings.iter().map(|string| string.len() + 1).sum())
    }

    fn put_strings(&mut self, strings: Vec<String>, pointers: u32, at: u32) -> Result {
        let (mut addresses, mut text) = (Vec::new(), Vec::new());
        for string in strings {
            addresses.push(at.wrapping_add(text.len() as u32).to_le_bytes());
            text.extend_from_slice(string.as_bytes());
            text.push(0);
        }
        self.memory.put(at, &text)?;
        Ok(self.memory.put(pointers, addresses.as_flattened())?)
    }

    pub(super) async fn args_sizes_get(&mut self, count: u32, size: u32) -> Result {
        self.put_sizes(self.wasi.args.clone(), count, size)
    }

    pub(super) async fn args_get(&mut self, pointers: u32, text: u32) -> Result {
        self.put_strings(self.wasi.args.clone(), pointers, text)
    }

    pub(super) async fn environ_sizes_get(&mut self, count: u32, size: u32) -> Result {
        self.put_sizes(self.variables(), count, size)
    }

    pub(super) async fn environ_get(&mut self, pointers: u32, text: u32) -> Result {
        self.put_strings(self.variables(), pointers, text)
    }

    pub(super) async fn clock_res_get(&mut self, clock: u32, out: u32) -> Result {
        now(clock)?;
        self.put_words(out, [1])
    }

    pub(super) async fn clock_time_get(&mut self, clock: u32, _precision: u64, out: u32) -> Result {
        self.put_words(out, [now(clock)?])
    }

    pub(super) async fn random_get(&mut self, into: u32, len: u32) -> Result {
        for piece in self.memory.get_mut(into, len)?.chunks_mut(1 << 20) {
            self.wasi.random.fill_bytes(piece);
            self.resources.share.yield_if_slice_is_over().await;
        }
        Ok(())
    }

    pub(super) async fn sched_yield(&mut self) -> Result {
        tokio::task::yield_now().await;
        Ok(())
    }
}
