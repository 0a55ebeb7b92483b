//! A linear memory that is mapped over a snapshot's files, and knows where it differs from them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::{CHUNK, Layer, PAGE, Snapshot};
use crate::kernel::MAPPINGS;
use crate::limits::Charge;
use crate::memory::Region;
use crate::memory::pagemap::{self, PageScan};

/// How far a program grows before it gets huge pages.
const SMALL_GROWTH: usize = 2 << 20;
/// The most bytes of written pages that stay mapped. They are kept because copying one is far cheaper than a fault.
const MAX_KEPT: usize = 2 << 20;
/// Pages that are mapped in slow every scan, and may never be used again. More than these amounts
/// are dropped after [`MAX_SLOW_SCANS`] scans, which by then have cost as much as faulting them back would.
const CHEAP_PRIVATE: usize = 256 << 10;
const CHEAP_SHARED: usize = 4 << 20;
const MAX_SLOW_SCANS: u32 = 32;

pub(crate) struct Heap {
    pub(super) region: Region,
    /// The file under each chunk.
    layers: Vec<Option<Arc<Layer>>>,
    /// The charge for the mappings that files add to the region.
    mappings_charge: Charge,
    /// The result of the last scan.
    pages: PageScan,
    slow_scans: u32,
}

impl Heap {
    pub fn new(size: usize) -> io::Result<Self> {
        let mut region = Region::new()?;
        region.begin(size, SMALL_GROWTH)?;
        Ok(Self {
            region,
            layers: Vec::new(),
            mappings_charge: MAPPINGS.take(0)?,
            pages: PageScan::default(),
            slow_scans: 0,
        })
    }

    pub fn write(&mut self, at: usize, bytes: &[u8]) {
        self.region.write(at, bytes);
    }

    pub fn map(&mut self, range: Range<usize>, file: &File, offset: u64) -> io::Result<()> {
        self.mappings_charge = MAPPINGS.take(2)?;
        self.region.replace(range, Some((file, offset)))
    }

    /// The sorted ranges below `end` that may differ from what lies under them.
    pub fn scan(&mut self, end: usize) -> &[Range<usize>] {
        self.pages = pagemap::scan(self.region.base().addr(), end.min(self.region.size()));
        &self.pages.private
    }

    /// The bytes that the last scan found private, beyond the snapshot's own overlay.
    fn private(&self, snapshot: &Snapshot) -> usize {
        bytes_below(&self.pages.private, usize::MAX).saturating_sub(snapshot.overlay_pages() * PAGE)
    }

    /// The bytes of the snapshot that the last scan found copied, beyond its own overlay.
    pub fn copied(&self, snapshot: &Snapshot) -> usize {
        let [private, zero] =
            [&self.pages.private, &self.pages.zero].map(|it| bytes_below(it, snapshot.len()));
        private.saturating_sub(zero + snapshot.overlay_pages() * PAGE)
    }

    fn should_drop_pages(&mut self, copied: usize) -> bool {
        let slow = copied > CHEAP_PRIVATE || self.pages.shared > CHEAP_SHARED;
        self.slow_scans = if slow { (self.slow_scans + 1) % MAX_SLOW_SCANS } else { 0 };
        slow && self.slow_scans == 0
    }

    /// Remaps this memory onto a snapshot that was just taken of it, so that the next scan finds only what is written
    /// from now on. The contents stay the same. `foreign` is what is mapped from other files.
    pub fn rebase_on(&mut self, snapshot: &Snapshot, foreign: &[Range<usize>]) -> io::Result<()> {
        let copied = self.private(snapshot);
        let mut stale = vec![self.should_drop_pages(copied); snapshot.chunks().len()];
        for range in self.pages.private.iter().filter(|_| copied > MAX_KEPT).chain(foreign) {
            stale[range.start / CHUNK..range.end.div_ceil(CHUNK)].fill(true);
        }
        self.remap(snapshot, &mut stale)?;
        for (index, chunk) in snapshot.chunks().iter().enumerate().filter(|(index, _)| stale[*index]) {
            chunk.overlay().for_each(|(at, page)| self.region.write(index * CHUNK + at, page));
        }
        Ok(())
    }

    /// Makes a new or [recycled](Self::recycle) memory hold `snapshot`, and then zeroes up to `size`.
    pub fn restore(&mut self, snapshot: &Snapshot, size: usize) -> io::Result<()> {
        self.region.begin(size, 0)?;
        let mut fresh = vec![false; size.div_ceil(CHUNK)];
        self.remap(snapshot, &mut fresh)?;
        let written = std::mem::take(&mut self.pages).private;
        for at in written.iter().flat_map(|range| (range.start..range.end.min(size)).step_by(PAGE)) {
            if !fresh[at / CHUNK] {
                self.region.write(at, snapshot.page(at / PAGE));
            }
        }
        for (index, chunk) in snapshot.chunks().iter().enumerate() {
            for (at, page) in chunk.overlay().map(|(at, page)| (index * CHUNK + at, page)) {
                let next = written.get(written.partition_point(|range| range.end <= at));
                if fresh[index] || !next.is_some_and(|range| range.contains(&at)) {
                    self.region.write(at, page);
                }
            }
        }
        Ok(())
    }

    /// After a fork that began with `size` bytes: frees what it grew, and notes what it wrote.
    /// Returns how many bytes of the snapshot it copied.
    pub fn recycle(&mut self, snapshot: &Snapshot, size: usize) -> io::Result<usize> {
        self.region.shrink(size)?;
        self.scan(size);
        let (copied, written) = (self.copied(snapshot), self.private(snapshot));
        if written > MAX_KEPT || self.should_drop_pages(written) {
            self.region.shrink(0)?;
            self.layers.clear();
            self.pages = PageScan::default();
        }
        Ok(copied)
    }

    /// Maps the snapshot's files under the `stale` chunks. Chunks that were mapped to another file are marked stale
    /// first.
    fn remap(&mut self, snapshot: &Snapshot, stale: &mut [bool]) -> io::Result<()> {
        let wanted = |index: usize| snapshot.chunks().get(index).and_then(|chunk| chunk.layer.as_ref());
        self.layers.resize(stale.len(), None);
        for (index, layer) in self.layers.iter_mut().enumerate() {
            if layer.as_ref() != wanted(index) {
                *layer = wanted(index).cloned();
                stale[index] = true;
            }
        }
        let mappings = 2 * self.layers.chunk_by(|a, b| a == b).filter(|run| run[0].is_some()).count();
        if mappings as u64 > self.mappings_charge.amount() {
            self.mappings_charge = MAPPINGS.take(mappings)?;
        }
        let mut index = 0;
        while index < stale.len() {
            let alike = (index..stale.len()).take_while(|&next| stale[next] && wanted(next) == wanted(index));
            let count = alike.count();
            if count > 0 {
                let (start, end) = (index * CHUNK, ((index + count) * CHUNK).min(self.region.size()));
                let split = wanted(index).map_or(start, |layer| layer.len.clamp(start, end));
                self.region.replace(start..split, wanted(index).map(|layer| (&layer.file, start as u64)))?;
                self.region.replace(split..end, None)?;
            }
            index += count.max(1);
        }
        Ok(())
    }
}

fn bytes_below(ranges: &[Range<usize>], end: usize) -> usize {
    ranges.iter().map(|range| range.end.min(end).saturating_sub(range.start)).sum()
}
