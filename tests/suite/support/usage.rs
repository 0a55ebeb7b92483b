use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nmhost_cluster::Daemon;

/// What a daemon holds of its machine.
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

pub trait Measured {
    fn usage(&self) -> Usage;
}

impl Measured for Daemon {
    #[track_caller]
    fn usage(&self) -> Usage {
        let pid = self.pid();
        let process = PathBuf::from(format!("/proc/{pid}"));
        let status = fs::read_to_string(process.join("status")).expect("the daemon runs");
        let kibibytes = |field| field_of(&status, field).expect("the daemon runs");
        let is_child = |other: &PathBuf| {
            let status = fs::read_to_string(other.join("status")).unwrap_or_default();
            field_of(&status, "PPid:") == Some(pid.into())
        };
        Usage {
            memory: (kibibytes("RssAnon:") + kibibytes("RssShmem:")) << 10,
            handles: entries(&process.join("fd")).count(),
            threads: entries(&process.join("task")).count(),
            child_processes: entries("/proc".as_ref()).filter(is_child).count(),
            disk: bytes_under(self.state_dir()),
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
