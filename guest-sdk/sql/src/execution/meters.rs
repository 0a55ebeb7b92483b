//! The rows and the nanoseconds of a task's operators.
//!
//! DataFusion counts them in a `usize`, whose 32 bits hold only four seconds. So they are read before they wrap twice.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::Plan;
use super::task::Counts;

const INTERVAL: Duration = Duration::from_millis(250);

pub struct Meters {
    plan: Plan,
    latest: Mutex<(Instant, Counts)>,
}

impl Meters {
    pub fn new(plan: Plan) -> Self {
        Self { plan, latest: Mutex::new((Instant::now(), Counts::new())) }
    }

    pub fn read_if_due(&self) {
        if self.latest.lock().unwrap_or_else(PoisonError::into_inner).0.elapsed() > INTERVAL {
            self.totals();
        }
    }

    pub fn totals(&self) -> Counts {
        let (mut latest, mut now) = (self.latest.lock().unwrap_or_else(PoisonError::into_inner), Vec::new());
        read(&self.plan, &mut now);
        latest.0 = Instant::now();
        latest.1.resize(now.len(), 0);
        for (total, now) in latest.1.iter_mut().zip(now) {
            *total += now.wrapping_sub(*total as usize) as u64;
        }
        latest.1.clone()
    }
}

fn read(plan: &Plan, into: &mut Vec<usize>) {
    let metrics = plan.metrics().unwrap_or_default();
    into.extend([metrics.output_rows(), metrics.elapsed_compute()].map(Option::unwrap_or_default));
    plan.children().into_iter().for_each(|child| read(child, into));
}
