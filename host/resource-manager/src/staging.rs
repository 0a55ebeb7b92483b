//! Submitted files: cached here for each user, and put in the blob store before their application is accepted.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nmhost_common::file_cache::{FileCache, PinnedEntry};
use nmhost_protocol::units::GIB;
use nmhost_rpc::messages::{ContentHash, LocalResource, SubmitStep};
use nmhost_rpc::net::{FrameReader, FrameWriter, receive_file};
use nmhost_scheduler::Time;
use serde::{Deserialize, Serialize};

use crate::store::BlobStore;

/// The cache's target size. Only staged files that no application uses are evicted.
const STAGING_BYTES: u64 = 4 * GIB;
pub const FOLDER: &str = "staging";

/// The cache of submitted files. It lasts for one term, since the next leader removes from the blob store whatever no
/// application needs.
pub struct Staging {
    /// The key includes the user, so that naming a hash never yields another user's file.
    cache: FileCache<(String, ContentHash)>,
    dir: PathBuf,
    term: Time,
    blob_store: Option<BlobStore>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StagedFile {
    /// The file's name in the blob store.
    pub name: String,
    /// Keeps the file in the local cache. `None` if an earlier leader staged it.
    #[serde(skip)]
    pub lease: Option<PinnedEntry>,
}

impl Staging {
    pub fn new(state_dir: &Path, term: Time, blob_store: Option<BlobStore>) -> Result<Self> {
        nmhost_common::files::remove_dir(&state_dir.join(FOLDER))?;
        let dir = state_dir.join(FOLDER).join(term.to_string());
        Ok(Self { cache: FileCache::new(dir.clone(), STAGING_BYTES)?, dir, term, blob_store })
    }

    /// Asks the submitter for the file, unless this user has staged it before.
    pub async fn stage(
        &self,
        user: &str,
        resource: &LocalResource,
        writer: &mut FrameWriter,
        reader: &mut FrameReader,
    ) -> Result<StagedFile> {
        let name = |path: &Path| {
            format!("{FOLDER}/{}-{}", self.term, path.file_name().unwrap_or_default().display())
        };
        let upload = |path: PathBuf| async move {
            writer.reply(&SubmitStep::Upload(resource.hash)).await?;
            let bytes = receive_file(&mut reader.0, resource, &path).await?;
            if let Some(blob_store) = &self.blob_store {
                let kept = blob_store.put_file(&name(&path), path).await;
                kept.with_context(|| format!("the ResourceManager cannot keep {}", resource.name))?;
            }
            Ok(bytes)
        };
        let lease = self.cache.get((user.into(), resource.hash), upload).await?;
        Ok(StagedFile { name: name(&lease.path), lease: Some(lease) })
    }

    /// Takes a file that is known to have this content, so that the user need not upload it.
    pub async fn adopt(&self, user: &str, resource: &LocalResource, file: &Path) -> Result<()> {
        ensure!(self.blob_store.is_none(), "only a local master takes files without an upload");
        self.cache.adopt((user.into(), resource.hash), file).await
    }

    pub fn has(&self, user: &str, resource: &LocalResource) -> bool {
        self.cache.contains(&(user.into(), resource.hash))
    }

    pub fn trim(self: Arc<Self>) {
        tokio::task::spawn_blocking(move || self.cache.trim(|_| false));
    }

    /// Removes the unused files that `choose` takes, by their user and their idle time. It blocks.
    pub fn evict(&self, choose: impl Fn(&str, Duration) -> bool) {
        self.cache.trim_by_age(|(user, _), idle| choose(user, idle));
    }

    /// Whether a blob must stay. A file of this term is needed while it is cached, and one of a later term belongs to
    /// another leader.
    pub fn may_need(&self, name: &str) -> bool {
        let parts = name.strip_prefix(FOLDER).and_then(|rest| rest.get(1..)?.split_once('-'));
        parts
            .and_then(|(term, file)| Some((term.parse::<Time>().ok()?, file)))
            .is_none_or(|(term, file)| term > self.term || term == self.term && self.dir.join(file).exists())
    }
}
