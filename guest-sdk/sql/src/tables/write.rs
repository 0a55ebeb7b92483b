//! Saves rows as a table's files, through the SDK's commit.

use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use nmhost_protocol::abi::WriteSummary;
use nmhost_sdk::engine::{self, PartFiles, PartWriter, SavedFormat};
use nmhost_sdk::{Compression, Output};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::Compression as Codec;
use parquet::file::properties::WriterProperties;

use super::partitions::folder_name;
use super::{Format, Source, schema_of};
use crate::analysis::Relation;
use crate::error::{Error, Result, bail, error, refuse};
use crate::execution::{Execution, Fragment, frames};
use crate::expressions::{Binder, Typed, Zone, format};
use crate::types::{self, STRING, same_name};

/// A partition with more than this is written by several tasks.
const FILE_BYTES: f64 = (256 << 20) as f64;
const BUFFER_BYTES: usize = 255 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum SaveMode {
    ErrorIfExists,
    Append,
    OverwriteTable,
    OverwritePartitions,
}

/// Where rows go. Their last columns are the partition columns.
pub struct Target {
    pub source: Source,
    pub partition_columns: usize,
    pub mode: SaveMode,
    /// Partitions that are to be replaced even if they get no rows. Each gets an empty file.
    pub emptied: Vec<String>,
    pub parquet_codec: String,
    pub tasks: Option<Tasks>,
}

/// How many tasks write, and so how many files each folder gets, if the user has said that.
#[derive(Clone, Copy)]
pub enum Tasks {
    AtMost(u32),
    Exactly(u32),
}

/// How a task writes its files.
struct Writing {
    format: Format,
    /// The columns within the files.
    schema: SchemaRef,
    keys: Vec<String>,
    zone: Zone,
    properties: WriterProperties,
    csv: CsvOptions,
    keeps_nulls: bool,
}

struct CsvOptions {
    has_header: bool,
    separator: char,
    quote: Option<char>,
    escape: char,
    quotes_all: bool,
    null: String,
}

impl Target {
    pub fn write(&self, execution: &Execution, binder: &Binder, rows: Relation) -> Result<()> {
        let rows = self.with_patterns(binder, rows)?;
        let (stored, keys) = rows.columns.split_at(rows.columns.len() - self.partition_columns);
        let writing = Arc::new(self.writing(
            schema_of(stored.iter().map(|it| (&*it.name, &it.data_type))),
            keys,
            binder.zone,
        )?);
        let mut fragment = execution.prepare(&rows.plan)?;
        match self.tasks {
            Some(Tasks::AtMost(1) | Tasks::Exactly(1)) => fragment = execution.gather(fragment)?,
            Some(Tasks::AtMost(most)) if fragment.tasks() > most as usize => {
                fragment = Fragment::of(execution.store(&fragment)?.by_map(most as usize))
            }
            Some(Tasks::Exactly(count)) if keys.is_empty() => {
                fragment = Fragment::of(execution.deal(&fragment, count)?)
            }
            _ => {}
        }
        let key_columns = keys
            .iter()
            .zip(stored.len()..)
            .map(|(key, index)| Arc::new(Column::new(&key.id, index)) as PhysicalExprRef);
        if let Some(order) = LexOrdering::new(key_columns.clone().map(PhysicalSortExpr::new_default)) {
            // Few tasks then write to each folder, and each of them one folder at a time.
            let file_bytes =
                FILE_BYTES.min((fragment.bytes / execution.sizing.cores as f64).max(FILE_BYTES / 32.0));
            fragment = execution.cluster_loosely(fragment, key_columns.collect(), file_bytes)?;
            fragment = fragment.map(|plan| Ok(Arc::new(SortExec::new(order.clone(), plan))))?;
        }
        let batches =
            execution.stage(&fragment, &format!("write {}", self.source.path), |_, batches| batches)?;
        if execution.only_plans {
            return Ok(());
        }
        // Other engines need a file to learn a table's columns from.
        let is_bare = keys.is_empty() && self.mode != SaveMode::Append;
        let (emptied, own) =
            (if is_bare { vec![String::new()] } else { self.emptied.clone() }, writing.clone());
        let write = move |batches: nmhost_sdk::Items<'static, Result<RecordBatch>>, files: &mut PartFiles| {
            own.write_task(batches, files, if files.task == 0 { &emptied } else { &[] })
                .unwrap_or_else(engine::fail)
        };
        Ok(engine::save(&batches, &self.output(&writing)?, writing.saved_format()?, write)?)
    }

    /// Turns dates and times into text, if the options give a pattern for them.
    fn with_patterns(&self, binder: &Binder, rows: Relation) -> Result<Relation> {
        let stored = rows.columns.len() - self.partition_columns;
        let formatted = rows.values().into_iter().enumerate().map(|(index, value)| {
            let key = if value.data_type == DataType::Date32 { "dateformat" } else { "timestampformat" };
            match self.source.option(key).filter(|_| index < stored && types::is_datetime(&value.data_type)) {
                Some(pattern) => Ok(binder
                    .call("date_format", [value.clone(), Typed::literal(pattern)])?
                    .named(value.name)),
                None => Ok(value),
            }
        });
        rows.project(formatted.collect::<Result<_>>()?)
    }

    fn writing(&self, schema: SchemaRef, keys: &[crate::analysis::Attribute], zone: Zone) -> Result<Writing> {
        let (source, format) = (&self.source, self.source.format);
        let names = Vec::from_iter(
            schema.fields().iter().map(|field| field.name()).chain(keys.iter().map(|key| &key.name)),
        );
        if let Some((_, name)) = names
            .iter()
            .enumerate()
            .find(|(index, name)| names[..*index].iter().any(|other| same_name(name, other)))
        {
            bail!("COLUMN_ALREADY_EXISTS", "two columns are called `{name}`; give one an alias");
        } else if schema.fields().is_empty() {
            bail!(
                "ALL_PARTITION_COLUMNS_NOT_ALLOWED",
                "every column is a partition column, which leaves none for the files"
            );
        } else if format == Format::Text
            && schema.fields().iter().map(|field| field.data_type()).ne([&STRING])
        {
            bail!(
                "UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE",
                "a text table has one STRING column, besides its partition columns"
            );
        } else if source
            .option("encoding")
            .or(source.option("charset"))
            .is_some_and(|name| !name.replace('-', "").eq_ignore_ascii_case("utf8"))
        {
            refuse!("writing in another encoding than UTF-8");
        }
        let flat = |it: &DataType| !it.is_nested() && *it != DataType::Binary;
        let stored = schema
            .fields()
            .iter()
            .map(|it| (it.name(), it.data_type(), format != Format::Csv || flat(it.data_type())));
        if let Some((name, data_type, _)) = stored
            .chain(keys.iter().map(|it| (&it.name, &it.data_type, flat(&it.data_type))))
            .find(|it| !it.2 || !is_storable(it.1))
        {
            refuse!(
                "writing `{name}`, which is {}, in a {} table; cast it",
                types::upper(data_type),
                format.name()
            );
        }
        let codec = match &*source.option("compression").unwrap_or(&self.parquet_codec).to_lowercase() {
            _ if format != Format::Parquet => Codec::UNCOMPRESSED,
            "snappy" => Codec::SNAPPY,
            "gzip" => Codec::GZIP(Default::default()),
            "zstd" => Codec::ZSTD(Default::default()),
            "lz4" | "lz4_raw" => Codec::LZ4_RAW,
            "none" | "uncompressed" => Codec::UNCOMPRESSED,
            other => refuse!("writing Parquet with {other}; use snappy, gzip, zstd or lz4"),
        };
        let quote = source.mark("quote", '"')?;
        let csv = CsvOptions {
            has_header: source.flag("header")?,
            separator: source.mark("sep", ',')?.unwrap_or(','),
            escape: source.mark("escape", '\\')?.or(quote).unwrap_or('"'),
            quote,
            quotes_all: source.flag("quoteall")?,
            null: source.option("nullvalue").unwrap_or_default().into(),
        };
        let properties = WriterProperties::builder().set_compression(codec).set_coerce_types(true).build();
        let keeps_nulls = source.option("ignorenullfields").is_some() && !source.flag("ignorenullfields")?;
        Ok(Writing {
            format,
            schema,
            keys: keys.iter().map(|key| key.name.clone()).collect(),
            zone,
            properties,
            csv,
            keeps_nulls,
        })
    }

    fn output(&self, writing: &Writing) -> Result<Output> {
        let output = Output::from(&self.source.path).partition_by(&writing.keys);
        let output = match self.mode {
            SaveMode::ErrorIfExists => output,
            SaveMode::Append => output.append(),
            SaveMode::OverwriteTable => output.overwrite_table(),
            SaveMode::OverwritePartitions => output.overwrite_partitions(),
        };
        Ok(
            match self
                .source
                .option("compression")
                .filter(|_| writing.format != Format::Parquet)
                .map(str::to_lowercase)
                .as_deref()
            {
                None | Some("none" | "uncompressed") => output,
                Some("gzip") => output.compression(Compression::Gzip),
                Some("zstd") => output.compression(Compression::Zstd),
                Some("bzip2") => output.compression(Compression::Bzip2),
                Some(other) => refuse!("writing text with {other}; use gzip, zstd or bzip2"),
            },
        )
    }
}

fn is_storable(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(inner) | DataType::Map(inner, _) => is_storable(inner.data_type()),
        DataType::Struct(fields) => {
            !fields.is_empty() && fields.iter().all(|field| is_storable(field.data_type()))
        }
        other => !types::is_interval(other) && *other != DataType::Null,
    }
}

fn failed(error: impl std::fmt::Display) -> Error {
    error!("TASK_WRITE_FAILED", "{error}")
}

enum FileWriter {
    Parquet(Box<ArrowWriter<PartWriter>>),
    Lines(PartWriter, String),
}

impl Writing {
    fn saved_format(&self) -> Result<SavedFormat> {
        let names = self.schema.fields().iter().map(|field| field.name().clone()).collect();
        Ok(match self.format {
            Format::Parquet => SavedFormat::Parquet(
                ArrowSchemaConverter::new()
                    .with_coerce_types(true)
                    .convert(&self.schema)
                    .map_err(failed)?
                    .root_schema_ptr(),
            ),
            Format::Csv | Format::DetectedCsv => SavedFormat::Csv {
                names,
                has_header: self.csv.has_header,
                separator: self.csv.separator as u8,
            },
            Format::Json => SavedFormat::Json,
            Format::Text => SavedFormat::Text,
        })
    }

    /// The rows come sorted by their partition values.
    fn write_task(
        &self,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        files: &mut PartFiles,
        emptied: &[String],
    ) -> Result<()> {
        let (mut open, mut unwritten) =
            (None::<(String, FileWriter, WriteSummary)>, std::collections::BTreeSet::from_iter(emptied));
        let mut written = std::collections::HashSet::new();
        let stored = self.schema.fields().len();
        for batch in batches {
            let batch = batch?;
            let keys =
                Vec::from_iter(self.keys.iter().cloned().zip(batch.columns()[stored..].iter().cloned()));
            let runs = match batch.num_rows() {
                0 => continue,
                rows if keys.is_empty() => Vec::from_iter(std::iter::once(0..rows)),
                _ => datafusion::arrow::compute::partition(&batch.columns()[stored..])?.ranges(),
            };
            for run in runs {
                let (folder, rows) =
                    (folder_name(&keys, run.start, self.zone)?, batch.slice(run.start, run.len()));
                if open.as_ref().is_none_or(|(own, ..)| *own != folder) {
                    if !written.insert(folder.clone()) {
                        bail!(
                            "INVALID_PARTITION_VALUE",
                            "different values have the folder {folder}; partition by a date or by text"
                        );
                    }
                    unwritten.remove(&folder);
                    let typed_keys = keys
                        .iter()
                        .zip(0..u32::BITS)
                        .map(|((_, key), bit)| u32::from(*key.data_type() != STRING) << bit)
                        .sum();
                    let next = (
                        folder.clone(),
                        self.create(files, &folder)?,
                        WriteSummary { typed_keys, ..Default::default() },
                    );
                    open.replace(next)
                        .map_or(Ok(()), |(_, writer, summary)| finish(files, writer, summary))?;
                }
                let (_, writer, summary) = open.as_mut().expect("it was opened");
                *summary += WriteSummary {
                    rows: run.len() as u64,
                    digest: if files.needs_digest() { digest(&rows)? } else { 0 },
                    typed_keys: 0,
                };
                self.append(writer, &rows.columns()[..stored], run.len())?;
            }
        }
        open.map_or(Ok(()), |(_, writer, summary)| finish(files, writer, summary))?;
        unwritten
            .into_iter()
            .try_for_each(|folder| finish(files, self.create(files, folder)?, WriteSummary::default()))
    }

    fn create(&self, files: &PartFiles, folder: &str) -> Result<FileWriter> {
        let (file, mut text) = (files.create(folder), String::new());
        if self.format == Format::Parquet {
            let options = ArrowWriterOptions::new()
                .with_properties(self.properties.clone())
                .with_skip_arrow_metadata(true);
            return Ok(FileWriter::Parquet(Box::new(
                ArrowWriter::try_new_with_options(file, self.schema.clone(), options).map_err(failed)?,
            )));
        } else if self.format == Format::Csv && self.csv.has_header {
            self.csv
                .append_row(self.schema.fields().iter().map(|field| Some(field.name().clone())), &mut text)?;
        }
        Ok(FileWriter::Lines(file, text))
    }

    fn append(&self, writer: &mut FileWriter, columns: &[ArrayRef], rows: usize) -> Result<()> {
        let batch = frames::batch(&self.schema, columns.into(), rows)?;
        let (file, text) = match writer {
            FileWriter::Lines(file, text) => (file, text),
            FileWriter::Parquet(writer) => {
                writer.write(&batch).map_err(failed)?;
                return if writer.memory_size() > engine::task_memory() / 8 {
                    writer.flush().map_err(failed)
                } else {
                    Ok(())
                };
            }
        };
        let whole = datafusion::arrow::array::StructArray::from(batch);
        for row in 0..rows {
            let cell = |column: &ArrayRef| {
                let (mut cell, write) = (
                    String::new(),
                    if let DataType::Timestamp(..) = column.data_type() {
                        format::iso_time
                    } else {
                        format::value
                    },
                );
                (!format::is_null(column, row))
                    .then(|| write(column, row, self.zone, &mut cell))
                    .map(|()| cell)
            };
            match self.format {
                Format::Json => {
                    format::json(&whole, row, self.zone, self.keeps_nulls, text);
                    text.push('\n');
                }
                Format::Text => text.extend([&*cell(&columns[0]).unwrap_or_default(), "\n"]),
                _ => self.csv.append_row(columns.iter().map(cell), text)?,
            }
            if text.len() >= BUFFER_BYTES {
                file.write_all(text.as_bytes()).map_err(failed)?;
                text.clear();
            }
        }
        Ok(())
    }
}

fn finish(files: &mut PartFiles, writer: FileWriter, summary: WriteSummary) -> Result<()> {
    let file = match writer {
        FileWriter::Parquet(writer) => writer.into_inner().map_err(failed)?,
        FileWriter::Lines(mut file, text) => {
            file.write_all(text.as_bytes()).map(|()| file).map_err(failed)?
        }
    };
    files.finish(file, summary);
    Ok(())
}

/// Equal for the same rows in any order, so that a driver which runs again can tell whether it repeats a save.
fn digest(rows: &RecordBatch) -> Result<u64> {
    let mut hashes = vec![0; rows.num_rows()];
    create_hashes(rows.columns(), &RandomState::with_seed(0), &mut hashes)?;
    Ok(hashes.into_iter().fold(0, u64::wrapping_add))
}

impl CsvOptions {
    fn append_row(&self, cells: impl Iterator<Item = Option<String>>, into: &mut String) -> Result<()> {
        let start = into.len();
        for (index, cell) in cells.enumerate() {
            into.extend((index > 0).then_some(self.separator));
            match (cell, self.quote) {
                (None, _) => into.push_str(&self.null),
                (Some(text), Some(quote)) => {
                    append_csv_field(&text, [self.separator, quote, self.escape], self.quotes_all, into)
                }
                (Some(text), None) if text.contains([self.separator, '\n', '\r']) => {
                    bail!(
                        "TASK_WRITE_FAILED",
                        "{:?} needs quotes, and the option quote is empty",
                        crate::error::excerpt(&text, 100)
                    )
                }
                (Some(text), None) => into.push_str(&text),
            }
        }
        // Readers skip an empty line, so a row of one null would be lost.
        if into[start..].trim_ascii().is_empty() && !into[start..].contains(self.separator) {
            let blank = into.split_off(start);
            into.extend(self.quote.into_iter().chain(blank.chars()).chain(self.quote));
        }
        into.push('\n');
        Ok(())
    }
}

/// Quotes a field if it needs that. Empty text is quoted, which tells it from a null.
pub fn append_csv_field(
    text: &str,
    [separator, quote, escape]: [char; 3],
    always_quotes: bool,
    into: &mut String,
) {
    if !always_quotes && !text.is_empty() && !text.contains([separator, quote, '\n', '\r']) {
        return into.push_str(text);
    }
    into.push(quote);
    for letter in text.chars() {
        into.extend((letter == quote || letter == escape).then_some(escape));
        into.push(letter);
    }
    into.push(quote);
}
