//! An attempt's blocks on this node, and the index of each one's sections.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use nmhost_common::call_error::CallError;
use nmhost_common::files::ScratchDir;
use nmhost_common::limits::{LimitExceeded, Quota, QuotaPermit};
use nmhost_protocol::abi::CHUNK;
use parking_lot::RwLock;

use super::content::{Content, ContentWriter, ReadMode};

/// The least quota that a block and a chunk are charged. This bounds the node's file count and the size of its index.
const BLOCK_COST: u64 = 16 << 10;
const CHUNK_COST: usize = 4 << 10;

pub struct BlockStore {
    dir: Arc<ScratchDir>,
    quota: Arc<Quota>,
    /// The next block number. It starts at random, so that an id from before a node restart finds no block, rather than
    /// the wrong one.
    next: AtomicU64,
    blocks: RwLock<foldhash::HashMap<u64, Arc<StoredBlock>>>,
}

#[derive(Clone, Copy)]
pub(super) struct Chunk {
    pub section: u32,
    pub len: u32,
    pub checksum: u32,
    offset: u64,
}

struct StoredBlock {
    content: Content,
    /// Sorted by section.
    chunks: Box<[Chunk]>,
    /// For each value of `section >> shift`, and one more, the first chunk that has that value or a higher one. Unless
    /// the block is very sparse the shift is 0, and an empty section is known without a look at any chunk.
    starts: Box<[u32]>,
    shift: u32,
    _cost: QuotaPermit,
}

pub struct BlockWriter {
    pub number: u64,
    store: Arc<BlockStore>,
    content: ContentWriter,
    chunks: Vec<Chunk>,
    cost: QuotaPermit,
    bytes: u64,
    broken: bool,
}

/// What is left to read of one section of a block.
pub(super) struct Section {
    block: Arc<StoredBlock>,
    left: Range<usize>,
    file: Option<File>,
}

impl BlockStore {
    pub fn new(dir: Arc<ScratchDir>, quota: Arc<Quota>) -> Arc<Self> {
        let next = AtomicU64::new(u64::from(rand::random::<u32>()));
        Arc::new(Self { dir, quota, next, blocks: RwLock::default() })
    }

    pub fn create(self: &Arc<Self>) -> Result<BlockWriter, LimitExceeded> {
        let (cost, number) = (self.quota.take(BLOCK_COST)?, self.next.fetch_add(1, Relaxed));
        let (content, chunks) = Default::default();
        Ok(BlockWriter { number, store: self.clone(), content, chunks, cost, bytes: 0, broken: false })
    }

    pub fn remove(&self, numbers: impl IntoIterator<Item = u64>) {
        for number in numbers {
            let removed = self.blocks.write().remove(&number);
            // Delete the files only after the lock is released.
            drop(removed);
        }
    }

    /// Returns all of a block's sections, in order.
    pub(super) fn whole(&self, number: u64) -> Option<Section> {
        let block = self.blocks.read().get(&number)?.clone();
        Some(Section { left: 0..block.chunks.len(), block, file: None })
    }

    pub(super) fn section(&self, number: u64, section: u32) -> Option<Section> {
        let block = self.blocks.read().get(&number)?.clone();
        Some(Section { left: block.chunks_of(section), block, file: None })
    }

    /// How many of these blocks, from the first on, are here and have nothing in the section.
    pub(super) fn count_empty(&self, numbers: impl Iterator<Item = u64>, section: u32) -> usize {
        let blocks = self.blocks.read();
        numbers
            .take_while(|number| blocks.get(number).is_some_and(|it| it.chunks_of(section).is_empty()))
            .count()
    }

    fn path_of(&self, number: u64) -> io::Result<PathBuf> {
        Ok(self.dir.created()?.join(format!("block-{number}")))
    }
}

impl StoredBlock {
    fn new(content: Content, chunks: Box<[Chunk]>, cost: QuotaPermit) -> Self {
        let last = chunks.last().map_or(0, |chunk| u64::from(chunk.section));
        let shift = (0..32).find(|shift| last >> shift <= 16 * chunks.len() as u64).unwrap_or(31);
        let mut starts = Vec::with_capacity((last >> shift) as usize + 2);
        for (index, chunk) in (0..).zip(&chunks) {
            starts.resize((chunk.section >> shift) as usize + 1, index);
        }
        starts.push(chunks.len() as u32);
        Self { content, chunks, starts: starts.into(), shift, _cost: cost }
    }

    fn chunks_of(&self, section: u32) -> Range<usize> {
        let Some(&[start, end, ..]) = self.starts.get((section >> self.shift) as usize..) else {
            return 0..0;
        };
        let (start, end) = (start as usize, end as usize);
        if self.shift == 0 {
            return start..end;
        }
        let near = &self.chunks[start..end];
        start + near.partition_point(|chunk| chunk.section < section)
            ..start + near.partition_point(|chunk| chunk.section <= section)
    }
}

fn unwritable(error: io::Error) -> CallError {
    CallError::io(format!("the node cannot write a block in its state folder: {error}"))
}

impl BlockWriter {
    pub fn write(&mut self, section: u32, bytes: &[u8]) -> Result<(), CallError> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.cost.grow(bytes.len().max(CHUNK_COST) as u64)?;
        let written = self.content.write(bytes, || self.store.path_of(self.number));
        written.inspect_err(|_| self.broken = true).map_err(unwritable)?;
        for piece in bytes.chunks(CHUNK) {
            let (len, checksum) = (piece.len() as u32, crc32fast::hash(piece));
            self.chunks.push(Chunk { section, len, checksum, offset: self.bytes });
            self.bytes += u64::from(len);
        }
        Ok(())
    }

    /// Makes the block readable, and returns its size and checksum.
    pub fn finish(self) -> Result<(u64, u32), CallError> {
        let Self { number, store, content, mut chunks, cost, bytes, broken } = self;
        if broken {
            return Err(CallError::io("a block cannot be finished after a write to it has failed"));
        }
        let content = content.finish(chunks.len(), || store.path_of(number)).map_err(unwritable)?;
        chunks.sort_by_key(|chunk| chunk.section);
        let index =
            Vec::from_iter(chunks.iter().map(|it| [it.section, it.len, it.checksum].map(u32::to_le_bytes)));
        let block = Arc::new(StoredBlock::new(content, chunks.into(), cost));
        store.blocks.write().insert(number, block);
        Ok((bytes, crc32fast::hash(index.as_flattened().as_flattened())))
    }
}

impl Section {
    pub fn peek(&self) -> Option<Chunk> {
        self.block.chunks[self.left.clone()].first().copied()
    }

    /// Reads the next chunk without verifying its checksum. `into` must have exactly the chunk's size. After a failure,
    /// the same chunk is still next.
    pub fn read(&mut self, into: &mut [u8], wait: ReadMode) -> io::Result<()> {
        let Some(Chunk { offset, .. }) = self.peek() else { return Ok(()) };
        self.block.content.read(offset, into, &mut self.file, wait)?;
        self.left.start += 1;
        Ok(())
    }
}

#[test]
fn each_section_reads_back_as_written_whatever_the_sizes_and_the_spread() {
    use nmhost_common::limits::{Limit, Limits};
    use rand::{RngExt, SeedableRng};

    let parent = tempfile::tempdir().unwrap();
    let dir = Arc::new(ScratchDir::new(parent.path().join("blocks")));
    let store = BlockStore::new(dir, Quota::new(&Limits::of_node(&[]), Limit::Blocks));
    for seed in 0..300 {
        let random = &mut rand::rngs::StdRng::seed_from_u64(seed);
        let [writes, longest, last] = [9, 15, 32].map(|bits| (1u64 << random.random_range(0..=bits)) - 1);
        let (Ok(mut writer), mut expected) = (store.create(), std::collections::BTreeMap::new()) else {
            panic!()
        };
        for _ in 0..writes {
            let section = random.random_range(0..=last) as u32;
            let bytes = vec![random.random::<u8>(); random.random_range(0..=longest) as usize];
            assert!(writer.write(section, &bytes).is_ok());
            expected.entry(section).or_insert_with(Vec::new).extend(bytes);
        }
        let number = writer.number;
        assert!(writer.finish().is_ok());
        for section in
            expected.keys().chain(&[0]).flat_map(|it| [it.wrapping_sub(1), *it, it.wrapping_add(1)])
        {
            let (mut reader, mut read) = (store.section(number, section).unwrap(), Vec::new());
            while let Some(chunk) = reader.peek() {
                let mut piece = vec![0; chunk.len as usize];
                reader.read(&mut piece, ReadMode::ForDisk).unwrap();
                read.extend(piece);
            }
            assert!(read == expected.get(&section).cloned().unwrap_or_default(), "seed {seed}, {section}");
            assert_eq!(
                store.count_empty([number, number + 1].into_iter(), section),
                usize::from(read.is_empty())
            );
        }
        store.remove([number]);
    }
    assert_eq!(parent.path().join("blocks").read_dir().unwrap().count(), 0);
}
