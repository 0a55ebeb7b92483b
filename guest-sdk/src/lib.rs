//! Write Spark-style jobs that run on nmhost.
//!
//! ```
//! use nmhost_sdk::SparkContext;
//!
//! let sc = SparkContext::new()?;
//! let dull = ["a", "the"];
//! let counts = sc
//!     .parallelize(vec!["the cat saw", "a cat"], 2)
//!     .flat_map(str::split_whitespace)
//!     .filter(|word| !dull.contains(word))
//!     .map(|word| (word.to_owned(), 1))
//!     .reduce_by_key(|a, b| a + b)
//!     .sort_by_key()
//!     .collect()?;
//! assert_eq!(counts, [("cat".into(), 2), ("saw".into(), 1)]);
//! # Ok::<(), nmhost_sdk::Error>(())
//! ```
//!
//! Read [`SparkContext`] and [`Rdd`] first. Built for `wasm32-wasip1`, a job runs under `nmhost submit`, and
//! each task is a fork of its `main`. Built natively, it runs on threads of its own process, unconfined.
//!
//! To write an ApplicationMaster of your own, see [`framework`].

#![deny(missing_docs, rustdoc::broken_intra_doc_links)]

mod accumulator;
mod blocks;
mod codec;
mod context;
mod data;
mod driver;
#[doc(hidden)]
pub mod engine;
mod error;
mod executor;
#[cfg(target_family = "wasm")]
mod exports;
mod files;
mod fork;
pub mod framework;
mod hash;
mod heap;
mod master;
mod operators;
mod random;
mod rdd;
mod spill;
mod sys;
mod task;
#[cfg(test)]
mod tests;
#[cfg(target_family = "wasm")]
mod thread_rngs;
mod working_directory;

use nmhost_master::messages;

pub use self::accumulator::Accumulator;
pub use self::context::{Broadcast, SparkContext};
pub use self::data::{Data, Date, Float, Key, Number, Text, Timestamp};
pub use self::error::{Error, Result};
pub use self::files::{BadRecord, Compression, Input, Output};
pub use self::operators::{Job, Stats};
pub use self::rdd::{Items, Partitioner, Rdd, ResourceProfile};
pub use self::spill::group::{Group, GroupIter};
pub use self::task::TaskContext;
