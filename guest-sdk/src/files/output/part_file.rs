//! One part file, as a task writes it.

use std::hash::BuildHasher;

use nmhost_protocol::abi::{Handle, WriteSummary};

use super::MakeEncoder;
use crate::files::compression::{Compression, Encoder};
use crate::hash::FastState;
use crate::messages::StagedFiles;
use crate::sys;
use crate::task::{self, fail_fatally, fail_on};

/// The size at which buffered output is written. It is just under a power of two, so that the last record seldom makes
/// the buffer double.
pub const BUFFER: usize = 255 << 10;

/// How the part files of one save are named and written.
#[derive(Clone, Copy)]
pub struct PartOptions {
    pub extension: &'static str,
    pub compression: Option<(Compression, MakeEncoder)>,
    /// See [`WriteSummary::digest`].
    pub needs_digest: bool,
}

pub struct PartFile {
    pub handle: Handle,
    name: String,
    encoder: Option<Encoder>,
    needs_digest: bool,
    pub summary: WriteSummary,
    bytes: u64,
}

impl PartOptions {
    /// Creates the file of one of a stage's tasks. `folder` is empty, or ends with a slash.
    pub fn create(self, folder: &str, partition: u32, partitions: u32) -> PartFile {
        let Self { extension, compression, needs_digest } = self;
        // Pad all numbers to the same width, so that the file names sort in partition order.
        let digits = partitions.saturating_sub(1).to_string().len().max(5);
        let codec_extension = compression.map_or("", |(compression, _)| compression.extension());
        let name = format!("{folder}part-{partition:0digits$}{extension}{codec_extension}");
        let output = task::with(|task| task.description.output.clone()).expect("its job has an output");
        let handle = sys::stage(output, name.clone()).unwrap_or_else(fail_on);
        let encoder = compression.map(|(compression, make)| make(compression));
        PartFile { handle, name, encoder, needs_digest, summary: WriteSummary::default(), bytes: 0 }
    }
}

impl PartFile {
    pub fn write(&mut self, bytes: &[u8]) {
        match &mut self.encoder {
            Some(encoder) => {
                let compressed = encoder(Some(bytes)).unwrap_or_else(fail_fatally);
                self.store(&compressed)
            }
            None => self.store(bytes),
        }
    }

    /// Writes what `append` adds to a buffer for each item, which is one row.
    pub fn write_each<T>(&mut self, items: impl Iterator<Item = T>, mut append: impl FnMut(T, &mut Vec<u8>)) {
        let mut bytes = Vec::new();
        items.for_each(|item| {
            let start = bytes.len();
            append(item, &mut bytes);
            self.count_row(|| FastState.hash_one(&bytes[start..]));
            if bytes.len() >= BUFFER {
                self.write(&bytes);
                bytes.clear();
            }
        });
        self.write(&bytes);
    }

    #[inline]
    pub fn count_row(&mut self, digest: impl FnOnce() -> u64) {
        self.summary.rows += 1;
        if self.needs_digest {
            self.summary.digest = self.summary.digest.wrapping_add(digest());
        }
    }

    pub fn finish(mut self, into: &mut StagedFiles) {
        if let Some(mut encoder) = self.encoder.take() {
            self.store(&encoder(None).unwrap_or_else(fail_fatally));
        }
        into.files.push((self.name, sys::finish_staged(self.handle).unwrap_or_else(fail_on)));
        into.summary += self.summary;
        into.bytes += self.bytes;
        task::with(|task| {
            task.metrics.output_bytes += self.bytes;
            task.metrics.output_records += self.summary.rows;
        });
    }

    fn store(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            sys::write(self.handle, 0, bytes).unwrap_or_else(fail_on);
            self.bytes += bytes.len() as u64;
        }
    }
}
