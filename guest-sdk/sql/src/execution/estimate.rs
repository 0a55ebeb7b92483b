//! Guesses at the size of a plan's result, before any of it has run.

use datafusion::common::JoinType;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, InListExpr, IsNotNullExpr, LikeExpr};
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;

use super::Plan;
use super::fragment::row_bytes;
use super::input::InputExec;

#[derive(Clone, Copy)]
pub struct Estimate {
    /// The rows that there would be with no filter. A join is taken to follow a foreign key, and so to have as many as
    /// its larger side.
    pub unfiltered_rows: f64,
    /// The share of those that the filters keep.
    pub share: f64,
}

impl Estimate {
    pub fn of(plan: &Plan) -> Self {
        if let Some(InputExec { input, .. }) = plan.downcast_ref() {
            return Self { unfiltered_rows: input.rows() / input.share, share: input.share };
        }
        let children = Vec::from_iter(plan.children().into_iter().map(Self::of));
        match (plan.downcast_ref::<FilterExec>(), plan.downcast_ref::<HashJoinExec>(), &children[..]) {
            (Some(filter), _, [input]) => {
                let kept: f64 = split_conjunction(filter.predicate()).into_iter().map(selectivity).product();
                Self { share: input.share * kept, ..*input }
            }
            (_, Some(join), [left, right]) => {
                let unfiltered_rows = left.unfiltered_rows.max(right.unfiltered_rows);
                let both = left.share * right.share;
                match join.join_type() {
                    JoinType::Inner => Self { unfiltered_rows, share: both },
                    JoinType::LeftSemi => Self { share: both, ..*left },
                    JoinType::RightSemi => Self { share: both, ..*right },
                    JoinType::LeftAnti | JoinType::LeftMark => *left,
                    JoinType::RightAnti | JoinType::RightMark => *right,
                    JoinType::Left => Self { unfiltered_rows, ..*left },
                    JoinType::Right => Self { unfiltered_rows, ..*right },
                    JoinType::Full => Self { unfiltered_rows, share: 1.0 },
                }
            }
            (.., [input]) => *input,
            _ => Self { unfiltered_rows: children.iter().map(Self::rows).sum::<f64>().max(1.0), share: 1.0 },
        }
    }

    pub fn rows(&self) -> f64 {
        self.unfiltered_rows * self.share
    }

    pub fn bytes(&self, plan: &Plan) -> f64 {
        self.rows() * row_bytes(&plan.schema())
    }
}

/// Whether a plan's rows are the groups of an aggregate, of which an estimate can only give the most that there may be.
pub fn is_grouped(plan: &Plan) -> bool {
    plan.is::<AggregateExec>() || matches!(plan.children()[..], [input] if is_grouped(input))
}

fn selectivity(condition: &PhysicalExprRef) -> f64 {
    match condition.downcast_ref::<BinaryExpr>().map(|binary| (binary.op(), binary)) {
        Some((Operator::Eq, _)) => 0.1,
        Some((Operator::NotEq, _)) => 0.9,
        Some((Operator::Or, either)) => (selectivity(either.left()) + selectivity(either.right())).min(1.0),
        Some((Operator::And, both)) => selectivity(both.left()) * selectivity(both.right()),
        _ if condition.is::<IsNotNullExpr>() => 1.0,
        _ if condition.downcast_ref::<LikeExpr>().is_some_and(LikeExpr::negated) => 0.9,
        _ if condition.is::<LikeExpr>() => 0.1,
        _ if condition.downcast_ref::<InListExpr>().is_some_and(|list| !list.negated()) => 0.2,
        _ => 0.4,
    }
}
