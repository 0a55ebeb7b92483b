//! Many blocks in a compact form. Every task that reads a shuffle handles a list of all its blocks, which must cost
//! far less than a [`BlockId`] for each.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::abi::BlockId;
use crate::{ByteBuf, NodeId};

/// The index of a block's node as a `u32`, and then its number as a `u64`, both little-endian.
type Entry = [u8; 12];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "(Vec<NodeId>, ByteBuf)")]
pub struct BlockList(Vec<NodeId>, ByteBuf);

fn decode(entry: &Entry) -> (usize, u64) {
    let [a, b, c, d, number @ ..] = *entry;
    (u32::from_le_bytes([a, b, c, d]) as usize, u64::from_le_bytes(number))
}

impl BlockList {
    pub fn len(&self) -> usize {
        self.1.len() / size_of::<Entry>()
    }

    pub fn is_empty(&self) -> bool {
        self.1.is_empty()
    }

    pub fn nodes(&self) -> &[NodeId] {
        &self.0
    }

    /// For some of the blocks, the index of each one's node in [`nodes`](Self::nodes), and its number.
    pub fn entries(&self, range: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
        self.1.as_chunks().0[range].iter().map(decode)
    }

    pub fn entry(&self, index: usize) -> (usize, u64) {
        decode(&self.1.as_chunks().0[index])
    }

    pub fn id(&self, index: usize) -> BlockId {
        let (node, number) = self.entry(index);
        BlockId(self.0[node].clone(), number)
    }

    pub fn ids(&self) -> impl Iterator<Item = BlockId> {
        (0..self.len()).map(|index| self.id(index))
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        let entries: &[Entry] = &self.1.as_chunks().0[range];
        Self(self.0.clone(), entries.as_flattened().to_vec().into())
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.1.len() + self.0.iter().map(|node| 32 + node.as_str().len()).sum::<usize>()
    }
}

impl<'a> FromIterator<&'a BlockId> for BlockList {
    fn from_iter<I: IntoIterator<Item = &'a BlockId>>(blocks: I) -> Self {
        let (mut list, mut indices) = (Self::default(), BTreeMap::new());
        for BlockId(node, number) in blocks {
            let index: u32 = *indices.entry(node).or_insert_with(|| {
                list.0.push(node.clone());
                list.0.len() as u32 - 1
            });
            list.1.extend_from_slice(&index.to_le_bytes());
            list.1.extend_from_slice(&number.to_le_bytes());
        }
        list
    }
}

impl From<&BlockId> for BlockList {
    fn from(block: &BlockId) -> Self {
        Self::from_iter([block])
    }
}

impl TryFrom<(Vec<NodeId>, ByteBuf)> for BlockList {
    type Error = &'static str;

    fn try_from((nodes, bytes): (Vec<NodeId>, ByteBuf)) -> Result<Self, Self::Error> {
        match bytes.as_chunks() {
            (entries, []) if entries.iter().all(|entry| decode(entry).0 < nodes.len()) => {
                Ok(Self(nodes, bytes))
            }
            _ => Err("a list of blocks is cut short, or names a node that it lacks"),
        }
    }
}

#[test]
fn a_list_keeps_its_order_and_a_malformed_one_is_refused() {
    use crate::wire::{decode, encode};

    let ids =
        [("b:1", u64::MAX), ("a:1", 0), ("b:1", 7)].map(|(node, number)| BlockId(NodeId::new(node), number));
    let list: BlockList = decode(&encode(&BlockList::from_iter(&ids))).unwrap();
    assert_eq!((Vec::from_iter(list.ids()), list.nodes().len()), (ids.to_vec(), 2));
    assert_eq!(Vec::from_iter(list.slice(1..3).ids()), ids[1..]);
    for malformed in [BlockList(list.0[..1].into(), list.1.clone()), BlockList(list.0, vec![0; 13].into())] {
        assert!(decode::<BlockList>(&encode(&malformed)).is_err());
    }
}
