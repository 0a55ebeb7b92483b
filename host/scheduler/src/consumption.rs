//! What an application's containers have held, added up over time.

use nmhost_protocol::Resources;
use serde::{Deserialize, Serialize};

use crate::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Consumption {
    pub core_seconds: f64,
    pub memory_byte_seconds: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Meter {
    pub total: Consumption,
    until: Time,
}

impl Meter {
    /// `held` is what has been held since the last [`Self::advance`].
    pub fn at(self, now: Time, held: Resources) -> Consumption {
        let seconds = now.saturating_sub(self.until) as f64 / 1e3;
        Consumption {
            core_seconds: self.total.core_seconds + seconds * f64::from(held.cores),
            memory_byte_seconds: self.total.memory_byte_seconds + seconds * held.memory as f64,
        }
    }

    /// Comes before each change of what is held.
    pub fn advance(&mut self, now: Time, held: Resources) {
        *self = Self { total: self.at(now, held), until: now };
    }
}
