//! Blocks of any size, which merge with their free neighbours.
//!
//! A chunk is known by the address of its contents. The two words before that are its header, and its
//! span runs from there to the next header. Above the last chunk lies the top, which has no header and
//! is not touched until it is needed. No two free chunks are neighbours, and none borders the top.

use super::memory::{Address, List, Memory, PAGE};

pub const HEADER: u32 = 8;
const GRAIN: u32 = 16;
/// The header's words, counted back from the chunk: the span of the chunk below if that is free, else 0,
/// and the chunk's own span.
const FREE_BELOW: u32 = 8;
const SPAN: u32 = 4;
/// Set in the span's word.
const FREE: u32 = 1;

/// How many chunks of a bin are tried before the next bin.
const TRIES: usize = 8;
/// Growing is a call to the host, but all that is grown is charged. So it goes in steps between these.
const LEAST_GROWTH: u32 = 256 << 10;
const MOST_GROWTH: u32 = 2 << 20;
const HUGE_PAGE: u32 = 2 << 20;

pub struct Chunks {
    /// Free chunks, in two bins to each power of two.
    bins: [List; 64],
    occupied_bins: u64,
    /// Where the next chunk cut from the top would be.
    top: Address,
    end: Address,
    untouched: Address,
    grown: u32,
    /// Whether to grow to the end of a huge page. One that is touched before it is whole stays small pages.
    pub huge: bool,
}

/// No size is above `i32::MAX`, as in every layout on wasm32.
pub fn span_for(size: u32) -> u32 {
    (size + HEADER).next_multiple_of(GRAIN)
}

fn bin_of(span: u32) -> u32 {
    2 * span.ilog2() + (span >> (span.ilog2() - 1) & 1)
}

fn gap_to_align(at: Address, align: u32) -> u32 {
    at.wrapping_neg() & (align - 1)
}

impl Chunks {
    pub const EMPTY: Self = Self {
        bins: [List::EMPTY; 64],
        occupied_bins: 0,
        top: 0,
        end: 0,
        untouched: 0,
        grown: 0,
        huge: false,
    };

    /// From here up, the memory is still zero.
    pub fn untouched(&self) -> Address {
        self.untouched
    }

    /// Takes a chunk from the memory at hand.
    pub fn take(&mut self, memory: &mut impl Memory, span: u32, align: u32) -> Option<Address> {
        let (start, limit) = self.take_from_bins(memory, span, align).or_else(|| {
            let start = self.top;
            let needed = gap_to_align(start, align).checked_add(span).filter(|n| *n <= self.end - start)?;
            self.raise_top(start + needed);
            Some((start, self.top))
        })?;
        let chunk = start + gap_to_align(start, align);
        self.occupy(memory, chunk, span, limit);
        memory.write(chunk - FREE_BELOW, 0);
        if chunk > start {
            self.vacate(memory, start, chunk);
        }
        Some(chunk)
    }

    pub fn free(&mut self, memory: &mut impl Memory, chunk: Address) {
        let limit = self.absorb_above(memory, chunk);
        let start = self.absorb_below(memory, chunk);
        self.vacate(memory, start, limit);
    }

    /// Resizes a chunk over its free neighbours, if they have the room. It moves, with its first `keep`
    /// bytes, only if it needs the one below.
    pub fn resize(
        &mut self,
        memory: &mut impl Memory,
        chunk: Address,
        span: u32,
        align: u32,
        keep: u32,
    ) -> Option<Address> {
        let above = chunk + memory.read(chunk - SPAN);
        let room = if above == self.top { self.end } else { above + self.free_span(memory, above) } - chunk;
        let below = Some(memory.read(chunk - FREE_BELOW)).filter(|below| below % align == 0).unwrap_or(0);
        let start = if span <= room { chunk } else { chunk - below };
        if span > room + below {
            // If the C library has grown the memory since, new pages would not join ours.
            let is_last = above == self.top && self.end / PAGE == memory.pages();
            if !is_last || !self.grow(memory, span - room - below) {
                return None;
            }
        }
        let mut limit = self.absorb_above(memory, chunk);
        if start < chunk {
            self.absorb_below(memory, chunk);
            memory.copy(chunk, start, keep);
        }
        if start + span > limit {
            limit = start + span;
            self.raise_top(limit);
        }
        self.occupy(memory, start, span, limit);
        Some(start)
    }

    /// Grows the memory, so that a [`take`](Self::take) that has failed will succeed.
    pub fn grow_for(&mut self, memory: &mut impl Memory, span: u32, align: u32) -> bool {
        let Some(needed) = span.checked_add(align - 1) else { return false };
        if self.end / PAGE == memory.pages() {
            self.grow(memory, needed - (self.end - self.top))
        } else {
            self.grow(memory, needed.saturating_add(GRAIN))
        }
    }

    fn grow(&mut self, memory: &mut impl Memory, bytes: u32) -> bool {
        let least = bytes.div_ceil(PAGE);
        let ample = least.max((self.grown / 8).clamp(LEAST_GROWTH, MOST_GROWTH) / PAGE);
        let round = (memory.pages() + ample).next_multiple_of(if self.huge { HUGE_PAGE / PAGE } else { 1 });
        let grown = [round - memory.pages(), ample, least].into_iter().find_map(|pages| {
            // The last page stays unused, so that the end has an address.
            (memory.pages() + pages <= u32::MAX / PAGE).then(|| memory.grow(pages))?.zip(Some(pages))
        });
        grown.map(|(before, pages)| self.add(memory, before * PAGE, (before + pages) * PAGE)).is_some()
    }

    /// Adds zeroed memory, which lies above all that was added before.
    pub fn add(&mut self, memory: &mut impl Memory, start: Address, end: Address) {
        if start != self.end {
            let (old_top, old_end) = (self.top, self.end);
            self.raise_top(start + GRAIN);
            if old_end != 0 {
                // An empty chunk that is never freed keeps merges out of the gap.
                memory.write(old_end - SPAN, 0);
                memory.write(old_end - FREE_BELOW, 0);
            }
            if old_top < old_end {
                self.vacate(memory, old_top, old_end);
            }
        }
        self.end = end;
        self.grown += end - start;
    }

    fn raise_top(&mut self, top: Address) {
        self.top = top;
        self.untouched = self.untouched.max(top);
    }

    /// Gives the bounds of a free chunk that has the room.
    fn take_from_bins(
        &mut self,
        memory: &mut impl Memory,
        span: u32,
        align: u32,
    ) -> Option<(Address, Address)> {
        let mut bins = self.occupied_bins & u64::MAX << bin_of(span);
        while bins != 0 {
            let mut chunk = self.bins[bins.trailing_zeros() as usize].first;
            for _ in 0..TRIES {
                let room = self.free_span(memory, chunk);
                if room.saturating_sub(gap_to_align(chunk, align)) >= span {
                    self.unlist(memory, chunk, room);
                    return Some((chunk, chunk + room));
                }
                chunk = List::after(memory, chunk);
                if chunk == 0 {
                    break;
                }
            }
            bins &= bins - 1;
        }
        None
    }

    /// 0 for the top, and for a chunk in use.
    fn free_span(&self, memory: &impl Memory, chunk: Address) -> u32 {
        let word = if chunk == self.top { 0 } else { memory.read(chunk - SPAN) };
        if word & FREE == 0 { 0 } else { word - FREE }
    }

    /// Takes the chunk above out of its bin if it is free, and says where the two end.
    fn absorb_above(&mut self, memory: &mut impl Memory, chunk: Address) -> Address {
        let above = chunk + memory.read(chunk - SPAN);
        let span = self.free_span(memory, above);
        self.unlist(memory, above, span);
        above + span
    }

    /// Takes the chunk below out of its bin if it is free, and says where the two start.
    fn absorb_below(&mut self, memory: &mut impl Memory, chunk: Address) -> Address {
        let span = memory.read(chunk - FREE_BELOW);
        self.unlist(memory, chunk - span, span);
        chunk - span
    }

    fn unlist(&mut self, memory: &mut impl Memory, chunk: Address, span: u32) {
        if span != 0 {
            let bin = &mut self.bins[bin_of(span) as usize];
            bin.remove(memory, chunk);
            self.occupied_bins &= !(u64::from(bin.first == 0) << bin_of(span));
        }
    }

    /// Puts a chunk to use, and frees what is left between it and `limit`.
    fn occupy(&mut self, memory: &mut impl Memory, chunk: Address, span: u32, limit: Address) {
        memory.write(chunk - SPAN, span);
        if chunk + span < limit {
            self.vacate(memory, chunk + span, limit);
        } else if limit != self.top {
            memory.write(limit - FREE_BELOW, 0);
        }
    }

    /// Frees a range that has no free neighbour.
    fn vacate(&mut self, memory: &mut impl Memory, chunk: Address, limit: Address) {
        if limit == self.top {
            self.top = chunk;
            return;
        }
        let span = limit - chunk;
        memory.write(chunk - FREE_BELOW, 0);
        memory.write(chunk - SPAN, span | FREE);
        memory.write(limit - FREE_BELOW, span);
        self.bins[bin_of(span) as usize].push(memory, chunk);
        self.occupied_bins |= 1 << bin_of(span);
    }
}
