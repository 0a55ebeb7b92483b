//! RDDs from files, and files from RDDs.

mod input;
mod lines;
mod output;
mod text;

pub use self::input::Input;
