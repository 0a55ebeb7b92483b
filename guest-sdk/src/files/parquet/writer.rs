//! Writes a file, one row group at a time.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::TypePtr;

use super::column_buffer::RowGroupBuffer;
use super::zstd;
use crate::files::output::{MakeEncoder, PartFile};
use crate::task::memory::MemoryBudget;

const MAX_GROUP_BYTES: usize = 32 << 20;

#[derive(Clone, Copy)]
pub enum Codec {
    Snappy,
    Gzip,
    Zstd(MakeEncoder),
}

struct StagedFile<'f>(&'f mut PartFile);

impl io::Write for StagedFile<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct ParquetWriter<'f> {
    /// The writer is not dropped if the task fails, because dropping it would write to the file.
    file: ManuallyDrop<SerializedFileWriter<StagedFile<'f>>>,
    codec: Codec,
    /// The rows that are not yet written.
    pub group: RowGroupBuffer,
    max_bytes: usize,
}

impl<'f> ParquetWriter<'f> {
    pub fn new(file: &'f mut PartFile, schema: TypePtr, codec: Codec) -> Result<Self> {
        let properties = WriterProperties::builder().set_compression(match codec {
            Codec::Snappy => Compression::SNAPPY,
            Codec::Gzip => Compression::GZIP(Default::default()),
            Codec::Zstd(_) => Compression::UNCOMPRESSED,
        });
        let file = SerializedFileWriter::new(StagedFile(file), schema, Arc::new(properties.build()))?;
        // Use half of the budget, because the buffers double as they grow.
        let max_bytes = MemoryBudget::at_most(2 * MAX_GROUP_BYTES).bytes() / 2;
        Ok(Self {
            group: RowGroupBuffer::new(file.schema_descr()),
            file: ManuallyDrop::new(file),
            codec,
            max_bytes,
        })
    }

    #[inline]
    pub fn file(&mut self) -> &mut PartFile {
        self.file.inner_mut().0
    }

    /// Says that the group has only whole rows, so that it may be written.
    #[inline]
    pub fn end_rows(&mut self) -> Result<()> {
        if self.group.bytes >= self.max_bytes { self.flush() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        ManuallyDrop::into_inner(self.file).close().map(drop)
    }

    fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.group.bytes) == 0 {
            return Ok(());
        }
        let (descriptors, properties) =
            (self.file.schema_descr().columns().to_vec(), self.file.properties().clone());
        let mut group = self.file.next_row_group()?;
        for (column, descriptor) in self.group.columns.iter_mut().zip(descriptors) {
            if let Codec::Zstd(make) = self.codec {
                let (bytes, closed) = zstd::write_column(column, descriptor, properties.clone(), make)?;
                group.append_column(&bytes, closed)?;
            } else {
                let mut writer = group.next_column()?.expect("both have the schema's columns");
                column.write(writer.untyped())?;
                writer.close()?;
            }
        }
        group.close().map(drop)
    }
}
