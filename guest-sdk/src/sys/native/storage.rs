//! Blocks in memory, and the streams that guests read and write.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};

use nmhost_protocol::NodeId;
use nmhost_protocol::abi::{Answer, Block, BlockId, ErrorKind, Handle, HostError, Reply, Staged};

use super::input::FileReader;
use super::output::Outputs;

type Sections = BTreeMap<u32, Vec<u8>>;

#[derive(Default)]
pub struct Storage {
    pub blocks: BTreeMap<BlockId, Sections>,
    /// The blocks of forks that still run.
    unsettled: HashMap<Handle, Vec<BlockId>>,
    pub outputs: Outputs,
    last_name: u64,
}

pub enum Stream {
    NewBlock(Sections),
    Blocks { left: VecDeque<BlockId>, section: u32, offset: usize },
    File(FileReader),
    Staged { file: File, name: String },
}

pub fn failed(path: &str) -> impl Fn(io::Error) -> HostError {
    move |error| {
        let kind = match error.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::PermissionDenied => ErrorKind::Denied,
            io::ErrorKind::AlreadyExists => ErrorKind::AlreadyExists,
            _ => ErrorKind::Io,
        };
        HostError::new(kind, format!("{path}: {error}"))
    }
}

fn wrong_stream(action: &str) -> HostError {
    HostError::new(ErrorKind::Invalid, format!("the handle is not one to {action}"))
}

impl Stream {
    pub fn new_block() -> Self {
        Self::NewBlock(Sections::new())
    }

    pub fn blocks(blocks: Vec<BlockId>, section: u32) -> Self {
        Self::Blocks { left: blocks.into(), section, offset: 0 }
    }

    pub fn read(&mut self, storage: &Storage, into: &mut Vec<u8>) -> Result<usize, HostError> {
        let room = into.capacity() - into.len();
        match self {
            Self::File(file) => file.read(into, room),
            Self::Blocks { left, section, offset } => {
                while let Some(id) = left.front() {
                    let block =
                        storage.blocks.get(id).ok_or_else(|| HostError::block_lost(id, "it is gone"))?;
                    let rest = block.get(section).map_or(&[][..], |bytes| &bytes[*offset..]);
                    let count = rest.len().min(room);
                    if count > 0 {
                        into.extend_from_slice(&rest[..count]);
                        *offset += count;
                        return Ok(count);
                    }
                    left.pop_front();
                    *offset = 0;
                }
                Ok(0)
            }
            _ => Err(wrong_stream("read")),
        }
    }

    pub fn write(&mut self, section: u32, bytes: &[u8]) -> Result<(), HostError> {
        match self {
            Self::NewBlock(sections) => sections.entry(section).or_default().extend_from_slice(bytes),
            Self::Staged { file, name } => file.write_all(bytes).map_err(failed(name))?,
            _ => return Err(wrong_stream("write")),
        }
        Ok(())
    }
}

impl Storage {
    fn new_name(&mut self) -> u64 {
        self.last_name += 1;
        self.last_name
    }

    pub fn finish(&mut self, stream: Stream, node: NodeId, fork: Option<Handle>) -> Answer {
        match stream {
            Stream::NewBlock(sections) => {
                let id = BlockId(node, self.new_name());
                let bytes = sections.values().map(|bytes| bytes.len() as u64).sum();
                let checksum = BuildHasherDefault::<DefaultHasher>::new().hash_one(&sections) as u32;
                self.blocks.insert(id.clone(), sections);
                if let Some(fork) = fork {
                    self.unsettled.entry(fork).or_default().push(id.clone());
                }
                Ok(Reply::Block(Block { id, bytes, checksum }))
            }
            Stream::Staged { name, .. } => Ok(Reply::Staged(Staged(name))),
            _ => Err(wrong_stream("finish")),
        }
    }

    pub fn settle_blocks_of(&mut self, fork: Handle, keep: bool) {
        for block in self.unsettled.remove(&fork).filter(|_| !keep).unwrap_or_default() {
            self.blocks.remove(&block);
        }
    }
}
