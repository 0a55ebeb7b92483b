//! Parquet. The library reads and writes columns, and this module turns them into records and back.

#[allow(missing_docs)]
mod calendar;
mod column;
mod column_buffer;
mod encoded_rows;
mod field;
mod format;
mod logical;
#[allow(missing_docs)]
mod pages;
#[allow(missing_docs)]
mod reader;
mod scalar;
mod schema;
mod shred;
mod tree;
mod writer;
mod zstd;

use std::sync::Arc;

use serde::de::DeserializeOwned;

pub use self::calendar::Calendar;
use self::format::ParquetFormat;
pub use self::format::table_columns;
pub use self::pages::{WindowCursor, WindowedFile};
use self::reader::ParquetReader;
pub use self::reader::read_metadata as parquet_metadata;
use super::output::{FileFormat, Save};
use super::record_type::RecordType;
use super::shape::Shape;
use super::splits::FileSplit;
use crate::{BadRecord, Data, Error, Input, Output, Rdd, Result, SparkContext};

impl SparkContext {
    /// The rows of Parquet files, which tasks share by row group.
    ///
    /// Only the columns that `T` names are read, also within nested structs. Times are read as
    /// [`Timestamp`](crate::Timestamp), [`Date`](crate::Date) or text, and decimals as text or as numbers.
    /// A row that is not a `T` fails the job, with its file, number, field and value.
    #[track_caller]
    pub fn parquet_file<T: DeserializeOwned + 'static>(&self, input: impl Into<Input>) -> Rdd<'static, T> {
        let record = Arc::new(RecordType::of::<T>());
        self.read("parquet_file", input.into().skip_empty_files(), move |split| {
            records::<T>(split, record.clone())
        })
    }

    /// The rows of Parquet files that are not a `T`, with the reasons.
    #[track_caller]
    pub fn parquet_bad_records<T: DeserializeOwned + 'static>(
        &self,
        input: impl Into<Input>,
    ) -> Rdd<'static, BadRecord> {
        let (record, input) = (Arc::new(RecordType::of::<T>()), input.into().skip_empty_files());
        self.read_bad_records("parquet_bad_records", input, move |split| records::<T>(split, record.clone()))
    }
}

fn records<T: DeserializeOwned>(split: FileSplit, record: Arc<RecordType>) -> impl Iterator<Item = T> {
    let mut reader = ParquetReader::open(split, record);
    std::iter::from_fn(move || reader.next())
}

impl<T: Data> Rdd<'_, T> {
    /// Writes Parquet, to `part-00000.parquet` and so on. The columns and their types come from `T` itself,
    /// so every file has the same. A tuple's columns are `_1`, `_2` and so on. See [`Output`].
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// # let out = dir.path().join("out");
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Run {
    ///     length: i64,
    ///     numbers: Vec<i64>,
    /// }
    /// #[derive(serde::Deserialize)]
    /// struct Length {
    ///     length: u8,
    /// }
    /// sc.range(0..3, 2).map(|length| Run { length, numbers: (0..length).collect() }).save_as_parquet(&out)?;
    /// assert_eq!(sc.parquet_file::<Length>(&out).map(|run| run.length).collect()?, [0, 1, 2]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn save_as_parquet(&self, output: impl Into<Output>) -> Result<()> {
        let (mut output, shape) = (output.into(), Shape::with_logical_types::<T>());

        let format =
            ParquetFormat::new(&output.stored_shape(shape.clone())?, &mut output).map_err(|why| {
                Error::new(format_args!("{} cannot be saved as Parquet: {why}", std::any::type_name::<T>()))
            })?;
        let save = Save::new("save_as_parquet", &output, FileFormat::PARQUET, Some(format.columns()))?;
        save.check_partition_fits(&shape)?;
        match output.partition_columns() {
            [] => save.unpartitioned(self, move |items, file| format.write_all(items, file)),
            _ => save.partitioned_records(self, format),
        }
    }
}
