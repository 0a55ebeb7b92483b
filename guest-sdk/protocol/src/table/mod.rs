//! A table is a folder of files, with `key=value` folders as columns. These are the rules for its names and columns.

mod columns;
mod partitions;
mod parts;

pub use columns::{CSV, Column, Schema};
pub use partitions::{PartitionColumn, PartitionFilter, PartitionKey, partition_columns};
pub use parts::{check_part_name, token_of, unique_name};

/// The most columns that a table may be partitioned by, and that a listing may filter by.
pub const MAX_PARTITION_KEYS: usize = 32;
/// The longest name that Linux's file systems allow.
const MAX_NAME_BYTES: usize = 255;
