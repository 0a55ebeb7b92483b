//! What waits for an instance's next `Wait`, and which of its handles may still have events.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use nmhost_protocol::abi::{Event, Handle};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use crate::failure::Fatal;
use crate::limits::{Held, Share};

/// Handles from here on belong to forks, so that none of a driver's means anything there.
pub const FIRST_FORK_HANDLE: u32 = 1 << 31;
/// One `Wait` takes events until it has this many bytes.
const BATCH: usize = 1 << 20;

pub type Outgoing = (Vec<u8>, Held);

/// What a handle with events to come leads to.
pub enum Link {
    Channel(mpsc::UnboundedSender<Outgoing>),
    ResourceManager,
    Operation,
}

#[derive(Default)]
pub struct Mailbox {
    last_handle: AtomicU32,
    state: Mutex<State>,
    arrived: Notify,
    doomed: Notify,
}

#[derive(Default)]
struct State {
    events: VecDeque<(Event, usize, Held)>,
    links: HashMap<Handle, (Link, Share)>,
    resource_manager: Option<Handle>,
    doom: Option<Fatal>,
    closed: bool,
}

impl Mailbox {
    pub fn new_handle(&self) -> Result<Handle, Fatal> {
        let next = |last| Some(last + 1).filter(|next| *next < FIRST_FORK_HANDLE);
        let last = self.last_handle.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next);
        last.map(|last| Handle(last + 1)).map_err(|_| Fatal::Excess("used up its 2 billion handles".into()))
    }

    pub fn link(&self, link: Link, share: Share) -> Result<Handle, Fatal> {
        let (handle, mut state) = (self.new_handle()?, self.state.lock());
        if let Link::ResourceManager = link {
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

    pub fn with_link<T>(&self, handle: Handle, act: impl FnOnce(&Link) -> T) -> Option<T> {
        self.state.lock().links.get(&handle).map(|(link, _)| act(link))
    }

    /// The channel that was last opened to the ResourceManager.
    pub fn resource_manager(&self) -> Option<Handle> {
        self.state.lock().resource_manager
    }

    pub fn post(&self, event: Event, bytes: usize, held: Held) {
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

    /// Events of handles that the guest has closed meanwhile are dropped here.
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
        events
    }

    /// Ends the instance for a limit that was passed on its behalf, outside any of its calls.
    pub fn doom(&self, fatal: Fatal) {
        self.state.lock().doom.get_or_insert(fatal);
        self.doomed.notify_one();
    }

    pub async fn doomed(&self) -> Fatal {
        loop {
            self.doomed.notified().await;
            if let Some(fatal) = self.state.lock().doom.take() {
                return fatal;
            }
        }
    }

    /// Closes every channel, once what was sent on it has gone.
    pub fn close(&self) {
        let old = std::mem::replace(&mut *self.state.lock(), State { closed: true, ..State::default() });
        drop(old);
    }
}
