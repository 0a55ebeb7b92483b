//! Makes a listing see each write to a table whole or not at all.
//!
//! A listing takes many steps, and a [commit](crate::commit) may fall between any two. So each folder's stamp is taken
//! before its files are listed and again afterwards. If one shows a writer, or has changed, the listing is repeated.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Result, Tree, invalid};
use crate::abi::FileInfo;
use crate::commit::is_journal;

/// A reader gives up on a writer that has shown no sign of life for this long.
const STALLED_AFTER: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(2 * 60);
const PAUSE: Duration = Duration::from_millis(50);

/// What every commit to a folder changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stamp {
    /// The names in its commit log.
    pub log: BTreeSet<String>,
    /// The inode and the time of `_SUCCESS`, where a whole folder can be published with one rename.
    pub success: Option<(u64, u64)>,
}

pub enum Listing {
    Files(Vec<FileInfo>),
    Busy(Busy),
}

/// A folder that was being written during a listing.
#[derive(Clone, PartialEq)]
pub struct Busy(Stamp);

impl Stamp {
    pub fn is_locked(&self) -> bool {
        self.log.iter().any(|name| is_journal(name))
    }
}

/// The stamps of one listing, each with whether its folder is likely to be a table's.
#[derive(Default)]
pub(super) struct Stamps {
    taken: BTreeMap<PathBuf, (Stamp, bool)>,
    locked: Option<Busy>,
}

impl Stamps {
    /// Takes a folder's stamp, and gives whether it has a commit log.
    pub fn take(&mut self, tree: &mut impl Tree, real: &Path, is_likely: bool) -> Result<bool> {
        if let Some((stamp, _)) = self.taken.get(real) {
            return Ok(!stamp.log.is_empty());
        }
        let stamp = tree.stamp(real)?;
        if stamp.is_locked() {
            self.locked = Some(Busy(stamp.clone()));
        }
        let has_log = !stamp.log.is_empty();
        self.taken.insert(real.into(), (stamp, is_likely || has_log));
        Ok(has_log)
    }

    /// Notes that some folder above this file may have had its first commit during the listing.
    pub fn suspect_above(&mut self, file: &Path) {
        for folder in file.ancestors() {
            self.taken.get_mut(folder).into_iter().for_each(|(_, is_likely)| *is_likely = true);
        }
    }

    pub fn saw_writer(&self) -> bool {
        self.locked.is_some()
    }

    /// Whether the parts with this token belong to a commit that has not ended.
    pub fn is_being_committed(&self, token: &str) -> bool {
        self.locked
            .iter()
            .flat_map(|Busy(stamp)| &stamp.log)
            .any(|name| is_journal(name) && name.contains(token))
    }

    pub fn find_writer(mut self, tree: &mut impl Tree) -> Result<Option<Busy>> {
        if self.locked.is_some() {
            return Ok(self.locked);
        }
        if let Some(busy) = self.find_change(tree)? {
            return Ok(Some(busy));
        }
        // A log is not read in one step. A commit within that reading may delete the newer names that were still to
        // come, and put its own among those that were passed. So a log that seems unchanged is read once more.
        self.taken.retain(|_, (stamp, _)| !stamp.log.is_empty());
        self.find_change(tree)
    }

    fn find_change(&self, tree: &mut impl Tree) -> Result<Option<Busy>> {
        let folders = Vec::from_iter(self.taken.iter().map(|(real, (_, is_likely))| (&**real, *is_likely)));
        let mut stamps = tree.restamp(&folders)?.into_iter().zip(self.taken.values());
        Ok(stamps.find_map(|(now, (then, _))| now.filter(|now| now != then)).map(Busy))
    }
}

/// How long a reader goes on repeating a listing.
#[derive(Default)]
pub struct WriterWait {
    waited: Duration,
    last_change: Option<(Busy, Duration)>,
}

impl WriterWait {
    /// Gives the pause before the next listing, or the refusal. `took` is how long the last listing took.
    pub fn next_pause(&mut self, path: &str, busy: Busy, took: Duration) -> Result<Duration> {
        self.waited += took;
        let since =
            self.last_change.take().filter(|(last, _)| *last == busy).map_or(self.waited, |(_, since)| since);
        if self.waited - since >= STALLED_AFTER {
            return Err(invalid(format!(
                "{path} is only partly published, and the job that writes it has stopped; run that job again, or any \
                 other that writes to the same table, which completes or undoes the write"
            )));
        } else if self.waited >= TIMEOUT {
            return Err(invalid(format!(
                "other jobs have been writing to {path} for minutes; read it when they end"
            )));
        }
        let pause = PAUSE.max(self.waited / 20);
        self.last_change = Some((busy, since));
        self.waited += pause;
        Ok(pause)
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::*;
    use crate::listing::Kind;

    /// Gives a log of one record at each reading.
    struct Readings(std::array::IntoIter<&'static str, 3>);

    impl Tree for Readings {
        fn stamp(&mut self, _: &Path) -> Result<Stamp> {
            Ok(Stamp { log: [self.0.next().unwrap().into()].into(), success: None })
        }

        fn entries(&mut self, _: &Path, _: &str) -> Result<Vec<(OsString, Kind)>> {
            unreachable!()
        }

        fn follow(&mut self, _: &Path, _: &str) -> Result<Option<(PathBuf, Kind)>> {
            unreachable!()
        }

        fn describe(&mut self, _: &Path, _: String) -> Result<FileInfo> {
            unreachable!()
        }

        fn peek(&mut self, _: &Path) -> Result<Vec<String>> {
            unreachable!()
        }
    }

    #[test]
    fn a_commit_that_one_reading_of_the_log_missed_is_found_by_the_next() {
        for (last, is_busy) in [("b.commit", false), ("a.commit", true)] {
            let (mut tree, mut stamps) =
                (Readings(["b.commit", "b.commit", last].into_iter()), Stamps::default());
            stamps.take(&mut tree, Path::new("table"), true).unwrap();
            assert_eq!(stamps.find_writer(&mut tree).unwrap().is_some(), is_busy);
        }
    }
}
