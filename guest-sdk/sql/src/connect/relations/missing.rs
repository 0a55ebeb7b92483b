//! `DataFrame.na`.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;

use super::{Planner, origins};
use crate::analysis::Relation;
use crate::connect::{given, literals, proto};
use crate::error::Result;
use crate::expressions::{Arithmetic, CastMode, Typed};

/// Whether a constant is meant for a column of a type, when it is given for several.
fn is_of_same_kind(one: &DataType, other: &DataType) -> bool {
    one == other || (one.is_numeric() && other.is_numeric())
}

impl<'p> Planner<'p> {
    /// NaN counts as missing.
    fn null_if_missing(&self, value: Typed) -> Result<Typed> {
        match value.data_type.is_floating() {
            true => self.analyzer.binder.call("nanvl", [value.clone(), Typed::null(&value.data_type)?]),
            false => Ok(value),
        }
    }

    pub(super) fn fill_na(&self, fill: &'p proto::NaFill) -> Result<Relation> {
        let (input, binder) = (self.input(&fill.input)?, &self.analyzer.binder);
        let (mut values, is_for_all) = (input.values(), fill.values.len() == 1);
        for (place, filler) in self.places_of(&input, &fill.cols)?.into_iter().zip(fill.values.iter().cycle())
        {
            let (old, filler) = (values[place].clone(), literals::value(binder, filler)?);
            if !is_for_all || is_of_same_kind(&old.data_type, &filler.data_type) {
                let filler = binder.cast(filler, &old.data_type, CastMode::Ansi)?;
                values[place] =
                    binder.call("coalesce", [self.null_if_missing(old.clone())?, filler])?.named(old.name);
            }
        }
        Ok(origins::inherit(input.clone().project(values)?, &input.columns))
    }

    pub(super) fn drop_na(&self, drop: &'p proto::NaDrop) -> Result<Relation> {
        let (input, binder) = (self.input(&drop.input)?, &self.analyzer.binder);
        let (values, places) = (input.values(), self.places_of(&input, &drop.cols)?);
        let is_present = |place: &usize| {
            let is_present = Typed::boolean(self.null_if_missing(values[*place].clone())?.expr.is_not_null());
            binder.cast(is_present, &DataType::Int32, CastMode::Ansi)
        };
        let mut counts = places.iter().map(is_present).collect::<Result<Vec<_>>>()?;
        // In pairs, so that a wide table makes no deep expression.
        while counts.len() > 1 {
            let sum = |pair: &[Typed]| {
                pair[1..]
                    .iter()
                    .try_fold(pair[0].clone(), |a, b| binder.arithmetic(Arithmetic::Add, a, b.clone()))
            };
            counts = counts.chunks(2).map(sum).collect::<Result<_>>()?;
        }
        let least = Typed::literal(drop.min_non_nulls.unwrap_or(places.len() as i32));
        let is_kept = binder.compare(Operator::GtEq, counts.pop().unwrap_or(Typed::literal(0)), least)?;
        input.then(|plan| plan.filter(is_kept.expr))
    }

    pub(super) fn replace(&self, replace: &'p proto::NaReplace) -> Result<Relation> {
        let (input, binder) = (self.input(&replace.input)?, &self.analyzer.binder);
        let mut values = input.values();
        for place in self.places_of(&input, &replace.cols)? {
            let (own, mut branches) = (values[place].clone(), Vec::new());
            for pair in &replace.replacements {
                let [old, new] =
                    [&pair.old_value, &pair.new_value].map(|it| literals::value(binder, given(it, "value")?));
                let (old, new) = (old?, new?);
                if is_of_same_kind(&own.data_type, &old.data_type) {
                    branches.push((
                        binder.compare(Operator::Eq, own.clone(), old)?,
                        binder.cast(new, &own.data_type, CastMode::Ansi)?,
                    ));
                }
            }
            if !branches.is_empty() {
                values[place] = binder.case(branches, Some(own.clone()))?.named(own.name);
            }
        }
        Ok(origins::inherit(input.clone().project(values)?, &input.columns))
    }
}
