//! Reads the lines that start within a range of a file. LF, CRLF and a lone CR each end one.

use std::ops::Range;

use memchr::{memchr2, memrchr2};
use nmhost_protocol::abi::CHUNK;
use nmhost_protocol::units::Size;

use super::input_file::InputFile;
use super::position::SplitSource;
use super::source::ByteSource;
use super::splits::FileSplit;
use crate::data::line_ending;
use crate::task::origin;
use crate::{Text, task};

pub const BOM: &[u8] = "\u{feff}".as_bytes();

/// Reads a range of a file in chunks that each hold only whole lines.
pub struct LineChunks {
    file: InputFile,
    source: ByteSource,
    buffer: Vec<u8>,
    /// The length of the current chunk, which is at the start of the buffer.
    len: usize,
    /// The file offset of the start of the buffer.
    at: u64,
    /// Lines that start at or after this offset belong to another partition.
    end: u64,
}

impl LineChunks {
    /// Opens a split, and makes its lines the origin of the next records.
    pub fn of(split: FileSplit) -> Option<Self> {
        let range = split.text_range()?;
        origin::open(SplitSource::lines(&split.file.info, range.start));
        Some(Self::open(split.file, range))
    }

    pub fn open(file: InputFile, range: Range<u64>) -> Self {
        // Start one byte early: that byte shows whether a line begins exactly at the start of the range.
        let at = range.start.saturating_sub(1);
        let source = ByteSource::open(&file, at);
        let mut chunks = Self { file, source, buffer: Vec::new(), len: 0, at, end: range.end };
        if range.start > 0 {
            chunks.skip_line();
        }
        chunks
    }

    fn read(&mut self) -> bool {
        self.source.read(&mut self.buffer)
    }

    fn consume(&mut self, bytes: usize) {
        self.buffer.drain(..bytes);
        self.at += bytes as u64;
    }

    fn skip_line(&mut self) {
        while self.at < self.end && self.read() {
            let Some(ending) = memchr2(b'\n', b'\r', &self.buffer) else {
                self.consume(self.buffer.len());
                continue;
            };
            if ending + 1 == self.buffer.len() {
                self.read();
            }
            return self.consume(ending + line_ending::len(&self.buffer[ending..]));
        }
        self.end = self.at;
    }

    /// Moves to the next chunk, and returns whether there is one.
    fn advance(&mut self) -> bool {
        self.consume(self.len);
        self.len = if self.at < self.end { self.whole_lines() } else { 0 };
        self.len > 0
    }

    /// Reads until the buffer has a whole line or the file ends. Returns the length of the range's whole lines in it.
    fn whole_lines(&mut self) -> usize {
        let last = usize::try_from(self.end - 1 - self.at).unwrap_or(usize::MAX);
        let mut searched = 0;
        loop {
            // A CR at the end of the buffer may be the first half of a CRLF.
            let sure = self.buffer.strip_suffix(b"\r").unwrap_or(&self.buffer);
            let from = last.max(searched).min(sure.len());
            let ending = memchr2(b'\n', b'\r', &sure[from..]).map(|ending| from + ending);
            let before = || memrchr2(b'\n', b'\r', &sure[searched..from]).map(|ending| searched + ending);
            if let Some(ending) = ending.or_else(before) {
                return ending + line_ending::len(&self.buffer[ending..]);
            }
            searched = sure.len();
            self.refuse_if_too_long(searched);
            if !self.read() {
                self.end = self.at;
                return self.buffer.len();
            }
        }
    }

    /// Limits a line to a fifth of the task's memory, since the buffer doubles as it grows and the line is then copied.
    fn refuse_if_too_long(&self, len: usize) {
        let limit = task::memory::total() / 5;
        if len > limit {
            let why = format!(
                "it is longer than {}, a fifth of a task's memory; {}",
                Size(limit as u64),
                task::memory::remedy()
            );
            self.file.fail(format_args!("the line at offset {}", self.at), why)
        }
    }

    fn count_as_input(&self) {
        task::with(|task| task.metrics.input_bytes += self.len as u64);
    }
}

impl Iterator for LineChunks {
    type Item = Text;

    #[inline(never)]
    fn next(&mut self) -> Option<Text> {
        self.advance().then(|| {
            self.count_as_input();
            Text::from(&*self.file.decode(self.at, &self.buffer[..self.len]))
        })
    }
}

/// Runs `look` without adding to the input metrics. It is for reading parts of a file that other tasks count.
pub fn without_counting_input<R>(look: impl FnOnce() -> R) -> R {
    let counted = task::with(|task| task.metrics.input_bytes);
    let seen = look();
    task::with(|task| task.metrics.input_bytes = counted);
    seen
}

/// The lines of a split, each as `make` cuts it from its chunk.
pub fn split<T>(split: FileSplit, make: impl Fn(&Text, Range<usize>) -> T) -> impl Iterator<Item = T> {
    let (mut chunks, mut chunk, mut start) = (LineChunks::of(split), Text::default(), 0);
    std::iter::from_fn(move || {
        loop {
            if let Some(line) = line_ending::next_line(chunk.as_bytes(), &mut start) {
                origin::advance();
                return Some(make(&chunk, line));
            }
            // The old chunk goes first, so that the new one can have its memory.
            chunk = Text::default();
            (chunk, start) = (chunks.as_mut()?.next()?, 0);
        }
    })
}

/// Yields lines one at a time, as bytes that have not been checked to be UTF-8.
pub trait LineReader {
    fn next_line(&mut self) -> Option<Line<'_>>;
}

pub struct Line<'b> {
    pub offset: u64,
    /// The line, including its line ending.
    pub bytes: &'b [u8],
    len: usize,
}

impl<'b> Line<'b> {
    /// The first line of `bytes`, which are at `offset` in their file.
    #[inline]
    fn first(bytes: &'b [u8], offset: u64) -> Self {
        match line_ending::find(bytes) {
            Some(len) => Self { offset, bytes: &bytes[..len + line_ending::len(&bytes[len..])], len },
            None => Self { offset, bytes, len: bytes.len() },
        }
    }

    #[inline]
    pub fn content(&self) -> &'b [u8] {
        &self.bytes[..self.len]
    }
}

/// Reads [`LineChunks`] line by line, dropping the file's BOM.
pub struct Lines {
    chunks: LineChunks,
    /// How many bytes of the current chunk have been returned.
    used: usize,
    count: u64,
}

impl Lines {
    pub fn new(chunks: LineChunks) -> Self {
        Self { chunks, used: 0, count: 0 }
    }

    /// How many lines have been returned or skipped.
    #[inline]
    pub fn count(&self) -> u64 {
        self.count
    }

    #[inline]
    fn fill(&mut self) -> bool {
        self.used < self.chunks.len || self.refill()
    }

    #[inline(never)]
    fn refill(&mut self) -> bool {
        self.chunks.advance();
        self.chunks.count_as_input();
        let has_bom = self.chunks.at == 0 && self.chunks.buffer[..self.chunks.len].starts_with(BOM);
        self.used = if has_bom { BOM.len() } else { 0 };
        self.used < self.chunks.len
    }

    /// Skips the lines that start before `offset`.
    pub fn skip_to(&mut self, offset: u64) {
        while self.fill() && self.chunks.at + (self.used as u64) < offset {
            self.next_line();
        }
    }

    /// Peeks at the start of the file: its first line, and the others that end within its first chunk. The result does
    /// not depend on how many bytes each read of the storage returns.
    pub fn preview(&mut self) -> Preview<'_> {
        self.fill();
        let LineChunks { buffer, len, .. } = &self.chunks;
        let end = match buffer.get(..CHUNK - 1) {
            Some(start) => memrchr2(b'\n', b'\r', start)
                .map_or_else(|| Line::first(&buffer[..*len], 0).bytes.len(), |ending| ending + 1),
            None => buffer.len(),
        };
        Preview {
            rest: &buffer[self.used..end],
            offset: self.used as u64,
            is_whole_file: buffer.len() < CHUNK - 1,
        }
    }
}

impl LineReader for Lines {
    #[inline]
    fn next_line(&mut self) -> Option<Line<'_>> {
        if !self.fill() {
            return None;
        }
        let line =
            Line::first(&self.chunks.buffer[self.used..self.chunks.len], self.chunks.at + self.used as u64);
        self.used += line.bytes.len();
        self.count = self.count.wrapping_add(1);
        Some(line)
    }
}

#[derive(Clone, Copy)]
pub struct Preview<'b> {
    rest: &'b [u8],
    offset: u64,
    pub is_whole_file: bool,
}

impl Preview<'_> {
    /// The file offset of the next line.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Skips ahead to the line that starts at `offset`.
    pub fn from(self, offset: u64) -> Self {
        Self { rest: &self.rest[(offset - self.offset) as usize..], offset, ..self }
    }
}

impl LineReader for Preview<'_> {
    fn next_line(&mut self) -> Option<Line<'_>> {
        let line = (!self.rest.is_empty()).then(|| Line::first(self.rest, self.offset))?;
        (self.rest, self.offset) = (&self.rest[line.bytes.len()..], self.offset + line.bytes.len() as u64);
        Some(line)
    }
}
