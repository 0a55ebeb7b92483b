//! One thread's part in an application: who it is, what it has open, and the answers to its calls.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::Duration;

use nmhost_protocol::abi::{Address, Answer, Call, ErrorKind, Event, Handle, HostError, MAX_MESSAGE, Reply};
use nmhost_protocol::events::SnapshotSize;
use nmhost_protocol::listing::Query;
use nmhost_protocol::{ByteBuf, Cause, Exit};

use super::cluster::{Cluster, DRIVER, InstanceId, MASTER, State, node_of};
use super::input::{self, FileReader};
use super::storage::Stream;

thread_local! {
    /// Host calls reach the last guest. There are several if a thread drives one application within another.
    static GUESTS: RefCell<Vec<Rc<Guest>>> = const { RefCell::new(Vec::new()) };
}

pub struct Guest {
    pub cluster: Arc<Cluster>,
    /// For a fork, the instance that started it.
    pub instance: InstanceId,
    /// A fork's handle and input.
    fork: Option<(Handle, ByteBuf)>,
    pub seed: Cell<u64>,
    output: Cell<ByteBuf>,
    last_words: Cell<Option<String>>,
    streams: RefCell<HashMap<Handle, Stream>>,
}

fn not_open(handle: Handle) -> HostError {
    HostError::new(ErrorKind::Invalid, format!("handle {} is not open", handle.0))
}

/// A listing may wait for a writer, so it gives up the lock first.
fn list(state: MutexGuard<State>, query: Query) -> Answer {
    drop(state);
    input::list(&query).map(Reply::Files)
}

impl Guest {
    pub fn enter(cluster: &Arc<Cluster>, instance: InstanceId, fork: Option<(Handle, ByteBuf)>) -> Rc<Self> {
        let (seed, output, last_words, streams) = Default::default();
        let guest =
            Rc::new(Self { cluster: cluster.clone(), instance, fork, seed, output, last_words, streams });
        GUESTS.with_borrow_mut(|guests| guests.push(guest.clone()));
        guest
    }

    pub fn leave(cluster: &Arc<Cluster>) {
        let _ = GUESTS
            .try_with(|guests| guests.borrow_mut().retain(|guest| !Arc::ptr_eq(&guest.cluster, cluster)));
    }

    pub fn current() -> Result<Rc<Self>, HostError> {
        let guest = GUESTS.try_with(|guests| guests.borrow().last().cloned());
        let message =
            "this thread is no part of an application; build for wasm32-wasip1 and use nmhost submit";
        guest.ok().flatten().ok_or_else(|| HostError::new(ErrorKind::Denied, message))
    }

    /// Runs `entry` on this thread as an instance or a fork, and gives a fork's output.
    pub fn run(
        cluster: &Arc<Cluster>,
        instance: InstanceId,
        fork: Option<(Handle, ByteBuf)>,
        entry: impl FnOnce(),
    ) -> Result<ByteBuf, Exit> {
        let guest = Self::enter(cluster, instance, fork);
        let result = catch_unwind(AssertUnwindSafe(entry));
        Self::leave(cluster);
        let crash =
            |_| Exit::new(Cause::Crashed, guest.last_words.take().unwrap_or_else(|| "panicked".into()));
        let abandoned = |payload: Box<dyn Any + Send>| payload.downcast().map(|output| *output);
        result.map(|()| guest.output.take()).or_else(abandoned).map_err(crash)
    }

    /// Takes the lock, or unwinds if this guest has been stopped.
    fn lock(&self) -> Result<MutexGuard<'_, State>, HostError> {
        let state = self.cluster.lock();
        let cancelled = self.fork.as_ref().is_some_and(|(fork, _)| state.forks.is_stopped(*fork));
        if !cancelled && state.instances.contains_key(&self.instance) {
            return Ok(state);
        }
        drop(state);
        if !std::thread::panicking() {
            resume_unwind(Box::new(()));
        }
        Err(HostError::new(ErrorKind::Denied, "this instance has been stopped"))
    }

    fn may(&self, call: &Call) -> bool {
        let is = |instance| self.fork.is_none() && self.instance == instance;
        match call {
            Call::Record(_) | Call::Begin(_) | Call::Connect(Address::ResourceManager | Address::Node(_)) => {
                is(MASTER)
            }
            Call::Connect(Address::Submitter) => false,
            Call::Snapshot | Call::DropSnapshot(_) => is(DRIVER),
            Call::Describe | Call::Wait { .. } | Call::Connect(_) | Call::Send { .. } | Call::Fork(_) => {
                self.fork.is_none()
            }
            Call::ForkInput | Call::ForkOutput(_) | Call::Abandon(_) => self.fork.is_some(),
            _ => true,
        }
    }

    pub fn call(&self, call: Call) -> Answer {
        // Before the lock, which this thread may have been holding when it panicked.
        if let Call::LastWords { text, .. } = call {
            self.last_words.set(Some(text));
            return Ok(Reply::Done);
        }
        if !self.may(&call) {
            return Err(HostError::new(ErrorKind::Denied, "this kind of instance may not make that call"));
        }
        if let Call::Send { message: bytes, .. } | Call::ForkOutput(bytes) = &call {
            assert!(bytes.len() <= MAX_MESSAGE, "a message of {} bytes passes the limit", bytes.len());
        }
        if let Call::Fork(fork) = &call {
            let full = self.lock()?.forks.is_full(self.instance);
            assert!(!full && fork.input.len() <= MAX_MESSAGE, "a fork passes a limit");
        }
        let (cluster, me) = (&self.cluster, self.instance);
        let mut state = self.lock()?;
        match call {
            Call::LastWords { .. } | Call::EnterWorkingDirectory => {}
            Call::Describe => return Ok(Reply::Surroundings(cluster.describe(&state, me))),
            Call::Record(frames) => state.event_log.extend_from_slice(&frames),
            Call::Wait { timeout_micros } => return self.wait(state, timeout_micros),
            Call::Close(handle) => {
                if self.streams.borrow_mut().remove(&handle).is_none() && self.fork.is_none() {
                    state.cancel_fork(me, handle);
                    state.close_channel(me, handle, None);
                }
            }
            Call::Connect(Address::Master) if me == DRIVER && state.master_has_left_driver() => {
                return Err(HostError::new(ErrorKind::NotFound, "the application has ended"));
            }
            Call::Connect(address) => return Ok(Reply::Handle(state.connect(me, address))),
            Call::Send { channel, message } => cluster.send(&mut state, channel, message),
            Call::Snapshot => {
                return Ok(Reply::Snapshot { id: state.forks.snapshot(), size: SnapshotSize::default() });
            }
            Call::DropSnapshot(snapshot) => cluster.drop_snapshot(state, snapshot),
            Call::Fork(fork) => return Ok(Reply::Handle(cluster.fork(&mut state, me, fork))),
            Call::ForkInput => {
                return Ok(Reply::Bytes(self.fork.clone().map(|fork| fork.1).unwrap_or_default()));
            }
            Call::ForkOutput(bytes) => self.output.set(bytes),
            Call::Abandon(bytes) => {
                if let Some((fork, _)) = self.fork {
                    state.storage.settle_blocks_of(fork, false);
                }
                drop(state);
                resume_unwind(Box::new(bytes));
            }
            Call::CreateBlock => return self.open(&mut state, Stream::new_block()),
            Call::Finish(handle) => {
                let stream = self.streams.borrow_mut().remove(&handle).ok_or_else(|| not_open(handle))?;
                return state.storage.finish(stream, node_of(me), self.fork.as_ref().map(|fork| fork.0));
            }
            Call::OpenBlocks { blocks, section } => {
                return self.open(&mut state, Stream::blocks(blocks, section));
            }
            Call::OpenBlockList { blocks, section } => {
                return self.open(&mut state, Stream::blocks(blocks.ids().collect(), section));
            }
            Call::DropBlocks(blocks) => {
                blocks.iter().for_each(|block| drop(state.storage.blocks.remove(block)))
            }
            Call::List { path } => {
                return list(state, Query { path, is_unfiltered: true, ..Query::default() });
            }
            Call::Find { path, glob, partitions } => {
                return list(state, Query { path, glob, partitions, ..Query::default() });
            }
            Call::FindSample { path } => {
                return list(state, Query { path, is_sample: true, ..Query::default() });
            }
            Call::OpenFile { file, offset } => {
                return self.open(&mut state, Stream::File(FileReader::open(file, offset)?));
            }
            Call::Stage { output, .. } => {
                let stream = state.storage.outputs.stage(&output)?;
                return self.open(&mut state, stream);
            }
            Call::Pipe { .. } => {
                return Err(HostError::new(ErrorKind::Denied, "pipe runs only in the sandbox"));
            }
            Call::Begin(operation) => {
                let attempt = cluster.describe(&state, me).attempt;
                let (answer, operation) =
                    (state.storage.outputs.perform(operation, attempt), state.new_handle());
                state.post(me, Event::Done { operation, answer });
                return Ok(Reply::Handle(operation));
            }
        }
        Ok(Reply::Done)
    }

    fn wait(&self, state: MutexGuard<State>, timeout_micros: Option<u64>) -> Answer {
        let wake = state.instances[&self.instance].wake.clone();
        let idle =
            |state: &mut State| state.instances.get(&self.instance).is_some_and(|me| me.events.is_empty());
        let timeout = Duration::from_micros(timeout_micros.unwrap_or(u64::MAX));
        drop(wake.wait_timeout_while(state, timeout, idle).unwrap_or_else(PoisonError::into_inner));
        let events = self.lock()?.instances.get_mut(&self.instance).map(|me| std::mem::take(&mut me.events));
        Ok(Reply::Events(events.unwrap_or_default()))
    }

    fn open(&self, state: &mut State, stream: Stream) -> Answer {
        let handle = state.new_handle();
        self.streams.borrow_mut().insert(handle, stream);
        Ok(Reply::Handle(handle))
    }

    pub fn read(&self, reader: Handle, into: &mut Vec<u8>) -> Result<usize, HostError> {
        let state = self.lock()?;
        self.streams.borrow_mut().get_mut(&reader).ok_or_else(|| not_open(reader))?.read(&state.storage, into)
    }

    pub fn write(&self, writer: Handle, section: u32, bytes: &[u8]) -> Result<(), HostError> {
        drop(self.lock()?);
        self.streams.borrow_mut().get_mut(&writer).ok_or_else(|| not_open(writer))?.write(section, bytes)
    }
}
