//! Finds where a line ends.

use super::scan;

/// The offset of the first LF or CR.
#[inline(always)]
pub fn find(bytes: &[u8]) -> Option<usize> {
    scan::find_either(bytes, b'\n', b'\r')
}

/// The length of the ending with which these bytes start.
#[inline(always)]
pub fn len(from_ending: &[u8]) -> usize {
    if matches!(from_ending, [b'\r', b'\n', ..]) { 2 } else { 1 }
}

/// The range of the line that begins at `start`, without its ending. It moves `start` to the next line.
#[inline(always)]
pub fn next_line(text: &[u8], start: &mut usize) -> Option<std::ops::Range<usize>> {
    let rest = text.get(*start..).filter(|rest| !rest.is_empty())?;
    let content = find(rest).unwrap_or(rest.len());
    let line = *start..start.wrapping_add(content);
    *start = line.end.wrapping_add(len(&rest[content..]));
    Some(line)
}
