//! `CREATE` and `DROP`.

use datafusion::sql::sqlparser::ast::{Ident, Query};
use nmhost_sdk::engine;

use crate::analysis::{Analyzer, Relation};
use crate::catalog::{self, DEFAULT_DATABASE, Entry, Table, TableName, View};
use crate::error::{Result, bail, error, refuse};
use crate::names::{CacheKey, Named, TemporaryView, table_name};
use crate::session::SparkSession;
use crate::syntax::{self, Columns, IfExists, TableClauses};
use crate::tables::{FileTable, Format, SaveMode, Source, Target, Tasks, WorkingDirectory, is_glob};
use crate::types::same_name;

fn check_unique<'n>(names: impl Iterator<Item = &'n String>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    for name in names {
        if !seen.insert(name.to_lowercase()) {
            bail!("COLUMN_ALREADY_EXISTS", "two columns are called `{name}`; give one another name");
        }
    }
    Ok(())
}

/// Moves the partition columns to the end, as Spark does.
pub fn with_keys_last<T>(mut columns: Vec<T>, keys: &[String], name_of: fn(&T) -> &str) -> Result<Vec<T>> {
    check_unique(keys.iter())?;
    for key in keys {
        let place = columns.iter().position(|column| same_name(name_of(column), key));
        let column = columns.remove(place.ok_or_else(|| {
            error!("COLUMN_NOT_DEFINED_IN_TABLE", "the partition column `{key}` is not among the columns")
        })?);
        columns.push(column);
    }
    Ok(columns)
}

impl SparkSession {
    /// Gives `None` if the statement is to do nothing.
    fn new_name(&self, parts: &[Ident], is_view: bool, if_exists: IfExists) -> Result<Option<TableName>> {
        let name = table_name(parts, &self.0.database.borrow())?;
        catalog::check_name(&name.table)?;
        self.catalog().require_database(&name.database)?;
        match (self.catalog().get(&name)?, if_exists) {
            (None, _) => Ok(Some(name)),
            (Some(entry), IfExists::Replace) if matches!(entry, Entry::View(_)) == is_view => Ok(Some(name)),
            _ if self.catalog().table_is_from_earlier_run(&name)? => Ok(Some(name)),
            (_, IfExists::Skip) => Ok(None),
            _ => bail!(
                "TABLE_OR_VIEW_ALREADY_EXISTS",
                "`{name}` exists already; drop it first, or add IF NOT EXISTS"
            ),
        }
    }

    pub(crate) fn put_temporary_view(
        &self,
        parts: &[Ident],
        if_exists: IfExists,
        view: TemporaryView,
    ) -> Result<()> {
        let [name] = parts else {
            bail!(
                "TEMP_VIEW_NAME_TOO_MANY_NAME_PARTS",
                "a temporary view is in no database; give it a name of one part"
            )
        };
        let name = name.value.to_lowercase();
        if if_exists != IfExists::Replace && self.0.views.borrow().contains_key(&name) {
            if if_exists == IfExists::Skip {
                return Ok(());
            }
            bail!(
                "TEMP_TABLE_OR_VIEW_ALREADY_EXISTS",
                "the temporary view `{name}` exists already; add OR REPLACE"
            );
        }
        let (old, key) =
            (self.0.views.borrow_mut().insert(name.clone(), view.clone()), CacheKey::Temporary(name.clone()));
        let Some(old) = old else { return Ok(()) };
        // Only now can it be seen whether the view uses itself.
        if let Err(error) = self.uncached(&self.analyzer(), Named::Temporary(name.clone(), view)) {
            self.0.views.borrow_mut().insert(name, old);
            return Err(error);
        }
        self.0.caches.borrow_mut().remove(&key);
        self.invalidate_caches();
        Ok(())
    }

    pub(super) fn create_view(
        &self,
        parts: &[Ident],
        is_temporary: bool,
        if_exists: IfExists,
        columns: Vec<String>,
        query: String,
    ) -> Result<()> {
        let mut analyzer = self.analyzer();
        analyzer.sees_temporary_views = is_temporary;
        let resolved = syntax::parse_query(&query).and_then(|parsed| analyzer.query(&parsed));
        let relation = resolved.map_err(crate::Error::without_place)?.renamed(&columns)?;
        check_unique(relation.columns.iter().map(|column| &column.name))?;
        self.0.columns_seen.borrow_mut().extend(relation.columns.iter().map(|column| column.name.clone()));
        let (database, time_zone) = (analyzer.database, analyzer.time_zone);
        let view =
            View { query, columns, database, time_zone, working_directory: WorkingDirectory::current() };
        if is_temporary {
            return self.put_temporary_view(parts, if_exists, TemporaryView::Query(view));
        }
        let Some(name) = self.new_name(parts, true, if_exists)? else { return Ok(()) };
        self.invalidate_caches();
        self.catalog().put(&name, Entry::View(view), if_exists == IfExists::Replace)
    }

    pub(super) fn create_view_of_files(
        &self,
        parts: &[Ident],
        if_exists: IfExists,
        clauses: TableClauses,
    ) -> Result<()> {
        let path = clauses.options.get("path").ok_or_else(|| {
            error!("INVALID_OPTIONS", "the view needs its files, as in OPTIONS (path 'data')")
        })?;
        let source = source_of(&clauses, path)?;
        // A mistake shows now, and not at the first query.
        self.open_as_declared(source.clone(), &clauses)?;
        self.put_temporary_view(parts, if_exists, TemporaryView::Files(source))
    }

    /// Without declared columns, the folders decide the partition columns.
    fn open_as_declared(&self, source: Source, clauses: &TableClauses) -> Result<FileTable> {
        let table = self.open_files(self.analyzer().binder, source)?;
        let found = Vec::from_iter(table.partition_columns().iter().map(|(name, _)| name.as_str()));
        let (declared, found) = (clauses.partition_by.join(", "), found.join(", "));
        if !declared.is_empty() && !same_name(&declared, &found) {
            bail!(
                "PARTITION_COLUMN_NOT_FOUND_IN_SCHEMA",
                "the folders of {} are partitioned by ({found}), not by ({declared}); leave out PARTITIONED BY",
                table.source.path
            );
        }
        Ok(table)
    }

    pub(super) fn create_table(
        &self,
        analyzer: &Analyzer,
        parts: &[Ident],
        if_exists: IfExists,
        clauses: TableClauses,
        query: Option<&Query>,
    ) -> Result<()> {
        if query.is_some() && !clauses.columns.is_empty() {
            bail!(
                "PARSE_SYNTAX_ERROR",
                "CREATE TABLE ... AS SELECT takes its columns from the query; leave out their types"
            );
        }
        let rows = query.map(|query| analyzer.query(query)).transpose()?;
        self.create_table_of(parts, if_exists, clauses, rows, None)
    }

    pub(crate) fn create_table_of(
        &self,
        parts: &[Ident],
        if_exists: IfExists,
        clauses: TableClauses,
        rows: Option<Relation>,
        tasks: Option<Tasks>,
    ) -> Result<()> {
        let Some(name) = self.new_name(parts, false, if_exists)? else { return Ok(()) };
        let (catalog, location) = (self.catalog(), clauses.options.get("path"));
        let mut source = source_of(&clauses, location.unwrap_or(&catalog.managed_location(&name)))?;
        // A managed table's files are deleted with it, so it must not take over files that are there.
        let has_files = !catalog::files_at(&source.path)?.is_empty();
        // If the script runs again, the host lets the query replace only what this application wrote.
        let is_repeated =
            catalog.table_is_from_earlier_run(&name)? || (rows.is_some() && engine::runs_again());
        let replaces = if_exists == IfExists::Replace
            && (location.is_some()
                || matches!(catalog.get(&name)?, Some(Entry::Table(Table { location: None, .. }))));
        if has_files && (location.is_none() || rows.is_some()) && !is_repeated && !replaces {
            bail!(
                "LOCATION_ALREADY_EXISTS",
                "{} has files already; delete them, or make a table of them with LOCATION and no query",
                source.path
            );
        }
        let (columns, keys): (Columns, usize) = match rows {
            Some(rows) => {
                let values = with_keys_last(rows.values(), &clauses.partition_by, |value| &value.name)?;
                let columns =
                    values.iter().map(|value| (value.name.clone(), value.data_type.clone())).collect();
                // A folder that exists without files, as a dropped table's does on S3, cannot be created.
                let is_empty_folder = !has_files && engine::list_literal(&source.path, &[]).is_ok();
                let mode = match () {
                    _ if replaces => SaveMode::OverwriteTable,
                    _ if is_empty_folder => SaveMode::Append,
                    _ => SaveMode::ErrorIfExists,
                };
                let target =
                    Target { tasks, ..self.target(source.clone(), clauses.partition_by.len(), mode) };
                self.write(&target, rows.project(values)?)?;
                (columns, clauses.partition_by.len())
            }
            None if clauses.columns.is_empty() && location.is_none() => bail!(
                "UNABLE_TO_INFER_SCHEMA",
                "the table needs columns, a query, or the LOCATION of its files"
            ),
            None => {
                // A new managed table has no folders to learn partition columns from.
                source.partition_by = source.partition_by.take().or(location.is_none().then(Vec::new));
                source.is_table = source.columns.is_some() && !is_glob(&source.path);
                let table = self.open_as_declared(source.clone(), &clauses)?;
                (table.columns.clone(), table.partition_columns().len())
            }
        };
        let partition_by = columns[columns.len() - keys..].iter().map(|(name, _)| name.clone()).collect();
        catalog.put(
            &name,
            Entry::Table(Table::new(&source, &columns, partition_by, location.is_none())),
            if_exists == IfExists::Replace,
        )
    }

    pub(super) fn create_database(&self, name: &str, if_exists: IfExists) -> Result<()> {
        catalog::check_name(name)?;
        match self.catalog().has_database(name)? && !self.catalog().database_is_from_earlier_run(name)? {
            false => self.catalog().create_database(name),
            true if if_exists == IfExists::Skip => Ok(()),
            true => bail!("SCHEMA_ALREADY_EXISTS", "the database `{name}` exists already; add IF NOT EXISTS"),
        }
    }

    /// Gives whether there was one.
    pub(crate) fn drop_temporary_view(&self, name: &str) -> bool {
        self.0.caches.borrow_mut().remove(&CacheKey::Temporary(name.into()));
        self.0.views.borrow_mut().remove(name).is_some()
    }

    pub(super) fn drop_table(&self, parts: &[Ident], is_view: bool, may_be_missing: bool) -> Result<()> {
        let Some(named) = self.find_or_require(&self.analyzer(), parts, may_be_missing)? else {
            return Ok(());
        };
        match &named {
            Named::Path(_) => refuse!("dropping a path; delete its files"),
            Named::Temporary(name, _) => _ = self.drop_temporary_view(name),
            Named::Lasting(name, entry) if matches!(entry, Entry::View(_)) == is_view => {
                self.catalog().drop_table(name, entry)?
            }
            Named::Lasting(name, _) => {
                let kind = if is_view { "TABLE" } else { "VIEW" };
                bail!(
                    "WRONG_COMMAND_FOR_OBJECT_TYPE",
                    "`{name}` is a {}; use DROP {kind}",
                    kind.to_lowercase()
                )
            }
        }
        named.cache_key().and_then(|key| self.0.caches.borrow_mut().remove(&key));
        self.invalidate_caches();
        Ok(())
    }

    pub(super) fn drop_database(&self, database: &str, may_be_missing: bool, cascades: bool) -> Result<()> {
        let catalog = self.catalog();
        if database == DEFAULT_DATABASE {
            bail!("CANNOT_DROP_DEFAULT_DATABASE", "the database `default` cannot be dropped");
        } else if may_be_missing && !catalog.has_database(database)? {
            return Ok(());
        }
        catalog.require_database(database)?;
        let tables = catalog.tables(database)?;
        if !tables.is_empty() && !cascades {
            bail!(
                "SCHEMA_NOT_EMPTY",
                "the database `{database}` has tables; drop them first, or add CASCADE"
            );
        }
        self.0
            .caches
            .borrow_mut()
            .retain(|key, _| !matches!(key, CacheKey::Lasting(name) if name.database == database));
        self.invalidate_caches();
        tables.into_iter().try_for_each(|(table, entry)| {
            catalog.drop_table(&TableName { database: database.into(), table }, &entry)
        })?;
        catalog.drop_database(database)
    }
}

pub fn source_of(clauses: &TableClauses, path: &str) -> Result<Source> {
    check_unique(clauses.columns.iter().map(|(name, _)| name))?;
    let mut source = Source::new(
        Format::named(clauses.format.as_deref().unwrap_or("parquet"))?,
        path,
        clauses.options.clone(),
    )?;
    if !clauses.columns.is_empty() {
        source.columns =
            Some(with_keys_last(clauses.columns.clone(), &clauses.partition_by, |column| &column.0)?);
        source.partition_by = Some(clauses.partition_by.clone()).filter(|keys| !keys.is_empty());
    }
    Ok(source)
}
