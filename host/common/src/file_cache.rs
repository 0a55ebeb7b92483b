//! Files kept by key, within a size: the ResourceManager's staging area, and a node's localized files.

use std::collections::HashMap;
use std::fs;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::files;

/// The least size that an entry counts as, so that empty files cannot pile up.
const SMALLEST_ENTRY: u64 = 64 << 10;

pub struct FileCache<K> {
    dir: PathBuf,
    /// Unused entries are evicted to stay within this. Entries in use never are.
    target_bytes: u64,
    /// Names the entries.
    next_number: AtomicU64,
    slots: Mutex<HashMap<K, Arc<Slot>>>,
}

#[derive(Default)]
struct Slot {
    entry: OnceCell<(Content, u64)>,
    last_used: Mutex<Option<Instant>>,
}

/// A file or a folder that is removed on drop.
struct Content(PathBuf);

/// Keeps an entry from eviction.
#[derive(Clone)]
pub struct PinnedEntry {
    pub path: PathBuf,
    _slot: Arc<Slot>,
}

impl<K: Hash + Eq + Clone> FileCache<K> {
    /// Starts empty, whatever an earlier process left in `dir`.
    pub fn new(dir: PathBuf, target_bytes: u64) -> Result<Self> {
        files::remove_dir(&dir)?;
        files::create_private_dir(&dir)?;
        Ok(Self { dir, target_bytes, next_number: AtomicU64::new(0), slots: Mutex::default() })
    }

    /// Returns the entry. If it is missing, one caller's `fill` creates it at the given path and returns its size.
    pub async fn get<F>(&self, key: K, fill: impl FnOnce(PathBuf) -> F) -> Result<PinnedEntry>
    where
        F: Future<Output = Result<u64>>,
    {
        let slot = self.slots.lock().entry(key).or_default().clone();
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        *slot.last_used.lock() = Some(Instant::now());
        let make = || async {
            let content = Content(self.dir.join(number.to_string()));
            let bytes = fill(content.0.clone()).await?;
            anyhow::Ok((content, bytes.max(SMALLEST_ENTRY)))
        };
        let path = slot.entry.get_or_try_init(make).await?.0.0.clone();
        Ok(PinnedEntry { path, _slot: slot })
    }

    /// Makes a file on the cache's file system an entry, without copying it.
    pub async fn adopt(&self, key: K, file: &Path) -> Result<()> {
        let link = async |path| Ok(fs::hard_link(file, path).and_then(|()| file.metadata())?.len());
        self.get(key, link).await.map(drop)
    }

    pub fn contains(&self, key: &K) -> bool {
        self.slots.lock().get(key).is_some_and(|slot| slot.entry.initialized())
    }

    /// Evicts the unused entries that are `obsolete`, then the least recently used, down to the target.
    pub fn trim(&self, obsolete: impl Fn(&K) -> bool) {
        self.trim_by_age(|key, _| obsolete(key))
    }

    /// As [`Self::trim`]. `obsolete` also gets the time since the entry was last asked for.
    pub fn trim_by_age(&self, obsolete: impl Fn(&K, Duration) -> bool) {
        let size = |slot: &Slot| slot.entry.get().map_or(0, |(_, bytes)| *bytes);
        let mut slots = self.slots.lock();
        let mut total: u64 = slots.values().map(|slot| size(slot)).sum();
        let mut unused: Vec<_> = slots
            .iter()
            .filter(|(_, slot)| Arc::strong_count(slot) == 1)
            .map(|(key, slot)| {
                let last_used = *slot.last_used.lock();
                let useful = size(slot) > 0 && last_used.is_some_and(|time| !obsolete(key, time.elapsed()));
                (useful, last_used, key.clone())
            })
            .collect();
        unused.sort_unstable_by_key(|(useful, last_used, _)| (*useful, *last_used));
        let mut evicted = Vec::new();
        for (useful, _, key) in unused {
            if useful && total <= self.target_bytes {
                break;
            }
            evicted.extend(slots.remove(&key).inspect(|slot| total -= size(slot)));
        }
        // The evicted entries' files are removed only after the lock is released.
        drop(slots);
    }
}

impl AsRef<Path> for PinnedEntry {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        if fs::remove_file(&self.0).is_err()
            && let Err(error) = files::remove_dir(&self.0)
        {
            tracing::warn!("cannot remove {}: {error}", self.0.display());
        }
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    async fn get(cache: &FileCache<u8>, key: u8, fills: &AtomicU64) -> PinnedEntry {
        let fill = |path| async move {
            fills.fetch_add(1, Ordering::Relaxed);
            tokio::fs::write(path, [key]).await?;
            Ok(SMALLEST_ENTRY)
        };
        cache.get(key, fill).await.unwrap()
    }

    #[tokio::test]
    async fn many_who_wait_cause_one_fill() {
        let dir = tempfile::tempdir().unwrap();
        let (cache, fills) = (FileCache::new(dir.path().join("c"), 0).unwrap(), AtomicU64::new(0));
        let leases = futures::future::join_all((0..20).map(|_| get(&cache, 7, &fills))).await;
        assert_eq!(fills.into_inner(), 1);
        assert!(leases.iter().all(|lease| fs::read(&lease.path).unwrap() == [7]));
    }

    #[tokio::test]
    async fn eviction_takes_the_obsolete_and_the_oldest_but_never_what_is_in_use() {
        let dir = tempfile::tempdir().unwrap();
        let (cache, fills) =
            (FileCache::new(dir.path().join("c"), 2 * SMALLEST_ENTRY).unwrap(), AtomicU64::new(0));
        let in_use = get(&cache, 0, &fills).await;
        let mut paths = vec![in_use.path.clone()];
        for key in 1..4 {
            paths.push(get(&cache, key, &fills).await.path);
        }
        cache.trim(|key| [0, 3].contains(key));
        assert_eq!(paths.iter().map(|path| path.exists()).collect::<Vec<_>>(), [true, false, true, false]);
    }
}
