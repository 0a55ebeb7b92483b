//! [`Input`]: the paths to read, and the options for reading them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nmhost_protocol::table::PartitionFilter;
use nmhost_protocol::units::MIB;
use serde::Serialize;

use super::encoding::{self, Transcode};
use super::find::find_all;
use super::partition_value;
use super::position::SplitSource;
use super::splits::{FileSplit, InputSplits};
use crate::rdd::expand;
use crate::task::origin;
use crate::{Accumulator, Items, Rdd, SparkContext};

/// What to read, with the options for reading it. Any path converts to one.
///
/// A path is a file, or a folder with all that is beneath it, except hidden names such as `_SUCCESS`. A path
/// that exists is taken literally. Any other is a glob, with `?`, `*`, `**`, `[a-z]` and `{one,two}`.
/// Files are read in the order of their paths, and are listed when the RDD is made. Compressed files are
/// decompressed as they are read, each by one task. For CSV, JSON Lines and Parquet, a folder named `key=value`
/// is a column of the files beneath it.
///
/// ```
/// # let sc = nmhost_sdk::SparkContext::new()?;
/// # let dir = tempfile::tempdir()?;
/// # let [a, b] = ["a.txt", "b.txt"].map(|name| dir.path().join(name));
/// use nmhost_sdk::Input;
/// std::fs::write(&a, "1\n2\n")?;
/// std::fs::write(&b, b"caf\xe9\n")?;
/// let lines = sc.text_file(Input::all([&b, &a]).encoding("windows-1252").partitions(3));
/// assert_eq!(lines.num_partitions(), 3);
/// assert_eq!(lines.collect()?, ["café", "1", "2"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Input {
    paths: Vec<PathBuf>,
    partitions: Option<usize>,
    filters: Vec<PartitionFilter>,
    pub(super) options: ReadOptions,
    skips_empty_files: bool,
    /// The error from an invalid option, which is reported when the files are listed.
    pub(super) defect: Option<String>,
}

#[derive(Clone, Default)]
pub struct ReadOptions {
    pub encoding: Option<Transcode>,
    pub replaced: Option<Accumulator<u64>>,
    pub skipped: Option<Accumulator<u64>>,
    pub separator: Option<u8>,
    /// `Some(None)` says that the file has no quoting.
    pub quote: Option<Option<u8>>,
    pub escape: Option<u8>,
    pub header: Option<bool>,
    /// Whether the first rows show where the table starts, since no record type does.
    pub detects_table: bool,
    pub decimal_mark: Option<u8>,
    pub nulls: Vec<String>,
    pub max_record_size: u64,
    /// The fields that may lack a column, even if another column has nearly the same name.
    pub may_be_missing: Vec<String>,
}

impl ReadOptions {
    pub fn new() -> Self {
        Self { max_record_size: 8 * MIB, ..Self::default() }
    }
}

impl<P: AsRef<Path>> From<P> for Input {
    fn from(path: P) -> Self {
        Self::all([path])
    }
}

impl Input {
    /// Reads several paths, one after another.
    pub fn all(paths: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        let paths = paths.into_iter().map(|path| crate::working_directory::resolve(path.as_ref())).collect();
        let (filters, options) = (Vec::new(), ReadOptions::new());
        Self { paths, partitions: None, filters, options, skips_empty_files: false, defect: None }
    }

    /// Asks for this many partitions. By default large files are split and small ones packed, into
    /// partitions of at most 32 MiB that keep every core busy.
    pub fn partitions(self, partitions: usize) -> Self {
        Self { partitions: Some(partitions), ..self }
    }

    /// Reads only the partitions of a table in which `column` has one of these values. The others are not even listed.
    /// `None` is the null partition. Each further call narrows the choice.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// # let table = dir.path().join("table");
    /// use nmhost_sdk::{Input, Output};
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Visit {
    ///     id: i64,
    ///     day: i64,
    /// }
    /// sc.range(0..9, 2).map(|id| Visit { id, day: id / 3 }).save_as_csv(Output::from(&table).partition_by(["day"]))?;
    /// let visits = sc.csv_file::<Visit>(Input::from(&table).only_partitions("day", [0, 2]));
    /// assert_eq!(visits.map(|visit| visit.id).collect()?, [0, 1, 2, 6, 7, 8]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn only_partitions(mut self, column: &str, values: impl IntoIterator<Item: Serialize>) -> Self {
        let filter = self.accept(partition_value::filter(column, values).map_err(|error| error.to_string()));
        self.filters.extend(filter);
        self
    }

    /// Reads text in this encoding and not UTF-8, such as `windows-1252`, `utf-16` or `shift_jis`. The names
    /// are those of web browsers, and a file's BOM overrules them. Each file is read by one task.
    pub fn encoding(mut self, name: &str) -> Self {
        self.options.encoding = self.accept(encoding::named(name));
        self
    }

    /// Reads bytes that are not text as U+FFFD, and adds 1 to `count` for each replacement.
    pub fn lossy(mut self, count: &Accumulator<u64>) -> Self {
        self.options.replaced = Some(count.clone());
        self
    }

    /// Leaves out the CSV, JSON or Parquet records that do not fit the type, and adds 1 to `count` for each.
    /// A damaged file still fails the job. [`BadRecord`](crate::BadRecord) says how to see them.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("numbers.json");
    /// std::fs::write(&path, "1\ntwo\n3\n")?;
    /// let bad = sc.accumulator(0, |a, b| a + b);
    /// let numbers = sc.json_file::<u8>(nmhost_sdk::Input::from(&path).skip_bad_records(&bad));
    /// assert_eq!((numbers.collect()?, bad.value()?), (vec![1, 3], 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn skip_bad_records(mut self, count: &Accumulator<u64>) -> Self {
        self.options.skipped = Some(count.clone());
        self
    }

    /// Says that a field is meant to lack a column, although the input has one with nearly its name. Without
    /// this, that is taken for a spelling mistake, and fails the job.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("towns.csv");
    /// #[derive(serde::Deserialize)]
    /// struct Town {
    ///     name: String,
    ///     country: Option<String>,
    /// }
    /// std::fs::write(&path, "name,county\nBath,Somerset\n")?;
    /// assert!(sc.csv_file::<Town>(&path).count().is_err());
    /// let towns = sc.csv_file::<Town>(nmhost_sdk::Input::from(&path).allow_missing("country"));
    /// assert_eq!(towns.map(|town| (town.name, town.country)).collect()?, [("Bath".into(), None)]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn allow_missing(mut self, field: &str) -> Self {
        self.options.may_be_missing.push(field.into());
        self
    }

    /// CSV: the mark that quotes a field, or `None` if fields are never quoted, as in many TSV files.
    ///
    /// With neither this nor [`escape`](Self::escape), quoting follows RFC 4180 unless the start of a file
    /// can only be read in another way.
    pub fn quote(mut self, quote: impl Into<Option<char>>) -> Self {
        self.options.quote = self.accept(quote.into().map(super::csv::quoting_mark).transpose());
        self
    }

    /// CSV: within quotes, this mark makes the next quote or the next such mark part of the text. Spark
    /// writes `'\\'`.
    pub fn escape(mut self, escape: char) -> Self {
        self.options.escape = self.accept(super::csv::quoting_mark(escape));
        self
    }

    /// CSV: the separator, where the header does not show it or it is not `,`, `;`, `|` or a tab.
    pub fn separator(mut self, separator: char) -> Self {
        self.options.separator = self.accept(super::csv::separator(separator));
        self
    }

    /// CSV: whether files have a header. By default they have one for a struct or a map, and none for a
    /// tuple. Without one, a struct's fields are the columns in order.
    pub fn header(mut self, header: bool) -> Self {
        self.options.header = Some(header);
        self
    }

    /// CSV: says whether `.` or `,` starts a number's fraction. The other may then group its thousands, as
    /// may a space or an apostrophe.
    pub fn decimal_mark(mut self, mark: char) -> Self {
        self.options.decimal_mark = self.accept(match mark {
            '.' | ',' => Ok(mark as u8),
            _ => Err(format!("the decimal mark is '.' or ',', and cannot be {mark:?}")),
        });
        self
    }

    /// CSV: reads this text, such as `NA`, as `None`, just as an empty field is. It may be given many times.
    pub fn null(mut self, text: &str) -> Self {
        self.options.nulls.push(text.into());
        self
    }

    /// CSV: the most bytes that a record of several lines may have, by default 8 MiB. A task may have to
    /// look this far back to learn whether its part of a file starts within quotes.
    pub fn max_record_size(mut self, bytes: u64) -> Self {
        self.options.max_record_size = bytes;
        self
    }

    fn accept<T>(&mut self, option: Result<T, String>) -> Option<T> {
        option.map_err(|why| self.defect = Some(why)).ok()
    }

    /// Skips empty files, for formats in which a valid file is never empty. Failed writers leave such files behind.
    #[cfg(feature = "parquet")]
    pub(super) fn skip_empty_files(self) -> Self {
        Self { skips_empty_files: true, ..self }
    }

    fn list(self, sc: &SparkContext) -> Result<InputSplits, String> {
        self.defect.map_or(Ok(()), Err)?;
        let paths = self
            .paths
            .iter()
            .map(|path| path.to_str().ok_or_else(|| format!("the path {path:?} is not UTF-8; rename it")));
        let mut files = find_all(&paths.collect::<Result<Vec<_>, _>>()?, &self.filters)?;
        // If every file is empty, none is skipped, so that the format's reader reports the error.
        if self.skips_empty_files && files.iter().any(|file| file.bytes > 0) {
            let mut empty = files.extract_if(.., |file| file.bytes == 0);
            if let Some(first) = empty.next() {
                match empty.count() {
                    0 => eprintln!("nmhost: skipping {:?}, which is empty", first.path),
                    more => eprintln!("nmhost: skipping {:?} and {more} more, which are empty", first.path),
                }
            }
        }
        InputSplits::new(files, self.partitions, self.options, sc)
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Input").field("paths", &self.paths).finish_non_exhaustive()
    }
}

impl SparkContext {
    /// Creates the RDD of the items that `read` returns for each split of the input.
    #[track_caller]
    pub(super) fn read<I: IntoIterator + 'static>(
        &self,
        operator: &'static str,
        input: Input,
        read: impl Fn(FileSplit) -> I + Clone + Send + Sync + 'static,
    ) -> Rdd<'static, I::Item> {
        let splits = match input.list(self) {
            Ok(splits) => splits,
            Err(why) => return Rdd::failing(operator, &[], why),
        };
        let input_paths = super::splits::input_paths(&splits.files);
        let mut rdd = Rdd::new(operator, splits.partitions, Vec::new(), move |partition| {
            origin::track();
            let read = read.clone();
            let items = expand(splits.for_partition(partition).into_iter(), move |split| {
                origin::open(SplitSource::whole(&split.file.info));
                read(split)
            });
            Items::counted(items, |metrics| &mut metrics.input_records)
        });
        Arc::get_mut(&mut rdd.node).expect("it is new").reads = input_paths;
        rdd
    }
}
