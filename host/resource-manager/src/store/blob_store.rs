//! Files that must outlive a ResourceManager: staged ones, and with standbys the logs too.
//!
//! A name is written once, so two ResourceManagers never write the same file.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use futures::{StreamExt, TryStreamExt};
use nmhost_common::files;
use nmhost_storage::{S3, S3Endpoint};
use object_store::buffered::BufWriter;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt};
use tokio::io::{AsyncBufRead, AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufReader};
use tokio::task::spawn_blocking;
use tokio_util::io::StreamReader;

const BUFFER: usize = 1 << 20;

#[derive(Clone)]
pub enum BlobStore {
    /// A folder inside the state folder, where a hard link can replace a copy.
    Own(PathBuf),
    Shared(PathBuf),
    S3(Arc<dyn ObjectStore>, String),
}

impl BlobStore {
    /// Opens the store at a folder or an S3 URL. S3's credentials come from this process's `AWS_*` variables.
    pub async fn at(location: &str, endpoint: Option<&S3Endpoint>) -> Result<Self> {
        if !location.contains("://") {
            return Ok(Self::Shared(std::path::absolute(location)?));
        }
        let endpoint =
            endpoint.with_context(|| format!("name the service of {location} with --store-endpoint URL"))?;
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let variables = Vec::from_iter(variables.filter(|(name, _)| !name.starts_with("AWS_ENDPOINT")));
        let s3 = S3::new(&variables, std::future::ready(Ok(vec![endpoint.clone()])));
        let (store, prefix) = s3.store_at(location).await.map_err(|error| anyhow!(error.message))?;
        Ok(Self::S3(Arc::new(store), prefix.into()))
    }

    pub fn is_shared(&self) -> bool {
        !matches!(self, Self::Own(_))
    }

    pub async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        match self {
            Self::Own(dir) | Self::Shared(dir) => {
                create(dir.join(name), move |path| File::create(path)?.write_all(&bytes)).await
            }
            Self::S3(store, prefix) => {
                store.put(&key(prefix, name), bytes.into()).await.map(drop).map_err(once)
            }
        }
    }

    pub async fn put_file(&self, name: &str, source: PathBuf) -> Result<()> {
        match self {
            Self::Own(dir) => create(dir.join(name), move |path| fs::hard_link(source, path)).await,
            Self::Shared(dir) => create(dir.join(name), move |path| fs::copy(source, path).map(drop)).await,
            Self::S3(store, prefix) => {
                let mut file = BufReader::with_capacity(BUFFER, tokio::fs::File::open(source).await?);
                let mut upload = BufWriter::new(store.clone(), key(prefix, name));
                tokio::io::copy_buf(&mut file, &mut upload).await?;
                Ok(upload.shutdown().await?)
            }
        }
    }

    pub async fn open(&self, name: &str) -> Result<Box<dyn AsyncBufRead + Send + Unpin>> {
        self.open_part(name, 0, u64::MAX).await
    }

    /// The reader may give more than `bytes`.
    pub async fn open_part(
        &self,
        name: &str,
        offset: u64,
        bytes: u64,
    ) -> Result<Box<dyn AsyncBufRead + Send + Unpin>> {
        match self {
            Self::Own(dir) | Self::Shared(dir) => Self::open_file(&dir.join(name), offset, bytes).await,
            Self::S3(store, prefix) => {
                let range = (bytes < u64::MAX).then(|| (offset..offset.saturating_add(bytes)).into());
                let options = GetOptions { range, ..GetOptions::default() };
                Ok(Box::new(StreamReader::new(
                    store.get_opts(&key(prefix, name), options).await?.into_stream(),
                )))
            }
        }
    }

    pub async fn open_file(
        path: &Path,
        offset: u64,
        bytes: u64,
    ) -> Result<Box<dyn AsyncBufRead + Send + Unpin>> {
        let mut file = tokio::fs::File::open(path).await?;
        if offset > 0 {
            file.seek(io::SeekFrom::Start(offset)).await?;
        }
        Ok(Box::new(BufReader::with_capacity(bytes.clamp(1, BUFFER as u64) as usize, file)))
    }

    pub async fn get(&self, name: String) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(&name).await?.read_to_end(&mut bytes).await?;
        Ok(bytes)
    }

    /// Returns the sorted names of a folder's files, each prefixed with the folder's name.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let mut names = match self {
            Self::Own(dir) | Self::Shared(dir) => {
                let dir = dir.join(folder);
                spawn_blocking(move || match fs::read_dir(dir) {
                    Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
                    entries => entries?
                        .map(|entry| Ok(entry?.file_name().display().to_string()))
                        .collect::<io::Result<_>>(),
                })
                .await??
            }
            Self::S3(store, prefix) => {
                let objects = store.list(Some(&key(prefix, folder)));
                objects
                    .map_ok(|object| object.location.filename().unwrap_or_default().to_owned())
                    .try_collect()
                    .await
                    .map_err(once)?
            }
        };
        names.sort();
        Ok(names.into_iter().map(|name| format!("{folder}/{name}")).collect())
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        match self {
            Self::Own(dir) | Self::Shared(dir) => Ok(tokio::fs::remove_file(dir.join(name)).await?),
            Self::S3(store, prefix) => Ok(store.delete(&key(prefix, name)).await?),
        }
    }

    pub async fn remove_folder(&self, folder: &str) -> Result<()> {
        match self {
            Self::Own(dir) | Self::Shared(dir) => {
                let dir = dir.join(folder);
                Ok(spawn_blocking(move || files::remove_dir(&dir)).await??)
            }
            Self::S3(store, prefix) => {
                let keys = store.list(Some(&key(prefix, folder))).map_ok(|object| object.location).boxed();
                Ok(store.delete_stream(keys).try_collect::<Vec<_>>().await.map(drop)?)
            }
        }
    }
}

/// Drops the error's chain of causes, since its text already includes them.
fn once(error: object_store::Error) -> anyhow::Error {
    anyhow!("{error}")
}

fn key(prefix: &str, name: &str) -> object_store::path::Path {
    // The prefix was checked when the blob store was opened, and the names are this program's own.
    object_store::path::Path::parse(format!("{prefix}/{name}")).unwrap_or_default()
}

/// Creates a file, and returns `Ok` once its content and its name are on disk.
async fn create(path: PathBuf, make: impl FnOnce(&Path) -> io::Result<()> + Send + 'static) -> Result<()> {
    spawn_blocking(move || {
        let folder = path.parent().unwrap_or(&path);
        let create = || {
            files::create_private_dir(folder)?;
            make(&path)?;
            File::open(&path)?.sync_data()?;
            File::open(folder)?.sync_all()
        };
        create().with_context(|| format!("cannot write {}", path.display()))
    })
    .await?
}
