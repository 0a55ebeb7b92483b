//! Reads a listed object, and fails if it is no longer the one that was listed.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::StreamExt;
use futures::stream::BoxStream;
use nmhost_common::call_error::CallError;
use nmhost_common::limits::{BufferCharge, BufferMeter};
use nmhost_protocol::abi::{FileInfo, HostError};
use nmhost_protocol::listing::changed;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt};

use super::errors::status_of;
use super::{Object, S3, invalid};

/// The memory that a reader is charged for its connection's buffers.
const READER_BYTES: usize = 512 << 10;

type Body = BoxStream<'static, object_store::Result<Bytes>>;

/// Streams one ranged request, so that nothing is read far ahead of the guest.
pub struct ObjectReader {
    object: Object,
    info: FileInfo,
    offset: u64,
    body: Option<Body>,
    piece: Bytes,
    _connection: BufferCharge,
}

impl S3 {
    /// Requests a whole object.
    pub(crate) async fn get(&self, path: &str) -> Result<object_store::GetResult, HostError> {
        let object = self.object(path).await?;
        object.store.get(&object.key).await.map_err(|error| object.failed(error))
    }

    pub(crate) async fn open(
        &self,
        info: FileInfo,
        offset: u64,
        buffers: &Arc<BufferMeter>,
    ) -> Result<ObjectReader, CallError> {
        // The version comes from the guest and goes into an HTTP header, so it must be validated.
        let is_etag = |text: &str| text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        if !info.version.as_deref().is_none_or(is_etag) {
            return Err(invalid(format!("{} has a version that no host gave", info.path)).into());
        }
        let (object, _connection) = (self.object(&info.path).await?, buffers.hold(READER_BYTES)?);
        Ok(ObjectReader { object, info, offset, body: None, piece: Bytes::new(), _connection })
    }
}

impl ObjectReader {
    pub async fn read(&mut self, into: &mut [u8]) -> Result<usize, HostError> {
        let count = self.info.bytes.saturating_sub(self.offset).min(into.len() as u64) as usize;
        let mut filled = 0;
        while filled < count {
            if self.piece.is_empty() {
                // After a failure, the next read makes a new request from where the last successful read ended.
                self.piece = self.next_piece(self.offset + filled as u64).await?;
            }
            let length = self.piece.len().min(count - filled);
            self.piece.copy_to_slice(&mut into[filled..][..length]);
            filled += length;
        }
        self.offset += count as u64;
        Ok(count)
    }

    async fn next_piece(&mut self, offset: u64) -> Result<Bytes, HostError> {
        // S3 closes a connection that a slow task leaves idle, and object_store resumes only in the first seconds.
        if let Some(mut body) = self.body.take()
            && let Some(Ok(piece)) = body.next().await
        {
            self.body = Some(body);
            return Ok(piece);
        }
        let mut body = self.request(offset).await?;
        let piece = body.next().await.ok_or_else(|| changed(&self.info.path, "has shrunk"))?;
        let piece = piece.map_err(|error| self.failed(error))?;
        self.body = Some(body);
        Ok(piece)
    }

    async fn request(&mut self, offset: u64) -> Result<Body, HostError> {
        let (range, if_match) = (Some((offset..self.info.bytes).into()), self.info.version.clone());
        let options = GetOptions { range, if_match, ..GetOptions::default() };
        let got = self.object.store.get_opts(&self.object.key, options).await;
        let got = got.map_err(|error| self.failed(error))?;
        // Not every S3-compatible service honors `If-Match`.
        if let (Some(listed), Some(found)) = (&self.info.version, &got.meta.e_tag)
            && listed.trim_matches('"') != found.trim_start_matches("W/").trim_matches('"')
        {
            return Err(changed(&self.info.path, "was replaced"));
        }
        // A request that resumes this one must get the same object, also if the guest gave no version.
        self.info.version = self.info.version.take().or(got.meta.e_tag.clone());
        Ok(got.into_stream())
    }

    fn failed(&self, error: object_store::Error) -> HostError {
        match status_of(&error.to_string()) {
            // Services differ in which of these two statuses they return for a deleted object.
            Some(404 | 412) => changed(&self.info.path, "was replaced or removed"),
            Some(416) => changed(&self.info.path, "has shrunk"),
            _ => self.object.failed(error),
        }
    }
}
