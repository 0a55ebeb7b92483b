//! A table of files, as DataFusion scans it.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use nmhost_protocol::abi::{ErrorKind, FileInfo};
use nmhost_protocol::table::PartitionFilter;
use nmhost_sdk::SparkContext;
use nmhost_sdk::engine::{self, StageInputs};

use super::{FileFacts, Format, Source, csv, json, parquet, partitions, schema_of, text};
use crate::error::{Result, bail, error};
use crate::execution::{Batches, Input, Plan, Sizing, frames};
use crate::expressions::{Binder, compile, evaluate};
use crate::syntax::Columns;
use crate::types::same_name;

/// What reading files needs of the session.
#[derive(Clone)]
pub struct FileContext {
    pub sc: SparkContext,
    pub sizing: Sizing,
    pub binder: Binder,
    pub facts: FileFacts,
}

pub struct FileTable {
    context: FileContext,
    pub source: Arc<Source>,
    /// The columns within the files, and then the partition columns.
    pub columns: Columns,
    /// How many of the columns are within the files.
    pub stored: usize,
    /// A source with declared columns is not listed until the query's filters are known.
    files: Option<Vec<FileInfo>>,
}

/// What a format reads for a scan.
pub struct FileScan {
    pub context: FileContext,
    pub source: Arc<Source>,
    pub files: Vec<FileInfo>,
    /// All the columns within the files, and those that are wanted.
    pub stored: Columns,
    pub wanted: SchemaRef,
    /// Conditions that may be used to skip rows. They are applied again afterwards.
    pub filters: Vec<Expr>,
}

/// A scan's tasks. Each gives batches of the wanted columns, for one file after another.
pub struct FileTasks {
    pub tasks: usize,
    pub bytes: f64,
    pub open: Box<dyn Fn(usize) -> BatchesByFile + Send + Sync>,
}

pub type BatchesByFile = Box<dyn Iterator<Item = (String, Batches)>>;

impl FileTable {
    pub fn open(context: FileContext, source: Source) -> Result<Self> {
        let files = source
            .columns
            .as_ref()
            .zip(source.partition_by.as_ref())
            .is_none()
            .then(|| list(&source, &[]))
            .transpose()?;
        let (source, listed) = (Arc::new(source), files.as_deref().unwrap_or_default());
        let mut keys = match &source.partition_by {
            Some(names) => names.iter().map(|name| (name.clone(), crate::types::STRING)).collect(),
            None => partitions::infer(&source, listed)?,
        };
        let mut columns = match &source.columns {
            Some(declared) => {
                for key in &mut keys {
                    if let Some(column) = declared.iter().find(|(name, _)| same_name(name, &key.0)) {
                        *key = column.clone();
                    }
                }
                declared.clone()
            }
            None => infer(&context, &source, listed)?,
        };
        columns.retain(|(name, _)| keys.iter().all(|key| !same_name(&key.0, name)));
        let stored = columns.len();
        columns.extend(keys);
        Ok(Self { context, source, columns, stored, files })
    }

    pub fn partition_columns(&self) -> &[(String, datafusion::arrow::datatypes::DataType)] {
        &self.columns[self.stored..]
    }

    /// The files that may hold rows which pass the filters, and a row of partition values for each.
    pub fn files(&self, filters: &[Expr]) -> Result<(Vec<FileInfo>, RecordBatch)> {
        let mut files = match &self.files {
            Some(files) => files.clone(),
            None => list(&self.source, &partitions::listing_filters(filters, self.partition_columns()))?,
        };
        let mut values =
            partitions::values(&self.source, &files, self.partition_columns(), self.context.binder.zone)?;
        for filter in filters.iter().filter(|filter| !filter.is_volatile()) {
            // A filter that needs other columns does not compile, and one that fails is left to fail on real rows.
            if let Ok(passes) =
                compile(filter, &values.schema()).and_then(|filter| evaluate(&filter, &values))
            {
                let mut kept = passes.as_boolean().iter();
                files.retain(|_| kept.next().flatten() == Some(true));
                values = datafusion::arrow::compute::filter_record_batch(&values, passes.as_boolean())?;
            }
        }
        Ok((files, values))
    }

    /// The partitions' folders that hold those files, each with its slash.
    pub fn folders(&self, filters: &[Expr]) -> Result<BTreeSet<String>> {
        let (_, values) = self.files(filters)?;
        let names = self.partition_columns().iter().map(|(name, _)| name.clone());
        let keys = Vec::from_iter(names.zip(values.columns().iter().cloned()));
        (0..values.num_rows())
            .map(|row| partitions::folder_name(&keys, row, self.context.binder.zone))
            .collect()
    }

    fn input(&self, wanted: &[usize], filters: &[Expr]) -> Result<Input> {
        let ((files, values), stored) = (self.files(filters)?, self.stored);
        let schema = Arc::new(self.schema().project(wanted)?);
        let in_files = Vec::from_iter(wanted.iter().copied().filter(|column| *column < stored));
        let places = HashMap::<_, _>::from_iter(files.iter().map(|file| file.path.clone()).zip(0..));
        let (needs, count) =
            (StageInputs { shuffles: Vec::new(), paths: engine::input_paths(&files) }, files.len());
        let scan = FileScan {
            context: self.context.clone(),
            source: self.source.clone(),
            files,
            stored: self.columns[..stored].into(),
            wanted: Arc::new(self.schema().project(&in_files)?),
            filters: filters.into(),
        };
        let FileTasks { tasks, bytes, open } = match self.source.format {
            Format::Parquet => parquet::scan(scan)?,
            Format::Csv | Format::DetectedCsv => text::scan(scan, csv::read)?,
            Format::Json => text::scan(scan, json::read)?,
            Format::Text => text::scan(scan, text::read)?,
        };
        let shared = Arc::new((schema.clone(), wanted.to_vec(), places, values));
        let open = move |task| -> Batches {
            let shared = shared.clone();
            Box::new(open(task).flat_map(move |(path, batches)| {
                let (shared, file) = (shared.clone(), shared.2[&path]);
                batches.map(move |batch| {
                    let ((schema, wanted, _, values), batch) = (&*shared, batch?);
                    engine::count(|metrics| metrics.input_records += batch.num_rows() as u64);
                    let mut read = batch.columns().iter();
                    let columns = wanted.iter().map(|column| match column.checked_sub(stored) {
                        Some(key) => partitions::repeated(values.column(key), file, batch.num_rows()),
                        None => Ok(read.next().expect("it was read").clone()),
                    });
                    frames::batch(schema, columns.collect::<Result<_>>()?, batch.num_rows())
                })
            }))
        };
        let names = Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str())).join(", ");
        let detail =
            format!("{} {}, files={count}, columns=[{names}]", self.source.format.name(), self.source.path);
        Ok(Input { name: "Scan", detail, schema, tasks, bytes, share: 1.0, needs, open: Arc::new(open) })
    }
}

/// Empty files hold no rows in any format. Failed writers leave them behind.
fn list(source: &Source, filters: &[PartitionFilter]) -> Result<Vec<FileInfo>> {
    let mut files = match source.is_table {
        true => match engine::list_literal(&source.path, filters) {
            Err(error) if error.kind == ErrorKind::NotFound => Vec::new(),
            listed => listed.map_err(|error| error!("PATH_NOT_FOUND", "{error}"))?,
        },
        false => engine::list(&source.path, filters).map_err(|error| error!("PATH_NOT_FOUND", "{error}"))?,
    };
    for path in &source.more_paths {
        files.extend(engine::list(path, filters).map_err(|error| error!("PATH_NOT_FOUND", "{error}"))?);
    }
    if let Some(first) = files.iter().find(|file| file.bytes == 0 && source.format == Format::Parquet) {
        eprintln!("nmhost: skipping {:?} and any other file that is empty", first.path);
    }
    files.retain(|file| file.bytes > 0);
    Ok(files)
}

fn infer(context: &FileContext, source: &Arc<Source>, files: &[FileInfo]) -> Result<Columns> {
    let columns = match source.format {
        Format::Text => vec![("value".into(), crate::types::STRING)],
        Format::Parquet => parquet::columns(context, files)?,
        Format::Csv | Format::DetectedCsv => text::inferred(context, source, files, csv::infer)?,
        Format::Json => text::inferred(context, source, files, json::infer)?,
    };
    if columns.is_empty() {
        bail!(
            "UNABLE_TO_INFER_SCHEMA",
            "{} has no rows to learn its columns from; declare them in CREATE TEMPORARY VIEW",
            source.path
        );
    }
    Ok(columns)
}

impl fmt::Debug for FileTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.source.path)
    }
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        schema_of(self.columns.iter().map(|(name, data_type)| (&**name, data_type)))
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        _: &dyn Session,
        columns: Option<&[usize]>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Plan> {
        let all = Vec::from_iter(0..self.columns.len());
        Ok(self.input(columns.unwrap_or(&all), filters)?.into_plan())
    }
}
