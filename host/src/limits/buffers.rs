use std::sync::Arc;

use nmhost_protocol::units::MIB;
use nmhost_runtime::{Charge, LimitExceeded};
use parking_lot::Mutex;

/// A guest that has used all its memory can still say so.
const FREE: u64 = MIB;
/// The bookkeeping of anything that is held.
const OVERHEAD: u64 = 256;

/// Host memory that is held for a guest, and charged to its container.
pub struct Buffers(Mutex<(u64, Charge)>);

pub struct Held {
    buffers: Arc<Buffers>,
    bytes: u64,
}

impl Buffers {
    pub fn new(charge: Charge) -> Arc<Self> {
        Arc::new(Self(Mutex::new((0, charge))))
    }

    pub fn hold(self: &Arc<Self>, bytes: usize) -> Result<Held, LimitExceeded> {
        let bytes = bytes as u64 + OVERHEAD;
        let (total, charge) = &mut *self.0.lock();
        charge.resize((*total + bytes).saturating_sub(FREE))?;
        *total += bytes;
        Ok(Held { buffers: self.clone(), bytes })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let (total, charge) = &mut *self.buffers.0.lock();
        *total -= self.bytes;
        // Lowering a charge cannot fail.
        let _ = charge.resize(total.saturating_sub(FREE));
    }
}
