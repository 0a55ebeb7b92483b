//! Nodes join, leave and fall silent.

use nmhost_protocol::{Cause, Exit, NodeId};

use crate::application::is_master;
use crate::node::Node;
use crate::partition::Partition;
use crate::{Action, NODE_EXPIRY, NodeOffer, NodeState, Scheduler};

/// A node that has left is listed for this many milliseconds.
const NODE_MEMORY: u64 = 3_600_000;

impl Scheduler {
    pub(crate) fn node_joined(&mut self, id: NodeId, offer: NodeOffer) {
        // The same address again is a node that restarted, and has none of its old containers.
        self.node_left(&id, NodeState::Lost);
        let partition = self.partitions.iter().position(|it| it.label == offer.label).unwrap_or_else(|| {
            self.partitions.push(Partition::new(&offer.label, &self.policy));
            self.partitions.len() - 1
        });
        let rack = self.partitions[partition].rack_index(&offer.rack);
        let node = Node::new(id.clone(), offer, partition, rack, self.now);
        let forgotten =
            || self.departed.first().filter(|(time, _)| time + NODE_MEMORY <= self.now).map(|it| it.1);
        let index = self.node_indexes.get(&id).copied().or_else(forgotten).unwrap_or(self.nodes.len());
        self.partitions[partition].add(index, &node);
        if let Some(place) = self.nodes.get_mut(index) {
            let old = std::mem::replace(place, node);
            self.departed.remove(&(old.last_heard, index));
            self.node_indexes.remove(&old.id);
            self.applications.values_mut().for_each(|it| _ = it.last_node.take_if(|last| *last == index));
        } else {
            self.nodes.push(node);
        }
        self.node_indexes.insert(id, index);
        self.next_roll_call.get_or_insert(self.now + NODE_EXPIRY);
        self.rebuild_shares();
    }

    pub(crate) fn node_left(&mut self, id: &NodeId, state: NodeState) {
        let Some(index) = self.running_node(id) else { return };
        let node = &mut self.nodes[index];
        self.partitions[node.partition].remove(index, node);
        node.state = state;
        self.departed.insert((node.last_heard, index));
        let how = if state == NodeState::Shutdown { "was shut down" } else { "was lost" };
        let (holds, attempts) = (node.holds.clone(), node.attempts.clone());
        let containers = node.containers_in_order(|_| true);
        holds.into_iter().for_each(|hold| self.drop_hold(hold));
        for container in containers {
            let what =
                if is_master(container) { "the ApplicationMaster".into() } else { container.to_string() };
            self.container_ended(
                container,
                Exit::new(Cause::Lost, format!("node {id}, which ran {what}, {how}")),
            );
        }
        attempts.into_iter().for_each(|attempt| self.attempt_closed(id, attempt));
        self.rebuild_shares();
        // Limits have shrunk with the cluster.
        self.review_at(self.now);
    }

    pub(crate) fn running_node(&self, id: &NodeId) -> Option<usize> {
        self.node_indexes.get(id).copied().filter(|index| self.nodes[*index].is_running())
    }

    pub(crate) fn call_the_roll(&mut self) {
        let silent =
            self.nodes.iter().filter(|node| node.is_running() && node.last_heard + NODE_EXPIRY <= self.now);
        for node in Vec::from_iter(silent.map(|node| node.id.clone())) {
            self.actions.push_back(Action::Disconnect(node.clone()));
            self.node_left(&node, NodeState::Lost);
        }
        let running = self.nodes.iter().filter(|node| node.is_running());
        self.next_roll_call = running.map(|node| node.last_heard + NODE_EXPIRY).min();
    }
}
