//! Aggregates that choose the value of one row: `first`, `last`, `min_by` and `max_by`.

use std::cmp::Ordering;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use datafusion::error::Result as DataFusionResult;
use datafusion::functions_aggregate::first_last::{first_value_udaf, last_value_udaf};
use datafusion::functions_window::nth_value::{first_value_udwf, last_value_udwf};
use datafusion::logical_expr::Accumulator;

use super::{AggregateCall, custom};
use crate::error::{Result, refuse};
use crate::expressions::items::{check_orderable, sort_keys};
use crate::expressions::{Typed, format};

pub fn first_or_last(mut call: AggregateCall, is_first: bool) -> Result<Typed> {
    call.ignores_nulls |= call.flag(1)?;
    call.args.truncate(1);
    let (value, name) = (call.args[0].clone(), call.spelled());
    let chosen = if call.window.is_some() && call.filter.is_none() && !call.is_distinct {
        call.over(
            if is_first { first_value_udwf() } else { last_value_udwf() },
            vec![value.expr],
            value.data_type,
        )
    } else {
        call.library(if is_first { first_value_udaf() } else { last_value_udaf() }, vec![value])
    };
    Ok(chosen?.called(name))
}

/// The value of the row with the best key so far. As in Spark, the later of two equal keys wins.
#[derive(Debug)]
struct Best {
    /// How a key compares to the best one if it loses.
    losing: Ordering,
    value: ScalarValue,
    key: ScalarValue,
    key_bytes: Option<Box<[u8]>>,
}

pub fn by_key(call: AggregateCall, losing: Ordering) -> Result<Typed> {
    if call.args.len() > 2 {
        refuse!("{} with a number of values; slice a sorted collect_list", call.name);
    }
    check_orderable(call.name, &call.args[1])?;
    let state = Vec::from_iter(call.args.iter().map(|arg| arg.data_type.clone()));
    let (value, key) = (custom::null(&state[0])?, custom::null(&state[1])?);
    let function = custom::function(call.name, value.clone(), state, move |_| {
        Ok(Box::new(Best { losing, value: value.clone(), key: key.clone(), key_bytes: None }))
    });
    call.library(function, call.args.clone())
}

impl Accumulator for Best {
    fn update_batch(&mut self, args: &[ArrayRef]) -> DataFusionResult<()> {
        let (keys, mut best) = (sort_keys(&args[1])?, None);
        for row in (0..args[1].len()).filter(|row| !format::is_null(&args[1], *row)) {
            let to_beat = best.map(|best| keys.row(best).data()).or(self.key_bytes.as_deref());
            if to_beat.is_none_or(|to_beat| keys.row(row).data().cmp(to_beat) != self.losing) {
                best = Some(row);
            }
        }
        if let Some(row) = best {
            self.value = ScalarValue::try_from_array(&args[0], row)?.compacted();
            self.key = ScalarValue::try_from_array(&args[1], row)?.compacted();
            self.key_bytes = Some(keys.row(row).data().into());
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        Ok(vec![self.value.clone(), self.key.clone()])
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        Ok(self.value.clone())
    }

    fn size(&self) -> usize {
        self.value.size() + 2 * self.key.size()
    }
}
