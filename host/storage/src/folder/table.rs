//! A granted folder as the storage of the commit protocol. Every path is opened beneath the table's own folder.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use nmhost_protocol::AttemptId;
use nmhost_protocol::abi::{HostError, Staged};
use nmhost_protocol::commit::{Journal, TableStore};
use nmhost_protocol::listing::check_size;
use rustix::fs::OFlags;
use tokio_util::sync::CancellationToken;

use super::links::leads_out;
use super::location::{OutputLocation, create_folder, move_parts, publisher_of, unless_missing};
use super::staged::new_staged_name;
use super::sync::{sync_and_close, sync_folder};
use super::{failed, without_blocking};
use crate::{blocking, check_log_size, commit_fence};

type Result<T> = std::result::Result<T, HostError>;

#[derive(Clone)]
pub(super) struct FolderTable {
    dir: Arc<Dir>,
    place: OutputLocation,
    /// The table's path as the user wrote it.
    shown: String,
    closed: CancellationToken,
}

impl FolderTable {
    pub fn new(dir: Dir, place: OutputLocation, shown: String, closed: CancellationToken) -> Self {
        Self { dir: Arc::new(dir), place, shown, closed }
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let table = self.clone();
        blocking(move || work(&table)).await
    }

    async fn run_io(&self, work: impl FnOnce(&Self) -> io::Result<()> + Send + 'static) -> Result<()> {
        self.run(|table| work(table).map_err(|error| table.failed(error))).await
    }

    fn failed(&self, error: io::Error) -> HostError {
        let why = match error.kind() {
            io::ErrorKind::NotFound => {
                "another job has replaced the table, or has taken this job for dead; run it again"
            }
            _ if leads_out(&error) => {
                "a partition's folder is a link that leads out of the table; save to its target"
            }
            _ => return failed(&self.shown)(error),
        };
        failed(&self.shown)(io::Error::other(why))
    }

    fn open_folder(&self, path: &str) -> io::Result<Option<Dir>> {
        match self.place.filter.open_dir(&self.dir, Path::new(".").join(path)) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Ok(None)
            }
            opened => opened.map(Some),
        }
    }

    /// Links are not followed, so they are removed like files.
    fn list(&self, mut folders: Vec<String>, is_recursive: bool) -> Result<Vec<String>> {
        let (mut paths, mut count, mut bytes, failed) = (Vec::new(), 0, 0, failed(&self.shown));
        while let Some(folder) = folders.pop() {
            let Some(dir) = self.open_folder(&folder).map_err(&failed)? else { continue };
            for entry in dir.entries().map_err(&failed)? {
                let name = entry.map_err(&failed)?.file_name();
                let path = Path::new(&folder).join(&name).display().to_string();
                (count, bytes) = (count + 1, bytes + path.len());
                check_size(&self.shown, count, bytes)?;
                let descends = is_recursive && dir.symlink_metadata(&name).is_ok_and(|entry| entry.is_dir());
                if descends { folders.push(path) } else { paths.push(path) }
            }
        }
        Ok(paths)
    }

    fn write_and_reveal(&self, path: String, staged: Staged, bytes: &[u8]) -> io::Result<()> {
        let staging = self.place.open_staging()?;
        let mut file = staging.open_with(&staged.0, OpenOptions::new().write(true).create_new(true))?;
        file.write_all(bytes)?;
        sync_and_close(file)?;
        move_parts(&self.place.filter, &staging, &self.dir, &[(path, staged)])
    }

    fn remove(&self, paths: &[String]) -> io::Result<()> {
        let mut folders = BTreeSet::new();
        for (folder, name) in paths.iter().map(|path| split(path)) {
            // A folder that cannot be entered has had no part revealed in it, and must not keep a write from being undone.
            let dir = match self.open_folder(folder) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
                dir => dir?,
            };
            if let Some(dir) = dir {
                unless_missing(dir.remove_file(name))?;
                folders.insert(folder);
            }
        }
        folders
            .iter()
            .try_for_each(|folder| unless_missing(sync_folder(&self.dir, Path::new(".").join(folder))))?;
        // An empty partition folder would look like a partition to other engines. One that is not empty stays.
        for folder in folders.iter().rev().flat_map(|folder| Path::new(folder).ancestors()) {
            if folder.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'=')) {
                let _ = self.dir.remove_dir(folder);
            }
        }
        Ok(())
    }
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

impl TableStore for FolderTable {
    async fn entries(&self, folders: &[String]) -> Result<Vec<String>> {
        let folders = folders.to_vec();
        self.run(|table| table.list(folders, false)).await
    }

    async fn files(&self, folders: &[String]) -> Result<Vec<String>> {
        let folders = folders.to_vec();
        self.run(|table| table.list(folders, true)).await
    }

    async fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let path = path.to_owned();
        self.run(move |table| {
            let shown = format!("{}/{path}", table.shown);
            let opened = table.dir.open_with(&path, without_blocking().read(true));
            let file = match opened.and_then(|file| table.place.filter.check(file)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                file => file.map_err(failed(&shown))?,
            };
            let (size, mut bytes) = (file.metadata().map_err(failed(&shown))?.len(), Vec::new());
            check_log_size(&shown, size)?;
            file.take(size).read_to_end(&mut bytes).map_err(failed(&shown))?;
            Ok(Some(bytes))
        })
        .await
    }

    async fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.reveal_with(path, &Staged(new_staged_name()), bytes).await
    }

    async fn touch(&self, path: &str) -> Result<()> {
        let path = path.to_owned();
        self.run_io(move |table| {
            let (folder, name) = split(&path);
            let folder = create_folder(&table.place.filter, &table.dir, folder.as_ref())?;
            let mut options = OpenOptions::new();
            options
                .write(true)
                .create(true)
                .custom_flags((OFlags::NONBLOCK | OFlags::NOFOLLOW).bits() as i32);
            match folder.open_with(name, &options) {
                // Only the owner may set a file's time, and nothing depends on it.
                Ok(file) => _ = file.into_std().set_modified(SystemTime::now()),
                Err(_) if folder.symlink_metadata(name).is_ok() => {}
                Err(error) => return Err(error),
            }
            sync_folder(&folder, ".")
        })
        .await
    }

    async fn delete(&self, paths: &[String]) -> Result<()> {
        let paths = paths.to_vec();
        self.run_io(move |table| table.remove(&paths)).await
    }

    async fn stage(&self, _: &str) -> Result<Staged> {
        Ok(Staged(new_staged_name()))
    }

    async fn reveal(&self, files: &[(String, Staged)]) -> Result<()> {
        let files = files.to_vec();
        self.run_io(move |table| {
            move_parts(&table.place.filter, &table.place.open_staging()?, &table.dir, &files)
        })
        .await
    }

    async fn reveal_with(&self, path: &str, staged: &Staged, bytes: Vec<u8>) -> Result<()> {
        let (path, staged) = (path.to_owned(), staged.clone());
        self.run_io(move |table| table.write_and_reveal(path, staged, &bytes)).await
    }

    async fn revoke(&self, journal: &Journal, _: &str) -> Result<()> {
        let writer = OutputLocation { attempt: journal.attempt, token: journal.token, ..self.place.clone() };
        self.run_io(move |table| writer.discard_in(&table.dir).and_then(|()| sync_folder(&table.dir, ".")))
            .await
    }

    async fn publisher(&self) -> Option<AttemptId> {
        self.run(|table| Ok(publisher_of(&table.dir))).await.ok().flatten()
    }

    async fn sleep(&self, time: Duration) -> Result<()> {
        commit_fence::sleep(&self.closed, time).await
    }

    fn random(&self) -> u64 {
        rand::random()
    }
}
