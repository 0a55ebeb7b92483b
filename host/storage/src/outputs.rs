//! The outputs that an attempt's master has begun on this host, from their creation until they are published.

use std::collections::HashMap;
use std::sync::Arc;

use nmhost_protocol::abi::{Answer, ErrorKind, HostError, Operation, Output, Reply};
use nmhost_protocol::commit::Write;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::commit_fence::CommitFence;
use crate::folder::{FolderOutput, Folders};
use crate::s3::{self, S3, S3Output};
use crate::{blocking, ended};

const MAX_OUTPUTS: usize = 1024;
/// The most that the open outputs' schemas and inputs may take together, as they are encoded.
const MAX_BYTES: usize = 16 << 20;
/// Creating or publishing an output may list a whole table, so only this many do at once.
const MAX_AT_ONCE: usize = 4;

pub struct Outputs {
    folders: Arc<Folders>,
    s3: Arc<S3>,
    pub fence: CommitFence,
    /// By token, each with its size.
    open: Mutex<HashMap<u64, (OpenOutput, usize)>>,
    permits: Semaphore,
}

enum OpenOutput {
    Folder(FolderOutput),
    S3(S3Output),
}

impl Outputs {
    pub fn new(folders: Arc<Folders>, s3: Arc<S3>, fence: CommitFence) -> Self {
        Self { folders, s3, fence, open: Mutex::default(), permits: Semaphore::new(MAX_AT_ONCE) }
    }

    pub async fn perform(&self, operation: Operation) -> Answer {
        match operation {
            Operation::Publish { output, files, summary } => {
                self.fence.confirm().await?;
                let _permit = self.permits.acquire().await;
                let open = self.take(&output).ok_or_else(|| ended(&output))?;
                let published = match &open {
                    OpenOutput::Folder(open) => open.publish(files, summary, self.fence.confirm()).await,
                    OpenOutput::S3(open) => open.publish(files, summary, self.fence.confirm()).await,
                };
                discard(open).await;
                published?;
            }
            Operation::Abort(output) => discard(self.take(&output)).await,
            operation => return self.create(operation).await.map(Reply::Output),
        }
        Ok(Reply::Done)
    }

    /// Removes all that was staged in folders and not published.
    pub async fn abort_all(&self) {
        let open = std::mem::take(&mut *self.open.lock());
        if !open.is_empty() {
            discard(open).await;
        }
    }

    fn take(&self, output: &Output) -> Option<OpenOutput> {
        self.open.lock().remove(&output.token).map(|(open, _)| open)
    }

    async fn create(&self, operation: Operation) -> Result<Output, HostError> {
        let _permit = self.permits.acquire().await;
        let (folders, attempt, closed) =
            (self.folders.clone(), self.fence.attempt, self.fence.closed.clone());
        let write = blocking(move || {
            Write::new(operation, attempt, |path, inputs| match s3::names(path) {
                true => s3::inputs_within(path, inputs),
                false => folders.inputs_within(path, inputs),
            })
        });
        let write = write.await?;
        let bytes = nmhost_protocol::wire::encode(&(&write.schema, &write.inputs)).len();
        self.check_room(bytes)?;
        let output =
            Output { path: write.path.clone(), token: rand::random(), in_place: write.mode.id().is_some() };
        let open = match s3::names(&output.path) {
            true => OpenOutput::S3(S3Output::create(self.s3.clone(), write, output.token, closed).await?),
            false => {
                OpenOutput::Folder(FolderOutput::create(self.folders.clone(), write, &output, closed).await?)
            }
        };
        self.open.lock().insert(output.token, (open, bytes));
        Ok(output)
    }

    fn check_room(&self, bytes: usize) -> Result<(), HostError> {
        let open = self.open.lock();
        let message = if open.len() >= MAX_OUTPUTS {
            format!("{MAX_OUTPUTS} outputs are being written already; wait for one to finish")
        } else if open.values().map(|(_, bytes)| bytes).sum::<usize>() + bytes > MAX_BYTES {
            "the columns and inputs of the outputs that are being written exceed 16 MiB; write fewer at once"
                .into()
        } else {
            return Ok(());
        };
        Err(HostError::new(ErrorKind::Invalid, message))
    }
}

/// Dropping an output in a folder removes its staged files, which may take long.
async fn discard(outputs: impl Send + 'static) {
    let _ = tokio::task::spawn_blocking(move || drop(outputs)).await;
}
