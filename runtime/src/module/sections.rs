//! Edits the sections of a module or component as bytes, so that what is not edited stays as it was.

use std::borrow::Cow;

use wasm_encoder::Encode;
use wasmparser::BinaryReader;

use super::BadModule;

pub(super) const TYPES: u8 = 1;
pub(super) const FUNCTIONS: u8 = 3;
pub(super) const CODE: u8 = 10;
/// In a component.
pub(super) const CORE_MODULE: u8 = 1;

/// Replaces each section by what `change` makes of its id and content.
pub(super) fn edit<'a>(
    bytes: &'a [u8],
    change: impl Fn(u8, &'a [u8]) -> Result<Cow<'a, [u8]>, BadModule>,
) -> Result<Vec<u8>, BadModule> {
    let mut reader = BinaryReader::new(bytes, 0);
    let mut edited = reader.read_bytes(8)?.to_vec();
    while !reader.eof() {
        let (id, len) = (reader.read_u8()?, reader.read_var_u32()?);
        edited.push(id);
        change(id, reader.read_bytes(len as usize)?)?.encode(&mut edited);
    }
    Ok(edited)
}

/// Adds `count` encoded `entries` at the end of a section.
pub(super) fn extend(content: &[u8], count: usize, entries: &[u8]) -> Result<Vec<u8>, BadModule> {
    let (mut reader, mut extended) = (BinaryReader::new(content, 0), Vec::new());
    (u64::from(reader.read_var_u32()?) + count as u64).encode(&mut extended);
    extended.extend_from_slice(&content[reader.current_position()..]);
    extended.extend_from_slice(entries);
    Ok(extended)
}
