//! What `nmhost-sql` needs of the SDK: stages of bytes, files without serde types, and the driver's session.
//!
//! The two crates are released together, so this changes freely. Jobs must not use it.

#![allow(missing_docs)]

mod session;
mod spill;
mod stages;

pub use self::session::{Session, await_records, is_interrupted, record};
pub use self::spill::{SpillFile, SpillReader, SpillWriter};
pub use self::stages::{Frames, Shuffle, StageInputs, fetch_frames};
pub use crate::files::untyped::*;
use crate::{SparkContext, task};

/// Fails the running task with no retry.
pub fn fail<T>(error: impl std::fmt::Display) -> T {
    task::fail_fatally(error)
}

/// Adds to the running task's metrics.
pub fn count(add: impl FnOnce(&mut nmhost_protocol::events::TaskMetrics)) {
    task::with(|task| add(&mut task.metrics))
}

/// Whether an earlier attempt of the application may have run `main` too.
pub fn runs_again() -> bool {
    crate::driver::with(|driver| Ok(driver.runs_again())).unwrap_or(false)
}

/// The memory of the running task.
pub fn task_memory() -> usize {
    task::memory::total()
}

/// The memory that the settings give each task.
pub fn configured_task_memory(sc: &SparkContext) -> u64 {
    sc.task_memory()
}

pub fn settings(sc: &SparkContext) -> &nmhost_protocol::settings::Settings {
    sc.settings()
}
