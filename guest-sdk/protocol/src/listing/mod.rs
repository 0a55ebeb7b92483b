//! Which files a path means. Granted folders, S3 and the SDK's native host all follow these rules.
//!
//! Each kind of storage is a [`Tree`], which only says what is in a folder. [`walk`] decides which folders to
//! read, which files belong to the input, and when to refuse it.

mod glob;
mod marks;
mod names;
mod prune;
mod stamps;
mod version;
mod walk;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use marks::{ASIDE_SUFFIX, JOURNAL_PREFIX, MARKS, STAGING_PREFIX, SUCCESS, enclosing_folders};
pub use names::is_hidden;
pub use stamps::{Busy, Listing, Stamp, WriterWait};
pub use version::{FileState, FileVersion, Inode, changed};
pub use walk::{is_recursive, walk};

use crate::abi::{ErrorKind, FileInfo, HostError};
use crate::table::PartitionFilter;

const MAX_LISTED: usize = 2_000_000;
const MAX_LISTING_BYTES: usize = 256 << 20;
/// How many names [`Tree::peek`] gives before it looks only for [`MARKS`].
pub const PEEKED: usize = 1000;

type Result<T> = std::result::Result<T, HostError>;

/// What a guest asked for.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub path: String,
    /// Chooses among what is beneath `path`.
    pub glob: Option<String>,
    /// True for [`Call::List`](crate::abi::Call::List), whose caller may go on to choose files by their paths.
    /// So every path to a file is given, and a file whose name looks unfinished is not refused.
    pub is_unfiltered: bool,
    pub partitions: Vec<PartitionFilter>,
    /// True for [`Call::FindSample`](crate::abi::Call::FindSample).
    pub is_sample: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    File,
    Folder,
    Link,
    /// A pipe, a socket or a device.
    Special,
}

/// A kind of storage. A `real` path has no links in it, and `shown` is the same place as the user would write it.
pub trait Tree {
    /// All the names in a folder, hidden ones included.
    fn entries(&mut self, real: &Path, shown: &str) -> Result<Vec<(OsString, Kind)>>;

    /// The real path that a link leads to, and what is there. `None` if that does not exist, or if the link
    /// leads back to itself.
    fn follow(&mut self, link: &Path, shown: &str) -> Result<Option<(PathBuf, Kind)>>;

    /// A file's size and version.
    fn describe(&mut self, real: &Path, shown: String) -> Result<FileInfo>;

    /// Keeps their order.
    fn describe_all(&mut self, files: Vec<(PathBuf, String)>) -> Result<Vec<FileInfo>> {
        let describe = |(real, shown): (PathBuf, _)| {
            self.check_cancelled()?;
            self.describe(&real, shown)
        };
        files.into_iter().map(describe).collect()
    }

    /// Some names in a folder that is not being listed: the first [`PEEKED`], and any of [`MARKS`]. A folder that
    /// is missing or closed has none.
    fn peek(&mut self, real: &Path) -> Result<Vec<String>>;

    /// A folder's stamp, from no later than when its entries, or any beneath it, are read.
    fn stamp(&mut self, real: &Path) -> Result<Stamp>;

    /// The stamps that these folders have now. The flag says that a folder is likely to be a table's, and where stamps
    /// are costly, the others may be `None`.
    fn restamp(&mut self, folders: &[(&Path, bool)]) -> Result<Vec<Option<Stamp>>> {
        folders.iter().map(|(real, _)| self.stamp(real).map(Some)).collect()
    }

    /// Announces the folders whose entries are wanted next, so that they can be fetched together. The flag says
    /// that all folders beneath one will be wanted too.
    fn prefetch(&mut self, _folders: &[(&Path, bool)]) -> Result<()> {
        Ok(())
    }

    /// Fails once nobody waits for the listing.
    fn check_cancelled(&self) -> Result<()> {
        Ok(())
    }
}

impl From<std::fs::FileType> for Kind {
    fn from(kind: std::fs::FileType) -> Self {
        match kind {
            _ if kind.is_file() => Self::File,
            _ if kind.is_dir() => Self::Folder,
            _ if kind.is_symlink() => Self::Link,
            _ => Self::Special,
        }
    }
}

/// Bounds the memory of one listing, given its count of names and their bytes so far.
pub fn check_size(path: &str, count: usize, bytes: usize) -> Result<()> {
    if count <= MAX_LISTED && bytes <= MAX_LISTING_BYTES {
        return Ok(());
    }
    Err(invalid(format!(
        "{path} holds more than {MAX_LISTED} files or 256 MiB of names; read its folders one by one"
    )))
}

fn invalid(message: String) -> HostError {
    HostError::new(ErrorKind::Invalid, message)
}
