//! Reads and writes CSV. A file is [rows] of cells, and its [layout] is inferred from its first rows.

mod boundary;
mod dialect;
mod format;
mod header;
mod layout;
mod reader;
mod record;
mod rows;
mod sample;
mod untyped;
mod writer;

use std::sync::Arc;

use serde::de::DeserializeOwned;

pub use self::dialect::{quoting_mark, separator};
use self::format::CsvFormat;
pub use self::format::table_columns;
use self::reader::CsvReader;
pub use self::untyped::{CsvRows, Header};

use super::output::{FileFormat, Save};
use super::record_type::RecordType;
use super::shape::Shape;
use super::splits::FileSplit;
use crate::{BadRecord, Data, Input, Output, Rdd, Result, SparkContext};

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
        let record = Arc::new(RecordType::of::<T>());
        self.read("csv_file", input.into(), move |split| records::<T>(split, record.clone()))
    }

    /// The records of CSV files that are not a `T`, with the reasons.
    #[track_caller]
    pub fn csv_bad_records<T: DeserializeOwned + 'static>(
        &self,
        input: impl Into<Input>,
    ) -> Rdd<'static, BadRecord> {
        let record = Arc::new(RecordType::of::<T>());
        self.read_bad_records("csv_bad_records", input.into(), move |split| {
            records::<T>(split, record.clone())
        })
    }
}

fn records<T: DeserializeOwned>(split: FileSplit, record: Arc<RecordType>) -> impl Iterator<Item = T> {
    let mut reader = CsvReader::open(split, record);
    std::iter::from_fn(move || reader.as_mut()?.next())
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
        let (output, shape) = (output.into(), Shape::with_logical_types::<T>());
        let mut format = CsvFormat::new(&output, output.stored_shape(Shape::of::<T>())?)?;
        let columns = format.columns(&output.stored_shape(shape.clone())?);
        let save = Save::new("save_as_csv", &output, FileFormat::CSV, Some(columns))?;
        save.check_partition_fits(&shape)?;
        format.row_check = save.row_check();
        match output.partition_columns() {
            [] => save.unpartitioned(self, move |items, file| format.write_all(items, file)),
            _ => save.partitioned_records(self, format),
        }
    }
}
