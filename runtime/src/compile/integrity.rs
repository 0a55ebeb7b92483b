//! Finds damage to a file of the compile cache, which would otherwise be run as code.
//!
//! The file ends with a checksum. Reading all of it would slow every start, so a stamp beside it records the state
//! in which it was last found whole. Any write changes that state, and so does a reboot, after which the file comes
//! from the disk again.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub(super) const CHECKSUM_BYTES: u64 = blake3::OUT_LEN as u64;

/// A file's size and the time of its last write. Removing the file changes neither.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct FileVersion(u64, SystemTime);

impl FileVersion {
    pub fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self(metadata.len(), metadata.modified()?))
    }
}

/// The path of an artifact's stamp, whose modification time says when the artifact was last loaded.
pub(crate) fn stamp_path(artifact: &Path) -> PathBuf {
    artifact.with_extension("checked")
}

/// Completes a file that will be published at `path`.
pub(super) fn append_checksum(file: &File, path: &Path) -> io::Result<()> {
    let length = file.metadata()?.len();
    file.write_all_at(checksum(file, length, path)?.as_bytes(), length)?;
    // File times are coarse. This way even a write that follows at once changes the time.
    file.set_modified(SystemTime::now() - Duration::from_secs(5))
}

pub(crate) fn verify(file: &File, path: &Path, stamp_path: &Path) -> io::Result<FileVersion> {
    let about = file.metadata()?;
    let stamp = stamp_of(&about);
    // A cache that cannot be written is only slower.
    if fs::read(stamp_path).is_ok_and(|found| found == stamp.as_bytes()) {
        let _ = File::open(stamp_path).and_then(|stamp| stamp.set_modified(SystemTime::now()));
    } else {
        let (length, mut stored) = (about.len().checked_sub(CHECKSUM_BYTES).ok_or_else(damaged)?, [0; _]);
        file.read_exact_at(&mut stored, length)?;
        if checksum(file, length, path)? != blake3::Hash::from_bytes(stored) {
            return Err(damaged());
        }
        let _ = fs::write(stamp_path, stamp);
    }
    Ok(FileVersion(about.len(), about.modified()?))
}

/// Spares the first load of a file that was just written from reading it all.
pub(super) fn record_as_whole(file: &File, stamp_path: &Path) {
    let _ = file.metadata().and_then(|about| fs::write(stamp_path, stamp_of(&about)));
}

fn stamp_of(about: &Metadata) -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let times = [about.mtime(), about.mtime_nsec(), about.ctime(), about.ctime_nsec()];
    format!("{} {} {} {times:?} {boot}", about.dev(), about.ino(), about.len())
}

/// The checksum also covers the file's name, so that one module's code is not taken for another's.
fn checksum(mut file: &File, length: u64, path: &Path) -> io::Result<blake3::Hash> {
    let mut hasher = blake3::Hasher::new();
    hasher.update(path.file_name().unwrap_or_default().as_encoded_bytes());
    file.rewind()?;
    Ok(hasher.update_reader(file.take(length))?.finalize())
}

pub(super) fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the compiled module is damaged")
}
