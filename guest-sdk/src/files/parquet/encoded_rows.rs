//! Shredded rows as bytes, for the shuffle of a partitioned write. Both of its sides have the same schema.
//!
//! ```text
//! entry = [column: u32, repetition: u8], [definition: u8], [value]
//! ```
//!
//! A flat schema needs no column or repetition, and a required column no definition. A value is 4 or 8 bytes, or a
//! length of 4 bytes and then as many. Numbers are little-endian.

use parquet::basic::Type as Physical;

use super::shred::{Entry, EntrySink, Shredder, Stored};

pub struct RowBytes<'r> {
    pub shredder: &'r Shredder,
    pub bytes: &'r mut Vec<u8>,
}

impl EntrySink for RowBytes<'_> {
    #[inline]
    fn push(&mut self, Entry { column, definition, repetition, value }: Entry) {
        let (leaf, bytes) = (&self.shredder.leaves[column], &mut *self.bytes);
        if !self.shredder.is_flat {
            bytes.extend_from_slice(&(column as u32).to_le_bytes());
            bytes.push(repetition as u8);
        }
        if leaf.max_definition > 0 {
            bytes.push(definition as u8);
        }
        match (value, leaf.physical) {
            (Stored::Absent, _) => {}
            (Stored::Word(word), Physical::INT64 | Physical::DOUBLE) => {
                bytes.extend_from_slice(&word.to_le_bytes())
            }
            (Stored::Word(word), _) => bytes.extend_from_slice(&(word as u32).to_le_bytes()),
            (Stored::Bytes(value), _) => {
                bytes.extend_from_slice(&(value.len() as u32).to_le_bytes());
                bytes.extend_from_slice(value);
            }
        }
    }
}

/// Gives `None` if the bytes are not whole rows of the schema.
pub fn decode(shredder: &Shredder, mut bytes: &[u8], sink: &mut impl EntrySink) -> Option<()> {
    let mut column = 0;
    while !bytes.is_empty() {
        let (mut definition, mut repetition) = (0, 0);
        if !shredder.is_flat {
            column = u32::from_le_bytes(take(&mut bytes)?) as usize;
            repetition = u8::from_le_bytes(take(&mut bytes)?).into();
        }
        let leaf = shredder.leaves.get(column)?;
        if leaf.max_definition > 0 {
            definition = u8::from_le_bytes(take(&mut bytes)?).into();
        }
        let value = match leaf.physical {
            _ if definition < leaf.max_definition => Stored::Absent,
            Physical::INT64 | Physical::DOUBLE => Stored::Word(u64::from_le_bytes(take(&mut bytes)?)),
            Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY => {
                let len = u32::from_le_bytes(take(&mut bytes)?) as usize;
                Stored::Bytes(bytes.split_off(..len)?)
            }
            _ => Stored::Word(u32::from_le_bytes(take(&mut bytes)?).into()),
        };
        sink.push(Entry { column, definition, repetition, value });
        column = if column + 1 == shredder.leaves.len() { 0 } else { column + 1 };
    }
    Some(())
}

#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}
