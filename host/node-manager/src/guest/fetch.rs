//! Sends the submitter what guests write beneath the folder of `--fetch`.
//!
//! A program's files wait in its `/tmp` until it has succeeded. A job's parts go as they are written, and get their
//! names when the master publishes them.

use std::collections::HashSet;
use std::io::ErrorKind as IoError;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use nmhost_common::paths::normalize;
use nmhost_protocol::ContainerId;
use nmhost_protocol::abi::{Answer, ErrorKind, HostError, Operation, Output, Reply, Staged};
use nmhost_rpc::messages::{ApplicationSpec, Fetched};
use nmhost_runtime::Namespace;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::task::spawn_blocking;

const PIECE: usize = 256 << 10;
const MAX_PATH: usize = 4096;
const MAX_OUTPUTS: usize = 100_000;
/// The most bytes of paths in what one container has written.
const MAX_LISTING: usize = 16 << 20;

/// The way to the submitter.
#[async_trait::async_trait]
pub trait FetchSink: Send + Sync {
    async fn send(&self, from: Option<ContainerId>, piece: Fetched);
    /// Waits until the submitter has all that was sent.
    async fn flush(&self) -> Result<()>;
}

pub struct FetchFolder {
    pub(super) path: String,
    working_directory: String,
    sink: Arc<dyn FetchSink>,
    /// The hashes of the paths of the outputs that the master has published.
    published: Mutex<HashSet<blake3::Hash>>,
}

/// A file on its way.
pub struct FetchedFile {
    sink: Arc<dyn FetchSink>,
    from: Option<ContainerId>,
    file: u64,
}

impl FetchedFile {
    pub async fn write(&self, bytes: &[u8]) {
        for piece in bytes.chunks(PIECE) {
            self.sink.send(self.from, Fetched::Bytes { file: self.file, bytes: piece.to_vec().into() }).await;
        }
    }

    /// Once this returns, the file outlives its node.
    pub async fn finish(self) -> Result<Staged, HostError> {
        self.sink.flush().await.map_err(undelivered)?;
        Ok(Staged(self.file.to_string()))
    }
}

fn undelivered(error: anyhow::Error) -> HostError {
    HostError::new(ErrorKind::Io, format!("the output cannot reach the submitter: {error:#}"))
}

impl FetchFolder {
    pub fn of(spec: &ApplicationSpec, sink: Arc<dyn FetchSink>) -> Option<Self> {
        let (path, working_directory) = (spec.fetch.clone()?, spec.working_directory.clone());
        Some(Self { path, working_directory, sink, published: Mutex::default() })
    }

    /// The part of a path that lies beneath the folder, if it does.
    pub fn within(&self, path: &str) -> Option<String> {
        let absolute = PathBuf::from(normalize(&self.working_directory, path));
        Some(absolute.strip_prefix(&self.path).ok().filter(|_| !path.contains("://"))?.to_str()?.into())
    }

    pub async fn create(&self, from: Option<ContainerId>) -> FetchedFile {
        let file = rand::random();
        // So that an empty file exists too.
        self.sink.send(from, Fetched::Bytes { file, bytes: Default::default() }).await;
        FetchedFile { sink: self.sink.clone(), from, file }
    }

    /// The output beneath the folder that an operation is about, if it is.
    pub fn output_of(&self, operation: &Operation) -> Option<String> {
        match operation {
            Operation::Publish { output, .. } | Operation::Abort(output) => self.within(&output.path),
            operation => self.within(operation.new_output_path()?),
        }
    }

    pub async fn perform(&self, master: Option<ContainerId>, folder: String, operation: Operation) -> Answer {
        let refuse = |kind, message| Err(HostError::new(kind, message));
        let key = blake3::hash(folder.as_bytes());
        match operation {
            Operation::Abort(_) => Ok(Reply::Done),
            _ if folder.is_empty() => refuse(
                ErrorKind::AlreadyExists,
                format!(
                    "{0} is the folder of --fetch itself; name a new folder in it, such as {0}/result",
                    self.path
                ),
            ),
            Operation::Publish { files, .. } => {
                let mut named = Vec::new();
                for (name, Staged(file)) in files {
                    let Ok(file) = file.parse() else {
                        return refuse(ErrorKind::Invalid, format!("{name} was not staged"));
                    };
                    named.push((format!("{folder}/{name}"), file));
                }
                named.push((format!("{folder}/_SUCCESS"), self.create(master).await.file));
                self.commit(master, named, "the job".into(), Some(folder)).await.map_err(undelivered)?;
                let mut published = self.published.lock();
                if published.len() < MAX_OUTPUTS {
                    published.insert(key);
                }
                Ok(Reply::Done)
            }
            Operation::CreateOutput { path } if self.published.lock().contains(&key) => refuse(
                ErrorKind::AlreadyExists,
                format!("{path} already exists; name another, or overwrite it"),
            ),
            Operation::CreateOutput { path }
            | Operation::RedoOutput { path }
            | Operation::ReplaceOutput { path, .. } => {
                Ok(Reply::Output(Output { path, token: rand::random(), in_place: false }))
            }
            _ => refuse(
                ErrorKind::Denied,
                format!(
                    "a table beneath --fetch {} cannot be added to; write it whole, or use --dir-rw",
                    self.path
                ),
            ),
        }
    }

    /// Sends what a guest has left in the folder. `scratch` is its `/tmp`.
    pub async fn send_written(
        &self,
        from: Option<ContainerId>,
        scratch: PathBuf,
        writer: String,
    ) -> Result<()> {
        let Some((dir, paths)) = spawn_blocking(move || list(&scratch)).await?? else { return Ok(()) };
        let mut named = Vec::new();
        for path in paths {
            let (mut source, sent) =
                (tokio::fs::File::from_std(dir.open(&path)?.into_std()), self.create(from).await);
            let mut piece = Vec::with_capacity(PIECE);
            while source.read_buf(&mut piece).await? > 0 {
                sent.write(&piece).await;
                piece.clear();
            }
            named.push((path, sent.file));
        }
        self.commit(from, named, writer, None).await
    }

    async fn commit(
        &self,
        from: Option<ContainerId>,
        files: Vec<(String, u64)>,
        writer: String,
        folder: Option<String>,
    ) -> Result<()> {
        let batch = rand::random();
        for (path, file) in files {
            ensure!(path.len() <= MAX_PATH, "a path has over {MAX_PATH} bytes");
            self.sink.send(from, Fetched::Name { batch, file, path }).await;
        }
        self.sink.send(from, Fetched::Commit { batch, writer, folder }).await;
        self.sink.flush().await
    }
}

/// The folder, and the paths of the files beneath it, unless there are none.
fn list(scratch: &Path) -> Result<Option<(Dir, Vec<String>)>> {
    let top = match Dir::open_ambient_dir(scratch, ambient_authority())
        .and_then(|it| it.open_dir(Namespace::FETCHED))
    {
        Err(error) if error.kind() == IoError::NotFound => return Ok(None),
        opened => opened?,
    };
    let (mut folders, mut files, mut bytes) = (vec![String::new()], Vec::new(), 0);
    while let Some(folder) = folders.pop() {
        for entry in top.read_dir(format!("./{folder}"))? {
            let entry = entry?;
            let path = format!("{folder}{}", entry.file_name().to_str().context("a name is not UTF-8")?);
            bytes += path.len();
            ensure!(bytes <= MAX_LISTING, "their paths have over 16 MiB; write fewer files");
            match entry.file_type()? {
                kind if kind.is_dir() => folders.push(path + "/"),
                kind if kind.is_file() => files.push(path),
                _ => bail!("{path} is a link, and only files are fetched; write a copy"),
            }
        }
    }
    Ok((!files.is_empty()).then_some((top, files)))
}
