//! The events that are queued for an instance's next `Wait` call, and the handles that may still produce events.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use nmhost_common::call_error::FatalError;
use nmhost_common::limits::{BufferCharge, QuotaPermit};
use nmhost_protocol::abi::{Event, Handle};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

/// Handles from this number up belong to forks, so that a driver's handle is never valid in a fork.
pub const FIRST_FORK_HANDLE: u32 = 1 << 31;
/// One `Wait` takes events until it has this many bytes.
const BATCH: usize = 1 << 20;

pub type Outgoing = (Vec<u8>, BufferCharge);

/// What a handle refers to while it can still produce events.
pub enum HandleTarget {
    Channel(mpsc::UnboundedSender<Outgoing>),
    ResourceManager,
    Operation,
}

#[derive(Default)]
pub struct EventQueue {
    last_handle: AtomicU32,
    state: Mutex<State>,
    arrived: Notify,
    taken: Notify,
    aborted: Notify,
}

#[derive(Default)]
struct State {
    events: VecDeque<(Event, usize, BufferCharge)>,
    links: HashMap<Handle, (HandleTarget, QuotaPermit)>,
    resource_manager: Option<Handle>,
    abort: Option<FatalError>,
    closed: bool,
}

impl EventQueue {
    pub fn new_handle(&self) -> Result<Handle, FatalError> {
        let next = |last| Some(last + 1).filter(|next| *next < FIRST_FORK_HANDLE);
        let last = self.last_handle.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next);
        last.map(|last| Handle(last + 1))
            .map_err(|_| FatalError::Excess("used up its 2 billion handles".into()))
    }

    pub fn link(&self, link: HandleTarget, share: QuotaPermit) -> Result<Handle, FatalError> {
        let (handle, mut state) = (self.new_handle()?, self.state.lock());
        if let HandleTarget::ResourceManager = link {
            state.resource_manager = Some(handle);
        }
        if !state.closed {
            state.links.insert(handle, (link, share));
        }
        Ok(handle)
    }

    pub fn unlink(&self, handle: Handle) -> bool {
        self.state.lock().links.remove(&handle).is_some()
    }

    pub fn with_link<T>(&self, handle: Handle, act: impl FnOnce(&HandleTarget) -> T) -> Option<T> {
        self.state.lock().links.get(&handle).map(|(link, _)| act(link))
    }

    /// The channel that was last opened to the ResourceManager.
    pub fn resource_manager(&self) -> Option<Handle> {
        self.state.lock().resource_manager
    }

    pub fn post(&self, event: Event, bytes: usize, held: BufferCharge) {
        let mut state = self.state.lock();
        if !state.closed {
            state.events.push_back((event, bytes, held));
            drop(state);
            self.arrived.notify_one();
        }
    }

    pub async fn wait(&self, timeout: Option<Duration>) -> Vec<Event> {
        let some = async {
            loop {
                match self.take() {
                    events if events.is_empty() => self.arrived.notified().await,
                    events => return events,
                }
            }
        };
        match timeout {
            None => some.await,
            Some(Duration::ZERO) => self.take(),
            Some(timeout) => tokio::time::timeout(timeout, some).await.unwrap_or_default(),
        }
    }

    /// Takes a batch of events, and drops those whose handles the guest has closed meanwhile.
    fn take(&self) -> Vec<Event> {
        let (mut state, mut events, mut total) = (self.state.lock(), Vec::new(), 0);
        while total < BATCH
            && let Some((event, bytes, _)) = state.events.pop_front()
        {
            let wanted = match &event {
                Event::Message { channel, .. } => state.links.contains_key(channel),
                Event::Closed { channel: handle, .. } | Event::Done { operation: handle, .. } => {
                    state.links.remove(handle).is_some()
                }
                _ => true,
            };
            if wanted {
                total += bytes + size_of::<Event>();
                events.push(event);
            }
        }
        self.taken.notify_waiters();
        events
    }

    /// Waits until no message of this channel is queued.
    pub async fn until_taken(&self, channel: Handle) {
        let is_its = |event: &Event| matches!(event, Event::Message { channel: its, .. } if *its == channel);
        loop {
            let taken = self.taken.notified();
            if !self.state.lock().events.iter().any(|(event, ..)| is_its(event)) {
                return;
            }
            taken.await;
        }
    }

    /// Ends the instance because work done on its behalf, outside any of its calls, exceeded a limit.
    pub fn abort(&self, fatal: FatalError) {
        self.state.lock().abort.get_or_insert(fatal);
        self.aborted.notify_one();
    }

    pub async fn aborted(&self) -> FatalError {
        loop {
            self.aborted.notified().await;
            if let Some(fatal) = self.state.lock().abort.take() {
                return fatal;
            }
        }
    }

    /// Closes every channel, after its queued messages have been sent.
    pub fn close(&self) {
        let old = std::mem::replace(&mut *self.state.lock(), State { closed: true, ..State::default() });
        drop(old);
        self.taken.notify_waiters();
    }
}
