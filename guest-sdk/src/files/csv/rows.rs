//! Joins lines into rows where quotes span them, and splits rows into cells.

use std::ops::Range;

use memchr::memchr2;
use nmhost_protocol::units::Size;

use super::dialect::Dialect;
use crate::data::scan;
use crate::files::lines::LineReader;
use crate::files::record_error::{Excerpt, RecordError, Result};

const PADDING: &str = match str::from_utf8(&[0; scan::BLOCK]) {
    Ok(zeros) => zeros,
    Err(_) => "",
};

pub struct Rows<L> {
    lines: L,
    dialect: Dialect,
    max_size: u64,
    joined: Vec<u8>,
}

/// A row with a quote that is not closed.
pub struct UnclosedQuote {
    pub offset: u64,
    /// The row's first bytes.
    pub start: String,
    pub why: String,
}

impl<L: LineReader> Rows<L> {
    pub fn new(lines: L, dialect: Dialect, max_size: u64) -> Self {
        Self { lines, dialect, max_size, joined: Vec::new() }
    }

    #[inline]
    pub fn lines(&self) -> &L {
        &self.lines
    }

    /// Returns the lines that have not been read.
    pub fn into_lines(self) -> L {
        self.lines
    }

    /// Calls `take` with the offset and the bytes of the next row, if that row starts before `end`.
    #[inline]
    pub fn next<R>(
        &mut self,
        end: u64,
        take: impl FnOnce(u64, &[u8]) -> R,
    ) -> std::result::Result<Option<R>, UnclosedQuote> {
        let Some(line) = self.lines.next_line().filter(|line| line.offset < end) else { return Ok(None) };
        let offset = line.offset;
        if !self.dialect.ends_quoted(line.content(), false) {
            return Ok(Some(take(offset, line.content())));
        }
        line.bytes.clone_into(&mut self.joined);
        self.join(offset)?;
        Ok(Some(take(offset, &self.joined)))
    }

    fn join(&mut self, offset: u64) -> std::result::Result<(), UnclosedQuote> {
        let why = loop {
            if self.joined.len() as u64 > self.max_size {
                let remedy = "if it is truly so long, raise Input::from(path).max_record_size(bytes)";
                break format!("is not closed within {}; {remedy}", Size(self.max_size));
            }
            match self.lines.next_line() {
                None => break "is never closed; the file is cut short, or the quote must be doubled".into(),
                Some(line) if self.dialect.ends_quoted(line.content(), true) => {
                    self.joined.extend(line.bytes)
                }
                Some(line) => {
                    self.joined.extend(line.content());
                    return Ok(());
                }
            }
        };
        let start = String::from_utf8_lossy(&self.joined[..self.joined.len().min(1000)]).into_owned();
        Err(UnclosedQuote { offset, why: format!("a quote in {} {why}", Excerpt(&start)), start })
    }
}

/// The cells of one row. Its buffers are reused for the next row.
pub struct Row {
    /// The raw row, a separator, a block for searches to run into, and the text of the cells that had to be unescaped.
    text: String,
    /// Each cell's range in `text`, and whether the cell was quoted.
    cells: Vec<(Range<usize>, bool)>,
    dialect: Dialect,
    len: usize,
}

impl Row {
    pub fn new(dialect: Dialect) -> Self {
        Self { text: String::new(), cells: Vec::new(), dialect, len: 0 }
    }

    #[inline]
    pub fn split(&mut self, text: &str) -> Result {
        text.clone_into(&mut self.text);
        let separator = self.dialect.separator;
        self.text.push(separator.into());
        self.text.push_str(PADDING);
        self.cells.clear();
        self.len = text.len();
        let (bytes, mut start) = (text.as_bytes(), 0);
        loop {
            let (cell, end) = match self.dialect.quote {
                Some(quote) if bytes.get(start) == Some(&quote) => self.quoted(text, start, quote)?,
                _ => {
                    let len = scan::find_either(&self.text.as_bytes()[start..], separator, separator);
                    let end = len.map_or(bytes.len(), |len| start + len);
                    ((start..end, false), end)
                }
            };
            self.cells.push(cell);
            if end == bytes.len() {
                return Ok(());
            }
            start = end + 1;
        }
    }

    /// Parses the cell whose opening quote is at `start`. Returns the cell and the offset of its end.
    fn quoted(&mut self, text: &str, start: usize, quote: u8) -> Result<((Range<usize>, bool), usize)> {
        let (bytes, Dialect { separator, escape, .. }) = (text.as_bytes(), self.dialect);
        let is_end = |at: usize| bytes.get(at).is_none_or(|byte| *byte == separator);
        let mark = memchr2(quote, escape.unwrap_or(quote), &bytes[start + 1..]).map(|len| start + 1 + len);
        if let Some(closing) = mark.filter(|at| bytes[*at] == quote && is_end(at + 1)) {
            return Ok(((start + 1..closing, true), closing + 1));
        }
        let first = self.text.len();
        let rest = self.dialect.unquote(&text[start..], &mut self.text);
        let end = rest.and_then(|rest| {
            let after = text.len() - rest.len();
            (after..=after + rest.len() - rest.trim_start_matches(' ').len()).find(|at| is_end(*at))
        });
        if let Some(end) = end {
            return Ok(((first..self.text.len(), true), end));
        }
        let rest = rest.unwrap_or_default();
        let end = text.len() - rest.len() + rest.find(char::from(separator)).unwrap_or(rest.len());
        Err(RecordError::new(format_args!(
            "field {}, {}, goes on after its closing quote; a quote within quotes must be doubled, unless the file \
             has no quoting, which Input::from(path).quote(None) says",
            self.cells.len() + 1,
            Excerpt(&text[start..end])
        )))
    }

    #[inline]
    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// A cell's text, and whether it was quoted.
    #[inline]
    pub fn cell(&self, column: usize) -> (&str, bool) {
        let (range, is_quoted) = &self.cells[column];
        (&self.text[range.clone()], *is_quoted)
    }

    pub fn cells(&self) -> impl DoubleEndedIterator<Item = (&str, bool)> + ExactSizeIterator {
        (0..self.width()).map(|column| self.cell(column))
    }

    /// The row exactly as it is in the file.
    pub fn raw(&self) -> &str {
        &self.text[..self.len]
    }

    pub fn has_line_break(&self) -> bool {
        memchr2(b'\n', b'\r', self.raw().as_bytes()).is_some()
    }
}
