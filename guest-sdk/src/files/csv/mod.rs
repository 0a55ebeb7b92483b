//! CSV: [rows] of cells, whose [layout] each file shows at its start.

mod boundary;
mod cell;
mod layout;
mod numbers;
mod record;
mod rows;
mod writer;

use std::sync::Arc;

use serde::de::DeserializeOwned;

use self::layout::Layout;
use self::record::Record;
use self::rows::{Row, Rows};
use self::writer::Writer;
use super::file::File;
use super::lines::{Chunks, Lines};
use super::shape::Shape;
use super::splits::Piece;
use super::tokens::Tokens;
use crate::task::fail_for_good;
use crate::{Data, Error, Input, Output, Rdd, Result, SparkContext};

pub fn separator(separator: char) -> Result<u8, String> {
    let is_fit =
        separator.is_ascii() && !separator.is_ascii_alphanumeric() && !"\"\r\n.+-".contains(separator);
    is_fit.then_some(separator as u8).ok_or_else(|| {
        format!("{separator:?} cannot separate CSV fields; use an ASCII mark such as ',', ';', '|' or a tab")
    })
}

impl SparkContext {
    /// The records of CSV files.
    ///
    /// A struct's fields are matched to columns by name, whatever their order, letter case or surrounding
    /// spaces, and other columns are ignored. The names also show which row is the header, and whether the
    /// separator is a comma, a semicolon, a tab or a bar. A tuple takes the columns in order, with no header.
    /// Empty rows are skipped, and an empty field is `None`. A record that is not a `T`, or is ambiguous,
    /// fails the job with its file, line, field and value. [`Input`] has the options.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("towns.csv");
    /// #[derive(serde::Deserialize)]
    /// struct Town {
    ///     name: String,
    ///     people: Option<u32>,
    /// }
    /// std::fs::write(&path, "Census\n\nPeople;Name\n120;Aue\n;Bree\n")?;
    /// let towns = sc.csv_file::<Town>(&path).map(|town| (town.name, town.people));
    /// assert_eq!(towns.collect()?, [("Aue".into(), Some(120)), ("Bree".into(), None)]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn csv_file<T: DeserializeOwned + 'static>(&self, input: impl Into<Input>) -> Rdd<'static, T> {
        let shape = Arc::new(Shape::of::<T>());
        self.read("csv_file", input.into(), move |piece| {
            let mut reader = Reader::open(piece, &shape);
            std::iter::from_fn(move || reader.as_mut()?.next())
        })
    }
}

struct Reader {
    file: File,
    layout: Layout,
    rows: Rows<Lines>,
    row: Row,
    /// Records that start here or later are another partition's.
    end: u64,
}

impl Reader {
    fn open(piece: Piece, shape: &Shape) -> Option<Self> {
        let (range, file) = (piece.text_range()?, piece.file);
        let open = |start| Lines::new(Chunks::open(file.clone(), start..u64::MAX));
        let mut lines = open(0);
        let layout = Layout::find(&file, lines.preview(), shape)?;
        // Lines above the header need not be CSV, so they are not read as that.
        if range.start > layout.start {
            lines = open(boundary::first_record(&file, &layout, range.clone())?);
        } else {
            lines.skip_to(layout.start);
        }
        let rows = Rows::new(lines, layout.separator, file.options.max_record_size);
        Some(Self { row: Row::new(layout.separator), file, layout, rows, end: range.end })
    }

    fn next<T: DeserializeOwned>(&mut self) -> Option<T> {
        loop {
            let offset = self.next_row()?;
            match T::deserialize(Record { layout: &self.layout, row: &self.row }) {
                Ok(item) => return Some(item),
                Err(problem) => match problem.missing_column() {
                    Some(name) => self.layout.fail_for_lack_of(name, &self.file),
                    None => self.file.reject(|| self.file.line_at(offset), problem),
                },
            }
        }
    }

    /// Goes on to the next row that has the right cells, and gives its offset.
    fn next_row(&mut self) -> Option<u64> {
        let Self { file, layout, rows, row, end } = self;
        loop {
            let read = rows.next(*end, |offset, bytes| {
                (offset, file.decode_record(offset, bytes).map(|text| row.split(&text)))
            });
            let (offset, split) =
                read.unwrap_or_else(|(offset, why)| file.fail(file.line_at(offset), why))?;
            match split.map(|split| split.and_then(|()| layout.admits(row))) {
                Some(Ok(true)) => return Some(offset),
                Some(Ok(false)) | None => {}
                // A stray quote may have swallowed any number of good records.
                Some(Err(problem)) if row.has_line_break() => file.fail(file.line_at(offset), problem),
                Some(Err(problem)) => file.reject(|| file.line_at(offset), problem),
            }
        }
    }
}

impl<T: Data> Rdd<'_, T> {
    /// Writes CSV, to `part-00000.csv` and so on, each with a header if `T` is a struct or a map. `None` is an
    /// empty field, and empty text is `""`. A list or another struct within a field is JSON. See [`Output`].
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// # let out = dir.path().join("out");
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Square {
    ///     side: i64,
    ///     area: i64,
    /// }
    /// sc.range(2..4, 1).map(|side| Square { side, area: side * side }).save_as_csv(&out)?;
    /// assert_eq!(sc.text_file(&out).collect()?, ["side,area", "2,4", "3,9"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn save_as_csv(&self, output: impl Into<Output>) -> Result<()> {
        let (output, shape) = (output.into(), Shape::of::<T>());
        let separator = separator(output.separator).map_err(Error::new)?;
        let (header, safe) = (output.header, output.spreadsheet_safe);
        self.save("save_as_csv", &output, ".csv", move |items, file| {
            let (mut writer, mut tokens) = (Writer::new(&shape, separator, header, safe), Tokens::default());
            file.write_each(items, |item, bytes| {
                tokens.of(&item).and_then(|value| writer.record(value, bytes)).unwrap_or_else(fail_for_good)
            });
            if let Some(header) = writer.header_if_empty() {
                file.write(&header);
            }
        })
    }
}
