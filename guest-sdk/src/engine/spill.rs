//! A task's temporary bytes, in a block.

use nmhost_protocol::abi::{Block, Handle};

use crate::sys;
use crate::task::{self, fail_on};

pub struct SpillWriter(Handle);

/// Dropping it frees the block.
pub struct SpillFile(Block);

pub struct SpillReader(sys::Reader);

impl SpillWriter {
    pub fn create() -> Self {
        Self(sys::create_block().unwrap_or_else(fail_on))
    }

    pub fn write(&mut self, bytes: &[u8]) {
        sys::write(self.0, 0, bytes).unwrap_or_else(fail_on)
    }

    pub fn finish(self) -> SpillFile {
        let block = sys::finish_block(self.0).unwrap_or_else(fail_on);
        task::with(|task| task.metrics.spilled_bytes += block.bytes);
        SpillFile(block)
    }
}

impl SpillFile {
    pub fn bytes(&self) -> u64 {
        self.0.bytes
    }

    pub fn open(&self) -> SpillReader {
        SpillReader(sys::Reader(sys::open_blocks(vec![self.0.id.clone()], 0).unwrap_or_else(fail_on)))
    }
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        // A failure is harmless: the block is freed when the application ends.
        let _ = sys::drop_blocks(vec![self.0.id.clone()]);
    }
}

impl Iterator for SpillReader {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        let mut chunk = Vec::new();
        (sys::read(self.0.0, &mut chunk).unwrap_or_else(fail_on) > 0).then_some(chunk)
    }
}
