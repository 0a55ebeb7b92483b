//! Open files and folders, and their metadata.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use cap_std::fs::{FileType, Metadata, MetadataExt};
use rustix::fs::{Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};

use super::scratch::LengthCharge;
use super::{Errno, GuestPath, Result, require};
use crate::limits::Charge;

const NANOS: u64 = 1_000_000_000;

pub(crate) enum Handle {
    File(Arc<OpenFile>),
    Folder(Folder),
}

/// An open folder. It holds no descriptor: each use looks its path up again.
#[derive(Default)]
pub(crate) struct Folder {
    pub path: GuestPath,
    /// `None` for the preopen.
    pub(super) _handle: Option<Charge>,
}

/// Always a regular file, so no call on it waits for another process.
pub(crate) struct OpenFile {
    pub(super) file: File,
    pub readable: bool,
    pub writable: bool,
    pub(super) in_writable_folder: bool,
    /// The charge for the file's length. Only files in `/tmp` have one.
    pub(super) length: Option<LengthCharge>,
    /// The charges against the sandbox's limit on handles and the process's limit on descriptors.
    pub(super) _handles: [Charge; 2],
}

impl OpenFile {
    pub fn read_at(&self, into: &mut [u8], offset: u64) -> Result<usize> {
        require(self.readable, Errno::BADF)?;
        Ok(self.file.read_at(into, offset)?)
    }

    /// Writes all of `bytes`, at the end if there is no offset. Returns the offset after them.
    pub fn write_at(&self, bytes: &[u8], offset: Option<u64>) -> Result<u64> {
        require(self.writable, Errno::BADF)?;
        let mut length = self.length.as_ref().map(|length| length.lock());
        let start = offset.map_or_else(|| self.stat().map(|stat| stat.size), Ok)?;
        let end = start.checked_add(bytes.len() as u64).ok_or(Errno::FBIG)?;
        if let Some(length) = length.as_mut().filter(|length| !bytes.is_empty() && end > length.amount()) {
            length.resize(end)?;
        }
        if offset.is_some() {
            self.file.write_all_at(bytes, start)?;
            return Ok(end);
        }
        // The kernel finds the end, so that containers that append to one file lose nothing.
        let mut rest = bytes;
        while !rest.is_empty() {
            let append = rustix::io::ReadWriteFlags::APPEND;
            rest = &rest[rustix::io::pwritev2(&self.file, &[std::io::IoSlice::new(rest)], 0, append)?..];
        }
        Ok(end)
    }

    pub fn set_len(&self, len: u64) -> Result {
        require(self.writable, Errno::INVAL)?;
        let Some(length) = &self.length else { return Ok(self.file.set_len(len)?) };
        let mut length = length.lock();
        let most = length.amount().max(len);
        length.resize(most)?;
        self.file.set_len(len)?;
        Ok(length.resize(len)?)
    }

    pub fn stat(&self) -> Result<Stat> {
        Ok(Stat::from(&Metadata::from_file(&self.file)?))
    }

    pub fn set_times(&self, accessed: TimeUpdate, modified: TimeUpdate) -> Result {
        require(self.in_writable_folder, Errno::ROFS)?;
        set_times(&self.file, accessed, modified)
    }

    /// The disk may take long, so this waits off the guest threads.
    pub async fn sync(self: Arc<Self>) -> Result {
        Ok(tokio::task::spawn_blocking(move || self.file.sync_all()).await.map_err(|_| Errno::IO)??)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum TimeUpdate {
    Keep,
    Now,
    Nanos(u64),
}

pub(super) fn set_times(file: &File, accessed: TimeUpdate, modified: TimeUpdate) -> Result {
    Ok(rustix::fs::futimens(file, &timestamps(accessed, modified))?)
}

pub(super) fn timestamps(accessed: TimeUpdate, modified: TimeUpdate) -> Timestamps {
    let spec = |time| match time {
        TimeUpdate::Keep => Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        TimeUpdate::Now => Timespec { tv_sec: 0, tv_nsec: UTIME_NOW },
        TimeUpdate::Nanos(nanos) => Timespec { tv_sec: (nanos / NANOS) as _, tv_nsec: (nanos % NANOS) as _ },
    };
    Timestamps { last_access: spec(accessed), last_modification: spec(modified) }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum FileKind {
    File,
    Folder,
    Link,
    #[default]
    Other,
}

impl From<FileType> for FileKind {
    fn from(kind: FileType) -> Self {
        match kind {
            _ if kind.is_file() => Self::File,
            _ if kind.is_dir() => Self::Folder,
            _ if kind.is_symlink() => Self::Link,
            _ => Self::Other,
        }
    }
}

#[derive(Default)]
pub(crate) struct Stat {
    pub kind: FileKind,
    pub device: u64,
    pub inode: u64,
    pub links: u64,
    pub size: u64,
    /// Nanoseconds since 1970, of the last access, modification and change.
    pub times: [u64; 3],
}

impl From<&Metadata> for Stat {
    fn from(of: &Metadata) -> Self {
        let nanos = |(seconds, nanos): (i64, i64)| {
            (seconds.max(0) as u64).saturating_mul(NANOS).saturating_add(nanos as u64)
        };
        let times =
            [(of.atime(), of.atime_nsec()), (of.mtime(), of.mtime_nsec()), (of.ctime(), of.ctime_nsec())];
        let (device, inode, links, size) = (of.dev(), of.ino(), of.nlink(), of.len());
        Self { kind: of.file_type().into(), device, inode, links, size, times: times.map(nanos) }
    }
}

pub(crate) struct DirEntry {
    pub name: Vec<u8>,
    pub kind: FileKind,
    pub inode: u64,
}

/// A folder's entries by name, without `.` and `..`. They count as the sandbox's memory.
pub(crate) struct Listing {
    pub entries: Vec<DirEntry>,
    pub(super) charge: Charge,
}

impl Listing {
    pub(super) fn push(&mut self, entry: DirEntry) -> Result {
        self.charge.add((2 * size_of::<DirEntry>() + entry.name.len()) as u64)?;
        self.entries.push(entry);
        Ok(())
    }
}
