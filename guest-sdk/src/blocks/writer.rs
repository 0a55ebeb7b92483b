//! Writes records to a block, in frames.

use nmhost_protocol::abi::{Block, CHUNK, Handle};
use serde::Serialize;

use super::FRAME_HEADER;
use crate::messages::Records;
use crate::task::{self, fail_fatally, fail_on, memory};
use crate::{codec, sys};

/// The largest target size of a frame. It is just under a power of two, so that the last record
/// seldom makes the buffer double.
const MAX_FRAME: usize = CHUNK - 4096;
const MIN_FRAME: usize = 200;

/// Writes one block. It makes no call to the host until a frame is full.
pub struct BlockWriter {
    handle: Option<Handle>,
    sections: Vec<Vec<u8>>,
    frame: usize,
    written: u64,
    longest_frame: usize,
}

impl BlockWriter {
    /// A result that is shorter travels in the task's report.
    pub const MAX_INLINE: usize = MAX_FRAME;

    pub fn new(sections: u32) -> Self {
        let frame = (memory::total() / 16 / sections.max(1) as usize).clamp(MIN_FRAME, MAX_FRAME);
        Self {
            handle: None,
            sections: vec![Vec::new(); sections as usize],
            frame,
            written: 0,
            longest_frame: 0,
        }
    }

    /// Writes a block of one section.
    pub fn write_all<T: Serialize>(records: impl Iterator<Item = T>) -> Block {
        let mut writer = Self::new(1);
        records.for_each(|record| writer.push(0, &record));
        writer.finish()
    }

    /// Writes the frames of one section to a staged file, which its owner finishes.
    pub fn write_file<T: Serialize>(file: Handle, records: impl Iterator<Item = T>) {
        let mut writer = Self { handle: Some(file), ..Self::new(1) };
        records.for_each(|record| writer.push(0, &record));
        writer.flush(0);
    }

    #[inline]
    pub fn push<T: Serialize>(&mut self, section: u32, record: &T) {
        let bytes = &mut self.sections[section as usize];
        if bytes.is_empty() {
            bytes.extend([0; FRAME_HEADER]);
        }
        codec::encode(record, bytes).unwrap_or_else(fail_fatally);
        if bytes.len() >= self.frame {
            self.flush(section);
        }
    }

    /// Writes bytes as a frame of their own, at once. Their section needs no buffer, so it may be any.
    pub fn write_frame(&mut self, section: u32, bytes: &[u8]) {
        let handle = self.handle();
        for piece in [&header(bytes.len()), bytes] {
            sys::write(handle, section, piece).unwrap_or_else(fail_on);
        }
    }

    /// A result of at most one frame, without a block.
    pub fn inline(frame: Option<&[u8]>) -> Records {
        let inline = frame.map(|frame| [&header(frame.len()), frame].concat()).unwrap_or_default();
        Records { count: 0, inline: inline.into(), block: None }
    }

    /// How many bytes have been sent to the host.
    #[inline]
    pub fn written(&self) -> u64 {
        self.written
    }

    /// The length of the longest frame sent to the host so far. No record in those frames is longer.
    pub fn longest_frame(&self) -> usize {
        self.longest_frame
    }

    pub fn finish(mut self) -> Block {
        (0..self.sections.len() as u32).for_each(|section| self.flush(section));
        sys::finish_block(self.handle()).unwrap_or_else(fail_on)
    }

    /// Finishes a writer of one section, without a block if its records fit in one frame.
    pub fn finish_records(mut self, count: u64) -> Records {
        match self.handle {
            None => Records { count, inline: self.sections.swap_remove(0).into(), block: None },
            Some(_) => Records { count, inline: Default::default(), block: Some(self.finish()) },
        }
    }

    fn handle(&mut self) -> Handle {
        *self.handle.get_or_insert_with(|| sys::create_block().unwrap_or_else(fail_on))
    }

    #[inline(never)]
    fn flush(&mut self, section: u32) {
        let Some(length) = self.sections[section as usize].len().checked_sub(FRAME_HEADER) else { return };
        let handle = self.handle();
        let bytes = &mut self.sections[section as usize];
        bytes[..FRAME_HEADER].copy_from_slice(&header(length));
        sys::write(handle, section, bytes).unwrap_or_else(fail_on);
        self.written += bytes.len() as u64;
        self.longest_frame = self.longest_frame.max(length);
        bytes.clear();
        bytes.shrink_to(4 * self.frame);
    }
}

fn header(length: usize) -> [u8; FRAME_HEADER] {
    let partition = task::with(|task| task.description.partition);
    (u64::from(partition) << 32 | length as u64).to_le_bytes()
}
