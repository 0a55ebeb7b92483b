//! A job's copy of the SDK and of the test-cluster crate, with a record that tells edited files from outdated ones.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cap_std::fs::Dir;
use nmhost_common::{RELEASE, files};
use serde::{Deserialize, Serialize};

/// The path and the text of each file, as `build.rs` lists them.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/libraries.rs"));
const FOLDER: &str = "nmhost";
/// Only a job that uses SQL gets the files beneath this.
const SQL_FOLDER: &str = "sdk/sql/";
const RECORD: &str = "copy.toml";
const VERSION: u32 = 1;

/// The folder in a job's crate that holds its copy of the SDK.
pub struct Libraries {
    path: PathBuf,
    /// The record may come from an untrusted repository, so its paths are confined to this folder.
    dir: Dir,
    record: Record,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    version: u32,
    release: String,
    /// Each file's hash, as it was written.
    files: BTreeMap<String, String>,
}

impl Libraries {
    pub fn are_in(job: &Path) -> bool {
        job.join(FOLDER).join(RECORD).is_file()
    }

    pub fn of(job: &Path) -> Result<Self> {
        let path = job.join(FOLDER);
        let open = || {
            let job_dir = Dir::open_ambient_dir(job, cap_std::ambient_authority())?;
            job_dir.create_dir_all(FOLDER)?;
            let record = Self::are_in(job).then(|| files::read_toml(&path.join(RECORD), VERSION));
            let record = record.transpose().with_context(|| format!("{RECORD} is damaged; restore it"))?;
            anyhow::Ok((job_dir.open_dir(FOLDER)?, record.unwrap_or_default()))
        };
        let (dir, record) = open().with_context(|| format!("cannot use {}", path.display()))?;
        Ok(Self { path, dir, record })
    }

    pub fn release(&self) -> &str {
        &self.record.release
    }

    pub fn has_sql(&self) -> bool {
        self.record.files.keys().any(|path| path.starts_with(SQL_FOLDER))
    }

    /// Updates the copy, and returns how many files changed. If it is interrupted, running it again completes it.
    pub fn replace(&self, has_sql: bool, even_edits: bool) -> Result<usize> {
        let files = FILES.iter().filter(|(path, _)| has_sql || !path.starts_with(SQL_FOLDER));
        let mut wanted = BTreeMap::from_iter(self.record.files.keys().map(|path| (path.as_str(), None)));
        wanted.extend(files.clone().map(|(path, text)| (*path, Some(*text))));
        let (mut changes, mut edited) = (Vec::new(), Vec::new());
        for (path, text) in wanted {
            let found = match self.dir.read(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                bytes => Some(hash(&bytes.with_context(|| self.cannot("read", path))?)),
            };
            if found != text.map(|text| hash(text.as_bytes())) {
                changes.push((path, text));
                edited.extend(
                    (found.is_some() && found.as_ref() != self.record.files.get(path)).then_some(path),
                );
            }
        }
        ensure!(
            even_edits || edited.is_empty(),
            "nothing is updated, since these files in {} were edited: {}; save your changes, and add --force",
            self.path.display(),
            edited.join(", ")
        );
        for &(path, text) in &changes {
            let changed = text.map_or_else(|| self.dir.remove_file(path), |text| self.write(path, text));
            changed.with_context(|| self.cannot("change", path))?;
        }
        let files = files.map(|(path, text)| (path.to_string(), hash(text.as_bytes()))).collect();
        let record = toml::to_string(&Record { version: VERSION, release: RELEASE.into(), files })?;
        let record = format!("# Written by `nmhost new`, for `nmhost new --update`.\n{record}");
        self.write(RECORD, &record).with_context(|| self.cannot("write", RECORD))?;
        Ok(changes.len())
    }

    fn write(&self, path: &str, text: &str) -> std::io::Result<()> {
        let unfinished = format!("{path}.new");
        path.rsplit_once('/').map(|(folder, _)| self.dir.create_dir_all(folder)).transpose()?;
        self.dir.write(&unfinished, text)?;
        self.dir.rename(&unfinished, &self.dir, path)
    }

    fn cannot(&self, act: &str, path: &str) -> String {
        format!("cannot {act} {}", self.path.join(path).display())
    }
}

/// Hashes a file without its carriage returns, since Git's conversion of line endings is not an edit.
fn hash(bytes: &[u8]) -> String {
    let bytes = Vec::from_iter(bytes.iter().copied().filter(|byte| *byte != b'\r'));
    blake3::hash(&bytes).to_hex()[..32].into()
}
