//! Decides whether a write may be committed, and which old files it replaces.

use std::collections::BTreeSet;

use super::log::{LOG_FOLDER, Record};
use super::{Mode, Parts, Result, TableStore, Write, exists, invalid, is_journal, supersedes};
use crate::AttemptId;
use crate::abi::{WriteId, WriteSummary};
use crate::listing::{SUCCESS, is_hidden};
use crate::table::{PartitionColumn, PartitionKey};

pub(super) struct Plan {
    pub record: Record,
    pub removed: Vec<String>,
}

/// A partition's values, spelled so that equal ones compare equal.
type Partition = Vec<Option<String>>;

/// Gives `None` if the write has been committed before. `written` is not known before the tasks have run, and then only
/// the checks that do not need it are made.
pub(super) async fn plan(
    store: &impl TableStore,
    write: &Write,
    last: Option<Record>,
    written: Option<(&Parts, WriteSummary)>,
) -> Result<Option<Plan>> {
    let has_record = last.is_some();
    let mut record = last.unwrap_or_default();
    record.sequence = record.sequence.saturating_add(1);
    let is_own = record.owner.is_some_and(|owner| owner == write.attempt || supersedes(write.attempt, owner));
    let typed_keys = written.map_or(0, |(_, summary)| summary.typed_keys);
    let key = |(name, bit): (&String, u32)| PartitionKey {
        name: name.clone(),
        is_text: typed_keys >> bit & 1 == 0,
    };
    let keys = &Vec::from_iter(write.schema.partition_by.iter().zip(0..u32::BITS).map(key));
    let partitions = written.map(|(parts, _)| partitions_of(keys, parts));
    let Some(id) = write.mode.id() else {
        let removed = replace_all(store, write, is_own, keys, partitions).await?;
        let record = Record { sequence: record.sequence, owner: Some(write.attempt), ..Record::default() };
        return Ok(Some(Plan { record, removed }));
    };
    if let Some((_, summary)) = written
        && was_committed(&record, write, id, summary)?
    {
        return Ok(None);
    }
    // The columns of a table that someone has emptied no longer matter.
    if let Some(Err(why)) = record.schema.as_ref().map(|table| write.schema.check_fits(table, &write.path))
        && store.files(&[String::new()]).await?.iter().any(|path| is_data(path))
    {
        return Err(invalid(why));
    }
    let (Some(partitions), Some((_, summary))) = (partitions, written) else { return Ok(None) };
    let is_new = !has_record && !store.entries(&[String::new()]).await?.iter().any(|path| is_data(path));
    record.owner = (is_own || is_new).then_some(write.attempt);
    record.schema = Some(write.schema.clone());
    record.remember(write, id, summary);
    let removed = match write.mode {
        Mode::OverwritePartitions(_) => replace_partitions(store, write, keys, &partitions).await?,
        _ => Vec::new(),
    };
    Ok(Some(Plan { record, removed }))
}

/// Whether a write's rows are in the table already. A `main` that runs again is taken to repeat its saves in order,
/// which their rows must confirm.
fn was_committed(record: &Record, write: &Write, id: WriteId, summary: WriteSummary) -> Result<bool> {
    let same_save = || record.since(write.attempt, id).filter(|earlier| earlier.id.ordinal == id.ordinal);
    // A job that leaves out the rows which the table has will now have none.
    if same_save().last().is_some_and(|earlier| summary.rows == 0 || earlier.summary == summary) {
        return Ok(true);
    }
    let AttemptId { application, number } = write.attempt;
    let is_forgotten =
        record.forgotten.iter().any(|&(other, highest)| other == application && id.ordinal <= highest);
    // Only the very same job may replace its partitions again. A `main` that ran again may have read its own rows.
    let differs = record
        .since(write.attempt, id)
        .any(|earlier| earlier.id != id || matches!(write.mode, Mode::Append(_)));
    // Such a `main` may also find the table that it created, and append what it created that with.
    let was_creation = id.ordinal == 0
        && record.history.is_empty()
        && record.owner.is_some_and(|owner| supersedes(write.attempt, owner));
    if number > 1 && is_forgotten || differs || was_creation {
        return Err(invalid(format!(
            "an earlier attempt of this application has already saved to {}, and this attempt's rows are not known to \
             be the same, so none were added; look at the table before you run the job again",
            write.path
        )));
    }
    Ok(false)
}

async fn replace_all(
    store: &impl TableStore,
    write: &Write,
    is_own: bool,
    keys: &[PartitionKey],
    written: Option<BTreeSet<Partition>>,
) -> Result<Vec<String>> {
    let mut files = store.files(&[String::new()]).await?;
    files.retain(|path| path.split('/').next() != Some(LOG_FOLDER));
    match write.mode {
        Mode::Create if !files.is_empty() => return Err(exists(&write.path)),
        Mode::Redo if !files.is_empty() && !is_own => return Err(exists(&write.path)),
        Mode::Overwrite => check_keeps_partitions(write, &files, keys, written)?,
        _ => {}
    }
    files.retain(|path| path != SUCCESS);
    Ok(files)
}

fn check_keeps_partitions(
    write: &Write,
    files: &[String],
    keys: &[PartitionKey],
    written: Option<BTreeSet<Partition>>,
) -> Result<()> {
    let is_rewritten = |folder: &str| {
        let partition =
            partition_of(keys, folder).filter(|values| !keys.is_empty() && values.len() == keys.len());
        partition.is_some_and(|partition| written.as_ref().is_none_or(|written| written.contains(&partition)))
    };
    let folders = files.iter().filter(|path| is_data(path)).filter_map(|path| Some(path.rsplit_once('/')?.0));
    let is_partition = |folder: &&str| folder.split('/').any(|name| PartitionColumn::parse(name).is_some());
    let lost = BTreeSet::from_iter(folders.filter(is_partition).filter(|folder| !is_rewritten(folder)));
    let Some(first) = lost.first() else { return Ok(()) };
    let what = match lost.len() {
        1 => format!("the partition {first:?}"),
        count => format!("{count} partitions, such as {first:?},"),
    };
    Err(invalid(format!(
        "overwriting {} would remove {what} which this job does not write. To replace only the partitions that it \
         writes, save with partition_by and overwrite_partitions; to replace the whole table, with overwrite_table",
        write.path
    )))
}

/// Finds the files of the written partitions, however another writer has spelled their folders' names.
async fn replace_partitions(
    store: &impl TableStore,
    write: &Write,
    keys: &[PartitionKey],
    written: &BTreeSet<Partition>,
) -> Result<Vec<String>> {
    let leads_to_written = |path: &str| {
        partition_of(keys, path).is_some_and(|start| {
            written.range(start.clone()..).next().is_some_and(|partition| partition.starts_with(&start))
        })
    };
    let is_replaced = |input: &&String| input.split('/').count() >= keys.len() && leads_to_written(input);
    if let Some(input) = write.inputs.iter().find(is_replaced) {
        return Err(write.holds_input(input));
    }
    let mut folders = vec![String::new()];
    for _ in 0..keys.len() {
        folders = store.entries(&folders).await?;
        folders.retain(|path| leads_to_written(path));
    }
    let files = store.files(&folders).await?;
    // A job that saves to one partition's folder takes only that folder's lock.
    let locked = files.iter().filter(|path| is_journal(path)).find_map(|path| path.split_once(LOG_FOLDER));
    match locked {
        Some((folder, _)) => Err(invalid(format!(
            "another job is writing to {}; wait for it, or if it has ended, run it again",
            write.show(folder)
        ))),
        None => Ok(files),
    }
}

fn partitions_of(keys: &[PartitionKey], parts: &Parts) -> BTreeSet<Partition> {
    parts.iter().filter_map(|(path, _)| partition_of(keys, path)).collect()
}

/// The values in the first names of a path, if those are the folders of these keys.
fn partition_of(keys: &[PartitionKey], path: &str) -> Option<Partition> {
    let value = |(key, name): (&PartitionKey, &str)| {
        let column = PartitionColumn::parse(name).filter(|column| column.name == key.name)?;
        Some(key.normalize(column.value))
    };
    keys.iter().zip(path.split('/')).map(value).collect()
}

fn is_data(path: &str) -> bool {
    !path.split('/').any(is_hidden)
}
