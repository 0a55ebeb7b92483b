//! Writes a column with zstd. The library's own zstd is written in C, so it is told that the pages are not compressed.

use bytes::Bytes;
use parquet::basic::Compression as Codec;
use parquet::column::page::{CompressedPage, Page, PageWriteSpec, PageWriter};
use parquet::column::writer::{ColumnCloseResult, get_column_writer};
use parquet::errors::Result;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::column_buffer::ColumnBuffer;
use crate::Compression;
use crate::files::compression::Encoder;
use crate::files::output::MakeEncoder;

struct CompressingPages<'s> {
    stored: SerializedPageWriter<'s, Vec<u8>>,
    /// It makes a whole frame of each write.
    encoder: Encoder,
}

impl PageWriter for CompressingPages<'_> {
    fn write_page(&mut self, plain: CompressedPage) -> Result<PageWriteSpec> {
        let mut page = plain.compressed_page().clone();
        let (Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) = &mut page else {
            unreachable!("the writer makes pages of version 1")
        };
        *buf = (self.encoder)(Some(buf))?.into();
        self.stored.write_page(CompressedPage::new(page, plain.uncompressed_size()))
    }

    fn close(&mut self) -> Result<()> {
        self.stored.close()
    }
}

/// Gives a column chunk's bytes and its metadata.
pub fn write_column(
    column: &mut ColumnBuffer,
    descriptor: ColumnDescPtr,
    properties: WriterPropertiesPtr,
    make: MakeEncoder,
) -> Result<(Bytes, ColumnCloseResult)> {
    let mut bytes = TrackedWrite::new(Vec::new());
    let pages =
        CompressingPages { stored: SerializedPageWriter::new(&mut bytes), encoder: make(Compression::Zstd) };
    let mut writer = get_column_writer(descriptor, properties, Box::new(pages));
    column.write(&mut writer)?;
    let mut closed = writer.close()?;
    closed.metadata =
        closed.metadata.into_builder().set_compression(Codec::ZSTD(Default::default())).build()?;
    Ok((bytes.into_inner()?.into(), closed))
}
