//! A folder on S3 as the storage of the commit protocol. A staged file is a multipart upload, which is revealed by
//! completing it and revoked by aborting it.

use std::sync::Arc;
use std::time::Duration;

use nmhost_protocol::abi::{ErrorKind, HostError, Staged};
use nmhost_protocol::commit::{Journal, TableStore};
use nmhost_protocol::listing::{SUCCESS, check_size};
use object_store::ObjectStoreExt;
use object_store::multipart::MultipartStore;
use tokio_util::sync::CancellationToken;

use super::upload::UploadReceipt;
use super::{AT_ONCE, Object, S3, all};
use crate::commit_fence;

type Result<T> = std::result::Result<T, HostError>;

pub(super) struct S3Table {
    pub s3: Arc<S3>,
    pub folder: Object,
    pub closed: CancellationToken,
}

impl Object {
    /// Whether an object has the folder's own key. A policy for `out/*` does not cover `out`, which is then left alone.
    pub(super) async fn is_file(&self) -> Result<bool> {
        match self.head().await {
            Err(error) if error.kind == ErrorKind::Denied => Ok(false),
            head => Ok(head?.is_some_and(|meta| meta.size > 0)),
        }
    }
}

impl S3Table {
    async fn list(&self, folders: &[String], is_recursive: bool) -> Result<Vec<String>> {
        let (mut paths, mut bytes) = (Vec::new(), 0);
        for batch in folders.chunks(AT_ONCE) {
            for listed in
                all(batch.iter().map(|folder| self.list_one(folder, is_recursive)).collect()).await?
            {
                bytes += listed.iter().map(String::len).sum::<usize>();
                paths.extend(listed);
            }
            check_size(&self.folder.path(), paths.len(), bytes)?;
        }
        Ok(paths)
    }

    async fn list_one(&self, path: &str, is_recursive: bool) -> Result<Vec<String>> {
        let folder = self.folder.child(path)?;
        let mut listing = folder.list(is_recursive).await?.unwrap_or_default();
        if is_recursive {
            // A folder marker is not content, and object_store cannot delete it.
            folder.remove_markers(&mut listing.objects, |key| key.filename() != Some(SUCCESS)).await?;
        }
        let is_file = is_recursive && path.is_empty() && folder.is_file().await?;
        let keys = listing.objects.iter().map(|meta| &meta.location).chain(&listing.folders);
        Ok(keys.map(|key| self.folder.relative(key).into()).chain(is_file.then(String::new)).collect())
    }

    fn upload_of(&self, path: &str, staged: &Staged) -> Result<(Object, UploadReceipt)> {
        let object = self.folder.child(path)?;
        let receipt = UploadReceipt::parse(staged, &object)?;
        Ok((object, receipt))
    }
}

impl TableStore for S3Table {
    async fn entries(&self, folders: &[String]) -> Result<Vec<String>> {
        self.list(folders, false).await
    }

    async fn files(&self, folders: &[String]) -> Result<Vec<String>> {
        self.list(folders, true).await
    }

    async fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.folder.child(path)?.read().await
    }

    async fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        let object = self.folder.child(path)?;
        object.store.put(&object.key, bytes.into()).await.map(drop).map_err(|error| object.failed(error))
    }

    async fn touch(&self, path: &str) -> Result<()> {
        self.put(path, Vec::new()).await
    }

    async fn delete(&self, paths: &[String]) -> Result<()> {
        self.folder.delete(paths).await
    }

    async fn stage(&self, path: &str) -> Result<Staged> {
        Ok(self.s3.create_upload(&self.folder.child(path)?).await?.to_staged())
    }

    async fn reveal(&self, files: &[(String, Staged)]) -> Result<()> {
        let mut completions = Vec::new();
        for (path, staged) in files {
            let (object, receipt) = self.upload_of(path, staged)?;
            completions.push(self.s3.complete(object, receipt));
        }
        all(completions).await.map(drop)
    }

    async fn reveal_with(&self, path: &str, staged: &Staged, bytes: Vec<u8>) -> Result<()> {
        let (object, mut receipt) = self.upload_of(path, staged)?;
        let piece = object.store.put_part(&object.key, &receipt.upload, 0, bytes.into()).await;
        receipt.pieces = vec![piece.map_err(|error| object.failed(error))?.content_id];
        self.s3.complete(object, receipt).await
    }

    async fn revoke(&self, journal: &Journal, record_path: &str) -> Result<()> {
        let parts = journal.parts.iter().map(|(path, staged)| (&**path, staged));
        // What is not an upload can never be revealed.
        let uploads = [(record_path, &journal.record)].into_iter().chain(parts);
        let uploads = uploads.filter_map(|(path, staged)| self.upload_of(path, staged).ok());
        let aborts = Vec::from_iter(uploads.map(|(object, receipt)| object.abort(receipt.upload)));
        all(aborts).await.map(drop)
    }

    async fn sleep(&self, time: Duration) -> Result<()> {
        commit_fence::sleep(&self.closed, time).await
    }

    fn random(&self) -> u64 {
        rand::random()
    }
}
