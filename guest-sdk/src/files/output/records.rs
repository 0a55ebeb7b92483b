//! Splits serde records into their partition values and the rest of their fields.

use std::sync::Arc;

use nmhost_protocol::table::PartitionKey;
use serde::Serialize;

use super::partitioned::{ChunkBuffers, Chunks};
use super::{Output, PartFile, Save};
use crate::files::partition_value;
use crate::files::record_error::{Excerpt, RecordError, Result};
use crate::files::shape::Shape;
use crate::files::tokens::{Token, TokenBuffer, Value};
use crate::task::fail_on_item;
use crate::{Error, Rdd};

/// A format that can encode a row in one task, and make a file of such rows in another.
pub trait RowFormat: Send + Sync {
    fn encoder(&self) -> impl RowEncoder + use<Self>;

    fn write(&self, chunks: Chunks, file: &mut PartFile) {
        for (number, chunk) in chunks.enumerate() {
            file.write(if number == 0 { &chunk.header } else { &[] });
            file.write(&chunk.rows);
        }
    }
}

pub trait RowEncoder {
    /// Takes a task's first row, with its field types, before it is encoded. It gives what files start with.
    fn begin(&mut self, first: Value) -> Result<Vec<u8>>;

    fn encode(&mut self, row: Value, bytes: &mut Vec<u8>) -> Result;
}

impl Output {
    pub(in crate::files) fn partition_columns(&self) -> &[String] {
        &self.partition_by
    }

    /// The shape of what the files hold, which lacks the partition columns.
    pub(in crate::files) fn stored_shape(&self, shape: Shape) -> crate::Result<Shape> {
        let refuse = |why: String| {
            Err(Error::new(format_args!("{} cannot be partitioned: {why}", self.path.display())))
        };
        let mut fields = match shape {
            _ if self.partition_by.is_empty() => return Ok(shape),
            Shape::Struct(fields) => fields,
            Shape::Map(_) | Shape::Unknown => return Ok(shape),
            _ => return refuse(NO_NAMES.into()),
        };
        let names = Vec::from_iter(fields.iter().map(|field| field.name));
        if let Some(key) = self.partition_by.iter().find(|key| !names.contains(&key.as_str())) {
            return refuse(lacks(key, &names));
        }
        fields.retain(|field| self.partition_by.iter().all(|key| key != field.name));
        if fields.is_empty() { refuse(NO_OTHER_FIELD.into()) } else { Ok(Shape::Struct(fields)) }
    }
}

const NO_NAMES: &str = "partition_by names fields, and these rows have no names; use a struct";
const NO_OTHER_FIELD: &str = "partition_by names every field, which leaves none for the files";

fn lacks(key: &str, names: &[&str]) -> String {
    format!("partition_by names {}, and the fields are {}", Excerpt(key), Excerpt(&names.join(", ")))
}

impl Save {
    #[track_caller]
    pub fn partitioned_records<'a, T: Serialize + 'a>(
        self,
        rdd: &Rdd<'a, T>,
        format: impl RowFormat + 'static,
    ) -> crate::Result<()> {
        let (format, keys, needs_digest) =
            (Arc::new(format), self.schema.partition_by.clone(), self.parts.needs_digest);
        let writing = format.clone();
        let new_encoder = move || {
            let (tokens, key, places) = Default::default();
            let (encoder, keys) = (format.encoder(), keys.clone());
            let mut splitter =
                Splitter { encoder, keys, needs_digest, has_begun: false, tokens, key, places };
            move |item: T, buffers: &mut ChunkBuffers| {
                if !splitter.has_begun {
                    TokenBuffer::with_field_types(&item)
                        .and_then(|first| splitter.begin(first, buffers))
                        .unwrap_or_else(fail_on_item);
                }
                let serialized = splitter.tokens.of(&item).map(drop);
                serialized.and_then(|()| splitter.push(buffers)).unwrap_or_else(fail_on_item)
            }
        };
        self.partitioned(rdd, new_encoder, move |chunks, file| writing.write(chunks, file))
    }
}

struct Splitter<E> {
    encoder: E,
    keys: Vec<String>,
    needs_digest: bool,
    has_begun: bool,
    /// The current row.
    tokens: TokenBuffer,
    key: Vec<u8>,
    /// The index of each partition column's key among the row's tokens. Its value comes next.
    places: Vec<usize>,
}

impl<E: RowEncoder> Splitter<E> {
    #[cold]
    fn begin(&mut self, first: TokenBuffer, buffers: &mut ChunkBuffers) -> Result {
        (self.tokens, self.has_begun) = (first, true);
        self.find_values()?;
        for (&place, bit) in self.places.iter().zip(0..u32::BITS) {
            let is_typed = self.tokens.at(place).field_type().is_some_and(partition_value::is_typed_text);
            buffers.typed_keys |= u32::from(is_typed) << bit;
            self.tokens.omit(place);
        }
        let first = std::mem::take(&mut self.tokens);
        first.at(0).entries().next().ok_or_else(|| RecordError::new(NO_OTHER_FIELD))?;
        self.encoder.begin(first.at(0)).map(|header| buffers.header = header)
    }

    fn push(&mut self, buffers: &mut ChunkBuffers) -> Result {
        self.find_values()?;
        let folder = match buffers.find(&self.key) {
            Some(folder) => folder,
            None => self.add_folder(buffers)?,
        };
        let digest = if self.needs_digest { self.tokens.at(0).digest() } else { 0 };
        self.places.iter().for_each(|place| self.tokens.omit(*place));
        let row = self.tokens.at(0);
        let mut encoded = Ok(());
        buffers.push(folder, digest, |bytes| encoded = self.encoder.encode(row, bytes));
        encoded
    }

    fn find_values(&mut self) -> Result {
        let row = self.tokens.at(0);
        if !matches!(row.token(), Token::Map(_)) {
            return Err(RecordError::new(NO_NAMES));
        }
        self.key.clear();
        self.places.clear();
        for name in &self.keys {
            let (key, value) = row.entries().find(|(key, _)| key.is_named(name)).ok_or_else(|| {
                RecordError::new(lacks(
                    name,
                    &Vec::from_iter(row.entries().filter_map(|(key, _)| key.text())),
                ))
            })?;
            partition_value::append_key(value, &mut self.key).map_err(|error| error.in_field(name))?;
            self.places.push(key.index());
        }
        Ok(())
    }

    #[cold]
    fn add_folder(&self, buffers: &mut ChunkBuffers) -> Result<usize> {
        let mut path = String::new();
        for ((name, place), bit) in self.keys.iter().zip(&self.places).zip(0..u32::BITS) {
            let value = self.tokens.at(place + 1);
            buffers.typed_keys |= u32::from(partition_value::is_typed(value)) << bit;
            let (key, text) =
                (PartitionKey { name: name.clone(), is_text: true }, partition_value::text(value)?);
            path += &key.folder_name(text.as_deref()).map_err(|why| {
                let value = text
                    .as_deref()
                    .filter(|text| !text.is_empty())
                    .map_or("empty text".into(), |text| Excerpt(text).to_string());
                let remedy = "map it to None or to another value, or partition by another column";
                RecordError::new(format_args!("{value} cannot name a partition, since {why}; {remedy}"))
                    .in_field(name)
            })?;
            path.push('/');
        }
        Ok(buffers.add_folder(&self.key, path))
    }
}
