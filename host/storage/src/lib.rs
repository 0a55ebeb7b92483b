//! Where jobs read their input and publish their output: the folders that they were granted, and S3.

mod exports;
mod folder;

mod commit_fence;
mod outputs;
mod probe;
mod s3;
mod source;

use std::sync::Arc;
use std::time::Instant;

pub use exports::Exports;
pub use folder::Mounts;
use nmhost_common::call_error::CallError;
use nmhost_common::limits::BufferMeter;
use nmhost_protocol::AttemptId;
use nmhost_protocol::abi::{Answer, ErrorKind, FileInfo, HostError, Operation, Output, Staged};
use nmhost_protocol::listing::{Listing, Query, WriterWait};
use nmhost_protocol::table::check_part_name;
use nmhost_rpc::net::ConnectionPool;
use nmhost_runtime_base::Namespace;
pub use probe::answer_probe;
pub use s3::{S3, S3Endpoint};
pub use source::send_source;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::commit_fence::CommitFence;
use self::folder::Folders;
use self::outputs::Outputs;

/// One attempt's view of storage, on one host.
pub struct Storage {
    folders: Arc<Folders>,
    s3: Arc<S3>,
    outputs: Arc<Outputs>,
    operations: TaskTracker,
}

pub enum FileReader {
    File(folder::FileReader),
    Object(Box<s3::ObjectReader>),
}

/// Writes one part of an output. The data is discarded unless the writer is finished.
pub enum StagedWriter {
    File(folder::StagedFile),
    Object(Box<s3::Upload>),
}

impl Storage {
    pub fn new(mounts: Mounts, s3: S3, attempt: AttemptId, connections: Arc<ConnectionPool>) -> Self {
        let (folders, s3) = (Arc::new(Folders::new(mounts, attempt)), Arc::new(s3));
        let fence = CommitFence { attempt, connections, closed: Default::default() };
        let outputs = Arc::new(Outputs::new(folders.clone(), s3.clone(), fence));
        Self { folders, s3, outputs, operations: TaskTracker::new() }
    }

    pub fn namespace(&self) -> &Namespace {
        &self.folders.mounts.namespace
    }

    /// Waits while another job commits to what is listed.
    pub async fn list(&self, query: Query) -> Result<Vec<FileInfo>, HostError> {
        let mut wait = WriterWait::default();
        loop {
            let began = Instant::now();
            match self.list_once(query.clone()).await? {
                Listing::Files(files) => return Ok(files),
                Listing::Busy(busy) => {
                    tokio::time::sleep(wait.next_pause(&query.path, busy, began.elapsed())?).await
                }
            }
        }
    }

    async fn list_once(&self, query: Query) -> Result<Listing, HostError> {
        // The walk has a thread of its own, which must stop if the guest is killed.
        let cancelled = CancellationToken::new();
        let _cancel_on_drop = cancelled.clone().drop_guard();
        if s3::names(&query.path) {
            return self.s3.list(query, cancelled).await;
        }
        let folders = self.folders.clone();
        blocking(move || folders.list(&query, &cancelled)).await
    }

    pub async fn open(
        &self,
        file: FileInfo,
        offset: u64,
        buffers: &Arc<BufferMeter>,
    ) -> Result<FileReader, CallError> {
        Ok(match s3::names(&file.path) {
            true => FileReader::Object(Box::new(self.s3.open(file, offset, buffers).await?)),
            false => FileReader::File(self.folders.open(file, offset)?),
        })
    }

    pub async fn stage(
        &self,
        output: Output,
        name: &str,
        buffers: &Arc<BufferMeter>,
    ) -> Result<StagedWriter, CallError> {
        check_part_name(name)?;
        Ok(match s3::names(&output.path) {
            true => StagedWriter::Object(Box::new(self.s3.stage(output, name, buffers).await?)),
            false => StagedWriter::File(self.folders.stage(output)?),
        })
    }

    /// Starts an operation, which runs to its end even if the guest that began it exits.
    pub fn begin(&self, operation: Operation, done: impl FnOnce(Answer) + Send + 'static) {
        let outputs = self.outputs.clone();
        self.operations.spawn(async move { done(outputs.perform(operation).await) });
    }

    /// Removes all that was staged and not published.
    pub async fn close(&self) {
        self.outputs.fence.closed.cancel();
        self.operations.close();
        self.operations.wait().await;
        self.outputs.abort_all().await;
        // Abort only if the attempt has ended. Otherwise the master will still publish this node's parts.
        if self.s3.has_uploads() && self.outputs.fence.has_ended().await {
            self.s3.abort_uploads().await;
        }
    }
}

impl FileReader {
    /// Fills `into`, unless the file ends first.
    pub async fn read(&mut self, into: &mut [u8]) -> Result<usize, HostError> {
        match self {
            Self::File(file) => file.read(into),
            Self::Object(object) => object.read(into).await,
        }
    }
}

impl StagedWriter {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), CallError> {
        match self {
            Self::File(file) => Ok(file.write(bytes)?),
            Self::Object(upload) => upload.write(bytes).await,
        }
    }

    pub async fn finish(self) -> Result<Staged, CallError> {
        match self {
            Self::File(file) => Ok(blocking(move || file.finish()).await?),
            Self::Object(upload) => upload.finish().await,
        }
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, HostError> + Send + 'static,
) -> Result<T, HostError> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| HostError::new(ErrorKind::Io, error.to_string()))?
}

fn cancelled() -> HostError {
    HostError::new(ErrorKind::Io, "the listing was cancelled")
}

fn check_cancelled(token: &CancellationToken) -> Result<(), HostError> {
    if token.is_cancelled() { Err(cancelled()) } else { Ok(()) }
}

fn ended(output: &Output) -> HostError {
    let message =
        format!("{} is no longer being written, or this node sees other storage there", output.path);
    HostError::new(ErrorKind::NotFound, message)
}

/// Refuses a file of a commit log that is too large to be one.
fn check_log_size(path: &str, bytes: u64) -> Result<(), HostError> {
    const MAX_BYTES: u64 = 300 << 20;
    let message = || format!("{path} is too large for a file of a table's commit log; remove it");
    if bytes <= MAX_BYTES { Ok(()) } else { Err(HostError::new(ErrorKind::Invalid, message())) }
}
