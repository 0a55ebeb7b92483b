//! The host locations that one guest path may mean, and the choice among them.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, MetadataExt};

use super::PrivateFilter;

/// What a call will do at its path.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    /// It only asks what is there.
    Inspect,
    Read,
    /// It creates, writes or removes.
    Change,
}

/// One host location that a guest path may mean.
pub struct PathCandidate {
    /// `None` for the sandbox's `/tmp`.
    pub dir: Option<Arc<Dir>>,
    pub path: PathBuf,
    pub filter: PrivateFilter,
    pub writable: bool,
    /// How many of the path's names lie beneath the folder. A candidate with fewer is more likely the one meant.
    pub depth: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Existence {
    #[default]
    Nothing,
    /// The folder that the entry would be in.
    Parent,
    Entry,
}

/// What exists at a candidate's location.
#[derive(Default)]
pub struct EntryInfo {
    pub exists: Existence,
    /// Whether the entry is there, and is a folder.
    pub is_folder: bool,
    /// The device and inode of what exists, unless that is a `/tmp` which has not been made yet.
    inode: Option<(u64, u64)>,
}

impl PathCandidate {
    pub(crate) fn new(dir: Option<&Arc<Dir>>, names: &[&str], writable: bool) -> Self {
        let path = if names.is_empty() { ".".into() } else { names.join("/").into() };
        Self { dir: dir.cloned(), path, filter: PrivateFilter::default(), writable, depth: names.len() }
    }

    pub(crate) fn examine(&self, scratch: Option<&Dir>) -> EntryInfo {
        let about = |path: &Path| match (self.dir.as_deref().or(scratch), path.file_name()) {
            (None, None) => Some((true, None)),
            (dir, name) => {
                let about = dir?.metadata(name.map_or(Path::new("."), |_| path)).ok()?;
                Some((about.is_dir(), Some((about.dev(), about.ino()))))
            }
        };
        if let Some((is_folder, inode)) = about(&self.path) {
            return EntryInfo { exists: Existence::Entry, is_folder, inode };
        }
        match self.path.parent().and_then(about) {
            Some((true, inode)) => EntryInfo { exists: Existence::Parent, is_folder: false, inode },
            _ => EntryInfo::default(),
        }
    }
}

impl EntryInfo {
    /// Whether two candidates lead to the same location, as when a folder is granted under two names.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.inode.is_some() && (self.exists, self.inode) == (other.exists, other.inode)
    }

    /// Whether a call could be meant for either of two places, and it matters which.
    pub fn competes_with(&self, other: &Self, intent: Intent) -> bool {
        let both = self.exists.min(other.exists);
        !self.is_same_as(other)
            && match intent {
                Intent::Inspect => both == Existence::Entry && !(self.is_folder && other.is_folder),
                Intent::Read => both == Existence::Entry,
                // Programs make sure of a folder such as `/tmp` by creating it.
                Intent::Change => both >= Existence::Parent && !(self.is_folder || other.is_folder),
            }
    }
}

/// Chooses among candidates that overlay each other at one absolute path: the first that exists, else the first that
/// could be created, else the first.
pub fn choose(mut candidates: Vec<PathCandidate>, scratch: Option<&Dir>) -> Option<PathCandidate> {
    if candidates.len() <= 1 {
        return candidates.pop();
    }
    candidates.into_iter().min_by_key(|candidate| match candidate.examine(scratch).exists {
        Existence::Parent if !candidate.writable => Reverse(Existence::Nothing),
        exists => Reverse(exists),
    })
}
