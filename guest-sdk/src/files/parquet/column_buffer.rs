//! The entries of a row group, by column, until they are written.

use bytes::Bytes;
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::schema::types::SchemaDescriptor;

use super::shred::{Entry, EntrySink, Stored};

/// How many values are passed to the library at a time. A batch is extended to the end of a row.
const BATCH: usize = 4096;

pub struct RowGroupBuffer {
    pub columns: Vec<ColumnBuffer>,
    pub bytes: usize,
}

#[derive(Default)]
pub struct ColumnBuffer {
    /// The definition level of an entry that has a value.
    max_definition: i16,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    /// The bits of each number, or where each value ends in `bytes`.
    words: Vec<u64>,
    bytes: Vec<u8>,
}

impl RowGroupBuffer {
    pub fn new(schema: &SchemaDescriptor) -> Self {
        let levels = schema.columns().iter().map(|column| column.max_def_level());
        let columns = levels.map(|max_definition| ColumnBuffer { max_definition, ..ColumnBuffer::default() });
        Self { columns: columns.collect(), bytes: 0 }
    }
}

impl EntrySink for RowGroupBuffer {
    #[inline]
    fn push(&mut self, Entry { column, definition, repetition, value }: Entry) {
        let column = &mut self.columns[column];
        column.definitions.push(definition);
        column.repetitions.push(repetition);
        self.bytes += match value {
            Stored::Absent => 4,
            Stored::Word(word) => {
                column.words.push(word);
                12
            }
            Stored::Bytes(bytes) => {
                column.bytes.extend_from_slice(bytes);
                column.words.push(column.bytes.len() as u64);
                12 + bytes.len()
            }
        };
    }
}

impl ColumnBuffer {
    /// Writes the buffered values, and clears the buffer.
    pub fn write(&mut self, writer: &mut ColumnWriter) -> parquet::errors::Result<()> {
        let (bytes, mut bytes_used) = (Bytes::from(std::mem::take(&mut self.bytes)), 0);
        let (mut start, mut words_left) = (0, &self.words[..]);
        while start < self.definitions.len() {
            let end = (start + BATCH).min(self.definitions.len());
            let end = end + self.repetitions[end..].iter().take_while(|level| **level > 0).count();
            let (definitions, repetitions) = (&self.definitions[start..end], &self.repetitions[start..end]);
            let words;
            (words, words_left) = words_left
                .split_at(definitions.iter().filter(|level| **level == self.max_definition).count());
            macro_rules! write_as {
                ($writer:ident, $convert:expr) => {
                    $writer.write_batch(
                        &Vec::from_iter(words.iter().copied().map($convert)),
                        Some(definitions),
                        Some(repetitions),
                    )
                };
            }
            let mut next_bytes = |end| {
                ByteArray::from(bytes.slice(std::mem::replace(&mut bytes_used, end as usize)..end as usize))
            };
            match writer {
                ColumnWriter::BoolColumnWriter(writer) => write_as!(writer, |word| word != 0),
                ColumnWriter::Int32ColumnWriter(writer) => write_as!(writer, |word| word as i32),
                ColumnWriter::Int64ColumnWriter(writer) => write_as!(writer, u64::cast_signed),
                ColumnWriter::FloatColumnWriter(writer) => {
                    write_as!(writer, |word| f32::from_bits(word as u32))
                }
                ColumnWriter::DoubleColumnWriter(writer) => write_as!(writer, f64::from_bits),
                ColumnWriter::ByteArrayColumnWriter(writer) => write_as!(writer, next_bytes),
                ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
                    write_as!(writer, |end| FixedLenByteArray::from(next_bytes(end)))
                }
                _ => unreachable!("no type has such a column"),
            }?;
            start = end;
        }
        self.definitions.clear();
        self.repetitions.clear();
        self.words.clear();
        Ok(())
    }
}
