//! What the scheduler tells of applications, containers and nodes, in YARN's words.

use std::fmt;

use nmhost_protocol::{ApplicationId, AttemptId, ContainerId, Exit, NodeId, Resources};
use serde::{Deserialize, Serialize};

use crate::Time;

macro_rules! states {
    ($(#[$doc:meta])* $name:ident: $($state:ident),*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "UPPERCASE")]
        pub enum $name {
            $($state),*
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&format!("{self:?}").to_uppercase())
            }
        }
    };
}

states! {
    /// `Finished` means that the program ran to its end, well or badly: see [`FinalStatus`].
    /// `Failed` means that the cluster gave up on it.
    ApplicationState: Accepted, Running, Finished, Failed, Killed
}
states!(FinalStatus: Undefined, Succeeded, Failed, Killed);
states!(AttemptState: Scheduled, Launched, Running, Finishing, Finished, Failed, Killed);
states!(ContainerState: Running, Complete);
states!(NodeState: Running, Lost, Shutdown);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApplicationReport {
    pub id: ApplicationId,
    pub name: String,
    pub kind: String,
    pub user: String,
    pub queue: String,
    pub state: ApplicationState,
    pub final_status: FinalStatus,
    /// From 0 to 1.
    pub progress: f32,
    pub submitted_at: Time,
    /// Set once nothing of the application runs any more, and all its output has arrived.
    pub finished_at: Option<Time>,
    pub attempt: AttemptId,
    pub attempt_state: AttemptState,
    pub master_node: Option<NodeId>,
    pub allocated: Resources,
    pub running_containers: usize,
    /// Why the application has no master, or its master no container.
    pub waiting: Option<String>,
    /// Set as soon as the outcome is decided.
    pub exit: Option<Exit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContainerReport {
    pub id: ContainerId,
    pub node: NodeId,
    pub resources: Resources,
    pub state: ContainerState,
    pub granted_at: Time,
    pub finished_at: Option<Time>,
    pub exit: Option<Exit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    pub id: NodeId,
    pub state: NodeState,
    pub rack: String,
    pub version: String,
    pub capacity: Resources,
    pub used: Resources,
    pub containers: usize,
    pub last_heard: Time,
}
