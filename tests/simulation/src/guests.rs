//! Runs the real ApplicationMaster, and answers the calls of masters and drivers.

use std::time::Duration;

use nmhost_protocol::abi::{Address, Event, Handle, Sender, Surroundings};
use nmhost_protocol::master::{FromResourceManager, ToNode};
use nmhost_protocol::{AttemptId, ContainerId, Resources, wire};

use crate::driver::DriverId;
use crate::framework::ApplicationMaster;
use crate::master::{Config, Master};
use crate::messages::{FromExecutor, ToDriver, ToExecutor};
use crate::network::Party;
use crate::node::{id_of, index_of};
use crate::sys::{Call, Port};
use crate::world::{Host, World, trace};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guest {
    Master(AttemptId),
    Driver(DriverId),
    Executor(ContainerId),
}

pub struct MasterGuest {
    master: Master,
    port: Port,
    pub node: usize,
    started_at: Duration,
    alarm: Option<Duration>,
    resource_manager: Option<Handle>,
    has_unregistered: bool,
}

impl World {
    pub fn start_master(&mut self, node: usize, container: ContainerId, resources: Resources) {
        let (attempt, program) = (container.attempt, &self.programs[&container.attempt.application]);
        let (settings, in_client) = (program.settings(), program.in_client);
        let config = Config::read(&settings).expect("the settings are sound");
        let surroundings = Surroundings {
            attempt,
            container: Some(container),
            node: Some(id_of(node)),
            resources,
            settings,
        };
        let mut port = Port { surroundings: Some(surroundings), ..Port::default() };
        let master = port.enter(|| Master::new(ApplicationMaster::register().expect("it may"), &config));
        let guest = MasterGuest {
            master,
            port,
            node,
            started_at: self.now,
            alarm: None,
            resource_manager: None,
            has_unregistered: false,
        };
        self.masters.insert(attempt, guest);
        self.count(if attempt.number == 1 { "applications" } else { "further attempts" });
        self.run_master(attempt);
        if !in_client {
            self.start_driver(attempt, Host::Node(node));
        }
    }

    pub fn tell_master(&mut self, attempt: AttemptId, message: &FromResourceManager) {
        if let Some(channel) = self.masters.get(&attempt).and_then(|master| master.resource_manager) {
            self.post(
                Guest::Master(attempt),
                Event::Message { channel, message: wire::encode(message).into() },
            );
        }
    }

    pub fn post(&mut self, guest: Guest, event: Event) {
        match guest {
            Guest::Master(attempt) => {
                if let Some(guest) = self.masters.get_mut(&attempt) {
                    guest.port.events.push(event);
                    self.run_master(attempt);
                }
            }
            Guest::Driver(driver) => self.run_driver(driver, Some(event)),
            Guest::Executor(container) => self.run_executor(container, event),
        }
    }

    /// Does what [`Master`]'s own loop does, until that would wait.
    fn run_master(&mut self, attempt: AttemptId) {
        let Some(guest) = self.masters.get_mut(&attempt).filter(|guest| !guest.has_unregistered) else {
            return;
        };
        let (now, age) = (self.now, self.now - guest.started_at);
        let MasterGuest { master, port, has_unregistered, .. } = &mut *guest;
        port.enter(|| {
            for turn in 0.. {
                assert!(turn < 1000, "the master spins");
                let input =
                    master.cluster.next_input(None).expect("its channel to the ResourceManager lasts");
                if input.is_none() && master.deadline().is_none_or(|deadline| deadline > age) {
                    break;
                }
                if let Some(exit) = master.handle(age, input).expect("the master goes on") {
                    *has_unregistered = true;
                    return master.cluster.tell_outcome(exit).expect("it can be sent");
                }
            }
        });
        let (host, calls) = (Host::Node(guest.node), std::mem::take(&mut guest.port.calls));
        let deadline = guest.master.deadline().map(|deadline| guest.started_at + deadline);
        if let Some(time) = deadline.filter(|time| guest.alarm.is_none_or(|alarm| *time < alarm)) {
            guest.alarm = Some(time);
            self.after(time.saturating_sub(now), host, move |world| {
                if world
                    .masters
                    .get_mut(&attempt)
                    .and_then(|it| it.alarm.take_if(|alarm| *alarm == time))
                    .is_some()
                {
                    world.run_master(attempt);
                }
            });
        }
        calls.into_iter().for_each(|call| self.answer(Guest::Master(attempt), host, call));
    }

    pub fn answer(&mut self, guest: Guest, host: Host, call: Call) {
        match (call, guest) {
            (Call::Connect(channel, Address::ResourceManager), Guest::Master(attempt)) => {
                self.masters.entry(attempt).and_modify(|master| master.resource_manager = Some(channel));
            }
            (Call::Connect(channel, Address::Node(node)), _) => {
                self.open_pipe(
                    channel,
                    [(host, Party::Guest(guest)), (Host::Node(index_of(&node)), Party::Nobody)],
                );
            }
            (Call::Connect(channel, _), Guest::Driver(driver)) => self.connect_driver(driver, host, channel),
            (Call::Send(channel, message), Guest::Master(attempt))
                if self.masters[&attempt].resource_manager == Some(channel) =>
            {
                let message = wire::decode(&message).expect("it is well formed");
                self.tell(self.masters[&attempt].node, nmhost_scheduler::Event::Master(attempt, message));
            }
            (Call::Send(channel, message), _) => self.pass_on(guest, channel, message),
            (Call::Close(channel), _) => self.close_channel(guest, channel),
            (Call::DropBlocks(blocks), Guest::Master(attempt)) => self.drop_blocks(attempt, host, blocks),
            (Call::Begin(handle, operation), Guest::Master(attempt)) => {
                self.begin_operation(attempt, host, handle, operation)
            }
            _ => panic!("{guest:?} may not make that call"),
        }
    }

    pub fn connect_to_master(
        &mut self,
        guest: Guest,
        host: Host,
        channel: Handle,
        (attempt, node): (AttemptId, usize),
    ) {
        let from = if let Guest::Executor(container) = guest {
            Sender::Container(container)
        } else {
            Sender::Driver
        };
        self.open_pipe(channel, [(host, Party::Guest(guest)), (Host::Node(node), Party::Nobody)]);
        self.send(channel, 1, move |world| match world.network.pipes.get_mut(&channel) {
            Some(pipe) if world.masters.contains_key(&attempt) => {
                pipe.ends[1].party = Party::Guest(Guest::Master(attempt));
                world.post(Guest::Master(attempt), Event::Accepted { channel, from });
            }
            _ => world.break_pipe(channel),
        });
    }

    /// The end of a channel that is not this guest's.
    fn far_end(&self, guest: Guest, channel: Handle) -> Option<usize> {
        let ends = &self.network.pipes.get(&channel)?.ends;
        ends.iter().position(|end| end.party == Party::Guest(guest)).map(|own| 1 - own)
    }

    pub fn pass_on(&mut self, guest: Guest, channel: Handle, message: Vec<u8>) {
        let Some(to) = self.far_end(guest, channel) else { return };
        let deliver = move |world: &mut Self| {
            let end = &world.network.pipes[&channel].ends[to];
            match (end.party, end.host, guest, to) {
                (Party::Guest(peer), ..) => {
                    trace!(world, "{guest:?} to {peer:?}: {}", show(guest, peer, &message));
                    world.post(peer, Event::Message { channel, message: message.into() });
                }
                (_, Host::Node(node), Guest::Master(_), 1) => {
                    let ToNode::Start { container, .. } = wire::decode(&message).expect("it is well formed");
                    world.launch(node, container, channel);
                }
                _ => {}
            }
        };
        match guest {
            Guest::Executor(_) => self.send_perhaps_twice(channel, to, deliver),
            _ => self.send(channel, to, deliver),
        }
    }

    fn close_channel(&mut self, guest: Guest, channel: Handle) {
        let Some(to) = self.far_end(guest, channel) else { return };
        self.network.pipes.entry(channel).and_modify(|pipe| pipe.ends[1 - to].party = Party::Nobody);
        self.send(channel, to, move |world| {
            if let Some(Party::Guest(peer)) =
                world.network.pipes.remove(&channel).map(|pipe| pipe.ends[to].party)
            {
                world.post(peer, Event::Closed { channel, error: None });
            }
        });
    }

    pub fn end_guests(&mut self, container: ContainerId) {
        let attempt = container.attempt;
        let guests = if container.number == 1 {
            self.masters.remove(&attempt);
            self.drivers.remove(&attempt);
            vec![Guest::Master(attempt), Guest::Driver(attempt)]
        } else {
            self.executors.remove(&container);
            vec![Guest::Executor(container)]
        };
        guests.into_iter().for_each(|guest| self.close_channels(guest));
    }

    pub fn close_channels(&mut self, guest: Guest) {
        for channel in Vec::from_iter(self.network.pipes.keys().copied()) {
            self.close_channel(guest, channel);
        }
    }
}

fn show(from: Guest, to: Guest, message: &[u8]) -> String {
    match (from, to) {
        (Guest::Executor(_), _) => format!("{:?}", wire::decode::<FromExecutor>(message)),
        (Guest::Driver(_), _) => format!("{:?}", wire::decode::<crate::messages::FromDriver>(message)),
        (_, Guest::Driver(_)) => format!("{:?}", wire::decode::<ToDriver>(message)),
        _ => match wire::decode(message) {
            Ok(ToExecutor::Launch(tasks)) => {
                let orders = tasks
                    .iter()
                    .map(|task| (task.id, wire::decode::<crate::messages::TaskOrder>(&task.order)));
                format!("{:?}", Vec::from_iter(orders))
            }
            other => format!("{other:?}"),
        },
    }
}
