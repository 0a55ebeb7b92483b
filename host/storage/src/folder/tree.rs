//! Lists a granted folder.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, FileType, MetadataExt};
use nmhost_protocol::abi::{FileInfo, HostError};
use nmhost_protocol::commit::LOG_FOLDER;
use nmhost_protocol::listing::{self, Kind, Listing, MARKS, PEEKED, Query, SUCCESS, Stamp, Tree, check_size};
use rustix::io::Errno;
use tokio_util::sync::CancellationToken;

use super::links::Root;
use super::{Folders, failed};
use crate::check_cancelled;

/// Each file is opened and sampled for its version, while the job waits.
const MAX_THREADS: usize = 4;
const FILES_PER_THREAD: usize = 256;

type Result<T> = std::result::Result<T, HostError>;

/// A granted folder as a tree to walk. Its real paths are host paths, so the walk can check whether the grant itself
/// lies inside a table.
struct FolderTree<'a> {
    folders: &'a Folders,
    root: Root,
    root_path: PathBuf,
    with_versions: bool,
    cancelled: &'a CancellationToken,
}

impl Folders {
    pub fn list(&self, query: &Query, cancelled: &CancellationToken) -> Result<Listing> {
        let (root, path) = self.locate(&query.path, false)?;
        let root_path = root.real_path().map_err(failed(&query.path))?;
        // Localized files need no version, because each host has its own copy and checks it by hash.
        let with_versions = root.granted_as.is_some() && !query.is_unfiltered;
        let mut tree = FolderTree { folders: self, root, root_path, with_versions, cancelled };
        let (real, kind) = tree.resolve(&path).map_err(failed(&query.path))?;
        listing::walk(&mut tree, query, real, kind)
    }
}

fn kind_of(kind: FileType) -> Kind {
    match kind {
        _ if kind.is_file() => Kind::File,
        _ if kind.is_dir() => Kind::Folder,
        _ if kind.is_symlink() => Kind::Link,
        _ => Kind::Special,
    }
}

impl FolderTree<'_> {
    fn resolve(&self, inner: &Path) -> io::Result<(PathBuf, Kind)> {
        let inner = self.root.follow(inner)?;
        let kind = kind_of(self.root.metadata(&inner)?.file_type());
        Ok((self.root_path.join(inner).components().collect(), kind))
    }

    /// Opens a folder that is not being listed, which may be above the grant. That reveals to the guest only whether its
    /// own folder is part of a table.
    fn open_to_peek(&self, real: &Path) -> io::Result<Dir> {
        match self.inner(real) {
            Ok(inner) => self.root.dir.open_dir(inner),
            Err(_) if self.root.granted_as.is_some() => Dir::open_ambient_dir(real, ambient_authority()),
            Err(error) => Err(error),
        }
    }

    fn info(&self, real: &Path, path: String) -> Result<FileInfo> {
        let described = self.inner(real).and_then(|inner| {
            if !self.with_versions {
                return Ok((self.root.dir.metadata(inner)?.len(), None));
            }
            let (file, metadata) = self.root.open_input(&inner)?;
            Ok((metadata.len(), Some(self.folders.version_of(&file, &metadata)?.to_string())))
        });
        let (bytes, version) = described.map_err(failed(&path))?;
        Ok(FileInfo { path, bytes, version })
    }

    /// Converts a real path to one that is relative to the grant.
    fn inner(&self, real: &Path) -> io::Result<PathBuf> {
        let inner = real.strip_prefix(&self.root_path).map_err(|_| io::ErrorKind::PermissionDenied)?;
        Ok(Path::new(".").join(inner))
    }
}

impl Tree for FolderTree<'_> {
    fn entries(&mut self, real: &Path, shown: &str) -> Result<Vec<(OsString, Kind)>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let Root { dir, filter, .. } = &self.root;
        let folder = self.inner(real).and_then(|inner| filter.open_dir(dir, inner)).map_err(failed(shown))?;
        for entry in folder.entries().map_err(failed(shown))? {
            let entry = entry.map_err(failed(shown))?;
            let mut kind = kind_of(entry.file_type().map_err(failed(shown))?);
            // Some file systems do not return the type with the name.
            if kind == Kind::Special {
                match entry.metadata() {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    metadata => kind = kind_of(metadata.map_err(failed(shown))?.file_type()),
                }
            }
            let name = entry.file_name();
            if kind == Kind::Folder && filter.hides(&folder, &name) {
                continue;
            }
            bytes += name.len();
            entries.push((name, kind));
            check_size(shown, entries.len(), bytes)?;
        }
        Ok(entries)
    }

    fn follow(&mut self, link: &Path, shown: &str) -> Result<Option<(PathBuf, Kind)>> {
        let leads_nowhere = |error: &io::Error| {
            matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
        };
        match self.inner(link).and_then(|inner| self.resolve(&inner)) {
            Err(error) if leads_nowhere(&error) => Ok(None),
            resolved => resolved.map(Some).map_err(failed(shown)),
        }
    }

    fn describe(&mut self, real: &Path, path: String) -> Result<FileInfo> {
        self.info(real, path)
    }

    fn describe_all(&mut self, files: Vec<(PathBuf, String)>) -> Result<Vec<FileInfo>> {
        let describe = |some: &[(PathBuf, String)]| -> Result<Vec<FileInfo>> {
            some.iter()
                .map(|(real, path)| self.check_cancelled().and_then(|()| self.info(real, path.clone())))
                .collect()
        };
        let mut shares = files.chunks(files.len().div_ceil(MAX_THREADS).max(FILES_PER_THREAD));
        let first = shares.next().unwrap_or_default();
        std::thread::scope(|scope| {
            let start =
                |share| (share, std::thread::Builder::new().spawn_scoped(scope, move || describe(share)));
            let (others, mut all) = (Vec::from_iter(shares.map(start)), describe(first)?);
            for (share, thread) in others {
                all.extend(
                    thread.map_or_else(|_| describe(share), |it| it.join().expect("it does not panic"))?,
                );
            }
            Ok(all)
        })
    }

    fn stamp(&mut self, real: &Path) -> Result<Stamp> {
        let Ok(dir) = self.open_to_peek(real) else { return Ok(Stamp::default()) };
        let log = dir.read_dir(LOG_FOLDER).into_iter().flatten().map_while(io::Result::ok).take(PEEKED);
        let log = log.map(|entry| entry.file_name().display().to_string()).collect();
        let success = dir.symlink_metadata(SUCCESS).ok();
        Ok(Stamp {
            log,
            success: success.map(|file| (file.ino(), (file.mtime() << 30 | file.mtime_nsec()) as u64)),
        })
    }

    fn peek(&mut self, real: &Path) -> Result<Vec<String>> {
        let Ok(dir) = self.open_to_peek(real) else { return Ok(Vec::new()) };
        let first = dir.entries().into_iter().flatten().map_while(io::Result::ok).take(PEEKED);
        let mut names = Vec::from_iter(first.map(|entry| entry.file_name().display().to_string()));
        // Look for the marks by name, since the listing may be incomplete, or the folder searchable but unreadable.
        if matches!(names.len(), 0 | PEEKED) {
            names.extend(
                MARKS.into_iter().filter(|mark| dir.symlink_metadata(mark).is_ok()).map(String::from),
            );
        }
        Ok(names)
    }

    fn check_cancelled(&self) -> Result<()> {
        check_cancelled(self.cancelled)
    }
}
