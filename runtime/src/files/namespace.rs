//! Which folder lies at which of a guest's paths.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::Dir;

use super::GuestPath;

/// The folders that a container was given. Clones share their descriptors.
#[derive(Clone, Debug)]
pub struct Namespace {
    cwd: Vec<String>,
    localized: Option<Arc<Dir>>,
    mounts: Vec<Mount>,
}

#[derive(Clone, Debug)]
struct Mount {
    /// An absolute path.
    at: Vec<String>,
    dir: Arc<Dir>,
    writable: bool,
}

#[derive(Clone, Debug)]
pub struct Resolved {
    pub dir: Arc<Dir>,
    /// Beneath `dir`, with no `..`. It is `.` for `dir` itself.
    pub path: PathBuf,
    pub writable: bool,
}

/// One thing that a path may mean.
pub(super) struct Reading {
    /// `None` for the sandbox's `/tmp`.
    pub dir: Option<Arc<Dir>>,
    pub path: PathBuf,
    pub writable: bool,
    /// How many of the path's names lie beneath the folder. The fewer, the more surely it was meant.
    depth: usize,
}

impl Reading {
    fn new(dir: Option<&Arc<Dir>>, names: &[&str], writable: bool) -> Self {
        let path = if names.is_empty() { ".".into() } else { names.join("/").into() };
        Self { dir: dir.cloned(), path, writable, depth: names.len() }
    }
}

impl Namespace {
    /// `cwd` is the absolute path that relative grants, and a guest's relative paths, start from.
    pub fn new(cwd: &str) -> Self {
        let cwd = GuestPath::default().follow(cwd).names().map(str::to_owned).collect();
        Self { cwd, localized: None, mounts: Vec::new() }
    }

    /// Shows the entries of `dir` read-only in the working directory, over any granted there.
    pub fn working_directory(&mut self, dir: impl Into<Arc<Dir>>) {
        self.localized = Some(dir.into());
    }

    /// Shows `dir` read-only in the working directory, as `name`.
    pub fn archive(&mut self, name: &str, dir: impl Into<Arc<Dir>>) {
        self.grant(name, dir, false);
    }

    /// Shows `dir` at a path, relative or absolute. A path granted twice is writable if either is.
    pub fn grant(&mut self, path: &str, dir: impl Into<Arc<Dir>>, writable: bool) {
        let parsed = GuestPath::default().follow(path);
        let at = if path.starts_with('/') { parsed.names().collect() } else { self.below_cwd(&parsed) };
        let at = at.into_iter().map(str::to_owned).collect();
        self.mounts.push(Mount { at, dir: dir.into(), writable });
    }

    /// Finds a path that has not come through WASI, so an absolute one is known to be so, and is never looked
    /// for in the working directory. It never gives a container's `/tmp`.
    pub fn resolve(&self, path: &str) -> Option<Resolved> {
        let parsed = GuestPath::default().join(path).ok()?;
        let Reading { dir, path, writable, .. } = match path.starts_with('/') {
            true => self.innermost(&Vec::from_iter(parsed.names())),
            false => choose(self.readings(&parsed, false), None),
        }?;
        Some(Resolved { dir: dir?, path, writable })
    }

    fn below_cwd<'a>(&'a self, path: &'a GuestPath) -> Vec<&'a str> {
        let kept = self.cwd.len().saturating_sub(path.ups);
        self.cwd[..kept].iter().map(String::as_str).chain(path.names()).collect()
    }

    fn innermost(&self, names: &[&str]) -> Option<Reading> {
        let covers = |mount: &&Mount| names.get(..mount.at.len()).is_some_and(|start| mount.at == start);
        let mount = self.mounts.iter().filter(covers).max_by_key(|mount| (mount.at.len(), mount.writable))?;
        Some(Reading::new(Some(&mount.dir), &names[mount.at.len()..], mount.writable))
    }

    /// What the path may mean, the likeliest first.
    pub(super) fn readings(&self, path: &GuestPath, with_scratch: bool) -> Vec<Reading> {
        let names: Vec<_> = path.names().collect();
        let mut readings = Vec::from_iter(self.innermost(&self.below_cwd(path)));
        if path.ups > 0 {
            return readings;
        }
        let Some((first, rest)) = names.split_first() else {
            readings.extend(self.localized.iter().map(|dir| Reading::new(Some(dir), &[], false)));
            readings.truncate(1);
            return readings;
        };
        readings.extend(self.innermost(&names));
        // A grant that lies inside /tmp hides that part of it.
        if with_scratch && *first == "tmp" && self.innermost(&names).is_none_or(|at| at.depth >= rest.len()) {
            readings.push(Reading::new(None, rest, true));
        }
        if let Some(dir) = self.localized.as_ref().filter(|dir| dir.symlink_metadata(first).is_ok()) {
            readings.insert(0, Reading { depth: rest.len(), ..Reading::new(Some(dir), &names, false) });
        }
        readings.sort_by_key(|reading| reading.depth);
        readings
    }

    /// The names in the folder at `path` that lead on to a grant. The root shows the working directory.
    pub(super) fn children<'a>(&'a self, path: &'a GuestPath) -> impl Iterator<Item = &'a str> {
        let absolute = (path.ups == 0 && !path.is_root()).then(|| path.names().collect());
        [self.below_cwd(path)].into_iter().chain(absolute).flat_map(|names| {
            self.mounts.iter().filter_map(move |mount| {
                mount.at.get(names.len()).filter(|_| mount.at[..names.len()] == names).map(String::as_str)
            })
        })
    }

    pub(super) fn localized(&self) -> Option<&Dir> {
        self.localized.as_deref()
    }
}

/// Takes the first reading that exists, else the first that could be created, else the first.
pub(super) fn choose(mut readings: Vec<Reading>, scratch: Option<&Dir>) -> Option<Reading> {
    if readings.len() <= 1 {
        return readings.pop();
    }
    readings.into_iter().min_by_key(|reading| {
        let dir = reading.dir.as_deref().or(scratch);
        let exists = |path: &Path| {
            path.file_name().is_none() || dir.is_some_and(|dir| dir.symlink_metadata(path).is_ok())
        };
        let creatable = || reading.writable && reading.path.parent().is_some_and(exists);
        Reverse(if exists(&reading.path) { 2 } else { u8::from(creatable()) })
    })
}
