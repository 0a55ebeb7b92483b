//! The interface between a guest and its [`Host`]. The sandbox implements the four imports that call it.

use std::io;
use std::path::Path;

use async_trait::async_trait;

use crate::files::FileTree;
use crate::snapshot::{Snapshot, SnapshotTracker};
use crate::wasi::InheritedDescriptors;

/// The names that hosts and guests have agreed on.
#[derive(Clone, Copy, Debug)]
pub struct Abi {
    /// The imports' module is this, followed by a version.
    pub import_prefix: &'static str,
    /// The newest version. Imports are linked for every version from 1 to this one.
    pub version: u32,
    /// What a fork calls, as `(argument: i32, snapshot_pages: i32) -> ()`.
    pub task_export: &'static str,
}

/// Each import's name, parameters and results, with `i` for an `i32`.
pub(crate) const SIGNATURES: &[(&str, &str, &str)] =
    &[("call", "ii", "i"), ("take", "i", ""), ("read", "iii", "i"), ("write", "iiii", "i")];

/// A host's own reason to end its guest.
pub type StopReason = Box<dyn std::error::Error + Send + Sync>;

/// Serves one instance's calls. It runs on the guest threads, and its CPU time is charged to the sandbox. The slices
/// are the guest's memory.
#[async_trait]
pub trait Host: Send + 'static {
    /// The answer is kept for `take`, and charged to the sandbox until then.
    async fn call(&mut self, request: &[u8], guest: &mut Guest<'_>) -> Result<Vec<u8>, StopReason>;
    async fn read(&mut self, handle: u32, into: &mut [u8]) -> Result<Transfer, StopReason>;
    async fn write(&mut self, handle: u32, section: u32, from: &[u8]) -> Result<Transfer, StopReason>;
}

#[derive(Debug)]
pub enum Transfer {
    Moved(usize),
    /// An encoded error, which the guest fetches with `take`. The import returns its length, negated.
    Failed(Vec<u8>),
}

/// The instance that is making a call.
pub struct Guest<'a> {
    pub(crate) globals: Option<Vec<u128>>,
    pub(crate) descriptors: InheritedDescriptors,
    pub(crate) tracker: Option<&'a mut SnapshotTracker>,
    pub(crate) tree: &'a mut FileTree,
    pub(crate) has_side_effects: &'a mut bool,
}

impl Guest<'_> {
    /// Says that this call would show twice if the guest were run again, so that it is never
    /// [superseded](crate::Outcome::Superseded).
    pub fn report_side_effect(&mut self) {
        *self.has_side_effects = true;
    }

    /// Gives the working directory. From now on, every path that this instance or a fork of it gives to WASI is taken
    /// to be absolute.
    pub fn enter_working_directory(&mut self) -> String {
        self.tree.enter_working_directory()
    }

    /// Freezes the memory and globals. Files go in `dir`, unnamed, so that none is ever left behind. The
    /// call's request must not be read after this.
    pub fn snapshot(&mut self, dir: &Path) -> io::Result<Snapshot> {
        let (Some(tracker), Some(globals)) = (&mut self.tracker, &self.globals) else {
            let why = "only a job's own instance, with plain numbers in its globals, can be snapshotted";
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        };
        tracker.take(dir, globals.clone(), self.descriptors)
    }
}
