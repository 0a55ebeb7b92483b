//! An output in a granted folder. Tasks stage its files in a hidden folder.
//!
//! A write in place follows the [commit protocol](commit). A write of the whole folder makes the protocol's checks,
//! and then commits with one rename.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use nmhost_protocol::abi::{ErrorKind, HostError, Output, WriteSummary};
use nmhost_protocol::commit::{self, Mode, Parts, Write, exists};

use tokio_util::sync::CancellationToken;

use super::location::OutputLocation;
use super::table::FolderTable;
use super::{Folders, failed};
use crate::blocking;

type Result<T> = std::result::Result<T, HostError>;

/// An output in progress. Dropping it removes the staging folder.
pub struct FolderOutput {
    pub(super) place: OutputLocation,
    write: Write,
    closed: CancellationToken,
    /// The table of a write in place. It stays open, so that a frozen master cannot reach one that has replaced it.
    table: Option<FolderTable>,
    /// Whether this write in place has made the table's folder.
    is_new: bool,
    _staging_lock: File,
}

impl FolderOutput {
    pub async fn create(
        folders: Arc<Folders>,
        write: Write,
        output: &Output,
        closed: CancellationToken,
    ) -> Result<Self> {
        let output = output.clone();
        let created = blocking(move || {
            let (place, failed) = (folders.place(&output)?, failed(&output.path));
            place.remove_dead_staging().map_err(&failed)?;
            if write.mode == Mode::Create && place.is_taken() {
                return Err(exists(&output.path));
            }
            let is_new = output.in_place && !place.grant.exists(&place.parent);
            // Another first write may fail, and remove the table's folder, between two steps of this.
            let _staging_lock =
                place.create_staging().or_else(|_| place.create_staging()).map_err(&failed)?;
            let mut created = Self { place, write, closed, table: None, is_new, _staging_lock };
            if output.in_place {
                created.table = Some(created.table_in(created.place.open_parent().map_err(&failed)?));
            }
            Ok(created)
        });
        let created = created.await?;
        match &created.table {
            Some(table) => commit::check(table, &created.write, None).await?,
            None => _ = created.check_whole(None).await?,
        }
        Ok(created)
    }

    pub async fn publish(
        &self,
        parts: Parts,
        summary: WriteSummary,
        confirm: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let (place, path) = (self.place.clone(), self.write.path.clone());
        if let Some(table) = &self.table {
            blocking(move || place.sync_parents().map_err(failed(&path))).await?;
            return commit::commit(table, &self.write, self.place.token, parts, summary, confirm).await;
        }
        let (assembling, files) =
            ((place.clone(), path.clone()), self.write.name_whole_folder(&parts, place.token)?);
        blocking(move || assembling.0.assemble(&files).map_err(failed(&assembling.1))).await?;
        let swaps = self.check_whole(Some((&parts, summary))).await?;
        blocking(move || place.reveal(swaps).and_then(|()| place.sync_parents()).map_err(failed(&path))).await
    }

    /// Refuses to replace what is at the path, unless the mode allows that. Gives whether anything is there.
    async fn check_whole(&self, written: Option<(&Parts, WriteSummary)>) -> Result<bool> {
        if self.write.mode == Mode::Create {
            return Ok(false);
        }
        let (place, path) = (self.place.clone(), self.write.path.clone());
        let (is_taken, folder) =
            blocking(move || Ok((place.is_taken(), place.open_replaceable().map_err(failed(&path))?)))
                .await?;
        match folder {
            Some(folder) => commit::check(&self.table_in(folder), &self.write, written).await?,
            None if is_taken && self.write.mode == Mode::Redo => return Err(exists(&self.write.path)),
            None => {}
        }
        Ok(is_taken)
    }

    fn table_in(&self, folder: cap_std::fs::Dir) -> FolderTable {
        FolderTable::new(folder, self.place.clone(), self.write.path.clone(), self.closed.clone())
    }
}

impl Drop for FolderOutput {
    fn drop(&mut self) {
        if let Err(error) = self.place.discard() {
            tracing::warn!("cannot remove the staged output {:?}: {error}", self.place.staging());
        }
        if self.is_new {
            // This fails if the table has anything in it.
            let _ = self.place.grant.remove_dir(&self.place.parent);
        }
    }
}

impl Folders {
    /// The inputs that lie inside an output, relative to it. It compares real paths, whatever links and grants lead to
    /// them.
    pub fn inputs_within(&self, output: &str, inputs: &[String]) -> Vec<String> {
        let real = |path: &str| {
            let (root, path) = self.locate(path, false).ok()?;
            nmhost_runtime_base::real_path(root.open(&path).ok()?).ok()
        };
        let Some(output) = real(output) else { return Vec::new() };
        inputs
            .iter()
            .filter_map(|input| Some(real(input)?.strip_prefix(&output).ok()?.display().to_string()))
            .collect()
    }

    pub(super) fn place(&self, Output { path, token, in_place }: &Output) -> Result<OutputLocation> {
        let (root, inner) = self.locate(path, true)?;
        let inner = Path::new(".").join(inner);
        let (parent, name) = match (inner.parent(), inner.file_name()) {
            _ if *in_place => (&*inner, Default::default()),
            (Some(parent), Some(name)) => (parent, name),
            _ => {
                let remedy =
                    format!("name a new folder in it, such as {}/result", path.trim_end_matches('/'));
                let message = format!("{path} already exists, as the granted folder itself; {remedy}");
                return Err(HostError::new(ErrorKind::AlreadyExists, message));
            }
        };
        let parent = root.follow(parent).map_err(failed(path))?;
        let (grant, filter) = (root.dir, root.filter);
        Ok(OutputLocation { grant, filter, parent, name: name.into(), attempt: self.attempt, token: *token })
    }
}
