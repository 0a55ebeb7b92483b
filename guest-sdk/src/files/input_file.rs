//! A file that a task reads: decodes its text, and skips or reports its bad records.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;

use nmhost_protocol::abi::FileInfo;

use super::bad_records::{BadRecord, BadRecordQueue};
use super::input::ReadOptions;
use super::lines::{BOM, LineChunks, Lines};
use super::position::MAX_OFFSET_FOR_LINE_NUMBER;
use super::record_error::RecordError;
use crate::task::{fail_fatally, origin};

#[derive(Clone)]
pub struct InputFile {
    pub info: FileInfo,
    pub options: Arc<ReadOptions>,
    /// Set if the job reads the bad records, and not the good ones.
    pub bad_records: Option<BadRecordQueue>,
}

/// A record that is rejected.
#[derive(Clone, Copy)]
pub enum Rejected<'t> {
    /// With its offset.
    Text(u64, &'t str),
    #[cfg(feature = "parquet")]
    Row(u64),
}

impl InputFile {
    pub fn new(info: FileInfo, options: Arc<ReadOptions>) -> Self {
        Self { info, options, bad_records: None }
    }

    /// Whether the reader must give `None`, so that a bad record can be taken.
    #[inline]
    pub fn has_bad_record(&self) -> bool {
        self.bad_records.as_ref().is_some_and(|queue| !queue.borrow().is_empty())
    }

    /// Decodes the bytes that were read at `offset`, dropping the file's BOM.
    pub fn decode<'b>(&self, offset: u64, bytes: &'b [u8]) -> Cow<'b, str> {
        let bom = if offset == 0 && bytes.starts_with(BOM) { BOM.len() } else { 0 };
        self.text(offset + bom as u64, &bytes[bom..]).unwrap_or_else(fail_fatally)
    }

    /// Like [`decode`](Self::decode), for one record, which may be skipped.
    #[inline]
    pub fn decode_record<'b>(&self, offset: u64, bytes: &'b [u8]) -> Option<Cow<'b, str>> {
        let skip = |why: String| {
            if !self.skip(Some(offset), &String::from_utf8_lossy(bytes), &why) {
                fail_fatally(why)
            }
        };
        self.text(offset, bytes).map_err(skip).ok()
    }

    #[inline]
    fn text<'b>(&self, offset: u64, bytes: &'b [u8]) -> Result<Cow<'b, str>, String> {
        match crate::data::utf8::as_text(bytes) {
            Some(text) => Ok(text.into()),
            None => self.not_utf8(offset, bytes).map(Cow::Owned),
        }
    }

    #[cold]
    fn not_utf8(&self, offset: u64, bytes: &[u8]) -> Result<String, String> {
        if let Some(count) = &self.options.replaced {
            count.add(bytes.utf8_chunks().filter(|chunk| !chunk.invalid().is_empty()).count() as u64);
            return Ok(String::from_utf8_lossy(bytes).into_owned());
        }
        let at = bytes.utf8_chunks().next().map_or(0, |chunk| chunk.valid().len());
        Err(format!(
            "{} is not UTF-8: it has the byte {:#04x} at offset {}; name its encoding, as in \
             Input::from(path).encoding(\"windows-1252\"), or replace such bytes with .lossy(&count)",
            self.info.path,
            bytes[at],
            offset + at as u64
        ))
    }

    /// Skips a bad record if the job allows that, or else fails the job.
    #[cold]
    pub fn reject(&self, record: Rejected, why: RecordError) {
        let (offset, text) = match record {
            Rejected::Text(offset, text) => (Some(offset), text),
            #[cfg(feature = "parquet")]
            Rejected::Row(_) => (None, ""),
        };
        let position = || match record {
            Rejected::Text(offset, _) => self.line_at(offset),
            #[cfg(feature = "parquet")]
            Rejected::Row(row) => format!("row {row}"),
        };
        if why.affects_file() {
            self.fail(position(), why)
        } else if !self.skip(offset, text, &why) {
            let remedy = "To leave out such records, use Input::from(path).skip_bad_records(&count)";
            self.fail(position(), format_args!("{why}. {remedy}"))
        }
    }

    /// Counts or keeps the current record, and gives false if the job wants neither.
    fn skip(&self, offset: Option<u64>, text: &str, why: &dyn Display) -> bool {
        match (&self.bad_records, &self.options.skipped) {
            (Some(queue), _) => {
                let (path, text, reason) = (self.info.path.clone(), text.into(), why.to_string());
                queue.borrow_mut().push_back(BadRecord {
                    path,
                    line: origin::number(),
                    offset,
                    text,
                    reason,
                });
            }
            (None, Some(count)) => count.add(1),
            (None, None) => return false,
        }
        true
    }

    #[cold]
    pub fn fail<T>(&self, position: impl Display, why: impl Display) -> T {
        fail_fatally(format_args!("{}, {position}: {why}", self.info.path))
    }

    /// Fails the job for an error in the file as a whole. `why` continues a sentence that starts with the path.
    #[cold]
    pub fn refuse<T>(&self, why: impl Display) -> T {
        fail_fatally(format_args!("{} {why}", self.info.path))
    }

    /// Describes the line at `offset` for an error message, with the number that an editor would show.
    #[cold]
    pub fn line_at(&self, offset: u64) -> String {
        if offset > MAX_OFFSET_FOR_LINE_NUMBER {
            return format!("the line at offset {offset}");
        }
        format!("line {} (offset {offset})", self.line_number(offset))
    }

    #[cold]
    pub fn line_number(&self, offset: u64) -> u64 {
        let mut lines = Lines::new(LineChunks::open(self.clone(), 0..offset));
        lines.skip_to(offset);
        lines.count() + 1
    }
}
