//! Answers the calls of one instance, or of one fork.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use nmhost_common::call_error::{CallError, FatalError};
use nmhost_common::exit_text::truncate;
use nmhost_common::limits::{BufferCharge, Limit, LimitExceeded, QuotaPermit};
use nmhost_protocol::abi::{
    Answer, Block, BlockId, Call, Event, Handle, HostError, MAX_MESSAGE, Operation, Reply, SnapshotId,
};
use nmhost_protocol::events::SnapshotSize;
use nmhost_protocol::listing::Query;
use nmhost_protocol::{BlockList, ByteBuf, NodeId, wire};
use nmhost_rpc::messages::AttemptRequest;
use nmhost_rpc::net::TrafficClass;
use nmhost_runtime::{CreationRate, Guest, Host, Program, StopReason, Transfer};
use parking_lot::Mutex;

use super::event_queue::{FIRST_FORK_HANDLE, HandleTarget};
use super::exits::CrashReport;
use super::forks::ForkWorkers;
use super::pipe::Pipe;
use super::streams::{OpenStream, OpenStreams, not_open};
use super::{Instance, InstanceKind};
use crate::blocks::{BlockReader, BlockStore};

/// The size limit of an encoded call: the largest message, plus room for the call that wraps it.
const MAX_CALL: usize = MAX_MESSAGE + 1024;
const MAX_PATH: usize = 4096;
const MAX_VERSION: usize = 1024;

/// Handles the host calls of one instance or fork.
pub struct Calls {
    instance: Arc<Instance>,
    caller: CallerKind,
    streams: OpenStreams,
    /// Counts the outputs that the guest begins, and the files that it stages.
    staged: CreationRate,
    guest_result: Arc<Mutex<GuestResult>>,
}

enum CallerKind {
    Instance { workers: ForkWorkers, snapshots: BTreeMap<SnapshotId, QuotaPermit> },
    Fork { input: Arc<ByteBuf>, last_handle: u32 },
}

/// What a guest leaves behind for the code that waits for its exit.
#[derive(Default)]
pub struct GuestResult {
    pub crash_report: Option<CrashReport>,
    pub output: Option<(ByteBuf, BufferCharge)>,
    /// A fork's blocks. They are deleted when this is dropped, unless they were kept.
    blocks: Option<(Arc<BlockStore>, HashSet<u64>)>,
}

impl GuestResult {
    pub fn keep_blocks(&mut self) {
        self.blocks = None;
    }
}

impl Drop for GuestResult {
    fn drop(&mut self) {
        if let Some((store, blocks)) = self.blocks.take() {
            store.remove(blocks);
        }
    }
}

#[async_trait]
impl Host for Calls {
    async fn call(&mut self, request: &[u8], guest: &mut Guest<'_>) -> Result<Vec<u8>, StopReason> {
        let answer: Answer = match self.answer(request, guest).await {
            Ok(reply) => Ok(reply),
            Err(failure) => Err(handled(failure)?),
        };
        Ok(wire::encode(&answer))
    }

    async fn read(&mut self, handle: u32, into: &mut [u8]) -> Result<Transfer, StopReason> {
        transfer(self.streams.read(Handle(handle), into).await)
    }

    async fn write(&mut self, handle: u32, section: u32, from: &[u8]) -> Result<Transfer, StopReason> {
        transfer(self.streams.write(Handle(handle), section, from).await)
    }
}

fn handled(failure: CallError) -> Result<HostError, StopReason> {
    match failure {
        CallError::Error(error) => Ok(error),
        CallError::Fatal(fatal) => Err(Box::new(fatal)),
    }
}

fn transfer(moved: Result<usize, CallError>) -> Result<Transfer, StopReason> {
    match moved {
        Ok(count) => Ok(Transfer::Moved(count)),
        Err(failure) => Ok(Transfer::Failed(wire::encode(&handled(failure)?))),
    }
}

fn check_path(path: &str) -> Result<(), CallError> {
    match path.len() {
        1..=MAX_PATH => Ok(()),
        bytes => {
            Err(CallError::invalid(format!("a path has 1 to {MAX_PATH} bytes, and this one has {bytes}")))
        }
    }
}

impl Calls {
    pub fn of_instance(instance: Arc<Instance>, program: Program) -> (Self, Arc<Mutex<GuestResult>>) {
        let caller = CallerKind::Instance { workers: ForkWorkers::new(program), snapshots: BTreeMap::new() };
        let guest_result = Arc::<Mutex<GuestResult>>::default();
        (Self::new(instance, caller, guest_result.clone()), guest_result)
    }

    pub fn of_fork(instance: Arc<Instance>, input: Arc<ByteBuf>) -> (Self, Arc<Mutex<GuestResult>>) {
        let blocks = Some((instance.attempt.blocks.clone(), HashSet::new()));
        let guest_result = Arc::new(Mutex::new(GuestResult { crash_report: None, output: None, blocks }));
        let caller = CallerKind::Fork { input, last_handle: FIRST_FORK_HANDLE };
        (Self::new(instance, caller, guest_result.clone()), guest_result)
    }

    fn new(instance: Arc<Instance>, caller: CallerKind, guest_result: Arc<Mutex<GuestResult>>) -> Self {
        let staged = CreationRate::new(instance.attempt.limits.get(Limit::Files));
        Self { instance, caller, streams: OpenStreams::default(), staged, guest_result }
    }

    async fn answer(&mut self, request: &[u8], guest: &mut Guest<'_>) -> Result<Reply, CallError> {
        if request.len() > MAX_CALL {
            return Err(
                LimitExceeded { limit: Limit::MessageSize, wanted: Some(request.len() as u64) }.into()
            );
        }
        let call = wire::decode(request).map_err(|error| CallError::invalid(error.to_string()))?;
        if matches!(call, Call::Pipe { .. }) {
            guest.report_side_effect();
        }
        let instance = &self.instance;
        match (call, &mut self.caller, &instance.part) {
            (Call::LastWords { mut text, out_of_memory }, ..) => {
                truncate(&mut text);
                self.guest_result.lock().crash_report = Some(CrashReport { text, out_of_memory });
            }
            (Call::Close(handle), caller, _) => {
                if self.streams.remove(handle).is_none()
                    && matches!(caller, CallerKind::Instance { .. })
                    && !instance.event_queue.unlink(handle)
                {
                    instance.cancel_fork(handle);
                }
            }

            (Call::Describe, CallerKind::Instance { .. }, _) => {
                return Ok(Reply::Surroundings(instance.instance_info()));
            }
            (Call::EnterWorkingDirectory, CallerKind::Instance { .. }, _) => {
                return Ok(Reply::Path(guest.enter_working_directory()));
            }
            (Call::Wait { timeout_micros }, CallerKind::Instance { .. }, _) => {
                return Ok(Reply::Events(
                    instance.event_queue.wait(timeout_micros.map(Duration::from_micros)).await,
                ));
            }
            (Call::Connect(address), CallerKind::Instance { .. }, _) => {
                return instance.connect(address).map(Reply::Handle);
            }
            (Call::Send { channel, message }, CallerKind::Instance { .. }, _) => {
                instance.send(channel, message)?
            }
            (Call::Fork(fork), CallerKind::Instance { workers, .. }, _) => {
                return workers.start(instance, fork).map(Reply::Handle);
            }

            (Call::Record(events), CallerKind::Instance { .. }, InstanceKind::Master(link)) => {
                link.record(&events).await
            }
            (Call::Begin(operation), CallerKind::Instance { .. }, InstanceKind::Master(_)) => {
                return begin(instance, &mut self.staged, operation, request.len()).map(Reply::Handle);
            }

            (Call::Snapshot, CallerKind::Instance { snapshots, .. }, InstanceKind::Driver) => {
                return snapshot(instance, snapshots, guest).await;
            }
            (Call::DropSnapshot(id), CallerKind::Instance { snapshots, .. }, InstanceKind::Driver) => {
                snapshots.remove(&id);
                instance.attempt.snapshots.forget(id);
                instance.attempt.masters.iter().for_each(|masters| masters.forget(id));
            }

            (Call::ForkInput, CallerKind::Fork { input, .. }, _) => {
                return Ok(Reply::Bytes(ByteBuf::clone(input)));
            }
            (Call::ForkOutput(output), CallerKind::Fork { .. }, _) => self.set_output(output)?,
            (Call::Abandon(output), CallerKind::Fork { .. }, _) => {
                self.set_output(output)?;
                return Err(FatalError::Abandoned.into());
            }
            (call, ..) => return self.answer_about_data(call).await,
        }
        Ok(Reply::Done)
    }

    async fn answer_about_data(&mut self, call: Call) -> Result<Reply, CallError> {
        let (instance, attempt) = (&self.instance, &self.instance.attempt);
        let stream = match call {
            Call::CreateBlock if attempt.node.is_some() => OpenStream::NewBlock(attempt.blocks.create()?),
            Call::OpenBlocks { blocks, section } => self.open_blocks(blocks.iter().collect(), section)?,
            Call::OpenBlockList { blocks, section } => self.open_blocks(blocks, section)?,
            Call::OpenFile { file, offset } => {
                check_path(&file.path)?;
                if file.version.as_ref().is_some_and(|version| version.len() > MAX_VERSION) {
                    return Err(CallError::invalid(format!("{} has a version that no host gave", file.path)));
                }
                OpenStream::File(attempt.storage.open(file, offset, &instance.buffers).await?)
            }
            Call::Stage { output, name } => {
                check_path(&output.path)?;
                self.staged.add(Instant::now())?;
                match attempt.fetch.as_ref().filter(|fetch| fetch.within(&output.path).is_some()) {
                    Some(fetch) => OpenStream::Fetched(fetch.create(instance.container).await),
                    None => {
                        OpenStream::Staged(attempt.storage.stage(output, &name, &instance.buffers).await?)
                    }
                }
            }
            Call::Pipe { program, args } if matches!(self.caller, CallerKind::Fork { .. }) => {
                check_path(&program)?;
                OpenStream::Pipe(Box::new(Pipe::start(instance, program, args).await?))
            }
            Call::Finish(handle) => return self.finish(handle).await,
            Call::DropBlocks(blocks) => return self.drop_blocks(blocks).map(|()| Reply::Done),
            Call::List { path } => {
                check_path(&path)?;
                let query = Query { path, is_unfiltered: true, ..Query::default() };
                return Ok(Reply::Files(attempt.storage.list(query).await?));
            }
            Call::FindSample { path } => {
                check_path(&path)?;
                let query = Query { path, is_sample: true, ..Query::default() };
                return Ok(Reply::Files(attempt.storage.list(query).await?));
            }
            Call::Find { path, glob, partitions } => {
                check_path(&path)?;
                glob.as_deref().map_or(Ok(()), check_path)?;
                let query = Query { path, glob, partitions, ..Query::default() };
                return Ok(Reply::Files(attempt.storage.list(query).await?));
            }
            _ => return Err(CallError::denied("this kind of instance may not make that call")),
        };
        let share = instance.handles.take(1)?;
        let handle = match &mut self.caller {
            CallerKind::Instance { .. } => instance.event_queue.new_handle()?,
            CallerKind::Fork { last_handle, .. } => {
                let used_up = || FatalError::Excess("used up its 2 billion handles".into());
                *last_handle = last_handle.checked_add(1).ok_or_else(used_up)?;
                Handle(*last_handle)
            }
        };
        self.streams.insert(handle, stream, share);
        Ok(Reply::Handle(handle))
    }

    fn open_blocks(&self, blocks: BlockList, section: u32) -> Result<OpenStream, CallError> {
        let Instance { attempt, buffers, .. } = &*self.instance;
        let local = attempt.node.clone().map(|node| (node, attempt.blocks.clone()));
        let reader = BlockReader::new(
            attempt.id(),
            attempt.connections.clone(),
            local,
            buffers.clone(),
            blocks,
            section,
        );
        Ok(OpenStream::Blocks(Box::new(reader?)))
    }

    fn set_output(&self, output: ByteBuf) -> Result<(), CallError> {
        self.instance.check_size(output.len())?;
        let held = self.instance.buffers.hold(output.len())?;
        self.guest_result.lock().output = Some((output, held));
        Ok(())
    }

    async fn finish(&mut self, handle: Handle) -> Result<Reply, CallError> {
        match (self.streams.remove(handle), &self.instance.attempt.node) {
            (Some(OpenStream::Staged(writer)), _) => Ok(Reply::Staged(writer.finish().await?)),
            (Some(OpenStream::Fetched(file)), _) => Ok(Reply::Staged(file.finish().await?)),
            (Some(OpenStream::NewBlock(writer)), Some(node)) => {
                let id = BlockId(node.clone(), writer.number);
                let (bytes, checksum) = writer.finish()?;
                if let Some((_, made)) = &mut self.guest_result.lock().blocks {
                    made.insert(id.1);
                }
                Ok(Reply::Block(Block { id, bytes, checksum }))
            }
            _ => Err(not_open(handle, "writing")),
        }
    }

    fn drop_blocks(&self, blocks: Vec<BlockId>) -> Result<(), CallError> {
        const PER_REQUEST: usize = 1 << 16;
        let attempt = &self.instance.attempt;
        let mut by_node = BTreeMap::<NodeId, Vec<u64>>::new();
        blocks.into_iter().for_each(|BlockId(node, number)| by_node.entry(node).or_default().push(number));
        if let Some(own) = attempt.node.as_ref().and_then(|node| by_node.remove(node)) {
            if let Some((_, made)) = &mut self.guest_result.lock().blocks {
                for number in &own {
                    made.remove(number);
                }
            }
            attempt.blocks.remove(own);
        }
        for (node, numbers) in by_node {
            self.instance.count_message()?;
            let held = self.instance.buffers.hold(4096 + node.as_str().len() + size_of_val(&numbers[..]))?;
            let from = attempt.clone();
            attempt.spawn(async move {
                let _held = held;
                for numbers in numbers.chunks(PER_REQUEST) {
                    // A node that cannot be reached has lost them anyway.
                    let _ = from
                        .request(&node, TrafficClass::Control, AttemptRequest::DropBlocks(numbers.into()))
                        .await;
                }
            });
        }
        Ok(())
    }
}

fn begin(
    instance: &Arc<Instance>,
    staged: &mut CreationRate,
    operation: Operation,
    bytes: usize,
) -> Result<Handle, CallError> {
    if let Some(path) = operation.new_output_path() {
        check_path(path)?;
        staged.add(Instant::now())?;
    }
    instance.count_message()?;
    // The master is charged for what the other node buffers during a copy.
    let window =
        if let Operation::CopyBlock { .. } = operation { TrafficClass::Bulk.stream_window() } else { 0 };
    let held = instance.buffers.hold(bytes + window as usize)?;
    let (handle, master) =
        (instance.event_queue.link(HandleTarget::Operation, instance.handles.take(1)?)?, instance.clone());
    let done = move |answer| master.event_queue.post(Event::Done { operation: handle, answer }, 0, held);
    if let Some(folder) = instance.attempt.fetch.as_ref().and_then(|fetch| fetch.output_of(&operation)) {
        let (attempt, container) = (instance.attempt.clone(), instance.container);
        instance.attempt.spawn(async move {
            done(
                attempt
                    .fetch
                    .as_ref()
                    .expect("it has the output")
                    .perform(container, folder, operation)
                    .await,
            )
        });
        return Ok(handle);
    }
    let Operation::CopyBlock { block, to } = operation else {
        instance.attempt.storage.begin(operation, done);
        return Ok(handle);
    };
    let attempt = instance.attempt.clone();
    instance.attempt.spawn(async move {
        let request = AttemptRequest::CopyBlock(block.clone());
        let copy = async { attempt.request(&to, TrafficClass::Control, request).await?.1.reply().await };
        done(
            copy.await
                .map(Reply::Block)
                .map_err(|error| HostError::block_lost(&block, format_args!("{error:#}"))),
        );
    });
    Ok(handle)
}

async fn snapshot(
    instance: &Instance,
    live: &mut BTreeMap<SnapshotId, QuotaPermit>,
    guest: &mut Guest<'_>,
) -> Result<Reply, CallError> {
    let share = instance.handles.take(1)?;
    let taken = instance.attempt.dir.created().and_then(|dir| guest.snapshot(dir));
    let snapshot =
        taken.map_err(|error| CallError::io(format!("cannot take the driver's snapshot: {error}")))?;
    let id = SnapshotId(snapshot.generation());
    let size = SnapshotSize { bytes: snapshot.bytes(), changed_bytes: snapshot.changed_bytes() };
    instance.attempt.publish_snapshot(snapshot).await?;
    live.insert(id, share);
    Ok(Reply::Snapshot { id, size })
}
