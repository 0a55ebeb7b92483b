//! Write Spark-style jobs that run on nmhost.

mod codec;
mod fork;
pub mod framework;
mod hash;
mod heap;
mod sys;
