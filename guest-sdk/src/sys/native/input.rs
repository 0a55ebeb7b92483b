//! Lists and reads real files, by the same rules as the real host.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Instant;

use nmhost_protocol::abi::{FileInfo, HostError};
use nmhost_protocol::commit::LOG_FOLDER;
use nmhost_protocol::listing::{
    self, FileState, FileVersion, Kind, Listing, MARKS, PEEKED, Query, SUCCESS, Stamp, Tree, WriterWait,
};

use super::storage::failed;

type Result<T> = std::result::Result<T, HostError>;

struct LocalTree;

pub fn list(query: &Query) -> Result<Vec<FileInfo>> {
    let mut wait = WriterWait::default();
    loop {
        let (began, (real, kind)) =
            (Instant::now(), resolve(query.path.as_ref()).map_err(failed(&query.path))?);
        match listing::walk(&mut LocalTree, query, real, kind)? {
            Listing::Files(files) => return Ok(files),
            Listing::Busy(busy) => std::thread::sleep(wait.next_pause(&query.path, busy, began.elapsed())?),
        }
    }
}

fn resolve(path: &Path) -> io::Result<(PathBuf, Kind)> {
    Ok((fs::canonicalize(path)?, fs::metadata(path)?.file_type().into()))
}

fn state(file: &File) -> io::Result<FileState> {
    Ok(FileState::of(&file.metadata()?, 1))
}

fn read_at(mut file: &File, into: &mut [u8], offset: u64) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(into)
}

impl Tree for LocalTree {
    fn entries(&mut self, real: &Path, shown: &str) -> Result<Vec<(OsString, Kind)>> {
        let entry = |entry: fs::DirEntry| Ok((entry.file_name(), entry.file_type()?.into()));
        fs::read_dir(real).and_then(|all| all.map(|next| entry(next?)).collect()).map_err(failed(shown))
    }

    fn follow(&mut self, link: &Path, shown: &str) -> Result<Option<(PathBuf, Kind)>> {
        match resolve(link) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(failed(shown)(error)),
            resolved => Ok(resolved.ok()),
        }
    }

    fn describe(&mut self, real: &Path, path: String) -> Result<FileInfo> {
        let version = File::open(real)
            .and_then(|file| FileVersion::new(state(&file)?, |into, offset| read_at(&file, into, offset)))
            .map_err(failed(&path))?;
        Ok(FileInfo { path, bytes: version.listed().bytes, version: Some(version.to_string()) })
    }

    fn stamp(&mut self, real: &Path) -> Result<Stamp> {
        let log = fs::read_dir(real.join(LOG_FOLDER)).into_iter().flatten().flatten();
        let log = log.map(|entry| entry.file_name().display().to_string()).collect();
        let success = fs::symlink_metadata(real.join(SUCCESS)).ok().map(|file| FileState::of(&file, 1));
        Ok(Stamp { log, success: success.map(|file| (file.inode.number, file.modified)) })
    }

    fn peek(&mut self, real: &Path) -> Result<Vec<String>> {
        let first = fs::read_dir(real).into_iter().flatten().flatten().take(PEEKED);
        let marks = MARKS.into_iter().filter(|mark| real.join(mark).exists()).map(String::from);
        Ok(first.map(|entry| entry.file_name().display().to_string()).chain(marks).collect())
    }
}

/// Reads a file up to the size that it was listed with.
pub struct FileReader {
    file: File,
    info: FileInfo,
    offset: u64,
}

impl FileReader {
    pub fn open(info: FileInfo, offset: u64) -> Result<Self> {
        let reader = Self { file: File::open(&info.path).map_err(failed(&info.path))?, info, offset };
        reader.check().map(|()| reader)
    }

    /// Appends up to `room` bytes.
    pub fn read(&mut self, into: &mut Vec<u8>, room: usize) -> Result<usize> {
        let (start, count) = (into.len(), self.info.bytes.saturating_sub(self.offset).min(room as u64));
        into.resize(start + count as usize, 0);
        let read = read_at(&self.file, &mut into[start..], self.offset).map_err(failed(&self.info.path));
        self.check().and(read).inspect_err(|_| into.truncate(start))?;
        self.offset += count;
        Ok(count as usize)
    }

    fn check(&self) -> Result<()> {
        let FileInfo { path, version, .. } = &self.info;
        let Some(version) = version.as_deref().and_then(FileVersion::parse) else { return Ok(()) };
        let (file, now) = (&self.file, state(&self.file).map_err(failed(path))?);
        let change = version.change_in(now, || state(file), |into, offset| read_at(file, into, offset));
        change.map_err(failed(path))?.map_or(Ok(()), |how| Err(listing::changed(path, how)))
    }
}
