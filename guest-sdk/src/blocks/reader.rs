//! Reads frames and records from blocks.

use std::marker::PhantomData;
use std::ops::Range;

use nmhost_protocol::BlockList;
use nmhost_protocol::abi::{BlockId, CHUNK, ErrorKind, FileInfo, Handle, HostError};

use super::FRAME_HEADER;
use crate::heap::live_bytes;
use crate::task::{self, fail_fatally, fail_on};
use crate::{Data, codec, sys};

/// Reads the frames of one section from a list of blocks.
pub struct FrameReader {
    reader: sys::Reader,
    buffer: Vec<u8>,
    /// `start..end` is the unread part of the current frame in `buffer`.
    start: usize,
    end: usize,
}

impl FrameReader {
    /// The memory that one reader uses, unless it meets a longer record.
    pub const BYTES: usize = 3 * CHUNK;

    pub fn open(blocks: Vec<BlockId>, section: u32) -> Result<Self, HostError> {
        sys::open_blocks(blocks, section).map(Self::new)
    }

    fn new(reader: Handle) -> Self {
        Self { reader: sys::Reader(reader), buffer: Vec::with_capacity(Self::BYTES), start: 0, end: 0 }
    }

    #[inline]
    pub fn records(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Moves to the next frame, and returns the partition that wrote it.
    pub fn advance(&mut self) -> Result<Option<u32>, HostError> {
        self.start = self.end;
        if !self.fill(FRAME_HEADER)? && self.buffer.len() == self.start {
            return Ok(None);
        }
        let word =
            |at: usize| self.buffer.get(self.start + at..)?.first_chunk().copied().map(u32::from_le_bytes);
        match word(0).zip(word(4)) {
            Some((length, writer)) if self.fill(FRAME_HEADER + length as usize)? => {
                self.start += FRAME_HEADER;
                self.end = self.start + length as usize;
                Ok(Some(writer))
            }
            _ => Err(HostError::new(ErrorKind::Io, "a block ends in the middle of a frame")),
        }
    }

    /// Reads until the buffer has `bytes` unread bytes. Returns false if the input ends first.
    fn fill(&mut self, bytes: usize) -> Result<bool, HostError> {
        while self.buffer.len() - self.start < bytes {
            self.buffer.drain(..self.start);
            (self.start, self.end) = (0, 0);
            self.buffer.reserve_exact(bytes - self.buffer.len() + CHUNK);
            if sys::read(self.reader.0, &mut self.buffer)? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Reads the records of one section from a list of blocks, within a task.
pub struct BlockReader<T> {
    frames: FrameReader,
    /// For a shuffle, whether each map task's block is on this node.
    local: Vec<bool>,
    records: PhantomData<fn() -> T>,
}

impl<T> BlockReader<T> {
    pub fn open(blocks: Vec<BlockId>, section: u32) -> Self {
        let frames = FrameReader::open(blocks, section).unwrap_or_else(fail_on);
        Self { frames, local: Vec::new(), records: PhantomData }
    }

    /// Reads a file that holds frames.
    pub fn open_file(file: FileInfo) -> Self {
        let frames = FrameReader::new(sys::open_file(file, 0).unwrap_or_else(fail_on));
        Self { frames, local: Vec::new(), records: PhantomData }
    }

    /// Like [`open`](Self::open), but also adds the fetched bytes to the shuffle metrics.
    pub fn open_shuffle(blocks: BlockList, section: u32) -> Self {
        let all = 0..blocks.len() as u32;
        Self::open_some_of_shuffle(blocks, all, section)
    }

    pub fn open_some_of_shuffle(blocks: BlockList, maps: Range<u32>, section: u32) -> Self {
        let own = task::with(|task| blocks.nodes().iter().position(|node| *node == task.properties.node));
        let local = blocks.entries(0..blocks.len()).map(|(node, _)| Some(node) == own).collect();
        let reader = sys::open_block_list(blocks.slice(maps.start as usize..maps.end as usize), section);
        Self { frames: FrameReader::new(reader.unwrap_or_else(fail_on)), local, records: PhantomData }
    }

    /// The next frame's bytes, undecoded.
    pub fn next_frame(&mut self) -> Option<&[u8]> {
        advance(&mut self.frames, &self.local).map(|()| self.frames.records())
    }
}

#[inline(never)]
fn advance(frames: &mut FrameReader, local: &[bool]) -> Option<()> {
    let writer = frames.advance().unwrap_or_else(fail_on)?;
    let bytes = (FRAME_HEADER + frames.records().len()) as u64;
    task::with(|task| match local.get(writer as usize) {
        Some(true) => task.metrics.shuffle_local_bytes += bytes,
        Some(false) => task.metrics.shuffle_remote_bytes += bytes,
        None => {}
    });
    Some(())
}

impl<T: Data> BlockReader<T> {
    /// Adds records up to the limits of [`codec::decode_many`]. Returns false if the blocks ended first.
    pub fn read_many(&mut self, records: &mut Vec<T>, len: usize, heap_bytes: usize) -> bool {
        while records.len() < len && (records.is_empty() || live_bytes() <= heap_bytes) {
            if self.frames.start == self.frames.end && advance(&mut self.frames, &self.local).is_none() {
                return false;
            }
            let mut rest = self.frames.records();
            codec::decode_many(&mut rest, records, len, heap_bytes).unwrap_or_else(fail_fatally);
            self.frames.start = self.frames.end - rest.len();
        }
        true
    }
}

impl<T: Data> Iterator for BlockReader<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        if self.frames.start == self.frames.end {
            advance(&mut self.frames, &self.local)?;
        }
        let mut rest = self.frames.records();
        let record = codec::decode(&mut rest).unwrap_or_else(fail_fatally);
        self.frames.start = self.frames.end - rest.len();
        Some(record)
    }
}
