//! Whether the columns of a write fit those of a table.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

/// Other engines match the columns of this format by position.
pub const CSV: &str = "CSV";

/// What a table's files hold, or what a write's will.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    /// Such as `Parquet`. It is empty if that is not known.
    pub format: String,
    pub partition_by: Vec<String>,
    /// The columns within the files, each before the fields that are nested in it. `None` if they are not known.
    pub columns: Option<Vec<Column>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// The names that lead to it, from the outermost.
    pub path: Vec<String>,
    /// The type in SQL's words, if that is known.
    pub data_type: Option<String>,
    pub is_nullable: bool,
}

impl Column {
    fn name(&self) -> String {
        format!("{:?}", self.path.join("."))
    }
}

impl Schema {
    /// Refuses to add files of this schema to the table at `path`. They may have more columns, if those can be null.
    pub fn check_fits(&self, table: &Self, path: &str) -> Result<(), String> {
        self.find_difference(table).map_or(Ok(()), |difference| {
            Err(format!(
                "the rows do not fit the table {path}: {difference}. To replace the whole table, save with \
                 overwrite_table"
            ))
        })
    }

    fn find_difference(&self, table: &Self) -> Option<String> {
        if !table.format.is_empty() && table.format != self.format {
            return Some(format!("its files are {}, and these would be {}", table.format, self.format));
        }
        let (ours, theirs) = (&self.partition_by, &table.partition_by);
        if ours != theirs {
            let describe = |keys: &[String]| match keys.is_empty() {
                true => "not partitioned".into(),
                false => format!("partitioned by {keys:?}"),
            };
            return Some(format!(
                "it is {}, and the rows are {}; give partition_by the table's columns",
                describe(theirs),
                describe(ours)
            ));
        }
        let (ours, theirs) = (self.columns.as_ref()?, table.columns.as_ref()?);
        find_column_difference(ours, theirs).or_else(|| {
            let (own, stored) = ours
                .iter()
                .zip(theirs)
                .find(|(own, stored)| self.format == CSV && own.path != stored.path)?;
            Some(format!(
                "it has the column {} where the rows have {}; reorder the fields",
                stored.name(),
                own.name()
            ))
        })
    }
}

fn find_column_difference(ours: &[Column], theirs: &[Column]) -> Option<String> {
    let by_path: HashMap<_, _> = ours.iter().map(|column| (&column.path, column)).collect();
    for column in theirs {
        let Some(own) = by_path.get(&column.path) else {
            return Some(format!("it has the column {}, which the rows lack; add that field", column.name()));
        };
        if let (Some(own), Some(stored)) = (&own.data_type, &column.data_type)
            && own != stored
        {
            return Some(format!(
                "its column {} is {stored}, and the rows have {own}; convert it",
                column.name()
            ));
        }
    }
    // Within a new column, nothing needs to be nullable.
    let known: HashSet<_> = theirs.iter().map(|column| &column.path[..]).chain([&[][..]]).collect();
    let is_new =
        |path: &[String]| !known.contains(path) && path.split_last().is_some_and(|it| known.contains(it.1));
    let required = ours.iter().find(|column| !column.is_nullable && is_new(&column.path))?;
    Some(format!("it has no column {}; to add one, make the field an Option", required.name()))
}
