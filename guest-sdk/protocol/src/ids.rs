//! YARN's ids. They are YARN's text in JSON and on screens, and plain numbers on the wire.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// `application_1700000000000_0001`
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ApplicationId {
    /// When the ResourceManager started, in milliseconds since 1970.
    pub cluster: u64,
    /// Counts the applications since then, from 1.
    pub number: u32,
}

/// `appattempt_1700000000000_0001_000001`
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    /// What it is an attempt of.
    pub application: ApplicationId,
    /// Counts from 1.
    pub number: u32,
}

/// `container_1700000000000_0001_01_000001`. The first of an attempt holds its ApplicationMaster.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContainerId {
    /// Whose it is.
    pub attempt: AttemptId,
    /// How often the ResourceManager had restarted when it granted the container.
    pub epoch: u32,
    /// Counts the containers of the attempt, from 1.
    pub number: u64,
}

/// A NodeManager's `host:port`, which is also the address where others reach it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeId(Arc<str>);

/// Text that is not the id that it should be.
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not an id like {example}")]
pub struct BadId {
    text: String,
    example: &'static str,
}

impl ApplicationId {
    /// Its attempt of this number.
    pub fn attempt(self, number: u32) -> AttemptId {
        AttemptId { application: self, number }
    }

    fn to_numbers(self) -> (u64, u32) {
        (self.cluster, self.number)
    }

    fn from_numbers((cluster, number): (u64, u32)) -> Self {
        Self { cluster, number }
    }

    fn from_fields(fields: &[&str]) -> Option<Self> {
        let [cluster, number] = fields else { return None };
        Some(Self { cluster: cluster.parse().ok()?, number: number.parse().ok()? })
    }
}

impl AttemptId {
    fn to_numbers(self) -> (ApplicationId, u32) {
        (self.application, self.number)
    }

    fn from_numbers((application, number): (ApplicationId, u32)) -> Self {
        application.attempt(number)
    }

    fn from_fields(fields: &[&str]) -> Option<Self> {
        let (number, application) = fields.split_last()?;
        Some(ApplicationId::from_fields(application)?.attempt(number.parse().ok()?))
    }
}

impl ContainerId {
    fn to_numbers(self) -> (AttemptId, u32, u64) {
        (self.attempt, self.epoch, self.number)
    }

    fn from_numbers((attempt, epoch, number): (AttemptId, u32, u64)) -> Self {
        Self { attempt, epoch, number }
    }

    fn from_fields(fields: &[&str]) -> Option<Self> {
        let (epoch, fields) = match fields.first()?.strip_prefix('e') {
            Some(epoch) => (epoch.parse().ok()?, &fields[1..]),
            None => (0, fields),
        };
        let (number, attempt) = fields.split_last()?;
        Some(Self { attempt: AttemptId::from_fields(attempt)?, epoch, number: number.parse().ok()? })
    }
}

impl NodeId {
    /// The node at this `host:port`.
    pub fn new(address: impl Into<Arc<str>>) -> Self {
        Self(address.into())
    }

    /// Its `host:port`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Its address without the port.
    pub fn host(&self) -> &str {
        self.0.rsplit_once(':').map_or(&self.0, |(host, _)| host)
    }
}

impl fmt::Display for ApplicationId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "application_{}_{:04}", self.cluster, self.number)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ApplicationId { cluster, number } = self.application;
        write!(f, "appattempt_{cluster}_{number:04}_{:06}", self.number)
    }
}

impl fmt::Display for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("container_")?;
        if self.epoch > 0 {
            write!(f, "e{:02}_", self.epoch)?;
        }
        let ApplicationId { cluster, number } = self.attempt.application;
        write!(f, "{cluster}_{number:04}_{:02}_{:06}", self.attempt.number, self.number)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

macro_rules! text_or_numbers {
    ($id:ty, $prefix:literal, $example:literal) => {
        impl FromStr for $id {
            type Err = BadId;

            fn from_str(text: &str) -> Result<Self, BadId> {
                let fields = text.trim().strip_prefix($prefix);
                fields
                    .and_then(|fields| Self::from_fields(&fields.split('_').collect::<Vec<_>>()))
                    .ok_or_else(|| BadId { text: text.into(), example: concat!($prefix, $example) })
            }
        }

        impl fmt::Debug for $id {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl Serialize for $id {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() {
                    serializer.collect_str(self)
                } else {
                    self.to_numbers().serialize(serializer)
                }
            }
        }

        impl<'de> Deserialize<'de> for $id {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                if deserializer.is_human_readable() {
                    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
                } else {
                    Deserialize::deserialize(deserializer).map(Self::from_numbers)
                }
            }
        }
    };
}

text_or_numbers!(ApplicationId, "application_", "1700000000000_0001");
text_or_numbers!(AttemptId, "appattempt_", "1700000000000_0001_000001");
text_or_numbers!(ContainerId, "container_", "1700000000000_0001_01_000001");

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire;

    #[test]
    fn ids_read_and_print_as_yarn_does() {
        for text in ["container_17_0001_02_000003", "container_e01_17_12345_100_1234567"] {
            let id: ContainerId = text.parse().unwrap();
            assert_eq!(id.to_string(), text);
            assert_eq!(wire::decode::<ContainerId>(&wire::encode(&id)).unwrap(), id);
        }
        let attempt = "container_17_0001_02_000003".parse::<ContainerId>().unwrap().attempt;
        assert_eq!(attempt.to_string(), "appattempt_17_0001_000002");
        assert_eq!(attempt.application.to_string(), "application_17_0001");
    }

    #[test]
    fn a_wrong_id_is_shown_the_right_shape() {
        for text in ["", "application_1", "application_1_x", "application_1_2_3", "job_1_2"] {
            let error = text.parse::<ApplicationId>().unwrap_err().to_string();
            assert!(error.ends_with("like application_1700000000000_0001"), "{error}");
        }
    }
}
