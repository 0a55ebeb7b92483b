use std::sync::Arc;
use std::vec;

use anyhow::Result;
use nmhost_protocol::abi::CHUNK;

use super::store::Section;
use super::{BlockStore, Header};
use crate::net::Writer;

const BATCH: usize = 4 * (CHUNK + Header::BYTES);

/// Sends one section of each block, and stops at the first that is lost.
pub async fn send_blocks(
    store: Arc<BlockStore>,
    blocks: Vec<u64>,
    section: u32,
    to: &mut Writer,
) -> Result<()> {
    let mut sender = Sender { store, blocks: blocks.into_iter(), section, current: None };
    loop {
        let batch;
        (batch, sender) = tokio::task::spawn_blocking(move || (sender.next_batch(), sender)).await?;
        let last = sender.current.is_none() && sender.blocks.len() == 0;
        to.send_bytes(batch).await?;
        if last {
            return Ok(());
        }
    }
}

struct Sender {
    store: Arc<BlockStore>,
    blocks: vec::IntoIter<u64>,
    section: u32,
    current: Option<Section>,
}

impl Sender {
    fn next_batch(&mut self) -> Vec<u8> {
        let mut batch = Vec::with_capacity(BATCH);
        if let Err(loss) = self.fill(&mut batch) {
            batch.extend(loss.encode());
            (self.current, self.blocks) = Default::default();
        }
        batch
    }

    fn fill(&mut self, batch: &mut Vec<u8>) -> Result<(), Header> {
        while batch.len() + Header::BYTES + CHUNK <= BATCH {
            let section = match &mut self.current {
                Some(section) => section,
                None => {
                    let Some(number) = self.blocks.next() else { break };
                    self.current.insert(self.store.section(number, self.section).ok_or(Header::Missing)?)
                }
            };
            let Some(chunk) = section.peek() else {
                batch.extend(Header::EndOfBlock.encode());
                self.current = None;
                continue;
            };
            let start = batch.len();
            batch.extend(Header::Chunk { len: chunk.len, checksum: chunk.checksum }.encode());
            batch.resize(batch.len() + chunk.len as usize, 0);
            if section.read(&mut batch[start + Header::BYTES..]).is_err() {
                batch.truncate(start);
                return Err(Header::Unreadable);
            }
        }
        Ok(())
    }
}
