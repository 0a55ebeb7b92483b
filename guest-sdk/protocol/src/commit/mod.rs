//! The commit protocol: how the staged parts of a write become a table's content, in a folder or on S3.
//!
//! 1. The writer takes the table's [lock], which is its journal. Readers wait while there is one.
//! 2. It [plans](plan) which old files go, or refuses the write.
//! 3. It reveals its parts, under names that no other write uses.
//! 4. It reveals its commit record. That one step commits the write.
//! 5. It deletes the old files, and then its journal.
//!
//! Anyone can [recover] a write that has stopped. They first revoke what it has staged, so its writer can reveal nothing
//! more, wherever it was frozen. Then the commit record either exists or never will, and says whether the new files or
//! the old ones go. No name of a part is used twice, so a delete that arrives late cannot harm a later write.
//!
//! All of this is written against [`TableStore`], so that hosts, the SDK's native host and the simulation run the same
//! code.

mod lock;
mod log;
mod plan;
mod recover;
mod store;
mod write;

pub use log::{Journal, LOG_FOLDER, is_journal};
pub use store::TableStore;
pub use write::{Mode, Write, exists, supersedes};

use self::lock::Lock;
use self::log::Record;
use self::plan::Plan;
use self::recover::{finish, recover};
use crate::abi::{ErrorKind, HostError, Staged, WriteSummary};
use crate::table::{check_part_name, unique_name};

type Result<T> = std::result::Result<T, HostError>;

/// The parts of a write, by the names that its tasks gave them.
pub type Parts = Vec<(String, Staged)>;

/// Waits for other writers, recovers dead ones, and refuses a write that could not be committed now. `written` is not
/// known before the tasks have run.
pub async fn check(
    store: &impl TableStore,
    write: &Write,
    written: Option<(&Parts, WriteSummary)>,
) -> Result<()> {
    let log = lock::await_free(store, write).await?;
    if written.is_none() && write.mode == Mode::OverwriteTable {
        return Ok(());
    }
    let last = log::read_latest(store, write, &log).await?;
    plan::plan(store, write, last, written).await.map(drop)
}

/// Commits a write whose parts were staged with `token`. `confirm` finishes if the write's attempt is still current.
pub async fn commit(
    store: &impl TableStore,
    write: &Write,
    token: u64,
    mut parts: Parts,
    summary: WriteSummary,
    confirm: impl Future<Output = Result<()>>,
) -> Result<()> {
    for (name, _) in &mut parts {
        check_part_name(name)?;
        *name = unique_name(name, token);
    }
    let lock = Lock::take(store, write, token, parts).await?;
    let decided = lock.keep_alive(store, async {
        // An attempt that was given up before it had a journal has not been revoked by its successor.
        confirm.await?;
        let last = log::read_latest(store, write, &lock.earlier).await?;
        let Some(plan) = plan::plan(store, write, last, Some((&lock.journal.parts, summary))).await? else {
            return Ok(false);
        };
        apply(store, &lock, plan).await.map(|()| true)
    });
    let outcome = match decided.await {
        Ok(true) => Ok(true),
        Ok(false) => recover(store, &lock.name, &lock.journal).await.map(|_| false),
        Err(error) => resolve_failure(store, write, &lock, error).await.map(|()| false),
    };
    lock.remove_leftovers(store, outcome == Ok(true)).await;
    outcome.map(drop)
}

async fn apply(store: &impl TableStore, lock: &Lock, Plan { record, removed }: Plan) -> Result<()> {
    log::write_removed(store, &lock.name, &removed).await?;
    store.reveal(&lock.journal.parts).await?;
    store.reveal_with(&log::record_path(&lock.name), &lock.journal.record, log::encode(&record)).await?;
    finish(store, &lock.name, removed).await
}

/// A request that failed may still have taken effect, so only recovery can tell whether the write was committed.
async fn resolve_failure(
    store: &impl TableStore,
    write: &Write,
    lock: &Lock,
    error: HostError,
) -> Result<()> {
    let is_in_history = async {
        let last = log::read_latest(store, write, &log::list(store).await?).await?;
        Ok(last.is_some_and(|record: Record| record.has(write)))
    };
    let is_committed: Result<bool> = match recover(store, &lock.name, &lock.journal).await {
        // Another writer may have finished this write, and replaced its record since.
        Ok(false) => is_in_history.await,
        known => known,
    };
    match is_committed {
        Ok(true) => Ok(()),
        Ok(false) => Err(error),
        Err(_) => Err(HostError::new(
            ErrorKind::Io,
            format!(
                "{error}. The next job that writes to {} will complete this write or undo it, so look at the table \
                 before you append these rows again",
                write.path
            ),
        )),
    }
}

fn invalid(message: String) -> HostError {
    HostError::new(ErrorKind::Invalid, message)
}
