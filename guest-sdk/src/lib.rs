//! Write Spark-style jobs that run on nmhost.

mod fork;
mod heap;
mod sys;
