//! The ResourceManager's state folder and its blob store: which logs and staged files they keep.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Result, anyhow};
use nmhost_common::files::create_private_dir;
use nmhost_protocol::ApplicationId;
use nmhost_scheduler::{Event, Time};

use crate::logs::Logs;
use crate::staging::Staging;
use crate::state::{Dispatcher, LeaderTerm};
use crate::store::{BlobStore, check_room};
use crate::{Retention, logs, staging};

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub struct StateDir {
    pub path: PathBuf,
    /// `None` for a local master.
    pub blob_store: Option<BlobStore>,
    pub retention: Retention,
    pub dispatcher: Arc<Dispatcher>,
}

impl StateDir {
    /// Whether it belongs to a local master, which stores nothing.
    pub fn is_local(&self) -> bool {
        self.blob_store.is_none()
    }

    pub(crate) fn logs_of(&self, id: ApplicationId, term: &LeaderTerm) -> Logs {
        Logs::new(&self.path.join(logs::FOLDER), id, term.started_at, self.blob_store.clone())
    }

    pub(crate) fn remove_logs_except(&self, is_known: impl Fn(ApplicationId) -> bool) -> io::Result<()> {
        create_private_dir(&self.path.join(logs::FOLDER))?;
        for entry in fs::read_dir(self.path.join(logs::FOLDER))? {
            let path = entry?.path();
            if path.file_stem().and_then(|stem| stem.to_str()?.parse().ok()).is_some_and(|id| !is_known(id)) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// Fails unless the disk has room for `bytes`. If necessary, it first removes files that no application uses.
    pub async fn make_room(&self, staging: &Arc<Staging>, bytes: u64) -> Result<()> {
        if self.is_local() || check_room(&self.path, bytes).is_ok() {
            return Ok(());
        }
        // If this fails there is still no room, and that is the error to report.
        let _ = self.remove_staged(staging, |_, _| true).await;
        let remedy = "the administrator must make room there";
        check_room(&self.path, bytes)
            .map_err(|error| anyhow!("the ResourceManager takes no submission, since {error}; {remedy}"))
    }

    /// Periodically applies the [`Retention`], and removes the blobs that are no longer needed.
    pub async fn remove_expired(&self, staging: &Arc<Staging>) {
        let Retention { logs, staged_files } = self.retention;
        let interval =
            logs.into_iter().chain(staged_files).map(|time| time / 4).fold(SWEEP_INTERVAL, Duration::min);
        while !self.is_local() {
            if let Some(logs) = logs {
                self.forget_ended_before(self.dispatcher.now().saturating_sub(logs.as_millis() as Time));
            }
            let is_expired = move |_: &str, idle| staged_files.is_some_and(|most| idle > most);
            if let Err(error) = self.remove_staged(staging, is_expired).await {
                tracing::warn!("old staged files cannot be removed: {error:#}");
            }
            tokio::time::sleep(interval.max(Duration::from_millis(250))).await;
        }
    }

    fn forget_ended_before(&self, time: Time) {
        let mut state = self.dispatcher.lock();
        let old = state
            .applications
            .values()
            .filter(|it| it.reports().borrow().finished_at.is_some_and(|end| end < time));
        for id in Vec::from_iter(old.map(|it| it.id)) {
            self.dispatcher.apply(&mut state, Event::Forget(id));
        }
    }

    /// Removes the unused staged files that `choose` takes, by their user and the time since their last submission.
    pub async fn remove_staged(
        &self,
        staging: &Arc<Staging>,
        choose: impl Fn(&str, Duration) -> bool + Send + 'static,
    ) -> Result<()> {
        let own = staging.clone();
        tokio::task::spawn_blocking(move || own.evict(choose)).await?;
        let Some(blob_store) = &self.blob_store else { return Ok(()) };
        self.sweep_once(blob_store, staging).await
    }

    /// Removes from the blob store the staged files that are neither cached nor used by an unfinished application.
    async fn sweep_once(&self, blob_store: &BlobStore, staging: &Staging) -> Result<()> {
        let names = blob_store.list(staging::FOLDER).await?;
        let needed: HashSet<String> = {
            let state = self.dispatcher.lock();
            state.contexts.values().flat_map(|it| &it.staged).map(|staged| staged.name.clone()).collect()
        };
        for name in names {
            if !needed.contains(&name) && !staging.may_need(&name) {
                blob_store.remove(&name).await?;
            }
        }
        Ok(())
    }
}
