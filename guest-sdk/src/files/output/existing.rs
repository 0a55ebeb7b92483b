//! Learns what an existing table holds from one of its files, whoever wrote that.

use std::sync::Arc;

use nmhost_protocol::abi::{ErrorKind, FileInfo};
use nmhost_protocol::table::{Column, PartitionColumn, Schema, partition_columns};

use super::FileFormat;
use crate::error::{Error, Result};
use crate::files::input::ReadOptions;
use crate::files::input_file::InputFile;
use crate::files::shape::{LogicalType, Shape};
use crate::task::fail_fatally;
use crate::{Date, Items, Rdd, Timestamp, sys};

/// The formats that a file's name can show, by their extensions.
const NAMED: [(&str, FileFormat); 7] = [
    ("parquet", FileFormat::PARQUET),
    ("csv", FileFormat::CSV),
    ("tsv", FileFormat::CSV),
    ("json", FileFormat::JSON),
    ("jsonl", FileFormat::JSON),
    ("ndjson", FileFormat::JSON),
    ("objects", FileFormat::OBJECTS),
];
const MAX_SAMPLES: usize = 5;

/// The columns of a save, and how to read those of a file of its format.
pub struct TableColumns {
    /// `None` if only the rows show them.
    pub own: Option<Vec<Column>>,
    pub read: ReadColumns,
}

pub type ReadColumns = Arc<dyn Fn(InputFile) -> Option<Vec<Column>> + Send + Sync>;

/// What one of a table's files holds, and the partition that it is in.
pub struct Sample {
    pub schema: Schema,
    partition: Vec<PartitionColumn>,
}

impl Sample {
    /// Refuses rows whose partition fields could not read the table's own values. A folder's name has no type, so this
    /// is all that can be told.
    pub fn check_partition_fits(&self, shape: &Shape, path: &str) -> Result<()> {
        let Shape::Struct(fields) = shape else { return Ok(()) };
        for PartitionColumn { name, value } in &self.partition {
            let Some((field, value)) = fields.iter().find(|field| field.name == name).zip(value.as_ref())
            else {
                continue;
            };
            let (fits, kind) = match field.shape.without_option() {
                Shape::Integer { .. } => (value.parse::<i128>().is_ok(), "an integer"),
                Shape::Bool => (value.to_lowercase().parse::<bool>().is_ok(), "a boolean"),
                Shape::Date | Shape::Logical(LogicalType::Date) => (value.parse::<Date>().is_ok(), "a date"),
                Shape::Timestamp => (value.parse::<Timestamp>().is_ok(), "a timestamp"),
                _ => continue,
            };
            if !fits {
                return Err(Error::new(format_args!(
                    "the rows do not fit the table {path}: its partition column {name:?} has values such as {value:?}, \
                     and the rows have {kind}; convert it"
                )));
            }
        }
        Ok(())
    }
}

/// Checks a task's first row against the table, which is still before anything is published.
#[derive(Clone)]
pub struct RowCheck {
    pub(super) path: String,
    pub(super) format: String,
    pub table: Schema,
}

impl RowCheck {
    pub fn check(&self, columns: Vec<Column>) {
        let own = Schema {
            format: self.format.clone(),
            partition_by: self.table.partition_by.clone(),
            columns: Some(columns),
        };
        own.check_fits(&self.table, &self.path).unwrap_or_else(fail_fatally)
    }
}

/// Gives `None` if there is no table, or it has no rows.
#[track_caller]
pub fn sample(path: &str, format: FileFormat, read: Option<ReadColumns>) -> Result<Option<Sample>> {
    let mut failed = None::<(FileInfo, Error)>;
    for _ in 0..MAX_SAMPLES {
        let sample = match sys::find_sample(path) {
            // The save itself says what is wrong with the path.
            Err(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Denied) => None,
            sample => sample.map_err(Error::host)?,
        };
        let Some(sample) = sample else { return Ok(None) };
        if failed.as_ref().is_some_and(|(earlier, _)| *earlier == sample) {
            break;
        }
        // Another job may replace the file before it is read.
        match describe(path, &sample, format, read.clone()) {
            Ok(described) => return Ok(Some(described)),
            Err(error) => failed = Some((sample, error)),
        }
    }
    Err(failed.expect("there was a sample").1)
}

#[track_caller]
fn describe(path: &str, sample: &FileInfo, format: FileFormat, read: Option<ReadColumns>) -> Result<Sample> {
    let inner = sample.path.strip_prefix(path).unwrap_or_default();
    if inner.is_empty() {
        return Err(Error::new(format_args!(
            "{path} is a file, and a table is a folder; choose another output"
        )));
    }
    let partition = partition_columns(inner);
    let partition_by = Vec::from_iter(partition.iter().map(|column| column.name.clone()));
    let mut extensions = inner.rsplit('/').next().unwrap_or_default().split('.').skip(1);
    let named =
        extensions.find_map(|extension| NAMED.iter().find(|(known, _)| *known == extension)).map(|it| it.1);
    let mut columns = None;
    if let Some(read) = read.filter(|_| named.is_none_or(|named| named == format)) {
        // Only a task can read a file.
        let sample = sample.clone();
        let rdd = Rdd::new("table_columns", 1, Vec::new(), move |_| {
            Items::new(read(InputFile::new(sample.clone(), Arc::new(ReadOptions::new()))).into_iter())
        });
        columns = rdd.run("table_columns", |columns| columns)?.pop();
    }
    // Some writers keep the partition columns in the files too.
    columns
        .iter_mut()
        .for_each(|columns: &mut Vec<Column>| columns.retain(|it| !partition_by.contains(&it.path[0])));
    let format = named.map_or("", |named| named.name).into();
    Ok(Sample { schema: Schema { format, partition_by, columns }, partition })
}
