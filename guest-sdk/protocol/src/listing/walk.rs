//! Walks a [`Tree`] level by level, and enters only the folders that can hold a wanted file.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::glob::{Glob, Progress};
use super::marks::{Format, check_none_moved_aside, check_published, enclosing_folders, enclosing_table};
use super::names::{is_hidden, unfinished_ending};
use super::prune::{Pending, Pruner};
use super::stamps::{Listing, Stamps};
use super::{Kind, Query, Result, Tree, check_size, invalid};
use crate::abi::{ErrorKind, FileInfo, HostError};
use crate::table::token_of;

/// The most symbolic links in one path, as on Linux.
const MAX_LINKS: usize = 40;

/// A folder that is yet to be read.
struct Folder {
    real: PathBuf,
    shown: String,
    progress: Progress,
    pending: Pending,
    /// Whether it, or a folder above, has a commit log.
    has_log: bool,
    /// The table that it lies in.
    table: Option<Format>,
    /// The real folders that hold the links which led here.
    linked_from: Vec<PathBuf>,
}

struct File {
    real: PathBuf,
    shown: String,
    /// How many links led to it.
    links: usize,
}

struct Walk<'a, T> {
    tree: &'a mut T,
    query: &'a Query,
    glob: Glob,
    pruner: Pruner<'a>,
    stamps: Stamps,
    next_level: Vec<Folder>,
    /// Folders that links lead to are read last, so that a folder is listed under its own name if it can be.
    linked: Vec<Folder>,
    visited: BTreeSet<(PathBuf, Progress, Pending)>,
    files: Vec<File>,
    /// How many names it has kept, and their bytes.
    size: (usize, usize),
}

/// Gives the files of a query, sorted by path. `real` and `kind` say what the query's path leads to.
pub fn walk(tree: &mut impl Tree, query: &Query, real: PathBuf, kind: Kind) -> Result<Listing> {
    let pruner = Pruner::new(query)?;
    let pending =
        pruner.above(&if kind == Kind::Folder { format!("{}/", query.path) } else { query.path.clone() });
    let pending = match (kind, pending) {
        (Kind::Folder, Some(pending)) => pending,
        _ if query.glob.is_some() || pending.is_none() => return Ok(Listing::Files(Vec::new())),
        (Kind::File, Some(pending)) => {
            pruner.check_file(pending, &query.path)?;
            return Ok(Listing::Files(vec![tree.describe(&real, query.path.clone())?]));
        }
        _ => return Err(not_a_file(&query.path)),
    };
    let (glob, progress) = start(query)?;
    let (stamps, next_level, linked, visited, files, size) = Default::default();
    let mut walk = Walk { tree, query, glob, pruner, stamps, next_level, linked, visited, files, size };
    let files = walk.start_in(real, progress, pending).and_then(|()| match query.is_sample {
        true => walk.sample(),
        false => walk.run(),
    });
    // A failure may be the work of a writer too.
    if !query.is_sample
        && let Some(busy) = walk.stamps.find_writer(walk.tree)?
    {
        return Ok(Listing::Busy(busy));
    }
    // These two kinds would tell the caller that the path itself is absent, and may be a glob.
    files.map(Listing::Files).map_err(|error| match error.kind {
        ErrorKind::NotFound | ErrorKind::Denied => invalid(error.message),
        _ => error,
    })
}

/// Whether the walk will want all the folders beneath the query's path.
pub fn is_recursive(query: &Query) -> Result<bool> {
    let is_whole = !query.is_sample && query.partitions.is_empty();
    start(query).map(|(glob, progress)| is_whole && glob.is_recursive(&progress))
}

fn start(query: &Query) -> Result<(Glob, Progress)> {
    let glob = Glob::new(query.glob.as_deref().unwrap_or_default())?;
    let progress = if query.glob.is_some() { glob.start() } else { Progress::Matched };
    Ok((glob, progress))
}

impl<T: Tree> Walk<'_, T> {
    fn start_in(&mut self, real: PathBuf, progress: Progress, pending: Pending) -> Result<()> {
        let (has_log, shown) = (self.stamp_from(&real)?, self.query.path.clone());
        let table = enclosing_table(self.tree, &real, &shown)?;
        self.next_level.push(Folder {
            real,
            shown,
            progress,
            pending,
            has_log,
            table,
            linked_from: Vec::new(),
        });
        Ok(())
    }

    /// Stamps a folder and those above it, and gives whether any has a commit log.
    fn stamp_from(&mut self, real: &Path) -> Result<bool> {
        let mut folders = enclosing_folders(real).map(|(folder, _)| folder).chain([real]);
        folders.try_fold(false, |has_log, folder| Ok(self.stamps.take(self.tree, folder, true)? || has_log))
    }

    /// Finds one file that is not empty. It tries the last names first, since a table's newest files have most columns.
    fn sample(&mut self) -> Result<Vec<FileInfo>> {
        while let Some(folder) = self.next_level.pop().or_else(|| self.linked.pop()) {
            let known = self.next_level.len();
            self.tree.prefetch(&[(&folder.real, false)])?;
            self.read(folder)?;
            self.next_level[known..].sort_unstable_by(|a, b| a.shown.cmp(&b.shown));
            self.files.sort_unstable_by(|a, b| a.shown.cmp(&b.shown));
            while let Some(File { real, shown, .. }) = self.files.pop() {
                let file = self.tree.describe(&real, shown)?;
                if file.bytes > 0 {
                    return Ok(vec![file]);
                }
            }
        }
        Ok(Vec::new())
    }

    fn run(&mut self) -> Result<Vec<FileInfo>> {
        while !self.next_level.is_empty() {
            if self.stamps.saw_writer() {
                return Ok(Vec::new());
            }
            let mut level = std::mem::take(&mut self.next_level);
            level.sort_unstable_by(|a, b| a.shown.cmp(&b.shown));
            if !self.query.is_unfiltered {
                level.retain(|folder| {
                    self.visited.insert((folder.real.clone(), folder.progress.clone(), folder.pending))
                });
            }
            let is_whole =
                |folder: &Folder| folder.pending.is_empty() && self.glob.is_recursive(&folder.progress);
            let wanted = level.iter().map(|folder| (&*folder.real, is_whole(folder)));
            self.tree.prefetch(&Vec::from_iter(wanted))?;
            level.into_iter().try_for_each(|folder| self.read(folder))?;
            if self.next_level.is_empty() {
                self.next_level = std::mem::take(&mut self.linked);
            }
        }
        if !self.query.is_unfiltered && self.files.iter().any(|file| file.links > 0) {
            let mut taken = HashSet::new();
            self.files.sort_unstable_by(|a, b| (a.links, &a.shown).cmp(&(b.links, &b.shown)));
            self.files.retain(|file| taken.insert(file.real.clone()));
        }
        self.files.sort_unstable_by(|a, b| a.shown.cmp(&b.shown));
        let files = std::mem::take(&mut self.files);
        self.tree.describe_all(files.into_iter().map(|file| (file.real, file.shown)).collect())
    }

    fn read(&mut self, mut folder: Folder) -> Result<()> {
        folder.has_log |= self.stamps.take(self.tree, &folder.real, false)?;
        let entries = self.tree.entries(&folder.real, &folder.shown)?;
        let names = Vec::from_iter(entries.iter().map(|(name, _)| name.to_string_lossy()));
        // A sample is for the next writer, which must not be kept from undoing a dead one.
        if !self.query.is_sample {
            check_published(&folder.shown, &names)?;
        }
        check_none_moved_aside(&folder.shown, &names)?;
        folder.table = Format::of(self.tree, &folder.real, &names)?.or(folder.table);
        // A table may have rows and no data files here, so this does not wait for a file.
        if let (Some(format), Progress::Matched) = (folder.table, &folder.progress) {
            return Err(format.refusal(&folder.shown));
        }
        for (entry, name) in entries.iter().zip(&names).filter(|(_, name)| !is_hidden(name)) {
            self.tree.check_cancelled()?;
            match self.glob.step(&folder.progress, name) {
                Progress::At(nodes) if nodes.is_empty() => {}
                progress => self.take(&folder, entry, progress)?,
            }
        }
        Ok(())
    }

    /// Takes an entry that matches, or beneath which something may.
    fn take(&mut self, folder: &Folder, (name, kind): &(OsString, Kind), progress: Progress) -> Result<()> {
        let is_match = progress == Progress::Matched;
        let pending = self.pruner.step(folder.pending, &name.to_string_lossy());
        let Some(pending) = pending.or((*kind == Kind::File).then_some(folder.pending)) else {
            return Ok(());
        };
        let shown = format!("{}/{}", folder.shown.strip_suffix('/').unwrap_or(&folder.shown), name.display());
        let (real, is_link) = (folder.real.join(name), *kind == Kind::Link);
        let target = if is_link { self.tree.follow(&real, &shown)? } else { Some((real, *kind)) };
        let (real, kind) = match target {
            None | Some((_, Kind::File | Kind::Special)) if !is_match => return Ok(()),
            None => {
                let remedy = "remove it, or choose the other files with a glob";
                return Err(invalid(format!("{shown} is a link that leads to no file; {remedy}")));
            }
            Some(target) => target,
        };
        let not_text = || invalid(format!("the name {name:?} in {} is not UTF-8; rename it", folder.shown));
        let name = name.to_str().ok_or_else(not_text)?;
        let links = folder.linked_from.len() + usize::from(is_link);
        self.count(&real, &shown, folder, &progress)?;
        match kind {
            Kind::File if self.query.is_sample && self.may_be_unfinished(name) => {}
            Kind::File => {
                self.check_file(folder, name, &shown)?;
                self.pruner.check_file(folder.pending, &shown)?;
                if !folder.has_log && token_of(name).is_some() {
                    self.stamps.suspect_above(&real);
                }
                self.files.push(File { real, shown, links });
            }
            Kind::Folder if is_link => {
                let linked_from = [&folder.linked_from[..], std::slice::from_ref(&folder.real)].concat();
                // A link to a folder that the walk has come through is a cycle.
                if linked_from.iter().any(|passed| passed.starts_with(&real)) {
                    return Ok(());
                }
                if links > MAX_LINKS {
                    return Err(invalid(format!("{shown} leads through too many links; name its target")));
                }
                let table = enclosing_table(self.tree, &real, &shown)?.or(folder.table);
                let has_log = self.stamp_from(&real)?;
                self.linked.push(Folder { real, shown, progress, pending, has_log, table, linked_from });
            }
            Kind::Folder => {
                let (has_log, table, linked_from) =
                    (folder.has_log, folder.table, folder.linked_from.clone());
                self.next_level.push(Folder { real, shown, progress, pending, has_log, table, linked_from });
            }
            Kind::Link | Kind::Special => return Err(not_a_file(&shown)),
        }
        Ok(())
    }

    fn may_be_unfinished(&self, name: &str) -> bool {
        unfinished_ending(name).is_some()
            || token_of(name).is_some_and(|token| self.stamps.is_being_committed(token))
    }

    fn check_file(&self, folder: &Folder, name: &str, shown: &str) -> Result<()> {
        if let Some(format) = folder.table {
            return Err(format.refusal(&folder.shown));
        }
        match unfinished_ending(name).filter(|_| !self.query.is_unfiltered) {
            Some(ending) if !self.glob.asks_for(&folder.progress, name, ending) => Err(invalid(format!(
                "{shown} is named like a file that is still being written; wait for it, remove it, or choose the \
                 files with a glob, such as *.csv to leave it out or *{ending} to read it"
            ))),
            _ => Ok(()),
        }
    }

    /// Counts the memory that one more entry of `folder` takes.
    fn count(&mut self, real: &Path, shown: &str, folder: &Folder, progress: &Progress) -> Result<()> {
        let nodes = if let Progress::At(nodes) = progress { size_of_val(&nodes[..]) } else { 0 };
        let links: usize = folder.linked_from.iter().map(|path| path.as_os_str().len()).sum();
        self.size = (self.size.0 + 1, self.size.1 + real.as_os_str().len() + shown.len() + nodes + links);
        check_size(&self.query.path, self.size.0, self.size.1)
    }
}

fn not_a_file(path: &str) -> HostError {
    invalid(format!("{path} is a pipe, socket or device; save its data as a file"))
}
