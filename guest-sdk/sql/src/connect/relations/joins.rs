//! The steps that combine two DataFrames.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::JoinType;
use datafusion::sql::sqlparser::ast::Ident;

use super::columns::reconciled;
use super::{Planner, origins};
use crate::analysis::{JoinCondition, Relation, distinct, find};
use crate::connect::expressions::Translator;
use crate::connect::given;
use crate::connect::proto::relation::RelType;
use crate::connect::proto::set_operation::SetOpType;
use crate::connect::proto::{self, join};
use crate::error::{Result, bail};
use crate::types::{self, same_name};

impl<'p> Planner<'p> {
    pub(super) fn join(&self, join: &'p proto::Join) -> Result<Relation> {
        let (left, right) = (self.input(&join.left)?, self.input(&join.right)?);
        self.join_on(left, right, join.join_type(), join.join_condition.as_ref(), &join.using_columns)
    }

    pub(super) fn lateral_join(&self, join: &'p proto::LateralJoin) -> Result<Relation> {
        let left = self.input(&join.left)?;
        if let (
            Some(RelType::UnresolvedTableValuedFunction(function)),
            None,
            join::JoinType::Inner | join::JoinType::Cross,
        ) = (&given(&join.right, "input")?.rel_type, &join.join_condition, join.join_type())
        {
            return self.generate(function, left);
        }
        let right = self.within(&left.columns).input(&join.right)?.lateral();
        self.join_on(left, right, join.join_type(), join.join_condition.as_ref(), &[])
    }

    fn join_on(
        &self,
        left: Relation,
        right: Relation,
        how: join::JoinType,
        on: Option<&proto::Expression>,
        using: &[String],
    ) -> Result<Relation> {
        let how = match how {
            join::JoinType::Unspecified | join::JoinType::Inner | join::JoinType::Cross => JoinType::Inner,
            join::JoinType::FullOuter => JoinType::Full,
            join::JoinType::LeftOuter => JoinType::Left,
            join::JoinType::RightOuter => JoinType::Right,
            join::JoinType::LeftAnti => JoinType::LeftAnti,
            join::JoinType::LeftSemi => JoinType::LeftSemi,
        };
        let both = [&left.columns[..], &right.columns].concat();
        let mut translator = Translator::new(self, &both);
        if let Some(on) = on.map(|on| translator.one(on)).transpose()? {
            return translator.analyzer.join(left, right, how, JoinCondition::On(&on));
        } else if using.is_empty() {
            return self.analyzer.join(left, right, how, JoinCondition::None);
        }
        let joined = self.analyzer.join(
            left,
            right,
            how,
            JoinCondition::Using(using.iter().map(Ident::new).collect()),
        )?;
        // Each key now stands for the side's column that it repeats.
        let mut joined = origins::inherit(joined, &both);
        let keys = joined.columns[..using.len()].to_vec();
        joined.columns.retain(|it| !(it.is_hidden && origins::is_among(it, &keys)));
        Ok(joined)
    }

    pub(super) fn set_operation(&self, operation: &'p proto::SetOperation) -> Result<Relation> {
        let (mut left, mut right) = (self.input(&operation.left_input)?, self.input(&operation.right_input)?);
        let old = left.columns.clone();
        if operation.by_name() {
            (left, right) = self.by_name(left, right, operation.allow_missing_columns())?;
        }
        let combined = match operation.set_op_type() {
            SetOpType::Union if operation.is_all() => self.analyzer.union(vec![left, right])?,
            SetOpType::Union => distinct(self.analyzer.union(vec![left, right])?)?,
            other => {
                self.analyzer.compare_rows(left, right, other == SetOpType::Intersect, operation.is_all())?
            }
        };
        Ok(origins::inherit_by_place(combined, &old))
    }

    /// Both sides, with the same columns in the same order.
    fn by_name(&self, left: Relation, right: Relation, allows_missing: bool) -> Result<(Relation, Relation)> {
        let is_new = |name: &&String| !left.visible().any(|own| same_name(&own.name, name));
        let names =
            left.visible().map(|it| &it.name).chain(right.visible().map(|it| &it.name).filter(is_new));
        let (mut left_values, mut right_values, binder) = (Vec::new(), Vec::new(), &self.analyzer.binder);
        for name in names {
            let value_in = |side: &Relation| {
                Ok::<_, crate::Error>(find(&side.columns, &[Ident::new(name)])?.map(|it| it.0.value()))
            };
            let (one, other) = (value_in(&left)?, value_in(&right)?);
            if (one.is_none() || other.is_none()) && !allows_missing {
                bail!(
                    "UNRESOLVED_COLUMN_AMONG_FIELD_NAMES",
                    "only one side of unionByName has `{name}`; give allowMissingColumns=True"
                );
            }
            for (own, theirs, values) in [(&one, &other, &mut left_values), (&other, &one, &mut right_values)]
            {
                let [first, second] =
                    [&one, &other].map(|it| it.as_ref().map_or(&DataType::Null, |it| &it.data_type));
                let own_type = own.as_ref().or(theirs.as_ref()).map_or(&DataType::Null, |it| &it.data_type);
                values.push(
                    reconciled(
                        binder,
                        own.clone(),
                        &with_fields_of(own_type, first, second, allows_missing)?,
                    )?
                    .named(name),
                );
            }
        }
        Ok((left.project(left_values)?, right.project(right_values)?))
    }
}

/// `own`, with the fields of both structs, and in the order of the first.
fn with_fields_of(
    own: &DataType,
    first: &DataType,
    second: &DataType,
    allows_missing: bool,
) -> Result<DataType> {
    let (DataType::Struct(own_fields), DataType::Struct(one), DataType::Struct(other)) = (own, first, second)
    else {
        if !crate::commands::has_same_fields(first, second) {
            bail!(
                "INCOMPATIBLE_COLUMN_TYPE",
                "unionByName cannot match the fields of {} and {}; cast one",
                types::upper(first),
                types::upper(second)
            );
        }
        return Ok(own.clone());
    };
    let type_in = |fields: &datafusion::arrow::datatypes::Fields, name: &str| {
        fields.iter().find(|it| same_name(it.name(), name)).map(|it| it.data_type().clone())
    };
    let fields = one.iter().chain(other.iter().filter(|it| type_in(one, it.name()).is_none())).map(|field| {
        let name = field.name();
        match (type_in(own_fields, name), type_in(one, name), type_in(other, name)) {
            (Some(own), Some(first), Some(second)) => {
                Ok((name, with_fields_of(&own, &first, &second, allows_missing)?))
            }
            _ if allows_missing => Ok((name, field.data_type().clone())),
            _ => bail!(
                "FIELD_NOT_FOUND",
                "only one side of unionByName has the field `{name}`; give allowMissingColumns=True"
            ),
        }
    });
    Ok(types::structure(fields.collect::<Result<Vec<_>>>()?))
}
