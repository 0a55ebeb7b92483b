//! Reads and writes text files by line, and reads whole files.

use std::fmt::Display;
use std::ops::Range;

use nmhost_protocol::units::Size;

use super::input_file::InputFile;
use super::lines::{self, LineChunks, LineReader, Lines};
use super::output::FileFormat;
use super::source::ByteSource;
use super::splits::FileSplit;
use crate::data::write_line;
use crate::task::{self, fail_fatally};
use crate::{Input, Output, Rdd, Result, SparkContext, Text};

impl SparkContext {
    /// The lines of UTF-8 files, without their LF, CRLF or CR, and without a BOM. Bytes that are not UTF-8
    /// fail the job, with their file and offset. See [`Input`] for folders, globs, compression and encodings.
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
        self.read("whole_text_files", input.into(), |split| {
            split.is_primary.then(|| {
                let bytes = read_whole(ByteSource::open(&split.file, 0), &split.file);
                (split.file.info.path.clone(), split.file.decode(0, &bytes).into_owned())
            })
        })
    }

    /// The path and the bytes of each file, as it is stored.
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
        self.read("binary_files", input.into(), |FileSplit { file, is_primary, .. }| {
            is_primary.then(|| (file.info.path.clone(), read_whole(ByteSource::raw(&file.info, 0), &file)))
        })
    }

    /// Lines as bytes, whatever their encoding.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// std::fs::write(dir.path().join("a.log"), b"caf\xe9\r\nbar")?;
    /// assert_eq!(sc.byte_lines(dir.path()).collect()?, [&b"caf\xe9"[..], b"bar"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn byte_lines(&self, input: impl Into<Input>) -> Rdd<'static, Vec<u8>> {
        self.read("byte_lines", input.into(), |split| {
            let mut lines = LineChunks::of(split).map(Lines::new);
            std::iter::from_fn(move || {
                task::origin::advance();
                Some(lines.as_mut()?.next_line()?.content().to_vec())
            })
        })
    }

    #[track_caller]
    fn lines<T: 'static>(
        &self,
        operator: &'static str,
        input: Input,
        make: impl Fn(&Text, Range<usize>) -> T + Copy + Send + Sync + 'static,
    ) -> Rdd<'static, T> {
        self.read(operator, input, move |split| lines::split(split, make))
    }
}

fn read_whole(mut source: ByteSource, file: &InputFile) -> Vec<u8> {
    let (mut bytes, memory) = (Vec::new(), task::memory::total() as u64);
    let refuse = || {
        fail_fatally(format_args!(
            "{} is too large to be one record, in a task of {}; read it by lines, or {}",
            file.info.path,
            Size(memory),
            task::memory::remedy()
        ))
    };
    if file.info.bytes > memory {
        return refuse();
    }
    bytes.reserve_exact(file.info.bytes as usize + nmhost_protocol::abi::CHUNK);
    while source.read(&mut bytes) {
        // A compressed file's size is not known in advance, and its buffer grows by doubling.
        if bytes.len() as u64 > file.info.bytes.max(memory / 4) {
            return refuse();
        }
    }
    task::with(|task| task.metrics.input_bytes += bytes.len() as u64);
    bytes.shrink_to_fit();
    bytes
}

impl<'a, T: 'a> Rdd<'a, T> {
    /// Writes each item and a line feed to `part-00000` and so on, one file to a partition, and then
    /// `_SUCCESS`. See [`Output`] for overwriting and compression.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// # let out = dir.path().join("out");
    /// sc.range(0..4, 2).save_as_text_file(&out)?;
    /// assert_eq!(std::fs::read_to_string(out.join("part-00001"))?, "2\n3\n");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn save_as_text_file(&self, output: impl Into<Output>) -> Result<()>
    where
        T: Display,
    {
        self.save("save_as_text_file", &output.into(), FileFormat::TEXT, |items, file| {
            file.write_each(items, |item, bytes| write_line(&item, bytes))
        })
    }

    /// Writes each item's bytes and a line feed, as [`byte_lines`](SparkContext::byte_lines) reads them.
    #[track_caller]
    pub fn save_as_byte_lines(&self, output: impl Into<Output>) -> Result<()>
    where
        T: AsRef<[u8]>,
    {
        self.save("save_as_byte_lines", &output.into(), FileFormat::TEXT, |items, file| {
            file.write_each(items, |item, bytes| {
                bytes.extend_from_slice(item.as_ref());
                bytes.push(b'\n');
            })
        })
    }
}
