//! Spark's operators, a few to a file, on the primitives of [`rdd`](crate::rdd).
//!
//! The modules are in the order in which the documentation shows them. The blank lines stop rustfmt from sorting them.

mod map;

mod fallible;

mod pipe;

mod sample;

mod union;

mod cartesian;

mod zip;

mod sets;

mod partitions;

mod pairs;

mod by_key;

mod group;

mod join;

mod sort;

mod collect;

mod take;

mod reduce;

mod stats;

mod histogram;

mod count_distinct;

mod concurrent;

mod cache;

mod checkpoint;

mod range_bounds;

pub use self::concurrent::Job;
pub use self::stats::Stats;
