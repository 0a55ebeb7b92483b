use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::time::{Duration, Instant};

use nmhost_protocol::abi::{self, Address, Handle, Surroundings};
use nmhost_protocol::master::{Completion, FromNode, FromResourceManager, ToNode, ToResourceManager};
use nmhost_protocol::wire;

use super::asks::Asks;
use super::{
    AttemptId, Cause, ContainerId, Error, Event, Exit, Grant, Input, Launch, Locality, NodeId, Resources,
    Settings,
};
use crate::sys;

/// An application's link to the cluster.
///
/// Asks, releases and progress are gathered, and go out together when the master next has to wait.
pub struct ApplicationMaster {
    surroundings: Surroundings,
    pub(super) resource_manager: Handle,
    pub(super) nodes: BTreeMap<NodeId, Handle>,
    /// Each container that was started and has not completed, with the channel that took its start.
    started: BTreeMap<ContainerId, Handle>,
    /// Containers that were given back because their start failed, and why it did.
    failed: BTreeMap<ContainerId, Exit>,
    asks: Asks,
    releases: Vec<ContainerId>,
    vacated: Vec<NodeId>,
    progress: Option<f32>,
    inputs: VecDeque<Input>,
}

impl ApplicationMaster {
    /// Makes the application RUNNING. Only a module that was submitted with `--framework` may.
    pub fn register() -> Result<Self, Error> {
        crate::fork::report_panics();
        let resource_manager = sys::connect(Address::ResourceManager).map_err(|error| {
            Error(format!(
                "cannot register as an ApplicationMaster ({error}); run it with nmhost submit --framework"
            ))
        })?;
        let master = Self {
            surroundings: sys::describe().map_err(Error::host)?,
            resource_manager,
            nodes: BTreeMap::new(),
            started: BTreeMap::new(),
            failed: BTreeMap::new(),
            asks: Asks::default(),
            releases: Vec::new(),
            vacated: Vec::new(),
            progress: None,
            inputs: VecDeque::new(),
        };
        master.tell(ToResourceManager::Register)?;
        Ok(master)
    }

    /// What the application was submitted with, `--conf` included.
    pub fn settings(&self) -> &Settings {
        &self.surroundings.settings
    }

    /// The application, and which of its masters this is. A later one starts from the beginning.
    pub fn attempt(&self) -> AttemptId {
        self.surroundings.attempt
    }

    /// Where the master runs.
    pub fn node(&self) -> &NodeId {
        self.surroundings.node.as_ref().expect("a master runs on a node")
    }

    /// The size of the master's own container.
    pub fn resources(&self) -> Resources {
        self.surroundings.resources
    }

    /// Asks for `count` more containers of this size. They are granted as room comes free.
    pub fn ask(&mut self, resources: Resources, count: u64) {
        self.asks.change(resources, |wanted| wanted.saturating_add(count));
    }

    /// Says where containers of this size should be from now on, those that are already asked for included.
    pub fn prefer(&mut self, resources: Resources, locality: Locality) {
        self.asks.prefer(resources, locality);
    }

    pub(crate) fn ask_for_more_or_fewer(&mut self, resources: Resources, change: i64) {
        self.asks.change(resources, |wanted| wanted.saturating_add_signed(change));
    }

    /// Withdraws what is still asked for of this size. Grants that are on their way still arrive.
    pub fn withdraw(&mut self, resources: Resources) {
        self.asks.change(resources, |_| 0);
    }

    /// Runs something in a granted container. If that fails, [`Event::Completed`] says why.
    pub fn start(&mut self, grant: &Grant, launch: Launch) -> Result<(), Error> {
        let container = grant.container;
        if self.started.contains_key(&container) {
            return Err(Error(format!("{container} was started before; ask for another container")));
        }
        let channel = match self.nodes.get(&grant.node) {
            Some(channel) => *channel,
            None => {
                let channel = sys::connect(Address::Node(grant.node.clone())).map_err(Error::host)?;
                *self.nodes.entry(grant.node.clone()).or_insert(channel)
            }
        };
        self.started.insert(container, channel);
        sys::send(channel, &ToNode::Start { container, launch }).map_err(Error::host)
    }

    /// Gives a container back, and stops it if it runs.
    pub fn release(&mut self, container: ContainerId) {
        self.releases.push(container);
    }

    /// Says that the application needs nothing of a draining node any more.
    pub fn vacate(&mut self, node: NodeId) {
        self.vacated.push(node);
    }

    /// How much of the work is done, from 0 to 1.
    pub fn report_progress(&mut self, fraction: f32) {
        self.progress = Some(fraction);
    }

    /// Waits for news.
    pub fn next_event(&mut self) -> Result<Event, Error> {
        loop {
            if let Some(event) = self.next_event_within(Duration::MAX)? {
                return Ok(event);
            }
        }
    }

    /// Waits for news, and gives `None` if there is none in time.
    pub fn next_event_within(&mut self, timeout: Duration) -> Result<Option<Event>, Error> {
        let deadline = Instant::now().checked_add(timeout);
        loop {
            match self.next_input(deadline)? {
                Some(Input::Cluster(event)) => return Ok(Some(event)),
                // Nothing here would answer, so the peer is not kept waiting.
                Some(Input::Host(abi::Event::Accepted { channel, .. })) => sys::close(channel),
                Some(Input::Host(_)) => {}
                None => return Ok(None),
            }
        }
    }

    /// Ends the application with this outcome, which becomes the submitting command's. The cluster then
    /// stops every container, the master's too.
    pub fn unregister(mut self, exit: Exit) -> ! {
        let _ = std::io::stdout().flush();
        let code = exit.code;
        // To exit at once would race with the message, and could be taken for a crash.
        if self.tell_outcome(exit).is_ok() {
            while self.next_input(None).is_ok() {}
        }
        std::process::exit(code)
    }

    pub(crate) fn tell_outcome(&mut self, exit: Exit) -> Result<(), Error> {
        self.asks = Asks::default();
        self.flush().and_then(|()| self.tell(ToResourceManager::Unregister(exit)))
    }

    /// Gives the next thing that has happened, or `None` once the deadline has passed.
    pub(crate) fn next_input(&mut self, deadline: Option<Instant>) -> Result<Option<Input>, Error> {
        while self.inputs.is_empty() {
            self.flush()?;
            let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let events = sys::wait(timeout).map_err(Error::host)?;
            if events.is_empty() {
                break;
            }
            events.into_iter().try_for_each(|event| self.handle(event))?;
        }
        Ok(self.inputs.pop_front())
    }

    fn tell(&self, message: ToResourceManager) -> Result<(), Error> {
        sys::send(self.resource_manager, &message).map_err(Error::host)
    }

    fn flush(&mut self) -> Result<(), Error> {
        // Asks go first, or the room that a release frees could be granted to one that was withdrawn.
        while let Some(ask) = self.asks.poll_change() {
            self.tell(ToResourceManager::Ask(ask))?;
        }
        if !self.releases.is_empty() {
            let releases = std::mem::take(&mut self.releases);
            self.tell(ToResourceManager::Release(releases))?;
        }
        for node in std::mem::take(&mut self.vacated) {
            self.tell(ToResourceManager::Vacated(node))?;
        }
        self.progress.take().map_or(Ok(()), |fraction| self.tell(ToResourceManager::Progress(fraction)))
    }

    /// A message that does not decode is of a later release's kind, and is skipped.
    pub(super) fn handle(&mut self, event: abi::Event) -> Result<(), Error> {
        let leads_to_node = |channel| self.nodes.values().any(|known| *known == channel);
        match event {
            abi::Event::Message { channel, message } if channel == self.resource_manager => {
                if let Ok(message) = wire::decode(&message) {
                    self.handle_resource_manager(message);
                }
            }
            abi::Event::Closed { channel, error } if channel == self.resource_manager => {
                let why = error.unwrap_or_else(|| "it closed the channel".into());
                return Err(Error(format!("the ApplicationMaster lost the ResourceManager: {why}")));
            }
            abi::Event::Message { channel, message } if leads_to_node(channel) => {
                if let Ok(FromNode::Refused { container, reason }) = wire::decode(&message) {
                    self.give_up(container, Exit::new(Cause::Refused, reason));
                }
            }
            abi::Event::Closed { channel, error } if leads_to_node(channel) => {
                self.handle_node_closed(channel, error)
            }
            other => self.inputs.push_back(Input::Host(other)),
        }
        Ok(())
    }

    fn handle_resource_manager(&mut self, message: FromResourceManager) {
        match message {
            FromResourceManager::Registered => {}
            FromResourceManager::Granted(grants) => {
                for grant in grants {
                    self.asks.handle_grant(grant.ask);
                    self.inputs.push_back(Input::Cluster(Event::Granted(grant)));
                }
            }
            FromResourceManager::Completed(completions) => {
                for Completion { container, exit } in completions {
                    self.started.remove(&container);
                    let exit = self
                        .failed
                        .remove(&container)
                        .filter(|_| exit.cause == Cause::Killed)
                        .unwrap_or(exit);
                    self.inputs.push_back(Input::Cluster(Event::Completed { container, exit }));
                }
            }
            FromResourceManager::Preempting { containers, within } => {
                let within = Duration::from_millis(within);
                let warnings =
                    containers.into_iter().map(|container| Event::Preempting { container, within });
                self.inputs.extend(warnings.map(Input::Cluster));
            }
            FromResourceManager::Draining { node, within } => {
                let within = Duration::from_millis(within);
                self.inputs.push_back(Input::Cluster(Event::Draining { node, within }));
            }
            FromResourceManager::Resumed { node } => {
                self.inputs.push_back(Input::Cluster(Event::Resumed { node }))
            }
            FromResourceManager::NodeLost { node } => {
                // If it comes back, starts must not go down the channel to its earlier life.
                self.nodes.remove(&node).into_iter().for_each(sys::close);
                self.inputs.push_back(Input::Cluster(Event::NodeLost { node }));
            }
            FromResourceManager::Refused { ask, reason } => {
                if let Some(resources) = self.asks.handle_refusal(ask) {
                    self.inputs.push_back(Input::Cluster(Event::Refused { resources, reason }));
                }
            }
        }
    }

    /// Starts are not acknowledged, so a broken channel may have swallowed any of those it took.
    fn handle_node_closed(&mut self, channel: Handle, error: Option<String>) {
        let node = self.nodes.extract_if(.., |_, known| *known == channel).next();
        let (Some((node, _)), Some(error)) = (node, error) else { return };
        let exit = Exit::new(Cause::Lost, format!("the ApplicationMaster lost node {node}: {error}"));
        let doubtful =
            self.started.iter().filter(|(_, known)| **known == channel).map(|(container, _)| *container);
        for container in doubtful.collect::<Vec<_>>() {
            self.give_up(container, exit.clone());
        }
    }

    fn give_up(&mut self, container: ContainerId, exit: Exit) {
        if self.started.contains_key(&container) {
            self.failed.insert(container, exit);
            self.release(container);
        }
    }
}
