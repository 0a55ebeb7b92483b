//! The readers of a [`SparkContext`].

use std::ops::Range;

use nmhost_protocol::abi::FileInfo;

use super::Input;
use super::lines::{self, Chunks};
use crate::task::{self, fail_on};
use crate::{Items, Rdd, SparkContext, Text, sys};

impl SparkContext {
    /// The lines of UTF-8 files, without their LF, CRLF or CR, and without a BOM. Bytes that are not UTF-8
    /// fail the job, with their file and offset. See [`Input`] for folders, globs and partitions.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("notes.txt");
    /// std::fs::write(&path, "\u{feff}one\r\n\ntwo")?;
    /// assert_eq!(sc.text_file(&path).collect()?, ["one", "", "two"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn text_file(&self, input: impl Into<Input>) -> Rdd<'static, String> {
        self.lines("text_file", input.into(), |chunk, line| chunk[line].to_owned())
    }

    /// The same lines as [`text_file`](Self::text_file) gives, as [`Text`], so that none is allocated.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("notes.txt");
    /// std::fs::write(&path, "a b\nc\n")?;
    /// let words = sc.text_lines(&path).flat_map(nmhost_sdk::Text::into_words);
    /// assert_eq!(words.collect()?, ["a", "b", "c"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn text_lines(&self, input: impl Into<Input>) -> Rdd<'static, Text> {
        self.lines("text_lines", input.into(), |chunk, line| chunk.slice(line))
    }

    /// The path and the text of each file, without a BOM.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// std::fs::write(dir.path().join("a.txt"), "one\ntwo\n")?;
    /// assert_eq!(sc.whole_text_files(dir.path()).values().collect()?, ["one\ntwo\n"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn whole_text_files(&self, input: impl Into<Input>) -> Rdd<'static, (String, String)> {
        self.binary_files(input).map(|(path, bytes)| {
            let text = lines::decode(&path, 0, &bytes).to_owned();
            (path, text)
        })
    }

    /// The path and the bytes of each file.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// std::fs::write(dir.path().join("a.bin"), [0xff, 0])?;
    /// assert_eq!(sc.binary_files(dir.path()).values().collect()?, [[0xff, 0]]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn binary_files(&self, input: impl Into<Input>) -> Rdd<'static, (String, Vec<u8>)> {
        self.read("binary_files", input.into(), |file, range| {
            (range.start == 0).then(|| (file.path.clone(), read_whole(file)))
        })
    }

    #[track_caller]
    fn lines<T: 'static>(
        &self,
        operator: &'static str,
        input: Input,
        make: impl Fn(&Text, Range<usize>) -> T + Copy + Send + Sync + 'static,
    ) -> Rdd<'static, T> {
        self.read(operator, input, move |file, range| {
            Chunks::open(file, range).flat_map(move |chunk| lines::split(chunk, make))
        })
    }

    #[track_caller]
    fn read<I: IntoIterator + 'static>(
        &self,
        operator: &'static str,
        input: Input,
        read: impl Fn(FileInfo, Range<u64>) -> I + Copy + Send + Sync + 'static,
    ) -> Rdd<'static, I::Item> {
        match input.list(self) {
            Ok(splits) => Rdd::new(operator, splits.partitions, Vec::new(), move |partition| {
                Items::new(
                    splits.pieces(partition).into_iter().flat_map(move |(file, range)| read(file, range)),
                )
            }),
            Err(why) => Rdd::failing(operator, &[], why),
        }
    }
}

fn read_whole(file: FileInfo) -> Vec<u8> {
    let (size, memory) = (file.bytes, task::memory::total());
    if size > memory as u64 {
        let [size, memory] = [size, memory as u64].map(nmhost_protocol::units::Size);
        return task::fail_for_good(format_args!(
            "{} is one record of {size}, and a task has {memory}; read it by lines, or raise --executor-memory",
            file.path
        ));
    }
    let reader = sys::Reader(sys::open_file(file, 0).unwrap_or_else(fail_on));
    let mut bytes = Vec::with_capacity(size as usize + nmhost_protocol::abi::CHUNK);
    while sys::read(reader.0, &mut bytes).unwrap_or_else(fail_on) > 0 {}
    task::with(|task| task.metrics.input_bytes += size);
    bytes.shrink_to_fit();
    bytes
}
