//! `SHOW` and `DESCRIBE`, with Spark's columns.

use std::collections::BTreeSet;

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::Ident;

use super::{rows, texts};
use crate::analysis::{GENERATORS, Relation};
use crate::catalog::{Entry, View};
use crate::error::{Result, bail};
use crate::expressions::functions;
use crate::names::Named;
use crate::session::SparkSession;
use crate::types::{self, STRING};

/// `*` stands for any text, and `|` separates choices.
fn is_match(pattern: &Option<String>, name: &str) -> bool {
    let Some(pattern) = pattern else { return true };
    let choices = pattern
        .split('|')
        .map(|choice| Vec::from_iter(choice.trim().split('*').map(regex::escape)).join(".*"));
    regex::Regex::new(&format!("(?i)^({})$", Vec::from_iter(choices).join("|")))
        .is_ok_and(|pattern| pattern.is_match(name))
}

pub fn matching(names: Vec<String>, pattern: Option<String>) -> Vec<String> {
    names.into_iter().filter(|name| is_match(&pattern, name)).collect()
}

pub fn column_rows(relation: &Relation) -> Vec<Vec<Option<String>>> {
    relation
        .visible()
        .map(|column| vec![Some(column.name.clone()), Some(types::name(&column.data_type)), None])
        .collect()
}

pub fn description(all: Vec<Vec<Option<String>>>) -> Result<Relation> {
    rows(&[("col_name", STRING), ("data_type", STRING), ("comment", STRING)], all)
}

pub fn quoted_name(name: &str) -> String {
    if name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') {
        name.into()
    } else {
        format!("`{}`", name.replace('`', "``"))
    }
}

fn quoted_text(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}

impl SparkSession {
    pub(crate) fn all_function_names(&self) -> Vec<String> {
        let names = functions::all_names().chain(GENERATORS).map(String::from).chain(self.function_names());
        BTreeSet::from_iter(names).into_iter().collect()
    }

    pub(super) fn show_tables(
        &self,
        database: Option<Ident>,
        only_views: bool,
        pattern: Option<String>,
    ) -> Result<Relation> {
        let database =
            database.map_or_else(|| self.0.database.borrow().clone(), |name| name.value.to_lowercase());
        self.catalog().require_database(&database)?;
        let lasting = self
            .catalog()
            .tables(&database)?
            .into_iter()
            .filter(|(_, entry)| !only_views || matches!(entry, Entry::View(_)));
        let temporary = self.local_view_names().into_iter().map(|name| (String::new(), name, true));
        let all = lasting
            .map(|(name, _)| (database.clone(), name, false))
            .chain(temporary)
            .filter(|(_, name, _)| is_match(&pattern, name));
        let columns = [
            ("namespace", STRING),
            (if only_views { "viewName" } else { "tableName" }, STRING),
            ("isTemporary", DataType::Boolean),
        ];
        rows(
            &columns,
            all.map(|(database, name, is_temporary)| {
                vec![Some(database), Some(name), Some(is_temporary.to_string())]
            })
            .collect(),
        )
    }

    pub(super) fn show_partitions(&self, name: &[Ident]) -> Result<Relation> {
        let analyzer = self.analyzer();
        let source = self.source(&self.require(&analyzer, name)?)?;
        let table = source.map(|source| self.open_files(analyzer.binder, source)).transpose()?;
        let Some(table) = table.filter(|table| !table.partition_columns().is_empty()) else {
            bail!("INVALID_PARTITION_OPERATION", "`{}` is not partitioned", name[name.len() - 1].value);
        };
        let folders = table.folders(&[])?.into_iter().map(|folder| folder.trim_end_matches('/').to_owned());
        texts("partition", BTreeSet::from_iter(folders))
    }

    pub(super) fn describe(&self, name: &[Ident], is_extended: bool) -> Result<Relation> {
        let (analyzer, row) =
            (self.analyzer(), |cells: [&str; 3]| Vec::from_iter(cells.map(|cell| Some(cell.to_owned()))));
        let named = self.require(&analyzer, name)?;
        let mut all = column_rows(&self.uncached(&analyzer, named.clone())?);
        if let Named::Lasting(_, Entry::Table(table)) = &named
            && !table.partition_by.is_empty()
        {
            let keys = all[all.len() - table.partition_by.len()..].to_vec();
            all.extend(
                [row(["# Partition Information", "", ""]), row(["# col_name", "data_type", "comment"])]
                    .into_iter()
                    .chain(keys),
            );
        }
        if let (Named::Lasting(name, entry), true) = (&named, is_extended) {
            let mut details = vec![
                ("", ""),
                ("# Detailed Table Information", ""),
                ("Database", &name.database),
                ("Table", &name.table),
            ];
            let path = self.source(&named)?.map(|source| source.path).unwrap_or_default();
            match entry {
                Entry::Table(table) => details.extend([
                    ("Type", if table.location.is_some() { "EXTERNAL" } else { "MANAGED" }),
                    ("Provider", &table.format),
                    ("Location", &path),
                ]),
                Entry::View(View { query, .. }) => details.extend([("Type", "VIEW"), ("View Text", query)]),
                _ => {}
            }
            all.extend(details.into_iter().map(|(key, value)| row([key, value, ""])));
        }
        description(all)
    }

    pub(super) fn show_create_table(&self, parts: &[Ident]) -> Result<Relation> {
        let listed = |items: Vec<String>| format!("(\n  {})", items.join(",\n  "));
        let text = match self.require(&self.analyzer(), parts)? {
            Named::Lasting(name, Entry::View(View { query, columns, .. })) if columns.is_empty() => {
                format!("CREATE VIEW {name}\nAS {query}")
            }
            Named::Lasting(name, Entry::View(View { query, columns, .. })) => {
                format!(
                    "CREATE VIEW {name} {}\nAS {query}",
                    listed(columns.iter().map(|it| quoted_name(it)).collect())
                )
            }
            Named::Lasting(name, Entry::Table(table)) => {
                let column = |(name, spelled): &(String, String)| {
                    format!(
                        "{} {}",
                        quoted_name(name),
                        if spelled.contains('`') { spelled.clone() } else { spelled.to_uppercase() }
                    )
                };
                let mut lines = vec![
                    format!("CREATE TABLE {name} {}", listed(table.columns.iter().map(column).collect())),
                    format!("USING {}", table.format),
                ];
                let options = Vec::from_iter(
                    table
                        .options
                        .iter()
                        .map(|(key, value)| format!("{} = {}", quoted_text(key), quoted_text(value))),
                );
                lines.extend((!options.is_empty()).then(|| format!("OPTIONS {}", listed(options))));
                let keys = Vec::from_iter(table.partition_by.iter().map(|key| quoted_name(key))).join(", ");
                lines.extend((!keys.is_empty()).then(|| format!("PARTITIONED BY ({keys})")));
                lines.extend(table.location.map(|path| format!("LOCATION {}", quoted_text(&path))));
                lines.join("\n")
            }
            _ => bail!(
                "EXPECT_PERMANENT_TABLE_OR_VIEW",
                "SHOW CREATE TABLE takes a table, or a view that is not temporary"
            ),
        };
        texts("createtab_stmt", [text])
    }
}
