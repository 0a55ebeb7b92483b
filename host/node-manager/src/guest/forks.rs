//! Runs an instance's forks from one queue, with one worker for each of the container's cores.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use nmhost_common::call_error::{CallError, FatalError};
use nmhost_common::limits::BufferCharge;
use nmhost_protocol::abi::{Event, Fork, Handle, MAX_WAITING_FORKS};
use nmhost_protocol::{ByteBuf, Cause, Exit};
use nmhost_runtime::{ForkOptions, Outcome, Program, Spawned};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::Instance;
use super::calls::Calls;

/// An instance's queued and running forks.
#[derive(Default)]
pub struct Forks {
    state: Mutex<State>,
    queued: Notify,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<(Handle, Fork, BufferCharge)>,
    /// Dropping a sender cancels its fork.
    running: HashMap<Handle, oneshot::Sender<()>>,
}

/// The workers that run an instance's forks. Dropping this ends every fork.
pub struct ForkWorkers {
    program: Program,
    workers: Vec<Spawned<()>>,
}

fn cancelled() -> Exit {
    Exit::new(Cause::Killed, "the task was cancelled")
}

impl ForkWorkers {
    pub fn new(program: Program) -> Self {
        Self { program, workers: Vec::new() }
    }

    pub fn start(&mut self, instance: &Arc<Instance>, fork: Fork) -> Result<Handle, CallError> {
        instance.check_size(fork.input.len())?;
        let (handle, held) = (instance.event_queue.new_handle()?, instance.buffers.hold(fork.input.len())?);
        let cores = instance.resources.cores.max(1) as usize;
        let mut state = instance.forks.state.lock();
        if state.waiting.len() + state.running.len() >= MAX_WAITING_FORKS + cores {
            return Err(FatalError::Excess(format!(
                "has more than {MAX_WAITING_FORKS} forks waiting for a core"
            ))
            .into());
        }
        state.waiting.push_back((handle, fork, held));
        let wanted = cores.min(state.waiting.len() + state.running.len());
        drop(state);
        if self.workers.len() < wanted {
            self.workers.push(instance.sandbox.spawn(instance.clone().serve_forks(self.program.clone())));
        }
        instance.forks.queued.notify_one();
        Ok(handle)
    }
}

impl Instance {
    pub(super) fn cancel_fork(&self, fork: Handle) {
        let mut state = self.forks.state.lock();
        if state.running.remove(&fork).is_none()
            && let Ok(place) = state.waiting.binary_search_by_key(&fork, |(handle, ..)| *handle)
        {
            state.waiting.remove(place);
            self.post(Event::ForkEnded { fork, result: Err(cancelled()) }, 0);
        }
    }

    async fn serve_forks(self: Arc<Self>, program: Program) {
        loop {
            let (cancel, was_cancelled) = oneshot::channel();
            let (handle, fork, input) = self.next_fork(cancel).await;
            let result = tokio::select! {
                biased;
                _ = was_cancelled => Err(cancelled()),
                result = self.run_fork(&program, fork) => result,
            };
            drop(input);
            self.forks.state.lock().running.remove(&handle);
            let bytes = result
                .as_ref()
                .map_or_else(|exit| exit.message.len() + exit.backtrace.len(), |out| out.len());
            self.post(Event::ForkEnded { fork: handle, result }, bytes);
        }
    }

    async fn next_fork(&self, cancel: oneshot::Sender<()>) -> (Handle, Fork, BufferCharge) {
        loop {
            {
                let mut state = self.forks.state.lock();
                if let Some(next) = state.waiting.pop_front() {
                    state.running.insert(next.0, cancel);
                    if !state.waiting.is_empty() {
                        self.forks.queued.notify_one();
                    }
                    return next;
                }
            }
            self.forks.queued.notified().await;
        }
    }

    /// Gives the output of a fork that returned or was abandoned. Any other ending is an error.
    async fn run_fork(self: &Arc<Self>, program: &Program, fork: Fork) -> Result<ByteBuf, Exit> {
        let lost = |error| Exit::new(Cause::Lost, format!("the task's snapshot is out of reach: {error:#}"));
        let snapshot = self.attempt.snapshot(fork.snapshot).await.map_err(lost)?;
        let seed = blake3::keyed_hash(&self.attempt.context.secret, &fork.seed.to_le_bytes()).into();
        let input = Arc::new(fork.input);
        let (ending, guest_result) = loop {
            let (calls, guest_result) = Calls::of_fork(self.clone(), input.clone());
            let start = ForkOptions { argument: fork.argument, seed, host: Box::new(calls) };
            let ending = self.sandbox.fork(program, &snapshot, start).await;
            if !matches!(ending.outcome, Outcome::Superseded) {
                break (ending, guest_result);
            }
        };
        let (who, mut guest_result) = (|| format!("a task in {}", self.name()), guest_result.lock());
        match &ending.outcome {
            Outcome::Returned => guest_result.keep_blocks(),
            Outcome::Stopped(stop) if matches!(stop.downcast_ref(), Some(FatalError::Abandoned)) => {}
            Outcome::Exited(code) => {
                return Err(Exit::new(
                    Cause::Crashed,
                    format!("{} called exit({code}); a task must return", who()),
                ));
            }
            _ => return Err(self.exit_of(who, ending, guest_result.crash_report.take())),
        }
        Ok(guest_result.output.take().map_or_else(ByteBuf::new, |(output, _)| output))
    }
}
