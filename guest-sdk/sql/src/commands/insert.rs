//! `INSERT` and `TRUNCATE`: which value goes in which column, and what is replaced.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator, ident};
use datafusion::sql::sqlparser::ast::Ident;

use super::definitions::source_of;
use crate::analysis::{Analyzer, Relation};
use crate::error::{Result, bail, error, refuse, suggestion};
use crate::expressions::{Binder, CastMode, Typed, can_store};
use crate::names::Named;
use crate::session::SparkSession;
use crate::settings::is_dynamic;
use crate::syntax::{Columns, Insert, Statement};
use crate::tables::{FileTable, SaveMode, Source, Target, is_glob};
use crate::types::{self, same_name};

impl SparkSession {
    pub(crate) fn target(&self, source: Source, partition_columns: usize, mode: SaveMode) -> Target {
        Target {
            source,
            partition_columns,
            mode,
            emptied: Vec::new(),
            tasks: None,
            parquet_codec: self.settings().parquet_codec.clone(),
        }
    }

    pub(crate) fn write(&self, target: &Target, rows: Relation) -> Result<()> {
        let written = self.run(|execution| target.write(execution, &self.analyzer().binder, rows));
        self.invalidate_caches();
        written
    }

    /// Whether an overwrite replaces only the partitions that get rows.
    pub(crate) fn overwrites_dynamically(&self, source: &Source) -> Result<bool> {
        source.option("partitionoverwritemode").map_or(Ok(self.settings().overwrites_dynamically), is_dynamic)
    }

    pub(super) fn plan_write(&self, analyzer: &Analyzer, statement: Statement) -> Result<(Target, Relation)> {
        match statement {
            Statement::Insert(insert) => self.plan_insert(
                analyzer,
                &insert.table,
                analyzer.query(&insert.query)?,
                &Placement::of(&insert),
            ),
            Statement::InsertDirectory { clauses, query } => {
                let path = clauses.options.get("path").filter(|_| clauses.format.is_some());
                let path = path.ok_or_else(|| {
                    error!(
                        "PARSE_SYNTAX_ERROR",
                        "write INSERT OVERWRITE DIRECTORY 'path' USING parquet, or csv, json or text"
                    )
                })?;
                Ok((
                    self.target(source_of(&clauses, path)?, 0, SaveMode::OverwriteTable),
                    analyzer.query(&query)?,
                ))
            }
            Statement::Truncate(name) => {
                if !matches!(self.require(analyzer, &name)?, Named::Lasting(_, crate::catalog::Entry::Table(table)) if table.location.is_none())
                {
                    bail!("UNSUPPORTED_TRUNCATE", "only a table without a LOCATION can be truncated");
                }
                let (source, table) = self.writable(analyzer, &name)?;
                let nulls =
                    table.columns.iter().map(|(name, data_type)| Ok(Typed::null(data_type)?.named(name)));
                let none = Relation::one_row()?
                    .project(nulls.collect::<Result<_>>()?)?
                    .then(|plan| plan.limit(0, Some(0)))?;
                Ok((self.target(source, table.partition_columns().len(), SaveMode::OverwriteTable), none))
            }
            _ => refuse!("EXPLAIN of this statement; it takes a query or an INSERT"),
        }
    }

    fn writable(&self, analyzer: &Analyzer, name: &[Ident]) -> Result<(Source, FileTable)> {
        let named = self.require(analyzer, name)?;
        let Some(source) = self.source(&named)? else {
            bail!(
                "EXPECT_TABLE_NOT_VIEW",
                "`{}` is a view of a query, and has no files to write",
                name[name.len() - 1].value
            )
        };
        if source.format == crate::tables::Format::DetectedCsv || (!source.is_table && is_glob(&source.path))
        {
            refuse!("writing to a glob or a quoted path; use INSERT OVERWRITE DIRECTORY, or CREATE TABLE");
        }
        Ok((source.clone(), self.open_files(analyzer.binder, source)?))
    }

    pub(crate) fn plan_insert(
        &self,
        analyzer: &Analyzer,
        name: &[Ident],
        rows: Relation,
        placement: &Placement,
    ) -> Result<(Target, Relation)> {
        let ((source, table), binder) = (self.writable(analyzer, name)?, &analyzer.binder);
        let mut values = vec![None; table.columns.len()];
        // The conditions that the partitions named in the statement meet.
        let mut named = Vec::<Expr>::new();
        for (key, value) in placement.partition {
            let place = place_of(&table.columns, key)?;
            if place < table.stored {
                bail!("NON_PARTITION_COLUMN", "`{}` is not a partition column of the table", key.value);
            } else if let Some(value) = value {
                let (name, data_type) = &table.columns[place];
                let value =
                    binder.cast(analyzer.resolve(value, &[], "PARTITION")?, data_type, CastMode::Ansi)?;
                let value = Typed::literal(
                    value.constant()?.ok_or_else(|| value.mismatch("PARTITION", "a constant"))?,
                );
                let operator = if value.constant()?.is_some_and(|it| it.is_null()) {
                    Operator::IsNotDistinctFrom
                } else {
                    Operator::Eq
                };
                named.push(datafusion::logical_expr::binary_expr(ident(name), operator, value.expr.clone()));
                values[place] = Some(value);
            }
        }
        let given = rows.values();
        let places = match placement.columns {
            _ if placement.by_name => given
                .iter()
                .map(|value| place_of(&table.columns, &Ident::new(&value.name)))
                .collect::<Result<_>>()?,
            [] => Vec::from_iter((0..values.len()).filter(|place| values[*place].is_none())),
            names => names.iter().map(|name| place_of(&table.columns, name)).collect::<Result<_>>()?,
        };
        if places.len() != given.len() {
            let names = Vec::from_iter(places.iter().map(|place| &*table.columns[*place].0)).join(", ");
            bail!(
                "INSERT_COLUMN_ARITY_MISMATCH",
                "the rows have {} columns, and the table takes {}: {names}",
                given.len(),
                places.len()
            );
        }
        for (place, value) in places.into_iter().zip(given) {
            if values[place]
                .replace(stored_as(binder, value, &table.columns[place], placement.by_name)?)
                .is_some()
            {
                bail!("COLUMN_ALREADY_EXISTS", "the column `{}` is given two values", table.columns[place].0);
            }
        }
        let values = values.into_iter().zip(&table.columns).map(|(value, (name, data_type))| {
            Ok(value.map_or_else(|| Typed::null(data_type), Ok)?.named(name))
        });

        let keys = table.partition_columns();
        let mut target = self.target(source, keys.len(), SaveMode::OverwritePartitions);
        match placement.overwrites {
            false => target.mode = SaveMode::Append,
            // As in Spark, the mode matters only if some partition column has no constant.
            true if named.len() < keys.len() && self.overwrites_dynamically(&target.source)? => {}
            true if named.is_empty() => target.mode = SaveMode::OverwriteTable,
            true => target.emptied = table.folders(&named)?.into_iter().collect(),
        }
        Ok((target, rows.project(values.collect::<Result<_>>()?)?))
    }
}

/// The clauses of an `INSERT` that say where its values go.
#[derive(Default)]
pub struct Placement<'i> {
    pub overwrites: bool,
    pub partition: &'i [(Ident, Option<datafusion::sql::sqlparser::ast::Expr>)],
    pub columns: &'i [Ident],
    pub by_name: bool,
}

impl<'i> Placement<'i> {
    fn of(insert: &'i Insert) -> Self {
        Self {
            overwrites: insert.overwrites,
            partition: &insert.partition,
            columns: &insert.columns,
            by_name: insert.by_name,
        }
    }
}

fn place_of(columns: &Columns, name: &Ident) -> Result<usize> {
    columns.iter().position(|(own, _)| same_name(own, &name.value)).ok_or_else(|| {
        let near = suggestion(&name.value, columns.iter().map(|(own, _)| &**own)).unwrap_or_default();
        error!("UNRESOLVED_COLUMN", "the table has no column `{}`{near}", name.value).at(name.span)
    })
}

fn stored_as(binder: &Binder, value: Typed, (name, to): &(String, DataType), by_name: bool) -> Result<Typed> {
    let (from_name, to_name) = (types::upper(&value.data_type), types::upper(to));
    if !can_store(&value.data_type, to) {
        bail!(
            "INCOMPATIBLE_DATA_FOR_TABLE",
            "the column `{name}` is {to_name}, and cannot safely take {from_name}; cast the value"
        );
    } else if by_name && !has_same_fields(&value.data_type, to) {
        refuse!("BY NAME from {from_name} into {to_name}; give the struct's fields in the table's order");
    }
    binder.cast(value, to, CastMode::Ansi)
}

pub fn has_same_fields(one: &DataType, other: &DataType) -> bool {
    match (one, other) {
        (DataType::List(one), DataType::List(other)) | (DataType::Map(one, _), DataType::Map(other, _)) => {
            has_same_fields(one.data_type(), other.data_type())
        }
        (DataType::Struct(one), DataType::Struct(other)) => one.iter().zip(other).all(|(one, other)| {
            same_name(one.name(), other.name()) && has_same_fields(one.data_type(), other.data_type())
        }),
        _ => true,
    }
}
