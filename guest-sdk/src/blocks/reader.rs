use std::marker::PhantomData;

use nmhost_protocol::abi::{BlockId, CHUNK, ErrorKind, FileInfo, Handle, HostError};

use super::HEADER;
use crate::task::{self, fail_for_good, fail_on};
use crate::{Data, codec, sys};

/// The frames of one section of some blocks.
pub struct Frames {
    reader: sys::Reader,
    buffer: Vec<u8>,
    /// What is unread of the current frame.
    start: usize,
    end: usize,
}

impl Frames {
    /// What one takes, unless it meets a longer record.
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

    /// Moves to the next frame, and gives the partition that wrote it.
    pub fn advance(&mut self) -> Result<Option<u32>, HostError> {
        self.start = self.end;
        if !self.fill(HEADER)? && self.buffer.len() == self.start {
            return Ok(None);
        }
        let word =
            |at: usize| self.buffer.get(self.start + at..)?.first_chunk().copied().map(u32::from_le_bytes);
        match word(0).zip(word(4)) {
            Some((length, writer)) if self.fill(HEADER + length as usize)? => {
                self.start += HEADER;
                self.end = self.start + length as usize;
                Ok(Some(writer))
            }
            _ => Err(HostError::new(ErrorKind::Io, "a block ends in the middle of a frame")),
        }
    }

    /// Reads until `bytes` are unread, and says whether there were so many.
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

/// The records of one section of some blocks, for a task.
pub struct Reader<T> {
    frames: Frames,
    /// For a shuffle, whether each map's block is on this node.
    local: Vec<bool>,
    records: PhantomData<fn() -> T>,
}

impl<T> Reader<T> {
    pub fn open(blocks: Vec<BlockId>, section: u32) -> Self {
        let frames = Frames::open(blocks, section).unwrap_or_else(fail_on);
        Self { frames, local: Vec::new(), records: PhantomData }
    }

    /// Reads a file that holds frames.
    pub fn open_file(file: FileInfo) -> Self {
        let frames = Frames::new(sys::open_file(file, 0).unwrap_or_else(fail_on));
        Self { frames, local: Vec::new(), records: PhantomData }
    }

    /// Also counts the bytes that are fetched.
    pub fn open_shuffle(blocks: Vec<BlockId>, section: u32) -> Self {
        let local = task::with(|task| blocks.iter().map(|block| block.0 == task.properties.node).collect());
        Self { local, ..Self::open(blocks, section) }
    }
}

#[inline(never)]
fn advance(frames: &mut Frames, local: &[bool]) -> Option<()> {
    let writer = frames.advance().unwrap_or_else(fail_on)?;
    let bytes = (HEADER + frames.records().len()) as u64;
    task::with(|task| match local.get(writer as usize) {
        Some(true) => task.metrics.shuffle_local_bytes += bytes,
        Some(false) => task.metrics.shuffle_remote_bytes += bytes,
        None => {}
    });
    Some(())
}

impl<T: Data> Iterator for Reader<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        if self.frames.start == self.frames.end {
            advance(&mut self.frames, &self.local)?;
        }
        let mut rest = self.frames.records();
        let record = codec::decode(&mut rest).unwrap_or_else(fail_for_good);
        self.frames.start = self.frames.end - rest.len();
        Some(record)
    }
}
