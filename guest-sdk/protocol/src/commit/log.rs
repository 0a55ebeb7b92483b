//! The files in a table's commit log. A commit's NAME is its attempt, the token of its parts and a random number.
//!
//! ```text
//! NAME.journal   its staged files; while this exists, the commit has the table's lock
//! NAME.N.alive   its Nth heartbeat
//! NAME.removed   the old files that go once it is committed
//! NAME.commit    its record, which stays until the next commit's replaces it
//! ```

use std::collections::VecDeque;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Mode, Parts, Result, TableStore, Write, invalid, supersedes};
use crate::abi::{Staged, WriteId, WriteSummary};
use crate::table::Schema;
use crate::{ApplicationId, AttemptId};

/// On S3 the name sorts before those of partitions and parts, so a listing sees the log no later than the data.
pub const LOG_FOLDER: &str = ".nmhost-commits";
const JOURNAL: &str = ".journal";
const RECORD: &str = ".commit";
const VERSION: u32 = 1;
const MAX_HISTORY: usize = 1000;
const MAX_FORGOTTEN: usize = 10_000;
/// Anyone who can write the table can write these files, and a short value takes many times its size once parsed.
const MAX_VALUES: usize = 4_000_000;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    content: T,
}

/// What a writer states before it changes anything, so that anyone can stop it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Journal {
    pub attempt: AttemptId,
    /// The token that the files were staged with.
    pub token: u64,
    pub parts: Parts,
    pub record: Staged,
}

/// What the next writer must know of the commits so far.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub sequence: u64,
    /// The last attempt that wrote, if its application wrote all of the table.
    pub owner: Option<AttemptId>,
    /// That of the last write in place.
    pub schema: Option<Schema>,
    /// The latest writes in place, so that a retry can tell that its rows are there already.
    pub history: VecDeque<Committed>,
    /// The applications whose writes have left `history`, each with the highest ordinal among those.
    pub forgotten: VecDeque<(ApplicationId, u32)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Committed {
    pub attempt: AttemptId,
    pub id: WriteId,
    pub summary: WriteSummary,
}

impl Record {
    /// Whether this attempt has committed this very write.
    pub fn has(&self, write: &Write) -> bool {
        self.history
            .iter()
            .any(|earlier| Some(earlier.id) == write.mode.id() && earlier.attempt == write.attempt)
    }

    /// The application's writes from this one on that were committed before its job was sent again, or before `main`
    /// began again. The oldest comes first.
    pub fn since(&self, attempt: AttemptId, id: WriteId) -> impl Iterator<Item = &Committed> {
        let is_of_earlier_run =
            move |it: &Committed| supersedes(attempt, it.attempt) && it.id.driver != id.driver;
        self.history
            .iter()
            .filter(move |it| it.id == id || is_of_earlier_run(it) && it.id.ordinal >= id.ordinal)
    }

    pub fn remember(&mut self, write: &Write, id: WriteId, summary: WriteSummary) {
        self.history.push_back(Committed { attempt: write.attempt, id, summary });
        if self.history.len() > MAX_HISTORY
            && let Some(Committed { attempt: AttemptId { application, .. }, id, .. }) =
                self.history.pop_front()
        {
            let known = self.forgotten.iter().position(|(other, _)| *other == application);
            let highest = known.and_then(|at| self.forgotten.remove(at)).map_or(0, |(_, ordinal)| ordinal);
            self.forgotten.push_back((application, highest.max(id.ordinal)));
            self.forgotten.drain(..self.forgotten.len().saturating_sub(MAX_FORGOTTEN));
        }
    }
}

/// Whether a name in the log, or a path to one, is a journal.
pub fn is_journal(name: &str) -> bool {
    name.ends_with(JOURNAL)
}

/// The name of the commit whose journal is at this path.
pub(super) fn commit_of_journal(path: &str) -> Option<&str> {
    path.strip_suffix(JOURNAL)?.rsplit('/').next()
}

pub(super) fn path(name: &str, suffix: &str) -> String {
    format!("{LOG_FOLDER}/{name}{suffix}")
}

pub(super) fn journal_path(name: &str) -> String {
    path(name, JOURNAL)
}

pub(super) fn record_path(name: &str) -> String {
    path(name, RECORD)
}

pub(super) fn removed_path(name: &str) -> String {
    path(name, ".removed")
}

pub(super) async fn list(store: &impl TableStore) -> Result<Vec<String>> {
    let mut paths = store.entries(&[LOG_FOLDER.into()]).await?;
    paths.sort_unstable();
    Ok(paths)
}

pub(super) fn encode(content: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned { version: VERSION, content }).expect("it is plain data")
}

pub(super) async fn read<T: DeserializeOwned>(store: &impl TableStore, path: &str) -> Result<Option<T>> {
    let Some(bytes) = store.read(path).await? else { return Ok(None) };
    let is_bounded = bytes.iter().filter(|byte| **byte == b',').count() < MAX_VALUES;
    match is_bounded.then(|| serde_json::from_slice(&bytes).ok()).flatten() {
        Some(Versioned { version: VERSION, content }) => Ok(Some(content)),
        _ => Err(invalid(format!(
            "the table's file {path:?} is damaged, or was written by a later nmhost; upgrade nmhost, or remove the file"
        ))),
    }
}

/// The latest of the records among these paths. A folder that was published with one rename has only an owner.
pub(super) async fn read_latest(
    store: &impl TableStore,
    write: &Write,
    paths: &[String],
) -> Result<Option<Record>> {
    let mut latest = None::<Record>;
    for path in paths {
        if path.ends_with(RECORD)
            && let Some(record) = read::<Record>(store, path).await?
            && latest.as_ref().is_none_or(|latest| latest.sequence < record.sequence)
        {
            latest = Some(record);
        }
    }
    if latest.is_none() && write.mode != Mode::Create {
        latest = store.publisher().await.map(|owner| Record { owner: Some(owner), ..Record::default() });
    }
    Ok(latest)
}

pub(super) async fn write_removed(store: &impl TableStore, name: &str, removed: &[String]) -> Result<()> {
    if removed.is_empty() { Ok(()) } else { store.put(&removed_path(name), encode(&removed)).await }
}
