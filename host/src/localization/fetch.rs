use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use nmhost_protocol::ApplicationId;

use super::unpack;
use crate::cache::{self, Cache, Lease};
use crate::limits::Limits;
use crate::messages::{
    ArchiveFormat, AttemptContext, ContentHash, Resource, ResourceKind, RmRequest, Visibility,
};
use crate::net::{Lane, Peers, request};

/// A node's copies of what the ResourceManager has staged.
pub struct Localizer {
    cache: Cache<Key>,
    peers: Arc<Peers>,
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
    pub fn new(dir: PathBuf, target_bytes: u64, peers: Arc<Peers>) -> Result<Self> {
        Ok(Self { cache: Cache::new(dir, target_bytes)?, peers })
    }

    /// Gives the file, or for an archive its unpacked folder.
    pub async fn fetch(
        &self,
        context: &AttemptContext,
        resource: &Resource,
        limits: &Limits,
    ) -> Result<Lease> {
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

    /// Removes what only the applications that have ended could use, and then what is over the size.
    pub fn trim(&self, runs: impl Fn(ApplicationId) -> bool) {
        self.cache.trim(|key| matches!(key.scope, Scope::Application(id) if !runs(id)));
    }

    async fn download(&self, application: ApplicationId, resource: &Resource, path: PathBuf) -> Result<u64> {
        let path = &path;
        let download = self.peers.with_resource_manager(Lane::Bulk, |connection| async move {
            let (_, mut reader) =
                request(&connection, &RmRequest::Download { application, hash: resource.hash }).await?;
            reader.reply::<()>().await?;
            // The next leader sends it from its start.
            cache::receive(&mut reader.0, resource, path)
                .await
                .inspect_err(|_| drop(std::fs::remove_file(path)))
        });
        tracing::debug!("downloading {:?} for {application}", resource.name);
        download.await.with_context(|| format!("cannot fetch {}", resource.name))
    }
}
