//! Takes a row apart into the entries of its columns.

use std::sync::Arc;

use parquet::basic::Type as Physical;
use parquet::schema::types::{SchemaDescriptor, TypePtr};

use super::logical::{self, Conversion};
use super::tree::{NodeKind, SchemaNode, SchemaTree};
use crate::files::record_error::{RecordError, Result};
use crate::files::shape::Shape;
use crate::files::tokens::{Token, Value};

pub struct Shredder {
    root: SchemaNode,
    pub leaves: Vec<Leaf>,
    /// Whether a row has one entry in each column, as it does if there are no lists or maps.
    pub is_flat: bool,
}

pub struct Leaf {
    pub physical: Physical,
    /// The definition level of an entry that has a value.
    pub max_definition: i16,
    conversion: Option<Conversion>,
}

#[derive(Clone, Copy)]
pub struct Entry<'v> {
    pub column: usize,
    pub definition: i16,
    pub repetition: i16,
    pub value: Stored<'v>,
}

#[derive(Clone, Copy)]
pub enum Stored<'v> {
    Absent,
    /// The bits of a number.
    Word(u64),
    Bytes(&'v [u8]),
}

pub trait EntrySink {
    fn push(&mut self, entry: Entry);
}

impl Shredder {
    pub fn new(schema: &TypePtr, shape: &Shape) -> Result<Self> {
        let descriptor = SchemaDescriptor::new(Arc::clone(schema));
        let leaves = descriptor.columns().iter().map(|column| Leaf {
            physical: column.physical_type(),
            max_definition: column.max_def_level(),
            conversion: Conversion::of(column),
        });
        let is_flat = descriptor.columns().iter().all(|column| column.max_rep_level() == 0);
        Ok(Self { root: SchemaTree::for_writing(schema, shape)?.root, leaves: leaves.collect(), is_flat })
    }

    pub fn shred(&self, row: Value, sink: &mut impl EntrySink) -> Result {
        self.shred_node(&self.root, row, 0, sink)
    }

    fn shred_node(
        &self,
        node: &SchemaNode,
        value: Value,
        repetition: i16,
        sink: &mut impl EntrySink,
    ) -> Result {
        match (&node.kind, value.token()) {
            (_, Token::Null | Token::Skipped) if node.is_optional => {
                push_absent(node, node.defined - 1, repetition, sink)
            }
            (NodeKind::Repeated(..), Token::Skipped) => push_absent(node, node.defined, repetition, sink),
            (NodeKind::Leaf(_), _) => {
                let (column, mut scratch) = (node.columns.start, [0; 16]);
                let value = self.leaves[column].store(value, &mut scratch)?;
                sink.push(Entry { column, definition: node.defined, repetition, value });
            }
            (NodeKind::Struct(members), Token::Map(_)) => {
                let mut entries = value.entries();
                for member in members {
                    let entry = entries.next().filter(|(key, _)| key.is_named(&member.name));
                    let shredded = entry
                        .ok_or_else(shape_mismatch)
                        .and_then(|(_, value)| self.shred_node(member, value, repetition, sink));
                    shredded.map_err(|error| error.in_field(&member.name))?;
                }
                return entries.next().map_or(Ok(()), |(key, _)| {
                    Err(shape_mismatch().in_field(key.text().unwrap_or_default()))
                });
            }
            (NodeKind::Struct(members), Token::List(_)) if value.parts().count() == members.len() => {
                for (member, part) in members.iter().zip(value.parts()) {
                    self.shred_node(member, part, repetition, sink)
                        .map_err(|error| error.in_field(&member.name))?;
                }
            }
            (NodeKind::Repeated(nodes, level), Token::List(_) | Token::Map(_)) => {
                if value.parts().next().is_none() {
                    push_absent(node, node.defined, repetition, sink);
                }
                for (at, part) in value.parts().enumerate() {
                    let repetition = if at < nodes.len() { repetition } else { *level };
                    self.shred_node(&nodes[at % nodes.len()], part, repetition, sink)?;
                }
            }
            _ => return Err(shape_mismatch()),
        }
        Ok(())
    }
}

fn push_absent(node: &SchemaNode, definition: i16, repetition: i16, sink: &mut impl EntrySink) {
    node.columns
        .clone()
        .for_each(|column| sink.push(Entry { column, definition, repetition, value: Stored::Absent }));
}

pub fn shape_mismatch() -> RecordError {
    RecordError::new(
        "it is not written as its type reads it, as with a skipped field or an enum with contents; Parquet needs \
         one type to a column, so use plain fields and Options, or save JSON or objects",
    )
}

impl Leaf {
    #[inline]
    fn store<'v>(&self, value: Value<'v>, scratch: &'v mut [u8; 16]) -> Result<Stored<'v>> {
        Ok(Stored::Word(match (self.physical, value.token(), self.conversion) {
            (Physical::INT64, Token::Timestamp(time), _) => time.micros().cast_unsigned(),
            (Physical::INT32, Token::Date(date), _) => date.days().cast_unsigned(),
            (Physical::FIXED_LEN_BYTE_ARRAY, _, Some(conversion)) => {
                *scratch = logical::convert(conversion, value)?.to_be_bytes();
                return Ok(Stored::Bytes(scratch));
            }
            (.., Some(conversion)) => logical::convert(conversion, value)? as u64,
            (Physical::BOOLEAN, Token::Bool(value), _) => u64::from(*value),
            (Physical::INT64, Token::Signed(number), _) => number.cast_unsigned(),
            (Physical::INT64, Token::Unsigned(number), _) => *number,
            (Physical::INT32, Token::Signed(number), _) if i32::try_from(*number).is_ok() => {
                number.cast_unsigned()
            }
            (Physical::INT32, Token::Unsigned(number), _) if u32::try_from(*number).is_ok() => *number,
            (Physical::FLOAT, Token::F32(number), _) => number.to_bits().into(),
            (Physical::DOUBLE, Token::F64(number), _) => number.to_bits(),
            (Physical::BYTE_ARRAY, ..) => return value.bytes().map(Stored::Bytes).ok_or_else(shape_mismatch),
            _ => return Err(shape_mismatch()),
        }))
    }
}
