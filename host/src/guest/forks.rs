//! An instance's forks wait in one queue, which as many lanes serve as its container has cores.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use nmhost_protocol::abi::{Event, Fork, Handle, MAX_WAITING_FORKS};
use nmhost_protocol::{ByteBuf, Cause, Exit};
use nmhost_runtime::{ForkStart, Outcome, Program, Spawned};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::Instance;
use super::calls::{Calls, Remains};
use crate::failure::{Failure, Fatal};
use crate::limits::Held;

#[derive(Default)]
pub struct Forks {
    state: Mutex<State>,
    queued: Notify,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<(Handle, Fork, Held)>,
    /// Dropping a sender cancels its fork.
    running: HashMap<Handle, oneshot::Sender<()>>,
}

/// Dropping this ends every fork.
pub struct Lanes {
    program: Program,
    lanes: Vec<Spawned<()>>,
}

fn cancelled() -> Exit {
    Exit::new(Cause::Killed, "the task was cancelled")
}

impl Lanes {
    pub fn new(program: Program) -> Self {
        Self { program, lanes: Vec::new() }
    }

    pub fn start(&mut self, instance: &Arc<Instance>, fork: Fork) -> Result<Handle, Failure> {
        instance.check_size(fork.input.len())?;
        let (handle, held) = (instance.mailbox.new_handle()?, instance.buffers.hold(fork.input.len())?);
        let cores = instance.resources.cores.max(1) as usize;
        let mut state = instance.forks.state.lock();
        if state.waiting.len() + state.running.len() >= MAX_WAITING_FORKS + cores {
            return Err(
                Fatal::Excess(format!("has more than {MAX_WAITING_FORKS} forks waiting for a core")).into()
            );
        }
        state.waiting.push_back((handle, fork, held));
        let wanted = cores.min(state.waiting.len() + state.running.len());
        drop(state);
        if self.lanes.len() < wanted {
            self.lanes.push(instance.sandbox.spawn(instance.clone().serve_forks(self.program.clone())));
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
            let (handle, mut fork, input) = self.next_fork(cancel).await;
            let (calls, remains) = Calls::of_fork(self.clone(), std::mem::take(&mut fork.input));
            let exit = tokio::select! {
                biased;
                _ = was_cancelled => Err(cancelled()),
                exit = self.run_fork(&program, fork, calls, &remains) => exit,
            };
            drop(input);
            self.forks.state.lock().running.remove(&handle);
            let mut remains = remains.lock();
            let output = remains.output.take().map_or_else(ByteBuf::new, |(output, _)| output);
            if exit == Ok(true) {
                remains.keep_blocks();
            }
            let result = exit.map(|_| output);
            let bytes = result
                .as_ref()
                .map_or_else(|exit| exit.message.len() + exit.backtrace.len(), |out| out.len());
            self.post(Event::ForkEnded { fork: handle, result }, bytes);
        }
    }

    async fn next_fork(&self, cancel: oneshot::Sender<()>) -> (Handle, Fork, Held) {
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

    /// Gives whether the fork returned, if it ended with an output.
    async fn run_fork(
        &self,
        program: &Program,
        fork: Fork,
        calls: Calls,
        remains: &Mutex<Remains>,
    ) -> Result<bool, Exit> {
        let lost = |error| Exit::new(Cause::Lost, format!("the task's snapshot is out of reach: {error:#}"));
        let snapshot = self.attempt.snapshot(fork.snapshot).await.map_err(lost)?;
        let seed = blake3::keyed_hash(&self.attempt.context.secret, &fork.seed.to_le_bytes()).into();
        let start = ForkStart { argument: fork.argument, seed, host: Box::new(calls) };
        let ending = self.sandbox.fork(program, &snapshot, start).await;
        let who = || format!("a task in {}", self.name());
        match &ending.outcome {
            Outcome::Returned => Ok(true),
            Outcome::Stopped(stop) if matches!(stop.downcast_ref(), Some(Fatal::Abandoned)) => Ok(false),
            Outcome::Exited(code) => {
                Err(Exit::new(Cause::Crashed, format!("{} called exit({code}); a task must return", who())))
            }
            _ => Err(self.exit_of(who, ending, remains.lock().last_words.take())),
        }
    }
}
