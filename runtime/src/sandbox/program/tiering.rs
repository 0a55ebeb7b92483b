//! Replaces a program's quick code with optimised code, once it has run for long enough to be worth that.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::AbortHandle;

use super::Program;
use crate::threads::TICK;

/// How much CPU time its instances use before the optimising compile starts. A shorter job would only be slowed by it.
const WARM_UP: Duration = Duration::from_secs(1);

/// Dropping it ends the compile.
pub(crate) struct Tiering {
    state: Arc<State>,
    task: AbortHandle,
}

#[derive(Default)]
struct State {
    ticks: AtomicU32,
    is_warm: Notify,
    optimized: OnceLock<Program>,
}

impl Tiering {
    /// If `optimize` gives nothing, the quick code stays.
    pub(super) fn start(optimize: impl Future<Output = Option<Program>> + Send + 'static) -> Self {
        let state = Arc::<State>::default();
        let own = state.clone();
        let task = tokio::spawn(async move {
            own.is_warm.notified().await;
            if let Some(program) = optimize.await {
                own.optimized.get_or_init(|| program);
            }
        });
        Self { state, task: task.abort_handle() }
    }

    /// Counts the ticks of the clock during which an instance ran.
    pub fn count(&self, ticks: u32) {
        let before = self.state.ticks.fetch_add(ticks, Relaxed);
        if TICK * before.saturating_add(ticks) >= WARM_UP {
            self.state.is_warm.notify_one();
        }
    }

    pub fn optimized(&self) -> Option<&Program> {
        self.state.optimized.get()
    }
}

impl Drop for Tiering {
    fn drop(&mut self) {
        self.task.abort();
    }
}
