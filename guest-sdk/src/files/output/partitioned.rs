//! Writes rows into partition folders. It sees rows only as bytes, so it serves any format and any type of row.
//!
//! Each task gathers its encoded rows into chunks, by folder. A shuffle brings a folder's chunks to one task, which
//! writes one file at a time. So a folder gets few files, and memory does not grow with the number of folders.

use std::collections::{HashMap, VecDeque};

use itertools::Itertools;
use nmhost_protocol::ByteBuf;
use nmhost_protocol::abi::WriteSummary;
use serde::{Deserialize, Serialize};

use super::{PartFile, Save};
use crate::error::Result;
use crate::hash::{self, FastState};
use crate::spill::sort::{SortDirection, sort};
use crate::task::memory::MemoryBudget;
use crate::task::{self, fail_fatally, fail_on_item};
use crate::{Items, Rdd, driver};

/// The most folders that one task may have rows for.
const MAX_FOLDERS: usize = 100_000;
/// It is just under a power of two, so that the last row seldom makes the buffer double.
const CHUNK_BYTES: usize = 30 << 10;
const MAX_HELD_BYTES: usize = 64 << 20;
/// A task with this much for one folder sends it to a task of its own choice, so that a large folder is written in
/// parallel.
const OWN_FILE_BYTES: usize = 8 << 20;
/// How many tasks send their smaller shares of a folder to the same task. That bounds a file's size.
const TASKS_PER_FILE: u32 = 256;
const MAX_WRITERS: u32 = 4096;

/// Whole rows of one folder.
#[derive(Default, Serialize, Deserialize)]
pub struct Chunk {
    /// What a file of these rows starts with.
    pub header: ByteBuf,
    pub rows: ByteBuf,
    summary: WriteSummary,
    is_spread: bool,
}

/// The chunks of one file.
pub type Chunks<'c> = &'c mut dyn Iterator<Item = Chunk>;

/// One task's rows, by folder.
pub struct ChunkBuffers {
    by_key: HashMap<Box<[u8]>, usize, FastState>,
    folders: Vec<Folder>,
    pub header: Vec<u8>,
    /// See [`WriteSummary::typed_keys`].
    pub typed_keys: u32,
    held_bytes: usize,
    max_held_bytes: usize,
    ready: VecDeque<(String, Chunk)>,
}

struct Folder {
    path: String,
    open: Chunk,
    /// Full chunks, which wait until it is known whether the folder is spread.
    held: Vec<Chunk>,
    bytes: usize,
}

impl ChunkBuffers {
    fn new() -> Self {
        // Buffers double as they grow.
        let max_held_bytes = MemoryBudget::at_most(2 * MAX_HELD_BYTES).bytes() / 2;
        let (by_key, folders, header, ready) = Default::default();
        Self { by_key, folders, header, typed_keys: 0, held_bytes: 0, max_held_bytes, ready }
    }

    /// Finds the folder that was added with this key, which stands for a row's partition values.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<usize> {
        self.by_key.get(key).copied()
    }

    /// `path` ends with a slash.
    pub fn add_folder(&mut self, key: &[u8], path: String) -> usize {
        if self.folders.len() == MAX_FOLDERS {
            fail_on_item(format_args!(
                "the rows have more than {MAX_FOLDERS} partitions, such as {path:?}; partition by columns with fewer values"
            ))
        }
        self.folders.push(Folder { path, open: Chunk::default(), held: Vec::new(), bytes: 0 });
        *self.by_key.entry(key.into()).or_insert(self.folders.len() - 1)
    }

    /// Adds the row that `encode` appends to a buffer.
    #[inline]
    pub fn push(&mut self, folder: usize, digest: u64, encode: impl FnOnce(&mut Vec<u8>)) {
        let Folder { open, bytes, .. } = &mut self.folders[folder];
        let start = open.rows.len();
        encode(&mut open.rows);
        open.summary += WriteSummary { rows: 1, digest, typed_keys: 0 };
        *bytes = bytes.saturating_add(open.rows.len() - start);
        self.held_bytes += open.rows.len() - start;
        if open.rows.len() >= CHUNK_BYTES {
            self.close_chunk(folder);
        }
        if self.held_bytes > self.max_held_bytes {
            self.release_all();
        }
    }

    #[inline(never)]
    fn close_chunk(&mut self, index: usize) {
        let Folder { open, held, bytes, .. } = &mut self.folders[index];
        // A folder that has filled one chunk will likely fill another.
        held.push(std::mem::replace(
            open,
            Chunk { rows: ByteBuf::with_capacity(CHUNK_BYTES + 1024), ..Chunk::default() },
        ));
        if *bytes >= OWN_FILE_BYTES {
            self.release(index);
        }
    }

    fn release(&mut self, index: usize) {
        let Folder { path, held, bytes, .. } = &mut self.folders[index];
        for mut chunk in held.drain(..).filter(|chunk| chunk.summary.rows > 0) {
            self.held_bytes -= chunk.rows.len();
            chunk.header = self.header.clone().into();
            (chunk.summary.typed_keys, chunk.is_spread) = (self.typed_keys, *bytes >= OWN_FILE_BYTES);
            // The shuffle counts a chunk as one record.
            task::with(|task| task.metrics.shuffle_written_records += chunk.summary.rows - 1);
            self.ready.push_back((path.clone(), chunk));
        }
    }

    #[inline(never)]
    fn release_all(&mut self) {
        for index in 0..self.folders.len() {
            let Folder { open, held, .. } = &mut self.folders[index];
            held.push(std::mem::take(open));
            self.release(index);
        }
    }
}

impl Save {
    /// `new_encoder` gives each task a function that adds an item's rows. `write` makes a file of encoded rows.
    #[track_caller]
    pub fn partitioned<'a, T: 'a, E: FnMut(T, &mut ChunkBuffers) + 'a>(
        self,
        rdd: &Rdd<'a, T>,
        new_encoder: impl Fn() -> E + Send + Sync + 'a,
        write: impl Fn(Chunks, &mut PartFile) + Send + Sync + 'a,
    ) -> Result<()> {
        let chunks = rdd.narrow(self.operator, move |_, items| into_chunks(items, new_encoder()));
        let cores = driver::with(|driver| Ok(driver.defaults.parallelism.unwrap_or(driver.defaults.cores)))?;
        let writers = rdd.node.partitions.min(TASKS_PER_FILE).max(cores).clamp(1, MAX_WRITERS);
        let chunks = chunks.shuffle(self.operator, writers, None, move |partition| {
            move |(folder, chunk): &(String, Chunk)| {
                let step = if chunk.is_spread { partition } else { partition / TASKS_PER_FILE };
                ((hash::partition(folder, writers) + step) % writers) as usize
            }
        });
        let parts = self.parts;
        self.run(&chunks, move |partition, chunks, staged| {
            for (folder, chunks) in
                &sort(chunks, SortDirection::Ascending).chunk_by(|(folder, _)| folder.clone())
            {
                let (mut file, mut summary, mut header) =
                    (parts.create(&folder, partition, writers), WriteSummary::default(), None);
                let mut chunks = chunks.map(|(_, chunk)| chunk).inspect(|chunk| {
                    if *header.get_or_insert_with(|| chunk.header.clone()) != chunk.header {
                        fail_fatally(format_args!(
                            "the rows for {folder:?} differ in their fields; save JSON"
                        ))
                    }
                    summary += chunk.summary;
                    task::with(|task| task.metrics.shuffle_read_records += chunk.summary.rows - 1);
                });
                write(&mut chunks, &mut file);
                file.summary = summary;
                file.finish(staged);
            }
        })
    }
}

fn into_chunks<T>(
    mut items: Items<T>,
    mut encode: impl FnMut(T, &mut ChunkBuffers),
) -> impl Iterator<Item = (String, Chunk)> {
    let (mut buffers, mut has_ended) = (ChunkBuffers::new(), false);
    std::iter::from_fn(move || {
        while buffers.ready.is_empty() && !has_ended {
            match items.next() {
                Some(item) => encode(item, &mut buffers),
                None => {
                    has_ended = true;
                    buffers.release_all();
                }
            }
        }
        buffers.ready.pop_front()
    })
}
