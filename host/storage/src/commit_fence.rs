//! Checks that an attempt is still current before it publishes output.

use std::sync::Arc;
use std::time::Duration;

use nmhost_protocol::AttemptId;
use nmhost_protocol::abi::{ErrorKind, HostError};
use nmhost_rpc::messages::RmRequest;
use nmhost_rpc::net::ConnectionPool;
use tokio_util::sync::CancellationToken;

const RETRY: Duration = Duration::from_millis(200);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Keeps a superseded attempt from publishing output.
pub struct CommitFence {
    pub attempt: AttemptId,
    pub connections: Arc<ConnectionPool>,
    pub closed: CancellationToken,
}

impl CommitFence {
    /// Waits until the ResourceManager confirms that the attempt is current. This node may still freeze right after
    /// that, so each kind of storage also lets a later attempt undo what this one has prepared.
    pub async fn confirm(&self) -> Result<(), HostError> {
        let ask = async {
            loop {
                match self.ask().await {
                    Ok(true) => return,
                    // Do not tell the master. It would fail the action of a driver that is about to move to the next
                    // master.
                    Ok(false) => std::future::pending().await,
                    Err(_) => tokio::time::sleep(RETRY).await,
                }
            }
        };
        self.closed.run_until_cancelled(ask).await.ok_or_else(|| self.stale())
    }

    /// Whether the attempt is known to have ended, as opposed to having only lost this node.
    pub async fn has_ended(&self) -> bool {
        matches!(tokio::time::timeout(CLOSE_TIMEOUT, self.ask()).await, Ok(Ok(false)))
    }

    fn stale(&self) -> HostError {
        HostError::new(ErrorKind::Denied, format!("{} has been given up, and may not publish", self.attempt))
    }

    async fn ask(&self) -> anyhow::Result<bool> {
        self.connections.ask_resource_manager(&RmRequest::IsCurrent(self.attempt)).await
    }
}

/// Sleeps between two looks at a table's lock, unless the attempt is closed first.
pub async fn sleep(closed: &CancellationToken, time: Duration) -> Result<(), HostError> {
    let slept = closed.run_until_cancelled(tokio::time::sleep(time)).await;
    slept.ok_or_else(|| {
        HostError::new(ErrorKind::Io, "the application ended while another job was writing its output")
    })
}
