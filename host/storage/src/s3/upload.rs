//! A task's part file: a multipart upload under its final key, which nobody sees until the master completes it.

use std::sync::Arc;

use futures::StreamExt;
use nmhost_common::call_error::CallError;
use nmhost_common::limits::{BufferCharge, BufferMeter};
use nmhost_protocol::abi::{ErrorKind, HostError, Output, Staged};
use nmhost_protocol::table::unique_name;
use object_store::multipart::{MultipartStore, PartId};
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use super::{AT_ONCE, Object, S3, invalid};

/// The size of an uploaded piece, which is S3's minimum. Some stores require equal pieces, and a task buffers two.
pub(super) const PIECE: usize = 5 << 20;
const MAX_PIECES: usize = 10_000;
const MAX_UNFINISHED: usize = 200_000;

pub struct Upload {
    object: Object,
    receipt: UploadReceipt,
    buffers: Arc<BufferMeter>,
    filling: Vec<u8>,
    filling_charge: Option<BufferCharge>,
    sending: Option<AbortOnDropHandle<Result<PartId, HostError>>>,
    broken: bool,
}

/// The content of a [`Staged`] on S3: what the master needs to complete the upload.
#[derive(Serialize, Deserialize)]
pub(super) struct UploadReceipt {
    pub upload: String,
    pub pieces: Vec<String>,
}

impl UploadReceipt {
    pub fn parse(Staged(staged): &Staged, object: &Object) -> Result<Self, HostError> {
        serde_json::from_str(staged).map_err(|_| invalid(format!("{} was not staged on S3", object.path())))
    }

    pub fn to_staged(&self) -> Staged {
        Staged(serde_json::to_string(self).expect("it is plain text"))
    }
}

impl S3 {
    pub(crate) async fn stage(
        &self,
        output: Output,
        name: &str,
        buffers: &Arc<BufferMeter>,
    ) -> Result<Upload, CallError> {
        let object = self.object(&output.path).await?.child(&unique_name(name, output.token))?;
        let (receipt, buffers) = (self.create_upload(&object).await?, buffers.clone());
        Ok(Upload {
            object,
            receipt,
            buffers,
            filling: Vec::new(),
            filling_charge: None,
            sending: None,
            broken: false,
        })
    }

    pub(super) async fn create_upload(&self, object: &Object) -> Result<UploadReceipt, HostError> {
        if self.uploads.lock().len() >= MAX_UNFINISHED {
            let remedy = "use fewer partitions";
            return Err(invalid(format!(
                "an application may write {MAX_UNFINISHED} objects from one node; {remedy}"
            )));
        }
        let upload =
            object.store.create_multipart(&object.key).await.map_err(|error| object.failed(error))?;
        self.uploads.lock().insert(upload.clone(), object.clone());
        Ok(UploadReceipt { upload, pieces: Vec::new() })
    }

    pub(super) async fn complete(
        &self,
        part: Object,
        UploadReceipt { upload, pieces }: UploadReceipt,
    ) -> Result<(), HostError> {
        let pieces = pieces.into_iter().map(|content_id| PartId { content_id }).collect();
        part.store
            .complete_multipart(&part.key, &upload, pieces)
            .await
            .map_err(|error| part.failed(error))?;
        self.uploads.lock().remove(&upload);
        Ok(())
    }

    pub(crate) fn has_uploads(&self) -> bool {
        !self.uploads.lock().is_empty()
    }

    /// Aborts this host's unfinished uploads, which S3 would keep and bill for. Aborting one that another node has
    /// completed does nothing.
    pub(crate) async fn abort_uploads(&self) {
        let uploads = std::mem::take(&mut *self.uploads.lock());
        let abort = |(upload, part): (String, Object)| async move { part.abort(upload).await.err() };
        let mut aborts = futures::stream::iter(uploads).map(abort).buffer_unordered(AT_ONCE);
        while let Some(failure) = aborts.next().await {
            // If S3 is down, trying each remaining upload would delay the application's end.
            if let Some(failure) = failure.filter(|failure| failure.kind == ErrorKind::Io) {
                return tracing::warn!(
                    "unfinished uploads are left to the bucket's lifecycle rule: {failure}"
                );
            }
        }
    }
}

impl Object {
    /// Afterwards the upload is either complete already, or can never be.
    pub(super) async fn abort(self, upload: String) -> Result<(), HostError> {
        match self.store.abort_multipart(&self.key, &upload).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.failed(error)),
        }
    }
}

impl Upload {
    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<(), CallError> {
        while !bytes.is_empty() {
            let taken;
            (taken, bytes) = bytes.split_at(bytes.len().min(PIECE - self.filling.len()));
            if self.filling_charge.is_none() {
                self.filling_charge = Some(self.buffers.hold(PIECE)?);
                self.filling.reserve_exact(PIECE);
            }
            self.filling.extend(taken);
            if self.filling.len() == PIECE {
                self.send().await.inspect_err(|_| self.broken = true)?;
            }
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Staged, CallError> {
        if !self.filling.is_empty() {
            self.send().await?;
        }
        self.await_sent().await?;
        Ok(self.receipt.to_staged())
    }

    async fn send(&mut self) -> Result<(), HostError> {
        let (piece, charge) = (std::mem::take(&mut self.filling), self.filling_charge.take());
        self.await_sent().await?;
        let (object, upload, index) =
            (self.object.clone(), self.receipt.upload.clone(), self.receipt.pieces.len());
        if index == MAX_PIECES {
            return Err(invalid(format!("{} would pass 48 GiB; use more partitions", object.path())));
        }
        self.sending = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let sent = object.store.put_part(&object.key, &upload, index, piece.into()).await;
            drop(charge);
            sent.map_err(|error| object.failed(error))
        })));
        Ok(())
    }

    async fn await_sent(&mut self) -> Result<(), HostError> {
        let lost = |why: &str| {
            HostError::new(ErrorKind::Io, format!("a piece of {} was not sent: {why}", self.object.path()))
        };
        if self.broken {
            return Err(lost("an earlier write failed"));
        }
        if let Some(sending) = self.sending.take() {
            self.receipt.pieces.push(sending.await.map_err(|error| lost(&error.to_string()))??.content_id);
        }
        Ok(())
    }
}
