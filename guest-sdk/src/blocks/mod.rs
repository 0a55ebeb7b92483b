//! Records in blocks: shuffle output, cached partitions, spills and results.
//!
//! A section of a block is a run of frames. A frame is its length and the partition that wrote it, as two
//! little-endian `u32`, and then whole records in the [codec](crate::codec). So a record is never decoded in pieces.

mod reader;
mod writer;

pub use self::reader::{Frames, Reader};
pub use self::writer::Writer;

pub const HEADER: usize = 8;
