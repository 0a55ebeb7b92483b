//! Indexes of sizes, so that no decision has to look at every node or every application.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use nmhost_protocol::Resources;

use crate::node::NodeIndex;

/// Nodes by the room that they have.
#[derive(Default)]
pub struct Rooms(BTreeSet<(u32, u64, Reverse<NodeIndex>)>);

/// Sizes, each as often as it was added.
#[derive(Default)]
pub struct Sizes(BTreeMap<(u32, u64), u32>);

impl Rooms {
    pub fn update(&mut self, node: NodeIndex, old: Option<Resources>, new: Option<Resources>) {
        let key = |room: Resources| (room.cores, room.memory, Reverse(node));
        if old != new {
            old.map(|room| self.0.remove(&key(room)));
            self.0.extend(new.map(key));
        }
    }

    /// The nodes with room for `size`, the emptiest first.
    pub fn fitting(&self, size: Resources) -> impl Iterator<Item = NodeIndex> {
        let mut rest = self.0.range(..);
        std::iter::from_fn(move || {
            loop {
                let &(cores, memory, Reverse(node)) = rest.next_back().filter(|room| room.0 >= size.cores)?;
                if memory >= size.memory {
                    return Some(node);
                }
                rest = self.0.range(..(cores, 0, Reverse(NodeIndex::MAX)));
            }
        })
    }

    pub fn has(&self, size: Resources) -> bool {
        self.fitting(size).next().is_some()
    }
}

impl Sizes {
    pub fn update(&mut self, old: Option<Resources>, new: Option<Resources>) {
        if old == new {
            return;
        }
        if let Some(key) = old.map(|size| (size.cores, size.memory)) {
            let count = self.0.get_mut(&key).expect("only what was added is removed");
            *count -= 1;
            if *count == 0 {
                self.0.remove(&key);
            }
        }
        if let Some(size) = new {
            *self.0.entry((size.cores, size.memory)).or_default() += 1;
        }
    }

    pub fn count(&self, size: Resources) -> u32 {
        self.0.get(&(size.cores, size.memory)).copied().unwrap_or(0)
    }

    /// Each size once.
    pub fn iter(&self) -> impl Iterator<Item = Resources> {
        self.0.keys().map(|&(cores, memory)| Resources { memory, cores })
    }

    /// The smallest for each number of cores. If none of these fits somewhere, none at all does.
    pub fn smallest(&self) -> impl Iterator<Item = Resources> {
        let from = |cores| self.0.range((cores, 0)..).next().map(|(key, _)| *key);
        std::iter::successors(from(0), move |(cores, _)| from(cores.checked_add(1)?))
            .map(|(cores, memory)| Resources { memory, cores })
    }
}
