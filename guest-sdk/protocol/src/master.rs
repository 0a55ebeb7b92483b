//! What an ApplicationMaster says to the ResourceManager and to nodes, one message to a
//! [`Call::Send`](crate::abi::Call::Send), and what they say back.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{ContainerId, Exit, NodeId, Resources};

/// Sent on a channel to [`Address::ResourceManager`](crate::abi::Address::ResourceManager).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToResourceManager {
    /// Comes first, and makes the application RUNNING. Others may follow without waiting.
    Register,
    /// Replaces the ask that has the same id.
    Ask(Ask),
    /// Gives containers back, and stops those that run. Each is then reported as completed.
    Release(Vec<ContainerId>),
    /// From 0 to 1.
    Progress(f32),
    /// Answers [`FromResourceManager::Draining`]: the attempt needs nothing of this node any more.
    Vacated(NodeId),
    /// Ends the application with this outcome. The cluster then stops all its containers, the
    /// master's too. It is also accepted before `Register`.
    Unregister(Exit),
}

/// A request for containers of one size, like YARN's `ResourceRequest`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    /// Chosen by the master, and repeated in each grant.
    pub id: u32,
    pub resources: Resources,
    /// How many containers this ask should have been granted in all, those already granted
    /// included. So a repeated message, or one that crosses a grant, asks for nothing twice.
    pub total: u64,
    #[serde(default)]
    pub locality: Locality,
}

/// Where containers should be. The ResourceManager tries the hosts, then their racks and the named
/// ones, then any node, and takes the first that has room now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(target_family = "wasm", non_exhaustive)]
#[deny(missing_docs)]
pub struct Locality {
    /// Node ids, or host names without a port.
    pub hosts: Vec<String>,
    /// As nodes were given them with `--rack`.
    pub racks: Vec<String>,
    /// Wait for the named hosts and racks, and take nothing else.
    pub strict: bool,
    /// Nodes to take only if no other has room.
    #[serde(default)]
    pub avoid: Vec<NodeId>,
}

impl Locality {
    /// The most hosts and racks that one ask may name, and the most nodes that it may avoid.
    pub const MAX_NAMES: usize = 64;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromResourceManager {
    Registered,
    Granted(Vec<Grant>),
    /// Every granted container completes once, whether or not it was started.
    Completed(Vec<Completion>),
    /// No node could ever hold the ask, or it exceeds a limit. The ResourceManager forgets it.
    Refused {
        ask: u32,
        reason: String,
    },
    /// These containers use borrowed capacity that others have a claim to. Those whose capacity is still needed after
    /// `within` milliseconds are stopped, and complete as preempted.
    Preempting {
        containers: Vec<ContainerId>,
        within: u64,
    },
    /// An operator wants the node empty. What still runs there after `within` milliseconds is stopped.
    Draining {
        node: NodeId,
        within: u64,
    },
    /// The node is no longer being drained.
    Resumed {
        node: NodeId,
    },
    /// The node has gone, and the attempt's blocks there with it.
    NodeLost {
        node: NodeId,
    },
}

/// Room on a node, which is held until its container completes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(target_family = "wasm", non_exhaustive)]
#[deny(missing_docs)]
pub struct Grant {
    /// Its name from now on.
    pub container: ContainerId,
    /// The id of its [`Ask`], which the SDK keeps to itself.
    #[doc(hidden)]
    pub ask: u32,
    /// Where it is.
    pub node: NodeId,
    /// That node's rack.
    #[serde(default)]
    pub rack: Arc<str>,
    /// The size that was asked for.
    pub resources: Resources,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Completion {
    pub container: ContainerId,
    pub exit: Exit,
}

/// Sent on a channel to [`Address::Node`](crate::abi::Address::Node).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToNode {
    /// Starts a granted container. However it ends, even in localization, the ResourceManager reports its completion.
    Start { container: ContainerId, launch: Launch },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromNode {
    /// The container was not granted to this master on this node, or was started before.
    Refused { container: ContainerId, reason: String },
}

/// What to run in a container. Its size comes from its grant, and its files, folders and basic
/// environment from its application. By default it is `main` of the master's own module.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(target_family = "wasm", non_exhaustive)]
#[deny(missing_docs)]
#[must_use]
pub struct Launch {
    /// The name of a file that was submitted with the application. `None` is the master's module.
    pub module: Option<String>,
    /// The exported function to call. `None` is the program's `main`.
    pub entry: Option<String>,
    /// Without the program's own name.
    pub args: Vec<String>,
    /// Variables beyond the application's.
    pub env: Vec<(String, String)>,
    /// Whether its stdout and stderr are the submitting command's too, in whole lines, and its stdin is that one's.
    pub foreground: bool,
    /// Starts each line of its output, before a tab.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    /// For `nmhost shell --transfer`.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transfer: Option<PackedFile>,
}

/// A part of the application's pack, which one container can read as a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PackedFile {
    pub path: String,
    pub offset: u64,
    pub bytes: u64,
}

#[deny(missing_docs)]
impl Launch {
    /// Runs this module, which was submitted with `--files`.
    pub fn module(self, name: impl Into<String>) -> Self {
        Self { module: Some(name.into()), ..self }
    }

    /// Calls this exported function in place of `main`.
    pub fn entry(self, name: impl Into<String>) -> Self {
        Self { entry: Some(name.into()), ..self }
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item: Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Adds a variable.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Sends its stdout and stderr to the submitting command too, and lets it read that one's stdin.
    pub fn foreground(self) -> Self {
        Self { foreground: true, ..self }
    }
}
