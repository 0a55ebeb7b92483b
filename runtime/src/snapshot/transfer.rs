//! The wire format of a snapshot. Numbers are little-endian.
//!
//! ```text
//! header  version u8, lineage u64, generation u64, since u64 (0: none), bytes u64,
//!         first descriptor u32, flags u8, then each global as u128
//! pages   1 to 255 times: index u32, 4 KiB; the indices ascend through the whole transfer
//! end     the number of pages sent, u32
//! ```

use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};

use super::builder::SnapshotBuilder;
use super::{CHUNK_PAGES, MAX_GLOBALS, PAGE, Page, Snapshot, SnapshotHeader, ZERO_PAGE};
use crate::memory::{ADDRESS_SPACE, WASM_PAGE};
use crate::wasi::InheritedDescriptors;

const VERSION: u8 = 1;
/// The four flags below this one say which standard descriptors are in place.
const ABSOLUTE_PATHS: u8 = 1 << 4;
const RECORD: usize = 4 + PAGE;
const MAX_PIECE: usize = 1 << 20;

impl Snapshot {
    /// Pieces of at most 1 MiB, from which a [`SnapshotReceiver`] that holds generation `since` of the
    /// same instance makes this snapshot. With `None`, or a later generation, it needs to hold nothing.
    pub fn delta(&self, since: Option<u64>) -> impl Iterator<Item = io::Result<Bytes>> + Send + use<> {
        let since = since.filter(|since| *since <= self.generation()).unwrap_or(0);
        let header = Ok(encode_header(self.header(), since));
        let mut sender = Some(PageSender { snapshot: self.clone(), since, next: 0, sent: 0 });
        std::iter::once(header).chain(std::iter::from_fn(move || match sender.as_mut()?.pages() {
            Ok(pages) if pages.is_empty() => Some(Ok(sender.take()?.sent.to_le_bytes().to_vec().into())),
            Ok(pages) => Some(Ok(pages.into())),
            Err(error) => sender.take().map(|_| Err(error)),
        }))
    }
}

struct PageSender {
    snapshot: Snapshot,
    since: u64,
    next: usize,
    sent: u32,
}

impl PageSender {
    fn pages(&mut self) -> io::Result<Vec<u8>> {
        let (mut piece, mut buffer) = (Vec::new(), ZERO_PAGE);
        while let Some(chunk) = self.snapshot.chunks().get(self.next / CHUNK_PAGES)
            && piece.len() + RECORD <= MAX_PIECE
        {
            let (index, slot) = (self.next, self.next % CHUNK_PAGES);
            self.next += if chunk.last_change > self.since { 1 } else { CHUNK_PAGES - slot };
            if chunk.changed_in[slot] <= self.since {
                continue;
            }
            let page = match &chunk.layer {
                // Read, not viewed, so that sending a large heap does not make it resident here.
                Some(layer) if !chunk.overlay.contains_key(&slot) => {
                    layer.file.read_exact_at(&mut buffer, (index * PAGE) as u64)?;
                    &buffer
                }
                _ => chunk.page(index),
            };
            // A page that went back to zero is sent too: the receiver may pass the change on.
            piece.put_u32_le(index as u32);
            piece.put_slice(page);
            self.sent += 1;
        }
        Ok(piece)
    }
}

fn encode_header(header: &SnapshotHeader, since: u64) -> Bytes {
    let mut piece = vec![VERSION];
    for number in [header.lineage, header.generation, since, header.len as u64] {
        piece.put_u64_le(number);
    }
    piece.put_u32_le(header.descriptors.first_free);
    piece.put_u8(
        header.descriptors.standard | (ABSOLUTE_PATHS * u8::from(header.descriptors.gives_absolute_paths)),
    );
    header.globals.iter().for_each(|global| piece.put_u128_le(*global));
    piece.into()
}

fn decode_header(mut piece: &[u8]) -> io::Result<(SnapshotHeader, u64)> {
    require(piece.try_get_u8()? == VERSION, "its format is from another release")?;
    let (lineage, generation) = (piece.try_get_u64_le()?, piece.try_get_u64_le()?);
    let (since, len) = (piece.try_get_u64_le()?, piece.try_get_u64_le()? as usize);
    let (first_free, flags) = (piece.try_get_u32_le()?, piece.try_get_u8()?);
    let descriptors = InheritedDescriptors {
        first_free,
        standard: flags & !ABSOLUTE_PATHS,
        gives_absolute_paths: flags & ABSOLUTE_PATHS != 0,
    };
    let (globals, rest) = piece.as_chunks();
    require(rest.is_empty() && globals.len() <= MAX_GLOBALS, "its globals are malformed")?;
    require(generation > 0 && len <= ADDRESS_SPACE && len % WASM_PAGE == 0, "its header is malformed")?;
    let globals = globals.iter().copied().map(u128::from_le_bytes).collect();
    Ok((SnapshotHeader { lineage, generation, len, descriptors, globals }, since))
}

fn require(condition: bool, problem: &str) -> io::Result<()> {
    if condition { Ok(()) } else { Err(refusal(problem)) }
}

fn refusal(problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the snapshot was refused: {problem}"))
}

/// Puts together the pieces of [`Snapshot::delta`], and trusts nothing in them.
pub struct SnapshotReceiver(ReceiverState);

enum ReceiverState {
    Header {
        dir: PathBuf,
        previous: Option<Snapshot>,
        max_bytes: u64,
    },
    /// `staged` has the pages of the chunk that is being received.
    Pages {
        builder: SnapshotBuilder,
        staged: Vec<(usize, Page)>,
        next: usize,
    },
    Complete(SnapshotBuilder),
    Failed,
}

impl SnapshotReceiver {
    /// Files go in `dir`, unnamed. A memory of more than `max_bytes` is refused.
    pub fn new(dir: &Path, previous: Option<Snapshot>, max_bytes: u64) -> Self {
        Self(ReceiverState::Header { dir: dir.to_owned(), previous, max_bytes })
    }

    pub fn push(&mut self, piece: &[u8]) -> io::Result<()> {
        self.0 = match std::mem::replace(&mut self.0, ReceiverState::Failed) {
            ReceiverState::Header { dir, previous, max_bytes } => {
                let (header, since) = decode_header(piece)?;
                if header.len as u64 > max_bytes {
                    return Err(refusal(&format!(
                        "it has {} bytes, and the limit is {max_bytes}",
                        header.len
                    )));
                }
                let previous = previous.filter(|previous| {
                    since > 0
                        && previous.header().lineage == header.lineage
                        && (since..=header.generation).contains(&previous.generation())
                        && previous.len() <= header.len
                });
                require(since == 0 || previous.is_some(), "it builds on one that is not here")?;
                ReceiverState::Pages {
                    builder: SnapshotBuilder::new(&dir, header, previous.as_ref()),
                    staged: Vec::new(),
                    next: 0,
                }
            }
            ReceiverState::Pages { mut builder, mut staged, .. } if piece.len() == 4 => {
                put_staged(&mut builder, &mut staged)?;
                require(piece == (builder.changed_pages() as u32).to_le_bytes(), "some pages are missing")?;
                ReceiverState::Complete(builder)
            }
            ReceiverState::Pages { mut builder, mut staged, mut next } => {
                require(!piece.is_empty(), "a piece is empty")?;
                for mut record in piece.chunks(RECORD) {
                    let index = record.try_get_u32_le()? as usize;
                    require((next..builder.pages()).contains(&index), "a page is out of place")?;
                    if staged.last().is_some_and(|(last, _)| last / CHUNK_PAGES != index / CHUNK_PAGES) {
                        put_staged(&mut builder, &mut staged)?;
                    }
                    staged.push((index, record.try_into().map_err(|_| refusal("a page is cut short"))?));
                    next = index + 1;
                }
                ReceiverState::Pages { builder, staged, next }
            }
            ReceiverState::Complete(_) | ReceiverState::Failed => {
                return Err(refusal("it goes on after its end"));
            }
        };
        Ok(())
    }

    pub fn finish(self) -> io::Result<Snapshot> {
        match self.0 {
            ReceiverState::Complete(builder) => builder.finish(),
            _ => Err(refusal("it is cut short")),
        }
    }
}

fn put_staged(builder: &mut SnapshotBuilder, staged: &mut Vec<(usize, Page)>) -> io::Result<()> {
    builder.put(&Vec::from_iter(staged.iter().map(|(index, page)| (*index, page))))?;
    staged.clear();
    Ok(())
}
