//! Supplies a file's bytes and a column's pages to the Parquet library.

use std::io::{self, Read};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::{Buf, Bytes};
use nmhost_protocol::abi::{CHUNK, FileInfo};
use parquet::basic::Compression as Codec;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};

use crate::files::decompression;
use crate::files::source::read_range;
use crate::task;

/// A file up to some offset, read a window at a time, since each read may be a request to S3.
#[derive(Clone)]
pub struct WindowedFile(Arc<WindowState>);

struct WindowState {
    /// The file, with its size set to the offset at which reading stops.
    file: FileInfo,
    size: u64,
    /// The offset and the bytes of the latest window.
    window: Mutex<(u64, Bytes)>,
}

impl WindowedFile {
    pub fn new(file: FileInfo, size: u64) -> Self {
        Self(Arc::new(WindowState { file, size, window: Mutex::default() }))
    }

    /// Returns at least `len` bytes from offset `start`.
    fn from(&self, start: u64, len: usize) -> Result<Bytes> {
        let WindowState { file, size, window } = &*self.0;
        let end = start.saturating_add(len as u64);
        if end > file.bytes || len > task::memory::total() / 2 {
            return Err(ParquetError::EOF(format!(
                "{len} bytes at offset {start} are past the end, or too many for a task"
            )));
        }
        let (offset, bytes) = &mut *window.lock().unwrap_or_else(PoisonError::into_inner);
        if start < *offset || end > *offset + bytes.len() as u64 {
            let range = start..end.max(start + size).min(file.bytes);
            // Keep the overlap with the old window, so that the start of a page is not fetched twice.
            let known = start.checked_sub(*offset).and_then(|used| bytes.get(usize::try_from(used).ok()?..));
            let known = known.unwrap_or_default();
            let new = read_range(file, range.start + known.len() as u64..range.end);
            task::with(|task| task.metrics.input_bytes += new.len() as u64);
            (*offset, *bytes) = (start, if known.is_empty() { new } else { [known, &new].concat() }.into());
        }
        Ok(bytes.slice((start - *offset) as usize..))
    }
}

impl Length for WindowedFile {
    fn len(&self) -> u64 {
        self.0.file.bytes
    }
}

impl ChunkReader for WindowedFile {
    type T = WindowCursor;

    fn get_read(&self, start: u64) -> Result<WindowCursor> {
        Ok(WindowCursor { windows: self.clone(), at: start, ahead: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes> {
        Ok(self.from(start, len)?.slice(..len))
    }
}

pub struct WindowCursor {
    windows: WindowedFile,
    at: u64,
    ahead: Bytes,
}

impl Read for WindowCursor {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.ahead.is_empty() && self.at < self.windows.len() {
            self.ahead = self.windows.from(self.at, 1)?;
        }
        let count = (&mut self.ahead).reader().read(into)?;
        self.at += count as u64;
        Ok(count)
    }
}

pub fn open(
    file: &FileInfo,
    chunk: &ColumnChunkMetaData,
    rows: usize,
    window: u64,
) -> Result<Box<dyn PageReader>> {
    let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
    let end = u64::try_from(start)?.saturating_add(chunk.compressed_size().try_into()?).min(file.bytes);
    let windows = Arc::new(WindowedFile::new(FileInfo { bytes: end, ..file.clone() }, window));
    let decompress: Decompress = match chunk.compression() {
        Codec::ZSTD(_) => |compressed, into| decompression::Codec::Zstd.decoder(compressed).read_to_end(into),
        Codec::BROTLI(_) => {
            |compressed, into| brotli_decompressor::Decompressor::new(compressed, CHUNK).read_to_end(into)
        }
        Codec::LZO => {
            return Err(ParquetError::NYI(
                "LZO; write the file with Snappy, zstd, gzip, brotli or lz4".into(),
            ));
        }
        _ => return Ok(Box::new(SerializedPageReader::new(windows, chunk, rows, None)?)),
    };
    let stored = chunk.clone().into_builder().set_compression(Codec::UNCOMPRESSED).build()?;
    Ok(Box::new(CompressedPages {
        stored: SerializedPageReader::new(windows, &stored, rows, None)?,
        decompress,
    }))
}

type Decompress = fn(&[u8], &mut Vec<u8>) -> io::Result<usize>;

/// Decompresses zstd and brotli pages, which the library is told are uncompressed. Its own zstd is written in C, and
/// its brotli includes an encoder that is slow to build.
struct CompressedPages {
    stored: SerializedPageReader<WindowedFile>,
    decompress: Decompress,
}

impl PageReader for CompressedPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.stored.get_next_page()?;
        let (bytes, levels) = match &mut page {
            Some(Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) => (buf, 0),
            Some(Page::DataPageV2 {
                buf,
                is_compressed: true,
                def_levels_byte_len,
                rep_levels_byte_len,
                ..
            }) => (buf, def_levels_byte_len.saturating_add(*rep_levels_byte_len) as usize),
            _ => return Ok(page),
        };
        let (levels, compressed) = bytes.split_at(levels.min(bytes.len()));
        let mut plain = levels.to_vec();
        // A page of nulls has no values to compress.
        if !compressed.is_empty() {
            (self.decompress)(compressed, &mut plain)?;
        }
        *bytes = plain.into();
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.stored.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.stored.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.stored.at_record_boundary()
    }
}

impl Iterator for CompressedPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}
