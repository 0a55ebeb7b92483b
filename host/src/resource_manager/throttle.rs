//! Makes one tenant's flood wait behind itself, or refuses it, so that others do not notice.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::access::Denied;
use crate::trust::{Identity, Role};

const REQUESTS_PER_SECOND: u32 = 500;
/// So many seconds' worth may come at once.
const BURST: f64 = 10.0;

/// Token buckets, by name.
#[derive(Default)]
pub struct Buckets(Mutex<HashMap<String, Bucket>>);

struct Bucket {
    spent: f64,
    last: Instant,
    turned_away: u64,
}

#[derive(Default)]
pub struct Throttle {
    requests: Buckets,
    submissions: Buckets,
    turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl Buckets {
    /// If there is a token, gives how many were turned away since the last one.
    pub fn take(&self, name: &str, per_second: u32) -> Option<u64> {
        let (mut buckets, now, rate) = (self.0.lock(), Instant::now(), f64::from(per_second));
        let bucket = buckets.entry(name.into()).or_insert(Bucket { spent: 0.0, last: now, turned_away: 0 });
        bucket.spent = f64::max(0.0, bucket.spent - rate * now.duration_since(bucket.last).as_secs_f64());
        bucket.last = now;
        if bucket.spent + 1.0 > BURST * rate {
            bucket.turned_away += 1;
            return None;
        }
        bucket.spent += 1.0;
        Some(std::mem::take(&mut bucket.turned_away))
    }
}

impl Throttle {
    pub fn count_request(&self, who: &Identity) -> Result<()> {
        ensure!(
            who.role != Role::User || self.requests.take(&who.name, REQUESTS_PER_SECOND).is_some(),
            Denied(format!("{who} makes more than {REQUESTS_PER_SECOND} requests a second; slow down"))
        );
        Ok(())
    }

    pub fn count_submission(&self, who: &Identity, per_second: u32) -> Result<()> {
        ensure!(
            who.role != Role::User || self.submissions.take(&who.name, per_second).is_some(),
            Denied(format!(
                "{who} submits faster than the {per_second} a second that submissions-per-second allows; try again shortly"
            ))
        );
        Ok(())
    }

    /// Each person has one costly question answered at a time, and everyone else has a turn before their next.
    pub async fn in_turn<T>(&self, who: &Identity, answer: impl Future<Output = T>) -> T {
        let turn = self.turns.lock().entry(who.name.clone()).or_default().clone();
        let _turn = turn.lock().await;
        tokio::task::yield_now().await;
        answer.await
    }
}
