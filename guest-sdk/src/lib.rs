//! Write Spark-style jobs that run on nmhost.
