//! Shuffle output, cached partitions and large results: what a node keeps for an attempt.
//!
//! A block is a sequence of chunks. Each chunk belongs to one section and has its own checksum, which the reader
//! checks. Between nodes, a [`Header`] precedes each chunk.

mod content;
mod copy;
mod fetch;
mod reader;
mod service;
mod store;

pub use copy::{receive_whole_block, send_whole_block};
pub use reader::BlockReader;
pub use service::send_blocks;
pub use store::{BlockStore, BlockWriter};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Header {
    Chunk { len: u32, checksum: u32 },
    EndOfBlock,
    Missing,
    Unreadable,
}

impl Header {
    const BYTES: usize = 8;

    fn encode(self) -> [u8; Self::BYTES] {
        let (len, detail) = match self {
            Self::Chunk { len, checksum } => (len, checksum),
            Self::EndOfBlock => (0, 0),
            Self::Missing => (0, 1),
            Self::Unreadable => (0, 2),
        };
        (u64::from(len) | u64::from(detail) << 32).to_le_bytes()
    }

    fn decode(bytes: [u8; Self::BYTES]) -> Self {
        let both = u64::from_le_bytes(bytes);
        match (both as u32, (both >> 32) as u32) {
            (0, 0) => Self::EndOfBlock,
            (0, 1) => Self::Missing,
            (0, _) => Self::Unreadable,
            (len, checksum) => Self::Chunk { len, checksum },
        }
    }
}
