//! DataFusion's spill files, as blocks.

use std::io::{self, Write};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion::error::Result;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::Stream;
use nmhost_sdk::engine;

pub struct SpillBlocks;

#[derive(Clone, Default)]
struct SpillBlock(Arc<OnceLock<engine::SpillFile>>);

struct BlockWriter {
    writer: Option<engine::SpillWriter>,
    block: SpillBlock,
}

impl TempFileFactory for SpillBlocks {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(SpillBlock::default()))
    }
}

impl SpillFile for SpillBlock {
    fn size(&self) -> Option<u64> {
        self.0.get().map(engine::SpillFile::bytes)
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let Some(file) = self.0.get() else {
            return datafusion::common::internal_err!("a spill is read before it is finished");
        };
        let kept = self.clone();
        let chunks = file.open().map(move |chunk| {
            let _block_lasts_while_it_is_read = &kept;
            Ok(chunk.into())
        });
        Ok(Box::pin(futures::stream::iter(chunks)))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(BlockWriter { writer: Some(engine::SpillWriter::create()), block: self.clone() }))
    }
}

impl Write for BlockWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for BlockWriter {
    fn finish(&mut self) -> Result<()> {
        self.writer.take().into_iter().for_each(|writer| _ = self.block.0.set(writer.finish()));
        Ok(())
    }
}
