//! What a table's name means: files, a temporary view, or an entry of the catalog, any of which may be cached.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Ident;

use crate::analysis::{Analyzer, Relation};
use crate::catalog::{Entry, TableName, View};
use crate::error::{Error, Result, bail, error, refuse, suggestion};
use crate::expressions::{Zone, tell_kernels_apart};
use crate::session::SparkSession;
use crate::syntax::{self, Options};
use crate::tables::{Format, InputTable, Source};

const MAX_VIEW_DEPTH: usize = 32;
pub const CATALOG: &str = "spark_catalog";
/// The database of the views that last as long as the application, which here has one session.
pub const GLOBAL_VIEWS: &str = "global_temp";
/// The formats that Spark takes before a path, as in ``csv.`data` ``. Those that are not supported are refused by name.
const FORMATS: [&str; 9] = ["parquet", "csv", "json", "text", "orc", "avro", "delta", "xml", "binaryfile"];

#[derive(Clone)]
pub enum TemporaryView {
    Query(View),
    Files(Source),
    Rows(Relation),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum CacheKey {
    Temporary(String),
    Lasting(TableName),
    /// A DataFrame of Spark Connect, by its plan's id.
    Plan(i64),
}

/// What a name refers to.
#[derive(Clone)]
pub enum Named {
    Path(Source),
    Temporary(String, TemporaryView),
    Lasting(TableName, Entry),
}

impl Named {
    pub fn cache_key(&self) -> Option<CacheKey> {
        match self {
            Self::Path(_) => None,
            Self::Temporary(name, _) => Some(CacheKey::Temporary(name.clone())),
            Self::Lasting(name, _) => Some(CacheKey::Lasting(name.clone())),
        }
    }
}

pub fn table_name(parts: &[Ident], current_database: &str) -> Result<TableName> {
    match &Vec::from_iter(parts.iter().map(|part| part.value.to_lowercase()))[..] {
        [table] => Ok(TableName { database: current_database.into(), table: table.clone() }),
        [database, table] => Ok(TableName { database: database.clone(), table: table.clone() }),
        [catalog, database, table] if catalog == CATALOG => {
            Ok(TableName { database: database.clone(), table: table.clone() })
        }
        other => bail!(
            "REQUIRES_SINGLE_PART_NAMESPACE",
            "`{}` is no table's name; write table or database.table, and a path in quotes",
            other.join(".")
        ),
    }
}

impl SparkSession {
    pub(crate) fn find(&self, analyzer: &Analyzer, parts: &[Ident]) -> Result<Option<Named>> {
        match parts {
            [path] if path.quote_style == Some('\'') => {
                let path = analyzer.working_directory.resolve(&path.value);
                let format = Format::of_quoted_path(&path)?;
                return Ok(Some(Named::Path(Source::new(format, &path, Default::default())?)));
            }
            [name] if analyzer.sees_temporary_views => {
                let name = name.value.to_lowercase();
                if let Some(view) = self.0.views.borrow().get(&name) {
                    return Ok(Some(Named::Temporary(name, view.clone())));
                }
            }
            [database, name]
                if analyzer.sees_temporary_views && database.value.eq_ignore_ascii_case(GLOBAL_VIEWS) =>
            {
                let name = format!("{GLOBAL_VIEWS}.{}", name.value.to_lowercase());
                return Ok(self
                    .0
                    .views
                    .borrow()
                    .get(&name)
                    .cloned()
                    .map(|view| Named::Temporary(name, view)));
            }
            _ => {}
        }
        let name = table_name(parts, &analyzer.database)?;
        match (self.catalog().get(&name)?, parts) {
            (None, [_, path]) if FORMATS.contains(&&*name.database) => Ok(Some(Named::Path(Source::new(
                Format::named(&name.database)?,
                &analyzer.working_directory.resolve(&path.value),
                Default::default(),
            )?))),
            (entry, _) => Ok(entry.map(|entry| Named::Lasting(name, entry))),
        }
    }

    pub(crate) fn require(&self, analyzer: &Analyzer, parts: &[Ident]) -> Result<Named> {
        self.find(analyzer, parts)?.ok_or_else(|| self.not_found(analyzer, parts))
    }

    /// For a statement that may have `IF EXISTS`.
    pub(crate) fn find_or_require(
        &self,
        analyzer: &Analyzer,
        parts: &[Ident],
        may_be_missing: bool,
    ) -> Result<Option<Named>> {
        if may_be_missing { self.find(analyzer, parts) } else { self.require(analyzer, parts).map(Some) }
    }

    /// The temporary views that are not global.
    pub(crate) fn local_view_names(&self) -> Vec<String> {
        self.0.views.borrow().keys().filter(|name| !name.contains('.')).cloned().collect()
    }

    fn not_found(&self, analyzer: &Analyzer, parts: &[Ident]) -> Error {
        let spelled = Vec::from_iter(parts.iter().map(|part| &*part.value)).join(".");
        let database = table_name(parts, &analyzer.database).map(|name| name.database).unwrap_or_default();
        let lasting = self
            .catalog()
            .has_database(&database)
            .is_ok_and(|it| it)
            .then(|| self.catalog().tables(&database).ok())
            .flatten();
        let known = Vec::from_iter(
            self.0
                .views
                .borrow()
                .keys()
                .cloned()
                .chain(lasting.into_iter().flatten().map(|it| it.0))
                .chain(analyzer.common_table_names()),
        );
        let advice = match Format::of_path(&spelled) {
            Some(_) => Some(format!("; a file needs single quotes, as in '{spelled}'")),
            None => suggestion(&parts[parts.len() - 1].value, known.iter().map(String::as_str)),
        };
        let span =
            datafusion::sql::sqlparser::tokenizer::Span::union_iter(parts.iter().map(|part| part.span));
        error!(
            "TABLE_OR_VIEW_NOT_FOUND",
            "there is no table or view `{spelled}`{}",
            advice.unwrap_or("; SHOW TABLES lists them".into())
        )
        .at(span)
    }

    /// The files of a table, or of a view of files.
    pub(crate) fn source(&self, named: &Named) -> Result<Option<Source>> {
        Ok(match named {
            Named::Path(source) | Named::Temporary(_, TemporaryView::Files(source)) => Some(source.clone()),
            Named::Lasting(name, Entry::Table(table)) => Some(self.catalog().source(name, table)?),
            _ => None,
        })
    }

    pub(crate) fn table_relation(
        &self,
        analyzer: &Analyzer,
        parts: &[Ident],
        options: Options,
    ) -> Result<Relation> {
        let named = match self.require(analyzer, parts)? {
            named if options.is_empty() => named,
            Named::Path(source) => Named::Path(Source::new(source.format, &source.path, options)?),
            _ => refuse!("WITH options after a table or a view; give them where it is created"),
        };
        let qualifier = match &named {
            Named::Path(source) if parts.len() == 1 => Vec::from_iter(
                source.path.rsplit('/').next().and_then(|name| name.split('.').next()).map(String::from),
            ),
            Named::Lasting(name, _) => vec![CATALOG.into(), name.database.clone(), name.table.clone()],
            _ => parts.iter().map(|part| part.value.clone()).collect(),
        };
        let cached = named.cache_key().and_then(|key| Some((self.0.caches.borrow().get(&key)?.clone(), key)));
        let relation = match cached {
            Some((Some(rows), _)) => rows.renewed()?,
            Some((None, key)) => {
                let rows = self.logged(&format!("CACHE TABLE {}", qualifier.join(".")), || {
                    self.stored(self.uncached(analyzer, named)?)
                })?;
                self.0.caches.borrow_mut().insert(key, Some(rows.clone()));
                rows
            }
            None => self.uncached(analyzer, named)?,
        };
        self.0.columns_seen.borrow_mut().extend(relation.columns.iter().map(|column| column.name.clone()));
        Ok(relation.qualified(&qualifier))
    }

    pub(crate) fn uncached(&self, analyzer: &Analyzer, named: Named) -> Result<Relation> {
        if let Some(source) = self.source(&named)? {
            return Relation::scan(source.format.name(), Arc::new(self.open_files(analyzer.binder, source)?));
        }
        let (name, View { query, columns, database, time_zone, working_directory }, is_temporary) =
            match named {
                Named::Temporary(_, TemporaryView::Rows(rows)) => return rows.renewed(),
                Named::Temporary(name, TemporaryView::Query(view)) => (name, view, true),
                Named::Lasting(name, Entry::View(view)) => (name.table, view, false),
                _ => bail!(
                    "FAILED_READ_FILE",
                    "the catalog has a database's entry where a table's should be; delete its folder"
                ),
            };
        let mut inner = analyzer.for_view();
        (inner.database, inner.sees_temporary_views) = (database, is_temporary);
        inner.working_directory = working_directory;
        (inner.binder.zone, inner.time_zone) = (Zone::parse(&time_zone)?, time_zone);
        if inner.view_depth > MAX_VIEW_DEPTH {
            bail!(
                "RECURSIVE_VIEW",
                "the view `{name}` uses itself, or views that nest over {MAX_VIEW_DEPTH} deep"
            );
        }
        let resolved = syntax::parse_query(&query)
            .and_then(|query| inner.query(&query)?.renamed(&columns))
            .and_then(|rows| match inner.time_zone == analyzer.time_zone {
                true => Ok(rows),
                false => Ok(Relation { plan: tell_kernels_apart(rows.plan, &inner.time_zone)?, ..rows }),
            });
        resolved.map_err(|error| match error.class() {
            "RECURSIVE_VIEW" | "CANCELLED" => error.without_place(),
            class => Error::new(class, format!("in the view `{name}`, {}", error.message())),
        })
    }

    /// Computes a relation's rows into blocks. Any that are lost are computed again.
    pub(crate) fn stored(&self, relation: Relation) -> Result<Relation> {
        let relation = relation.renewed()?;
        let stored = self.run(|execution| execution.store(&execution.prepare(&relation.plan)?))?;
        let input = crate::execution::Input {
            name: "Cache",
            ..stored.by_map(self.sizing().scan_tasks(stored.bytes()))
        };
        Relation::scan("cache", Arc::new(InputTable(input)))?
            .renamed(&Vec::from_iter(relation.columns.into_iter().map(|column| column.name)))
    }

    /// After a change to any table or view, caches are filled again when they are next used.
    pub(crate) fn invalidate_caches(&self) {
        self.0.caches.borrow_mut().values_mut().for_each(|rows| *rows = None);
    }
}
