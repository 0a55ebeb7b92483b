//! Requests to the ResourceManager, their replies, and the messages of a node's session.

use std::collections::BTreeMap;
use std::sync::Arc;

use nmhost_protocol::events::{SnapshotSize, TaskMetrics};
use nmhost_protocol::master::{FromResourceManager, ToResourceManager};
use nmhost_protocol::{ApplicationId, AttemptId, ContainerId, Exit, NodeId, Resources};
use nmhost_scheduler::{
    ApplicationReport, ContainerReport, NodeRegistration, NodeReport, ResourceSeconds, Time,
};
use serde::{Deserialize, Serialize};

use super::{ApplicationSpec, ContentHash, LogChunk, NodeStatistics, Probe};
use crate::auth::{Revocations, Role};

/// The first frame of a stream to the ResourceManager.
#[derive(Debug, Serialize, Deserialize)]
pub enum RmRequest {
    /// For anyone. Replies with [`LeaderStatus`]. A standby closes the connection at any other request.
    Hello,
    /// For anyone. Replies with `bool`.
    HasNode(NodeId),
    /// For nodes. Replies with `bool`, whether the attempt has neither ended nor been given up.
    IsCurrent(nmhost_protocol::AttemptId),

    /// For users. Replies with the scheduler's `Headroom`. The queue and the label are as in a submission.
    Room { queue: String, label: Option<String> },
    /// For users. Replies with [`SubmitStep`]s, then for an attached application [`Update`]s. The submitter then sends
    /// [`FromSubmitter`]s. With `shares_folders`, the submitter's folders are probed as a node's are. Sending the same
    /// random `token` again starts no second application.
    Submit { spec: Box<ApplicationSpec>, shares_folders: bool, token: u64 },
    /// For the submitter, to reattach to a new leader. The stream continues as for `Submit`.
    Attend { application: ApplicationId, token: u64 },
    /// For the application's viewers. Replies with the foreground's output and every report, as [`Update`]s. With
    /// `holds`, the owner keeps the application alive as its submitter does.
    Wait { application: ApplicationId, holds: bool },
    /// For users. Replies with `Vec<ApplicationReport>`.
    Applications,
    /// For users. Replies with `Vec<NodeReport>`.
    Nodes,
    /// For users. Replies with [`NodeStatus`].
    NodeStatus(NodeId),
    /// For users. Replies with `Vec<QueueReport>`.
    Queues,
    /// For users. Replies with `QueueReport`.
    Queue(String),
    /// For the application's viewers. Replies with [`ApplicationStatus`].
    Status(ApplicationId),
    /// For the application's modifiers. Replies with `(ApplicationReport, bool)` once the application has stopped. The
    /// `bool` says whether this request ended it.
    Kill(ApplicationId),
    /// For the application's modifiers. Replies with `()` once the ended application, and its logs, are forgotten.
    Purge(ApplicationId),
    /// For users, who get their own unless they are the administrator. Replies with `Vec<UsageTotal>`.
    Usage { since: Time, until: Time, by: UsageGroup },
    /// For the application's modifiers. Replies with the `ApplicationReport`, as changed.
    Amend(ApplicationChange),
    /// For the application's modifiers. Replies with `bool`, whether the container was running.
    StopContainer(ContainerId),
    /// For the application's viewers. Replies with [`Progress`].
    Progress { application: ApplicationId, events_from: u64 },
    /// For the application's viewers. Replies with the log as [`Update`]s, which ends with a report.
    Logs { application: ApplicationId, follow: bool, foreground_only: bool },
    /// For the administrator. Replies with `(ClusterFile, RegisteredIdentity)`.
    Add(NewIdentity),
    /// For the administrator. Replies with `Vec<RegisteredIdentity>`.
    Members(Role),
    /// For the administrator. Replies with [`Revoked`].
    Revoke(Role, String),
    /// For the administrator. Replies with `Vec<QueueReport>`.
    RefreshQueues,
    /// For the administrator. Replies with `NodeReport`. `within` is in milliseconds.
    Drain { node: NodeId, within: Option<Time> },
    /// For the administrator. Replies with `bool`, whether the node was drained.
    Resume(NodeId),

    /// For nodes. Replies with [`JoinReply`], then [`NodeCommand`]s. The node sends its `NodeRecoveryState`, then
    /// [`NodeEvent`].
    Join {
        node: NodeId,
        offer: NodeRegistration,
        /// The revocations that the node knows, which a ResourceManager restored from a backup may lack.
        #[serde(default)]
        revocations: Revocations,
    },
    /// For nodes. Replies with `()`, then the file's bytes.
    Download { application: ApplicationId, hash: ContentHash },
    /// For nodes. Replies with `()`, then those bytes of the application's pack.
    DownloadPart { application: ApplicationId, offset: u64, bytes: u64 },
    /// Nodes send `Some((Destination, LogChunk))`s. Each `None` is answered with a `bool`: whether those
    /// before it are safe, and need not be sent again.
    Output { application: ApplicationId, node: NodeId, incarnation: u64 },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum UsageGroup {
    User,
    Queue,
    Tag,
}

/// What one user, queue or tag used in a period.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageTotal {
    /// Empty for the applications that have no tag.
    pub name: String,
    pub applications: u64,
    pub consumed: ResourceSeconds,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LeaderStatus {
    /// When this ResourceManager began to lead, or why it does not lead.
    pub term: Result<Time, String>,
    /// The addresses of all the cluster's ResourceManagers.
    pub addresses: Vec<String>,
    /// Whether it does not lead because its store is full or failing, which waiting is unlikely to cure.
    #[serde(default)]
    pub cannot_write: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum JoinReply {
    Taken,
    /// The node was declared lost. It must stop its containers, and join as a new incarnation.
    GivenUp,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromSubmitter {
    /// Answers [`Update::Checkpoint`].
    Received,
    End(Exit),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NewIdentity {
    pub role: Role,
    /// A node identity may have no name, and then gets a numbered one.
    pub name: Option<String>,
    pub groups: Option<Vec<String>>,
    /// How long the identity is valid, in milliseconds.
    pub lifetime: Option<Time>,
}

/// Who was revoked, and what ended with that.
#[derive(Debug, Serialize, Deserialize)]
pub struct Revoked {
    pub name: String,
    pub applications: Vec<ApplicationId>,
    pub nodes: Vec<NodeId>,
}

/// The ResourceManager's replies during a submission.
#[derive(Debug, Serialize, Deserialize)]
pub enum SubmitStep {
    /// The submitter answers with a `ProbeAnswer`.
    Probe(Probe),
    /// The submitter answers with the file's bytes.
    Upload(ContentHash),
    Accepted(ApplicationId),
    /// This application has the same key, and no other is started.
    Found(ApplicationId),
}

/// A message to a client that follows an application.
#[derive(Debug, Serialize, Deserialize)]
pub enum Update {
    Report(Box<ApplicationReport>),
    Output(LogChunk),
    /// Asks the submitter to confirm that it has received all earlier updates.
    Checkpoint,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum NodeCommand {
    OpenAttempt(AttemptContext),
    StartMaster {
        container: ContainerId,
        resources: Resources,
    },
    Grant {
        container: ContainerId,
        resources: Resources,
    },
    Stop {
        container: ContainerId,
        /// The user who asked for the stop, or `None` if no user did.
        by: Option<String>,
    },
    CloseAttempt(AttemptId),
    TellMaster(AttemptId, FromResourceManager),
    ForgetExits(Vec<ContainerId>),
    /// That node has left the cluster, so nothing should wait for it any longer.
    HangUp(NodeId),
    /// The full list of revocations. It is a session's first command, and is sent again at each change.
    Revocations(Revocations),
    /// Answers [`NodeEvent::CatchUp`], after every command that was decided before it.
    CaughtUp,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum NodeEvent {
    Heartbeat,
    Master(AttemptId, ToResourceManager),
    ContainerEnded(ContainerId, Exit),
    AttemptClosed(AttemptId),
    /// Why the node is unhealthy, or `None` once it is healthy again.
    Health(Option<String>),
    Delivered(Vec<(NodeId, ContainerId)>),
    CatchUp,
    Leaving,
}

/// What a host needs in order to run an attempt's guests.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttemptContext {
    pub attempt: AttemptId,
    pub user: String,
    pub spec: Arc<ApplicationSpec>,
    pub master_node: NodeId,
    /// Seeds the random bytes of the application's tasks.
    #[serde(with = "serde_bytes")]
    pub secret: [u8; 32],
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub report: NodeReport,
    pub statistics: NodeStatistics,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ApplicationStatus {
    pub report: ApplicationReport,
    pub containers: Vec<ContainerReport>,
    pub work: WorkSummary,
    pub submitted: Arc<SubmissionSummary>,
}

/// Changes to an application. They are made in this order, up to the first that is refused.
#[derive(Debug, Serialize, Deserialize)]
pub struct ApplicationChange {
    pub application: ApplicationId,
    pub queue: Option<String>,
    pub priority: Option<i32>,
    /// The application's remaining lifetime, in milliseconds from now.
    pub lifetime: Option<Time>,
}

/// An application's report and new events, for progress bars.
#[derive(Debug, Serialize, Deserialize)]
pub struct Progress {
    pub report: ApplicationReport,
    /// The next bytes of the event log, cut anywhere.
    pub events: serde_bytes::ByteBuf,
}

impl Progress {
    pub const MAX_EVENT_BYTES: usize = 256 << 10;
}

/// What an application was submitted with. Variables' values and other secrets are hidden, and long texts are cut.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SubmissionSummary {
    pub module: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub settings: BTreeMap<String, String>,
    pub folders: Vec<String>,
    /// Whether some arguments, variables or settings are left out.
    #[serde(default)]
    pub is_cut: bool,
}

/// What the event log says, in brief.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkSummary {
    pub executors: Vec<ExecutorSummary>,
    /// The latest jobs.
    pub jobs: Vec<JobSummary>,
    pub job_count: u64,
    pub stage_count: u64,
    pub totals: TaskMetrics,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ExecutorSummary {
    pub id: u32,
    pub container: ContainerId,
    pub node: NodeId,
    pub resources: Resources,
    pub tasks: u64,
    pub failed_tasks: u64,
    pub totals: TaskMetrics,
    pub removed: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSummary {
    pub id: u32,
    pub name: String,
    pub snapshot: SnapshotSize,
    pub started_micros: u64,
    pub ended_micros: Option<u64>,
    pub failure: Option<String>,
}
