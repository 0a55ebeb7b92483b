//! Turns a fragment into an RDD, and keeps what its operators did for `EXPLAIN` and the UI.

use std::sync::Arc;

use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::combine_partial_final_agg::CombinePartialFinalAggregate;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_optimizer::update_aggr_exprs::OptimizeAggregateOrder;
use datafusion::physical_plan::displayable;
use nmhost_protocol::events::{QueryOperator, QueryStage};
use nmhost_sdk::{Accumulator, Rdd};

use super::task::{self, Counts, add_counts};
use super::{Batches, Execution, Fragment, Plan};
use crate::error::{Result, excerpt};

const MAX_DETAIL_BYTES: usize = 1000;

pub struct StageReport {
    stage: QueryStage,
    /// The rows and the nanoseconds of each operator.
    counts: Accumulator<Counts>,
}

impl StageReport {
    pub fn finish(&self) -> QueryStage {
        let (mut stage, counts) = (self.stage.clone(), self.counts.value().unwrap_or_default());
        for (operator, counts) in stage.operators.iter_mut().zip(counts.chunks(2)) {
            (operator.rows, operator.micros) = (counts[0], counts[1] / 1000);
        }
        stage
    }
}

impl Execution {
    /// The stage that runs a fragment, and passes each task's batches through `sink`. `purpose` ends its name.
    pub fn stage<I: Iterator + 'static>(
        &self,
        fragment: &Fragment,
        purpose: &str,
        sink: impl Fn(u32, Batches) -> I + Send + Sync + 'static,
    ) -> Result<Rdd<'static, I::Item>> {
        let rules: [&dyn PhysicalOptimizerRule; 3] = [
            &CombinePartialFinalAggregate::new(),
            &OptimizeAggregateOrder::new(),
            &ProjectionPushdown::new(),
        ];
        let (mut operators, mut branches, mut tasks) = (Vec::new(), Vec::new(), 0);
        for branch in &fragment.branches {
            let optimize =
                |plan, rule: &&dyn PhysicalOptimizerRule| rule.optimize(plan, self.planner.config_options());
            let plan = rules.iter().try_fold(branch.plan.clone(), optimize)?;
            branches.push((tasks, operators.len(), plan.clone()));
            describe(&plan, 0, &mut operators);
            tasks += branch.tasks;
        }
        let name = format!("{} stage {}: {purpose}", self.name, self.latest_stage() + 1);
        let (counts, config) =
            (self.sc.accumulator(Counts::new(), add_counts), Arc::new(self.planner.config().clone()));
        let stage = QueryStage { name: name.clone(), tasks: tasks as u32, operators };
        self.stages.borrow_mut().push(StageReport { stage, counts: counts.clone() });
        Ok(fragment.needs.rdd(&name, tasks, move |number| {
            let branch = branches.partition_point(|(first_task, ..)| *first_task <= number as usize) - 1;
            let (first_task, first_operator, plan) = &branches[branch];
            let (counts, mut all) = (counts.clone(), vec![0; 2 * first_operator]);
            let report = move |own: Counts| {
                all.extend(own);
                counts.add(all)
            };
            sink(number, task::run(plan, number as usize - first_task, &config, report))
        }))
    }

    /// The number that the latest stage has in its name.
    pub(super) fn latest_stage(&self) -> usize {
        self.earlier_stages + self.stages.borrow().len()
    }
}

fn describe(plan: &Plan, depth: u32, into: &mut Vec<QueryOperator>) {
    let line = displayable(&**plan).one_line().to_string();
    let detail = line.split_once(": ").map_or("", |(_, detail)| detail.trim());
    let name = plan.name().replace("Exec", "");
    into.push(QueryOperator { depth, name, detail: excerpt(detail, MAX_DETAIL_BYTES), rows: 0, micros: 0 });
    plan.children().into_iter().for_each(|child| describe(child, depth + 1, into));
}
