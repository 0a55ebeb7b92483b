//! Reads the CSV records that start within one split of a file.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::layout::CsvLayout;
use super::record::RowDeserializer;
use super::rows::{Row, Rows, UnclosedQuote};
use super::sample::SampleRow;
use super::{boundary, dialect};
use crate::files::input_file::{InputFile, Rejected};
use crate::files::lines::{LineChunks, Lines};
use crate::files::position::SplitSource;
use crate::files::record_error::{Excerpt, RecordError};
use crate::files::record_type::RecordType;
use crate::files::splits::FileSplit;
use crate::task::origin;

pub struct CsvReader {
    pub file: InputFile,
    record_type: Arc<RecordType>,
    pub layout: CsvLayout,
    rows: Rows<Lines>,
    pub row: Row,
    /// Records that start at or after this offset belong to another partition.
    end: u64,
    /// Whether this is a TSV file whose quotes might be literal text.
    may_be_unquoted: bool,
}

impl CsvReader {
    pub fn open(split: FileSplit, record_type: Arc<RecordType>) -> Option<Self> {
        let (range, file) = (split.text_range()?, split.file);
        let open = |start| Lines::new(LineChunks::open(file.clone(), start..u64::MAX));
        let mut lines = open(0);
        let mut layout = CsvLayout::find(&file, lines.preview(), &record_type)?;
        layout.above_header.retain(|row| range.contains(&row.offset));
        // Lines above the header need not be valid CSV, so they are skipped without parsing.
        let mut start = 0;
        if range.start > layout.start {
            start = boundary::first_record(&file, &layout, range.clone())?;
            lines = open(start);
        } else {
            lines.skip_to(layout.start);
        }
        origin::open(SplitSource::lines(&file.info, start));
        Some(Self {
            rows: Rows::new(lines, layout.dialect, file.options.max_record_size),
            row: Row::new(layout.dialect),
            end: range.end,
            may_be_unquoted: layout.dialect.separator == b'\t'
                && !dialect::has_explicit_quoting(&file.options),
            file,
            record_type,
            layout,
        })
    }

    pub fn next<T: DeserializeOwned>(&mut self) -> Option<T> {
        while let Some(row) = self.layout.above_header.pop() {
            self.check_above_header::<T>(&row);
        }
        loop {
            let offset = self.next_row()?;
            self.check_quotes::<T>(offset);
            match T::deserialize(RowDeserializer { layout: &self.layout, row: &self.row }) {
                Ok(item) => return Some(item),
                Err(error) => match (error.missing_column(), &self.layout.header) {
                    (Some(field), Some(header)) => {
                        self.record_type.fail_for_missing_column(field, &self.file, &header.names)
                    }
                    _ => self.file.reject(Rejected::Text(offset, self.row.raw()), error),
                },
            }
        }
    }

    #[inline]
    pub fn check_quotes<T: DeserializeOwned>(&self, offset: u64) {
        if self.may_be_unquoted && self.row.has_line_break() {
            self.check_not_several_records::<T>(offset);
        }
    }

    /// Moves to the next well-formed row, and returns its offset.
    pub fn next_row(&mut self) -> Option<u64> {
        loop {
            let Self { file, layout, rows, row, end, .. } = self;
            if file.has_bad_record() {
                return None;
            }
            origin::move_to(rows.lines().count() + 1);
            let read = rows.next(*end, |offset, bytes| {
                (offset, file.decode_record(offset, bytes).map(|text| row.split(&text)))
            });
            let (offset, split) = match read {
                Ok(read) => read?,
                Err(unclosed) => return self.fail_for_quote(unclosed),
            };
            match split.map(|split| split.and_then(|()| layout.check_row(row))) {
                Some(Ok(true)) => return Some(offset),
                Some(Ok(false)) | None => {}
                Some(Err(error)) => self.reject_row(offset, error),
            }
        }
    }

    #[cold]
    fn reject_row(&self, offset: u64, error: RecordError) {
        let error = match self.layout.dialect.advice(self.row.raw(), &self.file.options) {
            Some(advice) => RecordError::new(format_args!("{error}. But {advice}")).affecting_file(),
            // A stray quote may have swallowed any number of good records.
            None if self.row.has_line_break() => error.affecting_file(),
            None => error,
        };
        self.file.reject(Rejected::Text(offset, self.row.raw()), error)
    }

    #[cold]
    fn fail_for_quote<T>(&self, UnclosedQuote { offset, start, why }: UnclosedQuote) -> T {
        let advice = self.layout.dialect.advice(&start, &self.file.options);
        let advice = advice.unwrap_or("if the file has no quoting, use Input::from(path).quote(None)");
        self.file.fail(self.file.line_at(offset), format_args!("{why}. But {advice}"))
    }

    fn is_record<T: DeserializeOwned>(&self, row: &mut Row, text: &str) -> bool {
        row.split(text).is_ok()
            && self.layout.check_row(row).is_ok_and(|is_record| is_record)
            && T::deserialize(RowDeserializer { layout: &self.layout, row }).is_ok()
    }

    /// Fails if a multi-line TSV row also parses as several unquoted records, which two stray quotes would swallow.
    #[cold]
    fn check_not_several_records<T: DeserializeOwned>(&self, offset: u64) {
        let (raw, mut line) = (self.row.raw(), Row::new(self.layout.dialect.without_quoting()));
        let mut lines = raw.split(['\r', '\n']).filter(|text| !text.is_empty());
        if self.row.width() > 1
            && raw.matches('"').count() == 2
            && lines.all(|text| self.is_record::<T>(&mut line, text))
        {
            self.file.fail(
                self.file.line_at(offset),
                format_args!(
                    "{} is one record if the file quotes its fields, and several if it does not; say which, with \
                     Input::from(path).quote('\"') or .quote(None)",
                    Excerpt(raw)
                ),
            )
        }
    }

    /// Rejects a record above the header, which sorting a file can put there. A title would parse as text, so only a
    /// value in a non-text column marks a row as a record.
    #[cold]
    fn check_above_header<T: DeserializeOwned>(&self, above: &SampleRow) {
        let mut typed = self.layout.columns.iter().filter(|column| !column.is_text);
        if typed.any(|column| above.cells.get(column.index).is_some_and(|cell| !cell.trim().is_empty()))
            && self.is_record::<T>(&mut Row::new(self.layout.dialect), &above.raw)
        {
            let error = RecordError::new(format_args!(
                "{} looks like a record, but is above the header; move the header to the top",
                Excerpt(&above.raw)
            ));
            origin::move_to(self.file.line_number(above.offset));
            self.file.reject(Rejected::Text(above.offset, &above.raw), error)
        }
    }
}
