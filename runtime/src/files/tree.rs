//! The calls that take a path, checked and metered for one sandbox.

use std::ffi::OsStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions};
use parking_lot::{Mutex, MutexGuard};
use rustix::fs::{AtFlags, FileType};

use super::Intent;
use super::handle::{set_times, timestamps};
use super::host_path::HostPath;
use super::scratch::Scratch;
use super::{
    DirEntry, Errno, FileKind, Folder, GuestPath, Handle, Listing, Namespace, OpenFile, PrivateFilter,
    Result, Stat, TimeUpdate, WasiError, require,
};
use crate::kernel::DESCRIPTORS;
use crate::limits::{Charge, CreationRate, Meter};
use crate::{SandboxLimit, SandboxLimits};

const MAX_LINKS: u32 = 8;

#[derive(Clone, Copy, Default)]
pub(crate) struct OpenRequest {
    pub read: bool,
    pub write: bool,
    pub create: bool,
    pub exclusive: bool,
    pub truncate: bool,
    pub folder: bool,
    pub follow: bool,
}

/// One instance's view of its sandbox's files.
pub(crate) struct FileTree {
    shared: Arc<SharedFiles>,
    /// Each instance and each fork has its own, so a long job is not ended for the sum of its tasks' files.
    made_in_grants: CreationRate,
    /// The last path that was asked for and not granted.
    pub denied: Option<GuestPath>,
    /// Whether the guest knows its working directory, and so gives only absolute paths.
    pub gives_absolute_paths: bool,
}

struct SharedFiles {
    namespace: Namespace,
    /// Held through each call, so that what a call saw of a file is still true when it is metered.
    usage: Mutex<ScratchUsage>,
    memory: Arc<Meter>,
    handles: Arc<Meter>,
    max_files: u64,
}

struct ScratchUsage {
    scratch: Scratch,
    /// The entries in `/tmp`.
    entries: Charge,
}

/// The meters that one call is charged to.
struct FileMeters<'a> {
    usage: &'a mut ScratchUsage,
    made_in_grants: &'a mut CreationRate,
}

impl FileMeters<'_> {
    fn make<T>(&mut self, place: &HostPath, make: impl FnOnce() -> io::Result<T>) -> Result<T> {
        require(place.dir.symlink_metadata(&place.path).is_err(), Errno::EXIST)?;
        require(place.writable, Errno::ROFS)?;
        if place.scratch { self.usage.entries.add(1) } else { self.made_in_grants.add(Instant::now()) }?;
        Ok(make().inspect_err(|_| self.refund(place))?)
    }

    fn refund(&mut self, place: &HostPath) {
        if place.scratch { self.usage.entries.refund(1) } else { self.made_in_grants.refund() }
    }

    fn removed(&mut self, place: &HostPath, entry: &Metadata) {
        self.refund(place);
        if place.scratch {
            self.usage.scratch.unlinked(entry);
        }
    }
}

impl FileTree {
    pub fn new(
        tokio: tokio::runtime::Handle,
        namespace: Namespace,
        scratch: PathBuf,
        limits: &SandboxLimits,
        memory: Arc<Meter>,
    ) -> Self {
        let bytes = Meter::new(SandboxLimit::ScratchBytes, limits.scratch_bytes);
        let files = Meter::new(SandboxLimit::Files, limits.files);
        let scratch =
            Scratch::new(scratch, namespace.has_fetched_folder().then_some(Namespace::FETCHED), bytes, tokio);
        let usage = Mutex::new(ScratchUsage { scratch, entries: files.empty_charge() });
        let handles = Meter::new(SandboxLimit::Handles, limits.handles);
        Self::over(Arc::new(SharedFiles { namespace, usage, memory, handles, max_files: limits.files }))
    }

    /// A view of the same files, for another instance of the sandbox.
    pub fn view(&self) -> Self {
        Self::over(self.shared.clone())
    }

    fn over(shared: Arc<SharedFiles>) -> Self {
        let made_in_grants = CreationRate::new(shared.max_files);
        Self { shared, made_in_grants, denied: None, gives_absolute_paths: false }
    }

    /// Gives the working directory, which the guest puts before its relative paths from now on.
    pub fn enter_working_directory(&mut self) -> String {
        self.gives_absolute_paths = true;
        self.shared.namespace.cwd_for_guest()
    }

    /// The path that `text` names from an open folder.
    pub fn join(&self, folder: &GuestPath, text: &str) -> Result<GuestPath> {
        match self.gives_absolute_paths && folder.is_preopen() {
            true => Ok(self.shared.namespace.parse_absolute(text)?),
            false => Ok(folder.join(text)?),
        }
    }

    pub fn denied_path(&self) -> Option<String> {
        self.denied.as_ref().map(GuestPath::as_typed)
    }

    /// Runs `call` where `path` lies, and notes the path if it failed for want of a grant.
    fn at<T>(
        &mut self,
        path: &GuestPath,
        intent: Intent,
        call: impl FnOnce(&mut FileMeters, HostPath) -> Result<T>,
    ) -> Result<T> {
        let mut usage = self.shared.usage.lock();
        let place = self.shared.locate(&mut usage, path, intent)?;
        // A miss in a /tmp that holds nothing was most likely meant for the submitter's /tmp.
        let granted = place.as_ref().is_some_and(|place| !place.scratch || usage.entries.amount() > 0);
        let read_only = place.as_ref().filter(|place| !place.writable).map(|place| place.anchor);
        let mut meters = FileMeters { usage: &mut usage, made_in_grants: &mut self.made_in_grants };
        let result = place.map_or(Err(Errno::NOENT.into()), |place| call(&mut meters, place));
        if !granted && is_missing(&result) && !self.shared.leads_to_a_grant(path) {
            self.denied = Some(path.clone());
        } else if let (Some(anchor), Err(WasiError::Errno(Errno::ROFS))) = (read_only, &result) {
            self.denied.insert(path.clone()).anchor = anchor;
        }
        result
    }

    /// As [`Self::at`], for two paths that must lie in one writable folder.
    fn between(
        &mut self,
        from: &GuestPath,
        to: &GuestPath,
        call: impl FnOnce(&mut FileMeters, HostPath, HostPath) -> Result,
    ) -> Result {
        let to = self.at(to, Intent::Change, |_, place| Ok(place))?;
        self.at(from, Intent::Change, |meters, from| {
            require(from.writable && to.writable, Errno::ROFS)?;
            require(Arc::ptr_eq(&from.dir, &to.dir), Errno::XDEV)?;
            call(meters, from.in_parent()?, to.in_parent()?)
        })
    }

    pub fn stat(&mut self, path: &GuestPath, follow: bool) -> Result<Stat> {
        let found = self.at(path, Intent::Inspect, |_, place| Ok(Stat::from(&place.metadata(follow)?)));
        // A guest must be able to enter its working directory, whatever a grant has there.
        let is_closed_cwd = found.is_err() && self.shared.namespace.is_cwd(path);
        if is_closed_cwd || is_missing(&found) && self.shared.leads_to_a_grant(path) {
            return Ok(Stat {
                kind: FileKind::Folder,
                inode: synthetic_inode(path),
                links: 1,
                ..Stat::default()
            });
        }
        found
    }

    pub fn open(&mut self, path: &GuestPath, how: OpenRequest) -> Result<Handle> {
        self.open_through_links(path, how, MAX_LINKS)
    }

    fn open_through_links(&mut self, path: &GuestPath, how: OpenRequest, links_left: u32) -> Result<Handle> {
        require(!(how.folder && (how.create || how.truncate)), Errno::INVAL)?;
        require(!(how.create && path.slash), Errno::ISDIR)?;
        let handle = self.shared.handles.charge(1)?;
        let folder = |handle| Ok(Handle::Folder(Folder { path: path.clone(), _handle: Some(handle) }));
        if how.folder {
            let kind = self.stat(path, how.follow)?.kind;
            require(kind != FileKind::Link, Errno::LOOP)?;
            require(kind == FileKind::Folder, Errno::NOTDIR)?;
            require(!how.write, Errno::ISDIR)?;
            return folder(handle);
        }
        let process_handle = DESCRIPTORS.take(1).map_err(|_| Errno::NFILE)?;
        let write = how.write || how.truncate;
        let intent = if write || how.create { Intent::Change } else { Intent::Read };
        let opened = self.at(path, intent, |meters, place| {
            let mut options = OpenOptions::new();
            options.read(how.read || !write).write(write);
            let absent = || place.dir.symlink_metadata(&place.path).is_err();
            let (in_scratch, in_writable_folder) = (place.scratch, place.writable);
            let file = if how.create && (how.exclusive || absent()) {
                let place = place.in_parent()?;
                options.write(true).create(true).create_new(how.exclusive);
                meters.make(&place, || place.open(&mut options, false))?
            } else {
                require(place.writable || !write, Errno::ROFS)?;
                place.open(&mut options, how.follow)?
            };
            let about = Metadata::from_file(&file)?;
            require(about.is_file() || about.is_dir(), Errno::NOTSUP)?;
            let length = (in_scratch && about.is_file()).then(|| meters.usage.scratch.length(&about));
            Ok(about.is_file().then_some((file, length, in_writable_folder)))
        });
        let (file, length, in_writable_folder) = match opened {
            Ok(Some(found)) => found,
            Ok(None) => return folder(handle),
            _ if is_missing(&opened) && !write && self.shared.leads_to_a_grant(path) => {
                return folder(handle);
            }
            // A file is created where a dangling link points, by a second call so that it is metered.
            _ if is_missing(&opened) && how.create && how.follow && links_left > 0 => {
                drop((handle, process_handle));
                let target = self.read_link(path).ok().and_then(|target| String::from_utf8(target).ok());
                let target = path.follow("..").join(&target.ok_or(Errno::NOENT)?)?;
                return self.open_through_links(&target, how, links_left - 1);
            }
            Err(error) => return Err(error),
        };
        let _handles = [handle, process_handle];
        let file =
            OpenFile { file, readable: how.read, writable: write, in_writable_folder, length, _handles };
        if how.truncate {
            file.set_len(0)?;
        }
        Ok(Handle::File(Arc::new(file)))
    }

    pub fn list(&mut self, path: &GuestPath) -> Result<Listing> {
        let mut listing = Listing { entries: Vec::new(), charge: self.shared.memory.empty_charge() };
        for name in self.shared.namespace.children(path) {
            listing.push(DirEntry {
                name: name.into(),
                kind: if self.shared.namespace.is_file(path, name) {
                    FileKind::File
                } else {
                    FileKind::Folder
                },
                inode: synthetic_inode(name),
            })?;
        }
        if let Some(localized) =
            self.shared.namespace.localized().filter(|_| self.shared.namespace.is_cwd(path))
        {
            let folder = localized.open(".")?.into_std();
            read_entries(folder, &PrivateFilter::default(), &mut listing)?;
        }
        let read = self.at(path, Intent::Read, |_, place| {
            read_entries(place.open_folder()?, &place.filter, &mut listing)
        });
        if !(is_missing(&read) && self.shared.leads_to_a_grant(path)) {
            read?;
        }
        listing.entries.sort_by(|a, b| a.name.cmp(&b.name));
        listing.entries.dedup_by(|a, b| a.name == b.name);
        Ok(listing)
    }

    pub fn read_link(&mut self, path: &GuestPath) -> Result<Vec<u8>> {
        let target = self.at(path, Intent::Inspect, |_, place| {
            place.metadata(false)?;
            Ok(place.dir.read_link(&place.path)?)
        });
        require(!(is_missing(&target) && self.shared.leads_to_a_grant(path)), Errno::INVAL)?;
        Ok(target?.into_os_string().into_vec())
    }

    pub fn set_times(
        &mut self,
        path: &GuestPath,
        follow: bool,
        accessed: TimeUpdate,
        modified: TimeUpdate,
    ) -> Result {
        self.at(path, Intent::Change, |_, place| {
            require(place.writable, Errno::ROFS)?;
            if follow || !place.metadata(false)?.is_symlink() {
                return set_times(&place.open(OpenOptions::new().read(true), follow)?, accessed, modified);
            }
            // A link cannot be opened.
            let (Some(parent), Some(name)) = (place.path.parent(), place.path.file_name()) else {
                return Err(Errno::INVAL.into());
            };
            let parent = place.dir.open_dir(Path::new(".").join(parent))?;
            Ok(rustix::fs::utimensat(
                parent,
                name,
                &timestamps(accessed, modified),
                AtFlags::SYMLINK_NOFOLLOW,
            )?)
        })
    }

    pub fn create_folder(&mut self, path: &GuestPath) -> Result {
        let made = self.at(path, Intent::Change, |meters, place| {
            let place = place.in_parent()?;
            meters.make(&place, || place.dir.create_dir(&place.path))
        });
        require(!(is_missing(&made) && self.shared.leads_to_a_grant(path)), Errno::EXIST)?;
        made
    }

    /// A link may only point downwards, so that no program on the host can be led out by it.
    pub fn symlink(&mut self, target: &str, path: &GuestPath) -> Result {
        GuestPath::default().join(target)?;
        require(!target.starts_with('/') && target.split('/').all(|name| name != ".."), Errno::PERM)?;
        self.at(path, Intent::Change, |meters, place| {
            let place = place.in_parent()?;
            meters.make(&place, || place.dir.symlink(target, &place.path))
        })
    }

    pub fn hard_link(&mut self, from: &GuestPath, to: &GuestPath) -> Result {
        self.between(from, to, |meters, from, to| {
            from.dir.symlink_metadata(&from.path)?;
            meters.make(&to, || from.dir.hard_link(&from.path, &to.dir, &to.path))
        })
    }

    pub fn rename(&mut self, from: &GuestPath, to: &GuestPath) -> Result {
        self.between(from, to, |meters, from, to| {
            let (moved, replaced) = (from.removable()?, to.dir.symlink_metadata(&to.path));
            require(!from.filter.holds_private(&from.dir, &from.path)?, Errno::BUSY)?;
            from.dir.rename(&from.path, &to.dir, &to.path)?;
            if let Some(replaced) = replaced.ok().filter(|replaced| replaced.ino() != moved.ino()) {
                meters.removed(&to, &replaced);
            }
            Ok(())
        })
    }

    pub fn remove(&mut self, path: &GuestPath, folder: bool) -> Result {
        self.at(path, Intent::Change, |meters, place| {
            let place = place.in_parent()?;
            let entry = place.removable()?;
            if folder { place.dir.remove_dir(&place.path) } else { place.dir.remove_file(&place.path) }?;
            meters.removed(&place, &entry);
            Ok(())
        })
    }
}

impl SharedFiles {
    fn locate(
        &self,
        usage: &mut MutexGuard<'_, ScratchUsage>,
        path: &GuestPath,
        intent: Intent,
    ) -> Result<Option<HostPath>> {
        let Some((mut candidate, anchor)) = self.namespace.locate(path, intent, usage.scratch.existing())?
        else {
            return Ok(None);
        };
        if path.slash {
            candidate.path.as_mut_os_string().push("/");
        }
        let scratch = candidate.dir.is_none();
        let dir = candidate.dir.map_or_else(|| usage.scratch.dir(), Ok)?;
        Ok(Some(HostPath {
            dir,
            path: candidate.path,
            filter: candidate.filter,
            writable: candidate.writable,
            scratch,
            anchor,
        }))
    }

    /// Whether the path is the working directory or an ancestor of a grant. Such a path is shown as a folder even if
    /// the host has nothing there.
    fn leads_to_a_grant(&self, path: &GuestPath) -> bool {
        self.namespace.is_cwd(path) || self.namespace.children(path).next().is_some()
    }
}

fn is_missing<T>(result: &Result<T>) -> bool {
    matches!(result, Err(WasiError::Errno(Errno::NOENT)))
}

fn synthetic_inode(of: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(of)
}

fn read_entries(folder: std::fs::File, filter: &PrivateFilter, listing: &mut Listing) -> Result {
    let dir = Dir::from_std_file(folder);
    for entry in rustix::fs::Dir::new(dir.try_clone()?)? {
        let entry = entry?;
        let kind = match entry.file_type() {
            FileType::RegularFile => FileKind::File,
            FileType::Directory => FileKind::Folder,
            FileType::Symlink => FileKind::Link,
            _ => FileKind::Other,
        };
        let name = entry.file_name().to_bytes();
        let is_hidden = || {
            matches!(kind, FileKind::Folder | FileKind::Other) && filter.hides(&dir, OsStr::from_bytes(name))
        };
        if name != b"." && name != b".." && !is_hidden() {
            listing.push(DirEntry { name: name.into(), kind, inode: entry.ino() })?;
        }
    }
    Ok(())
}
