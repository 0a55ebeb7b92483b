//! Aggregation, grouping and sorting of more than fits in a task's memory.

pub mod aggregate;
mod bytes;
pub mod group;
pub mod map_side;
pub mod sort;
mod table;

use nmhost_protocol::abi::{Block, BlockId};
use serde::{Deserialize, Serialize};

use crate::blocks::Reader;
use crate::{sys, task};

/// A block that lasts no longer than its task. It is known by number, which is the same in a rerun.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Spill(usize);

impl Spill {
    fn keep(Block { id: BlockId(node, number), bytes, .. }: Block) -> Self {
        task::with(|task| {
            // Sharing the name keeps its length from moving the next spill.
            let node = if node == task.properties.node { task.properties.node.clone() } else { node };
            task.spills.push(BlockId(node, number));
            task.metrics.spilled_bytes += bytes;
            Self(task.spills.len() - 1)
        })
    }

    fn read<T>(self, section: u32) -> Reader<T> {
        Reader::open(self.blocks(), section)
    }

    /// Frees it before the task ends.
    fn discard(self) {
        sys::drop_blocks(self.blocks()).unwrap_or_else(task::fail_on);
    }

    fn blocks(self) -> Vec<BlockId> {
        vec![task::with(|task| task.spills[self.0].clone())]
    }
}
