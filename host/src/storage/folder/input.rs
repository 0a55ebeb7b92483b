use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use nmhost_protocol::abi::{ErrorKind, FileInfo, HostError};
use rustix::fs::OFlags;

use super::{Folders, failed};
use crate::storage::{check_listing, is_hidden, shrunk};

/// Reads a file up to the size that it was listed with, so that one which grows reads the same twice.
pub struct FileReader {
    file: File,
    info: FileInfo,
    offset: u64,
}

impl Folders {
    pub fn list(&self, path: &str) -> Result<Vec<FileInfo>, HostError> {
        let resolved = self.resolve(path, false)?;
        list(&resolved.dir, resolved.path.as_ref(), path)
    }

    pub fn open(&self, info: FileInfo, offset: u64) -> Result<FileReader, HostError> {
        let resolved = self.resolve(&info.path, false)?;
        // Opening a pipe would wait for its writer.
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(OFlags::NONBLOCK.bits() as i32);
        let file = resolved.dir.open_with(&resolved.path, &options).map_err(failed(&info.path))?;
        Ok(FileReader { file: file.into_std(), info, offset })
    }
}

/// Lists `start` in `dir`, under the name `shown`.
pub fn list(dir: &Dir, start: &Path, shown: &str) -> Result<Vec<FileInfo>, HostError> {
    let invalid = |message| HostError::new(ErrorKind::Invalid, message);
    let (mut files, mut count, mut bytes) = (Vec::new(), 0, 0);
    let mut left = vec![(Path::new(".").join(start), shown.to_owned())];
    while let Some((real, path)) = left.pop() {
        let metadata = dir.metadata(&real).map_err(failed(&path))?;
        if metadata.is_file() {
            files.push(FileInfo { path, bytes: metadata.len() });
            continue;
        }
        if !metadata.is_dir() {
            return Err(invalid(format!("{path} is a pipe, socket or device; save its data as a file")));
        }
        for entry in dir.read_dir(&real).map_err(failed(&path))? {
            let name = entry.map_err(failed(&path))?.file_name();
            if is_hidden(name.as_encoded_bytes()) {
                continue;
            }
            let not_text = || invalid(format!("the name {name:?} in {path} is not UTF-8; rename it"));
            let inner = format!(
                "{}/{}",
                path.strip_suffix('/').unwrap_or(&path),
                name.to_str().ok_or_else(not_text)?
            );
            (count, bytes) = (count + 1, bytes + inner.len() + real.as_os_str().len());
            check_listing(shown, count, bytes)?;
            left.push((real.join(name), inner));
        }
    }
    files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}

impl FileReader {
    pub fn read(&mut self, into: &mut [u8]) -> Result<usize, HostError> {
        let FileInfo { path, bytes } = &self.info;
        let count = bytes.saturating_sub(self.offset).min(into.len() as u64) as usize;
        self.file.read_exact_at(&mut into[..count], self.offset).map_err(|error| match error.kind() {
            std::io::ErrorKind::UnexpectedEof => shrunk(&self.info),
            _ => failed(path)(error),
        })?;
        self.offset += count as u64;
        Ok(count)
    }
}
