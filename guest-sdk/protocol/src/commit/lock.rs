//! A table's lock. A writer has it when it has written its journal and then seen no other.
//!
//! That needs no conditional request, which not every S3 service has. Taking a slow writer for dead fails its write,
//! and does no other harm.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use super::log::{self, Journal};
use super::recover::recover;
use super::{Parts, Result, TableStore, Write, is_journal, supersedes};
use crate::AttemptId;
use crate::abi::{ErrorKind, HostError};

const HEARTBEAT: Duration = Duration::from_secs(2);
/// A writer is dead when its files have not changed for this long. No two machines' clocks are compared.
const DEAD_AFTER: Duration = Duration::from_secs(15);
const TIMEOUT: Duration = Duration::from_secs(10 * 60);
const MAX_PAUSE_MILLIS: u64 = 200;
const MAX_COLLISIONS: u32 = 1000;

pub(super) struct Lock {
    pub name: String,
    pub journal: Journal,
    /// The log's other files when the lock was taken. Their commits have all ended.
    pub earlier: Vec<String>,
}

impl Lock {
    pub async fn take(store: &impl TableStore, write: &Write, token: u64, mut parts: Parts) -> Result<Self> {
        for collisions in 1..=MAX_COLLISIONS {
            await_free(store, write).await?;
            // A journal's name is never used again, so one that has gone is gone for good.
            let name = format!("{}-{token:016x}-{:016x}", write.attempt, store.random());
            let (path, record_path) = (log::journal_path(&name), log::record_path(&name));
            let journal =
                Journal { attempt: write.attempt, token, parts, record: store.stage(&record_path).await? };
            let listed = async {
                store.put(&path, log::encode(&journal)).await?;
                log::list(store).await
            };
            let mut earlier = match listed.await {
                Ok(listed) => listed,
                Err(error) => return recover(store, &name, &journal).await.and(Err(error)),
            };
            let stands = earlier.contains(&path);
            earlier.retain(|other| *other != path);
            if stands && !earlier.iter().any(|other| is_journal(other)) {
                return Ok(Self { name, journal, earlier });
            }
            store.delete(&[path]).await?;
            parts = journal.parts;
            store.sleep(pause(store, 20 * u64::from(collisions))).await?;
        }
        Err(timed_out(write))
    }

    /// Runs `work`, and meanwhile shows those who wait that this writer is alive.
    pub async fn keep_alive<T>(&self, store: &impl TableStore, work: impl Future<Output = T>) -> T {
        let beats = async {
            let path = |beat: u64| log::path(&self.name, &format!(".{beat}.alive"));
            for beat in 1.. {
                if store.sleep(HEARTBEAT).await.is_err() {
                    break;
                }
                // If the storage fails, so does the work.
                let _ = store.touch(&path(beat)).await;
                let _ = store.delete(&[path(beat - 1)]).await;
            }
            std::future::pending::<()>().await
        };
        let (mut work, mut beats) = (pin!(work), pin!(beats));
        poll_fn(|context| match work.as_mut().poll(context) {
            Poll::Pending => {
                let _ = beats.as_mut().poll(context);
                Poll::Pending
            }
            ready => ready,
        })
        .await
    }

    /// Deletes the files that this commit no longer needs, and those of earlier commits if it has replaced their
    /// record. What is missed here goes with the next commit.
    pub async fn remove_leftovers(&self, store: &impl TableStore, has_replaced_record: bool) {
        let Ok(mut paths) = log::list(store).await else { return };
        if paths.contains(&log::journal_path(&self.name)) {
            return;
        }
        let (own, record) = (log::path(&self.name, "."), log::record_path(&self.name));
        paths.retain(|path| {
            path.starts_with(&own) && *path != record
                || has_replaced_record && self.earlier.binary_search(path).is_ok()
        });
        let _ = store.delete(&paths).await;
    }
}

/// Waits until the table has no journal, and gives the paths in its log. It recovers the writes of dead writers.
pub(super) async fn await_free(store: &impl TableStore, write: &Write) -> Result<Vec<String>> {
    // For each commit, its files when they last changed, and when that was.
    let mut seen = BTreeMap::<String, (Vec<String>, Duration)>::new();
    let mut waited = Duration::ZERO;
    while waited < TIMEOUT {
        let paths = log::list(store).await?;
        let names =
            Vec::from_iter(paths.iter().filter_map(|path| log::commit_of_journal(path).map(String::from)));
        if names.is_empty() {
            return Ok(paths);
        }
        seen.retain(|name, _| names.contains(name));
        for name in names {
            let attempt = name.split_once('-').and_then(|(attempt, _)| attempt.parse::<AttemptId>().ok());
            if attempt.is_some_and(|other| supersedes(other, write.attempt)) {
                let message = format!("{} has been given up, and may not publish", write.attempt);
                return Err(HostError::new(ErrorKind::Denied, message));
            }
            let files = files_of(&paths, &name);
            let since =
                seen.get(&name).filter(|(last, _)| *last == files).map_or(waited, |(_, since)| *since);
            let is_dead =
                waited - since >= DEAD_AFTER || attempt.is_some_and(|other| supersedes(write.attempt, other));
            if is_dead && let Some(journal) = log::read(store, &log::journal_path(&name)).await? {
                recover(store, &name, &journal).await?;
            }
            seen.insert(name, (files, since));
        }
        let pause = pause(store, 20 + waited.as_millis() as u64);
        store.sleep(pause).await?;
        waited += pause;
    }
    Err(timed_out(write))
}

/// The files of one commit, among sorted paths.
fn files_of(paths: &[String], name: &str) -> Vec<String> {
    let prefix = log::path(name, ".");
    let from = paths.partition_point(|path| *path < prefix);
    paths[from..].iter().take_while(|path| path.starts_with(&prefix)).cloned().collect()
}

/// A random pause, so that writers which met do not meet again.
fn pause(store: &impl TableStore, most_millis: u64) -> Duration {
    Duration::from_millis(1 + store.random() % most_millis.min(MAX_PAUSE_MILLIS))
}

fn timed_out(write: &Write) -> HostError {
    let message =
        format!("other jobs have kept {} locked for minutes; wait for them, and run this again", write.path);
    HostError::new(ErrorKind::Io, message)
}
