//! A folder of compiled code, and what is evicted from it.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use super::artifact::EXTENSION;
use super::integrity::stamp_path;
use crate::mark_private;

/// A lock or unfinished file this old was left by a compiler that was killed.
const LEFTOVER_AGE: Duration = Duration::from_secs(24 * 3600);
/// Ends the stem of a file of quick code.
pub(crate) const QUICK_SUFFIX: &str = "-quick";
/// Each edit of a job makes new quick code, and the old is seldom run again.
const MAX_QUICK_FILES: usize = 4;

/// It holds native code, and so is hidden from guests. Processes may share it.
#[derive(Clone, Debug)]
pub struct CacheDir {
    pub path: PathBuf,
    /// Each compile trims it to this size.
    pub max_bytes: u64,
}

impl CacheDir {
    /// Makes the folder, and hides it from guests. Code that was there before is removed, since a guest could have
    /// written it.
    pub fn prepare(&self) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        if mark_private(&self.path)? {
            for entry in fs::read_dir(&self.path)? {
                let path = entry?.path();
                if path.extension().is_some_and(|extension| extension == EXTENSION) {
                    fs::remove_file(path)?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.prepare().is_ok() && rustix::fs::access(&self.path, rustix::fs::Access::WRITE_OK).is_ok()
    }
}

/// Removes the artifacts that were loaded longest ago. Processes that have a removed file mapped are not disturbed.
pub(super) fn trim(newest: &Path, max_bytes: u64) -> io::Result<()> {
    let mut files = Vec::new();
    for entry in fs::read_dir(newest.parent().unwrap_or(newest))?.flatten() {
        if let Ok(about) = entry.metadata() {
            let used = fs::metadata(stamp_path(&entry.path())).as_ref().unwrap_or(&about).modified()?;
            files.push((used, about.blocks() * 512, entry.path()));
        }
    }
    files.sort();
    let (mut total, mut quick_files) = (0, 0);
    for (used, size, path) in files.into_iter().rev() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_leftover = name.ends_with(".lock") || name.starts_with(".tmp");
        let is_quick = name.ends_with(&format!("{QUICK_SUFFIX}.{EXTENSION}"));
        quick_files += usize::from(is_quick);
        let is_surplus = is_quick && quick_files > MAX_QUICK_FILES;
        total += if is_surplus { 0 } else { size };
        let evicted =
            path.extension() == newest.extension() && (total > max_bytes || is_surplus) && path != newest;
        if evicted {
            let _ = fs::remove_file(stamp_path(&path));
        }
        if evicted || (is_leftover && used + LEFTOVER_AGE < SystemTime::now()) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
