//! Finds a file's header or first row and its separator, and detects a header that is repeated later.

use std::cmp::Reverse;

use itertools::Itertools;

use super::dialect::Dialect;
use super::rows::Row;
use super::sample::{MAX_ROWS, SampleRow, samples};
use crate::files::input_file::InputFile;
use crate::files::lines::{LineReader, Preview};
use crate::files::record_error::{Excerpt, RecordError, Result};
use crate::files::shape::Field;

const SEPARATORS: &[u8] = b",;\t|";

/// Looks through a file's first rows with each separator that it may have.
pub struct HeaderSearch<'f> {
    file: &'f InputFile,
    pub lines: Preview<'f>,
    /// The candidate dialects, grouped by separator.
    pub candidates: Vec<Vec<Dialect>>,
}

/// A file's header or first record, and the candidate dialects for the separator that split it.
pub type FirstRow<'s> = (SampleRow, &'s [Dialect]);

impl<'f> HeaderSearch<'f> {
    pub fn new(file: &'f InputFile, mut lines: Preview<'f>) -> Self {
        let mut separator = file.options.separator;
        // Excel names the separator in a first line such as `sep=;`.
        let mut rest = lines;
        if let Some(&[b's', b'e', b'p', b'=', named]) = rest.next_line().map(|line| line.content())
            && (SEPARATORS.contains(&named) || separator == Some(named))
        {
            (lines, separator) = (rest, separator.or(Some(named)));
        }
        let separators = if separator.is_some() { separator.as_slice() } else { SEPARATORS };
        let candidates = separators.iter().map(|mark| Dialect::candidates(*mark, &file.options)).collect();
        Self { file, lines, candidates }
    }

    /// The first non-empty row, split by the only separator for which its number of cells `fits`.
    pub fn first_row(&self, fits: impl Fn(usize) -> bool) -> Option<FirstRow<'_>> {
        let first = |dialects| Some((samples(self.lines, dialects).next()?, dialects));
        let default = first(&self.candidates[0][..])?;
        let mut fitting = (self.candidates.iter().filter_map(|dialects| first(dialects)))
            .filter(|(row, _)| row.cells.len() > 1 && fits(row.cells.len()));
        match (fitting.next(), fitting.next()) {
            (Some((_, one)), Some((_, other))) => self.file.refuse(format_args!(
                "could be separated by {:?} or by {:?}; say which, with Input::from(path).separator(mark)",
                one[0].separator as char, other[0].separator as char
            )),
            (only, _) => Some(only.unwrap_or(default)),
        }
    }

    /// A placeholder for the first row of a file that has only empty lines.
    pub fn empty_row(&self) -> FirstRow<'_> {
        let (offset, cells) = (self.lines.offset(), vec![String::new()]);
        (
            SampleRow { offset, end: offset, raw: String::new(), cells, is_all_quoted: false },
            &self.candidates[0],
        )
    }

    /// Finds the header of a file that is read as a struct. `wanted` are the fields that no partition column fills.
    pub fn header(&self, fields: &[Field], wanted: &[&Field]) -> Option<FirstRow<'_>> {
        let Some(best) = self.best_header(fields, wanted) else {
            let first = samples(self.lines, &self.candidates[0]).next()?;
            return self.fail_for_header(&first, wanted);
        };
        Some(self.earlier_header(fields, &best.0).unwrap_or(best))
    }

    /// Picks the row that names the most fields, and among those the widest.
    fn best_header(&self, fields: &[Field], wanted: &[&Field]) -> Option<FirstRow<'_>> {
        let mut best = None;
        for dialects in &self.candidates {
            let mut full_widths = Vec::new();
            for row in samples(self.lines, dialects) {
                let (named, width) = (count_named(fields, &row), row.cells.len());
                let names_all = wanted.iter().all(|field| !field.find_in(&row.cells).is_empty());
                if names_all && width > 1 {
                    return Some((row, dialects));
                }
                // A row with only some of the names is more likely data if a full row of the same width is above it.
                let is_data = !names_all && full_widths.contains(&width);
                full_widths.extend(row.cells.iter().all(|cell| !cell.is_empty()).then_some(width));
                let rank = (named, width, Reverse(row.offset));
                if named > 0 && !is_data && best.as_ref().is_none_or(|(best, _)| rank > *best) {
                    best = Some((rank, (row, &dialects[..])));
                }
            }
        }
        best.map(|(_, found)| found)
    }

    /// Finds a header above `later` that has its own records, as in concatenated files, so they are
    /// not skipped as a title.
    fn earlier_header(&self, fields: &[Field], later: &SampleRow) -> Option<FirstRow<'_>> {
        let is_header = |row: &SampleRow| match count_named(fields, row) {
            0 => false,
            1 => row.cells.iter().all(|cell| later.cells.contains(cell)),
            _ => true,
        };
        self.candidates.iter().find_map(|dialects| {
            let above = samples(self.lines, dialects).take_while(|row| row.offset < later.offset);
            let (row, _) = above
                .tuple_windows()
                .find(|(row, next)| row.cells.len() == next.cells.len() && is_header(row))?;
            Some((row, &dialects[..]))
        })
    }

    fn fail_for_header<T>(&self, first: &SampleRow, wanted: &[&Field]) -> T {
        let names = wanted.iter().map(|field| field.name).join(", ");
        let advice = match first.raw.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            true => "it is not UTF-8, so name its encoding with Input::from(path).encoding(name)",
            false => {
                "if it has none, or an unusual separator, use Input::from(path).header(false) or .separator(mark)"
            }
        };
        let first = Excerpt(&first.raw);
        self.file.refuse(format_args!(
            "has no header that names {names} in its first {MAX_ROWS} rows, which start with {first}; {advice}"
        ))
    }
}

fn count_named(fields: &[Field], row: &SampleRow) -> usize {
    fields.iter().filter(|field| !field.find_in(&row.cells).is_empty()).count()
}

pub struct Header {
    pub names: Vec<String>,
    raw: String,
}

impl Header {
    pub fn new(row: &SampleRow) -> Self {
        Self { names: row.cells.iter().map(|name| name.trim().into()).collect(), raw: row.raw.clone() }
    }

    #[inline]
    fn position(&self, cell: &str) -> Option<usize> {
        let cell = cell.trim_start_matches('\u{feff}').trim_ascii();
        self.names.iter().position(|name| name.eq_ignore_ascii_case(cell))
    }

    /// Fails if a row of the right width holds the header's names, in any order.
    #[inline]
    pub fn refuse_repeat(&self, row: &Row) -> Result {
        if row.width() < 2 || row.cells().any(|(cell, _)| self.position(cell).is_none()) {
            return self.refuse_after_bom(row);
        }
        self.refuse_names(row)
    }

    /// Fails if the row is a BOM and then the header. Comparing cells misses that, as a quote after
    /// a BOM opens no cell.
    #[inline]
    fn refuse_after_bom(&self, row: &Row) -> Result {
        match row.raw().strip_prefix('\u{feff}') {
            Some(raw) if raw == self.raw => Err(repeated_header()),
            _ => Ok(()),
        }
    }

    #[cold]
    fn refuse_names(&self, row: &Row) -> Result {
        let positions = Vec::from_iter(row.cells().filter_map(|(cell, _)| self.position(cell)));
        // `CsvWriter` marks a record that looks like a header by quoting only its first cell.
        let is_record =
            !row.cells().map(|(_, is_quoted)| is_quoted).all_equal() || !positions.iter().all_unique();
        match row.raw() == self.raw {
            false if is_record => Ok(()),
            false if !positions.is_sorted() => Err(different_header(row)),
            _ => Err(repeated_header()),
        }
    }

    /// Fails if a row of the wrong width has several of the header's names, or its only name.
    #[cold]
    pub fn refuse_different_header(&self, row: &Row) -> Result {
        let named =
            row.cells().filter(|(cell, _)| !cell.is_empty()).filter_map(|(cell, _)| self.position(cell));
        if named.unique().count() >= self.names.len().min(2) { Err(different_header(row)) } else { Ok(()) }
    }
}

#[cold]
fn repeated_header() -> RecordError {
    RecordError::new("it is the header again, as where files were joined; read them apart")
}

/// The error for a different header. It cannot be skipped, because the rows beneath it have other columns.
fn different_header(row: &Row) -> RecordError {
    let row = Excerpt(row.raw());
    RecordError::new(format_args!("{row} is another header, as where files were joined; read them apart"))
        .affecting_file()
}
