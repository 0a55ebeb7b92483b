//! Streams, as QUIC gives them: each is in order, may be late, and loses all that is in it when it breaks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use nmhost_protocol::abi::{Event, Handle};

use crate::guests::Guest;
use crate::world::{Happening, Host, SECOND, World, trace};

pub const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Network {
    pub pipes: BTreeMap<Handle, Pipe>,
    /// Each with the lesser host first.
    pub cuts: BTreeSet<(Host, Host)>,
    /// Whether some messages are seconds late, and some come twice.
    pub is_erratic: bool,
}

pub struct Pipe {
    pub ends: [End; 2],
    heard_at: Duration,
}

pub struct End {
    pub host: Host,
    life: u64,
    pub party: Party,
    /// On its way to this end.
    queue: VecDeque<Happening>,
    is_due: bool,
}

/// Who is told when a pipe breaks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Party {
    Guest(Guest),
    /// Either end of that node's session with the ResourceManager.
    Session(usize),
    Nobody,
}

impl Pipe {
    pub fn is_empty(&self) -> bool {
        self.ends.iter().all(|end| end.queue.is_empty())
    }
}

impl World {
    pub fn reaches(&self, one: Host, other: Host) -> bool {
        let runs = |host| !self.processes[&host].is_dead && self.processes[&host].backlog.is_none();
        runs(one) && runs(other) && !self.network.cuts.contains(&(one.min(other), one.max(other)))
    }

    /// End 0 is the one that opens it.
    pub fn open_pipe(&mut self, id: Handle, ends: [(Host, Party); 2]) {
        let end = |(host, party)| End {
            host,
            life: self.processes[&host].life,
            party,
            queue: VecDeque::new(),
            is_due: false,
        };
        self.network.pipes.insert(id, Pipe { ends: ends.map(end), heard_at: self.now });
    }

    fn carries(&self, Pipe { ends: [one, other], .. }: &Pipe) -> bool {
        [one, other].iter().all(|end| self.processes[&end.host].life == end.life)
            && self.reaches(one.host, other.host)
    }

    pub fn send(&mut self, id: Handle, to: usize, message: impl FnOnce(&mut Self) + 'static) {
        if let Some(pipe) = self.network.pipes.get_mut(&id) {
            pipe.ends[to].queue.push_back(Box::new(message));
            self.plan_delivery(id, to);
        }
    }

    /// For a message that its receiver must be able to take twice.
    pub fn send_perhaps_twice(
        &mut self,
        id: Handle,
        to: usize,
        message: impl FnOnce(&mut Self) + Clone + 'static,
    ) {
        if self.network.is_erratic && self.one_in(10) {
            self.count("messages repeated");
            self.send(id, to, message.clone());
        }
        self.send(id, to, message);
    }

    fn plan_delivery(&mut self, id: Handle, to: usize) {
        let end = self.network.pipes.get_mut(&id).map(|pipe| &mut pipe.ends[to]);
        let Some(end) = end.filter(|end| !end.is_due && !end.queue.is_empty()) else { return };
        end.is_due = true;
        let is_late = self.network.is_erratic && self.one_in(40);
        let delay =
            if is_late { self.millis(50..1500) } else { Duration::from_micros(self.random.u64(50..3000)) };
        if is_late {
            self.count("messages late");
        }
        self.after(delay, Host::Client, move |world| world.deliver(id, to));
    }

    fn deliver(&mut self, id: Handle, to: usize) {
        match self.network.pipes.get(&id).map(|pipe| self.carries(pipe)) {
            None => {}
            Some(false) => self.after(SECOND / 2, Host::Client, move |world| world.deliver(id, to)),
            Some(true) => {
                let end = &mut self.network.pipes.get_mut(&id).expect("it is there").ends[to];
                end.is_due = false;
                end.queue.pop_front().into_iter().for_each(|message| message(self));
                self.plan_delivery(id, to);
            }
        }
    }

    pub fn break_silent_pipes(&mut self) {
        for id in Vec::from_iter(self.network.pipes.keys().copied()) {
            let carries = self.carries(&self.network.pipes[&id]);
            match self.network.pipes.get_mut(&id).expect("it is there") {
                pipe if carries => pipe.heard_at = self.now,
                pipe if pipe.heard_at + IDLE_TIMEOUT <= self.now => self.break_pipe(id),
                _ => {}
            }
        }
    }

    /// Each end finds out in its own time.
    pub fn break_pipe(&mut self, id: Handle) {
        let Some(Pipe { ends, .. }) = self.network.pipes.remove(&id) else { return };
        trace!(self, "the stream between {:?} and {:?} breaks", ends[0].party, ends[1].party);
        for End { host, life, party, queue, .. } in ends {
            queue.iter().for_each(|_| self.count("messages lost"));
            if self.processes[&host].life != life {
                continue;
            }
            let delay = self.millis(0..500);
            self.after(delay, host, move |world| match (party, host) {
                (Party::Guest(guest), _) => {
                    world.post(guest, Event::Closed { channel: id, error: Some("timed out".into()) })
                }
                (Party::Session(node), Host::ResourceManager) => world.lose_node(node, id),
                (Party::Session(node), _) => world.lose_resource_manager(node, id),
                (Party::Nobody, _) => {}
            });
        }
    }

    /// Waits on `from` until it reaches `to`, and says whether that was in time.
    pub fn reach(
        &mut self,
        from: Host,
        to: Host,
        patience: Duration,
        then: impl FnOnce(&mut Self, bool) + 'static,
    ) {
        match patience.checked_sub(SECOND) {
            Some(left) if !self.reaches(from, to) => {
                self.after(SECOND, from, move |world| world.reach(from, to, left, then))
            }
            _ => {
                let reaches = self.reaches(from, to);
                then(self, reaches)
            }
        }
    }
}
