//! Lists a model table with the real listing, and checks that it sees each write whole or not at all.

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use nmhost_protocol::abi::{FileInfo, HostError};
use nmhost_protocol::commit::LOG_FOLDER;
use nmhost_protocol::listing::{self, Kind, Listing, Query, Stamp, Tree};

use crate::table::{Files, Table};

type Result<T> = std::result::Result<T, HostError>;

const TABLE: &str = "lake/table";
/// A reader may start above the table, at it, or within it.
pub const STARTS: [&str; 3] = ["lake", TABLE, "lake/table/p=0"];

struct ModelTree<'t, F> {
    table: &'t RefCell<Table>,
    /// Lets the writers go on between two steps.
    between: F,
    has_cheap_stamps: bool,
}

/// Gives false if the listing saw a writer, and would be repeated.
pub fn read(table: &RefCell<Table>, start: &str, has_cheap_stamps: bool, between: impl FnMut()) -> bool {
    let first_state = table.borrow().states.len() - 1;
    let query = Query { path: start.into(), ..Query::default() };
    let listing = listing::walk(
        &mut ModelTree { table, between, has_cheap_stamps },
        &query,
        start.into(),
        Kind::Folder,
    );
    let Listing::Files(files) = listing.expect("the model does not fail") else { return false };
    let (table, listed) =
        (table.borrow(), Files::from_iter(files.iter().map(|file| file.path[TABLE.len() + 1..].into())));
    let is_listed =
        |state: &Files| state.iter().filter(|path| format!("{TABLE}/{path}").starts_with(start)).eq(&listed);
    // A file that was rolled back during the listing fails the job that opens it.
    let is_rolled_back =
        |path: &String| !table.objects.contains_key(path) && table.states.iter().all(|it| !it.contains(path));
    let states = &table.states[first_state..];
    assert!(
        states.iter().any(is_listed) || listed.iter().any(is_rolled_back),
        "a reader saw {listed:?} of {states:?}"
    );
    true
}

impl<F: FnMut()> Tree for ModelTree<'_, F> {
    fn entries(&mut self, real: &Path, _: &str) -> Result<Vec<(OsString, Kind)>> {
        let Ok(folder) = real.strip_prefix(TABLE) else {
            return Ok(Vec::from_iter((real == Path::new("lake")).then(|| ("table".into(), Kind::Folder))));
        };
        let (mut entries, mut last) = (Vec::new(), String::new());
        loop {
            (self.between)();
            let Some((name, is_folder)) = self.table.borrow().next_name(&folder.to_string_lossy(), &last)
            else {
                return Ok(entries);
            };
            entries.push((name.clone().into(), if is_folder { Kind::Folder } else { Kind::File }));
            last = name;
        }
    }

    fn follow(&mut self, _: &Path, _: &str) -> Result<Option<(PathBuf, Kind)>> {
        Ok(None)
    }

    fn describe(&mut self, _: &Path, path: String) -> Result<FileInfo> {
        Ok(FileInfo { path, bytes: 1, version: None })
    }

    fn peek(&mut self, _: &Path) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn stamp(&mut self, real: &Path) -> Result<Stamp> {
        let log = self.entries(&real.join(LOG_FOLDER), "")?.into_iter();
        Ok(Stamp { log: log.map(|(name, _)| name.display().to_string()).collect(), success: None })
    }

    fn restamp(&mut self, folders: &[(&Path, bool)]) -> Result<Vec<Option<Stamp>>> {
        let stamp = |(real, is_likely): &(&Path, bool)| {
            (*is_likely || self.has_cheap_stamps).then(|| self.stamp(real)).transpose()
        };
        folders.iter().map(stamp).collect()
    }
}
