//! The submitter's folder of `--fetch`. Files gather in a hidden folder there, and get their names when they are whole.

use std::collections::{BTreeMap, HashMap};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions};
use nmhost_rpc::messages::Fetched;

use crate::counted;

const STAGING_PREFIX: &str = ".nmhost-fetch-";
/// The most files that may have come and not been committed, and the most bytes of their names.
const MAX_WAITING: usize = 1_000_000;
const MAX_NAME_BYTES: usize = 256 << 20;

pub struct FetchedFolder {
    shown: PathBuf,
    dir: Dir,
    may_overwrite: bool,
    /// The hidden folder's name.
    staging: String,
    /// The files that have no name yet, each with why it is not whole.
    waiting: HashMap<u64, Option<String>>,
    batches: HashMap<u64, Vec<(String, u64)>>,
    name_bytes: usize,
    /// Who wrote each file and output that has appeared.
    writers: HashMap<String, String>,
    refusals: BTreeMap<String, String>,
    is_flooded: bool,
}

#[derive(PartialEq)]
enum Entry {
    File,
    Output,
    /// A file of an output, which replaces what is there only if the whole output may.
    Part,
}

impl FetchedFolder {
    pub fn open(path: &Path, may_overwrite: bool) -> Result<Self> {
        let dir =
            std::fs::create_dir_all(path).and_then(|()| Dir::open_ambient_dir(path, ambient_authority()));
        let unusable = || format!("cannot write to --fetch {}; name another folder", path.display());
        let (dir, staging) =
            (dir.with_context(unusable)?, format!("{STAGING_PREFIX}{:016x}", rand::random::<u64>()));
        dir.create_dir(&staging).with_context(unusable)?;
        let (waiting, batches, name_bytes, writers, refusals, is_flooded) = Default::default();
        let shown = path.into();
        Ok(Self {
            shown,
            dir,
            may_overwrite,
            staging,
            waiting,
            batches,
            name_bytes,
            writers,
            refusals,
            is_flooded,
        })
    }

    fn staged(&self, file: u64) -> String {
        format!("{}/{file:x}", self.staging)
    }

    pub fn take(&mut self, piece: Fetched) {
        self.is_flooded |= self.waiting.len() > MAX_WAITING || self.name_bytes > MAX_NAME_BYTES;
        match piece {
            _ if self.is_flooded => {}
            Fetched::Bytes { file, bytes } => {
                let opened =
                    self.dir.open_with(self.staged(file), OpenOptions::new().create(true).append(true));
                let failure = opened.and_then(|mut opened| opened.write_all(&bytes)).err();
                let known = self.waiting.entry(file).or_default();
                *known = known.take().or(failure.map(|error| error.to_string()));
            }
            Fetched::Name { batch, file, path } => {
                self.name_bytes += path.len() + 64;
                self.batches.entry(batch).or_default().push((path, file));
            }
            Fetched::Commit { batch, writer, folder } => {
                let files = self.batches.remove(&batch).unwrap_or_default();
                if let Err(error) = self.commit(&writer, folder, &files) {
                    self.refusals.entry(writer).or_insert(format!("{error:#}"));
                }
                for (path, file) in files {
                    self.name_bytes -= path.len() + 64;
                    if self.waiting.remove(&file).is_some() {
                        let _ = self.dir.remove_file(self.staged(file));
                    }
                }
            }
        }
    }

    /// Everything is checked first, so that a batch that is refused leaves nothing.
    fn commit(&mut self, writer: &str, folder: Option<String>, files: &[(String, u64)]) -> Result<()> {
        for (path, file) in files {
            match self.waiting.get(file) {
                Some(None) => {
                    self.check_free(path, writer, if folder.is_some() { Entry::Part } else { Entry::File })?
                }
                Some(Some(failure)) => {
                    bail!("{} cannot be written: {failure}", self.shown.join(path).display())
                }
                None => bail!("{} did not come; run it again", self.shown.join(path).display()),
            }
        }
        if let Some(folder) = folder {
            self.check_free(&folder, writer, Entry::Output)?;
            // Old parts must not stay among the new ones.
            match self.dir.rename(&folder, &self.dir, self.staged(rand::random())) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    bail!("{folder} cannot be replaced: {error}")
                }
                _ => self.writers.insert(folder, writer.into()),
            };
        }
        for (path, file) in files {
            let parent = path.rsplit_once('/').map_or(".", |(parent, _)| parent);
            let moved = self
                .dir
                .create_dir_all(parent)
                .and_then(|()| self.dir.rename(self.staged(*file), &self.dir, path));
            moved.with_context(|| format!("{} cannot be written", self.shown.join(path).display()))?;
            self.waiting.remove(file);
            self.writers.insert(path.clone(), writer.into());
        }
        Ok(())
    }

    fn check_free(&self, path: &str, writer: &str, entry: Entry) -> Result<()> {
        let is_plain = |name: &str| !matches!(name, "" | "." | "..") && !name.starts_with(STAGING_PREFIX);
        ensure!(path.split('/').all(is_plain), "{path:?} is not a path beneath {}", self.shown.display());
        let shown = self.shown.join(path);
        match (self.writers.get(path), self.dir.symlink_metadata(path)) {
            (Some(other), _) => ensure!(
                other == writer,
                "{other} and {writer} both wrote {}; give each a name of its own",
                shown.display()
            ),
            (None, Ok(old)) if old.is_dir() && entry == Entry::File => {
                bail!("{} is a folder, which a file never replaces; remove it", shown.display())
            }
            (None, Ok(_)) => ensure!(
                self.may_overwrite || entry == Entry::Part,
                "{} already exists; remove it, or add --fetch-overwrite",
                shown.display()
            ),
            (None, Err(error)) if error.kind() == ErrorKind::NotFound => {}
            (None, Err(error)) => bail!("{} cannot be written: {error}", shown.display()),
        }
        Ok(())
    }

    pub fn refusal_of(&self, writer: &str) -> Option<&str> {
        self.refusals.get(writer).map(String::as_str)
    }

    pub fn problem(self) -> Option<String> {
        if self.is_flooded {
            return Some(format!("over {MAX_WAITING} files were being fetched at once; write fewer"));
        }
        let (writer, first) = self.refusals.first_key_value()?;
        let others = self.refusals.len() as u64 - 1;
        let others = if others > 0 { format!(" and {}", counted(others, "other")) } else { String::new() };
        Some(format!("the files of {writer}{others} were not fetched: {first}"))
    }
}

impl Drop for FetchedFolder {
    fn drop(&mut self) {
        let _ = self.dir.remove_dir_all(&self.staging);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_written_outside_the_folder() {
        let top = tempfile::tempdir().unwrap();
        let mut folder = FetchedFolder::open(&top.path().join("out"), true).unwrap();
        std::os::unix::fs::symlink(top.path(), top.path().join("out/link")).unwrap();
        let absolute = top.path().join("x").display().to_string();
        for (number, path) in (0..).zip(["../x", "a/../../x", &absolute, "link/x", "", ".nmhost-fetch-1/x"]) {
            for output in [None, Some(path.to_owned())] {
                let (writer, path) =
                    (format!("{number} {output:?}"), if output.is_some() { "ok" } else { path });
                folder.take(Fetched::Bytes { file: number, bytes: vec![1].into() });
                folder.take(Fetched::Name { batch: number, file: number, path: path.into() });
                folder.take(Fetched::Commit { batch: number, writer: writer.clone(), folder: output });
                assert!(folder.refusal_of(&writer).is_some(), "{writer}");
            }
        }
        drop(folder);
        assert_eq!([top.path(), &top.path().join("out")].map(|dir| dir.read_dir().unwrap().count()), [1, 1]);
    }
}
