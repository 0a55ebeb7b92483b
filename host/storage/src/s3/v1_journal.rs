//! Migrates a folder on S3 that a publisher of release 1 left half written, by putting its old output back.
//!
//! ```text
//! _publishing-TOKEN      the record: its uploads, and the old files
//! _publishing-TOKEN.N    a copy of the Nth old file
//! ```

use std::collections::{BTreeMap, BTreeSet};

use nmhost_protocol::abi::HostError;
use nmhost_protocol::listing::{JOURNAL_PREFIX, SUCCESS};
use serde::Deserialize;

use super::{Object, all, copy, invalid};

type Result<T> = std::result::Result<T, HostError>;
type Sizes = BTreeMap<String, u64>;

#[derive(Deserialize)]
struct Record {
    version: u32,
    /// Upload ids by file name, including that of `_SUCCESS`.
    uploads: BTreeMap<String, String>,
    old: Vec<String>,
}

impl Object {
    pub(super) async fn undo_v1_publishers(&self) -> Result<()> {
        let objects = self.page(JOURNAL_PREFIX, false, None).await?.result.objects;
        let names = objects.iter().filter_map(|meta| self.relative(&meta.location).split('.').next());
        for journal in
            BTreeSet::from_iter(names.filter(|name| name.starts_with(JOURNAL_PREFIX)).map(String::from))
        {
            self.undo(&journal).await?;
        }
        Ok(())
    }

    async fn undo(&self, journal: &str) -> Result<()> {
        let object = self.child(journal)?;
        let parse = |bytes: Vec<u8>| {
            let record = serde_json::from_slice::<Record>(&bytes).ok().filter(|record| record.version == 1);
            record.ok_or_else(|| {
                invalid(format!("{} was not written by a known nmhost; remove it", object.path()))
            })
        };
        let record = object.read().await?.map(parse).transpose()?;
        let uploads = record.iter().flat_map(|record| &record.uploads);
        all(uploads
            .map(|(name, upload)| Ok(self.child(name)?.abort(upload.clone())))
            .collect::<Result<_>>()?)
        .await?;
        let objects = self.list(false).await?.unwrap_or_default().objects;
        let sizes =
            Sizes::from_iter(objects.iter().map(|meta| (self.relative(&meta.location).into(), meta.size)));
        // If the record is gone, someone else has already undone this, and may have published since.
        if let Some(record) = record.filter(|_| sizes.contains_key(journal) && !sizes.contains_key(SUCCESS)) {
            self.restore(journal, record, &sizes).await?;
        }
        // The record goes first, so that it never refers to copies that are gone.
        self.delete(&[journal.into()]).await?;
        self.delete(&Vec::from_iter(sizes.into_keys().filter(|name| name.split('.').next() == Some(journal))))
            .await
    }

    async fn restore(
        &self,
        journal: &str,
        Record { mut uploads, old, .. }: Record,
        sizes: &Sizes,
    ) -> Result<()> {
        let (mut copies, mut success, mut is_whole) = (Vec::new(), None, true);
        for (index, name) in old.iter().enumerate() {
            uploads.remove(name);
            let copy = sizes.get_key_value(&format!("{journal}.{index}"));
            let copy = copy.map(|(copy, bytes)| self.copy_within(copy, name, *bytes));
            is_whole &= copy.is_some();
            if name == SUCCESS { success = copy } else { copies.extend(copy) }
        }
        all(copies).await?;
        self.delete(&Vec::from_iter(uploads.into_keys())).await?;
        all(Vec::from_iter(success.filter(|_| is_whole))).await.map(drop)
    }

    async fn copy_within(&self, from: &str, to: &str, bytes: u64) -> Result<()> {
        let (from, to) = (self.child(from)?.key, self.child(to)?.key);
        copy::copy(&self.store, &from, &to, bytes).await.map_err(|error| self.failed(error))
    }
}
