use nmhost_protocol::{ByteBuf, ContainerId};
use serde::{Deserialize, Serialize};

/// A piece of what a container wrote. An application's log file is a run of these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputChunk {
    pub container: ContainerId,
    pub stream: LogStream,
    /// Whether it is the submitting command's own output too.
    pub foreground: bool,
    pub bytes: ByteBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogStream {
    Stdout,
    Stderr,
    /// The master's event log.
    Events,
    /// The node's word on what the container waits for.
    Notices,
}

/// A log keeps only the start and the end of long output, while a waiting submitter gets it all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Audience {
    Both,
    Submitter,
    Log,
}
