//! Hosts of two releases work together, so each must still understand what an earlier one sent.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use nmhost_protocol::master::ToNode;
use nmhost_protocol::{ByteBuf, wire};
use nmhost_scheduler::{ApplicationReport, Ledger, NodeReport, QueueReport, Room};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::*;
use crate::trust::{ClusterFile, Member};

type Reply<T> = Result<T, String>;

const RELEASES: [&str; 1] = ["v1"];

/// Any MessagePack.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(untagged)]
enum Value {
    Nil,
    Flag(bool),
    Count(u64),
    Number(Bits),
    List(Vec<Value>),
    Map(BTreeMap<Value, Value>),
    TextOrBytes(ByteBuf),
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "f64")]
struct Bits(u64);

impl From<f64> for Bits {
    fn from(number: f64) -> Self {
        Self(number.to_bits())
    }
}

impl Value {
    /// Later releases may add fields.
    fn has_all_of(&self, old: &Self) -> bool {
        match (self, old) {
            (Self::Map(new), Self::Map(old)) => {
                old.iter().all(|(key, old)| new.get(key).is_some_and(|new| new.has_all_of(old)))
            }
            (Self::List(new), Self::List(old)) => {
                new.len() == old.len() && new.iter().zip(old).all(|(new, old)| new.has_all_of(old))
            }
            _ => self == old,
        }
    }
}

fn written_again<T: Serialize + DeserializeOwned>(old: &[u8]) -> Result<Vec<u8>, wire::Malformed> {
    Ok(wire::encode(&wire::decode::<T>(old)?))
}

#[test]
fn an_earlier_releases_messages_are_read_whole_and_written_alike() {
    for release in RELEASES {
        let path = format!("{}/../tests/fixtures/{release}/messages.txt", env!("CARGO_MANIFEST_DIR"));
        for line in std::fs::read_to_string(path).unwrap().lines() {
            let (kind, frame) = line.split_once(' ').unwrap();
            let old = BASE64_STANDARD.decode(frame).unwrap();
            macro_rules! as_one_of {
                ($($type:ty,)*) => {
                    match kind {
                        $(_ if kind == stringify!($type).replace(char::is_whitespace, "") => written_again::<$type>(&old),)*
                        _ => panic!("nothing reads a {kind}"),
                    }
                };
            }
            let new = as_one_of! {
                RmRequest, NodeRequest, NodeNews, FromSubmitter, Ledger, ToNode,
                Option<(Audience, OutputChunk)>, Reply<Hello>, Reply<Joined>, Reply<NodeCommand>,
                Reply<SubmitStep>, Reply<Update>, Reply<ApplicationStatus>, Reply<NodeStatus>,
                Reply<NodeStatistics>, Reply<NodeReport>, Reply<Room>, Reply<Revoked>, Reply<Progress>,
                Reply<Vec<ApplicationReport>>, Reply<Vec<QueueReport>>, Reply<Vec<Member>>,
                Reply<(ClusterFile, Member)>, Reply<(ApplicationReport, bool)>,
            };
            let new = new.unwrap_or_else(|error| panic!("{line}: {error}"));
            let [new, old] = [new, old].map(|bytes| wire::decode::<Value>(&bytes).unwrap());
            assert!(new.has_all_of(&old), "{line}");
        }
    }
}
