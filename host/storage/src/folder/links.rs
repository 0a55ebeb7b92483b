//! Follows the links in a granted folder. cap-std refuses every absolute link, even one that stays inside.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, Metadata, OpenOptions, OpenOptionsExt};
use nmhost_runtime_base::{PrivateFilter, real_path};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::without_blocking;

/// As many as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// A granted folder, or a folder of the application's localized files.
pub(super) struct Root {
    pub dir: Arc<Dir>,
    pub filter: PrivateFilter,
    /// The path by which it was granted, if it was.
    pub granted_as: Option<PathBuf>,
}

/// Whether a path was refused because it leads out of its folder. Such an error has no OS error code.
pub(super) fn leads_out(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied && error.raw_os_error().is_none()
}

impl Root {
    /// The folder's path on this machine, with all links resolved.
    pub fn real_path(&self) -> io::Result<PathBuf> {
        real_path(&*self.dir)
    }

    pub fn open(&self, path: &Path) -> io::Result<std::fs::File> {
        let mut options = without_blocking();
        options.read(true);
        let opened = match self.dir.open_with(path, &options) {
            Err(error) if leads_out(&error) => self.dir.open_with(self.follow(path)?, &options),
            opened => opened,
        };
        self.filter.check(opened?.into_std())
    }

    /// As [`open`](Self::open), for a file whose metadata is wanted too. A job may open very many.
    pub fn open_input(&self, path: &Path) -> io::Result<(std::fs::File, std::fs::Metadata)> {
        self.filter.open_plain_file(&self.dir, path).map(Ok).unwrap_or_else(|| {
            let file = self.open(path)?;
            file.metadata().map(|metadata| (file, metadata))
        })
    }

    /// `path` must have no absolute links.
    pub fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(OFlags::PATH.bits() as i32);
        self.filter.check(self.dir.open_with(path, &options)?)?.metadata()
    }

    /// Resolves the links in `path`, and returns a path beneath this folder, which need not exist. Nothing outside the
    /// folder is examined. The result is still opened through cap-std, so a link that changes meanwhile is harmless.
    pub fn follow(&self, path: &Path) -> io::Result<PathBuf> {
        let names = |path: &Path| Vec::from_iter(path.iter().rev().map(OsString::from));
        let (mut followed, mut left, mut links) = (PathBuf::new(), names(path), 0);
        while let Some(name) = left.pop() {
            let target = match name.as_encoded_bytes() {
                b"." => continue,
                b".." if followed.pop() => continue,
                b".." => {
                    // The rest of the path may lead back into the folder.
                    let mut outside = self.real_path()?;
                    outside.pop();
                    while left.pop_if(|name| name == "..").is_some() {
                        outside.pop();
                    }
                    outside.extend(left.drain(..).rev());
                    outside
                }
                _ => match self.dir.symlink_metadata(followed.join(&name)) {
                    Ok(metadata) if metadata.is_symlink() => {
                        self.dir.read_link_contents(followed.join(&name))?
                    }
                    Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                    _ => {
                        followed.push(name);
                        continue;
                    }
                },
            };
            links += 1;
            if links > MAX_LINKS {
                return Err(Errno::LOOP.into());
            }
            if target.is_absolute() {
                // The target may be a folder above this one, from which the rest of the path leads back in.
                let whole = target.join(PathBuf::from_iter(left.iter().rev()));
                (followed, left) = (PathBuf::new(), names(self.beneath(&whole)?));
            } else {
                left.extend(names(&target));
            }
        }
        Ok(Path::new(".").join(followed))
    }

    fn beneath<'a>(&self, absolute: &'a Path) -> io::Result<&'a Path> {
        let real = self.real_path()?;
        let mut inside = [&real].into_iter().chain(&self.granted_as);
        inside.find_map(|root| absolute.strip_prefix(root).ok()).ok_or(io::ErrorKind::PermissionDenied.into())
    }
}
