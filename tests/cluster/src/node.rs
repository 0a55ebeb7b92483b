use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::{Client, Command, Process, Signal};

/// A NodeManager's process.
pub struct Node {
    process: Process,
    id: String,
    operator: Client,
    join_file: PathBuf,
    state_dir: PathBuf,
    options: String,
}

/// What a node holds of its machine.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Resident bytes that no file backs.
    pub memory: u64,
    pub handles: usize,
    pub threads: usize,
    pub child_processes: usize,
    /// The bytes of the files in its state folder.
    pub disk: u64,
}

/// Starts a daemon on a free port, and gives its `ready` line.
#[track_caller]
pub(crate) fn serve(command: Command, state_dir: &Path) -> (Process, String) {
    let mut process = command.words("--listen 127.0.0.1:0 --state-dir").arg(state_dir).spawn();
    let line = process.next_line();
    assert!(line.starts_with("ready"), "a daemon's first line is {line:?}");
    (process, line)
}

impl Node {
    #[track_caller]
    pub(crate) fn start(operator: Client, join_file: PathBuf, state_dir: PathBuf, options: &str) -> Self {
        let command = operator.command("--sandbox --join").arg(&join_file).words(options);
        let (process, line) = serve(command, &state_dir);
        let id = line.split(' ').find_map(|word| word.strip_prefix("node="));
        let id = id.unwrap_or_else(|| panic!("{line:?} names no node")).into();
        Self { process, id, operator, join_file, state_dir, options: options.into() }
    }

    /// As `nmhost node list` gives it.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn state_dir(&self) -> &Path {
        &self.state_dir
    }

    /// Kills, stops, pauses or resumes it.
    pub fn signal(&mut self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Kills it if it runs, and starts it again on the same state folder and a new port.
    #[track_caller]
    pub fn restart(&mut self) {
        self.process.kill_and_reap();
        *self =
            Self::start(self.operator.clone(), self.join_file.clone(), self.state_dir.clone(), &self.options);
    }

    #[track_caller]
    pub fn usage(&self) -> Usage {
        let process = PathBuf::from(format!("/proc/{}", self.process.pid()));
        let status = fs::read_to_string(process.join("status")).expect("the node runs");
        let kibibytes = |field| field_of(&status, field).expect("the node runs");
        let is_child = |other: &PathBuf| {
            let status = fs::read_to_string(other.join("status")).unwrap_or_default();
            field_of(&status, "PPid:") == Some(self.process.pid().into())
        };
        Usage {
            memory: (kibibytes("RssAnon:") + kibibytes("RssShmem:")) << 10,
            handles: entries(&process.join("fd")).count(),
            threads: entries(&process.join("task")).count(),
            child_processes: entries("/proc".as_ref()).filter(is_child).count(),
            disk: bytes_under(&self.state_dir),
        }
    }
}

fn field_of(status: &str, field: &str) -> Option<u64> {
    status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok())
}

/// Whatever goes meanwhile is left out.
fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn bytes_under(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(about) if about.is_dir() => entries(path).map(|inner| bytes_under(&inner)).sum(),
        about => about.map_or(0, |about| about.size()),
    }
}
