//! [`DataFrameWriter`]: saves a DataFrame as files or as a table.

use crate::commands::{Placement, source_of, with_keys_last};
use crate::error::{Result, bail};
use crate::syntax::{self, IfExists, TableClauses};
use crate::tables::SaveMode;
use crate::{DataFrame, analysis};

/// The options for saving a [`DataFrame`], as in Spark. The format is Parquet unless it is named.
#[must_use = "it needs save, save_as_table or insert_into"]
pub struct DataFrameWriter {
    rows: DataFrame,
    clauses: TableClauses,
    mode: String,
}

impl DataFrameWriter {
    pub(crate) fn new(rows: DataFrame) -> Self {
        Self { rows, clauses: TableClauses::default(), mode: "error".into() }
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

    /// `error`, which is the default, `append` or `overwrite`. An overwrite follows `partitionOverwriteMode`.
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
            "error" | "errorifexists" => SaveMode::ErrorIfExists,
            "append" => SaveMode::Append,
            "overwrite" => SaveMode::OverwriteTable,
            other => {
                bail!("INVALID_SAVE_MODE", "the mode is error, append or overwrite, and cannot be `{other}`")
            }
        })
    }

    /// Writes files into a folder.
    pub fn save(self, path: &str) -> Result<()> {
        let (DataFrame { session, relation, text }, keys) = (&self.rows, &self.clauses.partition_by);
        let (source, mut mode) = (source_of(&self.clauses, path)?, self.save_mode()?);
        if mode == SaveMode::OverwriteTable && !keys.is_empty() && session.overwrites_dynamically(&source)? {
            mode = SaveMode::OverwritePartitions;
        }
        let rows = relation.clone().project(with_keys_last(relation.values(), keys, |value| &value.name)?)?;
        session.logged(text, || session.write(&session.target(source, keys.len(), mode), rows))
    }

    /// Creates a table of the rows. If it exists and the mode allows that, the rows go into its columns of the same names,
    /// and it keeps its format and its partition columns.
    pub fn save_as_table(self, name: &str) -> Result<()> {
        let (mode, DataFrame { session, relation, text }) = (self.save_mode()?, self.rows);
        let (name, analyzer) = (
            analysis::parts(&syntax::parse(name, |parser| Ok(parser.parse_object_name(false)?))?),
            session.analyzer(),
        );
        session.logged(&text, || {
            if mode == SaveMode::ErrorIfExists || session.find(&analyzer, &name)?.is_none() {
                return session.create_table_of(&name, IfExists::Fail, self.clauses, Some(relation));
            }
            let placement =
                Placement { overwrites: mode != SaveMode::Append, by_name: true, ..Placement::default() };
            let (target, rows) = session.plan_insert(&analyzer, &name, relation, &placement)?;
            session.write(&target, rows)
        })
    }
}
