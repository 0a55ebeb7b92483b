//! Small blocks, cut from slabs that each hold one size. A slab that empties becomes a free chunk again,
//! so memory that held a million strings can hold one buffer next.

use super::chunks::{Chunks, HEADER};
use super::memory::{Address, List, Memory};

/// Sizes are multiples of this, up to [`LARGEST`].
pub const STEP: u32 = 8;
pub const LARGEST: u32 = 512;
/// A slab's span and alignment, so that a block's address gives its slab's.
pub const SLAB: u32 = 16 << 10;

/// After a slab's links: its first free block, and how many bytes all of them hold.
const FIRST_FREE: u32 = 8;
const FREE_BYTES: u32 = 12;
/// Where its blocks start. One whose size is a multiple of this is aligned to it.
pub const BLOCKS: u32 = 16;
const ROOM: u32 = SLAB - HEADER - BLOCKS;

pub struct Slabs([Class; (LARGEST / STEP) as usize]);

#[derive(Clone, Copy)]
struct Class {
    /// The free blocks of the current slab, each holding the next one's address. The slab itself counts
    /// them as in use, so that the quick paths need not touch it.
    ready: Address,
    current: Address,
    /// The other slabs that have a free block.
    partial: List,
}

fn slab_of(block: Address) -> Address {
    block & !(SLAB - 1)
}

impl Slabs {
    pub const EMPTY: Self = Self([Class { ready: 0, current: 0, partial: List::EMPTY }; _]);

    #[inline]
    fn class(&mut self, size: u32) -> &mut Class {
        // The remainder changes nothing, and saves a bounds check.
        &mut self.0[((size - 1) % LARGEST / STEP) as usize]
    }

    /// Takes a block of the current slab.
    #[inline]
    pub fn take(&mut self, memory: &impl Memory, size: u32) -> Option<Address> {
        let class = self.class(size);
        let block = class.ready;
        if block == 0 {
            return None;
        }
        class.ready = memory.read(block);
        Some(block)
    }

    #[inline]
    pub fn free(&mut self, memory: &mut impl Memory, chunks: &mut Chunks, block: Address, size: u32) {
        let class = self.class(size);
        if slab_of(block) == class.current {
            memory.write(block, class.ready);
            class.ready = block;
        } else {
            class.return_to_slab(memory, chunks, block, size);
        }
    }

    /// Replaces the current slab, which is full, with one that is not.
    pub fn reopen(&mut self, memory: &mut impl Memory, size: u32) -> bool {
        let class = self.class(size);
        let slab = class.partial.first;
        if slab != 0 {
            class.partial.remove(memory, slab);
            class.make_current(memory, slab, memory.read(slab + FIRST_FREE));
        }
        slab != 0
    }

    /// Replaces the current slab, which is full, with a new chunk.
    pub fn open(&mut self, memory: &mut impl Memory, slab: Address, size: u32) {
        let last = slab + BLOCKS + (ROOM / size - 1) * size;
        let mut block = slab + BLOCKS;
        while block < last {
            memory.write(block, block + size);
            block += size;
        }
        memory.write(last, 0);
        self.class(size).make_current(memory, slab, slab + BLOCKS);
    }

    /// Lets go of the current slabs, which may be empty and yet keep free chunks apart.
    pub fn close_all(&mut self, memory: &mut impl Memory, chunks: &mut Chunks) {
        for size in (STEP..=LARGEST).step_by(STEP as usize) {
            self.class(size).current = 0;
            while let Some(block) = self.take(memory, size) {
                self.free(memory, chunks, block, size);
            }
        }
    }
}

impl Class {
    fn make_current(&mut self, memory: &mut impl Memory, slab: Address, ready: Address) {
        (self.current, self.ready) = (slab, ready);
        memory.write(slab + FIRST_FREE, 0);
        memory.write(slab + FREE_BYTES, 0);
    }

    #[inline(never)]
    fn return_to_slab(&mut self, memory: &mut impl Memory, chunks: &mut Chunks, block: Address, size: u32) {
        let slab = slab_of(block);
        let free_bytes = memory.read(slab + FREE_BYTES) + size;
        memory.write(slab + FREE_BYTES, free_bytes);
        memory.write(block, memory.read(slab + FIRST_FREE));
        memory.write(slab + FIRST_FREE, block);
        if free_bytes == size {
            self.partial.push(memory, slab);
        } else if free_bytes > ROOM - size {
            self.partial.remove(memory, slab);
            chunks.free(memory, slab);
        }
    }
}
