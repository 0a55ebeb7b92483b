//! A model of a NodeManager, around the real ledger.

use std::collections::BTreeMap;

use nmhost_protocol::abi::{self, Handle};
use nmhost_protocol::master::FromNode;
use nmhost_protocol::units::GIB;
use nmhost_protocol::{AttemptId, Cause, ContainerId, Exit, NodeId, Resources, wire};
use nmhost_scheduler::{Action, Event, Ledger, NodeOffer};

use crate::guests::Guest;
use crate::network::Party;
use crate::sys;
use crate::workload::Content;
use crate::world::{Host, SECOND, World, trace};

pub struct Node {
    offer: NodeOffer,
    ledger: Ledger,
    pub session: Option<Handle>,
    pub stays: BTreeMap<AttemptId, Stay>,
    /// Every task fails here.
    pub is_bad: bool,
}

/// What the node keeps for an attempt.
pub struct Stay {
    pub master_node: usize,
    /// With whether each has been started.
    containers: BTreeMap<ContainerId, (Resources, bool)>,
    pub blocks: BTreeMap<u64, Content>,
}

pub fn id_of(index: usize) -> NodeId {
    NodeId::new(format!("node:{index}"))
}

pub fn index_of(id: &NodeId) -> usize {
    id.as_str()["node:".len()..].parse().expect("it is one of ours")
}

impl Node {
    pub fn new(index: usize, cores: u32) -> Self {
        let capacity = Resources { memory: 8 * GIB, cores };
        let offer =
            NodeOffer { rack: format!("/{}", index % 2), capacity, max_containers: 16, ..Default::default() };
        Self { offer, ledger: Ledger::default(), session: None, stays: BTreeMap::new(), is_bad: false }
    }
}

impl World {
    pub fn start_node(&mut self, index: usize) {
        self.process(Host::Node(index)).is_dead = false;
        self.start_afresh(index);
        self.beat(index);
    }

    pub fn crash_node(&mut self, index: usize) {
        self.kill(Host::Node(index));
        // If its machine is still there, that soon says that the process is not.
        if let Some(session) = self.nodes[index].session.filter(|_| self.random.bool()) {
            self.after(2 * SECOND, Host::Client, move |world| world.break_pipe(session));
        }
        self.start_afresh(index);
    }

    pub fn start_afresh(&mut self, index: usize) {
        trace!(self, "node {index} starts afresh");
        self.nodes[index].session = None;
        for attempt in Vec::from_iter(self.nodes[index].stays.keys().copied()) {
            self.close_attempt(index, attempt);
        }
        self.nodes[index].ledger = Ledger::default();
        self.nodes[index].offer.incarnation = self.random.u64(..);
    }

    fn beat(&mut self, index: usize) {
        let (host, node) = (Host::Node(index), &mut self.nodes[index]);
        if node.session.is_some() {
            let delivered = node.ledger.take_delivered();
            self.tell(index, Event::Delivered(delivered));
        } else if self.reaches(host, Host::ResourceManager) {
            let (session, node) = (sys::new_handle(), &mut self.nodes[index]);
            let (offer, ledger) = (node.offer.clone(), node.ledger.clone());
            node.session = Some(session);
            self.open_pipe(session, [host, Host::ResourceManager].map(|host| (host, Party::Session(index))));
            self.send(session, 1, move |world| world.greet_node(index, session, offer, ledger));
        }
        self.after(SECOND, host, move |world| world.beat(index));
    }

    pub fn lose_resource_manager(&mut self, index: usize, session: Handle) {
        self.nodes[index].session.take_if(|own| *own == session);
    }

    pub fn tell(&mut self, index: usize, event: Event) {
        let node = &mut self.nodes[index];
        node.ledger.note(&event);
        if let Some(session) = node.session {
            self.send_perhaps_twice(session, 1, move |world| world.hear_node(index, session, event));
        }
    }

    pub fn obey(&mut self, index: usize, action: Action) {
        self.nodes[index].ledger.obey(&action);
        match action {
            Action::OpenAttempt { attempt, master_node, .. } => {
                let stay = Stay {
                    master_node: index_of(&master_node),
                    containers: BTreeMap::new(),
                    blocks: BTreeMap::new(),
                };
                self.nodes[index].stays.entry(attempt).or_insert(stay);
            }
            Action::StartMaster { container, resources, .. } => {
                self.grant(index, container, resources);
                self.start_master(index, container, resources);
            }
            Action::Grant { container, resources, .. } => self.grant(index, container, resources),
            Action::Stop { container, .. } => {
                self.end_container(index, container, Exit::new(Cause::Killed, "stopped"))
            }
            Action::CloseAttempt { attempt, .. } => {
                self.close_attempt(index, attempt);
                self.tell(index, Event::AttemptClosed(id_of(index), attempt));
            }
            Action::TellMaster { attempt, message, .. } => self.tell_master(attempt, &message),
            _ => {}
        }
    }

    fn grant(&mut self, index: usize, container: ContainerId, resources: Resources) {
        assert!(self.witness.granted.insert(container), "{container} was given out twice");
        let Node { stays, offer, .. } = &mut self.nodes[index];
        stays
            .get_mut(&container.attempt)
            .expect("an attempt is opened first")
            .containers
            .insert(container, (resources, false));
        let used = stays
            .values()
            .flat_map(|stay| stay.containers.values())
            .fold(Resources::default(), |sum, it| sum + it.0);
        assert!(used.fits_in(offer.capacity), "node {index} holds {used}, which is more than it has");
    }

    /// A master's order, which may have outrun the grant.
    pub fn launch(&mut self, index: usize, container: ContainerId, channel: Handle) {
        let Node { stays, session, .. } = &mut self.nodes[index];
        let pipe = session.and_then(|session| self.network.pipes.get(&session));
        let has_caught_up = pipe.is_some_and(|pipe| pipe.is_empty());
        match stays.get_mut(&container.attempt).and_then(|stay| stay.containers.get_mut(&container)) {
            Some((resources, started @ false)) => {
                *started = true;
                let cores = resources.cores;
                self.start_executor(index, container, cores);
            }
            None if !has_caught_up => {
                let pause = self.millis(1..300);
                self.after(pause, Host::Node(index), move |world| world.launch(index, container, channel));
            }
            _ => {
                let message =
                    wire::encode(&FromNode::Refused { container, reason: "it is not granted".into() }).into();
                let refusal = abi::Event::Message { channel, message };
                self.send(channel, 0, move |world| world.post(Guest::Master(container.attempt), refusal));
            }
        }
    }

    pub fn end_container(&mut self, index: usize, container: ContainerId, exit: Exit) {
        let stay = self.nodes[index].stays.get_mut(&container.attempt);
        if stay.and_then(|stay| stay.containers.remove(&container)).is_some() {
            self.end_guests(container);
            self.tell(index, Event::ContainerEnded(container, exit));
        }
    }

    fn close_attempt(&mut self, index: usize, attempt: AttemptId) {
        let stay = self.nodes[index].stays.get(&attempt);
        for container in Vec::from_iter(stay.into_iter().flat_map(|stay| stay.containers.keys().copied())) {
            self.end_container(index, container, Exit::new(Cause::Killed, "its application ended"));
        }
        self.nodes[index].stays.remove(&attempt);
    }
}
