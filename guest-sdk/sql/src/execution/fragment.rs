//! A stage that is still growing.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use nmhost_sdk::engine::StageInputs;

use super::input::InputExec;
use super::{Input, Plan};
use crate::error::Result;

/// The rows of an operator: those of its first task, then those of its second, and so on.
#[derive(Clone)]
pub struct Fragment {
    /// There are several after a union, and at least one.
    pub branches: Vec<Branch>,
    pub needs: StageInputs,
    /// An estimate of the rows' size.
    pub bytes: f64,
    /// The size of the join sides that each task holds in memory.
    pub held_bytes: f64,
}

/// Tasks that run the same plan on different parts of its inputs.
#[derive(Clone)]
pub struct Branch {
    pub plan: Plan,
    pub tasks: usize,
}

impl Fragment {
    pub fn of(input: Input) -> Self {
        let (tasks, bytes, needs) = (input.tasks, input.bytes, input.needs.clone());
        // An aggregate of no rows still needs a task.
        let plan = if tasks == 0 { input.whole() } else { input }.into_plan();
        Self { branches: vec![Branch { plan, tasks: tasks.max(1) }], needs, bytes, held_bytes: 0.0 }
    }

    /// Runs a plan with all its inputs in one task, which is right for any operator.
    pub fn whole(plan: &Plan) -> Result<Self> {
        fn prepare(plan: &Plan, needs: &mut StageInputs, bytes: &mut f64) -> Result<Plan> {
            if let Some(InputExec { input, .. }) = plan.downcast_ref() {
                needs.extend(&input.needs);
                *bytes += input.bytes;
                return Ok(input.clone().whole().into_plan());
            }
            let children = plan.children().into_iter().map(|child| prepare(child, needs, bytes));
            with_inputs(plan, children.collect::<Result<_>>()?)
        }
        let (mut needs, mut bytes) = (StageInputs::default(), 1024.0);
        let plan = one_partition(prepare(plan, &mut needs, &mut bytes)?);
        Ok(Self { branches: vec![Branch { plan, tasks: 1 }], needs, bytes, held_bytes: 0.0 })
    }

    pub fn schema(&self) -> SchemaRef {
        self.branches[0].plan.schema()
    }

    pub fn tasks(&self) -> usize {
        self.branches.iter().map(|branch| branch.tasks).sum()
    }

    /// Adds an operator to each task.
    pub fn map(mut self, add: impl Fn(Plan) -> Result<Plan>) -> Result<Self> {
        let before = row_bytes(&self.schema());
        for branch in &mut self.branches {
            branch.plan = add(branch.plan.clone())?;
        }
        self.bytes *= row_bytes(&self.schema()) / before;
        Ok(self)
    }

    /// Adds a copy of an operator that has one input.
    pub fn then(self, operator: &Plan) -> Result<Self> {
        self.map(|input| with_inputs(operator, vec![input]))
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self { bytes: self.bytes * factor, ..self }
    }

    pub fn append(&mut self, other: Self) {
        self.branches.extend(other.branches);
        self.needs.extend(&other.needs);
        self.bytes += other.bytes;
        self.held_bytes = self.held_bytes.max(other.held_bytes);
    }
}

/// A copy of an operator on other inputs, which are sorted if it needs that.
pub fn with_inputs(operator: &Plan, inputs: Vec<Plan>) -> Result<Plan> {
    let mut ready = Vec::new();
    // Which order an aggregate needs depends on the order that it has, so it is asked once it has its inputs.
    let operator =
        replace_children_if_necessary(operator.clone(), inputs.into_iter().map(one_partition).collect())?;
    for (input, required) in operator.children().into_iter().zip(operator.required_input_ordering()) {
        let required = required.map(|required| required.into_single());
        ready.push(match required {
            Some(required)
                if !input.equivalence_properties().ordering_satisfy_requirement(required.clone())? =>
            {
                // The flag means nothing for one partition. It tells this sort from an `ORDER BY`.
                Arc::new(SortExec::new(required.into(), input.clone()).with_preserve_partitioning(true))
            }
            _ => input.clone(),
        });
    }
    Ok(replace_children_if_necessary(operator, ready)?)
}

fn one_partition(plan: Plan) -> Plan {
    match plan.output_partitioning().partition_count() {
        1 => plan,
        _ => Arc::new(CoalescePartitionsExec::new(plan)),
    }
}

/// A guess at the size of one row.
pub fn row_bytes(schema: &Schema) -> f64 {
    let width = |data_type: &DataType| match data_type {
        DataType::Boolean | DataType::Null => 1,
        nested if nested.is_nested() => 64,
        other => other.primitive_width().unwrap_or(28),
    };
    schema.fields().iter().map(|field| width(field.data_type())).sum::<usize>().max(1) as f64
}

/// DataFusion's planner refuses a plan whose operators lack the order or the single partition that they need.
#[derive(Debug)]
pub struct MeetRequirements;

impl PhysicalOptimizerRule for MeetRequirements {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> datafusion::error::Result<Plan> {
        let meet = |plan: Plan| match plan.is::<UnionExec>() {
            true => Ok(Transformed::no(plan)),
            false => {
                Ok(Transformed::yes(with_inputs(&plan, plan.children().into_iter().cloned().collect())?))
            }
        };
        Ok(plan.transform_up(meet)?.data)
    }

    fn name(&self) -> &str {
        "MeetRequirements"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
