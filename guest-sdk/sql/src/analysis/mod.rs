//! Resolves a query's names and types by Spark's rules, into one of DataFusion's logical plans.
//!
//! DataFusion's own SQL planner has other rules for case, duplicate names, literals and coercion, and no lateral views.
//! So every column gets a name in the plan that no other has, and the names that users see are kept beside the plan.
//! Syntax that is not handled here is refused.

mod aggregation;
mod calls;
mod expression;
mod from;
mod generators;
mod joins;
mod literals;
mod pivot;
mod query;
mod scope;
mod select;
mod set_operations;
mod subqueries;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident};
use datafusion::sql::sqlparser::ast;

pub use self::from::parts;
pub use self::generators::{Generator, NAMES as GENERATORS};
pub use self::joins::JoinCondition;
pub use self::literals::number;
pub use self::scope::{Scope, by_id, find};
pub use self::select::distinct;
use crate::error::{Result, bail};
use crate::expressions::{Binder, Typed};
use crate::session::SparkSession;
use crate::tables::WorkingDirectory;

/// The most operators in a plan, and on one path of it. Optimising recurses along those paths.
const MAX_OPERATORS: usize = 50_000;
const MAX_HEIGHT: usize = 500;
/// Optimising takes twice as long for each subquery that is a value within another.
const MAX_SUBQUERY_DEPTH: usize = 10;

/// A plan, and what its columns are called.
#[derive(Clone, Debug)]
pub struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<Attribute>,
}

#[derive(Clone, Debug)]
pub struct Attribute {
    /// The table's name or alias, perhaps after its database's.
    pub qualifier: Vec<String>,
    pub name: String,
    /// Its name in the plan.
    pub id: String,
    pub data_type: DataType,
    /// One side's column of a `USING` join, which only its qualified name reaches.
    pub is_hidden: bool,
    /// For Spark Connect: the DataFrames that have had this column, and the JSON that a user has attached to it.
    pub origin: Option<Arc<Origin>>,
    pub metadata: Option<Arc<str>>,
}

/// A DataFrame that has a column, and those that it has the column from.
#[derive(Debug)]
pub struct Origin {
    pub plan_id: i64,
    pub earlier: Option<Arc<Origin>>,
}

/// What the names in a query can refer to, besides its own tables.
#[derive(Clone)]
pub struct Analyzer<'s> {
    pub session: &'s SparkSession,
    pub binder: Binder,
    /// The name of the binder's zone.
    pub time_zone: String,
    /// The database of tables that are named without one.
    pub database: String,
    /// Where relative paths start.
    pub working_directory: WorkingDirectory,
    /// A lasting view must not mean other tables in a session that has temporary ones of the same names.
    pub sees_temporary_views: bool,
    /// How many views are being resolved.
    pub view_depth: usize,
    /// The latest comes last.
    common_tables: Vec<Rc<(String, Relation)>>,
    /// The columns of the queries that this is a subquery of, the nearest last.
    pub outer: Vec<Rc<[Attribute]>>,
    /// The values of `:name`, and of `?1` and those after it.
    pub arguments: Rc<HashMap<String, Typed>>,
}

impl Attribute {
    pub fn new(name: &str, data_type: DataType) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(1);
        let id =
            format!("{}#{}", &name[..name.floor_char_boundary(32)], COUNT.fetch_add(1, Ordering::Relaxed));
        Self {
            qualifier: Vec::new(),
            name: name.into(),
            id,
            data_type,
            is_hidden: false,
            origin: None,
            metadata: None,
        }
    }

    pub fn expr(&self) -> Expr {
        ident(&self.id)
    }

    pub fn value(&self) -> Typed {
        Typed::new(self.expr(), self.data_type.clone()).named(&self.name)
    }
}

impl Relation {
    pub fn scan(name: &str, table: Arc<dyn TableProvider>) -> Result<Self> {
        let plan = LogicalPlanBuilder::scan(
            datafusion::common::TableReference::bare(name),
            provider_as_source(table),
            None,
        )?
        .build()?;
        Self::of_plan(plan)
    }

    /// Takes a plan's own names for its columns.
    pub fn of_plan(plan: LogicalPlan) -> Result<Self> {
        let column = |(qualifier, field): (_, &Arc<datafusion::arrow::datatypes::Field>)| {
            Typed::new(Expr::from((qualifier, field)), field.data_type().clone()).named(field.name())
        };
        let values = plan.schema().iter().map(column).collect();
        Self { plan, columns: Vec::new() }.project(values)
    }

    pub fn one_row() -> Result<Self> {
        Ok(Self { plan: LogicalPlanBuilder::empty(true).build()?, columns: Vec::new() })
    }

    pub fn visible(&self) -> impl Iterator<Item = &Attribute> + Clone {
        self.columns.iter().filter(|column| !column.is_hidden)
    }

    pub fn values(&self) -> Vec<Typed> {
        self.visible().map(Attribute::value).collect()
    }

    /// Adds an operator that keeps the columns.
    pub fn then(
        self,
        add: impl FnOnce(LogicalPlanBuilder) -> datafusion::error::Result<LogicalPlanBuilder>,
    ) -> Result<Self> {
        Ok(Self { plan: add(self.plan.into())?.build()?, columns: self.columns })
    }

    /// A relation of just these values, as new columns.
    pub fn project(self, values: Vec<Typed>) -> Result<Self> {
        let columns =
            Vec::from_iter(values.iter().map(|value| Attribute::new(&value.name, value.data_type.clone())));
        let exprs = Vec::from_iter(
            values.into_iter().zip(&columns).map(|(value, column)| value.expr.alias(&column.id)),
        );
        Self { columns, ..self }.with_projection(exprs)
    }

    /// Adds values as new columns, after the others.
    pub fn extend(mut self, values: Vec<Typed>) -> Result<Self> {
        let mut exprs = Vec::from_iter(self.plan.schema().columns().into_iter().map(Expr::Column));
        for value in values {
            let column = Attribute::new(&value.name, value.data_type);
            exprs.push(value.expr.alias(&column.id));
            self.columns.push(column);
        }
        self.with_projection(exprs)
    }

    fn with_projection(self, exprs: Vec<Expr>) -> Result<Self> {
        let exprs = exprs.into_iter().map(subqueries::settle_value).collect::<Result<_>>()?;
        let projection = datafusion::logical_expr::Projection::try_new(exprs, Arc::new(self.plan))?;
        Ok(Self { plan: LogicalPlan::Projection(projection), columns: self.columns })
    }

    /// The same rows in new columns, so that a query can use them beside another use of them.
    pub fn renewed(&self) -> Result<Self> {
        self.clone().project(self.values())
    }

    pub fn qualified(mut self, qualifier: &[String]) -> Self {
        self.columns.retain(|column| !column.is_hidden);
        self.columns.iter_mut().for_each(|column| column.qualifier = qualifier.into());
        self
    }

    pub fn renamed(mut self, names: &[String]) -> Result<Self> {
        self.columns.retain(|column| !column.is_hidden);
        if !names.is_empty() && names.len() != self.columns.len() {
            bail!(
                "ASSIGNMENT_ARITY_MISMATCH",
                "{} names are given for {} columns",
                names.len(),
                self.columns.len()
            );
        }
        self.columns.iter_mut().zip(names).for_each(|(column, name)| column.name = name.clone());
        Ok(self)
    }

    /// Refuses a plan that is too large. One that uses a common table twice, again and again, doubles each time.
    pub fn bounded(self) -> Result<Self> {
        let (mut left, mut count) = (vec![(self.plan.clone(), 1, 0)], 0);
        while let Some((plan, height, depth)) = left.pop() {
            count += 1;
            if count > MAX_OPERATORS || height > MAX_HEIGHT {
                bail!(
                    "STATEMENT_TOO_COMPLEX",
                    "the query needs over {MAX_OPERATORS} operators, or over {MAX_HEIGHT} that follow each other; cache a part of it, or save that as a table"
                );
            } else if depth > MAX_SUBQUERY_DEPTH {
                bail!(
                    "STATEMENT_TOO_COMPLEX",
                    "subqueries in expressions may nest {MAX_SUBQUERY_DEPTH} deep; write some as joins"
                );
            }
            left.extend(plan.inputs().into_iter().map(|input| (input.clone(), height + 1, depth)));
            plan.apply_subqueries(|subquery| {
                left.push((
                    subquery.clone(),
                    height + 1,
                    depth + usize::from(!matches!(plan, LogicalPlan::Subquery(_))),
                ));
                Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
            })?;
        }
        Ok(self)
    }
}

impl<'s> Analyzer<'s> {
    pub fn new(session: &'s SparkSession, binder: Binder, database: String) -> Self {
        Self {
            session,
            binder,
            time_zone: session.settings().zone_name().into(),
            database,
            working_directory: WorkingDirectory::default(),
            sees_temporary_views: true,
            view_depth: 0,
            common_tables: Vec::new(),
            outer: Vec::new(),
            arguments: Rc::default(),
        }
    }

    /// The analyzer for a view's own query, which sees nothing of the query that uses it.
    pub fn for_view(&self) -> Self {
        Self {
            view_depth: self.view_depth + 1,
            common_tables: Vec::new(),
            outer: Vec::new(),
            arguments: Rc::default(),
            ..self.clone()
        }
    }

    /// Lets queries use a relation by a name, as `WITH` does.
    pub fn define(&mut self, name: &str, relation: Relation) {
        self.common_tables.push(Rc::new((name.into(), relation)));
    }

    pub fn common_table_names(&self) -> Vec<String> {
        self.common_tables.iter().map(|table| table.0.clone()).collect()
    }

    /// The analyzer for a subquery, which may refer to these columns.
    pub fn within(&self, columns: &[Attribute]) -> Self {
        let mut inner = self.clone();
        inner.outer.push(columns.into());
        inner
    }

    /// Resolves an expression on the rows of a relation.
    pub fn resolve(&self, expr: &ast::Expr, columns: &[Attribute], clause: &str) -> Result<Typed> {
        scope::Scope::new(self, columns).per_row(expr, clause)
    }
}
