//! Reads the lines that start within a range of a file. LF, CRLF and a lone CR each end one.

use std::ops::Range;

use memchr::{memchr2, memrchr2};
use nmhost_protocol::abi::{CHUNK, FileInfo};

use crate::task::{self, fail_for_good, fail_on};
use crate::{Text, sys};

const BOM: &[u8] = "\u{feff}".as_bytes();

/// Runs of whole lines.
pub struct Chunks {
    path: String,
    reader: sys::Reader,
    buffer: Vec<u8>,
    /// Where in the file the buffer starts.
    at: u64,
    /// Lines that start here or later are another partition's.
    end: u64,
}

impl Chunks {
    pub fn open(file: FileInfo, range: Range<u64>) -> Self {
        // The byte before tells whether a line starts right at the start.
        let (path, end) = (file.path.clone(), range.end.min(file.bytes));
        let at = range.start.saturating_sub(1).min(end);
        let reader = sys::Reader(sys::open_file(file, at).unwrap_or_else(fail_on));
        let mut chunks = Self { path, reader, buffer: Vec::new(), at, end };
        if range.start > 0 {
            chunks.skip_line();
        }
        chunks
    }

    fn read(&mut self) -> bool {
        // With a little to spare, so that the start of a line does not make the buffer double.
        if self.buffer.capacity() == 0 {
            self.buffer.reserve_exact(CHUNK + 1024);
        }
        sys::read(self.reader.0, &mut self.buffer).unwrap_or_else(fail_on) > 0
    }

    fn consume(&mut self, bytes: usize) {
        self.buffer.drain(..bytes);
        self.at += bytes as u64;
    }

    fn skip_line(&mut self) {
        while self.at < self.end && self.read() {
            let Some(ending) = memchr2(b'\n', b'\r', &self.buffer) else {
                self.consume(self.buffer.len());
                continue;
            };
            if ending + 1 == self.buffer.len() {
                self.read();
            }
            return self.consume(ending + ending_len(&self.buffer[ending..]));
        }
        self.end = self.at;
    }

    /// How much of the buffer is whole lines of ours. It reads until that is something, or the file ends.
    fn whole_lines(&mut self) -> usize {
        let last = usize::try_from(self.end - 1 - self.at).unwrap_or(usize::MAX);
        let mut searched = 0;
        loop {
            // A CR that comes last may yet turn out to be half of a CRLF.
            let sure = self.buffer.strip_suffix(b"\r").unwrap_or(&self.buffer);
            let from = last.max(searched).min(sure.len());
            let ending = memchr2(b'\n', b'\r', &sure[from..]).map(|ending| from + ending);
            let before = || memrchr2(b'\n', b'\r', &sure[searched..from]).map(|ending| searched + ending);
            if let Some(ending) = ending.or_else(before) {
                return ending + ending_len(&self.buffer[ending..]);
            }
            searched = sure.len();
            if !self.read() {
                self.end = self.at;
                return self.buffer.len();
            }
        }
    }
}

impl Iterator for Chunks {
    type Item = Text;

    fn next(&mut self) -> Option<Text> {
        if self.at >= self.end {
            return None;
        }
        let len = self.whole_lines();
        let text = Text::from(decode(&self.path, self.at, &self.buffer[..len]));
        self.consume(len);
        task::with(|task| task.metrics.input_bytes += len as u64);
        Some(text)
    }
}

#[inline]
fn ending_len(from_ending: &[u8]) -> usize {
    if matches!(from_ending, [b'\r', b'\n', ..]) { 2 } else { 1 }
}

/// Cuts a chunk into lines.
pub fn split<T>(chunk: Text, make: impl Fn(&Text, Range<usize>) -> T) -> impl Iterator<Item = T> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = chunk.as_bytes().get(start..).filter(|rest| !rest.is_empty())?;
        let len = memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        let line = start..start + len;
        start = line.end + ending_len(&rest[len..]);
        Some(make(&chunk, line))
    })
}

/// The text of the bytes at `offset` in a file, without the file's BOM. Bytes that are not text fail the job.
pub fn decode<'b>(path: &str, offset: u64, bytes: &'b [u8]) -> &'b str {
    let bom = if offset == 0 && bytes.starts_with(BOM) { BOM.len() } else { 0 };
    str::from_utf8(&bytes[bom..]).unwrap_or_else(|error| {
        let at = bom + error.valid_up_to();
        let (byte, offset, advice) = (bytes[at], offset + at as u64, advice(path));
        fail_for_good(format_args!(
            "{path} is not UTF-8: it has the byte {byte:#04x} at offset {offset}; {advice}"
        ))
    })
}

/// It goes by the file's first bytes, so every partition gives the same.
fn advice(path: &str) -> &'static str {
    let mut start = Vec::new();
    if let Ok(reader) = sys::open_file(FileInfo { path: path.into(), bytes: 4 }, 0).map(sys::Reader) {
        let _ = sys::read(reader.0, &mut start);
    }
    match start[..] {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "it is UTF-16, so convert it with `iconv -f UTF-16 -t UTF-8`",
        [0x1f, 0x8b, ..] | [b'B', b'Z', b'h', ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'P', b'K', 3, 4, ..] => {
            "it is compressed, so unpack it first"
        }
        _ => "convert it, as with `iconv -f WINDOWS-1252 -t UTF-8`, or read its bytes with binary_files",
    }
}
