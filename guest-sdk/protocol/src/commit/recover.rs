//! Ends a commit: completes it if it has its record, and otherwise undoes it.
//!
//! Several writers may do this at once, and any of them may freeze at any step.

use super::log::{self, Journal};
use super::{Result, TableStore};
use crate::listing::SUCCESS;

/// Gives whether the commit's record was found.
pub(super) async fn recover(store: &impl TableStore, name: &str, journal: &Journal) -> Result<bool> {
    let (journal_path, record_path) = (log::journal_path(name), log::record_path(name));
    store.revoke(journal, &record_path).await?;
    if store.read(&record_path).await?.is_some() {
        let removed = log::read(store, &log::removed_path(name)).await?;
        return finish(store, name, removed.unwrap_or_default()).await.map(|()| true);
    }
    // A record is deleted only after its journal. So if the journal is still there, there never was a record.
    if store.read(&journal_path).await?.is_some() {
        store.delete(&Vec::from_iter(journal.parts.iter().map(|(path, _)| path.clone()))).await?;
        store.delete(&[journal_path]).await?;
    }
    Ok(false)
}

/// The steps after the commit record.
pub(super) async fn finish(store: &impl TableStore, name: &str, removed: Vec<String>) -> Result<()> {
    store.delete(&removed).await?;
    store.touch(SUCCESS).await?;
    store.delete(&[log::journal_path(name)]).await
}
