//! The databases, tables and views that last. Each is a small file under the warehouse's `_catalog`, saved through the same
//! commit as any output. So it works on S3, and of two sessions that create one name, one fails.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::Write;

use nmhost_protocol::abi::{ErrorKind, FileInfo, WriteSummary};
use nmhost_sdk::engine::{self, SavedFormat, StageInputs};
use nmhost_sdk::{Items, Output};
use serde::{Deserialize, Serialize};

use crate::error::{Result, bail, error};
use crate::syntax::{self, Options};
use crate::tables::{Format, Source, WorkingDirectory, is_glob};
use crate::types;

pub const DEFAULT_DATABASE: &str = "default";
const VERSION: u32 = 1;
const MAX_NAME_BYTES: usize = 128;
const MAX_ENTRY_BYTES: u64 = 8 << 20;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// The application that wrote it.
    #[serde(default)]
    application: String,
    #[serde(flatten)]
    entry: Entry,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Entry {
    Database,
    Table(Table),
    View(View),
    /// Stands for a dropped entry on S3, where a job cannot delete.
    Dropped,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Table {
    pub format: String,
    /// Names and types. The partition columns come last.
    pub columns: Vec<(String, String)>,
    pub partition_by: Vec<String>,
    pub options: Options,
    /// `None` for a managed table, whose files are in the warehouse, and are deleted when it is dropped.
    pub location: Option<String>,
    #[serde(default)]
    pub working_directory: WorkingDirectory,
}

/// It is resolved at each use, so it sees the files and the views of that moment.
#[derive(Clone, Serialize, Deserialize)]
pub struct View {
    pub query: String,
    pub columns: Vec<String>,
    /// That of the tables which the query names without one.
    pub database: String,
    /// As in Spark, the query keeps the zone of the session that wrote it.
    pub time_zone: String,
    #[serde(default)]
    pub working_directory: WorkingDirectory,
}

/// A table's or a view's database and name, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl std::fmt::Display for TableName {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

pub struct Catalog {
    warehouse: String,
    application: String,
    /// The entries that this driver has written.
    written: RefCell<BTreeSet<String>>,
}

/// Names become folders, so they have only Spark's few characters.
fn is_valid(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.starts_with('_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

pub fn check_name(name: &str) -> Result<()> {
    if !is_valid(name) {
        bail!(
            "INVALID_SCHEMA_OR_RELATION_NAME",
            "`{name}` cannot name a table or a database; use up to {MAX_NAME_BYTES} letters, digits and underscores, and no underscore first"
        );
    }
    Ok(())
}

impl Catalog {
    pub fn new(warehouse: &str, application: &str) -> Self {
        Self { warehouse: warehouse.into(), application: application.into(), written: RefCell::default() }
    }

    /// When a script runs again, after its driver was lost, it may create again what it had created.
    fn is_from_earlier_run(&self, path: &str) -> Result<bool> {
        let may_be = engine::runs_again() && !self.written.borrow().contains(path);
        Ok(may_be
            && files_at(path)?
                .first()
                .map(stored)
                .transpose()?
                .is_some_and(|it| it.application == self.application))
    }

    pub fn table_is_from_earlier_run(&self, name: &TableName) -> Result<bool> {
        self.is_from_earlier_run(&self.table_path(name))
    }

    pub fn database_is_from_earlier_run(&self, name: &str) -> Result<bool> {
        self.is_from_earlier_run(&self.database_path(name))
    }

    fn write(&self, path: &str, entry: Entry, replaces: bool) -> Result<()> {
        let is_dropped = !files_at(path)?.is_empty() && read(path)?.is_none();
        let replaces = replaces || is_dropped || self.is_from_earlier_run(path)?;
        self.written.borrow_mut().insert(path.into());
        save(
            if replaces { Output::from(path).overwrite_table() } else { path.into() },
            Some(self.stored(entry)),
        )
    }

    fn stored(&self, entry: Entry) -> Stored {
        Stored { version: VERSION, application: self.application.clone(), entry }
    }

    fn table_path(&self, name: &TableName) -> String {
        format!("{}/_catalog/tables/{}/{}", self.warehouse, name.database, name.table)
    }

    fn database_path(&self, name: &str) -> String {
        format!("{}/_catalog/databases/{name}", self.warehouse)
    }

    /// Where a managed table's files are, as in Spark.
    pub fn managed_location(&self, TableName { database, table }: &TableName) -> String {
        if database == DEFAULT_DATABASE {
            format!("{}/{table}", self.warehouse)
        } else {
            format!("{}/{database}.db/{table}", self.warehouse)
        }
    }

    pub fn source(&self, name: &TableName, table: &Table) -> Result<Source> {
        let location = table.location.as_deref();
        let path =
            location.map_or_else(|| self.managed_location(name), |it| table.working_directory.resolve(it));
        let mut options = table.options.clone();
        options.entry("basepath".into()).and_modify(|base| *base = table.working_directory.resolve(base));
        let columns =
            table.columns.iter().map(|(name, spelled)| Ok((name.clone(), syntax::parse_type(spelled)?)));
        Ok(Source {
            columns: Some(columns.collect::<Result<_>>()?),
            partition_by: Some(table.partition_by.clone()),
            is_table: location.is_none_or(|it| !is_glob(it)),
            ..Source::new(Format::named(&table.format)?, &path, options)?
        })
    }

    pub fn get(&self, name: &TableName) -> Result<Option<Entry>> {
        if is_valid(&name.database) && is_valid(&name.table) {
            read(&self.table_path(name))
        } else {
            Ok(None)
        }
    }

    pub fn has_database(&self, name: &str) -> Result<bool> {
        Ok(name == DEFAULT_DATABASE || (is_valid(name) && read(&self.database_path(name))?.is_some()))
    }

    pub fn require_database(&self, name: &str) -> Result<()> {
        let missing =
            || error!("SCHEMA_NOT_FOUND", "there is no database `{name}`; SHOW DATABASES lists them");
        self.has_database(name)?.then_some(()).ok_or_else(missing)
    }

    pub fn databases(&self) -> Result<Vec<String>> {
        let mut names = Vec::from_iter(
            entries(&self.database_path(""))?
                .into_iter()
                .map(|(name, _)| name)
                .chain([DEFAULT_DATABASE.into()]),
        );
        names.sort();
        Ok(names)
    }

    pub fn tables(&self, database: &str) -> Result<Vec<(String, Entry)>> {
        entries(&self.table_path(&TableName { database: database.into(), table: String::new() }))
    }

    pub fn create_database(&self, name: &str) -> Result<()> {
        self.write(&self.database_path(name), Entry::Database, false)
    }

    pub fn put(&self, name: &TableName, entry: Entry, replaces: bool) -> Result<()> {
        self.write(&self.table_path(name), entry, replaces)
    }

    /// The entry goes first, so that a failure leaves files and not a table with some of its rows.
    pub fn drop_table(&self, name: &TableName, entry: &Entry) -> Result<()> {
        remove(&self.table_path(name), Some(self.stored(Entry::Dropped)))?;
        if let Entry::Table(Table { location: None, .. }) = entry {
            remove(&self.managed_location(name), None)
        } else {
            Ok(())
        }
    }

    pub fn drop_database(&self, name: &str) -> Result<()> {
        remove(&self.database_path(name), Some(self.stored(Entry::Dropped)))
    }
}

/// A warehouse that was not granted has no tables.
pub fn files_at(path: &str) -> Result<Vec<FileInfo>> {
    match engine::list_literal(path, &[]) {
        Err(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Denied) => Ok(Vec::new()),
        listed => listed.map_err(|error| error!("FAILED_READ_FILE", "{error}")),
    }
}

fn read(path: &str) -> Result<Option<Entry>> {
    files_at(path)?.first().map_or(Ok(None), parse)
}

fn entries(folder: &str) -> Result<Vec<(String, Entry)>> {
    let entry = |file: &FileInfo| {
        Ok(parse(file)?.zip(file.path.rsplit('/').nth(1)).map(|(entry, name)| (name.into(), entry)))
    };
    files_at(folder)?.iter().map(entry).filter_map(Result::transpose).collect()
}

fn parse(file: &FileInfo) -> Result<Option<Entry>> {
    Ok(Some(stored(file)?.entry).filter(|entry| !matches!(entry, Entry::Dropped)))
}

fn stored(file: &FileInfo) -> Result<Stored> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged = |why: &dyn std::fmt::Display| {
        error!(
            "FAILED_READ_FILE",
            "{} is not an entry of the catalog ({why}); restore it, or delete its folder", file.path
        )
    };
    if file.bytes > MAX_ENTRY_BYTES {
        return Err(damaged(&"it is too large"));
    }
    let bytes = engine::read_file(file)?;
    let Versioned { version } = serde_json::from_slice(&bytes).map_err(|error| damaged(&error))?;
    if version > VERSION {
        bail!(
            "FAILED_READ_FILE",
            "{} has version {version}, and this nmhost reads up to {VERSION}; use a later release",
            file.path
        );
    }
    serde_json::from_slice(&bytes).map_err(|error| damaged(&error))
}

fn save(output: Output, entry: Option<Stored>) -> Result<()> {
    let text = entry.map(|entry| serde_json::to_string_pretty(&entry).expect("it is plain data") + "\n");
    let texts = StageInputs::default().rdd("query for the catalog", 1, move |_| text.clone().into_iter());
    let write = |texts: Items<'static, String>, files: &mut engine::PartFiles| {
        for text in texts {
            let mut file = files.create("");
            file.write_all(text.as_bytes()).unwrap_or_else(engine::fail);
            files.finish(file, WriteSummary::default());
        }
    };
    Ok(engine::save(&texts, &output, SavedFormat::Metadata, write)?)
}

/// Replaces a folder in one commit, and then deletes what is left if it is on a file system.
fn remove(path: &str, in_its_place: Option<Stored>) -> Result<()> {
    if matches!(engine::list_literal(path, &[]), Err(error) if error.kind == ErrorKind::NotFound) {
        return Ok(());
    }
    save(Output::from(path).overwrite_table(), in_its_place)?;
    let _ = std::fs::remove_dir_all(path);
    Ok(())
}

impl Table {
    pub fn new(
        source: &Source,
        columns: &syntax::Columns,
        partition_by: Vec<String>,
        is_managed: bool,
    ) -> Self {
        Self {
            format: source.format.name().into(),
            columns: columns.iter().map(|(name, data_type)| (name.clone(), types::ddl(data_type))).collect(),
            partition_by,
            options: source.options.clone(),
            location: (!is_managed).then(|| source.path.clone()),
            working_directory: WorkingDirectory::current(),
        }
    }
}
