//! Runs each query in DataFusion's own way, in this one instance, and then as stages of forks with its tables divided among
//! several tasks. It prints a line of JSON before and after each.

use nmhost_sql::plans::datafusion::arrow::array::RecordBatch;
use nmhost_sql::plans::datafusion::arrow::compute::concat_batches;
use nmhost_sql::plans::datafusion::arrow::util::display::array_value_to_string;
use nmhost_sql::plans::datafusion::common::tree_node::Transformed;
use nmhost_sql::plans::datafusion::datasource::{MemTable, provider_as_source, source_as_provider};
use nmhost_sql::plans::datafusion::error::Result;
use nmhost_sql::plans::datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use nmhost_sql::plans::datafusion::prelude::{SessionConfig, SessionContext};
use nmhost_sql::{SparkSession, plans};
use serde_json::json;
use tokio::runtime::Runtime;

const TASKS: usize = 3;
/// Rows of larger results are not printed.
const MAX_ROWS: usize = 20_000;
/// Queries take these in turn.
const JOINS: [[&str; 2]; 3] = [["auto", "false"], ["-1", "false"], ["-1", "true"]];

pub fn replay(file: &str, first: usize) -> nmhost_sql::Result<()> {
    let statements: Vec<(bool, String)> = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let (spark, runtime) =
        (SparkSession::new()?, tokio::runtime::Builder::new_current_thread().build().unwrap());
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    let _ = spark.sql("SET spark.sql.nmhost.taskBytes=1")?;
    for (number, (is_query, text)) in
        statements.iter().enumerate().filter(|(number, (is_query, _))| *number >= first || !is_query)
    {
        println!("{}", json!({ "began": number }));
        let alone = runtime.block_on(async { context.sql(text).await?.collect().await });
        let (Ok(alone), true) = (alone, is_query) else { continue };
        let Ok(Some(plan)) = divided(&runtime, &context, text) else { continue };
        let [threshold, merges] = JOINS[number % JOINS.len()];
        let _ = spark.sql(&format!("SET spark.sql.autoBroadcastJoinThreshold={threshold}"))?;
        let _ = spark.sql(&format!("SET spark.sql.join.preferSortMergeJoin={merges}"))?;
        println!("{}", json!({ "forking": number }));
        let in_forks = |plan: &LogicalPlan| {
            plans::run(&spark, plan).map(|batches| rows(&batches)).map_err(|error| error.to_string())
        };
        let (alone, forked) = (rows(&alone), in_forks(&plan));
        // Rows whose keys are equal may come in any order, and the keys themselves may not.
        let keys = |plan| sort_keys(plan).filter(|_| forked.as_ref() != Ok(&alone));
        let whole = runtime.block_on(context.state().create_logical_plan(text)).ok();
        let keys_alone = whole.as_ref().and_then(keys).and_then(|plan| {
            runtime.block_on(async { context.execute_logical_plan(plan).await?.collect().await }).ok()
        });
        let keys = keys_alone
            .zip(keys(&plan))
            .map(|(alone, plan)| (rows(&alone), in_forks(&plan).unwrap_or_default()));
        println!("{}", json!({ "ended": number, "alone": alone, "forked": forked, "keys": keys }));
    }
    Ok(())
}

/// The query's plan, with each table in memory cut into runs of rows. It is `None` for a statement that is no query.
fn divided(runtime: &Runtime, context: &SessionContext, text: &str) -> Result<Option<LogicalPlan>> {
    let plan = runtime.block_on(context.state().create_logical_plan(text))?;
    if matches!(
        plan,
        LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) | LogicalPlan::Dml(_) | LogicalPlan::Copy(_)
    ) {
        return Ok(None);
    }
    let divide = |mut node: LogicalPlan| {
        if let LogicalPlan::TableScan(scan) = &mut node
            && let Some(table) = source_as_provider(&scan.source).ok().filter(|table| table.is::<MemTable>())
        {
            let all = concat_batches(
                &table.schema(),
                &runtime.block_on(context.read_table(table.clone())?.collect())?,
            )?;
            let edge = |task: usize| all.num_rows() * task / TASKS;
            let runs = (0..TASKS).map(|task| all.slice(edge(task), edge(task + 1) - edge(task))).collect();
            scan.source = provider_as_source(plans::divided(table.schema(), runs));
        }
        Ok(Transformed::yes(node))
    };
    // The session's own settings and functions have their say in the analysis.
    let state = context.state();
    let analyzed = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| ())?;
    Ok(Some(analyzed.transform_up_with_subqueries(divide)?.data))
}

/// A plan for just the keys of a query's outermost `ORDER BY`, if it has one.
fn sort_keys(plan: &LogicalPlan) -> Option<LogicalPlan> {
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => sort_keys(plan.inputs()[0]),
        LogicalPlan::Limit(limit) => {
            plan.with_new_exprs(plan.expressions(), vec![sort_keys(&limit.input)?]).ok()
        }
        LogicalPlan::Sort(sort) => {
            let keys = sort
                .expr
                .iter()
                .enumerate()
                .map(|(number, key)| key.expr.clone().alias(format!("key {number}")));
            LogicalPlanBuilder::from(plan.clone()).project(keys).and_then(LogicalPlanBuilder::build).ok()
        }
        _ => None,
    }
}

fn rows(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let row = |batch: &RecordBatch, row| {
        batch.columns().iter().map(|it| array_value_to_string(it, row).unwrap_or_default()).collect()
    };
    batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |index| row(batch, index)))
        .take(MAX_ROWS)
        .collect()
}
