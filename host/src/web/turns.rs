use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::trust::Identity;

/// Makes each person's requests wait behind their own.
#[derive(Default)]
pub struct Turns(Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>);

impl Turns {
    pub async fn take(&self, who: &Identity) -> OwnedMutexGuard<()> {
        let turn = self.0.lock().entry(who.name.clone()).or_default().clone();
        turn.lock_owned().await
    }
}
