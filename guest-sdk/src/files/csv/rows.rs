//! Joins lines into rows where quotes span them, and splits rows into cells.

use std::ops::Range;

use csv_core::{ReadFieldResult, ReaderBuilder};
use memchr::{memchr, memchr_iter, memchr2};
use nmhost_protocol::units::Size;

use crate::files::lines::LineReader;
use crate::files::problem::{Excerpt, Problem, Result};

/// Whether a line ends within quotes, given whether it starts so. A quote opens only at a cell's start.
#[inline]
pub fn ends_quoted(line: &[u8], mut is_quoted: bool, separator: u8) -> bool {
    let mut after_closing = 0;
    for quote in memchr_iter(b'"', line) {
        if is_quoted {
            (is_quoted, after_closing) = (false, quote + 1);
        } else {
            is_quoted = quote == after_closing || line[quote - 1] == separator;
        }
    }
    is_quoted
}

pub struct Rows<L> {
    lines: L,
    separator: u8,
    max_size: u64,
    joined: Vec<u8>,
}

impl<L: LineReader> Rows<L> {
    pub fn new(lines: L, separator: u8, max_size: u64) -> Self {
        Self { lines, separator, max_size, joined: Vec::new() }
    }

    /// Shows `take` the offset and the bytes of the next row, if that starts before `end`.
    #[inline]
    pub fn next<R>(
        &mut self,
        end: u64,
        take: impl FnOnce(u64, &[u8]) -> R,
    ) -> std::result::Result<Option<R>, (u64, String)> {
        let Some(line) = self.lines.next_line().filter(|line| line.offset < end) else { return Ok(None) };
        let offset = line.offset;
        if !ends_quoted(line.content(), false, self.separator) {
            return Ok(Some(take(offset, line.content())));
        }
        line.bytes.clone_into(&mut self.joined);
        self.join().map_err(|why| (offset, why))?;
        Ok(Some(take(offset, &self.joined)))
    }

    fn join(&mut self) -> std::result::Result<(), String> {
        let why = loop {
            if self.joined.len() as u64 > self.max_size {
                let remedy = "if it is truly so long, raise Input::from(path).max_record_size(bytes)";
                break format!("is not closed within {}; {remedy}", Size(self.max_size));
            }
            match self.lines.next_line() {
                None => break "is never closed; the file is cut short, or the quote must be doubled".into(),
                Some(line) if ends_quoted(line.content(), true, self.separator) => {
                    self.joined.extend(line.bytes)
                }
                Some(line) => {
                    self.joined.extend(line.content());
                    return Ok(());
                }
            }
        };
        let start = String::from_utf8_lossy(&self.joined[..self.joined.len().min(1000)]);
        Err(format!("a quote in {} {why}", Excerpt(&start)))
    }
}

/// The cells of one row, in buffers that the next uses again.
pub struct Row {
    text: String,
    /// With whether each was in quotes.
    cells: Vec<(Range<usize>, bool)>,
    separator: u8,
    /// Building it takes longer than reading a small file.
    unquoter: Option<Box<csv_core::Reader>>,
    unquoted: Vec<u8>,
    len: usize,
}

impl Row {
    pub fn new(separator: u8) -> Self {
        Self {
            text: String::new(),
            cells: Vec::new(),
            separator,
            unquoter: None,
            unquoted: Vec::new(),
            len: 0,
        }
    }

    #[inline]
    pub fn split(&mut self, text: &str) -> Result {
        text.clone_into(&mut self.text);
        self.cells.clear();
        self.len = text.len();
        let (bytes, mut start) = (text.as_bytes(), 0);
        loop {
            let (cell, end) = if bytes.get(start) == Some(&b'"') {
                self.quoted(text, start)?
            } else {
                let len = bytes[start..].iter().position(|byte| *byte == self.separator);
                let end = len.map_or(bytes.len(), |len| start + len);
                ((start..end, false), end)
            };
            self.cells.push(cell);
            if end == bytes.len() {
                return Ok(());
            }
            start = end + 1;
        }
    }

    /// The cell whose opening quote is at `start`, and where it ends.
    fn quoted(&mut self, text: &str, start: usize) -> Result<((Range<usize>, bool), usize)> {
        let (bytes, separator) = (text.as_bytes(), self.separator);
        let is_end = |at: usize| bytes.get(at).is_none_or(|byte| *byte == separator);
        if let Some(len) = memchr(b'"', &bytes[start + 1..]).filter(|len| is_end(start + len + 2)) {
            return Ok(((start + 1..start + 1 + len, true), start + len + 2));
        }
        let unquoter =
            self.unquoter.get_or_insert_with(|| ReaderBuilder::new().delimiter(separator).build().into());
        unquoter.reset();
        self.unquoted.resize(self.unquoted.len().max(bytes.len()), 0);
        let (result, taken, len) = unquoter.read_field(&bytes[start..], &mut self.unquoted);
        let end = start + taken - usize::from(matches!(result, ReadFieldResult::Field { .. }));
        let (stored, cell) =
            (&text[start..end], str::from_utf8(&self.unquoted[..len]).map_err(Problem::new)?);
        // The parser forgives text after a closing quote, which is how a quote that was not doubled looks.
        let quoted = stored.trim_end_matches(' ');
        let cell = &cell[..cell.len().saturating_sub(stored.len() - quoted.len())];
        if !quoted.ends_with('"')
            || quoted.len() != cell.len() + memchr_iter(b'"', cell.as_bytes()).count() + 2
        {
            let (number, stored) = (self.cells.len() + 1, Excerpt(stored));
            return Err(Problem::new(format_args!(
                "field {number}, {stored}, goes on after its closing quote; a quote within quotes must be doubled"
            )));
        }
        self.text.push_str(cell);
        Ok(((self.text.len() - cell.len()..self.text.len(), true), end))
    }

    #[inline]
    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// Its text, and whether it was in quotes.
    #[inline]
    pub fn cell(&self, column: usize) -> (&str, bool) {
        let (range, is_quoted) = &self.cells[column];
        (&self.text[range.clone()], *is_quoted)
    }

    pub fn cells(&self) -> impl DoubleEndedIterator<Item = (&str, bool)> + ExactSizeIterator {
        (0..self.width()).map(|column| self.cell(column))
    }

    /// As the file has it.
    pub fn stored(&self) -> &str {
        &self.text[..self.len]
    }

    pub fn has_line_break(&self) -> bool {
        memchr2(b'\n', b'\r', self.stored().as_bytes()).is_some()
    }
}
