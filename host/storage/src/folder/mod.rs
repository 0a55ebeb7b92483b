//! Granted folders. Guests can write there, so every path is opened through cap-std, beneath its grant.

mod input;
mod links;
mod location;
mod output;
mod staged;
mod sync;
mod table;
#[cfg(test)]
mod tests;
mod tree;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
pub use input::FileReader;
use nmhost_common::paths::not_granted;
use nmhost_protocol::AttemptId;
use nmhost_protocol::abi::{ErrorKind, HostError};
use nmhost_runtime_base::Namespace;
pub use output::FolderOutput;
use rustix::fs::OFlags;
pub use staged::StagedFile;

use self::links::{Root, leads_out};

/// The folders that an attempt's guests see on one host.
pub struct Mounts {
    pub namespace: Namespace,
    /// The granted folders, each with its path on this host. The other mounts hold localized files.
    pub grants: Vec<(Arc<Dir>, PathBuf)>,
}

/// One attempt's access to its mounted folders, on one host.
pub struct Folders {
    pub mounts: Mounts,
    attempt: AttemptId,
    /// The device of the first input, which is nearly always that of all, and the scope of its inode numbers.
    first_scope: OnceLock<(u64, u64)>,
}

impl Folders {
    pub fn new(mounts: Mounts, attempt: AttemptId) -> Self {
        Self { mounts, attempt, first_scope: OnceLock::new() }
    }

    /// Returns the mounted folder that contains a guest's path, and the path relative to that folder.
    fn locate(&self, path: &str, to_write: bool) -> Result<(Root, PathBuf), HostError> {
        let local = path.strip_prefix("file://").unwrap_or(path);
        if let Some((scheme, _)) = local.split_once("://") {
            let message = format!("{path} cannot be opened: jobs use folders and s3://, not {scheme}://");
            return Err(HostError::new(ErrorKind::Invalid, message));
        }
        let resolved = self.mounts.namespace.resolve(local).filter(|resolved| resolved.writable || !to_write);
        let resolved =
            resolved.ok_or_else(|| HostError::new(ErrorKind::Denied, not_granted(local, to_write)))?;
        let grant = self.mounts.grants.iter().find(|(dir, _)| Arc::ptr_eq(dir, &resolved.dir));
        Ok((
            Root {
                granted_as: grant.map(|(_, path)| path.clone()),
                dir: resolved.dir,
                filter: resolved.filter,
            },
            resolved.path,
        ))
    }
}

/// Opening a pipe must not wait for its other end.
pub(super) fn without_blocking() -> OpenOptions {
    OpenOptions::new().custom_flags(OFlags::NONBLOCK.bits() as i32).clone()
}

pub(super) fn failed(path: &str) -> impl Fn(io::Error) -> HostError {
    move |error| {
        let (kind, message) = match error.kind() {
            _ if leads_out(&error) => {
                let remedy = "grant the folder that it leads to with --dir, and name the file there";
                (
                    ErrorKind::Denied,
                    format!("{path} is a link that leads out of its granted folder; {remedy}"),
                )
            }
            io::ErrorKind::NotFound => (ErrorKind::NotFound, format!("{path} does not exist")),
            io::ErrorKind::AlreadyExists => return nmhost_protocol::commit::exists(path),
            io::ErrorKind::PermissionDenied => {
                (ErrorKind::Denied, format!("{path} is closed to the user that nmhost runs as: {error}"))
            }
            _ => (ErrorKind::Io, format!("{path}: {error}")),
        };
        HostError::new(kind, message)
    }
}
