use nmhost_protocol::abi::{Block, CHUNK, Handle};
use serde::Serialize;

use super::HEADER;
use crate::messages::Records;
use crate::task::{self, fail_for_good, fail_on, memory};
use crate::{codec, sys};

/// Short of a power of two, so that a buffer seldom doubles for its last record.
const MAX_FRAME: usize = CHUNK - 4096;
const MIN_FRAME: usize = 200;

/// Writes one block. The host is not troubled until a frame is full.
pub struct Writer {
    handle: Option<Handle>,
    sections: Vec<Vec<u8>>,
    frame: usize,
    written: u64,
    longest_frame: usize,
}

impl Writer {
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
            bytes.extend([0; HEADER]);
        }
        codec::encode(record, bytes).unwrap_or_else(fail_for_good);
        if bytes.len() >= self.frame {
            self.flush(section);
        }
    }

    /// The bytes that the host has been given.
    #[inline]
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Of those that the host has been given. No record is longer.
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
        let Some(length) = self.sections[section as usize].len().checked_sub(HEADER) else { return };
        let handle = self.handle();
        let bytes = &mut self.sections[section as usize];
        bytes[..4].copy_from_slice(&(length as u32).to_le_bytes());
        bytes[4..HEADER].copy_from_slice(&task::with(|task| task.order.partition).to_le_bytes());
        sys::write(handle, section, bytes).unwrap_or_else(fail_on);
        self.written += bytes.len() as u64;
        self.longest_frame = self.longest_frame.max(length);
        bytes.clear();
        bytes.shrink_to(4 * self.frame);
    }
}
