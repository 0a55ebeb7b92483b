//! An attempt's right to publish, and to replace what is there.

use std::sync::Arc;
use std::time::Duration;

use nmhost_protocol::AttemptId;
use nmhost_protocol::abi::{ErrorKind, HostError};
use tokio_util::sync::CancellationToken;

use crate::messages::RmRequest;
use crate::net::Peers;

const RETRY: Duration = Duration::from_millis(200);
const LAST_QUESTION: Duration = Duration::from_secs(2);

pub struct Tenure {
    pub attempt: AttemptId,
    pub peers: Arc<Peers>,
    pub closed: CancellationToken,
}

/// What an output may replace.
#[derive(Clone, Copy, PartialEq)]
pub enum Replaces {
    Nothing,
    /// What this attempt has published, or an earlier one of its application.
    Own,
    Anything,
}

impl Tenure {
    /// Waits for the ResourceManager's word. That alone leaves a moment in which this node may be frozen, so
    /// each kind of storage also lets a later attempt undo what this one has prepared.
    pub async fn confirm(&self) -> Result<(), HostError> {
        let ask = async {
            loop {
                match self.ask().await {
                    Ok(true) => return,
                    // A master that was told would fail the action of a driver which is about to go to the next.
                    Ok(false) => std::future::pending().await,
                    Err(_) => tokio::time::sleep(RETRY).await,
                }
            }
        };
        self.closed.run_until_cancelled(ask).await.ok_or_else(|| self.stale())
    }

    /// Whether the attempt is known to have ended, and has not just lost this node.
    pub async fn has_ended(&self) -> bool {
        matches!(tokio::time::timeout(LAST_QUESTION, self.ask()).await, Ok(Ok(false)))
    }

    pub fn stale(&self) -> HostError {
        HostError::new(ErrorKind::Denied, format!("{} has been given up, and may not publish", self.attempt))
    }

    async fn ask(&self) -> anyhow::Result<bool> {
        self.peers.ask_resource_manager(&RmRequest::IsCurrent(self.attempt)).await
    }
}

/// Whether `attempt` is a later one of the same application.
pub fn supersedes(attempt: AttemptId, other: AttemptId) -> bool {
    attempt.application == other.application && attempt.number > other.number
}

/// Whether an output that is signed so is the attempt's [own](Replaces::Own).
pub fn owns(attempt: AttemptId, signature: &str) -> bool {
    signature.parse().is_ok_and(|signer| signer == attempt || supersedes(attempt, signer))
}
