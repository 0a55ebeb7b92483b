//! Files for a reader or a writer whose columns are known only at run time.

#![allow(missing_docs)]

use std::path::Path;
use std::sync::Arc;

use nmhost_protocol::abi::{FileInfo, HostError, WriteSummary};
use nmhost_protocol::table::PartitionFilter;

pub use super::csv::{CsvRows, Header};
use super::input::ReadOptions;
use super::input_file::InputFile;
use super::lines::{LineChunks, LineReader, Lines};
use super::output::{FileFormat, PartFile, PartOptions, Save, TableColumns};
use super::splits::{self, FileSplit, InputSplits};
use crate::error::{Error, Result};
use crate::messages::StagedFiles;
use crate::{Input, Items, Output, Rdd, SparkContext, sys};

/// A path as jobs give it to the host.
pub fn absolute(path: &str) -> String {
    crate::working_directory::resolve(Path::new(path)).to_string_lossy().into_owned()
}

/// The files that a path or a glob means, in the partitions that pass the filters.
pub fn list(path: &str, partitions: &[PartitionFilter]) -> Result<Vec<FileInfo>> {
    super::find::find_all(&[&absolute(path)], partitions).map_err(Error::new)
}

/// Like [`list`], for a path that is no glob. The error's kind tells a path that is missing from one that is not granted.
pub fn list_literal(path: &str, partitions: &[PartitionFilter]) -> Result<Vec<FileInfo>, HostError> {
    sys::list(&absolute(path), None, partitions)
}

/// The paths that stand for these files among a stage's inputs.
pub fn input_paths(files: &[FileInfo]) -> Vec<String> {
    splits::input_paths(files)
}

/// Reads a small file in the driver.
pub fn read_file(file: &FileInfo) -> Result<Vec<u8>> {
    let (reader, mut bytes) =
        (sys::Reader(sys::open_file(file.clone(), 0).map_err(Error::host)?), Vec::new());
    while sys::read(reader.0, &mut bytes).map_err(Error::host)? > 0 {}
    Ok(bytes)
}

/// Text files, divided among tasks.
pub struct TextSplits(InputSplits);

pub struct TextSplit(pub(super) FileSplit);

impl TextSplits {
    /// Only the options of `input` are used. Without `tasks`, there are as many as for an RDD.
    pub fn new(sc: &SparkContext, files: Vec<FileInfo>, input: Input, tasks: Option<usize>) -> Result<Self> {
        let options = input.into_options().map_err(Error::new)?;
        InputSplits::new(files, tasks, options, sc).map(Self).map_err(Error::new)
    }

    pub fn tasks(&self) -> usize {
        self.0.partitions as usize
    }

    pub fn of_task(&self, task: u32) -> impl Iterator<Item = TextSplit> + use<> {
        self.0.for_partition(task).into_iter().map(TextSplit)
    }
}

impl TextSplit {
    pub fn file(&self) -> &FileInfo {
        &self.0.file.info
    }
}

/// The lines that start within a split.
pub struct TextLines {
    file: InputFile,
    lines: Lines,
}

impl TextLines {
    pub fn open(TextSplit(split): TextSplit) -> Option<Self> {
        let file = split.file.clone();
        Some(Self { lines: Lines::new(LineChunks::of(split)?), file })
    }

    /// Gives the next line and its offset to `take`.
    pub fn with_next<R>(&mut self, take: impl FnOnce(&str, u64) -> R) -> Option<R> {
        let line = self.lines.next_line()?;
        Some(take(&self.file.decode(line.offset, line.content()), line.offset))
    }

    /// Names the file and a line, for an error.
    pub fn position(&self, offset: u64) -> String {
        format!("{}, {}", self.file.info.path, self.file.line_at(offset))
    }
}

/// What a save writes, which an append checks against the table.
pub enum SavedFormat {
    #[cfg(feature = "parquet")]
    Parquet(parquet::schema::types::TypePtr),
    Csv {
        names: Vec<String>,
        has_header: bool,
        separator: u8,
    },
    Json,
    Text,
    /// Files that describe tables. The event log does not show their saves.
    Metadata,
}

/// Saves an RDD. `write` makes the files of one partition.
pub fn save<T: 'static>(
    rdd: &Rdd<'static, T>,
    output: &Output,
    format: SavedFormat,
    write: impl Fn(Items<'static, T>, &mut PartFiles) + Send + Sync + 'static,
) -> Result<()> {
    let unchecked = || TableColumns { own: None, read: Arc::new(|_| None) };
    let (format, columns) = match format {
        #[cfg(feature = "parquet")]
        SavedFormat::Parquet(schema) => (FileFormat::PARQUET, super::parquet::table_columns(&schema)),
        SavedFormat::Csv { names, has_header, separator } => {
            (FileFormat::CSV, super::csv::table_columns(names, has_header, separator))
        }
        SavedFormat::Json => (FileFormat::JSON, unchecked()),
        SavedFormat::Text => (FileFormat::TEXT, unchecked()),
        SavedFormat::Metadata => (FileFormat::CHECKPOINT, unchecked()),
    };
    let save = Save::new("the statement", output, format, Some(columns))?;
    let (options, tasks) = (save.parts, rdd.node.partitions);
    save.run(rdd, move |task, items, staged| write(items, &mut PartFiles { options, task, tasks, staged }))
}

/// The files of one task of a save.
pub struct PartFiles<'s> {
    options: PartOptions,
    pub task: u32,
    tasks: u32,
    staged: &'s mut StagedFiles,
}

pub struct PartWriter(PartFile);

impl PartFiles<'_> {
    /// Whether summaries must have a digest.
    pub fn needs_digest(&self) -> bool {
        self.options.needs_digest
    }

    /// `folder` is empty, or ends with a slash. A task may make one file in each.
    pub fn create(&self, folder: &str) -> PartWriter {
        PartWriter(self.options.create(folder, self.task, self.tasks))
    }

    pub fn finish(&mut self, PartWriter(mut file): PartWriter, summary: WriteSummary) {
        file.summary = summary;
        file.finish(self.staged)
    }
}

impl std::io::Write for PartWriter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Input {
    fn into_options(self) -> std::result::Result<ReadOptions, String> {
        self.defect.map_or(Ok(self.options), Err)
    }
}

#[cfg(feature = "parquet")]
pub use super::parquet::{Calendar, WindowCursor, WindowedFile, parquet_metadata};
