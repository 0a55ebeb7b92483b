//! Lists a folder on S3. The walk is not async, so it runs on a thread of its own and waits there for each answer.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use nmhost_protocol::abi::{ErrorKind, FileInfo, HostError};
use nmhost_protocol::commit::LOG_FOLDER;
use nmhost_protocol::listing::{
    self, Kind, MARKS, Query, Stamp, Tree, check_size, enclosing_folders, is_hidden,
};
use object_store::list::PaginatedListResult;
use object_store::path::Path as Key;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::listing::Listing;
use super::{AT_ONCE, Object, S3, all, invalid};
use crate::{blocking, cancelled, check_cancelled};

type Result<T> = std::result::Result<T, HostError>;

/// A bucket as a tree to walk. Its real paths are keys.
struct BucketTree {
    root: Object,
    /// The entries of each folder that has been fetched.
    folders: HashMap<PathBuf, BTreeSet<(String, Kind)>>,
    /// Each object's size and ETag.
    objects: HashMap<PathBuf, (u64, Option<String>)>,
    /// The stamps of the folders where the listing starts, and of the others that have a commit log.
    stamps: HashMap<PathBuf, Stamp>,
    /// How many keys have been fetched, and their bytes.
    size: (usize, usize),
    runtime: Handle,
    cancelled: CancellationToken,
}

impl S3 {
    pub(crate) async fn list(&self, query: Query, cancelled: CancellationToken) -> Result<listing::Listing> {
        let (path, root) = (&query.path, self.object(&query.path).await?);
        let head = if path.ends_with('/') || query.glob.is_some() { Ok(None) } else { root.head().await };
        let (real, runtime) = (PathBuf::from(root.key.as_ref()), Handle::current());
        let (folders, objects, stamps, size) = Default::default();
        let mut tree = BucketTree { root, folders, objects, stamps, size, runtime, cancelled };
        let is_recursive = listing::is_recursive(&query)?;
        // An empty object may mark a folder, and a policy for `key/*` refuses a HEAD of `key`.
        let listing = match &head {
            Ok(Some(meta)) if meta.size > 0 => Ok(None),
            Err(error) if error.kind == ErrorKind::Io => return Err(error.clone()),
            _ => {
                let stamped =
                    Vec::from_iter(enclosing_folders(&real).map(|(folder, _)| folder).chain([&*real]));
                let stamps = tree.fetch_stamps(&stamped).await?;
                tree.stamps.extend(stamped.into_iter().map(PathBuf::from).zip(stamps));
                tree.root.fetch(is_recursive).await
            }
        };
        let kind = match (listing, head) {
            (Ok(Some(listing)), _) => {
                tree.add(&real, is_recursive, listing)?;
                Kind::Folder
            }
            (Ok(None) | Err(HostError { kind: ErrorKind::Denied, .. }), Ok(Some(meta))) => {
                tree.objects.insert(real.clone(), (meta.size, meta.e_tag));
                Kind::File
            }
            // Prefer the listing's error, because a refused HEAD carries no reason.
            (Err(error), _) | (Ok(None), Err(error)) => return Err(error),
            (Ok(None), Ok(None)) => {
                return Err(HostError::new(ErrorKind::NotFound, format!("{path} does not exist")));
            }
        };
        blocking(move || listing::walk(&mut tree, &query, real, kind)).await
    }
}

impl Object {
    async fn fetch(&self, is_recursive: bool) -> Result<Option<Listing>> {
        let Some(mut listing) = self.list(is_recursive).await? else { return Ok(None) };
        if is_recursive {
            let is_shown = |key: &Key| {
                key.prefix_match(&self.key).into_iter().flatten().all(|name| !is_hidden(name.as_ref()))
            };
            self.remove_markers(&mut listing.objects, is_shown).await?;
        }
        Ok(Some(listing))
    }

    /// Fetches a folder that has no stamp yet. One level of keys does not show what is in a commit log, so a folder that
    /// has one is stamped and then fetched again.
    async fn fetch_stamped(self, is_recursive: bool) -> Result<(Option<Stamp>, Option<Listing>)> {
        let listing = self.fetch(is_recursive).await?;
        if !listing.iter().flat_map(|listing| &listing.folders).any(|key| key.filename() == Some(LOG_FOLDER))
        {
            return Ok((None, listing));
        }
        Ok((Some(self.clone().stamp().await?), self.fetch(is_recursive).await?))
    }

    async fn stamp(self) -> Result<Stamp> {
        let log = match self.page(&format!("{LOG_FOLDER}/"), false, None).await {
            Ok(page) => page.result.objects,
            Err(error) if error.kind == ErrorKind::Io => return Err(error),
            // The job may be denied a folder that it does not read.
            Err(_) => Vec::new(),
        };
        let log = log.iter().filter_map(|meta| meta.location.filename().filter(|name| *name != LOG_FOLDER));
        Ok(Stamp { log: log.map(String::from).collect(), success: None })
    }

    /// See [`Tree::peek`].
    async fn peek(&self) -> Result<Vec<String>> {
        let names = |PaginatedListResult { result, .. }| {
            let keys = result.objects.into_iter().map(|meta| meta.location).chain(result.common_prefixes);
            Vec::from_iter(
                keys.filter(|key| *key != self.key).filter_map(|key| key.filename().map(String::from)),
            )
        };
        // The job may be denied a folder that it does not read, or the folder may hold a key that cannot be listed.
        let page = |start| async move {
            match self.page(start, false, None).await {
                Err(error) if error.kind == ErrorKind::Io => Err(error),
                page => Ok(page.ok()),
            }
        };
        let mut pages = vec![page("").await?];
        if pages[0].as_ref().is_none_or(|first| first.page_token.is_some()) {
            pages.extend(futures::future::try_join_all(MARKS.map(page)).await?);
        }
        Ok(pages.into_iter().flatten().flat_map(names).collect())
    }
}

impl BucketTree {
    fn object(&self, real: &Path) -> Result<Object> {
        let key = Key::parse(real.to_string_lossy()).map_err(|error| invalid(error.to_string()))?;
        Ok(self.root.at(key))
    }

    async fn fetch_stamps(&self, folders: &[&Path]) -> Result<Vec<Stamp>> {
        let requests: Result<Vec<_>> = folders.iter().map(|real| Ok(self.object(real)?.stamp())).collect();
        all(requests?).await
    }

    fn wait<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime.block_on(self.cancelled.run_until_cancelled(request)).ok_or_else(cancelled)?
    }

    /// Records a folder's listing. A recursive listing covers all the folders beneath it too.
    fn add(
        &mut self,
        folder: &Path,
        is_recursive: bool,
        Listing { objects, folders }: Listing,
    ) -> Result<()> {
        self.folders.entry(folder.into()).or_default();
        let mut logs = HashMap::<PathBuf, Stamp>::new();
        for meta in &objects {
            let key = Path::new(meta.location.as_ref());
            if let Some(table) = key.parent().filter(|log| log.ends_with(LOG_FOLDER)).and_then(Path::parent) {
                logs.entry(table.into()).or_default().log.extend(meta.location.filename().map(String::from));
            }
        }
        logs.into_iter().for_each(|(table, stamp)| _ = self.stamps.entry(table).or_insert(stamp));
        let objects = objects.into_iter().map(|meta| (meta.location, Some((meta.size, meta.e_tag))));
        for (key, object) in objects.chain(folders.into_iter().map(|key| (key, None))) {
            let Ok(inner) = Path::new(key.as_ref()).strip_prefix(folder) else { continue };
            let (mut parent, mut names) = (folder.to_owned(), inner.iter().peekable());
            while let Some(name) = names.next() {
                let is_file = object.is_some() && names.peek().is_none();
                let entry = (name.display().to_string(), if is_file { Kind::File } else { Kind::Folder });
                let goes_on = is_recursive && !is_hidden(&entry.0);
                if self.folders.entry(parent.clone()).or_default().insert(entry) {
                    self.size = (self.size.0 + 1, self.size.1 + parent.as_os_str().len() + name.len());
                    check_size(&self.root.path(), self.size.0, self.size.1)?;
                }
                parent.push(name);
                if !goes_on {
                    break;
                }
            }
            if let Some(object) = object.filter(|_| names.peek().is_none()) {
                self.objects.insert(parent, object);
            }
        }
        Ok(())
    }
}

impl Tree for BucketTree {
    fn prefetch(&mut self, folders: &[(&Path, bool)]) -> Result<()> {
        let missing = Vec::from_iter(folders.iter().filter(|(real, _)| !self.folders.contains_key(*real)));
        for batch in missing.chunks(AT_ONCE) {
            let fetch =
                |(real, is_recursive): &&(&Path, bool)| Ok(self.object(real)?.fetch_stamped(*is_recursive));
            let fetched = self.wait(all(batch.iter().map(fetch).collect::<Result<_>>()?))?;
            for ((real, is_recursive), (stamp, listing)) in batch.iter().zip(fetched) {
                self.stamps.extend(stamp.map(|stamp| (real.into(), stamp)));
                self.add(real, *is_recursive, listing.unwrap_or_default())?;
            }
        }
        Ok(())
    }

    fn entries(&mut self, real: &Path, _: &str) -> Result<Vec<(OsString, Kind)>> {
        let entries = self.folders.remove(real).unwrap_or_default();
        Ok(entries.into_iter().map(|(name, kind)| (name.into(), kind)).collect())
    }

    fn follow(&mut self, _: &Path, _: &str) -> Result<Option<(PathBuf, Kind)>> {
        Ok(None)
    }

    fn describe(&mut self, real: &Path, path: String) -> Result<FileInfo> {
        let (bytes, version) =
            self.objects.remove(real).ok_or_else(|| invalid(format!("{path} was not listed")))?;
        Ok(FileInfo { path, bytes, version })
    }

    fn stamp(&mut self, real: &Path) -> Result<Stamp> {
        Ok(self.stamps.remove(real).unwrap_or_default())
    }

    fn restamp(&mut self, folders: &[(&Path, bool)]) -> Result<Vec<Option<Stamp>>> {
        let likely =
            Vec::from_iter(folders.iter().filter(|(_, is_likely)| *is_likely).map(|(real, _)| *real));
        let mut stamps = self.wait(self.fetch_stamps(&likely))?.into_iter();
        Ok(folders.iter().map(|(_, is_likely)| is_likely.then(|| stamps.next()).flatten()).collect())
    }

    fn peek(&mut self, real: &Path) -> Result<Vec<String>> {
        match self.folders.get(real) {
            Some(entries) => Ok(entries.iter().map(|(name, _)| name.clone()).collect()),
            None => self.wait(self.object(real)?.peek()),
        }
    }

    fn check_cancelled(&self) -> Result<()> {
        check_cancelled(&self.cancelled)
    }
}
