//! Granted folders. Guests can write there, so every path is opened through cap-std, beneath its grant.

mod close;
mod input;
mod output;
mod place;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::io;

pub use input::{FileReader, list};
use nmhost_protocol::AttemptId;
use nmhost_protocol::abi::{ErrorKind, HostError};
use nmhost_runtime::{Namespace, Resolved};
pub use output::StagedFile;
use parking_lot::Mutex;

use super::not_granted;

pub struct Folders {
    pub namespace: Namespace,
    attempt: AttemptId,
    /// The outputs that this host's master has begun, by token.
    outputs: Mutex<HashMap<u64, output::Staging>>,
}

impl Folders {
    pub fn new(namespace: Namespace, attempt: AttemptId) -> Self {
        Self { namespace, attempt, outputs: Mutex::default() }
    }

    fn resolve(&self, path: &str, to_write: bool) -> Result<Resolved, HostError> {
        let local = path.strip_prefix("file://").unwrap_or(path);
        if let Some((scheme, _)) = local.split_once("://") {
            let message = format!("{path} cannot be opened: jobs use folders and s3://, not {scheme}://");
            return Err(HostError::new(ErrorKind::Invalid, message));
        }
        let resolved = self.namespace.resolve(local).filter(|resolved| resolved.writable || !to_write);
        resolved.ok_or_else(|| HostError::new(ErrorKind::Denied, not_granted(local, to_write)))
    }
}

fn failed(path: &str) -> impl Fn(io::Error) -> HostError {
    move |error| {
        // cap-std's own refusals have no code from the system.
        let escapes = error.kind() == io::ErrorKind::PermissionDenied && error.raw_os_error().is_none();
        let (kind, message) = match error.kind() {
            _ if escapes => {
                let remedy = "grant the folder that it leads to with --dir, and name the file there";
                (
                    ErrorKind::Denied,
                    format!("{path} is a link that leads out of its granted folder; {remedy}"),
                )
            }
            io::ErrorKind::NotFound => (ErrorKind::NotFound, format!("{path} does not exist")),
            io::ErrorKind::AlreadyExists => return super::exists(path),
            io::ErrorKind::PermissionDenied => {
                (ErrorKind::Denied, format!("{path} is closed to the user that nmhost runs as: {error}"))
            }
            _ => (ErrorKind::Io, format!("{path}: {error}")),
        };
        HostError::new(kind, message)
    }
}
