//! What a ResourceManager is started with.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use nmhost_rpc::net::BindAddress;

use crate::services::QueueFile;
use crate::store::Etcd;
use crate::web_listener::WebConfig;

pub struct ResourceManagerConfig {
    pub binding: BindAddress,
    pub dir: PathBuf,
    /// `None` for a local master, which has no web server and stores nothing.
    pub web: Option<WebConfig>,
    pub queues: Option<QueueFile>,
    /// Whether folders with no access list are open to every user, and not only to the administrator.
    pub open_exports: bool,
    /// Where a copy of the revocations is kept. It is outside `dir`, so that it survives a restore.
    pub revocations_dir: Option<PathBuf>,
    pub standbys: Option<Standbys>,
    pub retention: Retention,
}

/// How long things are kept at most. Limits of number and size hold too.
#[derive(Clone, Copy, Default)]
pub struct Retention {
    /// An application's record and logs, from its end.
    pub logs: Option<Duration>,
    /// A submitted file that no application uses, from its last submission.
    pub staged_files: Option<Duration>,
}

impl ResourceManagerConfig {
    /// Returns the configuration of a local master, on a free loopback port.
    pub fn local(dir: PathBuf) -> Self {
        let binding = BindAddress { listen: (Ipv4Addr::LOCALHOST, 0).into(), advertise: None };
        Self {
            binding,
            dir,
            web: None,
            queues: None,
            open_exports: false,
            revocations_dir: None,
            standbys: None,
            retention: Retention::default(),
        }
    }
}

/// The etcd and the blob store that a leader and its standbys share.
pub struct Standbys {
    pub etcd: Etcd,
    /// A folder or an `s3://` prefix, for staged files and logs.
    pub store: Option<String>,
    pub store_endpoint: Option<nmhost_storage::S3Endpoint>,
}
