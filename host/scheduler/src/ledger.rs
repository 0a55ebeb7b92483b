//! A node's account of what it was told and what it has said, from which a new scheduler takes over.
//!
//! A master's node keeps the master's side of the account too, so masters never notice a restart.

use std::collections::{BTreeMap, BTreeSet};

use nmhost_protocol::master::{Ask, FromResourceManager, Locality, ToResourceManager};
use nmhost_protocol::{AttemptId, ContainerId, Exit, NodeId, Resources};
use serde::{Deserialize, Serialize};

use crate::application::is_master;
use crate::lifecycle::{MAX_ASKS, MAX_NAME};
use crate::{Action, Event};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub(crate) stays: BTreeMap<AttemptId, Stay>,
    /// Completions that masters here have heard, and that the containers' nodes still remember.
    #[serde(skip)]
    delivered: Vec<(NodeId, ContainerId)>,
}

/// An attempt that is open on the node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stay {
    /// One that has ended stays, with its exit, until its master has heard that.
    pub containers: BTreeMap<ContainerId, (Resources, Option<Exit>)>,
    pub master: Option<Box<MasterSide>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct MasterSide {
    pub has_registered: bool,
    pub knows_it_is_registered: bool,
    pub progress: f32,
    pub asks: BTreeMap<u32, Ask>,
    /// How many grants of each ask it has heard of.
    pub granted: BTreeMap<u32, u64>,
    /// The containers whose grant it has heard of, and whose completion it has not.
    pub containers: BTreeMap<ContainerId, Known>,
    pub draining: BTreeSet<NodeId>,
    pub outcome: Option<Exit>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Known {
    pub node: NodeId,
    pub released: bool,
}

impl Ledger {
    pub fn is_empty(&self) -> bool {
        self.stays.is_empty()
    }

    /// Enters an action that has reached the node.
    pub fn obey(&mut self, action: &Action) {
        match action {
            Action::OpenAttempt { attempt, .. } => self.open(*attempt),
            Action::StartMaster { container, resources, .. } | Action::Grant { container, resources, .. } => {
                self.grant(*container, *resources)
            }
            Action::TellMaster { attempt, message, .. } => self.tell_master(*attempt, message),
            Action::ForgetExits { containers, .. } => self.forget_exits(containers),
            _ => {}
        }
    }

    /// Enters an event of the node's, whether or not it will reach a scheduler.
    pub fn note(&mut self, event: &Event) {
        match event {
            Event::Master(attempt, message) => self.master_said(*attempt, message),
            Event::ContainerEnded(container, exit) => self.container_ended(*container, exit),
            Event::AttemptClosed(_, attempt) => self.close(*attempt),
            _ => {}
        }
    }

    /// For [`Event::Delivered`]. Nothing waits for it, so once a second is enough.
    pub fn take_delivered(&mut self) -> Vec<(NodeId, ContainerId)> {
        std::mem::take(&mut self.delivered)
    }

    pub fn open(&mut self, attempt: AttemptId) {
        self.stays.entry(attempt).or_default();
    }

    pub fn close(&mut self, attempt: AttemptId) {
        self.stays.remove(&attempt);
    }

    pub fn grant(&mut self, container: ContainerId, resources: Resources) {
        let Some(stay) = self.stays.get_mut(&container.attempt) else { return };
        stay.containers.insert(container, (resources, None));
        if is_master(container) {
            stay.master = Some(Box::default());
        }
    }

    pub fn container_ended(&mut self, container: ContainerId, exit: &Exit) {
        let stay = self.stays.get_mut(&container.attempt);
        if let Some((_, end)) = stay.and_then(|stay| stay.containers.get_mut(&container)) {
            end.get_or_insert_with(|| exit.clone());
        }
    }

    pub fn forget_exits(&mut self, containers: &[ContainerId]) {
        for container in containers {
            self.stays.get_mut(&container.attempt).map(|stay| stay.containers.remove(container));
        }
    }

    pub fn master_said(&mut self, attempt: AttemptId, message: &ToResourceManager) {
        let Some(master) = self.stays.get_mut(&attempt).and_then(|stay| stay.master.as_mut()) else { return };
        match message {
            ToResourceManager::Register => master.has_registered = true,
            // A scheduler refuses asks long before this limit.
            ToResourceManager::Ask(ask)
                if master.asks.len() < 2 * MAX_ASKS || master.asks.contains_key(&ask.id) =>
            {
                master.asks.insert(ask.id, bounded(ask));
            }
            ToResourceManager::Release(containers) => {
                for container in containers {
                    master.containers.entry(*container).and_modify(|known| known.released = true);
                }
            }
            ToResourceManager::Progress(part) => master.progress = *part,
            ToResourceManager::Unregister(exit) => _ = master.outcome.get_or_insert_with(|| exit.clone()),
            _ => {}
        }
    }

    pub fn tell_master(&mut self, attempt: AttemptId, message: &FromResourceManager) {
        let Some(master) = self.stays.get_mut(&attempt).and_then(|stay| stay.master.as_mut()) else { return };
        match message {
            FromResourceManager::Registered => master.knows_it_is_registered = true,
            FromResourceManager::Granted(grants) => {
                for grant in grants {
                    *master.granted.entry(grant.ask).or_default() += 1;
                    master
                        .containers
                        .insert(grant.container, Known { node: grant.node.clone(), released: false });
                }
            }
            FromResourceManager::Completed(completions) => {
                let heard = completions.iter().filter_map(|it| master.containers.remove_entry(&it.container));
                self.delivered.extend(heard.map(|(container, known)| (known.node, container)));
            }
            FromResourceManager::Refused { ask, .. } => _ = master.asks.remove(ask),
            FromResourceManager::Draining { node, .. } => _ = master.draining.insert(node.clone()),
            FromResourceManager::Resumed { node } => _ = master.draining.remove(node),
            _ => {}
        }
    }
}

/// An ask with too many names, or too long ones, keeps just enough of them to be refused.
fn bounded(ask: &Ask) -> Ask {
    let mut ask = ask.clone();
    for names in [&mut ask.locality.hosts, &mut ask.locality.racks] {
        let cut = |name: &String| name[..name.ceil_char_boundary(MAX_NAME + 1)].to_owned();
        *names = names.iter().take(Locality::MAX_NAMES + 1).map(cut).collect();
    }
    ask.locality.avoid.retain(|node| node.as_str().len() <= MAX_NAME);
    ask.locality.avoid.truncate(Locality::MAX_NAMES);
    ask.locality.avoid.shrink_to_fit();
    ask
}
