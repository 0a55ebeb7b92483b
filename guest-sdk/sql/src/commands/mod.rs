//! Runs the statements that are not queries.

mod definitions;
mod explain;
mod insert;
mod show;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringViewArray};
use datafusion::arrow::datatypes::DataType;

pub use self::definitions::{source_of, with_keys_last};
pub use self::explain::plan_text;
pub use self::insert::{Placement, has_same_fields};
pub use self::show::{matching, quoted_name};
use crate::analysis::{Analyzer, Relation};
use crate::error::{Result, refuse};
use crate::execution::{Input, frames};
use crate::expressions::{CastMode, Zone, cast_array};
use crate::session::SparkSession;
use crate::settings::Settings;
use crate::syntax::{IfExists, Name, Statement};
use crate::tables::{InputTable, schema_of};
use crate::types::STRING;

/// A result that the driver has made, of texts that are cast to the columns' types.
pub fn rows(columns: &[(&str, DataType)], rows: Vec<Vec<Option<String>>>) -> Result<Relation> {
    let schema = schema_of(columns.iter().map(|(name, data_type)| (*name, data_type)));
    let column = |(index, (_, data_type)): (usize, &(&str, DataType))| {
        let texts: ArrayRef =
            Arc::new(StringViewArray::from_iter(rows.iter().map(|row| row[index].as_deref())));
        cast_array(&texts, data_type, CastMode::Ansi, Zone::UTC)
    };
    let batch =
        frames::batch(&schema, columns.iter().enumerate().map(column).collect::<Result<_>>()?, rows.len())?;
    Relation::scan("result", Arc::new(InputTable(Input::of_batches(schema, vec![batch]))))
}

fn texts(column: &str, values: impl IntoIterator<Item = String>) -> Result<Relation> {
    rows(&[(column, STRING)], values.into_iter().map(|value| vec![Some(value)]).collect())
}

impl SparkSession {
    /// A statement that has no result gives a relation with no columns.
    pub(crate) fn execute(&self, analyzer: &Analyzer, statement: Statement) -> Result<Relation> {
        match statement {
            Statement::Query(query) => return analyzer.query(&query),
            Statement::Explain { analyzes, statement } => {
                return self.explain(analyzer, *statement, analyzes);
            }
            Statement::ShowTables { database, only_views, pattern } => {
                return self.show_tables(database, only_views, pattern);
            }
            Statement::ShowDatabases(pattern) => {
                return texts("namespace", show::matching(self.catalog().databases()?, pattern));
            }
            Statement::ShowFunctions(pattern) => {
                return texts("function", show::matching(self.all_function_names(), pattern));
            }
            Statement::ShowColumns(name) => {
                return texts(
                    "col_name",
                    analyzer.table(&name)?.columns.into_iter().map(|column| column.name),
                );
            }
            Statement::ShowPartitions(name) => return self.show_partitions(&name),
            Statement::ShowCreateTable(name) => return self.show_create_table(&name),
            Statement::Describe { name, is_extended } => return self.describe(&name, is_extended),
            Statement::DescribeQuery(query) => {
                return show::description(show::column_rows(&analyzer.query(&query)?));
            }
            Statement::Set { key, value } => return self.set(key, value),
            Statement::SetTimeZone(zone) => self.change_settings(self.settings().with_time_zone(&zone)?),
            Statement::Reset(key) => self.reset(key)?,
            Statement::CreateView { name, is_temporary, if_exists, columns, query } => {
                self.create_view(&name, is_temporary, if_exists, columns, query)?
            }
            Statement::CreateTable { name, is_temporary: true, if_exists, clauses, .. } => {
                self.create_view_of_files(&name, if_exists, clauses)?
            }
            Statement::CreateTable { name, if_exists, clauses, query, .. } => {
                self.create_table(analyzer, &name, if_exists, clauses, query.as_deref())?
            }
            Statement::CreateDatabase { name, if_exists } => {
                self.create_database(&name.value.to_lowercase(), if_exists)?
            }
            Statement::Drop { name, is_view, may_be_missing } => {
                self.drop_table(&name, is_view, may_be_missing)?
            }
            Statement::DropDatabase { name, may_be_missing, cascades } => {
                self.drop_database(&name.value.to_lowercase(), may_be_missing, cascades)?
            }
            Statement::Use(name) => {
                self.catalog().require_database(&name.value.to_lowercase())?;
                self.0.database.replace(name.value.to_lowercase());
            }
            write @ (Statement::Insert(_) | Statement::InsertDirectory { .. } | Statement::Truncate(_)) => {
                let (target, rows) = self.plan_write(analyzer, write)?;
                self.write(&target, rows)?
            }
            Statement::Cache { name, is_lazy, query } => self.cache(&name, is_lazy, query)?,
            Statement::Uncache { name: None, .. } => self.0.caches.borrow_mut().clear(),
            Statement::Uncache { name: Some(name), may_be_missing } => {
                let named = self.find_or_require(analyzer, &name, may_be_missing)?;
                named.and_then(|named| self.0.caches.borrow_mut().remove(&named.cache_key()?));
            }
            Statement::Refresh(name) => self.require(analyzer, &name).map(|_| self.invalidate_caches())?,
        }
        rows(&[], Vec::new())
    }

    fn cache(&self, name: &Name, is_lazy: bool, query: Option<String>) -> Result<()> {
        query.map_or(Ok(()), |query| self.create_view(name, true, IfExists::Fail, Vec::new(), query))?;
        let analyzer = self.analyzer();
        let Some(key) = self.require(&analyzer, name)?.cache_key() else {
            refuse!("caching a path; make a view of it, and cache that")
        };
        self.0.caches.borrow_mut().entry(key.clone()).or_default();
        if is_lazy {
            Ok(())
        } else {
            analyzer.table(name).map(drop).inspect_err(|_| drop(self.0.caches.borrow_mut().remove(&key)))
        }
    }

    pub(crate) fn change_settings(&self, settings: Settings) {
        let is_same_zone = self.settings().zone_name() == settings.zone_name();
        self.0.settings.replace(Arc::new(settings));
        if !is_same_zone {
            self.invalidate_caches();
        }
    }

    fn set(&self, key: Option<String>, value: Option<String>) -> Result<Relation> {
        if let Some((key, value)) = key.as_ref().zip(value.as_ref()) {
            self.change_settings(self.settings().with(key, Some(value))?);
        }
        let settings = self.settings();
        let row = |key: &String| vec![Some(key.clone()), self.setting(key).or(Some("<undefined>".into()))];
        rows(
            &[("key", STRING), ("value", STRING)],
            key.as_ref().map_or_else(|| settings.given().keys().map(row).collect(), |key| vec![row(key)]),
        )
    }

    /// Settings such as S3's keys hold secrets, and results are logged.
    pub(crate) fn setting(&self, key: &str) -> Option<String> {
        let is_secret = ["secret", "password", "token", "access.key"]
            .iter()
            .any(|word| key.to_lowercase().contains(word));
        let settings = self.settings();
        let value = settings.get(key).or(self.spark_context().conf(key))?;
        Some(if is_secret { "*********(redacted)" } else { value }.into())
    }

    /// Goes back to the values that the session began with.
    pub(crate) fn reset(&self, key: Option<String>) -> Result<()> {
        let first = Settings::of_job(self.spark_context())?;
        self.change_settings(match key {
            Some(key) => self.settings().with(&key, first.given().get(&key).map(String::as_str))?,
            None => first,
        });
        Ok(())
    }
}
