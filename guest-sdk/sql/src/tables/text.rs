//! What the formats of lines share, and the format whose rows are the lines themselves.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringViewBuilder};
use datafusion::arrow::datatypes::DataType;
use nmhost_protocol::abi::FileInfo;
use nmhost_sdk::Data;
use nmhost_sdk::engine::{self, StageInputs, TextLines, TextSplit, TextSplits};

use super::source::{ParseMode, is_compressed};
use super::table::{BatchesByFile, FileContext, FileScan, FileTasks};
use super::{Source, schema_of};
use crate::error::{Result, bail};
use crate::execution::{BATCH_ROWS, Batches, frames};
use crate::expressions::{CastMode, Typed, cast_array, compile, evaluate};
use crate::syntax::Columns;
use crate::types::{self, STRING};

/// A batch ends early when its records have so many bytes.
pub const BATCH_BYTES: usize = 2 << 20;

pub fn scan(scan: FileScan, read: fn(&Arc<FileScan>, TextSplit) -> Result<Batches>) -> Result<FileTasks> {
    let whole: f64 = scan
        .files
        .iter()
        .map(|file| file.bytes as f64 * if is_compressed(&file.path) { 4.0 } else { 1.0 })
        .sum();
    // Parsing text takes far longer for each byte than reading Parquet does.
    let tasks = scan.context.sizing.scan_tasks(4.0 * whole);
    let splits = TextSplits::new(&scan.context.sc, scan.files.clone(), scan.source.reading()?, Some(tasks))?;
    let (bytes, scan) = (
        2.0 * whole * scan.wanted.fields().len().max(1) as f64 / scan.stored.len().max(1) as f64,
        Arc::new(scan),
    );
    let open =
        move |task: usize| -> BatchesByFile {
            let scan = scan.clone();
            Box::new(splits.of_task(task as u32).map(move |split| {
                (split.file().path.clone(), read(&scan, split).unwrap_or_else(engine::fail))
            }))
        };
    Ok(FileTasks { tasks, bytes, open: Box::new(open) })
}

/// The columns that `infer` finds, which are remembered until a file or an option changes.
pub fn inferred(
    context: &FileContext,
    source: &Arc<Source>,
    files: &[FileInfo],
    infer: fn(&FileContext, &Arc<Source>, &[FileInfo]) -> Result<Columns>,
) -> Result<Columns> {
    let mut versions = DefaultHasher::new();
    files.iter().for_each(|file| (&file.path, file.bytes, &file.version).hash(&mut versions));
    let key = format!("{:?} {} {:?} {:x}", source.format, source.path, source.options, versions.finish());
    match context.facts.get::<Columns>(&key) {
        Some(columns) => Ok(columns.to_vec()),
        None => Ok(context.facts.insert(key, infer(context, source, files)?).to_vec()),
    }
}

/// Runs a job that looks at each split.
pub fn survey<T: Data>(
    context: &FileContext,
    source: &Arc<Source>,
    files: &[FileInfo],
    look: fn(&Source, TextSplit) -> Result<Option<T>>,
) -> Result<Vec<T>> {
    let splits = TextSplits::new(&context.sc, files.into(), source.reading()?, None)?;
    let (name, tasks, source) =
        (format!("query for the columns of {}", source.path), splits.tasks(), source.clone());
    let each = move |task| {
        let source = source.clone();
        splits.of_task(task).filter_map(move |split| look(&source, split).unwrap_or_else(engine::fail))
    };
    Ok(StageInputs::default().rdd(&name, tasks, each).collect()?)
}

impl FileScan {
    /// Converts a column's texts. One that is not valid becomes null.
    pub fn convert(&self, texts: ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let (binder, key) =
            (self.context.binder, if *to == DataType::Date32 { "dateformat" } else { "timestampformat" });
        let Some(pattern) = self.source.option(key).filter(|_| types::is_datetime(to)) else {
            return cast_array(&texts, to, CastMode::Try, binder.zone);
        };
        let (schema, column) =
            (schema_of([("text", &STRING)]), Typed::new(datafusion::logical_expr::ident("text"), STRING));
        let parsed = binder.cast(
            binder.call("try_to_timestamp", [column, Typed::literal(pattern)])?,
            to,
            CastMode::Try,
        )?;
        evaluate(&compile(&parsed.expr, &schema)?, &frames::batch(&schema, vec![texts.clone()], texts.len())?)
    }

    /// Makes a batch, and applies the mode to its bad rows. Each comes with what is wrong with it.
    pub fn finish_batch(
        &self,
        columns: Vec<ArrayRef>,
        rows: usize,
        bad: Vec<(usize, String)>,
        position: impl FnOnce(usize) -> String,
    ) -> Result<RecordBatch> {
        let batch = frames::batch(&self.wanted, columns, rows)?;
        match (self.source.mode()?, bad.iter().min_by_key(|(row, _)| *row)) {
            (ParseMode::Fail, Some((row, why))) => bail!(
                "MALFORMED_RECORD_IN_PARSING",
                "{}: {why}. To read what does not fit as NULL, give the option mode 'PERMISSIVE', or to skip it 'DROPMALFORMED'",
                position(*row)
            ),
            (ParseMode::Drop, Some(_)) => {
                let mut kept = vec![true; rows];
                bad.iter().for_each(|(row, _)| kept[*row] = false);
                Ok(datafusion::arrow::compute::filter_record_batch(&batch, &BooleanArray::from(kept))?)
            }
            _ => Ok(batch),
        }
    }
}

pub fn read(scan: &Arc<FileScan>, split: TextSplit) -> Result<Batches> {
    if !matches!(&scan.stored[..], [(_, only)] if *only == STRING) {
        bail!(
            "UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE",
            "a text table has one STRING column, besides its partition columns"
        );
    }
    let (mut lines, schema) = (TextLines::open(split), scan.wanted.clone());
    Ok(Box::new(std::iter::from_fn(move || {
        let (lines, mut texts, mut rows, mut bytes) = (lines.as_mut()?, StringViewBuilder::new(), 0, 0);
        while rows < BATCH_ROWS
            && bytes < BATCH_BYTES
            && let Some(length) = lines.with_next(|line, _| (texts.append_value(line), line.len()).1)
        {
            (rows, bytes) = (rows + 1, bytes + length);
        }
        let columns =
            Vec::from_iter((!schema.fields().is_empty()).then(|| Arc::new(texts.finish()) as ArrayRef));
        (rows > 0).then(|| frames::batch(&schema, columns, rows))
    })))
}
