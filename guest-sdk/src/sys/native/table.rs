//! A real folder as the storage of the commit protocol.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{fs, io};

use nmhost_protocol::AttemptId;
use nmhost_protocol::abi::{HostError, Staged};
use nmhost_protocol::commit::{Journal, TableStore};
use nmhost_protocol::listing::STAGING_PREFIX;

use super::storage::failed;

type Result<T> = std::result::Result<T, HostError>;

pub struct LocalTable {
    pub path: String,
    pub staging: PathBuf,
}

pub fn staging_name(attempt: AttemptId, token: u64) -> String {
    format!("{STAGING_PREFIX}{attempt}-{token:016x}")
}

/// Only a sleep is ever pending here, so polling is enough.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(value) => return value,
            Poll::Pending => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

pub fn move_parts(staging: &Path, root: &Path, files: &[(String, Staged)]) -> io::Result<()> {
    files.iter().try_for_each(|(path, Staged(staged))| {
        let target = root.join(path);
        fs::create_dir_all(target.parent().unwrap_or(root))?;
        fs::rename(staging.join(staged), target)
    })
}

impl LocalTable {
    fn at(&self, path: &str) -> PathBuf {
        Path::new(&self.path).join(path)
    }

    fn unless_missing<T: Default>(&self, result: io::Result<T>) -> Result<T> {
        match result {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Ok(T::default())
            }
            result => result.map_err(failed(&self.path)),
        }
    }

    fn list(&self, mut folders: Vec<String>, is_recursive: bool) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        while let Some(folder) = folders.pop() {
            let entries = fs::read_dir(self.at(&folder)).and_then(Iterator::collect::<io::Result<Vec<_>>>);
            for entry in self.unless_missing(entries)? {
                let path = Path::new(&folder).join(entry.file_name()).display().to_string();
                let descends = is_recursive && entry.file_type().is_ok_and(|kind| kind.is_dir());
                if descends { folders.push(path) } else { paths.push(path) }
            }
        }
        Ok(paths)
    }
}

impl TableStore for LocalTable {
    async fn entries(&self, folders: &[String]) -> Result<Vec<String>> {
        self.list(folders.into(), false)
    }

    async fn files(&self, folders: &[String]) -> Result<Vec<String>> {
        self.list(folders.into(), true)
    }

    async fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.unless_missing(fs::read(self.at(path)).map(Some))
    }

    async fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.reveal_with(path, &self.stage(path).await?, bytes).await
    }

    async fn touch(&self, path: &str) -> Result<()> {
        fs::write(self.at(path), "").map_err(failed(&self.path))
    }

    async fn delete(&self, paths: &[String]) -> Result<()> {
        for path in paths {
            self.unless_missing(fs::remove_file(self.at(path)))?;
            let folders = Path::new(path).ancestors().skip(1).filter_map(Path::to_str);
            folders
                .filter(|folder| folder.contains('='))
                .for_each(|folder| _ = fs::remove_dir(self.at(folder)));
        }
        Ok(())
    }

    async fn stage(&self, _: &str) -> Result<Staged> {
        Ok(Staged(self.random().to_string()))
    }

    async fn reveal(&self, files: &[(String, Staged)]) -> Result<()> {
        move_parts(&self.staging, self.path.as_ref(), files).map_err(failed(&self.path))
    }

    async fn reveal_with(&self, path: &str, staged: &Staged, bytes: Vec<u8>) -> Result<()> {
        fs::write(self.staging.join(&staged.0), bytes).map_err(failed(&self.path))?;
        self.reveal(&[(path.into(), staged.clone())]).await
    }

    async fn revoke(&self, journal: &Journal, _: &str) -> Result<()> {
        self.unless_missing(fs::remove_dir_all(self.at(&staging_name(journal.attempt, journal.token))))
    }

    async fn sleep(&self, time: Duration) -> Result<()> {
        let until = Instant::now() + time;
        std::future::poll_fn(|_| if Instant::now() < until { Poll::Pending } else { Poll::Ready(Ok(())) })
            .await
    }

    fn random(&self) -> u64 {
        RandomState::new().hash_one(0)
    }
}
