use std::collections::HashMap;
use std::sync::Arc;

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::Problem;
use crate::trust::Identity;

/// Each holds one of the server's connections.
const MAX_IN_LINE: usize = 100;

/// Makes each person's requests wait behind their own.
#[derive(Default)]
pub struct Turns(Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>);

impl Turns {
    pub async fn take(&self, who: &Identity) -> Result<OwnedMutexGuard<()>, Problem> {
        let turn = self.0.lock().entry(who.name.clone()).or_default().clone();
        // The map has one reference, and each request in the line another.
        if Arc::strong_count(&turn) > 1 + MAX_IN_LINE {
            let message = format!("{MAX_IN_LINE} requests of {who} wait already; send fewer at once");
            return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, message));
        }
        Ok(turn.lock_owned().await)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::trust::Role;

    #[test]
    fn a_persons_line_has_an_end_and_is_theirs_alone() {
        let turns = Turns::default();
        let [ann, bob] = ["ann", "bob"].map(|name| Identity::named(Role::User, name).unwrap());
        let first = turns.take(&ann).now_or_never().unwrap().unwrap();
        let mut line = Vec::from_iter((1..MAX_IN_LINE).map(|_| Box::pin(turns.take(&ann))));
        assert!(line.iter_mut().all(|request| request.now_or_never().is_none()));
        assert_eq!(turns.take(&ann).now_or_never().unwrap().unwrap_err().status, 429);
        assert!(turns.take(&bob).now_or_never().unwrap().is_ok());
        drop((first, line));
        assert!(turns.take(&ann).now_or_never().unwrap().is_ok());
    }
}
