//! What an application's threads share: its instances, their mailboxes and their channels.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use nmhost_protocol::abi::{Address, Event, Handle, InstanceInfo, Sender};
use nmhost_protocol::settings::Settings;
use nmhost_protocol::units::GIB;
use nmhost_protocol::{ApplicationId, AttemptId, ByteBuf, Cause, ContainerId, Exit, NodeId, Resources};

use super::Entries;
use super::forks::Forks;
use super::guest::Guest;
use super::resource_manager::ResourceManager;
use super::storage::Storage;

/// An instance is known by its container's number.
pub type InstanceId = u64;
pub const DRIVER: InstanceId = 0;
pub const MASTER: InstanceId = 1;

const ATTEMPT: AttemptId = AttemptId { application: ApplicationId { cluster: 0, number: 1 }, number: 1 };
/// Enough for the longest chain of operators, unoptimised.
const STACK: usize = 64 << 20;

pub fn container_of(instance: InstanceId) -> ContainerId {
    ContainerId { attempt: ATTEMPT, epoch: 0, number: instance }
}

/// There are two nodes, so that some blocks are remote.
pub fn node_of(instance: InstanceId) -> NodeId {
    NodeId::new(format!("localhost:{}", 1 + instance % 2))
}

pub struct Cluster {
    pub entries: Entries,
    pub secret: RandomState,
    settings: Settings,
    state: Mutex<State>,
    pub fork_ended: Condvar,
}

#[derive(Default)]
pub struct State {
    /// The instances that have not been stopped.
    pub instances: BTreeMap<InstanceId, Instance>,
    channels: BTreeMap<Handle, Channel>,
    pub forks: Forks,
    pub resource_manager: ResourceManager,
    pub storage: Storage,
    pub event_log: Vec<u8>,
    threads: HashMap<thread::ThreadId, JoinHandle<()>>,
    last_handle: u32,
    driver_has_connected: bool,
}

pub struct Instance {
    pub resources: Resources,
    pub events: Vec<Event>,
    pub wake: Arc<Condvar>,
}

struct Channel {
    owner: InstanceId,
    peer: Peer,
}

#[derive(Clone, Copy)]
enum Peer {
    Guest(Handle),
    ResourceManager,
    Node,
}

impl Cluster {
    pub fn start(entries: Entries, settings: Settings) -> Arc<Self> {
        let (secret, state, fork_ended) = Default::default();
        let cluster = Arc::new(Self { entries, secret, settings, state, fork_ended });
        let resources = Resources { memory: GIB, cores: 1 };
        let mut state = cluster.lock();
        state.add_instance(DRIVER, resources);
        cluster.launch(&mut state, MASTER, resources, entries.master);
        drop(state);
        cluster
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn launch(
        self: &Arc<Self>,
        state: &mut State,
        instance: InstanceId,
        resources: Resources,
        entry: fn(),
    ) {
        state.add_instance(instance, resources);
        self.spawn(state, container_of(instance).to_string(), move |cluster| {
            let exit = Guest::run(cluster, instance, None, entry).err();
            cluster.lock().stop(instance, exit.unwrap_or(Exit::with_code(0)));
        });
    }

    pub fn spawn(
        self: &Arc<Self>,
        state: &mut State,
        name: String,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) {
        let cluster = self.clone();
        let thread = thread::Builder::new().name(name).stack_size(STACK).spawn(move || {
            work(&cluster);
            cluster.lock().threads.remove(&thread::current().id());
        });
        let thread = thread.expect("the system should allow another thread");
        state.threads.insert(thread.thread().id(), thread);
    }

    pub fn shut_down(&self) {
        let mut state = self.lock();
        let exit = Exit::new(Cause::Killed, "the application ended");
        state.stop(MASTER, exit.clone());
        state.stop(DRIVER, exit);
        let threads = std::mem::take(&mut state.threads);
        drop(state);
        for thread in threads.into_values() {
            // A guest's panic was caught, and a panic of the host's has been printed.
            let _ = thread.join();
        }
        self.lock().storage = Storage::default();
        let _ = std::fs::remove_dir_all(self.scratch_root());
    }

    pub fn scratch_root(&self) -> PathBuf {
        std::env::temp_dir().join(format!("nmhost-{:016x}", self.secret.hash_one("scratch")))
    }

    pub fn describe(&self, state: &State, instance: InstanceId) -> InstanceInfo {
        InstanceInfo {
            attempt: ATTEMPT,
            container: (instance != DRIVER).then(|| container_of(instance)),
            node: (instance != DRIVER).then(|| node_of(instance)),
            resources: state.instances[&instance].resources,
            settings: if instance <= MASTER { self.settings.clone() } else { Settings::default() },
        }
    }

    pub fn send(self: &Arc<Self>, state: &mut State, channel: Handle, message: ByteBuf) {
        match state.channels.get(&channel).map(|channel| channel.peer) {
            Some(Peer::Guest(channel)) => state.post_on(channel, Event::Message { channel, message }),
            Some(Peer::ResourceManager) => state.tell_resource_manager(channel, &message),
            Some(Peer::Node) => self.tell_node(state, channel, &message),
            None => {}
        }
    }
}

impl State {
    fn add_instance(&mut self, id: InstanceId, resources: Resources) {
        self.instances.insert(id, Instance { resources, events: Vec::new(), wake: Arc::default() });
    }

    pub fn new_handle(&mut self) -> Handle {
        self.last_handle += 1;
        Handle(self.last_handle)
    }

    pub fn post(&mut self, to: InstanceId, event: Event) {
        if let Some(instance) = self.instances.get_mut(&to) {
            instance.events.push(event);
            instance.wake.notify_all();
        }
    }

    /// Posts to whoever holds `channel`.
    pub fn post_on(&mut self, channel: Handle, event: Event) {
        if let Some(channel) = self.channels.get(&channel) {
            self.post(channel.owner, event);
        }
    }

    /// The driver's first channel is always made, so that its closing tells the driver that the master has ended.
    pub fn master_has_left_driver(&mut self) -> bool {
        std::mem::replace(&mut self.driver_has_connected, true) && !self.instances.contains_key(&MASTER)
    }

    pub fn connect(&mut self, owner: InstanceId, address: Address) -> Handle {
        let near = self.new_handle();
        let target = match address {
            Address::Master => Ok(MASTER),
            Address::Container { container, .. } => Ok(container.number),
            Address::ResourceManager => Err(Peer::ResourceManager),
            Address::Node(_) => Err(Peer::Node),
            Address::Submitter => {
                let error = Some("a native job has no command to talk to".into());
                self.post(owner, Event::Closed { channel: near, error });
                return near;
            }
        };
        let peer = match target {
            Ok(target) if self.instances.contains_key(&target) => {
                let far = self.new_handle();
                self.channels.insert(far, Channel { owner: target, peer: Peer::Guest(near) });
                let from =
                    if owner == DRIVER { Sender::Driver } else { Sender::Container(container_of(owner)) };
                self.post(target, Event::Accepted { channel: far, from });
                Peer::Guest(far)
            }
            Ok(target) => {
                let error = Some(format!("{} is not running", container_of(target)));
                self.post(owner, Event::Closed { channel: near, error });
                return near;
            }
            Err(service) => service,
        };
        self.channels.insert(near, Channel { owner, peer });
        near
    }

    pub fn close_channel(&mut self, owner: InstanceId, near: Handle, error: Option<String>) {
        if let Some(instance) = self.instances.get_mut(&owner) {
            instance.events.retain(|event| {
                !matches!(event, Event::Message { channel, .. } | Event::Closed { channel, .. } if *channel == near)
            });
        }
        if let Some(Channel { peer: Peer::Guest(far), .. }) = self.channels.remove(&near) {
            self.post_on(far, Event::Closed { channel: far, error });
            self.channels.remove(&far);
        }
    }

    /// Both ends see the channel close, and messages in flight are lost.
    #[cfg(test)]
    pub fn break_channels_of(&mut self, owner: InstanceId) {
        let held = self.channels.iter().filter(|(_, channel)| channel.owner == owner);
        for channel in Vec::from_iter(held.map(|(handle, _)| *handle)) {
            self.close_channel(owner, channel, Some("it broke".into()));
            self.post(owner, Event::Closed { channel, error: Some("it broke".into()) });
        }
    }

    /// Ends an instance or a grant. The master takes every container with it.
    pub fn stop(&mut self, id: InstanceId, exit: Exit) {
        if let Some(instance) = self.instances.remove(&id) {
            instance.wake.notify_all();
            self.forks.cancel_all_of(id);
            let held = self.channels.iter().filter(|(_, channel)| channel.owner == id);
            for channel in held.map(|(handle, _)| *handle).collect::<Vec<_>>() {
                self.close_channel(id, channel, (!exit.is_success()).then(|| exit.to_string()));
            }
        }
        if id == MASTER {
            while let Some((&container, _)) = self.instances.range(MASTER..).next() {
                self.stop(container, Exit::new(Cause::Killed, "the application ended"));
            }
        }
        self.complete(id, exit);
    }
}
