//! What a client asks for that changes something: statements, views, writes and checkpoints.

use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::sql::sqlparser::ast::Ident;

use super::expressions::python_code;
use super::proto::command::CommandType;
use super::proto::execute_plan_response::{ResponseType, SqlCommandResult};
use super::proto::expression::ExprType;
use super::proto::relation::RelType;
use super::proto::write_operation::save_table::TableSaveMethod;
use super::proto::write_operation::{SaveMode, SaveType};
use super::proto::write_operation_v2::Mode;
use super::relations::Planner;
use super::relations::partitions::MAX_PARTITIONS;
use super::{Connection, batches, given, proto, variant_name};
use crate::error::{Result, error, refuse};
use crate::names::{GLOBAL_VIEWS, TemporaryView};
use crate::syntax::{self, IfExists, Statement};
use crate::tables::Tasks;
use crate::{DataFrame, DataFrameWriter};

/// The partitions that `coalesce` or `repartition` has asked for, if no step since has shuffled the rows.
fn tasks_of(mut relation: &proto::Relation) -> Option<Tasks> {
    use RelType::*;
    let count = |partitions: i32| partitions.clamp(1, MAX_PARTITIONS) as u32;
    loop {
        let input = match relation.rel_type.as_ref()? {
            Repartition(it) if it.shuffle() => return Some(Tasks::Exactly(count(it.num_partitions))),
            Repartition(it) => return Some(Tasks::AtMost(count(it.num_partitions))),
            RepartitionByExpression(it) => return it.num_partitions.map(count).map(Tasks::AtMost),
            Sort(it) if !it.is_global() => &it.input,
            Project(it) => &it.input,
            Filter(it) => &it.input,
            WithColumns(it) => &it.input,
            WithColumnsRenamed(it) => &it.input,
            Drop(it) => &it.input,
            ToDf(it) => &it.input,
            FillNa(it) => &it.input,
            DropNa(it) => &it.input,
            _ => return None,
        };
        relation = input.as_ref()?;
    }
}

impl Connection {
    pub(super) fn command<'p>(
        &self,
        planner: &Planner<'p>,
        command: &'p proto::Command,
    ) -> Result<Option<ResponseType>> {
        use CommandType::*;

        match given(&command.command_type, "command")? {
            SqlCommand(it) => return self.statement(planner, given(&it.input, "statement")?),
            CreateDataframeView(it) => {
                let (rows, name) = (planner.plan(given(&it.input, "input")?)?, syntax::parse_name(&it.name)?);
                let name = match &name[..] {
                    [name] if it.is_global => vec![Ident::new(format!("{GLOBAL_VIEWS}.{}", name.value))],
                    _ => name,
                };
                self.spark.put_temporary_view(
                    &name,
                    if it.replace { IfExists::Replace } else { IfExists::Fail },
                    TemporaryView::Rows(rows),
                )?
            }
            WriteOperation(it) => self.write(planner, it)?,
            WriteOperationV2(it) => self.write_to(planner, it)?,
            CheckpointCommand(it) => {
                static COUNT: AtomicU64 = AtomicU64::new(0);
                let (rows, relation_id) = (
                    planner.plan(given(&it.relation, "relation")?)?,
                    COUNT.fetch_add(1, Ordering::Relaxed).to_string(),
                );
                self.checkpoints.borrow_mut().insert(relation_id.clone(), planner.stored(rows)?);
                let relation = Some(proto::CachedRemoteRelation { relation_id });
                return Ok(Some(ResponseType::CheckpointCommandResult(proto::CheckpointCommandResult {
                    relation,
                })));
            }
            RemoveCachedRemoteRelationCommand(it) => {
                drop(self.checkpoints.borrow_mut().remove(&given(&it.relation, "relation")?.relation_id))
            }
            RegisterFunction(it) => return Err(python_code(&format!("the UDF `{}`", it.function_name))),
            RegisterTableFunction(_) | RegisterDataSource(_) => {
                return Err(python_code("a Python table function or data source"));
            }
            WriteStreamOperationStart(_)
            | StreamingQueryCommand(_)
            | StreamingQueryManagerCommand(_)
            | StreamingQueryListenerBusCommand(_) => {
                refuse!("streaming; run a batch job on the new files")
            }
            MlCommand(_) => refuse!("Spark ML; use toPandas(), and a library of Python's"),
            MergeIntoTableCommand(_) => refuse!("mergeInto; join the rows, and overwrite their partitions"),
            other => refuse!("the command {}", variant_name(other)),
        }
        Ok(None)
    }

    /// A query is only checked, and the client sends it again for its rows. Any other statement runs, and gives its result.
    fn statement<'p>(
        &self,
        planner: &Planner<'p>,
        input: &'p proto::Relation,
    ) -> Result<Option<ResponseType>> {
        let sql = match given(&input.rel_type, "statement")? {
            RelType::WithRelations(it) => {
                return self
                    .statement(&planner.with_references(&it.references)?, given(&it.root, "statement")?);
            }
            RelType::Sql(sql) => sql,
            _ => return Err(error!("CONNECT_INVALID_PLAN", "the command has no statement")),
        };
        let (statement, analyzer) = (syntax::parse_statement(&sql.query)?, planner.analyzer_of(sql)?);
        if let Statement::Query(query) = &statement {
            return analyzer.query(query).map(|_| None);
        }
        let rows = self.spark.logged(&sql.query, || {
            let result = self.spark.execute(&analyzer, statement)?;
            let names = Vec::from_iter(result.visible().map(|column| column.name.clone()));
            batches::encode(&names, &planner.collect(&result, &sql.query)?)
        })?;
        let rows = RelType::LocalRelation(proto::LocalRelation { data: Some(rows.data), schema: None });
        Ok(Some(ResponseType::SqlCommandResult(SqlCommandResult {
            relation: Some(proto::Relation { common: None, rel_type: Some(rows) }),
        })))
    }

    fn writer<'p>(
        &self,
        planner: &Planner<'p>,
        input: &'p Option<proto::Relation>,
        format: Option<&str>,
        options: &syntax::Options,
    ) -> Result<DataFrameWriter> {
        let input = given(input, "input")?;
        let mut writer = DataFrame::new(&self.spark, planner.plan(input)?, "DataFrame: write").write();
        writer.tasks = tasks_of(input);
        let writer = format.into_iter().fold(writer, DataFrameWriter::format);
        Ok(options.iter().fold(writer, |writer, (key, value)| writer.option(key, value)))
    }

    fn write<'p>(&self, planner: &Planner<'p>, write: &'p proto::WriteOperation) -> Result<()> {
        if write.bucket_by.is_some()
            || !write.sort_column_names.is_empty()
            || !write.clustering_columns.is_empty()
        {
            refuse!("bucketBy, sortBy or clusterBy; use partitionBy, and sort the rows");
        } else if write.with_schema_evolution {
            refuse!("withSchemaEvolution");
        }
        let mode = match write.mode() {
            SaveMode::Append => "append",
            SaveMode::Overwrite => "overwrite",
            SaveMode::Ignore => "ignore",
            SaveMode::Unspecified | SaveMode::ErrorIfExists => "error",
        };
        let writer = self.writer(planner, &write.input, write.source.as_deref(), &write.options)?;
        let (writer, options) = (
            writer.mode(mode).partition_by(&write.partitioning_columns),
            super::relations::sources::lower_case(&write.options),
        );
        match &write.save_type {
            Some(SaveType::Table(it)) if it.save_method() == TableSaveMethod::InsertInto => {
                writer.insert_into(&it.table_name)
            }
            Some(SaveType::Table(it)) => writer.save_as_table(&it.table_name),
            Some(SaveType::Path(path)) => writer.save(path),
            None => writer.save(
                options.get("path").ok_or_else(|| error!("INVALID_OPTIONS", "the writer has no path"))?,
            ),
        }
    }

    fn write_to<'p>(&self, planner: &Planner<'p>, write: &'p proto::WriteOperationV2) -> Result<()> {
        let key = |key: &proto::Expression| match &key.expr_type {
            Some(ExprType::UnresolvedAttribute(column)) => Ok(column.unparsed_identifier.clone()),
            _ => refuse!("partitioning by an expression; make a column of it"),
        };
        if !write.table_properties.is_empty()
            || !write.clustering_columns.is_empty()
            || write.with_schema_evolution
        {
            refuse!("tableProperty, clusterBy or withSchemaEvolution");
        }
        if let Mode::Append | Mode::Replace = write.mode() {
            self.spark.require(&planner.analyzer, &syntax::parse_name(&write.table_name)?)?;
        }
        let mode = match write.mode() {
            Mode::Create => "error",
            Mode::Append => "append",
            Mode::Replace | Mode::CreateOrReplace => "overwrite",
            other => refuse!("writeTo with {other:?}; use write.insertInto"),
        };
        let keys = write.partitioning_columns.iter().map(key).collect::<Result<Vec<_>>>()?;
        self.writer(planner, &write.input, write.provider.as_deref(), &write.options)?
            .mode(mode)
            .partition_by(keys)
            .save_as_table(&write.table_name)
    }
}
