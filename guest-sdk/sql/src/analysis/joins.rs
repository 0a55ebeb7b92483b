//! Joins, with `ON`, `USING` or `NATURAL`, and lateral ones.

use std::sync::Arc;

use datafusion::common::{JoinType, Spans};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, Subquery};
use datafusion::sql::sqlparser::ast::{self, Ident, JoinConstraint, JoinOperator, TableFactor};

use super::generators::Generator;
use super::scope::{Scope, find};
use super::subqueries::settle_condition;
use super::{Analyzer, Relation, from};
use crate::error::{Result, error, refuse};
use crate::expressions::connect;
use crate::types::same_name;

pub enum JoinCondition<'q> {
    None,
    On(&'q ast::Expr),
    Using(Vec<Ident>),
    Natural,
}

impl Analyzer<'_> {
    pub(super) fn joined(&self, table: &ast::TableWithJoins) -> Result<Relation> {
        table.joins.iter().try_fold(self.factor(&table.relation)?, |left, join| {
            let (join_type, constraint) = match &join.join_operator {
                JoinOperator::Join(it) | JoinOperator::Inner(it) | JoinOperator::CrossJoin(it) => {
                    (JoinType::Inner, it)
                }
                JoinOperator::Left(it) | JoinOperator::LeftOuter(it) => (JoinType::Left, it),
                JoinOperator::Right(it) | JoinOperator::RightOuter(it) => (JoinType::Right, it),
                JoinOperator::FullOuter(it) => (JoinType::Full, it),
                JoinOperator::Semi(it) | JoinOperator::LeftSemi(it) => (JoinType::LeftSemi, it),
                JoinOperator::Anti(it) | JoinOperator::LeftAnti(it) => (JoinType::LeftAnti, it),
                _ => refuse!("this kind of join"),
            };
            let condition = match constraint {
                JoinConstraint::On(condition) => JoinCondition::On(condition),
                JoinConstraint::Using(names) => {
                    JoinCondition::Using(names.iter().flat_map(from::parts).collect())
                }
                JoinConstraint::Natural => JoinCondition::Natural,
                JoinConstraint::None => JoinCondition::None,
            };
            self.join_factor(left, &join.relation, join_type, condition)
        })
    }

    /// The right side may be lateral, and use the columns of the left.
    pub(super) fn join_factor(
        &self,
        left: Relation,
        right: &TableFactor,
        join_type: JoinType,
        condition: JoinCondition,
    ) -> Result<Relation> {
        match right {
            TableFactor::Function { lateral: true, name, args, alias, .. }
                if super::generators::NAMES.contains(&&*name.to_string().to_lowercase()) =>
            {
                let name = name.to_string().to_lowercase();
                let args = Scope::new(self, &left.columns).argument_list(&name, args)?;
                let mut generator = Generator::new(&self.binder, &name, args)?;
                if let Some(alias) = alias {
                    generator = generator
                        .named(&Vec::from_iter(alias.columns.iter().map(|it| it.name.clone())))?
                        .qualified(&alias.name.value);
                }
                match (join_type, condition) {
                    (JoinType::Inner, JoinCondition::None) => generator.apply(left),
                    (JoinType::Inner, JoinCondition::On(condition)) => {
                        self.filter(generator.apply(left)?, condition)
                    }
                    _ => refuse!("this kind of join with LATERAL {name}; use LATERAL VIEW OUTER"),
                }
            }
            TableFactor::Derived { lateral: true, .. } => {
                let right = self.within(&left.columns).factor(right)?;
                self.join(left, right.lateral(), join_type, condition)
            }
            _ => self.join(left, self.factor(right)?, join_type, condition),
        }
    }

    pub fn join(
        &self,
        left: Relation,
        right: Relation,
        join_type: JoinType,
        condition: JoinCondition,
    ) -> Result<Relation> {
        let both = [&left.columns[..], &right.columns].concat();
        let condition = match condition {
            JoinCondition::None => None,
            JoinCondition::On(condition) => {
                Some(settle_condition(self.binder.condition("ON", self.resolve(condition, &both, "ON")?)?)?)
            }
            JoinCondition::Using(names) => return self.join_using(left, right, join_type, &names),
            JoinCondition::Natural => {
                let shared = left
                    .visible()
                    .filter(|column| right.visible().any(|other| same_name(&column.name, &other.name)));
                let names = Vec::from_iter(shared.map(|column| Ident::new(&column.name)));
                return self.join_using(left, right, join_type, &names);
            }
        };
        join_on(left, right, join_type, condition)
    }

    /// The keys come first, once each. Each side's own key is hidden.
    fn join_using(
        &self,
        left: Relation,
        right: Relation,
        join_type: JoinType,
        names: &[Ident],
    ) -> Result<Relation> {
        let (mut conditions, mut keys, mut hidden) = (Vec::new(), Vec::new(), Vec::new());
        for name in names {
            let side = |relation: &Relation, side: &str| {
                let missing = || {
                    error!(
                        "UNRESOLVED_USING_COLUMN_FOR_JOIN",
                        "the {side} side of the join has no column `{}`", name.value
                    )
                    .at(name.span)
                };
                Ok::<_, crate::Error>(
                    find(&relation.columns, std::slice::from_ref(name))?.ok_or_else(missing)?.0.clone(),
                )
            };
            let (own, other) = (side(&left, "left")?, side(&right, "right")?);
            conditions.push(self.binder.compare(Operator::Eq, own.value(), other.value())?.expr);
            keys.push(match join_type {
                JoinType::Full => {
                    self.binder.call("coalesce", [own.value(), other.value()])?.named(&own.name)
                }
                JoinType::Right => other.value(),
                _ => own.value(),
            });
            hidden.extend([own.id, other.id]);
        }
        let mut joined = join_on(left, right, join_type, connect(Operator::And, conditions))?.extend(keys)?;
        joined.columns.iter_mut().for_each(|column| column.is_hidden |= hidden.contains(&column.id));
        joined.columns.rotate_right(names.len());
        Ok(joined)
    }
}

impl Relation {
    /// Marks the right side of a join as one that may use the columns of the left.
    pub fn lateral(mut self) -> Self {
        let outer_ref_columns = self.plan.all_out_ref_exprs();
        if !outer_ref_columns.is_empty() {
            let subquery = Arc::new(self.plan);
            self.plan = LogicalPlan::Subquery(Subquery { subquery, outer_ref_columns, spans: Spans::new() });
        }
        self
    }
}

fn join_on(
    mut left: Relation,
    right: Relation,
    join_type: JoinType,
    condition: Option<Expr>,
) -> Result<Relation> {
    if !matches!(join_type, JoinType::LeftSemi | JoinType::LeftAnti) {
        left.columns.extend(right.columns);
    }
    let joined = left.then(|plan| match (join_type, condition) {
        (JoinType::Inner, None) => plan.cross_join(right.plan),
        (_, condition) => {
            plan.join_on(right.plan, join_type, [condition.unwrap_or(datafusion::logical_expr::lit(true))])
        }
    });
    joined?.bounded()
}
