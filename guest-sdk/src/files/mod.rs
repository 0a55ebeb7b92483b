//! Reading files into RDDs, and saving RDDs as files.
//!
//! The driver [finds](find) an [`Input`]'s files and divides them into [splits]. A task reads each split as
//! [bytes](source), which most formats cut into [lines] and then parse into items. Formats with columns learn a type's
//! fields from its [shape], and an item's values from its [tokens]. They match the [record's type](record_type) to a
//! file's columns and to its partition columns.

mod bad_records;
mod cell;
mod compression;
mod csv;
mod decompression;
mod encoding;
mod find;
mod input;
mod input_file;
mod json;
mod lines;
mod near_miss;
mod object_file;
mod output;
#[cfg(feature = "parquet")]
mod parquet;
mod partition_value;
mod position;
mod precision;
mod record_error;
mod record_type;
mod shape;
mod source;
mod splits;
mod text;
mod tokens;
pub mod untyped;

pub use self::bad_records::BadRecord;
pub use self::compression::Compression;
pub use self::input::Input;
pub(crate) use self::output::FileFormat;
pub use self::output::Output;
