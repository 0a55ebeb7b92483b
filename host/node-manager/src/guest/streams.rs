//! The readers and writers that one instance, or one fork, has open.

use foldhash::HashMap;
use nmhost_common::call_error::CallError;
use nmhost_common::limits::QuotaPermit;
use nmhost_protocol::abi::Handle;
use nmhost_storage::{FileReader, StagedWriter};

use super::fetch::FetchedFile;
use super::pipe::Pipe;
use crate::blocks::{BlockReader, BlockWriter};

/// The most bytes that are moved before other guests get a turn.
const PIECE: usize = 4 << 20;

/// A reader or a writer that a guest has open.
pub enum OpenStream {
    NewBlock(BlockWriter),
    Blocks(Box<BlockReader>),
    File(FileReader),
    Staged(StagedWriter),
    Fetched(FetchedFile),
    Pipe(Box<Pipe>),
}

/// A guest's open streams, by handle.
#[derive(Default)]
pub struct OpenStreams(HashMap<Handle, (OpenStream, QuotaPermit)>);

pub fn not_open(handle: Handle, purpose: &str) -> CallError {
    CallError::invalid(format!("handle {} is not open for {purpose}", handle.0))
}

impl OpenStreams {
    pub fn insert(&mut self, handle: Handle, stream: OpenStream, share: QuotaPermit) {
        self.0.insert(handle, (stream, share));
    }

    pub fn remove(&mut self, handle: Handle) -> Option<OpenStream> {
        self.0.remove(&handle).map(|(stream, _)| stream)
    }

    pub async fn read(&mut self, handle: Handle, into: &mut [u8]) -> Result<usize, CallError> {
        let room = into.len().min(PIECE);
        match self.0.get_mut(&handle) {
            Some((OpenStream::Blocks(reader), _)) => reader.read(&mut into[..room]).await,
            Some((OpenStream::File(reader), _)) => Ok(reader.read(&mut into[..room]).await?),
            Some((OpenStream::Pipe(pipe), _)) => pipe.read(&mut into[..room]).await,
            _ => Err(not_open(handle, "reading")),
        }
    }

    pub async fn write(&mut self, handle: Handle, section: u32, from: &[u8]) -> Result<usize, CallError> {
        let mut rest = from;
        loop {
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(PIECE));
            match self.0.get_mut(&handle) {
                Some((OpenStream::NewBlock(writer), _)) => writer.write(section, piece)?,
                Some((OpenStream::Staged(writer), _)) => writer.write(piece).await?,
                Some((OpenStream::Fetched(file), _)) => file.write(piece).await,
                Some((OpenStream::Pipe(pipe), _)) => pipe.write(section, piece)?,
                _ => return Err(not_open(handle, "writing")),
            }
            if rest.is_empty() {
                return Ok(from.len());
            }
            tokio::task::yield_now().await;
        }
    }
}
