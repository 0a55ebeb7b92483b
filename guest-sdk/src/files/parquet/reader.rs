//! Reads the row groups that belong to one split of a file.

use std::ops::Range;
use std::sync::Arc;

use nmhost_protocol::units::{KIB, MIB};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use serde::de::DeserializeOwned;

use super::calendar::Calendar;
use super::column::ColumnCursor;
use super::field::FieldDeserializer;
use super::pages::{self, WindowedFile};
use super::tree::{SchemaTree, column_names};
use crate::files::input_file::{InputFile, Rejected};
use crate::files::position::SplitSource;
use crate::files::record_error::RecordError;
use crate::files::record_type::RecordType;
use crate::files::splits::FileSplit;
use crate::task::{self, fail_fatally, origin};

const MAX_BATCH: u64 = 1024;
/// The target size of a batch, so that a batch of long rows has fewer of them.
const BATCH_BYTES: u64 = MIB;

pub struct ParquetReader {
    file: InputFile,
    record_type: Arc<RecordType>,
    metadata: ParquetMetaData,
    tree: SchemaTree,
    /// The row groups still to be read, in reverse order, each with its range of the file's rows.
    groups: Vec<(usize, Range<u64>)>,
    columns: Vec<ColumnCursor>,
    /// The rows that are left in the open group.
    rows: Range<u64>,
    batch: Range<u64>,
    batch_len: u64,
}

pub fn read_metadata(info: &nmhost_protocol::abi::FileInfo) -> ParquetMetaData {
    ParquetMetaDataReader::new().parse_and_finish(&WindowedFile::new(info.clone(), 0)).unwrap_or_else(
        |error| {
            fail_fatally(format_args!(
                "{} is not a Parquet file, or is damaged or cut short: {error}",
                info.path
            ))
        },
    )
}

impl ParquetReader {
    pub fn open(FileSplit { file, range, .. }: FileSplit, record_type: Arc<RecordType>) -> Self {
        let path = &file.info.path;
        let metadata = read_metadata(&file.info);
        origin::open(SplitSource::rows(&file.info));
        let tree = SchemaTree::for_reading(metadata.file_metadata().schema(), &record_type, &file)
            .unwrap_or_else(|error| fail_fatally(format_args!("{path} does not fit the type: {error}")));
        // Lay the row groups end to end by size. Each belongs to the split that holds its midpoint.
        let (mut groups, mut offset, mut row) = (Vec::new(), 0u64, 0u64);
        for (number, group) in metadata.row_groups().iter().enumerate() {
            let [size, rows] = [group.compressed_size(), group.num_rows()].map(|count| count.max(0) as u64);
            if range.contains(&offset.saturating_add(size / 2).min(file.info.bytes - 1)) {
                groups.push((number, row..row.saturating_add(rows)));
            }
            (offset, row) = (offset.saturating_add(size), row.saturating_add(rows));
        }
        groups.reverse();
        Self {
            file,
            record_type,
            metadata,
            tree,
            groups,
            columns: Vec::new(),
            rows: 0..0,
            batch: 0..0,
            batch_len: 0,
        }
    }

    pub fn next<T: DeserializeOwned>(&mut self) -> Option<T> {
        while !self.file.has_bad_record() {
            if self.rows.start == self.batch.end {
                self.load()?;
            }
            self.rows.start += 1;
            origin::move_to(self.rows.start);
            match T::deserialize(FieldDeserializer { node: &self.tree.root, columns: &mut self.columns }) {
                Ok(item) => return Some(item),
                Err(error) => self.reject(error),
            }
        }
        None
    }

    #[cold]
    fn reject(&mut self, error: RecordError) {
        if let Some(field) = error.missing_column() {
            let columns = column_names(self.metadata.file_metadata().schema());
            return self.record_type.fail_for_missing_column(field, &self.file, &columns);
        }
        self.file.reject(Rejected::Row(self.rows.start), error);
        self.columns.iter_mut().for_each(|column| column.seek((self.rows.start - self.batch.start) as usize));
    }

    /// Decodes the next batch, if there is one.
    fn load(&mut self) -> Option<()> {
        while self.rows.is_empty() {
            let (number, rows) = self.groups.pop()?;
            self.rows = rows;
            self.open_group(number);
        }
        self.batch = self.rows.start..self.rows.end.min(self.rows.start.saturating_add(self.batch_len));
        let len = (self.batch.end - self.batch.start) as usize;
        for at in 0..self.columns.len() {
            match self.columns[at].load(len) {
                Ok(loaded) if loaded == len => {}
                Ok(_) => self.fail(at, ParquetError::EOF("it has fewer rows than its group".into())),
                Err(error) => self.fail(at, error),
            }
        }
        Some(())
    }

    fn open_group(&mut self, number: usize) {
        let (group, rows) = (self.metadata.row_group(number), self.rows.end - self.rows.start);
        let window = (task::memory::total() as u64 / 16 / self.tree.columns.len().max(1) as u64)
            .clamp(16 * KIB, 4 * MIB);
        let chunks = self.tree.columns.iter().map(|column| group.column(*column));
        let bytes = chunks
            .clone()
            .fold(1u64, |sum, chunk| sum.saturating_add(chunk.uncompressed_size().max(0) as u64));
        self.batch_len = (BATCH_BYTES.saturating_mul(rows) / bytes).clamp(1, MAX_BATCH);
        self.columns.clear();
        for (at, chunk) in chunks.enumerate() {
            let pages = pages::open(&self.file.info, chunk, rows as usize, window);
            let pages = pages.unwrap_or_else(|error| self.fail(at, error));
            let calendar = Calendar::of(chunk.column_descr(), self.metadata.file_metadata());
            self.columns.push(ColumnCursor::new(chunk.column_descr_ptr(), pages, calendar));
        }
    }

    fn fail<T>(&self, at: usize, error: ParquetError) -> T {
        let column = self.metadata.file_metadata().schema_descr().column(self.tree.columns[at]);
        let position = format_args!("column {:?}, from row {}", column.path().string(), self.rows.start + 1);
        match error {
            ParquetError::NYI(what) => {
                self.file.fail(position, format_args!("it uses what cannot be read: {what}"))
            }
            error => self.file.fail(position, format_args!("the file is damaged: {error}")),
        }
    }
}
