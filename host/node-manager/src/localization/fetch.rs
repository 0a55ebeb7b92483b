//! Downloads staged files from the ResourceManager into the node's cache.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use nmhost_common::file_cache::{FileCache, PinnedEntry};
use nmhost_common::limits::Limits;
use nmhost_protocol::ApplicationId;
use nmhost_rpc::messages::{
    ArchiveFormat, AttemptContext, ContentHash, LocalResource, ResourceKind, RmRequest, Visibility,
};
use nmhost_rpc::net::{ConnectionPool, TrafficClass, receive_file, request};

use super::unpack;

/// A node's copies of what the ResourceManager has staged.
pub struct Localizer {
    cache: FileCache<Key>,
    connections: Arc<ConnectionPool>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    scope: Scope,
    hash: ContentHash,
    unpacked_as: Option<ArchiveFormat>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Scope {
    Public,
    User(String),
    Application(ApplicationId),
}

impl Localizer {
    pub fn new(dir: PathBuf, target_bytes: u64, connections: Arc<ConnectionPool>) -> Result<Self> {
        Ok(Self { cache: FileCache::new(dir, target_bytes)?, connections })
    }

    /// Returns the local copy of a file, or the unpacked folder of an archive.
    pub async fn fetch(
        &self,
        context: &AttemptContext,
        resource: &LocalResource,
        limits: &Limits,
    ) -> Result<PinnedEntry> {
        let application = context.attempt.application;
        let scope = match resource.visibility {
            Visibility::Public => Scope::Public,
            Visibility::Private => Scope::User(context.user.clone()),
            Visibility::Application => Scope::Application(application),
        };
        let key = Key { scope, hash: resource.hash, unpacked_as: None };
        let file = || self.cache.get(key.clone(), |path| self.download(application, resource, path));
        let ResourceKind::Archive(format) = resource.kind else { return file().await };
        let unpacked = |into: PathBuf| async move {
            let (archive, name, limits) = (file().await?, resource.name.clone(), limits.clone());
            tokio::task::spawn_blocking(move || unpack(&archive.path, format, &name, &into, &limits)).await?
        };
        self.cache.get(Key { unpacked_as: Some(format), ..key.clone() }, unpacked).await
    }

    /// Takes a file that is known to have this content, so that it need not be downloaded.
    pub async fn adopt(&self, user: &str, resource: &LocalResource, file: &Path) -> Result<()> {
        let scope = match resource.visibility {
            Visibility::Public => Scope::Public,
            Visibility::Private => Scope::User(user.into()),
            // The application has no id yet.
            Visibility::Application => return Ok(()),
        };
        self.cache.adopt(Key { scope, hash: resource.hash, unpacked_as: None }, file).await
    }

    /// Removes the files that only finished applications could use, and then shrinks the cache to its size limit.
    pub fn trim(&self, runs: impl Fn(ApplicationId) -> bool) {
        self.cache.trim(|key| matches!(key.scope, Scope::Application(id) if !runs(id)));
    }

    async fn download(
        &self,
        application: ApplicationId,
        resource: &LocalResource,
        path: PathBuf,
    ) -> Result<u64> {
        let path = &path;
        let download = self.connections.with_resource_manager(TrafficClass::Bulk, |connection| async move {
            let (_, mut reader) =
                request(&connection, &RmRequest::Download { application, hash: resource.hash }).await?;
            reader.reply::<()>().await?;
            // Remove a partial file, because the next leader sends it from the start.
            receive_file(&mut reader.0, resource, path)
                .await
                .inspect_err(|_| drop(std::fs::remove_file(path)))
        });
        tracing::debug!("downloading {:?} for {application}", resource.name);
        download.await.with_context(|| format!("cannot fetch {}", resource.name))
    }
}
