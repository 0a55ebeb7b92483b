//! The description of a submitted application, and the checks on it.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use anyhow::{Result, ensure};
use nmhost_common::paths::normalize;
use nmhost_protocol::settings::Settings;
use nmhost_protocol::units::{GIB, MIB, Size};
use nmhost_scheduler::Submission;
use serde::{Deserialize, Serialize};

pub const MAX_FILE_BYTES: u64 = 16 * GIB;
const MAX_FILES: usize = 1000;
const MAX_FOLDERS: usize = 100;
const MAX_NAME: usize = 255;
const MAX_TAGS: usize = 10;
const MAX_ATTEMPTS: u32 = 100;
/// The most bytes of arguments, variables, settings and paths together, since the ResourceManager keeps them in memory.
const MAX_TEXT_BYTES: u64 = 2 * MIB;

/// All that the cluster is told about an application.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApplicationSpec {
    pub submission: Submission,
    pub kind: MasterKind,
    /// The ApplicationMaster's module, which for a job is also its driver's and its executors'.
    pub module: LocalResource,
    /// The arguments of the module's `main`, without the program's own name.
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub settings: Settings,
    pub resources: Vec<LocalResource>,
    pub folders: Vec<FolderGrant>,
    /// The submitter's working directory, where guests' relative paths start.
    pub working_directory: String,
    /// Whether the submitter waits for the application, which then ends if the submitter leaves.
    pub attached: bool,
    /// Whether the cluster lives in the submitter's process, and its logs end with it. The ResourceManager
    /// fills this in, whatever the submitter has sent.
    pub local: bool,
    #[serde(default)]
    pub stdin: Stdin,
    /// The absolute path of `--fetch`. What is written beneath it goes to the submitter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fetch: Option<String>,
}

/// What a `main` that runs on a node, or a container in the foreground, finds when it reads its stdin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stdin {
    #[default]
    Empty,
    /// The submitter's stdin, which the submitter sends on request.
    Streamed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MasterKind {
    /// A job whose driver runs beside its master, with this much of their container's memory.
    ClusterJob { driver_memory: u64 },
    /// A job whose driver runs in the submitter.
    ClientJob,
    /// The module's `main` is the master.
    Framework,
}

/// A file that travels with the application.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LocalResource {
    pub name: String,
    pub hash: ContentHash,
    pub bytes: u64,
    pub kind: ResourceKind,
    pub visibility: Visibility,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ResourceKind {
    /// A module that can be run. It does not appear in the working directory.
    Module,
    File,
    Archive(ArchiveFormat),
    /// The files of `--transfer`, end to end. A node downloads only the parts that its containers need.
    Pack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ArchiveFormat {
    Zip,
    Tar,
    TarGz,
}

/// Who shares a node's cached copy of a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Visibility {
    Public,
    Private,
    Application,
}

/// A BLAKE3 hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ContentHash(#[serde(with = "serde_bytes")] pub [u8; 32]);

/// A `--dir` or a `--dir-rw`. Both paths are absolute.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FolderGrant {
    pub host: String,
    pub guest: String,
    pub writable: bool,
    /// The ResourceManager fills these in, whatever the submitter has sent.
    #[serde(default)]
    pub rules: Vec<FolderRule>,
}

/// Whether a folder's access list lets the application's user have this kind of grant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FolderRule {
    pub path: String,
    pub allows: bool,
    /// Whether it is the rule for folders that have no list.
    #[serde(default)]
    pub is_default: bool,
}

impl ApplicationSpec {
    pub fn all_resources(&self) -> impl Iterator<Item = &LocalResource> {
        [&self.module].into_iter().chain(&self.resources)
    }

    /// Checks the spec's sizes and names. Nodes rely on this, since they join these names to paths of their own.
    pub fn check(&self) -> Result<()> {
        let (files, folders) = (self.resources.len(), self.folders.len());
        ensure!(
            files <= MAX_FILES,
            "{files} files are over the limit of {MAX_FILES}; pack them, and use --archives"
        );
        ensure!(
            folders <= MAX_FOLDERS,
            "{folders} folders are over the limit of {MAX_FOLDERS}; grant a parent"
        );
        for text in [&self.submission.name, &self.submission.kind] {
            ensure!(
                text.len() <= MAX_NAME,
                "the application's name is longer than {MAX_NAME} bytes; shorten --name"
            );
        }
        self.check_amounts()?;
        // Applications that wait for one module share its compile, which only the file of that hash may feed.
        ensure!(self.module.kind == ResourceKind::Module, "{:?} is not sent as a module", self.module.name);
        for LocalResource { name, bytes, .. } in self.all_resources() {
            ensure!(
                is_file_name(name),
                "{name:?} cannot be a file's name in a container; give it a plain one with FILE#NAME"
            );
            let (size, most) = (Size(*bytes), Size(MAX_FILE_BYTES));
            ensure!(
                *bytes <= MAX_FILE_BYTES,
                "{name} has {size}, over the limit of {most}; grant its folder with --dir"
            );
        }
        let mut names = HashSet::new();
        for LocalResource { name, kind, .. } in &self.resources {
            let unique = names.insert((name, *kind == ResourceKind::Module));
            ensure!(unique, "two files would be called {name:?} in the container; rename one with FILE#NAME");
        }
        let granted = self.folders.iter().flat_map(|folder| [&folder.host, &folder.guest]);
        for path in granted.chain([&self.working_directory]).chain(&self.fetch) {
            ensure!(*path == normalize("/", path), "{path:?} is not a plain absolute path");
        }
        if let Some(fetch) = &self.fetch {
            ensure!(self.attached, "--fetch needs a command that waits; leave out --detach");
            ensure!(
                self.folders.iter().all(|folder| !Path::new(&folder.guest).starts_with(fetch)),
                "--fetch {fetch} would hold a granted folder; name a folder of its own for the results"
            );
        }
        if let MasterKind::ClusterJob { driver_memory } = self.kind {
            ensure!(driver_memory < self.submission.master.memory, "the driver is larger than its container");
        }
        Ok(())
    }

    fn check_amounts(&self) -> Result<()> {
        let Submission { tags, attempts, spare_attempts, key, queue, label, .. } = &self.submission;
        ensure!(
            tags.len() <= MAX_TAGS && tags.iter().chain(label).all(|text| text.len() <= MAX_NAME),
            "an application may have {MAX_TAGS} tags, and they and its node label may have {MAX_NAME} bytes each"
        );
        ensure!(
            key.as_ref().is_none_or(|key| (1..=MAX_NAME).contains(&key.len())),
            "--key takes 1 to {MAX_NAME} bytes"
        );
        let attempts = attempts.saturating_add(*spare_attempts);
        ensure!(
            attempts <= MAX_ATTEMPTS,
            "{attempts} attempts are over the limit of {MAX_ATTEMPTS}; lower spark.yarn.maxAppAttempts"
        );
        let variables = self.env.iter().map(|(name, value)| (name, value)).chain(&self.settings.0);
        let paths = self.folders.iter().map(|folder| (&folder.host, &folder.guest));
        let texts = variables
            .chain(paths)
            .flat_map(|(a, b)| [a, b])
            .chain(&self.args)
            .chain([queue, &self.working_directory])
            .chain(&self.fetch);
        let bytes = texts.map(|text| (size_of::<String>() + text.len()) as u64).sum();
        ensure!(
            bytes <= MAX_TEXT_BYTES,
            "the arguments, variables and settings have {}, over the limit of {}; send data with --files",
            Size(bytes),
            Size(MAX_TEXT_BYTES)
        );
        Ok(())
    }
}

pub fn is_file_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && name.len() <= MAX_NAME && !name.contains(['/', '\0'])
}

impl From<blake3::Hash> for ContentHash {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl fmt::Display for FolderGrant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", if self.writable { "--dir-rw" } else { "--dir" }, self.host)
    }
}

impl ApplicationSpec {
    /// Returns a spec for tests, in this crate and others.
    #[doc(hidden)]
    pub fn sample() -> Self {
        let (master, mut settings) =
            (nmhost_protocol::Resources { memory: GIB, cores: 0 }, Settings::default());
        settings.set("spark.limit.scratch", "1.5g");
        let (name, kind, queue) = ("sample".into(), "SPARK".into(), "default".into());
        let (hash, visibility) = (blake3::hash(b"").into(), Visibility::Private);
        let resource =
            |name: &str, kind| LocalResource { name: name.into(), hash, bytes: 0, kind, visibility };
        Self {
            submission: Submission { name, kind, queue, master, ..Submission::default() },
            kind: MasterKind::ClusterJob { driver_memory: 1 },
            module: resource("job.wasm", ResourceKind::Module),
            args: vec!["a".into()],
            env: vec![("K".into(), "V".into())],
            settings,
            resources: vec![resource("data", ResourceKind::File)],
            folders: vec![FolderGrant {
                host: "/a".into(),
                guest: "/b".into(),
                writable: true,
                rules: Vec::new(),
            }],
            working_directory: "/".into(),
            attached: true,
            local: false,
            stdin: Stdin::Empty,
            fetch: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_or_path_in_a_spec_can_lead_a_node_astray() {
        assert!(ApplicationSpec::sample().check().is_ok());
        for name in ["", ".", "..", "../x", "/x", "a\0"] {
            let mut spec = ApplicationSpec::sample();
            spec.resources[0].name = name.into();
            assert!(spec.check().is_err(), "{name:?}");
        }
        for path in ["a", "/a/../b", "/a/"] {
            let mut spec = ApplicationSpec::sample();
            spec.folders[0].host = path.into();
            assert!(spec.check().is_err(), "{path:?}");
        }
    }
}
