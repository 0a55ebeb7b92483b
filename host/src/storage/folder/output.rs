//! Tasks stage files in a hidden folder beside the output, and one rename publishes them all.

use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, File, OpenOptions, OpenOptionsExt};
use nmhost_protocol::abi::{Answer, ErrorKind, HostError, Operation, Output, Reply, Staged};
use rustix::fs::{OFlags, RenameFlags, renameat_with};

use super::{Folders, failed};
use crate::messages::is_file_name;
use crate::storage::{SUCCESS, check_outputs, ended, exists, holds_input};

/// The folder, within the hidden one, that becomes the output.
const READY: &str = "ready";
const OLD: &str = "old";

/// Where an output will be, and where it is staged.
struct Place {
    grant: Arc<Dir>,
    parent: PathBuf,
    name: PathBuf,
    hidden: PathBuf,
}

/// Removes the hidden folder when it is dropped.
pub(super) struct Staging {
    place: Place,
    replaces: bool,
}

/// Removes its file unless it is finished.
pub struct StagedFile {
    file: File,
    grant: Arc<Dir>,
    path: PathBuf,
    staged: Option<Staged>,
    output: String,
    broken: bool,
}

impl Folders {
    pub fn perform(&self, operation: Operation) -> Answer {
        match operation {
            Operation::CreateOutput { path } => return self.create(path, false).map(Reply::Output),
            Operation::ReplaceOutput { path, inputs } => {
                if let Some(input) = self.input_inside(&path, &inputs) {
                    return Err(holds_input(&path, input));
                }
                return self.create(path, true).map(Reply::Output);
            }
            Operation::Publish { output, files } => {
                let staging = self.outputs.lock().remove(&output.token).ok_or_else(|| ended(&output))?;
                staging.place.publish(&files, staging.replaces).map_err(failed(&output.path))?;
            }
            Operation::Abort(output) => {
                let staging = self.outputs.lock().remove(&output.token);
                drop(staging);
            }
        }
        Ok(Reply::Done)
    }

    pub fn has_outputs(&self) -> bool {
        !self.outputs.lock().is_empty()
    }

    pub fn abort_outputs(&self) {
        let outputs = std::mem::take(&mut *self.outputs.lock());
        drop(outputs);
    }

    pub fn stage(&self, output: Output) -> Result<StagedFile, HostError> {
        let Place { grant, hidden, .. } = self.place(&output)?;
        let name = format!("{:032x}", rand::random::<u128>());
        let path = hidden.join(&name);
        let file = grant.open_with(&path, OpenOptions::new().write(true).create_new(true));
        let file = file.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => ended(&output),
            _ => failed(&output.path)(error),
        })?;
        Ok(StagedFile { file, grant, path, staged: Some(Staged(name)), output: output.path, broken: false })
    }

    /// Compares where they really are, whatever links and grants lead there.
    fn input_inside<'a>(&self, output: &str, inputs: &'a [String]) -> Option<&'a String> {
        let real = |path: &str| {
            let resolved = self.resolve(path, false).ok()?;
            let mut options = OpenOptions::new();
            options.read(true).custom_flags(OFlags::NONBLOCK.bits() as i32);
            let opened = resolved.dir.open_with(&resolved.path, &options).ok()?;
            std::fs::read_link(format!("/proc/self/fd/{}", opened.as_raw_fd())).ok()
        };
        let output = real(output)?;
        inputs.iter().find(|input| real(input).is_some_and(|input| input.starts_with(&output)))
    }

    fn create(&self, path: String, replaces: bool) -> Result<Output, HostError> {
        check_outputs(self.outputs.lock().len())?;
        let output = Output { path, token: rand::random() };
        let place = self.place(&output)?;
        if !replaces && place.grant.symlink_metadata(place.parent.join(&place.name)).is_ok() {
            return Err(exists(&output.path));
        }
        place.grant.create_dir_all(&place.hidden).map_err(failed(&output.path))?;
        self.outputs.lock().insert(output.token, Staging { place, replaces });
        Ok(output)
    }

    fn place(&self, Output { path, token }: &Output) -> Result<Place, HostError> {
        let resolved = self.resolve(path, true)?;
        let inner = Path::new(".").join(&resolved.path);
        let (Some(parent), Some(name)) = (inner.parent(), inner.file_name()) else {
            let remedy = format!("name a new folder in it, such as {}/result", path.trim_end_matches('/'));
            let message = format!("{path} already exists, as the granted folder itself; {remedy}");
            return Err(HostError::new(ErrorKind::AlreadyExists, message));
        };
        let hidden = parent.join(format!(".nmhost-{token:016x}"));
        Ok(Place { grant: resolved.dir.clone(), parent: parent.into(), name: name.into(), hidden })
    }
}

impl Place {
    fn publish(&self, files: &[(String, Staged)], replaces: bool) -> io::Result<()> {
        let hidden = self.grant.open_dir(&self.hidden)?;
        hidden.create_dir(READY)?;
        let ready = hidden.open_dir(READY)?;
        for (name, Staged(staged)) in files {
            if !is_file_name(name) || !is_file_name(staged) {
                return Err(io::Error::other(format!("{name:?} cannot be the name of a part")));
            }
            hidden.rename(staged, &ready, name)?;
        }
        ready.open_with(SUCCESS, OpenOptions::new().write(true).create_new(true))?;
        let parent = self.grant.open_dir(&self.parent)?;
        if replaces && parent.symlink_metadata(&self.name).is_ok() {
            return self.swap(&hidden, &parent);
        }
        match renameat_with(&hidden, READY, &parent, &self.name, RenameFlags::NOREPLACE) {
            // NFS has no such flag. There a plain rename still replaces nothing but an empty folder.
            Err(rustix::io::Errno::INVAL) => hidden.rename(READY, &parent, &self.name),
            renamed => Ok(renamed?),
        }
    }

    /// The old output ends up in the hidden folder, and goes with it.
    fn swap(&self, hidden: &Dir, parent: &Dir) -> io::Result<()> {
        match renameat_with(hidden, READY, parent, &self.name, RenameFlags::EXCHANGE) {
            // On NFS it takes two steps, with no output in between.
            Err(rustix::io::Errno::INVAL) => {
                parent.rename(&self.name, hidden, OLD)?;
                hidden
                    .rename(READY, parent, &self.name)
                    .inspect_err(|_| drop(hidden.rename(OLD, parent, &self.name)))
            }
            swapped => Ok(swapped?),
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let Place { grant, hidden, .. } = &self.place;
        // Once it has another name, a task that still runs elsewhere cannot add to it.
        let doomed = hidden.with_extension("gone");
        if let Err(error) = grant.rename(hidden, grant, &doomed).and_then(|()| grant.remove_dir_all(&doomed))
        {
            tracing::warn!("cannot remove the staged output {hidden:?}: {error}");
        }
    }
}

impl StagedFile {
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), HostError> {
        self.file.write_all(bytes).inspect_err(|_| self.broken = true).map_err(failed(&self.output))
    }

    pub fn finish(mut self) -> Result<Staged, HostError> {
        let broken = self.broken;
        let unfinished = || failed(&self.output)(io::Error::other("a write to one of its parts failed"));
        self.staged.take_if(|_| !broken).ok_or_else(unfinished)
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        if self.staged.is_some() {
            // What stays goes with the hidden folder.
            let _ = self.grant.remove_file(&self.path);
        }
    }
}
