use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, IoSliceMut, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nmhost_protocol::abi::CHUNK;
use parking_lot::Mutex;
use rustix::io::{ReadWriteFlags, preadv2};

use crate::failure::Failure;
use crate::files::Scratch;
use crate::limits::{Passed, Quota, Share};

/// The least that a block and a chunk cost, which bounds the node's files and its index of them.
const BLOCK_COST: u64 = 16 << 10;
const CHUNK_COST: usize = 4 << 10;

pub struct BlockStore {
    dir: Arc<Scratch>,
    quota: Arc<Quota>,
    /// Starts at random, so that a block of a node's earlier life is missing, never another.
    next: AtomicU64,
    blocks: Mutex<HashMap<u64, Arc<Stored>>>,
}

#[derive(Clone, Copy)]
pub(super) struct Chunk {
    pub section: u32,
    pub len: u32,
    pub checksum: u32,
    offset: u64,
}

struct Stored {
    /// `None` until something is written.
    path: Option<PathBuf>,
    chunks: Vec<Chunk>,
    cost: Share,
}

pub struct BlockWriter {
    pub number: u64,
    store: Arc<BlockStore>,
    block: Stored,
    file: Option<File>,
    bytes: u64,
    broken: bool,
}

/// What is left to read of one section of a block.
pub(super) struct Section {
    block: Arc<Stored>,
    left: std::ops::Range<usize>,
    file: Option<File>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wait {
    ForDisk,
    /// The read fails unless the page cache has it all, and the file system can tell.
    Never,
}

impl BlockStore {
    pub fn new(dir: Arc<Scratch>, quota: Arc<Quota>) -> Arc<Self> {
        let next = AtomicU64::new(u64::from(rand::random::<u32>()));
        Arc::new(Self { dir, quota, next, blocks: Mutex::default() })
    }

    pub fn create(self: &Arc<Self>) -> Result<BlockWriter, Passed> {
        let block = Stored { path: None, chunks: Vec::new(), cost: self.quota.take(BLOCK_COST)? };
        let number = self.next.fetch_add(1, Relaxed);
        Ok(BlockWriter { number, store: self.clone(), block, file: None, bytes: 0, broken: false })
    }

    pub fn remove(&self, numbers: impl IntoIterator<Item = u64>) {
        for number in numbers {
            let removed = self.blocks.lock().remove(&number);
            // The file goes after the lock is free.
            drop(removed);
        }
    }

    /// All its sections, in order.
    pub(super) fn whole(&self, number: u64) -> Option<Section> {
        let block = self.blocks.lock().get(&number)?.clone();
        Some(Section { left: 0..block.chunks.len(), block, file: None })
    }

    pub(super) fn section(&self, number: u64, section: u32) -> Option<Section> {
        let block = self.blocks.lock().get(&number)?.clone();
        let start = block.chunks.partition_point(|chunk| chunk.section < section);
        let end = block.chunks.partition_point(|chunk| chunk.section <= section);
        Some(Section { block, left: start..end, file: None })
    }
}

impl BlockWriter {
    pub fn write(&mut self, section: u32, bytes: &[u8]) -> Result<(), Failure> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.block.cost.grow(bytes.len().max(CHUNK_COST) as u64)?;
        if let Err(error) = self.append(bytes) {
            self.broken = true;
            return Err(Failure::io(format!("the node cannot write a block in its state folder: {error}")));
        }
        for piece in bytes.chunks(CHUNK) {
            let (len, checksum) = (piece.len() as u32, crc32fast::hash(piece));
            self.block.chunks.push(Chunk { section, len, checksum, offset: self.bytes });
            self.bytes += u64::from(len);
        }
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                let path = self.store.dir.created()?.join(format!("block-{}", self.number));
                self.file.insert(File::create_new(self.block.path.insert(path))?)
            }
        };
        file.write_all(bytes)
    }

    /// Makes the block readable, and gives its size and checksum.
    pub fn finish(mut self) -> Result<(u64, u32), Failure> {
        if self.broken {
            return Err(Failure::io("a block cannot be finished after a write to it has failed"));
        }
        self.block.chunks.sort_by_key(|chunk| chunk.section);
        self.block.chunks.shrink_to_fit();
        let mut whole = crc32fast::Hasher::new();
        for chunk in &self.block.chunks {
            whole.update([chunk.section, chunk.len, chunk.checksum].map(u32::to_le_bytes).as_flattened());
        }
        self.store.blocks.lock().insert(self.number, Arc::new(self.block));
        Ok((self.bytes, whole.finalize()))
    }
}

impl Section {
    pub fn peek(&self) -> Option<Chunk> {
        self.block.chunks[self.left.clone()].first().copied()
    }

    /// Reads the next chunk, which `into` must fit exactly, and does not check it. One that fails stays next.
    pub fn read(&mut self, into: &mut [u8], wait: Wait) -> io::Result<()> {
        let (Some(Chunk { offset, .. }), Some(path)) = (self.peek(), &self.block.path) else { return Ok(()) };
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(File::open(path)?),
        };
        if wait == Wait::ForDisk {
            file.read_exact_at(into, offset)?;
        } else if preadv2(file, &mut [IoSliceMut::new(into)], offset, ReadWriteFlags::NOWAIT)? < into.len() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.left.start += 1;
        Ok(())
    }
}

impl Drop for Stored {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            // What stays goes with the attempt's folder.
            let _ = fs::remove_file(path);
        }
    }
}
