//! Saves an RDD as a folder. Tasks stage its part files, and the master publishes them together.

mod existing;
mod part_file;
mod partitioned;
mod records;
mod save;

use std::path::{Path, PathBuf};

pub use self::existing::{RowCheck, TableColumns};
pub use self::part_file::{BUFFER, PartFile, PartOptions};
#[cfg(feature = "parquet")]
pub use self::partitioned::Chunks;
pub use self::records::{RowEncoder, RowFormat};
pub use self::save::{FileFormat, Save};
use super::compression::{Compression, Encoder};

/// The folder to write, with the options for writing it. Any path converts to one.
///
/// The folder gets `part-00000` and so on, one file to a partition, and `_SUCCESS`. Jobs see each save whole or not at
/// all. A folder that exists is refused before any work, unless an option says what to do with it.
///
/// ```
/// # let sc = nmhost_sdk::SparkContext::new()?;
/// # let dir = tempfile::tempdir()?;
/// # let out = dir.path().join("out");
/// use nmhost_sdk::{Compression, Output};
/// sc.range(0..9, 3).save_as_text_file(&out)?;
/// sc.range(0..2, 1).save_as_json(Output::from(&out).overwrite().compression(Compression::Gzip))?;
/// assert_eq!(sc.text_file(out.join("part-00000.json.gz")).collect()?, ["0", "1"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Output {
    path: PathBuf,
    mode: SaveMode,
    partition_by: Vec<String>,
    /// The compression and a pointer to [`Compression::encoder`], so that only jobs that compress link the encoders.
    pub(super) compression: Option<(Compression, MakeEncoder)>,
    pub(super) separator: char,
    pub(super) header: Option<bool>,
    pub(super) spreadsheet_safe: bool,
    /// The precision and the scale of decimal columns.
    #[cfg(feature = "parquet")]
    pub(super) decimals: std::collections::BTreeMap<String, (u8, u8)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum SaveMode {
    ErrorIfExists,
    Append,
    Overwrite,
    OverwritePartitions,
    OverwriteTable,
}

pub type MakeEncoder = fn(Compression) -> Encoder;

impl<P: AsRef<Path>> From<P> for Output {
    fn from(path: P) -> Self {
        let path = crate::working_directory::resolve(path.as_ref());
        Self {
            path,
            mode: SaveMode::ErrorIfExists,
            partition_by: Vec::new(),
            compression: None,
            separator: ',',
            header: None,
            spreadsheet_safe: false,
            #[cfg(feature = "parquet")]
            decimals: Default::default(),
        }
    }
}

impl Output {
    /// Parquet, CSV and JSON Lines: puts each row in a folder for its values of these fields, such as
    /// `day=2031-05-17/country=PE`, as Hive and Spark do. The files then lack those fields.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// # let table = dir.path().join("table");
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Visit {
    ///     id: i64,
    ///     day: i64,
    /// }
    /// let visits = |ids| sc.range(ids, 2).map(|id| Visit { id, day: id / 10 });
    /// let by_day = nmhost_sdk::Output::from(&table).partition_by(["day"]);
    /// visits(8..12).save_as_json(by_day.clone())?;
    /// visits(20..21).save_as_json(by_day.clone().append())?;
    /// visits(15..16).save_as_json(by_day.overwrite_partitions())?;
    /// assert_eq!(sc.json_file::<Visit>(&table).map(|visit| visit.id).collect()?, [8, 9, 15, 20]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn partition_by(self, columns: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self { partition_by: columns.into_iter().map(|column| column.as_ref().into()).collect(), ..self }
    }

    /// Adds the rows to the table at the path, or creates it. They must have the table's columns, and may have new
    /// `Option` fields. Several jobs may append at once.
    pub fn append(self) -> Self {
        Self { mode: SaveMode::Append, ..self }
    }

    /// Replaces the partitions that get rows, and leaves the others. It needs [`partition_by`](Self::partition_by), and
    /// columns as for [`append`](Self::append). A job that reads from a partition that it replaces is refused.
    pub fn overwrite_partitions(self) -> Self {
        Self { mode: SaveMode::OverwritePartitions, ..self }
    }

    /// Like [`overwrite_table`](Self::overwrite_table), but it is refused if that would remove a partition which gets no
    /// rows.
    pub fn overwrite(self) -> Self {
        Self { mode: SaveMode::Overwrite, ..self }
    }

    /// Replaces whatever is at the path, even a file or a folder that no job wrote. That stays whole until the
    /// new output is complete. A job that reads from within the folder is refused.
    pub fn overwrite_table(self) -> Self {
        Self { mode: SaveMode::OverwriteTable, ..self }
    }

    /// Parquet: makes a decimal field `DECIMAL(precision, scale)`, in place of `DECIMAL(38, 18)`. A nested field is
    /// named like `order.price`.
    #[cfg(feature = "parquet")]
    pub fn decimal(mut self, field: &str, precision: u8, scale: u8) -> Self {
        self.decimals.insert(field.into(), (precision, scale));
        self
    }

    /// Compresses text, CSV or JSON Lines. Parquet takes gzip or zstd, in place of its usual Snappy.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression: Some((compression, Compression::encoder)), ..self }
    }

    /// CSV: what separates fields, in place of a comma.
    pub fn separator(self, separator: char) -> Self {
        Self { separator, ..self }
    }

    /// CSV: whether each file starts with a header. By default structs and maps have one, and tuples none.
    pub fn header(self, header: bool) -> Self {
        Self { header: Some(header), ..self }
    }

    /// CSV: puts `'` before any text that a spreadsheet would run as a formula, and starts each file with a
    /// BOM, so that Excel reads it as UTF-8. Such text reads back with its `'`.
    pub fn spreadsheet_safe(self) -> Self {
        Self { spreadsheet_safe: true, ..self }
    }
}
