//! Keeps out identities whose certificate is good, but which have expired or been revoked.

use tokio::sync::watch;

use super::{Identity, Revocations};

/// Refuses identities that have expired or been revoked.
#[derive(Default)]
pub struct RevocationFilter(watch::Sender<Revocations>);

impl RevocationFilter {
    pub fn set(&self, revocations: Revocations) {
        self.0.send_replace(revocations);
    }

    /// Adds revocations, and returns whether any was new.
    pub fn add(&self, revocations: Revocations) -> bool {
        self.0.send_if_modified(|known| known.merge(revocations))
    }

    pub fn revocations(&self) -> Revocations {
        self.0.borrow().clone()
    }

    pub fn refusal(&self, who: &Identity) -> Option<String> {
        let remedy = "ask the administrator for a new cluster file";
        if self.0.borrow().0.get(&who.key()).is_some_and(|good| who.generation < *good) {
            return Some(format!("this cluster file of {who} has been revoked; {remedy}"));
        }
        let expired = who.time_left()?.is_zero();
        expired.then(|| format!("this cluster file of {who} expired at {}; {remedy}", who.expiry()))
    }

    /// Waits until `who` is revoked or expires, and returns the reason.
    pub(crate) async fn wait_for_refusal(&self, who: &Identity) -> String {
        let mut changes = self.0.subscribe();
        loop {
            if let Some(refusal) = self.refusal(who) {
                return refusal;
            }
            let _ =
                tokio::time::timeout(who.time_left().unwrap_or(std::time::Duration::MAX), changes.changed())
                    .await;
        }
    }
}
