//! Reads local and remote blocks for a guest, and verifies their checksums.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use nmhost_common::call_error::CallError;
use nmhost_common::limits::{BufferCharge, BufferMeter};
use nmhost_protocol::abi::{BlockId, CHUNK, ErrorKind, HostError};
use nmhost_protocol::{AttemptId, BlockList, NodeId};
use nmhost_rpc::messages::{AttemptRequest, NodeRequest};
use nmhost_rpc::net::{ConnectionPool, TrafficClass};

use super::content::ReadMode;
use super::fetch::Fetch;
use super::store::Section;
use super::{BlockStore, Header};

/// The most nodes, and the most blocks, that one reader fetches from at once.
const NODES_AHEAD: usize = 8;
const BLOCKS_AHEAD: usize = 1 << 16;

/// Reads one section of many blocks as a single byte stream, straight into a guest's memory.
///
/// A read returns as many whole chunks as fit, wherever they are stored, so its size never depends on timing.
pub struct BlockReader {
    attempt: AttemptId,
    connections: Arc<ConnectionPool>,
    /// Nodes are known by their index in `blocks`.
    local: Option<(usize, Arc<BlockStore>)>,
    buffers: Arc<BufferMeter>,
    blocks: BlockList,
    section: u32,
    /// The current block, and the end of those that the `fetches` cover.
    at: usize,
    ahead: usize,
    fetches: BTreeMap<usize, Fetch>,
    local_section: Option<Section>,
    /// The next chunk's length and checksum, once known.
    next: Option<(u32, u32)>,
    lost: Option<HostError>,
    _list: BufferCharge,
}

/// A failure of one block. Any other failure is blamed on the block's node.
#[derive(Debug, thiserror::Error)]
enum BlockError {
    #[error("the node does not have it")]
    Missing,
    #[error("its file cannot be read")]
    Unreadable,
    #[error("its checksum is wrong")]
    Corrupt,
}

fn lost(block: &BlockId, error: anyhow::Error) -> HostError {
    let kind = if error.is::<BlockError>() { ErrorKind::BlockLost } else { ErrorKind::NodeLost };
    HostError { kind, ..HostError::block_lost(block, format_args!("{error:#}")) }
}

impl BlockReader {
    pub fn new(
        attempt: AttemptId,
        connections: Arc<ConnectionPool>,
        local: Option<(NodeId, Arc<BlockStore>)>,
        buffers: Arc<BufferMeter>,
        blocks: BlockList,
        section: u32,
    ) -> Result<Self, CallError> {
        let index = |own: &NodeId| blocks.nodes().iter().position(|node| node == own);
        Ok(Self {
            _list: buffers.hold(2 * blocks.bytes())?,
            attempt,
            connections,
            local: local.and_then(|(node, store)| Some((index(&node)?, store))),
            buffers,
            blocks,
            section,
            at: 0,
            ahead: 0,
            fetches: BTreeMap::new(),
            local_section: None,
            next: None,
            lost: None,
        })
    }

    pub async fn read(&mut self, into: &mut [u8]) -> Result<usize, CallError> {
        if into.len() < CHUNK {
            return Err(CallError::invalid(format!("a read of blocks needs room for {CHUNK} bytes")));
        }
        let mut filled = 0;
        while self.at < self.blocks.len() {
            if let Some(lost) = &self.lost {
                return Err(lost.clone().into());
            }
            if self.at == self.ahead {
                self.fetch_ahead().await?;
                continue;
            }
            match self.read_chunk(&mut into[filled..]).await {
                Ok(Some(count)) => filled += count,
                Ok(None) => break,
                Err(error) => self.lost = Some(lost(&self.blocks.id(self.at), error)),
            }
        }
        Ok(filled)
    }

    fn store_on(&self, node: usize) -> Option<&Arc<BlockStore>> {
        self.local.as_ref().filter(|(own, _)| *own == node).map(|(_, store)| store)
    }

    async fn fetch_ahead(&mut self) -> Result<(), CallError> {
        self.fetches.clear();
        let mut wanted = BTreeMap::<usize, Vec<u64>>::new();
        for (node, number) in self.blocks.entries(self.at..self.blocks.len()).take(BLOCKS_AHEAD) {
            if self.store_on(node).is_none() {
                if wanted.len() == NODES_AHEAD && !wanted.contains_key(&node) {
                    break;
                }
                wanted.entry(node).or_default().push(number);
            }
            self.ahead += 1;
        }
        let (attempt, section, connections) = (self.attempt, self.section, &self.connections);
        let nodes = self.blocks.nodes();
        let requests = wanted.into_iter().map(|(node, blocks)| async move {
            let first = BlockId(nodes[node].clone(), blocks[0]);
            let request = NodeRequest::ForAttempt(attempt, AttemptRequest::ReadBlocks { blocks, section });
            (node, first, connections.request_of_node(&nodes[node], TrafficClass::Bulk, &request).await)
        });
        for (node, first, opened) in join_all(requests).await {
            match opened {
                Ok((_, stream)) => {
                    self.fetches.insert(node, Fetch::new(stream, &self.buffers)?);
                }
                Err(error) => self.lost = Some(lost(&first, error)),
            }
        }
        Ok(())
    }

    /// Returns `None` if the chunk does not fit, and 0 at the end of the block.
    async fn read_chunk(&mut self, into: &mut [u8]) -> Result<Option<usize>> {
        let (node, number) = self.blocks.entry(self.at);
        if self.next.is_none() {
            self.next = self.next_chunk(node, number).await?;
        }
        let Some((len, checksum)) = self.next else {
            self.leave_block();
            return Ok(Some(0));
        };
        let Some(into) = into.get_mut(..len as usize) else { return Ok(None) };
        match &mut self.local_section {
            Some(section) => section.read(into, ReadMode::ForDisk).context(BlockError::Unreadable)?,
            None => self.fetch_from(node)?.read_exact(into).await?,
        }
        ensure!(crc32fast::hash(into) == checksum, BlockError::Corrupt);
        self.next = None;
        Ok(Some(into.len()))
    }

    /// Also passes the next blocks, as long as they are here and have nothing in the section.
    fn leave_block(&mut self) {
        (self.at, self.local_section) = (self.at + 1, None);
        if let Some((own, store)) = &self.local {
            let here = self.blocks.entries(self.at..self.ahead).take_while(|(node, _)| node == own);
            self.at += store.count_empty(here.map(|(_, number)| number), self.section);
        }
    }

    async fn next_chunk(&mut self, node: usize, number: u64) -> Result<Option<(u32, u32)>> {
        if let Some(store) = self.store_on(node).filter(|_| self.local_section.is_none()) {
            self.local_section = Some(store.section(number, self.section).context(BlockError::Missing)?);
        }
        if let Some(section) = &self.local_section {
            return Ok(section.peek().map(|chunk| (chunk.len, chunk.checksum)));
        }
        let mut header = [0; Header::BYTES];
        self.fetch_from(node)?.read_exact(&mut header).await?;
        match Header::decode(header) {
            Header::Chunk { len, checksum } if len as usize <= CHUNK => Ok(Some((len, checksum))),
            Header::EndOfBlock => Ok(None),
            Header::Missing => bail!(BlockError::Missing),
            Header::Unreadable | Header::Chunk { .. } => bail!(BlockError::Unreadable),
        }
    }

    fn fetch_from(&mut self, node: usize) -> Result<&mut Fetch> {
        self.fetches.get_mut(&node).context("it was not fetched")
    }
}
