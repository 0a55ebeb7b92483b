//! Spark SQL and DataFrames for jobs that run on nmhost.
//!
//! ```no_run
//! use nmhost_sql::SparkSession;
//!
//! let spark = SparkSession::new()?;
//! let rate = 1.2;
//! spark.register_function("gross", move |net: f64| net * rate);
//! let totals = spark.sql("SELECT country, sum(gross(amount)) AS total FROM 'sales.csv' GROUP BY country")?;
//! let large: Vec<(String, f64)> = totals.filter("total > 100")?.order_by(["total DESC"])?.collect()?;
//! # Ok::<(), nmhost_sql::Error>(())
//! ```
//!
//! A statement is parsed by sqlparser (`syntax`), resolved by Spark's rules (`analysis`, `expressions`), optimised by
//! DataFusion, and cut into stages (`execution`) whose tasks run DataFusion's operators on files (`tables`).

#![deny(missing_docs)]
#![cfg_attr(not(feature = "driver"), allow(dead_code, unused_imports))]

mod analysis;
mod catalog;
mod commands;
#[cfg(feature = "driver")]
mod connect;
mod data_frame;
#[cfg(feature = "driver")]
#[doc(hidden)]
#[allow(missing_docs)]
pub mod driver;
mod error;
mod execution;
mod expressions;
mod json;
mod names;
mod output;
#[doc(hidden)]
pub mod plans;
mod rdds;
mod session;
mod settings;
mod syntax;
mod tables;
mod types;
mod writer;

pub use self::data_frame::{DataFrame, GroupedData};
pub use self::error::{Error, Result};
pub use self::expressions::rows::{Argument, Output, RowFunction, Value};
pub use self::session::SparkSession;
pub use self::writer::DataFrameWriter;
