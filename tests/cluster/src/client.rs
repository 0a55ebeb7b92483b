use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{env, process};

use serde_json::Value;

use crate::{Command, Nmhost};

/// Someone who runs `nmhost`, in the test's working folder. None of the real user's settings reach it.
#[derive(Clone)]
pub struct Client {
    pub(crate) nmhost: Nmhost,
    pub(crate) variables: Vec<(&'static str, PathBuf)>,
    pub(crate) dir: PathBuf,
    pub(crate) cluster_file: Option<PathBuf>,
}

impl Client {
    /// Starts a command with these words, split at white space.
    pub fn command(&self, words: &str) -> Command {
        let Nmhost { launcher, binary, .. } = &self.nmhost;
        let mut line = launcher.iter().map(OsStr::new).chain([binary.as_os_str()]);
        let mut command = process::Command::new(line.next().expect("it ends with the binary"));
        command.args(line).current_dir(&self.dir).env_clear().envs(self.variables.iter().cloned());
        // It finds the launcher.
        command.envs(env::var_os("PATH").filter(|_| !launcher.is_empty()).map(|path| ("PATH", path)));
        command.envs(self.cluster_file.iter().map(|file| ("NMHOST_CLUSTER", file)));
        Command(command).words(words)
    }

    /// The same person elsewhere: see [`Nmhost::launched_by`].
    pub fn launched_by(&self, launcher: &str) -> Self {
        Self { nmhost: self.nmhost.clone().launched_by(launcher), ..self.clone() }
    }

    /// Starts `nmhost submit OPTIONS MODULE`. What is added to it is the job's arguments.
    pub fn submit(&self, options: &str, module: impl AsRef<Path>) -> Command {
        let module = std::path::absolute(module).expect("the path is not empty");
        self.command("submit").words(options).arg(module)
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
