//! Reads Parquet. The files' footers give the columns, and the row groups that tasks share.

mod reader;
mod schema;

use std::collections::HashSet;
use std::sync::Arc;

use nmhost_protocol::abi::FileInfo;
use nmhost_sdk::engine::{self, StageInputs};
use serde::{Deserialize, Serialize};

use super::table::{BatchesByFile, FileContext, FileScan, FileTasks};
use crate::error::{Result, error};
use crate::syntax::{self, Columns};
use crate::types::{self, same_name};

/// Opening a file takes about as long as reading this much.
const OPEN_BYTES: f64 = 64.0 * 1024.0;

#[derive(Serialize, Deserialize)]
struct Footer {
    /// The columns as a struct's type, or why they have none.
    columns: Result<String, String>,
    /// The size in memory of a row's value in each column.
    widths: Vec<(String, f32)>,
    /// The rows in each row group.
    groups: Vec<u64>,
}

fn key(file: &FileInfo) -> String {
    format!("footer {} {} {:?}", file.path, file.bytes, file.version)
}

/// Reads the footers that the session does not know, in a job.
fn footers(context: &FileContext, files: &[FileInfo]) -> Result<Vec<Arc<Footer>>> {
    let mut known = Vec::from_iter(files.iter().map(|file| context.facts.get::<Footer>(&key(file))));
    let unknown = Vec::from_iter(
        files.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(file, _)| file.clone()),
    );
    if let Some(first) = unknown.first() {
        let each = unknown.len().div_ceil(4 * context.sizing.cores).clamp(4, 256);
        let (name, tasks) =
            (format!("query for the footers of {} and others", first.path), unknown.len().div_ceil(each));
        let read = move |task: u32| {
            Vec::from_iter(unknown.iter().skip(task as usize * each).take(each).map(schema::read_footer))
                .into_iter()
        };
        let mut read = StageInputs::default().rdd(&name, tasks, read).collect()?.into_iter();
        for (known, file) in known.iter_mut().zip(files).filter(|(known, _)| known.is_none()) {
            *known = read.next().map(|footer| context.facts.insert(key(file), footer));
        }
    }
    Ok(known.into_iter().flatten().collect())
}

/// The columns of all the files. Spark takes those of any one, which would drop a column that was added later.
pub fn columns(context: &FileContext, files: &[FileInfo]) -> Result<Columns> {
    let (footers, mut seen, mut all) =
        (footers(context, files)?, HashSet::new(), types::structure(Columns::new()));
    for (footer, file) in footers.iter().zip(files).filter(|(footer, _)| seen.insert(&footer.columns)) {
        let refused = |why| {
            error!(
                "UNSUPPORTED_FEATURE",
                "in {}, {why}; declare the other columns in CREATE TEMPORARY VIEW", file.path
            )
        };
        let own = syntax::parse_type(footer.columns.as_ref().map_err(refused)?)?;
        all = schema::merge(&all, &own).map_err(|why| {
            error!("CANNOT_MERGE_SCHEMAS", "{} does not fit the files before it: {why}", file.path)
        })?;
    }
    let datafusion::arrow::datatypes::DataType::Struct(fields) = all else { unreachable!() };
    Ok(fields.iter().map(|field| (field.name().clone(), field.data_type().clone())).collect())
}

/// Lays the row groups end to end, and gives each to the task that has its middle.
pub fn scan(scan: FileScan) -> Result<FileTasks> {
    let (mut groups, mut bytes, mut cost) = (Vec::new(), 0.0, 0.0);
    for (file, footer) in footers(&scan.context, &scan.files)?.iter().enumerate() {
        let is_wanted = |name: &str| scan.wanted.fields().iter().any(|field| same_name(field.name(), name));
        let width: f64 = footer
            .widths
            .iter()
            .filter(|(name, _)| is_wanted(name))
            .map(|(_, width)| f64::from(*width))
            .sum();
        cost += OPEN_BYTES;
        for (group, size) in footer.groups.iter().map(|rows| *rows as f64 * width.max(1.0)).enumerate() {
            groups.push((cost + size / 2.0, file, group));
            (bytes, cost) = (bytes + size, cost + size);
        }
    }
    let mut tasks = Vec::<Vec<(usize, Vec<usize>)>>::new();
    let share = cost / scan.context.sizing.scan_tasks(cost) as f64;
    for own in groups.chunk_by(|a, b| (a.0 / share) as usize == (b.0 / share) as usize) {
        tasks.push(
            own.chunk_by(|a, b| a.1 == b.1)
                .map(|of_file| (of_file[0].1, of_file.iter().map(|it| it.2).collect()))
                .collect(),
        );
    }
    let (count, scan) = (tasks.len(), Arc::new(scan));
    let open = move |task: usize| -> BatchesByFile {
        let scan = scan.clone();
        Box::new(tasks[task].clone().into_iter().map(move |(file, groups)| {
            let file = &scan.files[file];
            (file.path.clone(), reader::read(&scan, file, groups).unwrap_or_else(engine::fail))
        }))
    };
    Ok(FileTasks { tasks: count, bytes, open: Box::new(open) })
}
