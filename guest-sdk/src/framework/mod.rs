//! Write an ApplicationMaster: a program that asks the cluster for containers and runs things in them.
//!
//! Its `main` calls [`ApplicationMaster::register`], handles [`Event`]s, and ends with
//! [`ApplicationMaster::unregister`]. Run it with `nmhost submit --framework AM.wasm`.

mod asks;
mod master;
#[cfg(test)]
mod tests;

use std::time::Duration;

use nmhost_protocol::abi::{self, HostError};
pub use nmhost_protocol::master::{Grant, Launch, Locality};
pub use nmhost_protocol::settings::{BadSetting, Settings};
pub use nmhost_protocol::{ApplicationId, AttemptId, BadId, Cause, ContainerId, Exit, NodeId, Resources};

pub use self::master::ApplicationMaster;

/// News from the cluster. Later releases may add events and fields, so a `match` needs `_` and `..`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// The container is yours, to [start](ApplicationMaster::start) or [release](ApplicationMaster::release).
    Granted(Grant),
    /// Comes once for every grant, whether it ran, could not start, was released or was lost.
    #[non_exhaustive]
    Completed {
        /// As in its grant.
        container: ContainerId,
        /// How it ended.
        exit: Exit,
    },
    /// The container's room is borrowed, and another application waits for it. Unless it ends or is released
    /// `within` that time, it may be stopped, and then completes with [`Cause::Preempted`].
    #[non_exhaustive]
    Preempting {
        /// As in its grant.
        container: ContainerId,
        /// From now.
        within: Duration,
    },
    /// The cluster will never grant what is still asked for of this size.
    #[non_exhaustive]
    Refused {
        /// The size.
        resources: Resources,
        /// The cause and the remedy, for the user.
        reason: String,
    },
    /// An operator wants the node empty. What still runs there after `within` is stopped. Move what you can,
    /// and then [vacate](ApplicationMaster::vacate) it.
    #[non_exhaustive]
    Draining {
        /// Which one.
        node: NodeId,
        /// From now.
        within: Duration,
    },
    /// The node is no longer being drained.
    #[non_exhaustive]
    Resumed {
        /// Which one.
        node: NodeId,
    },
    /// The node has gone, with all that the application kept there. Its containers complete too.
    #[non_exhaustive]
    NodeLost {
        /// Which one.
        node: NodeId,
    },
}

/// What a master within this crate waits for.
#[derive(Debug)]
pub(crate) enum Input {
    Cluster(Event),
    /// Whatever does not concern the channels to the ResourceManager and the nodes.
    Host(abi::Event),
}

/// The master cannot reach the cluster, or is not allowed to.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn host(error: HostError) -> Self {
        Self(error.message)
    }
}
