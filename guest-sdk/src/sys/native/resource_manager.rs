//! A ResourceManager that grants whatever is asked, and nodes that start it.

use std::collections::HashMap;
use std::sync::Arc;

use nmhost_protocol::abi::{Event, Handle};
use nmhost_protocol::master::{
    Ask, Completion, FromNode, FromResourceManager, Grant, ToNode, ToResourceManager,
};
use nmhost_protocol::{Cause, Exit, Resources, wire};
use serde::Serialize;

use super::cluster::{Cluster, InstanceId, MASTER, State, container_of, node_of};

#[derive(Default)]
pub struct ResourceManager {
    channel: Option<Handle>,
    granted_by_ask: HashMap<u32, u64>,
    granted: u64,
    /// The grants that have not completed.
    held: HashMap<InstanceId, Resources>,
}

impl State {
    pub fn tell_resource_manager(&mut self, channel: Handle, message: &[u8]) {
        self.resource_manager.channel = Some(channel);
        match wire::decode(message) {
            Ok(ToResourceManager::Register) => self.reply(channel, &FromResourceManager::Registered),
            Ok(ToResourceManager::Ask(ask)) => self.grant(channel, ask),
            Ok(ToResourceManager::Release(containers)) => {
                for container in containers {
                    self.stop(
                        container.number,
                        Exit::new(Cause::Killed, "its ApplicationMaster released it"),
                    );
                }
            }
            Ok(ToResourceManager::Unregister(exit)) => self.stop(MASTER, exit),
            Ok(ToResourceManager::Progress(_) | ToResourceManager::Vacated(_)) | Err(_) => {}
        }
    }

    fn grant(&mut self, channel: Handle, ask: Ask) {
        let manager = &mut self.resource_manager;
        let granted = manager.granted_by_ask.entry(ask.id).or_default();
        let mut grants = Vec::new();
        while *granted < ask.total {
            *granted += 1;
            manager.granted += 1;
            let id = MASTER + manager.granted;
            manager.held.insert(id, ask.resources);
            grants.push(Grant {
                container: container_of(id),
                ask: ask.id,
                node: node_of(id),
                rack: "/default-rack".into(),
                resources: ask.resources,
            });
        }
        if !grants.is_empty() {
            self.reply(channel, &FromResourceManager::Granted(grants));
        }
    }

    pub fn complete(&mut self, id: InstanceId, exit: Exit) {
        if let (Some(_), Some(channel)) =
            (self.resource_manager.held.remove(&id), self.resource_manager.channel)
        {
            let completion = Completion { container: container_of(id), exit };
            self.reply(channel, &FromResourceManager::Completed(vec![completion]));
        }
    }

    fn reply(&mut self, channel: Handle, message: &impl Serialize) {
        self.post_on(channel, Event::Message { channel, message: wire::encode(message).into() });
    }
}

impl Cluster {
    pub fn tell_node(self: &Arc<Self>, state: &mut State, channel: Handle, message: &[u8]) {
        let Ok(ToNode::Start { container, .. }) = wire::decode(message) else { return };
        match state.resource_manager.held.get(&container.number) {
            Some(&resources) if !state.instances.contains_key(&container.number) => {
                self.launch(state, container.number, resources, self.entries.executor);
            }
            _ => {
                let reason = format!("{container} was not granted, or was started before");
                state.reply(channel, &FromNode::Refused { container, reason });
            }
        }
    }
}
