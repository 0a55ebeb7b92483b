//! Where jobs read their input and publish their output: the folders that they were granted.
//!
//! Guests can write there, so every path is opened through cap-std, beneath its grant.

mod exports;
mod input;
mod output;
mod paths;
mod probe;

use std::collections::HashMap;
use std::io;

pub use exports::Exports;
pub use input::FileReader;
use nmhost_protocol::abi::{ErrorKind, HostError};
use nmhost_runtime::{Namespace, Resolved};
pub use output::StagedWriter;
use parking_lot::Mutex;
pub use paths::{normalize, not_granted, shell_word};
pub use probe::answer_probe;

/// One attempt's view of storage, on one host.
pub struct Storage {
    pub namespace: Namespace,
    /// The outputs that this host's master has begun, by token.
    outputs: Mutex<HashMap<u64, output::Staging>>,
}

impl Storage {
    pub fn new(namespace: Namespace) -> Self {
        Self { namespace, outputs: Mutex::default() }
    }

    fn resolve(&self, path: &str, to_write: bool) -> Result<Resolved, HostError> {
        if let Some((scheme, _)) = path.split_once("://") {
            let message =
                format!("{path} cannot be opened: jobs use folders, not {scheme}://; give a plain path");
            return Err(HostError::new(ErrorKind::Invalid, message));
        }
        let resolved = self.namespace.resolve(path).filter(|resolved| resolved.writable || !to_write);
        resolved.ok_or_else(|| HostError::new(ErrorKind::Denied, not_granted(path, to_write)))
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
            io::ErrorKind::AlreadyExists => (
                ErrorKind::AlreadyExists,
                format!("{path} already exists; remove it, or choose another output"),
            ),
            io::ErrorKind::PermissionDenied => {
                (ErrorKind::Denied, format!("{path} is closed to the user that nmhost runs as: {error}"))
            }
            _ => (ErrorKind::Io, format!("{path}: {error}")),
        };
        HostError::new(kind, message)
    }
}
