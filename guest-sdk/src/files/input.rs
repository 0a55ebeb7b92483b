//! Finds the files that a job means, and cuts them into partitions.

use std::ops::Range;
use std::path::{Path, PathBuf};

use nmhost_protocol::abi::{ErrorKind, FileInfo};
use nmhost_protocol::units::{KIB, MIB};

use crate::rdd::{NO_PARTITIONS, share};
use crate::{SparkContext, sys};

/// Opening a file takes about as long as reading this much of one.
const OPEN_COST: u64 = 4 * KIB;
const MIN_SPLIT: u64 = 64 * KIB;
const MAX_SPLIT: u64 = 32 * MIB;

/// What to read. Any path converts to one.
///
/// A path is a file, or a folder with all that is beneath it, except names that start with `_` or `.`. A path
/// that exists is taken literally. Any other is a glob, with `?`, `*`, `**`, `[a-z]` and `{one,two}`.
/// Files are read in the order of their paths, and are listed when the RDD is made.
///
/// ```
/// # let sc = nmhost_sdk::SparkContext::new()?;
/// # let dir = tempfile::tempdir()?;
/// # let [a, b] = ["a.txt", "b.txt"].map(|name| dir.path().join(name));
/// use nmhost_sdk::Input;
/// std::fs::write(&a, "1\n2\n")?;
/// std::fs::write(&b, "3\n")?;
/// let lines = sc.text_file(Input::all([&b, &a]).partitions(3));
/// assert_eq!(lines.num_partitions(), 3);
/// assert_eq!(lines.collect()?, ["3", "1", "2"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Input {
    paths: Vec<PathBuf>,
    partitions: Option<usize>,
}

impl<P: AsRef<Path>> From<P> for Input {
    fn from(path: P) -> Self {
        Self::all([path])
    }
}

impl Input {
    /// Several paths, one after another.
    pub fn all(paths: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        Self { paths: paths.into_iter().map(|path| path.as_ref().into()).collect(), partitions: None }
    }

    /// Asks for this many partitions. By default large files are split and small ones packed, into
    /// partitions of at most 32 MiB that keep every core busy.
    pub fn partitions(self, partitions: usize) -> Self {
        Self { partitions: Some(partitions), ..self }
    }

    pub(super) fn list(&self, sc: &SparkContext) -> Result<Splits, String> {
        let mut files = Vec::new();
        for path in &self.paths {
            files.extend(find(
                path.to_str().ok_or_else(|| format!("the path {path:?} is not UTF-8; rename it"))?,
            )?);
        }
        // A small file is worth about its opening, unless the user counts the partitions.
        let cost = |file: &FileInfo| file.bytes.max(if self.partitions.is_some() { 1 } else { OPEN_COST });
        let ends = Vec::from_iter(files.iter().scan(0, |end, file| {
            *end += cost(file);
            Some(*end)
        }));
        let (total, cores) = (ends.last().copied().unwrap_or(0), sc.default_parallelism() as u64);
        // Several to a core keep the cores level, and the tables of later stages small enough for the cache.
        let split = total.div_ceil(8 * cores).max(4 * MIB).min(sc.task_memory() / 16).clamp(MIB, MAX_SPLIT);
        let partitions = match (self.partitions, total.div_ceil(split)) {
            (Some(0), _) => return Err(NO_PARTITIONS.into()),
            (Some(partitions), _) => partitions as u64,
            (None, 0) => 0,
            (None, needed) if needed > cores => needed.next_multiple_of(cores),
            (None, _) => (total / MIN_SPLIT).max(2).min(cores),
        };
        Ok(Splits { files, ends, partitions })
    }
}

fn find(path: &str) -> Result<Vec<FileInfo>, String> {
    let error = match sys::list(path) {
        Ok(files) => return Ok(files),
        Err(error) => error,
    };
    let wild = path
        .find(['*', '?', '[', '{'])
        .filter(|_| matches!(error.kind, ErrorKind::NotFound | ErrorKind::Denied));
    let Some(wild) = wild else { return Err(error.message) };
    let (folder, pattern) = path.split_at(path[..wild].rfind('/').map_or(0, |slash| slash + 1));
    let (folder, pattern) = (if folder.is_empty() { "./" } else { folder }, pattern.trim_end_matches('/'));
    // The matcher takes a leading `!` to mean "all but".
    let pattern = if pattern.starts_with('!') { format!("\\{pattern}") } else { pattern.into() };
    let mut files = sys::list(folder).map_err(|error| error.message)?;
    files.retain(|file| {
        let inner = file.path.get(folder.len()..).unwrap_or_default();
        let ends = inner.match_indices('/').map(|(slash, _)| slash).chain([inner.len()]);
        ends.into_iter().any(|end| fast_glob::glob_match(&pattern, &inner[..end]))
    });
    if files.is_empty() {
        return Err(format!("there is no {path}, and no file matches it as a glob"));
    }
    Ok(files)
}

/// Files laid end to end, and cut into equal partitions.
pub struct Splits {
    files: Vec<FileInfo>,
    ends: Vec<u64>,
    pub partitions: u64,
}

impl Splits {
    /// The bytes of each file that fall to a partition. One range of every file starts at 0.
    pub fn pieces(&self, partition: u32) -> Vec<(FileInfo, Range<u64>)> {
        let ours = share(self.ends.last().copied().unwrap_or(0), partition, self.partitions as u32);
        let first = self.ends.partition_point(|end| *end <= ours.start);
        let pieces = (first..self.files.len()).map_while(|index| {
            let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
            let range =
                ours.start.saturating_sub(start)..ours.end.min(self.ends[index]).checked_sub(start)?;
            (!range.is_empty()).then(|| (self.files[index].clone(), range))
        });
        pieces.collect()
    }
}
