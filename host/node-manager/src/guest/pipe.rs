//! A WASI program that a task writes to and reads from, as [`Call::Pipe`](nmhost_protocol::abi::Call::Pipe) says.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use async_trait::async_trait;
use nmhost_common::call_error::{CallError, FatalError};
use nmhost_common::limits::BufferCharge;
use nmhost_rpc::messages::ResourceKind;
use nmhost_runtime::{
    Guest, Host, Output, Program, RunningInstance, StartOptions, StopReason, Stream, Transfer,
};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::sync::Notify;

use super::{Instance, load_program};

/// The program waits while so much of its stdout is unread.
const MAX_UNREAD: usize = 256 << 10;
const STDERR_BYTES: usize = 4 << 10;

pub struct Pipe {
    instance: Arc<Instance>,
    name: String,
    shared: Arc<Shared>,
    /// `None` once it has ended.
    running: Option<RunningInstance>,
    failure: Option<String>,
    _buffers: BufferCharge,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// There is output, or the input has been taken.
    can_read: Notify,
    has_room: Notify,
}

#[derive(Default)]
struct State {
    /// Each write, with how much of it has been taken.
    stdin: VecDeque<(Vec<u8>, usize, BufferCharge)>,
    stdin_has_ended: bool,
    stdin_reader: Option<Waker>,
    stdout: VecDeque<u8>,
    /// Its end.
    stderr: VecDeque<u8>,
}

impl Pipe {
    pub async fn start(
        instance: &Arc<Instance>,
        name: String,
        mut args: Vec<String>,
    ) -> Result<Self, CallError> {
        let program = load(instance, &name).await?;
        let texts: usize = args.iter().map(|arg| size_of::<String>() + arg.len()).sum();
        let (_buffers, shared) = (instance.buffers.hold(2 * MAX_UNREAD + texts)?, Arc::<Shared>::default());
        args.insert(0, name.clone());
        let stdin = Some(Box::new(Stdin(shared.clone())) as _);
        let start = StartOptions { entry: "_start".into(), args, stdin, host: Box::new(NoCalls) };
        let running = Some(instance.sandbox.with_output(shared.clone()).run(&program, start));
        Ok(Self { instance: instance.clone(), name, shared, running, failure: None, _buffers })
    }

    pub fn write(&mut self, section: u32, bytes: &[u8]) -> Result<(), CallError> {
        let mut state = self.shared.state.lock();
        if section != 0 {
            state.stdin_has_ended = true;
        } else if self.running.is_some() && !bytes.is_empty() {
            let held = self.instance.buffers.hold(bytes.len() + 64)?;
            state.stdin.push_back((bytes.into(), 0, held));
        }
        state.stdin_reader.take().into_iter().for_each(Waker::wake);
        Ok(())
    }

    pub async fn read(&mut self, into: &mut [u8]) -> Result<usize, CallError> {
        loop {
            if let Some(failure) = &self.failure {
                return Err(CallError::io(failure.clone()));
            }
            let wants_input = {
                let mut state = self.shared.state.lock();
                if !state.stdout.is_empty() {
                    self.shared.has_room.notify_one();
                    return Ok(io::Read::read(&mut state.stdout, into).unwrap_or(0));
                }
                state.stdin.is_empty() && !state.stdin_has_ended
            };
            let Some(running) = &mut self.running else { return Ok(0) };
            let ending = tokio::select! {
                biased;
                ending = running => ending,
                () = async {}, if wants_input => return Ok(0),
                () = self.shared.can_read.notified() => continue,
            };
            self.running = None;
            let exit = self.instance.exit_of(|| "it".into(), ending, None);
            let mut state = self.shared.state.lock();
            state.stdin.clear();
            let stderr = String::from_utf8_lossy(state.stderr.make_contiguous());
            let said = if stderr.is_empty() {
                String::new()
            } else {
                format!("; its stderr ends:\n{}", stderr.trim_end())
            };
            self.failure =
                (!exit.is_success()).then(|| format!("pipe through {} failed: {exit}{said}", self.name));
        }
    }
}

async fn load(instance: &Instance, name: &str) -> Result<Program, CallError> {
    let attempt = &instance.attempt;
    if let Some(program) = attempt.piped.lock().get(name) {
        return Ok(program.clone());
    }
    let file_name = name.strip_prefix("./").unwrap_or(name);
    let mut files = attempt.context.spec.resources.iter();
    let Some(file) = files.find(|file| file.kind == ResourceKind::File && file.name == file_name).cloned()
    else {
        return Err(CallError::invalid(format!(
            "no module {name:?} was submitted for pipe; add it with --files"
        )));
    };
    let own = attempt.clone();
    let loading = tokio::spawn(async move {
        let copy = own.dir.path().join(crate::localization::FILES).join(&file.name);
        load_program(&own.runtime, &file, copy, Some(&own.context.user), drop).await
    });
    let program = loading.await.map_err(|error| CallError::io(error.to_string()))?;
    let program = program.map_err(|exit| CallError::invalid(exit.message))?;
    attempt.piped.lock().insert(name.into(), program.clone());
    Ok(program)
}

#[async_trait]
impl Output for Shared {
    async fn ready(&self) {
        while self.state.lock().stdout.len() >= MAX_UNREAD {
            self.has_room.notified().await;
        }
    }

    fn write(&self, stream: Stream, bytes: &[u8]) {
        let mut state = self.state.lock();
        if stream == Stream::Stdout {
            state.stdout.extend(bytes);
            // Many programs write a line at a time. Waking the task for each would cost more than the line.
            if state.stdout.len() >= MAX_UNREAD / 2 {
                self.can_read.notify_one();
            }
        } else {
            state.stderr.extend(bytes);
            let excess = state.stderr.len().saturating_sub(STDERR_BYTES);
            state.stderr.drain(..excess);
        }
    }
}

struct Stdin(Arc<Shared>);

impl AsyncRead for Stdin {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut state = self.0.state.lock();
        if let Some((bytes, taken, _)) = state.stdin.front_mut() {
            let count = into.remaining().min(bytes.len() - *taken);
            into.put_slice(&bytes[*taken..][..count]);
            *taken += count;
            if *taken == bytes.len() {
                state.stdin.pop_front();
                self.0.can_read.notify_one();
            }
        } else if !state.stdin_has_ended {
            state.stdin_reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }
}

/// The program gets WASI, and nothing of the cluster.
struct NoCalls;

fn no_calls<T>() -> Result<T, StopReason> {
    Err(Box::new(FatalError::Excess("is a job, and only a plain WASI program can be piped through".into())))
}

#[async_trait]
impl Host for NoCalls {
    async fn call(&mut self, _: &[u8], _: &mut Guest<'_>) -> Result<Vec<u8>, StopReason> {
        no_calls()
    }

    async fn read(&mut self, _: u32, _: &mut [u8]) -> Result<Transfer, StopReason> {
        no_calls()
    }

    async fn write(&mut self, _: u32, _: u32, _: &[u8]) -> Result<Transfer, StopReason> {
        no_calls()
    }
}
