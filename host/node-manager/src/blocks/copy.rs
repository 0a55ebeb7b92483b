//! Copies a whole block to another node. Each frame is a section's number, a checksum and a chunk, and an
//! empty one ends the block.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::{Buf, BufMut};
use nmhost_common::call_error::CallError;
use nmhost_protocol::NodeId;
use nmhost_protocol::abi::{Block, BlockId};
use nmhost_rpc::net::{FrameReader, FrameWriter};
use tokio::task::block_in_place;

use super::BlockStore;
use super::content::ReadMode;

pub async fn send_whole_block(store: &BlockStore, number: u64, to: &mut FrameWriter) -> Result<()> {
    let mut block = store.whole(number).context("the node does not have it")?;
    to.reply(&()).await?;
    while let Some(chunk) = block.peek() {
        let mut frame = Vec::new();
        frame.put_u32_le(chunk.section);
        frame.put_u32_le(chunk.checksum);
        let start = frame.len();
        frame.resize(start + chunk.len as usize, 0);
        block_in_place(|| block.read(&mut frame[start..], ReadMode::ForDisk))?;
        to.send_frame(frame).await?;
    }
    to.send_frame(Vec::new()).await
}

/// Stores a block that another node sends. `node` is the receiving node.
pub async fn receive_whole_block(
    store: &Arc<BlockStore>,
    node: NodeId,
    from: &mut FrameReader,
) -> Result<Block> {
    let no_room = |_: CallError| anyhow!("node {node} has no room for it");
    from.reply::<()>().await?;
    let mut writer = store.create().map_err(CallError::from).map_err(no_room)?;
    loop {
        let frame = from.frame().await?.context("it was cut short")?;
        let mut chunk = &frame[..];
        if chunk.is_empty() {
            let number = writer.number;
            let (bytes, checksum) = writer.finish().map_err(no_room)?;
            return Ok(Block { id: BlockId(node, number), bytes, checksum });
        }
        let (section, checksum) = (chunk.try_get_u32_le()?, chunk.try_get_u32_le()?);
        ensure!(crc32fast::hash(chunk) == checksum, "its checksum is wrong");
        block_in_place(|| writer.write(section, chunk)).map_err(no_room)?;
    }
}
