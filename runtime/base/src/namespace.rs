//! Maps a guest's paths to folders of the host.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::Arc;

use cap_std::fs::Dir;
use rustix::io::Errno;

use super::candidate::{Intent, PathCandidate, choose};
use super::path::Anchor;
use super::{GuestPath, PrivateFilter};

/// The folders that a container was given. Clones share their descriptors.
#[derive(Clone, Debug)]
pub struct Namespace {
    cwd: Vec<String>,
    localized: Option<Arc<Dir>>,
    mounts: Vec<Mount>,
}

#[derive(Clone, Debug)]
struct Mount {
    /// The mount point, as the names of an absolute path.
    at: Vec<String>,
    /// `None` for the sandbox's `/tmp`.
    dir: Option<Arc<Dir>>,
    /// The entry of `dir` that is shown, in place of all of it.
    entry: Option<&'static str>,
    filter: PrivateFilter,
    writable: bool,
}

#[derive(Clone, Debug)]
pub struct ResolvedPath {
    pub dir: Arc<Dir>,
    /// Beneath `dir`, with no `..`. It is `.` for `dir` itself.
    pub path: PathBuf,
    pub filter: PrivateFilter,
    pub writable: bool,
}

/// The error for a path that may mean two places. It ends the guest, since a program could take any errno for a missing
/// file and go on.
#[derive(Debug, thiserror::Error)]
#[error(
    "a path may mean two places, since WASI does not say whether it is absolute. Give the program the whole path, \
     or grant only the folders that it needs; a job needs only `nmhost new --update` and a rebuild. The places are \
     {cwd}/{path} and /{path}"
)]
pub struct AmbiguousPath {
    cwd: String,
    path: String,
}

impl Namespace {
    /// The name that [`Self::file`] looks for.
    pub const FILE: &str = "file";
    /// The folder in the sandbox's `/tmp` that [`Self::fetched_folder`] shows.
    pub const FETCHED: &str = ".nmhost-fetch";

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
        self.mount(name, Some(dir.into()), None, false);
    }

    /// Shows the file [`Self::FILE`] of `dir` read-only at a path, over any granted there.
    pub fn file(&mut self, path: &str, dir: Dir) {
        self.mount(path, Some(dir.into()), Some(Self::FILE), false);
    }

    /// Shows a folder of the sandbox's own at a path. It lies in `/tmp`, so that it has the same limits.
    pub fn fetched_folder(&mut self, path: &str) {
        self.mount(path, None, Some(Self::FETCHED), true);
    }

    pub fn has_fetched_folder(&self) -> bool {
        self.mounts.iter().any(|mount| mount.dir.is_none())
    }

    /// Whether this one of a folder's [`Self::children`] was added by [`Self::file`].
    pub fn is_file(&self, folder: &GuestPath, name: &str) -> bool {
        let path = folder.follow(name);
        let places = [self.absolute(&path), path.names().collect()];
        self.mounts
            .iter()
            .any(|mount| mount.entry == Some(Self::FILE) && places.iter().any(|it| mount.at == *it))
    }

    /// Shows `dir` at a path, relative or absolute. A path granted twice is writable if either is.
    pub fn grant(&mut self, path: &str, dir: impl Into<Arc<Dir>>, writable: bool) {
        let dir = dir.into();
        let filter = PrivateFilter::of_grant(&dir);
        self.mount(path, Some(dir), None, writable).filter = filter;
    }

    fn mount(
        &mut self,
        path: &str,
        dir: Option<Arc<Dir>>,
        entry: Option<&'static str>,
        writable: bool,
    ) -> &mut Mount {
        let at = self.absolute(&GuestPath::default().follow(path)).into_iter().map(str::to_owned).collect();
        self.mounts.push_mut(Mount { at, dir, entry, filter: PrivateFilter::default(), writable })
    }

    /// Resolves a path that has not come through WASI, and so is known to be relative or absolute. The result is never
    /// in a container's `/tmp`.
    pub fn resolve(&self, path: &str) -> Option<ResolvedPath> {
        let parsed = GuestPath::default().join(path).ok()?;
        let PathCandidate { dir, path, filter, writable, .. } =
            choose(self.layers(&self.absolute(&parsed), false), None)?;
        Some(ResolvedPath { dir: dir?, path, filter, writable })
    }

    /// The working directory, as a guest is told it. A guest puts this before its relative paths, and none of those may
    /// lead to the sandbox's `/tmp`, whose files are thrown away. So `/tmp` itself is given as `/tmp/.`, which marks
    /// such paths as relative.
    pub fn cwd_for_guest(&self) -> String {
        if self.cwd == ["tmp"] { "/tmp/.".into() } else { format!("/{}", self.cwd.join("/")) }
    }

    /// Parses a path relative to the preopen, from a guest that knows its working directory.
    pub fn parse_absolute(&self, text: &str) -> Result<GuestPath, Errno> {
        let in_cwd = text.strip_prefix(&self.cwd_for_guest()[1..]).filter(|_| !self.cwd.is_empty());
        match in_cwd.filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => GuestPath::at(Anchor::WorkingDirectory).join(&format!(".{rest}")),
            None => GuestPath::at(Anchor::Root).join(text),
        }
    }

    /// Resolves a path that has come through WASI. Also returns where the path starts, if that has become clear.
    pub fn locate(
        &self,
        path: &GuestPath,
        intent: Intent,
        scratch: Option<&Dir>,
    ) -> Result<Option<(PathCandidate, Anchor)>, AmbiguousPath> {
        let at = |names: &[&str], with_scratch| choose(self.layers(names, with_scratch), scratch);
        let (anchor, names) = (path.anchor, Vec::from_iter(path.names()));
        if anchor == Anchor::Root || self.cwd.is_empty() {
            return Ok(at(&names, true).map(|candidate| (candidate, Anchor::Root)));
        }
        let may_be_absolute = anchor == Anchor::Unknown && path.leading_parents == 0 && !names.is_empty();
        let absolute = may_be_absolute.then(|| at(&names, true)).flatten();
        let (relative, absolute) = match (at(&self.absolute(path), false), absolute) {
            (Some(relative), Some(absolute)) => (relative, absolute),
            (None, absolute) => return Ok(absolute.map(|candidate| (candidate, Anchor::Root))),
            (relative, None) => return Ok(relative.map(|candidate| (candidate, anchor))),
        };

        let (in_cwd, in_root) = (relative.examine(scratch), absolute.examine(scratch));
        // If `./tmp` exists, a program may be about to create the folders that either candidate for `tmp/a/b` lacks.
        let has_twin_folder = || {
            let top = &names[..names.len() - absolute.depth];
            let twin = Vec::from_iter(self.cwd.iter().map(String::as_str).chain(top.iter().copied()));
            let examine = |candidate: Option<PathCandidate>| {
                candidate.map(|it| it.examine(scratch)).unwrap_or_default()
            };
            let twin = examine(at(&twin, false));
            (1..names.len()).contains(&top.len())
                && twin.is_folder
                && !twin.is_same_as(&examine(at(top, true)))
        };
        if in_cwd.competes_with(&in_root, intent) || intent == Intent::Change && has_twin_folder() {
            let ambiguous = AmbiguousPath { cwd: format!("/{}", self.cwd.join("/")), path: names.join("/") };
            return Err(ambiguous);
        }
        let is_relative = match in_cwd.is_same_as(&in_root) {
            true => relative.writable,
            false => (in_cwd.exists, Reverse(relative.depth)) >= (in_root.exists, Reverse(absolute.depth)),
        };
        Ok(Some(if is_relative { (relative, Anchor::WorkingDirectory) } else { (absolute, Anchor::Root) }))
    }

    /// The path's names from the root. It starts in the working directory unless it is known not to.
    fn absolute<'a>(&'a self, path: &'a GuestPath) -> Vec<&'a str> {
        let kept =
            if path.anchor == Anchor::Root { 0 } else { self.cwd.len().saturating_sub(path.leading_parents) };
        self.cwd[..kept].iter().map(String::as_str).chain(path.names()).collect()
    }

    fn innermost(&self, names: &[&str]) -> Option<PathCandidate> {
        let covers = |mount: &&Mount| beneath(&mount.at, names).is_some();
        let mount = self.mounts.iter().filter(covers).max_by_key(|mount| (mount.at.len(), mount.writable))?;
        let rest = &names[mount.at.len()..];
        let candidate = match mount.entry {
            Some(entry) => PathCandidate::new(mount.dir.as_ref(), &[&[entry], rest].concat(), mount.writable),
            None => PathCandidate::new(mount.dir.as_ref(), rest, mount.writable),
        };
        Some(PathCandidate { filter: mount.filter.clone(), depth: rest.len(), ..candidate })
    }

    /// The grant, the localized file and the part of `/tmp` that lie at an absolute path, the topmost first.
    fn layers(&self, names: &[&str], with_scratch: bool) -> Vec<PathCandidate> {
        let mut layers = Vec::from_iter(self.innermost(names));
        // A grant that lies inside /tmp hides that part of it.
        if let (true, ["tmp", rest @ ..]) = (with_scratch, names)
            && layers.iter().all(|grant| grant.depth >= rest.len())
        {
            layers.push(PathCandidate::new(None, rest, true));
        }
        match self.localized.as_ref().zip(beneath(&self.cwd, names)) {
            Some((dir, [])) if layers.is_empty() => layers.push(PathCandidate::new(Some(dir), &[], false)),
            Some((dir, inner @ [first, rest @ ..])) if dir.symlink_metadata(first).is_ok() => {
                layers.insert(
                    0,
                    PathCandidate { depth: rest.len(), ..PathCandidate::new(Some(dir), inner, false) },
                );
            }
            _ => {}
        }
        layers.sort_by_key(|candidate| candidate.depth);
        layers
    }

    /// The names in the folder at `path` that lead on to a grant, or to a working directory that the guest knows.
    pub fn children<'a>(&'a self, path: &'a GuestPath) -> impl Iterator<Item = &'a str> {
        let is_anchored = path.anchor != Anchor::Unknown;
        let from_root = (!is_anchored && path.leading_parents == 0).then(|| Vec::from_iter(path.names()));
        [self.absolute(path)].into_iter().chain(from_root.filter(|names| !names.is_empty())).flat_map(
            move |names| {
                let places =
                    self.mounts.iter().map(|mount| &mount.at).chain(is_anchored.then_some(&self.cwd));
                places.filter_map(move |at| {
                    at.get(names.len()).filter(|_| at[..names.len()] == names).map(String::as_str)
                })
            },
        )
    }

    pub fn is_cwd(&self, path: &GuestPath) -> bool {
        self.cwd == self.absolute(path)
    }

    pub fn localized(&self) -> Option<&Dir> {
        self.localized.as_deref()
    }
}

/// The names that follow `folder`, if the path lies in it.
fn beneath<'n, 's>(folder: &[String], names: &'n [&'s str]) -> Option<&'n [&'s str]> {
    names.split_at_checked(folder.len()).filter(|(start, _)| folder == *start).map(|(_, rest)| rest)
}
