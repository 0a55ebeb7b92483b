//! Reads rows as cells of text, for a reader that has no record type.

#![allow(missing_docs)]

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;

use super::header::{FirstRow, HeaderSearch};
use super::reader::CsvReader;
use super::sample::{SampleRow, samples};
use crate::files::input::ReadOptions;
use crate::files::input_file::InputFile;
use crate::files::lines::{LineChunks, Lines};
use crate::files::record_type::RecordType;
use crate::files::untyped::TextSplit;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Header {
    Absent,
    FirstRow,
    /// The file's first rows show whether it has one, and which rows above are a title.
    Detected,
}

/// The rows that start within a split.
pub struct CsvRows {
    reader: CsvReader,
    /// Holds a cell whose quote follows a space.
    unquoted: std::cell::OnceCell<Vec<String>>,
}

impl CsvRows {
    /// Unless the header is detected, rows may have any width.
    pub fn open(TextSplit(mut split): TextSplit, header: Header) -> Option<Self> {
        split.text_range()?;
        let mut options = ReadOptions::clone(&split.file.options);
        options.header = Some(header == Header::FirstRow);
        if header == Header::Detected {
            let mut lines = Lines::new(LineChunks::open(split.file.clone(), 0..u64::MAX));
            let search = HeaderSearch::new(&split.file, lines.preview());
            let found = search.table_start(&split.file);
            options.header = Some(found.is_some_and(|(row, _)| is_header(&row)));
            options.detects_table = true;
        }
        split.file.options = Arc::new(options);
        let mut reader = CsvReader::open(split, Arc::new(RecordType::of::<Vec<Option<String>>>()))?;
        if header != Header::Detected {
            reader.layout.read_cells_as_they_are();
        }
        Some(Self { reader, unquoted: Default::default() })
    }

    pub fn names(&self) -> Option<&[String]> {
        self.reader.layout.header.as_ref().map(|header| &header.names[..])
    }

    /// How many cells the header or the first row has.
    pub fn columns(&self) -> usize {
        self.reader.layout.columns.len()
    }

    /// How many cells every row must have, if the header was detected.
    pub fn expected_width(&self) -> Option<usize> {
        self.reader.layout.width
    }

    pub fn separator(&self) -> u8 {
        self.reader.layout.dialect.separator
    }

    /// Moves to the next row, and gives its offset.
    pub fn advance(&mut self) -> Option<u64> {
        self.unquoted.take();
        let offset = self.reader.next_row()?;
        self.reader.check_quotes::<Vec<Option<String>>>(offset);
        Some(offset)
    }

    pub fn width(&self) -> usize {
        self.reader.row.width()
    }

    /// A cell's text, and whether its quotes tell it from a null.
    #[inline]
    pub fn cell(&self, column: usize) -> (&str, bool) {
        let (layout, (text, is_quoted)) = (&self.reader.layout, self.reader.row.cell(column));
        match text.trim_matches(' ') {
            _ if !layout.is_padded || is_quoted => (text, is_quoted && !layout.quotes_nulls),
            text if text.len() > 1 && text.bytes().next() == layout.dialect.quote => {
                (&self.unquoted.get_or_init(|| self.unquote_padded())[column], true)
            }
            text => (text, false),
        }
    }

    #[cold]
    fn unquote_padded(&self) -> Vec<String> {
        let unquote = |(raw, _): (&str, bool)| {
            let (raw, mut text) = (raw.trim_matches(' '), String::new());
            let is_whole =
                raw.starts_with('"') && self.reader.layout.dialect.unquote(raw, &mut text) == Some("");
            if is_whole { text } else { raw.into() }
        };
        self.reader.row.cells().map(unquote).collect()
    }

    /// The row as the file has it.
    pub fn raw(&self) -> &str {
        self.reader.row.raw()
    }

    /// Names the file and a line, for an error.
    pub fn position(&self, offset: u64) -> String {
        format!("{}, {}", self.reader.file.info.path, self.reader.file.line_at(offset))
    }
}

/// Names do not look like numbers, dates or times. Years may name columns, if words name others.
fn is_header(row: &SampleRow) -> bool {
    let cells = Vec::from_iter(row.cells.iter().map(|cell| cell.trim()).filter(|cell| !cell.is_empty()));
    let is_value = |cell: &&str| {
        cell.contains(|c: char| c.is_ascii_digit())
            && cell.chars().all(|c| "0123456789+-.,:/ TZeE".contains(c))
    };
    let years = Vec::from_iter(cells.iter().filter_map(|cell| cell.parse::<u16>().ok()));
    let has_years =
        years.len() > 1 && years.iter().all(|year| (1900..2200).contains(year)) && years.is_sorted();
    match cells.iter().filter(|cell| is_value(cell)).count() {
        0 => true,
        values => has_years && values == years.len() && !is_value(&cells[0]),
    }
}

/// Where a table seems to start, if one mark separates its cells.
struct TableStart {
    rank: (usize, Reverse<usize>, usize),
    row: SampleRow,
    /// The line above, if nothing shows that it is a title and not the table's own first row.
    doubtful_title: Option<String>,
}

impl TableStart {
    fn of(rows: &[SampleRow]) -> Option<Self> {
        let is_filled = |cell: &String| !cell.trim().is_empty();
        // A title stands in the first cell. pandas leaves that one empty in a header, since it is the index's.
        let is_no_title = |row: &SampleRow| match &row.cells[..] {
            [_, second] => is_filled(second),
            cells => cells.iter().filter(|cell| is_filled(cell)).count() > 1,
        };
        let found = rows.iter().position(is_no_title)?;
        let (width, has_names) = (rows[found].cells.len(), is_header(&rows[found]));
        let is_alike = |row: &&SampleRow| row.cells.len().abs_diff(width) <= 1 && row.cells.len() > 1;
        let alike = rows[found..].iter().filter(is_alike).count();
        let above = |at: usize| rows[..at].last().filter(|above| above.end == rows[at].offset);

        // Values have no title directly above them, so rows of their width are the table's, with empty cells.
        let mut start = found;
        while !has_names && above(start).is_some_and(|above| above.cells.len() == width) {
            start -= 1;
        }
        let title = above(found).filter(|_| start == found);
        // One column of text may hold a mark here and there, or in every row beneath its name.
        let has_title = alike * 2 > rows.len() - found && alike > 1 && (title.is_none() || has_names);
        // A spreadsheet pads its title to the table's width. With two columns, so does a row whose second is empty.
        let is_doubtful =
            |title: &&SampleRow| title.cells.len() <= 2 && rows[found + 1..].iter().all(is_header);
        (found == 0 || start < found || has_title).then(|| Self {
            rank: (alike, Reverse(start), width),
            row: rows[start].clone(),
            doubtful_title: title.filter(is_doubtful).map(|title| title.raw.chars().take(100).collect()),
        })
    }
}

impl HeaderSearch<'_> {
    /// The first row of the table, by the separator that gives most rows the same number of cells. Rows above it have at
    /// most one cell with text, as titles do.
    pub fn table_start(&self, file: &InputFile) -> Option<FirstRow<'_>> {
        let found = self.candidates.iter().filter_map(|dialects| {
            Some((TableStart::of(&Vec::from_iter(samples(self.lines, dialects)))?, &dialects[..]))
        });
        let mut ranked = found.sorted_by_key(|(start, _)| Reverse(start.rank));
        match (ranked.next(), ranked.next()) {
            (Some((best, one)), Some((next, other))) if best.rank == next.rank => file.refuse(format_args!(
                "could be separated by {:?} or by {:?}; say which, with Input::from(path).separator(mark)",
                one[0].separator as char, other[0].separator as char
            )),
            (Some((TableStart { doubtful_title: Some(title), .. }, dialects)), _) => file.refuse(format_args!(
                "has the line {title:?}, which could be a title or the first row. Put an empty line beneath a title. \
                 If there is one column, quote the values that have {:?}",
                dialects[0].separator as char
            )),
            (Some((start, dialects)), _) => Some((start.row, dialects)),
            (None, _) => Some((samples(self.lines, &self.candidates[0]).next()?, &self.candidates[0])),
        }
    }
}
