//! Builds a relation from a client's plan.

mod columns;
mod grouping;
mod joins;
mod missing;
mod nearest;
pub mod origins;
pub mod partitions;
mod rows;
pub mod sources;
mod statistics;

use std::collections::HashMap;
use std::rc::Rc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;

use super::expressions::{Translator, python_code};
use super::proto::relation::RelType;
use super::{Connection, catalog, given, proto, show, variant_name};
use crate::analysis::{Analyzer, Attribute, Relation, find};
use crate::error::{Result, error, refuse};
use crate::expressions::Typed;
use crate::names::CacheKey;
use crate::types::same_name;
use crate::{DataFrame, SparkSession, syntax};

type Input = Option<Box<proto::Relation>>;

#[derive(Clone)]
pub struct Planner<'p> {
    connection: &'p Connection,
    pub analyzer: Analyzer<'p>,
    /// Whether the rows are wanted. If only the columns are, no cache is filled.
    wants_rows: bool,
    /// Whether the plan can tell which partition a row is in.
    pub shows_partitions: bool,
    /// Whether the columns that a step leaves out stay as hidden ones.
    keeps_dropped: bool,
    /// The plans of subqueries, by their ids.
    references: Rc<HashMap<i64, &'p proto::Relation>>,
}

pub fn plan_id(relation: &proto::Relation) -> Option<i64> {
    relation.common.as_ref()?.plan_id
}

impl<'p> Planner<'p> {
    pub fn new(connection: &'p Connection, wants_rows: bool) -> Self {
        Self {
            connection,
            analyzer: connection.spark.analyzer(),
            wants_rows,
            shows_partitions: false,
            keeps_dropped: false,
            references: Rc::default(),
        }
    }

    pub fn spark(&self) -> &'p SparkSession {
        &self.connection.spark
    }

    /// The planner for a subquery, which may refer to these columns.
    pub fn within(&self, columns: &[Attribute]) -> Self {
        Self { analyzer: self.analyzer.within(columns), keeps_dropped: false, ..self.clone() }
    }

    pub fn reference(&self, plan_id: i64) -> Result<&'p proto::Relation> {
        given(&self.references.get(&plan_id).copied(), "plan for its subquery").copied()
    }

    pub fn plan(&self, relation: &'p proto::Relation) -> Result<Relation> {
        let Some(id) = plan_id(relation) else { return self.uncached(relation) };
        let (caches, key) = (&self.spark().0.caches, CacheKey::Plan(id));
        let cached = caches.borrow().get(&key).cloned().filter(|_| !self.keeps_dropped);
        let mut planned = match cached {
            Some(Some(rows)) => origins::inherit_by_place(rows.renewed()?, &rows.columns),
            Some(None) if self.wants_rows => {
                let rows = self.stored(self.uncached(relation)?)?;
                caches.borrow_mut().insert(key, Some(rows.clone()));
                rows
            }
            _ => self.uncached(relation)?,
        };
        origins::mark(&mut planned, id);
        Ok(planned)
    }

    /// Computes the rows now.
    pub fn stored(&self, relation: Relation) -> Result<Relation> {
        let rows = self.spark().logged("cache", || self.spark().stored(relation.clone()))?;
        Ok(origins::inherit_by_place(rows, &relation.columns))
    }

    /// The input of a step that has no use for hidden columns.
    pub fn input(&self, input: &'p Input) -> Result<Relation> {
        Self { keeps_dropped: false, ..self.clone() }.passing(input)
    }

    /// The input of a step that passes hidden columns on.
    fn passing(&self, input: &'p Input) -> Result<Relation> {
        self.plan(given(input, "input")?)
    }

    fn uncached(&self, relation: &'p proto::Relation) -> Result<Relation> {
        use RelType::*;
        match given(&relation.rel_type, "relation")? {
            Read(it) => self.read(it),
            Sql(it) => self.sql(it),
            WithRelations(it) => self.with_references(&it.references)?.passing(&it.root),
            LocalRelation(it) => self.local(it.data.as_slice(), it.schema.as_deref()),
            ChunkedCachedLocalRelation(it) => self.chunked(it),
            CachedRemoteRelation(it) => self.checkpointed(&it.relation_id),
            Range(it) => self.in_runs(self.range(it)?, it.num_partitions),
            UnresolvedTableValuedFunction(it) => self.generate(it, Relation::one_row()?),
            Catalog(it) => catalog::answer(self, it),

            Project(it) => self.project(it),
            WithColumns(it) => self.with_columns(it),
            WithColumnsRenamed(it) => self.with_columns_renamed(it),
            ToDf(it) => columns::renamed(self.input(&it.input)?, &it.column_names),
            ToSchema(it) => self.to_schema(it),
            Drop(it) => self.drop_columns(it),
            SubqueryAlias(it) => Ok(self
                .input(&it.input)?
                .qualified(&[&it.qualifier[..], std::slice::from_ref(&it.alias)].concat())),

            Filter(it) => self.filter(it),
            Sort(it) => self.sort(it),
            Limit(it) => rows::slice(self.passing(&it.input)?, 0, Some(it.limit)),
            Offset(it) => rows::slice(self.passing(&it.input)?, it.offset, None),
            Tail(it) => self.tail(it),
            Deduplicate(it) => self.deduplicate(it),
            Sample(it) => self.sample(it),
            SampleBy(it) => self.sample_by(it),
            Hint(it) => self.passing(&it.input),
            Repartition(it) => self.repartition(it),
            RepartitionByExpression(it) => self.repartition_by(it),

            Join(it) => self.join(it),
            LateralJoin(it) => self.lateral_join(it),
            NearestByJoin(it) => self.nearest_by_join(it),
            AsOfJoin(it) => self.as_of_join(it),
            SetOp(it) => self.set_operation(it),
            Aggregate(it) => self.aggregate(it),
            Unpivot(it) => self.unpivot(it),
            Transpose(it) => self.transpose(it),

            FillNa(it) => self.fill_na(it),
            DropNa(it) => self.drop_na(it),
            Replace(it) => self.replace(it),
            Summary(it) => self.summary(self.input(&it.input)?, &it.statistics),
            Describe(it) => self.describe(it),
            Crosstab(it) => self.crosstab(it),
            Cov(it) => self.covariance(it),
            Corr(it) => self.correlation(it),
            ApproxQuantile(it) => self.quantiles(it),
            FreqItems(it) => self.frequent_items(it),
            ShowString(it) => show::text(self, it),
            HtmlString(it) => show::html(self, it),

            MapPartitions(_) => Err(python_code("mapInPandas, mapInArrow or foreach")),
            GroupMap(_) | CoGroupMap(_) | ApplyInPandasWithState(_) => {
                Err(python_code("applyInPandas or its like"))
            }
            CommonInlineUserDefinedTableFunction(_) => Err(python_code("a Python table function")),
            CommonInlineUserDefinedDataSource(_) => Err(python_code("a Python data source")),
            WithWatermark(_) => refuse!("streaming; run a batch job on the new files"),
            MlRelation(_) => refuse!("Spark ML; use toPandas(), and a library of Python's"),
            CollectMetrics(_) => refuse!("observe; compute the metrics with agg"),
            Parse(_) => refuse!("reading from a DataFrame of texts; use from_json"),
            other => refuse!("the operation {}", variant_name(other)),
        }?
        .bounded()
    }

    pub fn with_references(&self, references: &'p [proto::Relation]) -> Result<Self> {
        let mut inner = self.clone();
        Rc::make_mut(&mut inner.references)
            .extend(references.iter().filter_map(|it| Some((plan_id(it)?, it))));
        Ok(inner)
    }

    pub fn translator<'t>(&'t self, input: &'t Relation) -> Translator<'t, 'p> {
        Translator::new(self, &input.columns)
    }

    /// Runs SQL on a relation, which it calls `t`, and whose columns it calls `c0`, `c1` and so on. `:v0` is a value.
    pub fn query(&self, text: &str, input: &Relation, values: &[Typed]) -> Result<Relation> {
        let (names, mut analyzer) =
            (Vec::from_iter((0..input.visible().count()).map(|n| format!("c{n}"))), self.analyzer.clone());
        analyzer.define("t", input.clone().renamed(&names)?);
        analyzer.arguments =
            Rc::new(values.iter().enumerate().map(|(n, value)| (format!(":v{n}"), value.clone())).collect());
        analyzer.query(&*syntax::parse_query(text)?).map_err(crate::Error::without_place)
    }

    /// All the rows, which must be few.
    pub fn collect(&self, relation: &Relation, purpose: &str) -> Result<RecordBatch> {
        let (relation, mut batches) = (relation.renewed()?, Vec::new());
        let schema = relation.plan.schema().inner().clone();
        DataFrame::new(self.spark(), relation, purpose).for_each_batch(&mut |batch| {
            batches.push(batch);
            Ok(true)
        })?;
        Ok(concat_batches(&batches.first().map_or(schema, RecordBatch::schema), &batches)?)
    }

    /// The place among the visible columns of one that a method names by text.
    fn place_of(&self, input: &Relation, name: &str) -> Result<usize> {
        let literal = [datafusion::sql::sqlparser::ast::Ident::new(name)];
        let found = match find(&input.columns, &literal)? {
            Some((column, _)) => column.expr(),
            None => {
                crate::analysis::Scope::new(&self.analyzer, &input.columns)
                    .name(&syntax::column_name(name)?)?
                    .expr
            }
        };
        let place = input.visible().position(|column| column.expr() == found);
        place.ok_or_else(|| error!("UNSUPPORTED_FEATURE", "`{name}` is a field; select it as a column first"))
    }

    /// No names mean every column.
    fn places_of(&self, input: &Relation, names: &[String]) -> Result<Vec<usize>> {
        match names {
            [] => Ok((0..input.visible().count()).collect()),
            _ => names.iter().map(|name| self.place_of(input, name)).collect(),
        }
    }
}

/// The places among the visible columns of all that have a name.
fn places_named(input: &Relation, name: &str) -> Vec<usize> {
    input.visible().enumerate().filter(|it| same_name(&it.1.name, name)).map(|it| it.0).collect()
}

/// Some texts with commas between them.
fn listed(texts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(texts).join(", ")
}
