//! The host, as this crate sees it: [`call`], [`read`] and [`write`], and a typed helper for each call.
//!
//! In the sandbox these are the module's imports. Natively they reach [`native`], a host in this process.

#[cfg(target_family = "wasm")]
mod imports;
#[cfg(not(target_family = "wasm"))]
pub mod native;

use std::time::Duration;

#[cfg(target_family = "wasm")]
use imports as host;
#[cfg(target_family = "wasm")]
pub use imports::tell;
#[cfg(not(target_family = "wasm"))]
use native as host;
use nmhost_protocol::abi::{
    Address, Answer, Block, BlockId, CHUNK, Call, ErrorKind, Event, FileInfo, Fork, Handle, HostError,
    InstanceInfo, Operation, Output, Reply, SnapshotId, Staged,
};
use nmhost_protocol::events::SnapshotSize;
use nmhost_protocol::table::PartitionFilter;
use nmhost_protocol::{BlockList, ByteBuf, wire};
use serde::Serialize;

type Result<T> = std::result::Result<T, HostError>;

pub fn call(call: Call) -> Answer {
    host::call(&wire::encode(&call))
}

/// Appends a reader's next bytes to `into`, and says how many: 0 at the end. It fills no more than the
/// spare capacity, which it first raises to [`CHUNK`] if that is less.
pub fn read(reader: Handle, into: &mut Vec<u8>) -> Result<usize> {
    into.reserve(CHUNK);
    host::read(reader, into)
}

/// Appends to a section of a block. A staged file has only section 0.
pub fn write(writer: Handle, section: u32, bytes: &[u8]) -> Result<()> {
    host::write(writer, section, bytes)
}

fn malformed(problem: impl std::fmt::Display) -> HostError {
    HostError::new(ErrorKind::Invalid, format!("the host and this module do not agree: {problem}"))
}

/// Makes a call, and takes apart the reply that belongs to it.
macro_rules! ask {
    ($call:expr, $reply:pat => $value:expr) => {
        match call($call)? {
            $reply => Ok($value),
            _ => Err(malformed("a reply does not fit its call")),
        }
    };
}

fn open(request: Call) -> Result<Handle> {
    ask!(request, Reply::Handle(handle) => handle)
}

pub fn describe() -> Result<InstanceInfo> {
    ask!(Call::Describe, Reply::Surroundings(instance_info) => instance_info)
}

pub fn record(frames: Vec<u8>) -> Result<()> {
    call(Call::Record(frames.into())).map(drop)
}

pub fn wait(timeout: Option<Duration>) -> Result<Vec<Event>> {
    // Rounded up, so that whoever waits for a deadline does not spin just before it.
    let timeout_micros = timeout.map(|time| time.as_nanos().div_ceil(1000).try_into().unwrap_or(u64::MAX));
    ask!(Call::Wait { timeout_micros }, Reply::Events(events) => events)
}

/// A handle that has already ended needs no closing, so this cannot fail.
pub fn close(handle: Handle) {
    let _ = call(Call::Close(handle));
}

pub fn connect(address: Address) -> Result<Handle> {
    open(Call::Connect(address))
}

/// Sends `message` in its [`wire`] encoding.
pub fn send(channel: Handle, message: &impl Serialize) -> Result<()> {
    call(Call::Send { channel, message: wire::encode(message).into() }).map(drop)
}

pub fn snapshot() -> Result<(SnapshotId, SnapshotSize)> {
    ask!(Call::Snapshot, Reply::Snapshot { id, size } => (id, size))
}

pub fn drop_snapshot(snapshot: SnapshotId) -> Result<()> {
    call(Call::DropSnapshot(snapshot)).map(drop)
}

pub fn fork(fork: Fork) -> Result<Handle> {
    open(Call::Fork(fork))
}

pub fn fork_input() -> Result<Vec<u8>> {
    ask!(Call::ForkInput, Reply::Bytes(bytes) => bytes.into_vec())
}

pub fn fork_output(output: Vec<u8>) -> Result<()> {
    call(Call::ForkOutput(ByteBuf::from(output))).map(drop)
}

pub fn create_block() -> Result<Handle> {
    open(Call::CreateBlock)
}

pub fn finish_block(writer: Handle) -> Result<Block> {
    ask!(Call::Finish(writer), Reply::Block(block) => block)
}

pub fn open_blocks(blocks: Vec<BlockId>, section: u32) -> Result<Handle> {
    open(Call::OpenBlocks { blocks, section })
}

pub fn open_block_list(blocks: BlockList, section: u32) -> Result<Handle> {
    open(Call::OpenBlockList { blocks, section })
}

pub fn drop_blocks(blocks: Vec<BlockId>) -> Result<()> {
    call(Call::DropBlocks(blocks)).map(drop)
}

pub fn list(path: &str, glob: Option<&str>, partitions: &[PartitionFilter]) -> Result<Vec<FileInfo>> {
    let (path, glob, partitions) = (path.into(), glob.map(String::from), partitions.into());
    ask!(Call::Find { path, glob, partitions }, Reply::Files(files) => files)
}

pub fn find_sample(path: &str) -> Result<Option<FileInfo>> {
    ask!(Call::FindSample { path: path.into() }, Reply::Files(files) => files.into_iter().next())
}

pub fn open_file(file: FileInfo, offset: u64) -> Result<Handle> {
    open(Call::OpenFile { file, offset })
}

pub fn stage(output: Output, name: String) -> Result<Handle> {
    open(Call::Stage { output, name })
}

pub fn finish_staged(writer: Handle) -> Result<Staged> {
    ask!(Call::Finish(writer), Reply::Staged(staged) => staged)
}

pub fn pipe(program: String, args: Vec<String>) -> Result<Handle> {
    open(Call::Pipe { program, args })
}

pub fn begin(operation: Operation) -> Result<Handle> {
    open(Call::Begin(operation))
}

/// Lets `nmhost-master` make these calls.
pub struct GuestHost;

impl nmhost_master::Host for GuestHost {
    fn describe(&self) -> Result<InstanceInfo> {
        describe()
    }

    fn wait(&self, timeout: Option<Duration>) -> Result<Vec<Event>> {
        wait(timeout)
    }

    fn connect(&self, address: Address) -> Result<Handle> {
        connect(address)
    }

    fn send(&self, channel: Handle, message: &impl Serialize) -> Result<()> {
        send(channel, message)
    }

    fn close(&self, handle: Handle) {
        close(handle)
    }

    fn record(&self, frames: Vec<u8>) -> Result<()> {
        record(frames)
    }

    fn begin(&self, operation: Operation) -> Result<Handle> {
        begin(operation)
    }

    fn drop_blocks(&self, blocks: Vec<BlockId>) -> Result<()> {
        drop_blocks(blocks)
    }
}

/// A reader's handle, which is closed when this is dropped.
pub struct Reader(pub Handle);

impl Drop for Reader {
    fn drop(&mut self) {
        close(self.0);
    }
}
