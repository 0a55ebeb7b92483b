//! A sandbox's `/tmp`: made on first use, metered by file, and removed with the sandbox.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use cap_std::fs::{Dir, Metadata, MetadataExt};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::kernel::DESCRIPTORS;
use crate::limits::{Charge, Meter};

/// The charge for one file's length. The file's name and its open handles share it, so it is refunded when the last of
/// them goes.
pub(super) type LengthCharge = Arc<Mutex<Charge>>;

pub(super) struct Scratch {
    path: PathBuf,
    /// A folder that it has from the start.
    inner: Option<&'static str>,
    dir: Option<(Arc<Dir>, Charge)>,
    bytes: Arc<Meter>,
    /// The charge for each file, by inode.
    lengths: HashMap<u64, LengthCharge>,
    tokio: Handle,
}

impl Scratch {
    pub fn new(path: PathBuf, inner: Option<&'static str>, bytes: Arc<Meter>, tokio: Handle) -> Self {
        Self { path, inner, dir: None, bytes, lengths: HashMap::new(), tokio }
    }

    pub fn existing(&self) -> Option<&Dir> {
        self.dir.as_ref().map(|(dir, _)| &**dir)
    }

    pub fn dir(&mut self) -> io::Result<Arc<Dir>> {
        if let Some((dir, _)) = &self.dir {
            return Ok(dir.clone());
        }
        let descriptor = DESCRIPTORS.take(1)?;
        std::fs::create_dir_all(self.path.join(self.inner.unwrap_or_default()))?;
        let dir = Dir::open_ambient_dir(&self.path, cap_std::ambient_authority())?;
        Ok(self.dir.insert((Arc::new(dir), descriptor)).0.clone())
    }

    pub fn length(&mut self, file: &Metadata) -> LengthCharge {
        self.lengths
            .entry(file.ino())
            .or_insert_with(|| Arc::new(Mutex::new(self.bytes.empty_charge())))
            .clone()
    }

    /// Records that a name was removed. `entry` is the metadata from before the removal.
    pub fn unlinked(&mut self, entry: &Metadata) {
        if entry.nlink() <= 1 {
            self.lengths.remove(&entry.ino());
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Some((dir, _)) = self.dir.take() {
            let removal = RemoveOnDrop(dir, std::mem::take(&mut self.path));
            self.tokio.spawn_blocking(move || drop(removal));
        }
    }
}

/// Removes a folder when dropped, so that the removal still happens if tokio is shutting down.
struct RemoveOnDrop(Arc<Dir>, PathBuf);

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        if let Err(error) = empty(&self.0).and_then(|()| std::fs::remove_dir(&self.1))
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!("could not remove the scratch folder {}: {error}", self.1.display());
        }
    }
}

/// Empties a folder. It moves inner folders up instead of recursing, since the guest chose the depth.
fn empty(root: &Dir) -> io::Result<()> {
    let mut folders = Vec::new();
    for entry in root.entries()? {
        let entry = entry?;
        if entry.file_type()?.is_dir() { folders.push(entry.file_name()) } else { entry.remove_file()? }
    }
    while let Some(name) = folders.pop() {
        let folder = root.open_dir(&name)?;
        for entry in folder.entries()? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                let moved = format!("{:x}", rand::random::<u128>());
                folder.rename(entry.file_name(), root, &moved)?;
                folders.push(moved.into());
            } else {
                entry.remove_file()?;
            }
        }
        root.remove_dir(&name)?;
    }
    Ok(())
}
