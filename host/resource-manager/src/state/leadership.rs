//! Whether this ResourceManager leads, and until when.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Context, Result};
use nmhost_scheduler::Time;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::staging::Staging;

/// Milliseconds since 1970 that never jump, whatever is done to the system's clock.
struct Clock(Time, Instant);

impl Clock {
    pub fn start() -> Self {
        Self(nmhost_rpc::auth::wall_clock(), Instant::now())
    }

    pub fn now(&self) -> Time {
        self.0 + self.1.elapsed().as_millis() as Time
    }
}

/// This ResourceManager's high-availability state.
#[derive(Clone)]
pub enum HaState {
    Starting,
    Standby,
    /// This ResourceManager cannot lead.
    CannotLead {
        reason: String,
        cannot_write: bool,
    },
    Leading(LeaderTerm),
}

/// One unbroken period in which this ResourceManager leads.
#[derive(Clone)]
pub struct LeaderTerm {
    pub started_at: Time,
    pub ended: CancellationToken,
    /// Cancelled once the previous term's nodes have returned, or have been declared lost.
    pub recovered: CancellationToken,
    /// Cancelled with `recovered`, or earlier once one node has reported the revocations that it knows.
    pub revocations_known: CancellationToken,
    pub staging: Arc<Staging>,
}

pub struct Leadership {
    pub ha_state: watch::Sender<HaState>,
    clock: Clock,
    /// Until this time of the clock, no other ResourceManager can lead.
    lease_until: AtomicU64,
}

impl Leadership {
    pub fn new() -> Self {
        Self {
            ha_state: watch::Sender::new(HaState::Starting),
            clock: Clock::start(),
            lease_until: AtomicU64::new(0),
        }
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub fn lease_until(&self) -> Time {
        self.lease_until.load(Ordering::Acquire)
    }

    pub fn set_lease(&self, until: Time) {
        self.lease_until.store(until, Ordering::Release);
    }

    /// Why this ResourceManager does not serve, if it does not.
    pub fn standby(&self) -> Option<String> {
        match &*self.ha_state.borrow() {
            HaState::Leading(_) if self.is_leader() => None,
            HaState::CannotLead { reason, .. } => Some(format!("it cannot lead: {reason}")),
            _ => Some("it is a standby".into()),
        }
    }

    /// Waits until this term has heard from the nodes, or has given up on them.
    pub async fn await_recovery(&self) -> Result<()> {
        self.term().context("this ResourceManager no longer leads")?.recovered.cancelled().await;
        Ok(())
    }

    pub fn term(&self) -> Option<LeaderTerm> {
        match &*self.ha_state.borrow() {
            HaState::Leading(term) if self.is_leader() => Some(term.clone()),
            _ => None,
        }
    }

    pub fn is_leader(&self) -> bool {
        self.clock.now() < self.lease_until()
    }
}
