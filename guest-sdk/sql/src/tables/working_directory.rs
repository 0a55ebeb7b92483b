//! The folder in which a table or a view was defined, so that its relative paths mean the same files in every session.

use std::path::Path;

use serde::{Deserialize, Serialize};

/// The default is whichever folder is current.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkingDirectory(String);

impl WorkingDirectory {
    pub fn current() -> Self {
        Self(std::env::current_dir().unwrap_or_default().to_string_lossy().into())
    }

    /// In the same folder a path stays as it was typed, which is how messages should show it.
    pub fn resolve(&self, path: &str) -> String {
        if path.contains("://") || *self == Self::current() {
            return path.into();
        }
        Path::new(&self.0).join(path).to_string_lossy().into()
    }
}
