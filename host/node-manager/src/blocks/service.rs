//! Serves this node's blocks to other hosts.

use std::sync::Arc;
use std::vec;

use anyhow::Result;
use nmhost_protocol::abi::CHUNK;
use nmhost_rpc::net::FrameWriter;
use tokio::task::spawn_blocking;

use super::content::ReadMode;
use super::store::Section;
use super::{BlockStore, Header};

const BATCH: usize = 4 * (CHUNK + Header::BYTES) + Header::BYTES;
/// The most chunks and blocks in one batch, so that many small ones do not occupy a network thread for long.
const STEPS: usize = 256;

/// Sends one section of each block, and stops at the first that is lost.
pub async fn send_blocks(
    store: Arc<BlockStore>,
    blocks: Vec<u64>,
    section: u32,
    to: &mut FrameWriter,
) -> Result<()> {
    let mut sender = Sender { store, blocks: blocks.into_iter(), section, current: None };
    loop {
        // Handing every batch to another thread would cost more than reading it from the page cache.
        let mut batch = sender.next_batch(ReadMode::Never);
        if batch.is_empty() {
            (batch, sender) = spawn_blocking(move || (sender.next_batch(ReadMode::ForDisk), sender)).await?;
        }
        let last = sender.current.is_none() && sender.blocks.len() == 0;
        to.send_bytes(batch).await?;
        if last {
            return Ok(());
        }
        tokio::task::yield_now().await;
    }
}

struct Sender {
    store: Arc<BlockStore>,
    blocks: vec::IntoIter<u64>,
    section: u32,
    current: Option<Section>,
}

impl Sender {
    fn next_batch(&mut self, wait: ReadMode) -> Vec<u8> {
        let mut batch = Vec::with_capacity(BATCH);
        if let Err(loss) = self.fill(&mut batch, wait) {
            batch.extend(loss.encode());
            (self.current, self.blocks) = Default::default();
        }
        batch
    }

    fn fill(&mut self, batch: &mut Vec<u8>, wait: ReadMode) -> Result<(), Header> {
        for _ in 0..STEPS {
            if self.current.is_none() {
                let room = (BATCH - batch.len()) / Header::BYTES;
                let empty =
                    self.store.count_empty(self.blocks.as_slice().iter().copied().take(room), self.section);
                self.blocks.by_ref().take(empty).for_each(|_| batch.extend(Header::EndOfBlock.encode()));
            }
            if batch.len() + 2 * Header::BYTES + CHUNK > BATCH {
                break;
            }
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
            if section.read(&mut batch[start + Header::BYTES..], wait).is_err() {
                batch.truncate(start);
                return if wait == ReadMode::Never { Ok(()) } else { Err(Header::Unreadable) };
            }
        }
        Ok(())
    }
}

#[test]
fn a_block_that_left_the_page_cache_is_sent_the_same() {
    use nmhost_common::limits::{Limit, Limits, Quota};

    let parent = tempfile::tempdir().unwrap();
    let dir = Arc::new(nmhost_common::files::ScratchDir::new(parent.path().join("blocks")));
    let store = BlockStore::new(dir.clone(), Quota::new(&Limits::of_node(&[]), Limit::Blocks));
    let Ok(mut writer) = store.create() else { panic!("no room") };
    let (number, bytes) = (writer.number, Vec::from_iter((0..10 * CHUNK).map(|at| (at % 251) as u8)));
    assert!(writer.write(0, &bytes).is_ok() && writer.finish().is_ok());
    let file = std::fs::File::open(dir.created().unwrap().join(format!("block-{number}"))).unwrap();
    file.sync_all().unwrap();

    let send = |waits: &[ReadMode]| {
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
        let blocks = vec![number].into_iter();
        let mut sender = Sender { store: store.clone(), blocks, section: 0, current: None };
        Vec::from_iter(waits.iter().cycle().take(10).flat_map(|wait| sender.next_batch(*wait)))
    };
    let waiting = send(&[ReadMode::ForDisk]);
    assert_eq!(waiting.len(), bytes.len() + 11 * Header::BYTES);
    assert!(send(&[ReadMode::Never, ReadMode::ForDisk]) == waiting);
}
