//! RDDs from files, and files from RDDs.
//!
//! The driver [finds](find) an [`Input`]'s files and [cuts](splits) them into pieces. A task turns each piece
//! into [bytes](source), most formats those into [lines], and each format those into items. Formats with
//! columns learn what a type holds from its [shape], and what an item holds from its [tokens].

mod compression;
mod csv;
mod encoding;
mod file;
mod find;
mod input;
mod json;
mod lines;
mod objects;
mod output;
#[cfg(feature = "parquet")]
mod parquet;
mod problem;
mod shape;
mod source;
mod splits;
mod text;
mod tokens;

pub use self::compression::Compression;
pub use self::input::Input;
pub use self::output::Output;
