//! Takes the successive snapshots of one running instance.

use std::io;
use std::ops::Range;
use std::path::Path;

use super::builder::Builder;
use super::{Header, PAGE, Snapshot, ZERO_PAGE};
use crate::memory::SharedHeap;
use crate::wasi::Inherited;

pub(crate) struct Tracker {
    heap: SharedHeap,
    /// The module's data, while it is mapped from the compile cache, where no scan would find it.
    image: Option<Range<usize>>,
    last: Option<Snapshot>,
    settled: bool,
}

impl Tracker {
    pub fn new(heap: SharedHeap, image: Option<Range<usize>>) -> Self {
        Self { heap, image, last: None, settled: true }
    }

    /// `memory` is all of the heap.
    pub fn take(
        &mut self,
        dir: &Path,
        memory: &[u8],
        globals: Vec<u128>,
        descriptors: Inherited,
    ) -> io::Result<Snapshot> {
        let last = self.last.as_ref();
        let (lineage, generation) = match last {
            Some(last) => (last.header().lineage, last.generation() + 1),
            None => (rand::random(), 1),
        };
        let header = Header { lineage, generation, len: memory.len(), descriptors, globals };
        let mut builder = Builder::new(dir, header, last);

        let mut suspects = self.heap.lock().scan(memory.len()).to_vec();
        suspects.extend(self.image.clone());
        suspects.sort_by_key(|range| range.start);
        let (pages, mut next) = (memory.as_chunks::<PAGE>().0, 0);
        for range in suspects {
            let indices = next.max(range.start / PAGE)..range.end / PAGE;
            next = next.max(indices.end);
            for index in indices {
                if pages[index] != last.map_or(&ZERO_PAGE[..], |last| last.page(index)) {
                    builder.put(index, &pages[index])?;
                }
            }
        }
        let snapshot = builder.finish()?;
        (self.last, self.settled) = (Some(snapshot.clone()), false);
        Ok(snapshot)
    }

    /// Moves the memory onto the snapshot just taken, if any. It is called once nothing borrows the
    /// memory, and before the guest goes on. The guest must not go on if it fails.
    pub fn settle(&mut self) -> io::Result<()> {
        match (&self.last, std::mem::replace(&mut self.settled, true)) {
            (Some(last), false) => self.heap.lock().rest_on(last, self.image.take().is_some()),
            _ => Ok(()),
        }
    }
}
