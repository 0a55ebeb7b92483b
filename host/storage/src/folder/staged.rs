//! The part files that tasks write into an output's staging folder.

use std::io::{self, Write};

use cap_std::fs::{Dir, File, OpenOptions};
use nmhost_protocol::abi::{HostError, Output, Staged};

use super::sync::sync_and_close;
use super::{Folders, failed};
use crate::ended;

/// A part file in the staging folder. Dropping it removes the file, unless it was finished.
pub struct StagedFile {
    /// `None` once a write has failed.
    file: Option<File>,
    staging: Dir,
    staged: Option<Staged>,
    output: String,
}

pub(super) fn new_staged_name() -> String {
    format!("{:032x}", rand::random::<u128>())
}

impl Folders {
    pub fn stage(&self, output: Output) -> Result<StagedFile, HostError> {
        let (place, name) = (self.place(&output)?, new_staged_name());
        let create = |staging: Dir| {
            Ok((staging.open_with(&name, OpenOptions::new().write(true).create_new(true))?, staging))
        };
        let (file, staging) = place.open_staging().and_then(create).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => ended(&output),
            _ => failed(&output.path)(error),
        })?;
        Ok(StagedFile { file: Some(file), staging, staged: Some(Staged(name)), output: output.path })
    }
}

impl StagedFile {
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), HostError> {
        let mut file = self.take_file()?;
        file.write_all(bytes).map_err(failed(&self.output))?;
        self.file = Some(file);
        Ok(())
    }

    /// Waits until the file is on the disk.
    pub fn finish(mut self) -> Result<Staged, HostError> {
        sync_and_close(self.take_file()?).map_err(failed(&self.output))?;
        Ok(self.staged.take().expect("only this takes it"))
    }

    fn take_file(&mut self) -> Result<File, HostError> {
        self.file
            .take()
            .ok_or_else(|| failed(&self.output)(io::Error::other("a write to one of its parts failed")))
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        if let Some(Staged(name)) = &self.staged {
            // If this fails, the file is removed with the staging folder.
            let _ = self.staging.remove_file(name);
        }
    }
}
