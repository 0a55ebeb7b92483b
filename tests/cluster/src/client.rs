use std::path::{Path, PathBuf};
use std::process;

use serde_json::Value;

use crate::{Command, Nmhost};

/// Someone who runs `nmhost`, in the test's working folder. None of the real user's settings reach it.
#[derive(Clone)]
pub struct Client {
    pub(crate) nmhost: Nmhost,
    pub(crate) home: PathBuf,
    pub(crate) dir: PathBuf,
    pub(crate) cluster_file: Option<PathBuf>,
}

impl Client {
    /// Starts a command with these words, split at white space.
    pub fn command(&self, words: &str) -> Command {
        let mut command = process::Command::new(&self.nmhost.binary);
        command.current_dir(&self.dir).env_clear().env("HOME", &self.home).env("TMPDIR", &self.home);
        command.envs(self.nmhost.compile_cache.iter().map(|dir| ("NMHOST_COMPILE_CACHE", dir)));
        command.envs(self.cluster_file.iter().map(|file| ("NMHOST_CLUSTER", file)));
        Command(command).words(words)
    }

    /// The file with this client's identity, if it has one.
    pub fn cluster_file(&self) -> Option<&Path> {
        self.cluster_file.as_deref()
    }

    /// What `app list --json` gives.
    #[track_caller]
    pub fn applications(&self) -> Vec<Value> {
        self.list("app list --json")
    }

    /// What `node list --json` gives.
    #[track_caller]
    pub fn nodes(&self) -> Vec<Value> {
        self.list("node list --json")
    }

    /// What `app status --json` gives.
    #[track_caller]
    pub fn status(&self, application: &str) -> Value {
        self.command("app status --json").arg(application).run().json()
    }

    #[track_caller]
    fn list(&self, words: &str) -> Vec<Value> {
        serde_json::from_value(self.command(words).run().json()).expect("a listing is an array")
    }
}
