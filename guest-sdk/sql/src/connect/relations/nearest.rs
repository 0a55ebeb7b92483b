//! The joins that give each row its nearest partners: `nearestByJoin`, and the join as of a time.

use datafusion::common::JoinType;
use datafusion::logical_expr::Operator;

use super::{Planner, origins};
use crate::analysis::{JoinCondition, Relation};
use crate::connect::expressions::Translator;
use crate::connect::{given, proto};
use crate::error::{Result, refuse};
use crate::expressions::{Arithmetic, Typed};

impl<'p> Planner<'p> {
    /// Joins, and keeps for each left row the `count` partners that come first by `order`, which is on `distance`. `terms`
    /// gives that and the condition.
    fn nearest(
        &self,
        [left, right]: [&'p super::Input; 2],
        how: &str,
        (order, count): (&str, i32),
        terms: impl FnOnce(&mut Translator) -> Result<(Typed, Typed)>,
    ) -> Result<Relation> {
        let how = match &*how.to_lowercase().replace('_', "") {
            "inner" => JoinType::Inner,
            "left" | "leftouter" => JoinType::Left,
            other => refuse!("a {other} join of the nearest rows"),
        };
        let (left, right) = (self.input(left)?, self.input(right)?);
        let numbered = self.query("SELECT *, monotonically_increasing_id() FROM t", &left, &[])?;
        let left = origins::inherit_by_place(numbered, &left.columns);
        let (id, both) =
            (left.columns[left.columns.len() - 1].value(), [&left.columns[..], &right.columns].concat());
        let mut translator = Translator::new(self, &both);
        let (distance, condition) = terms(&mut translator)?;
        let condition = translator.constant(condition);
        let mut joined = translator.analyzer.join(left, right, how, JoinCondition::On(&condition))?;
        joined.columns.retain(|column| column.expr() != id.expr);
        let (width, all) = (
            joined.visible().count(),
            joined.clone().project([joined.values(), vec![id, distance]].concat())?,
        );
        let (id, distance) = (format!("c{width}"), format!("c{}", width + 1));
        let place = format!("row_number() OVER (PARTITION BY {id} ORDER BY {distance} {order} NULLS LAST)");
        let text = format!("SELECT * EXCEPT ({id}, {distance}) FROM t QUALIFY {place} <= {count}");
        Ok(origins::inherit_by_place(self.query(&text, &all, &[])?, &joined.columns))
    }

    pub(super) fn nearest_by_join(&self, join: &'p proto::NearestByJoin) -> Result<Relation> {
        let order = if join.direction.eq_ignore_ascii_case("similarity") { "DESC" } else { "ASC" };
        self.nearest([&join.left, &join.right], &join.join_type, (order, join.num_results), |translator| {
            Ok((
                translator.resolve(given(&join.ranking_expression, "ranking")?, "nearestByJoin")?,
                Typed::literal(true),
            ))
        })
    }

    pub(super) fn as_of_join(&self, join: &'p proto::AsOfJoin) -> Result<Relation> {
        if !join.using_columns.is_empty() {
            refuse!("a join as of a time on columns' names; give a condition");
        }
        let binder = &self.analyzer.binder;
        self.nearest([&join.left, &join.right], &join.join_type, ("ASC", 1), |translator| {
            let mut resolve =
                |it: &Option<proto::Expression>| translator.resolve(given(it, "time")?, "a join");
            let (own, other) = (resolve(&join.left_as_of)?, resolve(&join.right_as_of)?);
            let (later, earlier) = if join.direction == "forward" { (other, own) } else { (own, other) };
            let since = binder.arithmetic(Arithmetic::Subtract, later.clone(), earlier.clone())?;
            let (is_within, is_before) = match (join.allow_exact_matches, &*join.direction) {
                (true, "nearest") => (Operator::LtEq, Typed::literal(true)),
                (false, "nearest") => (Operator::Lt, binder.compare(Operator::NotEq, earlier, later)?),
                (true, _) => (Operator::LtEq, binder.compare(Operator::LtEq, earlier, later)?),
                (false, _) => (Operator::Lt, binder.compare(Operator::Lt, earlier, later)?),
            };
            let distance = binder.call("abs", [since])?;
            let mut condition = is_before.expr.and(distance.expr.clone().is_not_null());
            if join.tolerance.is_some() {
                condition = condition
                    .and(binder.compare(is_within, distance.clone(), resolve(&join.tolerance)?)?.expr);
            }
            if join.join_expr.is_some() {
                condition = condition.and(binder.condition("a join", resolve(&join.join_expr)?)?);
            }
            Ok((distance, Typed::boolean(condition)))
        })
    }
}
