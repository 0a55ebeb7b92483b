//! [`DataFrameWriter`]: saves a DataFrame as files or as a table.

use nmhost_sdk::engine;

use crate::DataFrame;
use crate::commands::{Placement, source_of, with_keys_last};
use crate::error::{Result, bail, error};
use crate::syntax::{self, IfExists, TableClauses};
use crate::tables::{SaveMode, Target, Tasks};

/// The options for saving a [`DataFrame`], as in Spark. The format is Parquet unless it is named.
#[must_use = "it needs save, save_as_table or insert_into"]
pub struct DataFrameWriter {
    rows: DataFrame,
    clauses: TableClauses,
    mode: String,
    pub(crate) tasks: Option<Tasks>,
}

impl DataFrameWriter {
    pub(crate) fn new(rows: DataFrame) -> Self {
        Self { rows, clauses: TableClauses::default(), mode: "error".into(), tasks: None }
    }

    /// `parquet`, `csv`, `json` or `text`.
    pub fn format(mut self, name: &str) -> Self {
        self.clauses.format = Some(name.into());
        self
    }

    /// One of the format's options, as in `OPTIONS (...)`.
    pub fn option(mut self, key: &str, value: impl ToString) -> Self {
        self.clauses.options.insert(key.to_lowercase(), value.to_string());
        self
    }

    /// `error`, which is the default, `ignore`, `append` or `overwrite`. An overwrite follows `partitionOverwriteMode`.
    pub fn mode(self, name: &str) -> Self {
        Self { mode: name.to_lowercase(), ..self }
    }

    /// Puts each row in a folder for its values of these columns.
    pub fn partition_by(mut self, columns: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.clauses.partition_by = columns.into_iter().map(|column| column.as_ref().into()).collect();
        self
    }

    fn save_mode(&self) -> Result<SaveMode> {
        Ok(match &*self.mode {
            "error" | "errorifexists" | "ignore" => SaveMode::ErrorIfExists,
            "append" => SaveMode::Append,
            "overwrite" => SaveMode::OverwriteTable,
            other => {
                bail!(
                    "INVALID_SAVE_MODE",
                    "the mode is error, ignore, append or overwrite, and cannot be `{other}`"
                )
            }
        })
    }

    /// Writes files into a folder.
    pub fn save(self, path: &str) -> Result<()> {
        let (DataFrame { session, relation, text }, keys) = (&self.rows, &self.clauses.partition_by);
        let (source, mut mode) = (source_of(&self.clauses, path)?, self.save_mode()?);
        if mode == SaveMode::ErrorIfExists
            && engine::list_literal(&source.path, &[]).is_ok()
            && !engine::runs_again()
        {
            let exists = error!(
                "PATH_ALREADY_EXISTS",
                "{} exists already; give the mode overwrite or append", source.path
            );
            return if self.mode == "ignore" { Ok(()) } else { Err(exists) };
        } else if mode == SaveMode::OverwriteTable
            && !keys.is_empty()
            && session.overwrites_dynamically(&source)?
        {
            mode = SaveMode::OverwritePartitions;
        }
        let rows = relation.clone().project(with_keys_last(relation.values(), keys, |value| &value.name)?)?;
        let target = Target { tasks: self.tasks, ..session.target(source, keys.len(), mode) };
        session.logged(text, || session.write(&target, rows))
    }

    /// Creates a table of the rows, or with `overwrite` replaces it. With `append`, they go into the columns of the same
    /// names of a table that exists.
    pub fn save_as_table(self, name: &str) -> Result<()> {
        let (mode, DataFrame { session, relation, text }) = (self.save_mode()?, self.rows.clone());
        let name = syntax::parse_name(name)?;
        let if_exists = match mode {
            SaveMode::Append if session.find(&session.analyzer(), &name)?.is_some() => {
                return self.insert(&name, true);
            }
            SaveMode::OverwriteTable => IfExists::Replace,
            _ if self.mode == "ignore" => IfExists::Skip,
            _ => IfExists::Fail,
        };
        session.logged(&text, || {
            session.create_table_of(&name, if_exists, self.clauses, Some(relation), self.tasks)
        })
    }

    /// As `INSERT INTO`, or with the mode `overwrite` as `INSERT OVERWRITE`. Columns are matched by position.
    pub fn insert_into(self, name: &str) -> Result<()> {
        self.insert(&syntax::parse_name(name)?, false)
    }

    fn insert(self, name: &syntax::Name, by_name: bool) -> Result<()> {
        let (overwrites, DataFrame { session, relation, text }) =
            (self.save_mode()? == SaveMode::OverwriteTable, self.rows);
        session.logged(&text, || {
            let placement = Placement { overwrites, by_name, ..Placement::default() };
            let (target, rows) = session.plan_insert(&session.analyzer(), name, relation, &placement)?;
            let (keys, given) = (target.source.partition_by.iter().flatten(), &self.clauses.partition_by);
            let has_other_keys = !given.is_empty()
                && keys.map(|key| key.to_lowercase()).ne(given.iter().map(|key| key.to_lowercase()));
            let has_other_format = by_name
                && self
                    .clauses
                    .format
                    .is_some_and(|it| !it.eq_ignore_ascii_case(target.source.format.name()));
            if has_other_keys || has_other_format || !self.clauses.options.is_empty() {
                bail!(
                    "INVALID_OPTIONS",
                    "the table has its own format, partition columns and options; leave these out"
                );
            }
            session.write(&Target { tasks: self.tasks, ..target }, rows)
        })
    }
}
