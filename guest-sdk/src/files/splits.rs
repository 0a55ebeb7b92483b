//! Plans the partitions of an input: lays its files end to end, and cuts them into equal parts.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use nmhost_protocol::abi::FileInfo;
use nmhost_protocol::units::{KIB, MIB};

use super::decompression::Codec;
use super::input::ReadOptions;
use super::input_file::InputFile;
use super::source::{self, MAGIC_LEN};
use crate::SparkContext;
use crate::rdd::{NO_PARTITIONS, slice_range};

/// Opening a file takes about as long as reading this much of one.
const OPEN_COST: u64 = 4 * KIB;
/// The estimated factor by which text grows when it is decompressed.
const COMPRESSION_RATIO: u64 = 4;
const MIN_SPLIT: u64 = 64 * KIB;
const MAX_SPLIT: u64 = 32 * MIB;
/// The most input files that are named to the host one by one. Above this, their folders are named instead.
const MAX_INPUT_PATHS: usize = 256;

pub struct InputSplits {
    pub files: Vec<FileInfo>,
    ends: Vec<u64>,
    options: Arc<ReadOptions>,
    pub partitions: u64,
}

/// The part of one file that one partition reads.
pub struct FileSplit {
    pub file: InputFile,
    /// The split owns the records that start in this range. A file's ranges cover it, and may extend past its end.
    pub range: Range<u64>,
    /// True for exactly one split of each file. That split reads the whole file if the file is not splittable.
    pub is_primary: bool,
}

impl InputSplits {
    pub fn new(
        files: Vec<FileInfo>,
        partitions: Option<usize>,
        options: ReadOptions,
        sc: &SparkContext,
    ) -> Result<Self, String> {
        // A small file weighs as much as opening it costs, unless the user chose the number of partitions.
        let min_weight = if partitions.is_some() { 1 } else { OPEN_COST };
        let ends = Vec::from_iter(files.iter().scan(0, |end, file| {
            *end += Codec::of_name(&file.path)
                .map_or(file.bytes, |_| file.bytes * COMPRESSION_RATIO)
                .max(min_weight);
            Some(*end)
        }));
        let (total, cores) = (ends.last().copied().unwrap_or(0), sc.default_parallelism() as u64);
        // Several partitions per core balance the load, and keep later stages' hash tables within the CPU cache.
        let split_size =
            total.div_ceil(8 * cores).max(4 * MIB).min(sc.task_memory() / 16).clamp(MIB, MAX_SPLIT);
        let partitions = match (partitions, total.div_ceil(split_size)) {
            (Some(0), _) => return Err(NO_PARTITIONS.into()),
            (Some(partitions), _) => partitions as u64,
            (None, 0) => 0,
            (None, needed) if needed > cores => needed.next_multiple_of(cores),
            (None, _) => (total / MIN_SPLIT).max(2).min(cores),
        };
        Ok(Self { files, ends, options: Arc::new(options), partitions })
    }

    pub fn for_partition(&self, partition: u32) -> Vec<FileSplit> {
        let ours = slice_range(self.ends.last().copied().unwrap_or(0), partition, self.partitions as u32);
        let first = self.ends.partition_point(|end| *end <= ours.start);
        let splits = (first..self.files.len()).map_while(|index| {
            let (start, end) = (index.checked_sub(1).map_or(0, |before| self.ends[before]), self.ends[index]);
            let range = ours.start.saturating_sub(start)..ours.end.min(end).checked_sub(start)?;
            // The split with the file's midpoint is primary, so that files of similar size go to different partitions.
            let is_primary = range.contains(&((end - start) / 2));
            let file = InputFile::new(self.files[index].clone(), self.options.clone());
            (!range.is_empty()).then_some(FileSplit { file, range, is_primary })
        });
        splits.collect()
    }
}

/// The paths of the input files, or of their folders if there are too many files.
pub fn input_paths(files: &[FileInfo]) -> Vec<String> {
    let input_paths = files.iter().map(|file| match file.path.rfind('/') {
        Some(slash) if files.len() > MAX_INPUT_PATHS => &file.path[..slash.max(1)],
        _ => &file.path,
    });
    BTreeSet::from_iter(input_paths).into_iter().map(String::from).collect()
}

impl FileSplit {
    /// The range of text that this split reads, if any. A compressed or transcoded file is not splittable.
    pub fn text_range(&self) -> Option<Range<u64>> {
        let InputFile { info, options, .. } = &self.file;
        let is_splittable = || {
            options.encoding.is_none() && Codec::of_name(&info.path).is_none() && {
                let start = source::read_range(info, 0..info.bytes.min(MAGIC_LEN));
                // Check here too, so that every split of the file gives the same error.
                source::refuse_unless_text(&self.file, &start);
                Codec::of(&info.path, &start).is_none()
            }
        };
        if (self.range.start == 0 && self.range.end >= info.bytes && self.is_primary) || !is_splittable() {
            return self.is_primary.then_some(0..u64::MAX);
        }
        (self.range.start < info.bytes).then(|| self.range.start..self.range.end.min(info.bytes))
    }
}
