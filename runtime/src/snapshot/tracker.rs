//! Takes the successive snapshots of one running instance.

use std::io;
use std::ops::Range;
use std::path::Path;

use super::builder::{MAX_RUNS, SnapshotBuilder};
use super::{CHUNK, CHUNK_PAGES, PAGE, SharedHeap, Snapshot, SnapshotHeader, ZERO_PAGE};
use crate::wasi::InheritedDescriptors;

/// After so many chunks, each one that is written is at once mapped from its layer. The memory that this frees serves
/// for the next chunk, so a large heap is never held twice.
const KEPT_CHUNKS: usize = 8;

pub(crate) struct SnapshotTracker {
    heap: SharedHeap,
    /// What is mapped from files that the last snapshot does not know, where no scan would find it: the module's data,
    /// and chunks of the snapshot that is being taken.
    foreign: Vec<Range<usize>>,
    last: Option<Snapshot>,
    is_rebased: bool,
}

impl SnapshotTracker {
    /// `image` is the module's data, if that is mapped from the compile cache.
    pub fn new(heap: SharedHeap, image: Option<Range<usize>>) -> Self {
        Self { heap, foreign: image.into_iter().collect(), last: None, is_rebased: true }
    }

    pub fn take(
        &mut self,
        dir: &Path,
        globals: Vec<u128>,
        descriptors: InheritedDescriptors,
    ) -> io::Result<Snapshot> {
        let (last, mut heap) = (self.last.as_ref(), self.heap.lock());
        let (lineage, generation) = match last {
            Some(last) => (last.header().lineage, last.generation() + 1),
            None => (rand::random(), 1),
        };
        let len = heap.region.size();
        let header = SnapshotHeader { lineage, generation, len, descriptors, globals };
        let mut builder = SnapshotBuilder::new(dir, header, last);

        let mut maybe_changed = [heap.scan(len), &self.foreign].concat();
        maybe_changed.sort_by_key(|range| range.start);
        let (mut indices, mut written) = (Vec::new(), 0);
        for range in maybe_changed {
            indices
                .extend(indices.last().map_or(0, |last| last + 1).max(range.start / PAGE)..range.end / PAGE);
        }
        for indices in indices.chunk_by(|a, b| a / CHUNK_PAGES == b / CHUNK_PAGES) {
            let (pages, start) =
                (heap.region.bytes().as_chunks::<PAGE>().0, indices[0] / CHUNK_PAGES * CHUNK);
            let is_changed =
                |index: &usize| pages[*index] != last.map_or(&ZERO_PAGE[..], |last| last.page(*index));
            let changed = Vec::from_iter(
                indices.iter().copied().filter(is_changed).map(|index| (index, &pages[index])),
            );
            let Some(layer) = builder.put(&changed)? else { continue };
            written += 1;
            if written > KEPT_CHUNKS && self.foreign.len() < MAX_RUNS {
                let chunk = start..len.min(start + CHUNK);
                match self.foreign.last_mut().filter(|run| run.end == start) {
                    Some(run) => run.end = chunk.end,
                    None => self.foreign.push(chunk.clone()),
                }
                heap.region.replace(chunk, Some((&layer.file, start as u64)))?;
            }
        }
        let snapshot = builder.finish()?;
        (self.last, self.is_rebased) = (Some(snapshot.clone()), false);
        Ok(snapshot)
    }

    /// Remaps the memory onto the snapshot just taken, if any. It is called before the guest continues, which it must not
    /// if this fails.
    pub fn rebase(&mut self) -> io::Result<()> {
        let mut heap = self.heap.lock();
        if heap.region.is_lost() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        match (&self.last, std::mem::replace(&mut self.is_rebased, true)) {
            (Some(last), false) => heap.rebase_on(last, &std::mem::take(&mut self.foreign)),
            _ => Ok(()),
        }
    }
}
