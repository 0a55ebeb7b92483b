//! Where a record is in its file, as an editor would show it.

use std::cell::OnceCell;

use memchr::memchr2_iter;
use nmhost_protocol::abi::FileInfo;
use nmhost_protocol::units::MIB;

use crate::sys;
use crate::task::origin::Source;

/// The largest offset for which an error gives a line number. Finding the number means reading all earlier lines.
pub const MAX_OFFSET_FOR_LINE_NUMBER: u64 = 256 * MIB;

/// A split of a file, and what the ordinals of its records count.
pub struct SplitSource {
    file: FileInfo,
    unit: Unit,
}

enum Unit {
    File,
    #[cfg(feature = "parquet")]
    Row,
    /// The lines that start at or after an offset, and how many start before it.
    Line(u64, OnceCell<Option<u64>>),
}

impl SplitSource {
    pub fn whole(file: &FileInfo) -> Self {
        Self { file: file.clone(), unit: Unit::File }
    }

    #[cfg(feature = "parquet")]
    pub fn rows(file: &FileInfo) -> Self {
        Self { file: file.clone(), unit: Unit::Row }
    }

    pub fn lines(file: &FileInfo, offset: u64) -> Self {
        Self { file: file.clone(), unit: Unit::Line(offset, OnceCell::new()) }
    }
}

impl Source for SplitSource {
    fn number(&self, ordinal: u64) -> Option<u64> {
        match &self.unit {
            Unit::File => None,
            #[cfg(feature = "parquet")]
            Unit::Row => Some(ordinal),
            Unit::Line(offset, before) => {
                Some((*before.get_or_init(|| lines_before(&self.file, *offset)))? + ordinal)
            }
        }
    }

    fn describe(&self, ordinal: u64) -> String {
        let path = &self.file.path;
        match (&self.unit, self.number(ordinal)) {
            (Unit::Line(..), Some(line)) => format!("{path}, line {line}"),
            (Unit::Line(offset, _), None) => {
                format!("{path}, line {ordinal} of those that start from offset {offset}")
            }
            (_, Some(row)) => format!("{path}, row {row}"),
            (_, None) => path.clone(),
        }
    }
}

/// Counts the lines that start before an offset. Only a file that is stored as plain text is read from the middle.
fn lines_before(file: &FileInfo, offset: u64) -> Option<u64> {
    if offset == 0 || offset > MAX_OFFSET_FOR_LINE_NUMBER {
        return (offset == 0).then_some(0);
    }
    let reader = sys::Reader(sys::open_file(FileInfo { bytes: offset, ..file.clone() }, 0).ok()?);
    let (mut bytes, mut count) = (Vec::new(), 1);
    while sys::read(reader.0, &mut bytes).ok()? > 0 {
        // The last byte waits for the next, which tells a CR from a CRLF. A line after it would start at the offset.
        let last = bytes.len() - 1;
        count += memchr2_iter(b'\n', b'\r', &bytes[..last])
            .filter(|at| bytes[*at..at + 2] != *b"\r\n")
            .count() as u64;
        bytes.drain(..last);
    }
    Some(count)
}
