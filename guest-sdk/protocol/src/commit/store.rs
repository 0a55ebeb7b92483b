//! What the commit protocol needs of a kind of storage.

use std::time::Duration;

use super::{Journal, Result};
use crate::AttemptId;
use crate::abi::Staged;

/// One table's folder. Paths are relative to it, and the empty path is the folder itself. A change is durable when its
/// call returns, and a listing has every name that exists from its start to its end.
#[allow(async_fn_in_trait, reason = "the simulation's futures are not Send, and each host's are")]
pub trait TableStore {
    /// The paths of what is directly in these folders. A folder that is missing has none.
    async fn entries(&self, folders: &[String]) -> Result<Vec<String>>;

    /// The paths of all the files beneath these folders.
    async fn files(&self, folders: &[String]) -> Result<Vec<String>>;

    async fn read(&self, path: &str) -> Result<Option<Vec<u8>>>;

    /// Makes a file appear whole.
    async fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()>;

    /// Makes an empty file, or renews one.
    async fn touch(&self, path: &str) -> Result<()>;

    /// A file that is already missing is no error.
    async fn delete(&self, paths: &[String]) -> Result<()>;

    /// Stages a file whose content comes with [`reveal_with`](Self::reveal_with).
    async fn stage(&self, path: &str) -> Result<Staged>;

    /// Makes staged files appear at their paths. It returns only when no request is in flight.
    async fn reveal(&self, files: &[(String, Staged)]) -> Result<()>;

    async fn reveal_with(&self, path: &str, staged: &Staged, bytes: Vec<u8>) -> Result<()>;

    /// Afterwards each staged file of the journal has either been revealed, or can never be. `record_path` is where its
    /// commit record would be.
    async fn revoke(&self, journal: &Journal, record_path: &str) -> Result<()>;

    /// The attempt that published the folder with one rename, and so without a commit record.
    async fn publisher(&self) -> Option<AttemptId> {
        None
    }

    /// Fails if the writer should stop waiting.
    async fn sleep(&self, time: Duration) -> Result<()>;

    fn random(&self) -> u64;
}
