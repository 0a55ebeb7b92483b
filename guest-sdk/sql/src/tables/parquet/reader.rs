//! Reads some row groups of one file, skipping those that its statistics rule out.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, BooleanArray, new_null_array};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use nmhost_protocol::abi::FileInfo;
use nmhost_sdk::engine::{self, WindowCursor, WindowedFile};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};

use super::schema::{Calendars, conform, decoded_schema};
use crate::error::{Error, Result, error};
use crate::execution::{Batches, frames};
use crate::expressions::compile;
use crate::tables::table::FileScan;
use crate::types::same_name;

/// The most that is read of one column at a time.
const MAX_WINDOW: usize = 4 << 20;

pub fn read(scan: &Arc<FileScan>, file: &FileInfo, mut groups: Vec<usize>) -> Result<Batches> {
    let (metadata, path) = (Arc::new(engine::parquet_metadata(file)), file.path.clone());
    let damaged = move |error: &dyn std::fmt::Display| {
        error!("FAILED_READ_FILE", "{path} is damaged, or cannot be read: {error}")
    };
    let decoded = Arc::new(decoded_schema(&metadata).map_err(|error| damaged(&error))?);
    let options = ArrowReaderOptions::new().with_schema(decoded.clone());
    let prepared =
        ArrowReaderMetadata::try_new(metadata.clone(), options).map_err(|error| damaged(&error))?;

    let places = Vec::from_iter(scan.wanted.fields().iter().map(|field| place_of(&decoded, field.name())));
    let mut roots = Vec::from_iter(places.iter().flatten().copied());
    roots.sort_unstable();
    let mask = ProjectionMask::roots(prepared.parquet_schema(), roots.iter().copied());
    // For each wanted column that the file has: where the decoded batches have it, and its calendars.
    let sources = Vec::from_iter(places.iter().map(|place| {
        place.map(|it| (roots.partition_point(|root| *root < it), Calendars::of(&metadata, it)))
    }));
    let statistics = Statistics { scan, metadata: &metadata, decoded: &decoded };
    for filter in &scan.filters {
        if let Some(may_match) = statistics.groups_that_may_match(filter) {
            groups.retain(|group| may_match[*group]);
        }
    }

    let (scan, file, path) = (scan.clone(), file.clone(), file.path.clone());
    let batches = groups.into_iter().flat_map(move |group| {
        let chunks = Chunks::new(&file, metadata.row_group(group), &mask);
        let rows =
            frames::rows_per_batch(metadata.row_group(group).num_rows().max(0) as u64, chunks.decoded_bytes);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(chunks, prepared.clone());
        let reader =
            builder.with_row_groups(vec![group]).with_projection(mask.clone()).with_batch_size(rows).build();
        let damaged = damaged.clone();
        reader
            .unwrap_or_else(|error| engine::fail(damaged(&error)))
            .map(move |batch| batch.map_err(|error| damaged(&error)))
    });
    Ok(Box::new(batches.map(move |batch| {
        let batch = batch?;
        let columns = scan.wanted.fields().iter().zip(&sources).map(|(field, source)| match source {
            Some((index, calendars)) => {
                conform(batch.column(*index), field.data_type(), *calendars).map_err(|error| {
                    Error::new(
                        error.class(),
                        format!("{path}, column `{}`: {}", field.name(), error.message()),
                    )
                })
            }
            None => Ok(new_null_array(field.data_type(), batch.num_rows())),
        });
        frames::batch(&scan.wanted, columns.collect::<Result<_>>()?, batch.num_rows())
    })))
}

fn place_of(schema: &Schema, name: &str) -> Option<usize> {
    schema
        .index_of(name)
        .ok()
        .or_else(|| schema.fields().iter().position(|field| same_name(field.name(), name)))
}

/// The column chunks of a row group, each with a window of its own, by their first offsets.
struct Chunks {
    windows: Vec<(u64, WindowedFile)>,
    file_bytes: u64,
    decoded_bytes: u64,
}

impl Chunks {
    fn new(file: &FileInfo, group: &RowGroupMetaData, mask: &ProjectionMask) -> Self {
        let wanted = Vec::from_iter(
            group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf)).map(|it| it.1),
        );
        let window = (engine::task_memory() / 16 / wanted.len().max(1)).clamp(16 << 10, MAX_WINDOW) as u64;
        let mut windows = Vec::from_iter(wanted.iter().map(|chunk| {
            let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()).max(0) as u64;
            let end = start.saturating_add(chunk.compressed_size().max(0) as u64).min(file.bytes);
            (start, WindowedFile::new(FileInfo { bytes: end, ..file.clone() }, window))
        }));
        windows.sort_by_key(|(start, _)| *start);
        let decoded_bytes =
            wanted.iter().map(|chunk| chunk.uncompressed_size().max(0) as u64).fold(0, u64::saturating_add);
        Self { windows, file_bytes: file.bytes, decoded_bytes }
    }

    fn at(&self, offset: u64) -> ParquetResult<&WindowedFile> {
        let before = self.windows.partition_point(|(start, _)| *start <= offset).checked_sub(1);
        before
            .map(|index| &self.windows[index].1)
            .ok_or_else(|| ParquetError::General("a page lies outside its column".into()))
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.file_bytes
    }
}

impl ChunkReader for Chunks {
    type T = WindowCursor;

    fn get_read(&self, start: u64) -> ParquetResult<WindowCursor> {
        self.at(start)?.get_read(start)
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        self.at(start)?.get_bytes(start, length)
    }
}

struct Statistics<'s> {
    scan: &'s FileScan,
    metadata: &'s ParquetMetaData,
    decoded: &'s Schema,
}

impl Statistics<'_> {
    /// Gives `None` if the statistics cannot tell.
    fn groups_that_may_match(&self, filter: &datafusion::logical_expr::Expr) -> Option<Vec<bool>> {
        let condition = compile(filter, &self.scan.wanted).ok()?;
        PruningPredicateBuilder::new()
            .with_file_schema(self.scan.wanted.clone())
            .try_build(condition)
            .ok()?
            .prune(self)
            .ok()
    }

    /// Bounds leave out NaN, and older writers' bounds for text and decimals compare their bytes as signed.
    fn converter(&self, column: &Column) -> Option<StatisticsConverter<'_>> {
        let (place, file) = (place_of(self.decoded, &column.name)?, self.metadata.file_metadata());
        let (field, wanted) =
            (self.decoded.field(place), self.scan.wanted.field_with_name(&column.name).ok()?.data_type());
        let converter = StatisticsConverter::try_new(field.name(), self.decoded, file.schema_descr()).ok()?;
        let leaf = file.schema_descr().column(converter.parquet_column_index()?);
        let is_plain = field.data_type() == wanted
            && !wanted.is_floating()
            && !wanted.is_nested()
            && *wanted != DataType::Null;
        let is_gregorian = engine::Calendar::of(&leaf, file) == engine::Calendar::Gregorian
            && leaf.physical_type() != parquet::basic::Type::INT96;
        let converter = converter
            .with_missing_null_counts_as_zero(false)
            .with_column_orders(file.column_orders().map(|orders| &orders[..]));
        (is_plain && is_gregorian).then_some(converter)
    }
}

impl PruningStatistics for Statistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.converter(column)?.row_group_mins(self.metadata.row_groups()).ok()
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.converter(column)?.row_group_maxes(self.metadata.row_groups()).ok()
    }

    fn num_containers(&self) -> usize {
        self.metadata.num_row_groups()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(self.converter(column)?.row_group_null_counts(self.metadata.row_groups()).ok()?))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        let counts = self.metadata.row_groups().iter().map(|group| group.num_rows().max(0) as u64);
        Some(Arc::new(datafusion::arrow::array::UInt64Array::from_iter_values(counts)))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
