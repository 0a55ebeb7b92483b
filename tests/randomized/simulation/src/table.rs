//! A model of one table's storage, for the real commit protocol. Every request takes time, as on S3, and no listing is
//! atomic. The model also keeps what the table must hold, which it works out from what each writer meant.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::ops::Bound;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use nmhost_protocol::abi::{ErrorKind, HostError, Staged};
use nmhost_protocol::commit::{Journal, Mode, Parts, TableStore, Write};
use nmhost_protocol::listing::is_hidden;
use nmhost_protocol::table::unique_name;

type Result<T> = std::result::Result<T, HostError>;
pub type Files = BTreeSet<String>;

#[derive(Default)]
pub struct Table {
    pub objects: BTreeMap<String, Vec<u8>>,
    revoked: BTreeSet<String>,
    /// The data files that the table must have had before its first commit, and after each.
    pub states: Vec<Files>,
    pub commits: Vec<Intent>,
}

/// What a writer means to commit.
#[derive(Clone)]
pub struct Intent {
    pub write: Write,
    pub token: u64,
    pub parts: Parts,
}

impl Table {
    pub fn with(files: Files) -> Rc<RefCell<Self>> {
        let objects = files.iter().map(|path| (path.clone(), Vec::new())).collect();
        Rc::new(RefCell::new(Self { objects, states: vec![files], ..Self::default() }))
    }

    pub fn data_files(&self) -> Files {
        self.objects.keys().filter(|path| !path.split('/').any(is_hidden)).cloned().collect()
    }

    /// The first name in a folder after `last`, and whether it is a folder's.
    pub fn next_name(&self, folder: &str, last: &str) -> Option<(String, bool)> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let after = format!("{prefix}{last}{}", if last.is_empty() { "" } else { "/\u{10ffff}" });
        let (path, _) = self.objects.range((Bound::Excluded(after), Bound::Unbounded)).next()?;
        let inner = path.strip_prefix(&prefix)?;
        Some(inner.split_once('/').map_or((inner.into(), false), |(name, _)| (name.into(), true)))
    }

    fn commit(&mut self, intent: &Intent) {
        let folder_of = |path: &str| path.rsplit_once('/').map(|(folder, _)| folder.to_owned());
        let mut files = self.states.last().cloned().unwrap_or_default();
        files.retain(|old| match intent.write.mode {
            Mode::Append(_) => true,
            Mode::OverwritePartitions(_) => {
                intent.parts.iter().all(|(new, _)| folder_of(new) != folder_of(old))
            }
            _ => false,
        });
        files.extend(intent.parts.iter().map(|(name, _)| unique_name(name, intent.token)));
        self.states.push(files);
        self.commits.push(intent.clone());
    }
}

/// One writer's view of a table.
pub struct Store {
    pub table: Rc<RefCell<Table>>,
    pub intent: Option<Intent>,
    pub timer: Rc<Timer>,
    pub random: RefCell<Rng>,
    /// One request in this many fails, before or after it takes effect.
    pub failure_odds: Option<u32>,
}

/// The time as a writer sees it, and when it next has something to do.
#[derive(Default)]
pub struct Timer {
    now: Cell<Duration>,
    wakes_at: Cell<Option<Duration>>,
}

/// A writer's future, which is polled when its timer says.
pub struct Task<T> {
    pub future: Pin<Box<dyn Future<Output = T>>>,
    pub timer: Rc<Timer>,
}

impl<T> Task<T> {
    /// Gives the result, or else when to poll again.
    pub fn poll(&mut self, now: Duration) -> std::result::Result<T, Duration> {
        self.timer.now.set(now);
        match self.future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Ok(result),
            Poll::Pending => Err(self.timer.wakes_at.take().expect("it waits for a time")),
        }
    }
}

impl Timer {
    pub async fn sleep(&self, time: Duration) {
        let until = self.now.get() + time;
        poll_fn(|_| {
            if self.now.get() >= until {
                return Poll::Ready(());
            }
            self.wakes_at.set(Some(self.wakes_at.get().map_or(until, |other| other.min(until))));
            Poll::Pending
        })
        .await
    }
}

impl Store {
    async fn request<T>(&self, work: impl FnOnce(&mut Table) -> Result<T>) -> Result<T> {
        let latency = Duration::from_micros(self.random.borrow_mut().u64(1..10_000));
        self.timer.sleep(latency).await;
        let fail =
            || match self.failure_odds.is_some_and(|odds| self.random.borrow_mut().u32(..2 * odds) == 0) {
                true => Err(HostError::new(ErrorKind::Io, "the request failed")),
                false => Ok(()),
            };
        fail()?;
        let result = work(&mut self.table.borrow_mut());
        fail().and(result)
    }

    async fn list(&self, mut folders: Vec<String>, is_recursive: bool) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        while let Some(folder) = folders.pop() {
            let mut last = String::new();
            while let Some((name, is_folder)) =
                self.request(|table| Ok(table.next_name(&folder, &last))).await?
            {
                let path = if folder.is_empty() { name.clone() } else { format!("{folder}/{name}") };
                if is_folder && is_recursive {
                    folders.push(path)
                } else {
                    paths.push(path)
                }
                last = name;
            }
        }
        Ok(paths)
    }

    async fn complete(
        &self,
        path: &str,
        Staged(upload): &Staged,
        bytes: Vec<u8>,
        intent: Option<&Intent>,
    ) -> Result<()> {
        self.request(|table| {
            if table.revoked.contains(upload) {
                return Err(HostError::new(ErrorKind::NotFound, "the upload was revoked"));
            }
            table.objects.insert(path.into(), bytes);
            intent.into_iter().for_each(|intent| table.commit(intent));
            Ok(())
        })
        .await
    }
}

impl TableStore for Store {
    async fn entries(&self, folders: &[String]) -> Result<Vec<String>> {
        self.list(folders.into(), false).await
    }

    async fn files(&self, folders: &[String]) -> Result<Vec<String>> {
        self.list(folders.into(), true).await
    }

    async fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.request(|table| Ok(table.objects.get(path).cloned())).await
    }

    async fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.request(|table| Ok(table.objects.insert(path.into(), bytes))).await.map(drop)
    }

    async fn touch(&self, path: &str) -> Result<()> {
        self.put(path, Vec::new()).await
    }

    async fn delete(&self, paths: &[String]) -> Result<()> {
        for path in paths {
            self.request(|table| Ok(table.objects.remove(path))).await?;
        }
        Ok(())
    }

    async fn stage(&self, path: &str) -> Result<Staged> {
        self.request(|_| Ok(Staged(path.into()))).await
    }

    async fn reveal(&self, files: &[(String, Staged)]) -> Result<()> {
        for (path, staged) in files {
            self.complete(path, staged, Vec::new(), None).await?;
        }
        Ok(())
    }

    async fn reveal_with(&self, path: &str, staged: &Staged, bytes: Vec<u8>) -> Result<()> {
        self.complete(path, staged, bytes, self.intent.as_ref()).await
    }

    async fn revoke(&self, journal: &Journal, _: &str) -> Result<()> {
        for Staged(upload) in journal.parts.iter().map(|(_, staged)| staged).chain([&journal.record]) {
            self.request(|table| Ok(table.revoked.insert(upload.clone()))).await?;
        }
        Ok(())
    }

    async fn sleep(&self, time: Duration) -> Result<()> {
        self.timer.sleep(time).await;
        Ok(())
    }

    fn random(&self) -> u64 {
        self.random.borrow_mut().u64(..)
    }
}
