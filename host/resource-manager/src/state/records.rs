//! What is in the store, under which key. Values are MessagePack, as messages are.

use std::collections::HashMap;

use anyhow::{Context, Result};
use nmhost_common::files::check_version;
use nmhost_protocol::{ApplicationId, wire};
use nmhost_rpc::auth::RegisteredIdentity;
use nmhost_scheduler::{SavedState, StateChange};

use super::usage::{PastUsage, UsageRecord};
use super::{FinishedCounts, SignedOutSessions};
use crate::application::{ApplicationMetadata, SubmissionContext};
use crate::store::Write;

const VERSION: u32 = 1;

/// All that a new term loads from the store.
#[derive(Default)]
pub struct Records {
    pub scheduler: SavedState,
    pub metadata: HashMap<ApplicationId, ApplicationMetadata>,
    pub contexts: HashMap<ApplicationId, SubmissionContext>,
    /// How many bytes were sent for the log of each application that has finished.
    pub log_sizes: HashMap<ApplicationId, u64>,
    pub members: Vec<RegisteredIdentity>,
    /// Signed-out web sessions, by user.
    pub signed_out: HashMap<String, SignedOutSessions>,
    /// Counts, by final status, of the applications that are no longer remembered.
    pub forgotten: FinishedCounts,
    pub past_usage: PastUsage,
}

pub fn version() -> Write {
    ("version".into(), Some(wire::encode(&VERSION)))
}

pub fn of_scheduler(change: &StateChange) -> Write {
    let (key, is_there) = match change {
        StateChange::Term(_) => ("term".into(), true),
        StateChange::Application(id, record) => (id.to_string(), record.is_some()),
        StateChange::Node(id, incarnation) => (format!("node_{id}"), incarnation.is_some()),
        StateChange::Drain(id, drain) => (format!("drain_{id}"), drain.is_some()),
    };
    (format!("scheduler/{key}"), is_there.then(|| wire::encode(change)))
}

pub fn metadata(id: ApplicationId, encoded: Option<Vec<u8>>) -> Write {
    (format!("particulars/{id}"), encoded)
}

pub fn context(id: ApplicationId, encoded: Option<Vec<u8>>) -> Write {
    (format!("belongings/{id}"), encoded)
}

pub fn log_size(id: ApplicationId, bytes: Option<u64>) -> Write {
    (format!("log_sizes/{id}"), bytes.as_ref().map(wire::encode))
}

pub fn member(member: &RegisteredIdentity) -> Write {
    (format!("members/{}", member.role.key(&member.name)), Some(wire::encode(member)))
}

pub fn signed_out(principal: &str, encoded: Vec<u8>) -> Write {
    (format!("signed_out/{principal}"), Some(encoded))
}

pub fn forgotten(ended: FinishedCounts) -> Write {
    ("totals/forgotten".into(), Some(wire::encode(&ended)))
}

pub fn usage(key: &str, record: Option<&UsageRecord>) -> Write {
    (format!("usage/{key}"), record.map(wire::encode))
}

impl Records {
    pub fn read(stored: Vec<(String, Vec<u8>)>) -> Result<Self> {
        if let Some((_, value)) = stored.iter().find(|(key, _)| key == "version") {
            let found: u32 = wire::decode(value).context("the stored version is damaged")?;
            check_version(found, VERSION).context("cannot use the stored state")?;
        }
        let mut records = Self::default();
        for (key, value) in stored {
            records.enter(&key, &value).with_context(|| format!("the stored record {key:?} is damaged"))?;
        }
        Ok(records)
    }

    fn enter(&mut self, key: &str, value: &[u8]) -> Result<()> {
        match key.split_once('/') {
            Some(("scheduler", _)) => self.scheduler.apply(wire::decode(value)?),
            Some(("particulars", id)) => drop(self.metadata.insert(id.parse()?, wire::decode(value)?)),
            Some(("belongings", id)) => drop(self.contexts.insert(id.parse()?, wire::decode(value)?)),
            Some(("log_sizes", id)) => drop(self.log_sizes.insert(id.parse()?, wire::decode(value)?)),
            Some(("members", _)) => self.members.push(wire::decode(value)?),
            Some(("signed_out", principal)) => {
                drop(self.signed_out.insert(principal.into(), wire::decode(value)?))
            }
            Some(("totals", "forgotten")) => self.forgotten = wire::decode(value)?,
            Some(("usage", _)) => self.past_usage.insert(wire::decode(value)?),
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_or_damaged_store_is_refused() {
        let refusal =
            |key: &str, value| Records::read(vec![(key.into(), value)]).err().map(|it| format!("{it:#}"));
        assert_eq!(refusal("version", wire::encode(&VERSION)), None);
        assert!(refusal("version", wire::encode(&(VERSION + 1))).unwrap().contains("upgrade nmhost"));
        assert!(refusal("scheduler/term", vec![1]).unwrap().contains("\"scheduler/term\" is damaged"));
    }
}
