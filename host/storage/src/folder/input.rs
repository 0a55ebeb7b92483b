//! Reads a listed file, and fails if it is no longer the one that was listed.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::LazyLock;

use nmhost_protocol::abi::{ErrorKind, FileInfo, HostError};
use nmhost_protocol::listing::{FileState, FileVersion, changed};

use super::{Folders, failed};

/// The `statfs` types of file systems with stable inode numbers: ext4, XFS, Btrfs, ZFS, F2FS and tmpfs.
const LOCAL_FILE_SYSTEMS: [u32; 6] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0x0102_1994];
/// The file systems whose inode numbers are also the same on every machine: NFS, CephFS, Lustre and GPFS.
const SHARED_FILE_SYSTEMS: [u32; 4] = [0x6969, 0x00c3_6400, 0x0bd0_0bd0, 0x4750_4653];

/// Reads a file only up to its listed size, so that a growing file yields the same bytes on every read.
pub struct FileReader {
    file: File,
    info: FileInfo,
    offset: u64,
    /// The listed version, and the file's state when it last matched that version.
    checked: Option<(FileVersion, FileState)>,
}

impl Folders {
    pub fn open(&self, info: FileInfo, offset: u64) -> Result<FileReader, HostError> {
        let (root, path) = self.locate(&info.path, false)?;
        let (file, metadata) = root.open_input(&path).map_err(|error| match error.kind() {
            // The kind lets the task run again, since another machine's view of the folder may lag.
            io::ErrorKind::NotFound if info.version.is_some() => {
                HostError { kind: ErrorKind::NotFound, ..changed(&info.path, "was removed") }
            }
            _ => failed(&info.path)(error),
        })?;
        let mut reader = FileReader { file, info, offset, checked: None };
        if let Some(version) = &reader.info.version {
            let path = &reader.info.path;
            let unknown =
                || HostError::new(ErrorKind::Invalid, format!("{path} has a version that no host gave"));
            let version = FileVersion::parse(version).ok_or_else(unknown)?;
            let state = self.state_of(&reader.file, &metadata).map_err(failed(path))?;
            reader.check(version, state)?;
        }
        Ok(reader)
    }

    pub(super) fn version_of(&self, file: &File, metadata: &Metadata) -> io::Result<FileVersion> {
        FileVersion::new(self.state_of(file, metadata)?, |into, offset| file.read_exact_at(into, offset))
    }

    fn state_of(&self, file: &File, metadata: &Metadata) -> io::Result<FileState> {
        let scope = match self.first_scope.get() {
            Some(&(device, scope)) if device == metadata.dev() => scope,
            _ => scope_of(file, metadata.dev())?,
        };
        self.first_scope.get_or_init(|| (metadata.dev(), scope));
        Ok(FileState::of(metadata, scope))
    }
}

fn scope_of(file: &File, device: u64) -> io::Result<u64> {
    static BOOT: LazyLock<u32> = LazyLock::new(|| {
        std::fs::read("/proc/sys/kernel/random/boot_id")
            .map_or_else(|_| rand::random(), |id| crc32fast::hash(&id))
    });
    Ok(match rustix::fs::fstatfs(file)?.f_type as u32 {
        local if LOCAL_FILE_SYSTEMS.contains(&local) => (u64::from(*BOOT) << 32) ^ device,
        shared if SHARED_FILE_SYSTEMS.contains(&shared) => shared.into(),
        _ => 0,
    })
}

impl FileReader {
    pub fn read(&mut self, into: &mut [u8]) -> Result<usize, HostError> {
        let count = self.info.bytes.saturating_sub(self.offset).min(into.len() as u64) as usize;
        let read = self.file.read_exact_at(&mut into[..count], self.offset);
        // The file may be overwritten while it is open. Checking after the read covers the bytes just read.
        if let Some((version, checked)) = self.checked {
            let metadata = self.file.metadata().map_err(failed(&self.info.path))?;
            let state = FileState::of(&metadata, checked.inode.scope);
            if state != checked {
                self.check(version, state)?;
            }
        }
        read.map_err(|error| self.unreadable(error))?;
        self.offset += count as u64;
        Ok(count)
    }

    fn check(&mut self, version: FileVersion, state: FileState) -> Result<(), HostError> {
        let file = &self.file;
        let look_again = || file.metadata().map(|metadata| FileState::of(&metadata, state.inode.scope));
        let change = version.change_in(state, look_again, |into, offset| file.read_exact_at(into, offset));
        if let Some(how) = change.map_err(|error| self.unreadable(error))? {
            return Err(changed(&self.info.path, how));
        }
        self.checked = Some((version, state));
        Ok(())
    }

    fn unreadable(&self, error: io::Error) -> HostError {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => changed(&self.info.path, "has shrunk"),
            _ => failed(&self.info.path)(error),
        }
    }
}
