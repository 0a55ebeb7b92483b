//! `ExecutePlan` and `AnalyzePlan`.

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;

use super::proto::analyze_plan_request::Analyze;
use super::proto::analyze_plan_response::{self as analyzed, Result as Analyzed};
use super::proto::execute_plan_response::ResponseType;
use super::proto::plan::OpType;
use super::proto::relation::RelType;
use super::relations::{Planner, plan_id};
use super::{Connection, batches, data_types, decode, given, proto, semantics, variant_name};
use crate::analysis::Relation;
use crate::error::{Result, refuse};
use crate::names::CacheKey;
use crate::tables::FileTable;
use crate::{DataFrame, syntax, types};

/// The release of Spark whose protocol this is.
const SPARK_VERSION: &str = "4.2.0";

/// The functions whose values show how rows are divided.
const OF_PARTITIONS: [&[u8]; 2] = [b"spark_partition_id", b"monotonically_increasing_id"];

fn root(plan: &Option<proto::Plan>) -> Result<&proto::Relation> {
    match given(&given(plan, "plan")?.op_type, "plan")? {
        OpType::Root(relation) => Ok(relation),
        other => refuse!("analyzing a {}", variant_name(other)),
    }
}

/// Names an action in the UI: the text of its SQL, or else its last step.
fn title(relation: &proto::Relation) -> String {
    match &relation.rel_type {
        Some(RelType::Sql(sql)) => sql.query.clone(),
        Some(RelType::ShowString(show)) => show.input.as_deref().map(title).unwrap_or_default(),
        other => format!("DataFrame: {}", other.as_ref().map(variant_name).unwrap_or_default()),
    }
}

impl Connection {
    pub(super) fn execute_plan(&self, message: Bytes) -> Result<()> {
        // One may be in a call or in SQL's text, at any depth.
        let shows_partitions = OF_PARTITIONS
            .iter()
            .any(|name| message.windows(name.len()).any(|it| it.eq_ignore_ascii_case(name)));
        let (request, mut planner) =
            (decode::<proto::ExecutePlanRequest>(message)?, Planner::new(self, true));
        planner.shows_partitions = shows_partitions;
        match given(&given(&request.plan, "plan")?.op_type, "plan")? {
            OpType::Root(root) => self.spark.logged(&title(root), || self.stream(planner.plan(root)?)),
            OpType::Command(command) => {
                self.command(&planner, command)?.map_or(Ok(()), |result| self.respond(result))
            }
            OpType::CompressedOperation(_) => refuse!("a compressed plan"),
        }
    }

    fn respond(&self, part: ResponseType) -> Result<()> {
        self.reply(&proto::ExecutePlanResponse { response_type: Some(part), ..Default::default() })
    }

    /// The client needs a batch even if there are no rows.
    fn stream(&self, relation: Relation) -> Result<()> {
        self.reply(&proto::ExecutePlanResponse {
            schema: Some(data_types::schema(&relation)),
            ..Default::default()
        })?;
        let (names, mut is_empty) =
            (Vec::from_iter(relation.visible().map(|column| column.name.clone())), true);
        let send =
            |batch: &RecordBatch| self.respond(ResponseType::ArrowBatch(batches::encode(&names, batch)?));
        DataFrame::new(&self.spark, relation.clone(), "").for_each_batch(&mut |batch| {
            is_empty = false;
            send(&batch).map(|()| true)
        })?;
        if is_empty {
            send(&RecordBatch::new_empty(relation.renewed()?.plan.schema().inner().clone()))
        } else {
            Ok(())
        }
    }

    pub(super) fn analyze_plan(
        &self,
        request: &proto::AnalyzePlanRequest,
    ) -> Result<proto::AnalyzePlanResponse> {
        let planner = Planner::new(self, false);
        let id_of = |relation: &Option<proto::Relation>| {
            given(&plan_id(given(relation, "relation")?), "plan id").copied()
        };
        let result = match given(&request.analyze, "question")? {
            Analyze::Schema(it) => Analyzed::Schema(analyzed::Schema {
                schema: Some(data_types::schema(&planner.plan(root(&it.plan)?)?)),
            }),
            Analyze::Explain(it) => {
                let stages = DataFrame::new(&self.spark, planner.plan(root(&it.plan)?)?, "").explain()?;
                Analyzed::Explain(analyzed::Explain {
                    explain_string: format!("== Physical Plan ==\n{stages}\n"),
                })
            }
            Analyze::IsLocal(it) => {
                let is_local = matches!(root(&it.plan)?.rel_type, Some(RelType::LocalRelation(_)));
                Analyzed::IsLocal(analyzed::IsLocal { is_local })
            }
            Analyze::IsStreaming(it) => {
                planner.plan(root(&it.plan)?).map(|_| Analyzed::IsStreaming(Default::default()))?
            }
            Analyze::InputFiles(it) => Analyzed::InputFiles(analyzed::InputFiles {
                files: input_files(&planner.plan(root(&it.plan)?)?)?,
            }),
            Analyze::SparkVersion(_) => {
                Analyzed::SparkVersion(analyzed::SparkVersion { version: SPARK_VERSION.into() })
            }
            Analyze::DdlParse(it) => Analyzed::DdlParse(analyzed::DdlParse {
                parsed: Some(data_types::to_proto(&syntax::parse_schema(&it.ddl_string)?)),
            }),
            Analyze::JsonToDdl(it) => {
                let columns = data_types::columns_of(&data_types::parse_fields(&it.json_string)?)?;
                let columns = columns
                    .iter()
                    .map(|(name, it)| format!("{} {}", crate::commands::quoted_name(name), types::ddl(it)));
                Analyzed::JsonToDdl(analyzed::JsonToDdl { ddl_string: Vec::from_iter(columns).join(",") })
            }
            Analyze::SameSemantics(it) => {
                let (one, other) =
                    (planner.plan(root(&it.target_plan)?)?, planner.plan(root(&it.other_plan)?)?);
                let result = it.target_plan == it.other_plan
                    || semantics::fingerprint(&one)? == semantics::fingerprint(&other)?;
                Analyzed::SameSemantics(analyzed::SameSemantics { result })
            }
            Analyze::SemanticHash(it) => {
                let text = semantics::fingerprint(&planner.plan(root(&it.plan)?)?)?;
                Analyzed::SemanticHash(analyzed::SemanticHash {
                    result: crc32fast::hash(text.as_bytes()) as i32,
                })
            }
            Analyze::Persist(it) => {
                planner.plan(given(&it.relation, "relation")?)?;
                self.spark.0.caches.borrow_mut().entry(CacheKey::Plan(id_of(&it.relation)?)).or_default();
                self.storage_levels
                    .borrow_mut()
                    .entry(id_of(&it.relation)?)
                    .or_insert(it.storage_level.unwrap_or_default());
                Analyzed::Persist(Default::default())
            }
            Analyze::Unpersist(it) => {
                self.spark.0.caches.borrow_mut().remove(&CacheKey::Plan(id_of(&it.relation)?));
                self.storage_levels.borrow_mut().remove(&id_of(&it.relation)?);
                Analyzed::Unpersist(Default::default())
            }
            Analyze::GetStorageLevel(it) => {
                let (id, none) =
                    (id_of(&it.relation)?, proto::StorageLevel { replication: 1, ..Default::default() });
                let is_cached = self.spark.0.caches.borrow().contains_key(&CacheKey::Plan(id));
                let level = self.storage_levels.borrow().get(&id).copied().filter(|_| is_cached);
                Analyzed::GetStorageLevel(analyzed::GetStorageLevel { storage_level: level.or(Some(none)) })
            }
            other => refuse!("{}", variant_name(other)),
        };
        Ok(proto::AnalyzePlanResponse { result: Some(result), ..Default::default() })
    }
}

fn input_files(relation: &Relation) -> Result<Vec<String>> {
    let mut paths = std::collections::BTreeSet::new();
    relation.plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(table) =
                datafusion::datasource::source_as_provider(&scan.source)?.downcast_ref::<FileTable>()
        {
            paths.extend(table.files(&[])?.0.into_iter().map(|file| file.path));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(paths
        .into_iter()
        .map(|path| if path.starts_with('/') { format!("file://{path}") } else { path })
        .collect())
}
