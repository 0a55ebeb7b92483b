use std::collections::HashSet;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use nmhost_protocol::abi::{ErrorKind, FileInfo, HostError};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::{Object, S3};
use crate::failure::Failure;
use crate::limits::{Buffers, Held};
use crate::storage::{check_listing, is_hidden, shrunk};

/// What a connection buffers.
const READER_BYTES: usize = 512 << 10;

/// Streams one ranged request, so that nothing is read far ahead of the guest.
pub struct ObjectReader {
    object: Object,
    info: FileInfo,
    offset: u64,
    body: Option<BoxStream<'static, object_store::Result<Bytes>>>,
    piece: Bytes,
    _connection: Held,
}

impl S3 {
    pub async fn list(&self, path: &str) -> Result<Vec<FileInfo>, HostError> {
        let object = self.object(path).await?;
        let head = if path.ends_with('/') { Ok(None) } else { object.head().await };
        if let Ok(Some(bytes @ 1..)) = head {
            return Ok(vec![FileInfo { path: path.into(), bytes }]);
        }
        // A listing's refusal has a reason, and a HEAD's has none.
        let found = object.beneath().await?;
        if found.is_empty() {
            let missing = || HostError::new(ErrorKind::NotFound, format!("{path} does not exist"));
            return Ok(vec![FileInfo { path: path.into(), bytes: head?.ok_or_else(missing)? }]);
        }
        // Consoles make an empty object for each folder.
        let folders: HashSet<_> = found.iter().flat_map(|meta| folders_of(&meta.location)).collect();
        let is_data = |meta: &&ObjectMeta| {
            let names = meta.location.prefix_match(&object.key).into_iter().flatten();
            (meta.size > 0 || !folders.contains(meta.location.as_ref()))
                && !names.into_iter().any(|name| is_hidden(name.as_ref().as_bytes()))
        };
        let info = |meta: &ObjectMeta| FileInfo {
            path: format!("{}/{}", object.bucket, meta.location),
            bytes: meta.size,
        };
        let mut files: Vec<_> = found.iter().filter(is_data).map(info).collect();
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    /// The whole of one object.
    pub async fn get(&self, path: &str) -> Result<object_store::GetResult, HostError> {
        let object = self.object(path).await?;
        object.store.get(&object.key).await.map_err(|error| object.failed(error))
    }

    pub async fn open(
        &self,
        info: FileInfo,
        offset: u64,
        buffers: &Arc<Buffers>,
    ) -> Result<ObjectReader, Failure> {
        let (object, _connection) = (self.object(&info.path).await?, buffers.hold(READER_BYTES)?);
        Ok(ObjectReader { object, info, offset, body: None, piece: Bytes::new(), _connection })
    }
}

fn folders_of(key: &Path) -> impl Iterator<Item = &str> {
    let key = key.as_ref();
    key.match_indices('/').map(|(end, _)| &key[..end])
}

impl Object {
    /// Its size, if it is an object.
    pub(super) async fn head(&self) -> Result<Option<u64>, HostError> {
        if self.key.as_ref().is_empty() {
            return Ok(None);
        }
        match self.store.head(&self.key).await {
            Ok(meta) => Ok(Some(meta.size)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failed(error)),
        }
    }

    pub(super) async fn beneath(&self) -> Result<Vec<ObjectMeta>, HostError> {
        let (mut listing, mut found, mut bytes) = (self.store.list(Some(&self.key)), Vec::new(), 0);
        while let Some(meta) = listing.try_next().await.map_err(|error| self.failed(error))? {
            bytes += self.bucket.len() + meta.location.as_ref().len();
            found.extend((meta.location != self.key).then_some(meta));
            check_listing(&self.path(), found.len(), bytes)?;
        }
        Ok(found)
    }
}

impl ObjectReader {
    pub async fn read(&mut self, into: &mut [u8]) -> Result<usize, HostError> {
        let count = self.info.bytes.saturating_sub(self.offset).min(into.len() as u64) as usize;
        let mut filled = 0;
        while filled < count {
            if self.piece.is_empty() {
                // After a failure the next read asks again, from where the last whole one ended.
                self.piece = self.next_piece().await.inspect_err(|_| self.body = None)?;
            }
            let length = self.piece.len().min(count - filled);
            self.piece.copy_to_slice(&mut into[filled..][..length]);
            filled += length;
        }
        self.offset += count as u64;
        Ok(count)
    }

    async fn next_piece(&mut self) -> Result<Bytes, HostError> {
        let object = &self.object;
        let body = match &mut self.body {
            Some(body) => body,
            None => {
                let range = GetOptions {
                    range: Some((self.offset..self.info.bytes).into()),
                    ..GetOptions::default()
                };
                let got =
                    object.store.get_opts(&object.key, range).await.map_err(|error| object.failed(error))?;
                self.body.insert(got.into_stream())
            }
        };
        body.next().await.ok_or_else(|| shrunk(&self.info))?.map_err(|error| object.failed(error))
    }
}
