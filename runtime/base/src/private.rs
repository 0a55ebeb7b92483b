//! Hides private folders inside grants. State folders and compile caches are private, since they hold keys and
//! native code.
//!
//! A marker file makes a folder private, so each process also knows those of other daemons. Guests can neither make
//! a marker nor move a folder that holds a private one. So a private folder keeps its path, and checking the path of
//! what has been opened is safe against links that change meanwhile.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::Dir;
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, openat2, statat};
use rustix::io::Errno;

pub const PRIVATE_MARKER: &str = ".nmhost-private";
/// No private folder has a longer path, which bounds the cost of a check.
const MAX_PATH: usize = 1024;

/// Makes a folder private. Returns whether it was not private before.
pub fn mark_private(dir: &Path) -> io::Result<bool> {
    if is_private(dir) {
        return Ok(false);
    }
    if fs::canonicalize(dir)?.as_os_str().len() > MAX_PATH {
        return Err(io::Error::other(format!("its path is longer than {MAX_PATH} bytes")));
    }
    match File::create_new(dir.join(PRIVATE_MARKER)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        created => created.map(|_| true),
    }
}

pub fn is_private(dir: &Path) -> bool {
    dir.as_os_str().len() <= MAX_PATH && dir.join(PRIVATE_MARKER).symlink_metadata().is_ok()
}

/// Where an open file or folder is, with no links in the path.
pub fn real_path(opened: impl AsFd) -> io::Result<PathBuf> {
    fs::read_link(format!("/proc/self/fd/{}", opened.as_fd().as_raw_fd()))
}

/// Keeps a guest out of the private folders beneath one grant. The default hides nothing, and is for the folders
/// that the host lays out for a guest.
#[derive(Clone, Debug, Default)]
pub struct PrivateFilter {
    grant: Option<Arc<Path>>,
}

impl PrivateFilter {
    pub fn of_grant(dir: &Dir) -> Self {
        Self { grant: Some(real_path(dir).unwrap_or_default().into()) }
    }

    pub fn is_on(&self) -> bool {
        self.grant.is_some()
    }

    /// Fails as for a missing file if what was opened lies in a private folder.
    pub fn check<T: AsFd>(&self, opened: T) -> io::Result<T> {
        let Some(grant) = &self.grant else { return Ok(opened) };
        let is_hidden =
            real_path(&opened)?.ancestors().take_while(|folder| *folder != &**grant).any(is_private);
        if is_hidden { Err(Errno::NOENT.into()) } else { Ok(opened) }
    }

    /// Opens a plain file for reading in fewer system calls than [`check`](Self::check) needs. With no link and no `..`
    /// in it, a path itself names the folders that the file lies in. `None` leaves any other case to the caller.
    pub fn open_plain_file(&self, dir: &Dir, path: &Path) -> Option<(File, Metadata)> {
        let (flags, resolve) =
            (OFlags::NONBLOCK | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
        // As in `check`, the grant itself does not count.
        let is_inner = |folder: &&Path| folder.file_name().is_some();
        let is_private =
            |folder: &Path| statat(dir, folder.join(PRIVATE_MARKER), AtFlags::SYMLINK_NOFOLLOW).is_ok();
        if path.as_os_str().len() > MAX_PATH || path.components().any(|part| part == Component::ParentDir) {
            return None;
        }
        let file = File::from(openat2(dir, path, flags, Mode::empty(), resolve).ok()?);
        let metadata = file.metadata().ok().filter(Metadata::is_file)?;
        let is_hidden = self.is_on() && path.ancestors().skip(1).filter(is_inner).any(is_private);
        (!is_hidden).then_some((file, metadata))
    }

    pub fn open_dir(&self, dir: &Dir, path: impl AsRef<Path>) -> io::Result<Dir> {
        self.check(dir.open_dir(path)?)
    }

    /// Whether a listing of `dir` leaves out its subfolder `name`.
    pub fn hides(&self, dir: &Dir, name: impl AsRef<Path>) -> bool {
        self.is_on() && dir.symlink_metadata(name.as_ref().join(PRIVATE_MARKER)).is_ok()
    }

    /// Refuses the marker's name for a new entry. Some file systems ignore case.
    pub fn check_name(&self, name: &OsStr) -> io::Result<()> {
        if self.is_on() && name.eq_ignore_ascii_case(PRIVATE_MARKER) {
            Err(Errno::PERM.into())
        } else {
            Ok(())
        }
    }

    /// Whether the entry `name` of `dir` is a folder that must not be moved or replaced, since it is private or
    /// holds one that is. A folder that cannot be read may be another account's.
    pub fn holds_private(&self, dir: &Dir, name: impl AsRef<Path>) -> io::Result<bool> {
        if !self.is_on() || !dir.symlink_metadata(&name).is_ok_and(|entry| entry.is_dir()) {
            return Ok(false);
        }
        let mut folders = vec![real_path(dir)?.join(name)];
        while let Some(folder) = folders.pop() {
            let entries = match fs::read_dir(&folder) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(true),
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                entries => entries?,
            };
            for entry in entries {
                let entry = entry?;
                if entry.file_name() == PRIVATE_MARKER {
                    return Ok(true);
                }
                let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                folders.extend(
                    Some(entry.path()).filter(|path| is_folder && path.as_os_str().len() <= MAX_PATH),
                );
            }
        }
        Ok(false)
    }
}

#[test]
fn no_spelling_opens_a_private_file_as_a_plain_one() {
    let root = tempfile::tempdir().unwrap();
    let at = |path: &str| root.path().join(path);
    fs::create_dir_all(at("grant/open/state/keys")).unwrap();
    for file in ["outside", "grant/open/data", "grant/open/state/key", "grant/open/state/keys/key"] {
        fs::write(at(file), "x").unwrap();
    }
    mark_private(&at("grant/open/state")).unwrap();
    std::os::unix::fs::symlink("open/state/keys", at("grant/link")).unwrap();
    let dir = Dir::open_ambient_dir(at("grant"), cap_std::ambient_authority()).unwrap();
    let opens = |path: &str| PrivateFilter::of_grant(&dir).open_plain_file(&dir, path.as_ref()).is_some();

    assert!(opens("open/data") && opens("./open//data"));
    let padded = format!("{}open/state/key", "./".repeat(MAX_PATH));
    let private = ["open/state/key", "./open//state/./keys/key", "open/state", "link/key", &padded];
    for path in
        private.into_iter().chain(["open/../open/state/key", "../outside", at("outside").to_str().unwrap()])
    {
        assert!(!opens(path), "{path}");
    }
}
