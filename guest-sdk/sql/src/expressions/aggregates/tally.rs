//! Aggregates of the distinct values and how often each comes: `collect_set`, `mode` and the percentiles.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, UInt32Array, new_empty_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::Accumulator;

use super::{AggregateCall, custom};
use crate::error::{Result, bail, error, refuse};
use crate::expressions::items::{all_items, check_orderable, span};
use crate::expressions::{Typed, element_type, format, lists, names, with_canonical_nans};
use crate::types;

/// What a tree needs for an entry, besides the key's bytes.
const ENTRY_BYTES: usize = 48;

/// Makes the result of the values in their order, and of their counts. There is at least one.
type Finish = dyn Fn(ArrayRef, &[i64]) -> Result<ScalarValue> + Send + Sync;

/// What all the groups of one call share.
struct Recipe {
    value_type: DataType,
    converter: RowConverter,
    is_distinct: bool,
    empty: ScalarValue,
    finish: Box<Finish>,
}

/// A tree, so that its order is the same in every run.
struct Tally {
    recipe: Arc<Recipe>,
    counts: BTreeMap<Box<[u8]>, i64>,
    bytes: usize,
}

/// `args` are the value, and perhaps how many times it counts.
fn tally(
    mut call: AggregateCall,
    name: String,
    args: Vec<Typed>,
    empty: ScalarValue,
    finish: impl Fn(ArrayRef, &[i64]) -> Result<ScalarValue> + Send + Sync + 'static,
) -> Result<Typed> {
    check_orderable(call.name, &args[0])?;
    // DISTINCT stays on a call over a window, to be refused there.
    let (value_type, is_distinct) = (args[0].data_type.clone(), call.is_distinct);
    call.is_distinct &= call.window.is_some();
    let state = vec![types::array(value_type.clone()), types::array(DataType::Int64)];
    let converter = RowConverter::new(vec![SortField::new(value_type.clone())])?;
    let recipe = Arc::new(Recipe {
        value_type,
        converter,
        is_distinct,
        empty: empty.clone(),
        finish: Box::new(finish),
    });
    let name = if is_distinct { format!("distinct_{name}") } else { name };
    let function = custom::function(name, empty, state, move |_| {
        Ok(Box::new(Tally { recipe: recipe.clone(), counts: BTreeMap::new(), bytes: 0 }))
    });
    call.library(function, args)
}

fn as_list(items: ArrayRef) -> Result<ScalarValue> {
    Ok(ScalarValue::try_from_array(&lists(OffsetBuffer::from_lengths([items.len()]), items, None)?, 0)?)
}

pub fn collect_set(call: AggregateCall) -> Result<Typed> {
    let (args, empty) =
        (vec![call.args[0].clone().normalized()], as_list(new_empty_array(&call.args[0].data_type))?);
    tally(call, "collect_set".into(), args, empty, |values, _| as_list(values))
}

/// Of values that come equally often, Spark gives any, unless it is asked for the least or the greatest.
pub fn mode(mut call: AggregateCall) -> Result<Typed> {
    let is_ordered = !call.within_group.is_empty() || call.flag(1)?;
    let (value, takes_greatest) = match (call.args.len(), &std::mem::take(&mut call.within_group)[..]) {
        (0, [key]) => (key.value.clone(), key.options.descending),
        (1.., []) => (call.args[0].clone(), false),
        _ => bail!("INVALID_WITHIN_GROUP_EXPRESSION", "mode takes a value, or one key in WITHIN GROUP"),
    };
    let (name, empty) = (format!("mode_{takes_greatest}"), custom::null(&value.data_type)?);
    // Spark's name has the opposite order.
    let column = match is_ordered {
        true => format!(
            "mode() WITHIN GROUP (ORDER BY {}{})",
            value.name,
            if takes_greatest { "" } else { " DESC" }
        ),
        false => format!("mode({})", value.name),
    };
    let mode = tally(call, name, vec![value.normalized()], empty, move |values, counts| {
        let (places, count) = (0..counts.len(), |place: &usize| counts[*place]);
        let place = if takes_greatest { places.max_by_key(count) } else { places.rev().max_by_key(count) };
        Ok(ScalarValue::try_from_array(&values, place.expect("there is one"))?)
    });
    Ok(mode?.called(column))
}

/// The shares of the rows that percentiles are asked for.
struct Shares {
    each: Vec<f64>,
    is_array: bool,
}

impl Shares {
    fn of(call: &AggregateCall, given: &Typed) -> Result<Self> {
        let is_array = element_type(&given.data_type).is_some();
        let array = if is_array {
            given.clone()
        } else {
            call.binder.call("array", [call.binder.number(call.name, given.clone())?])?
        };
        let each =
            match call.binder.implicit(call.name, array, &types::array(DataType::Float64))?.constant()? {
                Some(ScalarValue::List(list)) if list.is_valid(0) => list
                    .value(0)
                    .as_primitive::<Float64Type>()
                    .iter()
                    .map(|it| it.filter(|it| (0.0..=1.0).contains(it)))
                    .collect(),
                _ => None,
            };
        Ok(Self {
            each: each.ok_or_else(|| given.mismatch(call.name, "constant percentages from 0 to 1"))?,
            is_array,
        })
    }

    fn null(&self, item: &DataType) -> Result<ScalarValue> {
        custom::null(&if self.is_array { types::array(item.clone()) } else { item.clone() })
    }

    fn result(&self, found: ArrayRef) -> Result<ScalarValue> {
        match self.is_array {
            true if found.is_empty() => self.null(found.data_type()),
            true => as_list(found),
            false => Ok(ScalarValue::try_from_array(&found, 0)?),
        }
    }
}

/// Finds the value that has a rank, counted from 1.
fn ranked(counts: &[i64], rank: f64) -> usize {
    let mut passed = 0.0;
    let reaches = |count: &i64| {
        passed += *count as f64;
        passed >= rank
    };
    counts.iter().position(reaches).unwrap_or(counts.len() - 1)
}

fn total(counts: &[i64]) -> f64 {
    counts.iter().map(|count| *count as f64).sum()
}

pub fn median(call: AggregateCall) -> Result<Typed> {
    let (value, half) = (call.args[0].clone(), Typed::literal(0.5));
    exact_percentile(call, vec![value], &half, false)
}

pub fn percentile(mut call: AggregateCall) -> Result<Typed> {
    call.args.resize(3, Typed::literal(1i64).named("1"));
    let (name, shares) = (call.spelled(), call.args[1].clone());
    if !call.args[2].data_type.is_integer() {
        return Err(call.args[2].mismatch(call.name, "an integer for the frequency"));
    }
    let args =
        vec![call.args[0].clone(), call.binder.implicit(call.name, call.args[2].clone(), &DataType::Int64)?];
    Ok(exact_percentile(call, args, &shares, false)?.called(name))
}

/// `percentile_cont` and `percentile_disc`
pub fn percentile_within_group(mut call: AggregateCall) -> Result<Typed> {
    let ([key], false) = (&std::mem::take(&mut call.within_group)[..], call.is_distinct) else {
        bail!(
            "INVALID_WITHIN_GROUP_EXPRESSION",
            "{} needs WITHIN GROUP (ORDER BY one key), and no DISTINCT",
            call.name
        );
    };
    let (shares, direction) = (call.args[0].clone(), if key.options.descending { " DESC" } else { "" });
    let name =
        format!("{}({}) WITHIN GROUP (ORDER BY {}{direction})", call.name, names(&call.args), key.value.name);
    Ok(exact_percentile(call, vec![key.value.clone()], &shares, key.options.descending)?.called(name))
}

fn exact_percentile(
    call: AggregateCall,
    mut args: Vec<Typed>,
    shares: &Typed,
    is_descending: bool,
) -> Result<Typed> {
    if types::is_interval(&args[0].data_type) {
        refuse!("{} of intervals", call.name);
    }
    args[0] = call.binder.implicit(call.name, args[0].clone(), &DataType::Float64)?;
    let (shares, is_discrete) = (Shares::of(&call, shares)?, call.name == "percentile_disc");
    let (name, empty) =
        (format!("{}{:?}_{is_descending}", call.name, shares.each), shares.null(&DataType::Float64)?);
    tally(call, name, args, empty, move |values, counts| {
        let (mut values, mut counts) =
            (values.as_primitive::<Float64Type>().values().to_vec(), counts.to_vec());
        if is_descending {
            values.reverse();
            counts.reverse();
        }
        let (at, total) = (|rank| values[ranked(&counts, rank)], total(&counts));
        let find = |share: &f64| {
            let position = (total - 1.0) * share;
            let (below, above) = (position.floor(), position.ceil());
            match (at(below + 1.0), at(above + 1.0)) {
                _ if is_discrete => at((total * share).ceil()),
                (lower, higher) if lower == higher => lower,
                (lower, higher) => (above - position) * lower + (position - below) * higher,
            }
        };
        shares.result(with_canonical_nans(Arc::new(Float64Array::from_iter_values(
            shares.each.iter().map(find),
        ))))
    })
}

/// The exact value, which is within any accuracy. Spark's is the same while there are few rows for its accuracy.
pub fn approximate_percentile(mut call: AggregateCall) -> Result<Typed> {
    call.args.resize(3, Typed::literal(10_000).named("10000"));
    if call.args[2].constant_integer()?.is_none_or(|accuracy| !(1..=i32::MAX.into()).contains(&accuracy)) {
        return Err(call.args[2].mismatch(call.name, "a constant INT above 0 for its accuracy"));
    }
    let value = match call.args[0].clone() {
        // Spark takes these through doubles, and gives them back with other digits.
        Typed { data_type: DataType::Decimal128(..), .. } => {
            refuse!("{} of DECIMAL values; cast them to DOUBLE, or use percentile", call.name)
        }
        time if types::is_datetime(&time.data_type) => time,
        other => call.binder.number_or_interval(call.name, other)?,
    };
    let (column, shares) = (call.spelled(), Shares::of(&call, &call.args[1])?);
    let (name, empty) = (format!("percentile_approx{:?}", shares.each), shares.null(&value.data_type)?);
    let found = tally(call, name, vec![value], empty, move |values, counts| {
        let places = shares.each.iter().map(|share| ranked(counts, (total(counts) * share).ceil()) as u32);
        shares.result(take(&values, &UInt32Array::from_iter_values(places), None)?)
    });
    Ok(found?.called(column))
}

impl Tally {
    fn add(&mut self, values: &ArrayRef, counts: Option<&ArrayRef>) -> Result<()> {
        let keys = self.recipe.converter.convert_columns(std::slice::from_ref(values))?;
        let counts = counts.map(|counts| counts.as_primitive::<Int64Type>());
        for row in (0..values.len())
            .filter(|row| !format::is_null(values, *row) && counts.is_none_or(|it| it.is_valid(*row)))
        {
            let (key, count) = (keys.row(row).data(), counts.map_or(1, |counts| counts.value(row)));
            match self.counts.get_mut(key) {
                _ if count < 0 => bail!(
                    "NEGATIVE_VALUES_IN_FREQUENCY_EXPRESSION",
                    "a frequency is {count}, and must not be negative"
                ),
                Some(_) if self.recipe.is_distinct => {}
                Some(known) => {
                    *known = known.checked_add(count).ok_or_else(|| {
                        error!("ARITHMETIC_OVERFLOW", "the frequencies do not fit in BIGINT")
                    })?
                }
                None if count == 0 => {}
                None => {
                    self.bytes += ENTRY_BYTES + key.len();
                    self.counts.insert(key.into(), count);
                }
            }
        }
        Ok(())
    }

    fn contents(&self) -> Result<(ArrayRef, Vec<i64>)> {
        if self.counts.is_empty() {
            return Ok((new_empty_array(&self.recipe.value_type), Vec::new()));
        }
        let (converter, parser) = (&self.recipe.converter, self.recipe.converter.parser());
        let values = converter.convert_rows(self.counts.keys().map(|key| parser.parse(key)))?.remove(0);
        Ok((values, self.counts.values().copied().collect()))
    }
}

impl std::fmt::Debug for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "a tally of {} values", self.counts.len())
    }
}

impl Accumulator for Tally {
    fn update_batch(&mut self, args: &[ArrayRef]) -> DataFusionResult<()> {
        Ok(self.add(&args[0], args.get(1))?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        for row in 0..states[0].len() {
            let part =
                |state: &ArrayRef| span(state, row).map(|own| all_items(state).slice(own.start, own.len()));
            if let Some((values, counts)) = part(&states[0]).zip(part(&states[1])) {
                self.add(&values, Some(&counts))?;
            }
        }
        Ok(())
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        let (values, counts) = self.contents()?;
        Ok(vec![as_list(values)?, as_list(Arc::new(Int64Array::from(counts)))?])
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        let (values, counts) = self.contents()?;
        Ok(if counts.is_empty() { self.recipe.empty.clone() } else { (self.recipe.finish)(values, &counts)? })
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.bytes
    }
}
