//! The readers and writers that one instance, or one fork, has open.

use std::collections::HashMap;

use nmhost_protocol::abi::Handle;

use crate::blocks::{BlockReader, BlockWriter};
use crate::failure::Failure;
use crate::limits::Share;
use crate::storage::{FileReader, StagedWriter};

/// The most that is moved without giving other guests a turn.
const PIECE: usize = 4 << 20;

pub enum Stream {
    NewBlock(BlockWriter),
    Blocks(Box<BlockReader>),
    File(FileReader),
    Staged(StagedWriter),
}

#[derive(Default)]
pub struct Streams(HashMap<Handle, (Stream, Share)>);

pub fn not_open(handle: Handle, purpose: &str) -> Failure {
    Failure::invalid(format!("handle {} is not open for {purpose}", handle.0))
}

impl Streams {
    pub fn insert(&mut self, handle: Handle, stream: Stream, share: Share) {
        self.0.insert(handle, (stream, share));
    }

    pub fn remove(&mut self, handle: Handle) -> Option<Stream> {
        self.0.remove(&handle).map(|(stream, _)| stream)
    }

    pub async fn read(&mut self, handle: Handle, into: &mut [u8]) -> Result<usize, Failure> {
        let room = into.len().min(PIECE);
        match self.0.get_mut(&handle) {
            Some((Stream::Blocks(reader), _)) => reader.read(&mut into[..room]).await,
            Some((Stream::File(reader), _)) => Ok(reader.read(&mut into[..room]).await?),
            _ => Err(not_open(handle, "reading")),
        }
    }

    pub async fn write(&mut self, handle: Handle, section: u32, from: &[u8]) -> Result<usize, Failure> {
        let mut rest = from;
        loop {
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(PIECE));
            match self.0.get_mut(&handle) {
                Some((Stream::NewBlock(writer), _)) => writer.write(section, piece)?,
                Some((Stream::Staged(writer), _)) => writer.write(piece).await?,
                _ => return Err(not_open(handle, "writing")),
            }
            if rest.is_empty() {
                return Ok(from.len());
            }
            tokio::task::yield_now().await;
        }
    }
}
