//! Makes a snapshot from the one before and the pages that changed, and decides where they are kept.

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{CHUNK, CHUNK_PAGES, Chunk, Layer, PAGE, Page, Snapshot, SnapshotData, SnapshotHeader};
use crate::kernel::DESCRIPTORS;
use crate::memory::FileView;

/// A chunk with this many changed pages is written to a layer at once.
const DENSE_CHUNK_PAGES: usize = CHUNK_PAGES / 4;
/// An overlay of this many pages costs a fork too little to be worth a file.
const SMALL_OVERLAY: usize = 32;
/// Writing a page to a layer, and faulting it back in, costs about as much as copying it this often.
const WRITE_COST: usize = 8;
/// The most mappings that one snapshot adds to a memory.
pub(super) const MAX_RUNS: usize = 32;

pub(super) struct SnapshotBuilder {
    dir: PathBuf,
    header: SnapshotHeader,
    chunks: Vec<Arc<Chunk>>,
    /// The previous snapshot's count of carried overlay pages, or `None` if this is the first snapshot.
    carried: Option<usize>,
    changed_pages: usize,
    /// How many of them were put in the overlay.
    overlaid: usize,
    layer: Option<Arc<Layer>>,
}

impl SnapshotBuilder {
    /// `previous` is no larger than the new snapshot.
    pub fn new(dir: &Path, header: SnapshotHeader, previous: Option<&Snapshot>) -> Self {
        let mut chunks = previous.map(|snapshot| snapshot.0.chunks.clone()).unwrap_or_default();
        if chunks.len() < header.len.div_ceil(CHUNK) {
            chunks.resize(header.len.div_ceil(CHUNK), Arc::new(Chunk::EMPTY));
        }
        Self {
            dir: dir.to_owned(),
            header,
            chunks,
            carried: previous.map(|snapshot| snapshot.0.carried),
            changed_pages: 0,
            overlaid: 0,
            layer: None,
        }
    }

    pub fn pages(&self) -> usize {
        self.header.len / PAGE
    }

    pub fn changed_pages(&self) -> usize {
        self.changed_pages
    }

    /// Takes the changed pages of one chunk, with their indices, in ascending order. Gives the layer, if that now has
    /// the whole chunk.
    pub fn put(&mut self, pages: &[(usize, &Page)]) -> io::Result<Option<&Layer>> {
        let Some(index) = pages.first().map(|(page, _)| page / CHUNK_PAGES) else { return Ok(None) };
        self.changed_pages += pages.len();
        let overlay_is_full = self.overlaid > self.max_overlay();
        let chunk = Arc::make_mut(&mut self.chunks[index]);
        chunk.last_change = self.header.generation;
        for (page, _) in pages {
            let before = std::mem::replace(&mut chunk.changed_in[page % CHUNK_PAGES], self.header.generation);
            chunk.used += usize::from(before == 0);
        }
        if pages.len() >= DENSE_CHUNK_PAGES || overlay_is_full {
            self.write_chunk(index, pages)?;
            return Ok(self.layer.as_deref());
        }
        self.overlaid += pages.len();
        chunk.overlay.extend(pages.iter().map(|(at, page)| (at % CHUNK_PAGES, Arc::new(**page))));
        Ok(None)
    }

    /// Moves a chunk, with its changed pages, to this snapshot's own layer.
    fn write_chunk(&mut self, index: usize, changed: &[(usize, &Page)]) -> io::Result<()> {
        let layer = match &self.layer {
            Some(layer) => layer.clone(),
            None => self.layer.insert(Arc::new(new_layer(&self.dir, self.header.len)?)).clone(),
        };
        let chunk = Arc::make_mut(&mut self.chunks[index]);
        let mut first = index * CHUNK_PAGES;
        for run in chunk.changed_in.chunk_by(|a, b| (*a == 0) == (*b == 0)) {
            if run[0] != 0 {
                let page = |page| match changed.binary_search_by_key(&page, |(at, _)| *at) {
                    Ok(position) => IoSlice::new(changed[position].1),
                    Err(_) => IoSlice::new(chunk.page(page)),
                };
                write_all_at(
                    &layer,
                    &mut (first..first + run.len()).map(page).collect::<Vec<_>>(),
                    first * PAGE,
                )?;
            }
            first += run.len();
        }
        chunk.overlay.clear();
        chunk.layer = Some(layer);
        Ok(())
    }

    fn write_chunks(&mut self, wanted: impl Fn(&Chunk) -> bool) -> io::Result<()> {
        for index in 0..self.chunks.len() {
            if wanted(&self.chunks[index]) {
                self.write_chunk(index, &[])?;
            }
        }
        Ok(())
    }

    /// The most pages in the overlay, which is the only part of a snapshot that lies in the host's own heap.
    fn max_overlay(&self) -> usize {
        (self.pages() / 32).max(1024)
    }

    fn overlay_pages(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.overlay.len()).sum()
    }

    /// Whether carrying the overlay has cost as much as writing out its chunks would. Pages that
    /// change every time are not counted, since they would be back in the next overlay.
    fn should_compact_overlay(&self, carried: usize) -> bool {
        let pages = self.overlay_pages();
        let rewrite = || {
            self.chunks
                .iter()
                .filter(|chunk| !chunk.overlay.is_empty())
                .map(|chunk| chunk.used)
                .sum::<usize>()
        };
        pages > SMALL_OVERLAY
            && (self.carried.is_none() || pages > self.max_overlay() || carried > WRITE_COST * rewrite())
    }

    /// Whether the layers take too many mappings, or hold more dead pages than live ones.
    fn is_fragmented(&self) -> bool {
        let runs = || self.chunks.chunk_by(|a, b| a.layer == b.layer);
        let mut layers: Vec<_> = runs().filter_map(|run| run[0].layer.as_ref()).collect();
        layers.sort_by_key(|layer| Arc::as_ptr(layer));
        layers.dedup();
        let written: usize = layers.iter().map(|layer| layer.written.load(Relaxed)).sum();
        runs().count() > MAX_RUNS || written > 2 * self.header.len + 4 * CHUNK
    }

    pub fn finish(mut self) -> io::Result<Snapshot> {
        let mut carried = self.carried.unwrap_or(0) + self.overlay_pages().saturating_sub(self.changed_pages);
        if self.should_compact_overlay(carried) {
            self.write_chunks(|chunk| !chunk.overlay.is_empty())?;
            carried = 0;
        }
        if self.layer.is_some() && self.is_fragmented() {
            let own = self.layer.clone();
            self.write_chunks(|chunk| chunk.layer != own)?;
        }
        let overlay_pages = self.overlay_pages();
        let Self { header, chunks, changed_pages, .. } = self;
        Ok(Snapshot(Arc::new(SnapshotData { header, chunks, changed_pages, overlay_pages, carried })))
    }
}

fn new_layer(dir: &Path, len: usize) -> io::Result<Layer> {
    let _descriptor = DESCRIPTORS.take(1)?;
    let file = tempfile::tempfile_in(dir)?;
    file.set_len(len as u64)?;
    Ok(Layer { view: FileView::new(&file, len)?, file, len, written: 0.into(), _descriptor })
}

fn write_all_at(layer: &Layer, mut pages: &mut [IoSlice<'_>], mut at: usize) -> io::Result<()> {
    layer.written.fetch_add(pages.len() * PAGE, Relaxed);
    while !pages.is_empty() {
        let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(&layer.file, pages, at as u64))?;
        IoSlice::advance_slices(&mut pages, written);
        at += written;
    }
    Ok(())
}
