//! An output's folder, and the hidden ones beside it. For a write in place, they are inside it.
//!
//! ```text
//! .nmhost-ATTEMPT-TOKEN          what tasks stage
//! .nmhost-ATTEMPT-TOKEN.ready    the chosen parts and _SUCCESS, which one rename makes the output
//! ```
//!
//! A later attempt moves both away before it looks at the output. So wherever a master was frozen, either its
//! rename came first and is seen, or it finds nothing to rename.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cap_std::fs::{Dir, OpenOptions};
use nmhost_protocol::AttemptId;
use nmhost_protocol::abi::Staged;
use nmhost_protocol::commit::supersedes;
use nmhost_protocol::listing::{ASIDE_SUFFIX, STAGING_PREFIX, SUCCESS};
use nmhost_rpc::messages::is_file_name;
use nmhost_runtime_base::PrivateFilter;
use rustix::fs::{RenameFlags, XattrFlags, fgetxattr, fsetxattr, renameat_with};

use super::sync::{sync_and_close, sync_folder};
use super::without_blocking;

const READY: &str = ".ready";
/// A file in the staging folder, which the master's host keeps locked.
const LOCK: &str = "lock";
/// A staging folder that is unlocked is abandoned once it has not changed for this long. The lock alone cannot tell,
/// since some shared file systems keep each machine's locks apart.
const ABANDONED_AFTER: Duration = Duration::from_secs(12 * 60 * 60);
/// The attribute of `_SUCCESS` that names the attempt which published it.
const SIGNATURE: &str = "user.nmhost.attempt";
/// On file systems without extended attributes, this file beside `_SUCCESS` names the attempt.
pub(super) const SIGNATURE_FILE: &str = ".nmhost-attempt";

/// Where an output is staged and published.
#[derive(Clone)]
pub(super) struct OutputLocation {
    pub grant: Arc<Dir>,
    pub filter: PrivateFilter,
    /// The folder that holds the hidden ones.
    pub parent: PathBuf,
    /// The output's name in `parent`, which is empty for a write in place.
    pub name: PathBuf,
    pub attempt: AttemptId,
    pub token: u64,
}

pub(super) fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Removes a folder or a file, although others may be changing or removing it.
fn remove_all(parent: &Dir, name: &str) -> io::Result<()> {
    const TRIES: usize = 100;
    let mut removed = Ok(());
    for _ in 0..TRIES {
        removed = match parent.symlink_metadata(name) {
            Err(error) => return unless_missing(Err(error)),
            Ok(entry) if entry.is_dir() => parent.remove_dir_all(name),
            Ok(_) => parent.remove_file(name),
        };
    }
    removed.and(Err(io::ErrorKind::DirectoryNotEmpty.into()))
}

impl OutputLocation {
    fn hidden(&self, suffix: &str) -> String {
        format!("{STAGING_PREFIX}{}-{:016x}{suffix}", self.attempt, self.token)
    }

    pub fn staging(&self) -> PathBuf {
        self.parent.join(self.hidden(""))
    }

    pub fn open_parent(&self) -> io::Result<Dir> {
        self.filter.open_dir(&self.grant, &self.parent)
    }

    pub fn open_staging(&self) -> io::Result<Dir> {
        self.filter.open_dir(&self.grant, self.staging())
    }

    /// Creates the staging folder and any missing parents, and gives its lock.
    pub fn create_staging(&self) -> io::Result<File> {
        self.filter.check_name(self.name.as_os_str())?;
        let mut folder = self.grant.try_clone()?;
        for name in &self.staging() {
            self.filter.check_name(name)?;
            // Create only missing folders, because an existing one may have a read-only parent.
            let created = if folder.exists(name) { Ok(()) } else { folder.create_dir(name) };
            folder = self.filter.open_dir(&folder, name).map_err(|error| created.err().unwrap_or(error))?;
        }
        let lock = folder.open_with(LOCK, OpenOptions::new().write(true).create_new(true))?.into_std();
        // Where there are no locks, the folder's age must do.
        let _ = lock.try_lock();
        Ok(lock)
    }

    /// Refuses to replace a folder that is private, or holds one that is.
    fn check_replaceable(&self, parent: &Dir) -> io::Result<()> {
        if self.filter.holds_private(parent, &self.name)? {
            return Err(io::Error::other(
                "it holds a state folder or a compile cache of nmhost, or a folder that cannot be read; \
                 choose another output",
            ));
        }
        Ok(())
    }

    /// Opens what is at the output's path, if that is a folder.
    pub fn open_replaceable(&self) -> io::Result<Option<Dir>> {
        let parent = self.open_parent()?;
        self.check_replaceable(&parent)?;
        let is_folder = parent.symlink_metadata(&self.name).is_ok_and(|entry| entry.is_dir());
        is_folder.then(|| self.filter.open_dir(&parent, &self.name)).transpose()
    }

    pub fn is_taken(&self) -> bool {
        self.grant.symlink_metadata(self.parent.join(&self.name)).is_ok()
    }

    /// Removes the hidden folders of this application's earlier attempts, which fences them, and any that are abandoned.
    pub fn remove_dead_staging(&self) -> io::Result<()> {
        let entries = match self.grant.read_dir(&self.parent) {
            // A folder may be writable and not readable, and a first attempt has nobody to fence.
            Err(error) if error.kind() == io::ErrorKind::NotFound || self.attempt.number == 1 => {
                return Ok(());
            }
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            let name = entry.file_name().display().to_string();
            let Some(other) = self.owner_of(&name).filter(|_| !name.ends_with(ASIDE_SUFFIX)) else {
                continue;
            };
            let age = || entry.metadata().ok()?.modified().ok()?.into_std().elapsed().ok();
            if supersedes(self.attempt, other.attempt) {
                other.fence()?;
            } else if age().is_some_and(|age| age > ABANDONED_AFTER) && !other.is_locked() {
                // It may be another account's.
                let _ = other.discard();
            }
        }
        Ok(())
    }

    /// The write that a hidden folder of this name belongs to.
    fn owner_of(&self, name: &str) -> Option<Self> {
        let (attempt, token) = name.strip_prefix(STAGING_PREFIX)?.split_once('-')?;
        let (attempt, token) = (attempt.parse().ok()?, u64::from_str_radix(token.get(..16)?, 16).ok()?);
        Some(Self { attempt, token, ..self.clone() })
    }

    fn is_locked(&self) -> bool {
        let lock =
            self.open_staging().and_then(|staging| staging.open_with(LOCK, without_blocking().write(true)));
        lock.is_ok_and(|lock| matches!(lock.into_std().try_lock(), Err(std::fs::TryLockError::WouldBlock)))
    }

    pub fn assemble(&self, files: &[(String, Staged)]) -> io::Result<()> {
        let parent = self.open_parent()?;
        // The order is the opposite of `discard`'s, so if the two race, this is sure to find one folder missing.
        parent.create_dir(self.hidden(READY))?;
        let open = |suffix| self.filter.open_dir(&parent, self.hidden(suffix));
        let (ready, staging) = (open(READY)?, open("")?);
        // Each part was synced when it was finished. Their names must be on the disk before `_SUCCESS` is.
        move_parts(&self.filter, &staging, &ready, files)?;
        let create = |name| ready.open_with(name, OpenOptions::new().write(true).create_new(true));
        let (success, signature) = (create(SUCCESS)?, self.attempt.to_string());
        if fsetxattr(&success, SIGNATURE, signature.as_bytes(), XattrFlags::empty()).is_err() {
            let mut file = create(SIGNATURE_FILE)?;
            file.write_all(signature.as_bytes())?;
            sync_and_close(file)?;
        }
        sync_and_close(success)?;
        sync_folder(&ready, ".")
    }

    /// Syncs the output's directory entry, and those of the parents that may have been created for it. This must happen
    /// before the job is told of its success, and before an old output is removed.
    pub fn sync_parents(&self) -> io::Result<()> {
        let mut folders = self.parent.ancestors().filter(|folder| !folder.as_os_str().is_empty());
        folders.try_for_each(|folder| sync_folder(&self.grant, folder))
    }

    /// Renames the ready folder to the output. An old output takes the hidden name, and is discarded under it.
    pub fn reveal(&self, swaps: bool) -> io::Result<()> {
        let (parent, ready, name) = (self.open_parent()?, self.hidden(READY), &self.name);
        // The guest may have changed where the parent's path leads since the last check.
        if swaps {
            self.check_replaceable(&parent)?;
        }
        let flags = if swaps { RenameFlags::EXCHANGE } else { RenameFlags::NOREPLACE };
        match renameat_with(&parent, &ready, &parent, name, flags) {
            // NFS has no rename flags. There the swap takes two renames, and the output is missing in between.
            Err(rustix::io::Errno::INVAL) if swaps => {
                let old = self.hidden(ASIDE_SUFFIX);
                parent.rename(name, &parent, &old)?;
                let renamed = parent.rename(&ready, &parent, name);
                let _ = parent.rename(&old, &parent, if renamed.is_ok() { ready.as_ref() } else { &**name });
                renamed
            }
            // A plain rename still replaces nothing but an empty folder.
            Err(rustix::io::Errno::INVAL) => parent.rename(&ready, &parent, name),
            renamed => Ok(renamed?),
        }
    }

    /// Keeps an earlier attempt from renaming its folders. What cannot be deleted from them does no harm here.
    fn fence(&self) -> io::Result<()> {
        let parent = self.open_parent()?;
        let discarded = self.discard_in(&parent);
        if ["", READY].iter().any(|suffix| parent.exists(self.hidden(suffix))) { discarded } else { Ok(()) }
    }

    pub fn discard(&self) -> io::Result<()> {
        self.discard_in(&self.open_parent()?)
    }

    /// Removes the hidden folders. They are renamed first, so that no task can add to them. When this succeeds, not even
    /// a master that has them open can publish a file from them. Nothing is created, so a job that has filled the disk
    /// can still free the space.
    pub fn discard_in(&self, parent: &Dir) -> io::Result<()> {
        let gone = ["", READY].map(|suffix| {
            let gone = self.hidden(&format!("{suffix}.gone"));
            // What an interrupted removal has left would be in the way.
            remove_all(parent, &gone)?;
            unless_missing(parent.rename(self.hidden(suffix), parent, &gone)).map(|()| gone)
        });
        let [staging, ready] = gone.map(|gone| remove_all(parent, &gone?));
        staging.and(ready)
    }
}

/// Opens a folder beneath `root`, and creates it if it is missing.
pub(super) fn create_folder(filter: &PrivateFilter, root: &Dir, path: &Path) -> io::Result<Dir> {
    let mut folder = root.try_clone()?;
    for name in path {
        filter.check_name(name)?;
        match folder.create_dir(name) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => folder = filter.open_dir(&folder, name)?,
        }
    }
    Ok(folder)
}

/// Moves staged files to their paths beneath `root`, and syncs the folders that changed.
pub(super) fn move_parts(
    filter: &PrivateFilter,
    staging: &Dir,
    root: &Dir,
    files: &[(String, Staged)],
) -> io::Result<()> {
    let mut changed = BTreeSet::from([Path::new("")]);
    for (path, Staged(staged)) in files {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        if !is_file_name(staged) {
            return Err(io::Error::other(format!("{path:?} was not staged in a folder")));
        }
        filter.check_name(name.as_ref())?;
        staging.rename(staged, &create_folder(filter, root, folder.as_ref())?, name)?;
        changed.extend(Path::new(folder).ancestors());
    }
    changed.into_iter().try_for_each(|folder| sync_folder(root, Path::new(".").join(folder)))
}

/// The attempt that published a folder with one rename.
pub(super) fn publisher_of(folder: &Dir) -> Option<AttemptId> {
    let (open, mut bytes) = (|name| folder.open_with(name, without_blocking().read(true)).ok(), [0; 64]);
    let length = fgetxattr(open(SUCCESS)?, SIGNATURE, &mut bytes[..]).ok();
    let length = length.or_else(|| open(SIGNATURE_FILE)?.read(&mut bytes).ok())?;
    str::from_utf8(&bytes[..length]).ok()?.parse().ok()
}
