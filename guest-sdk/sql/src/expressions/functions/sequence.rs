//! `sequence`, of integers, dates or timestamps.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, IntervalYearMonthType};

use super::{Call, Scalar};
use crate::error::{Result, bail};
use crate::expressions::datetime_arithmetic::{add_to_time, in_range};
use crate::expressions::items::check_count;
use crate::expressions::kernel::Kernel;
use crate::expressions::zone::MICROS_PER_DAY;
use crate::expressions::{Typed, Zone, lists};
use crate::types::{self, DAY_TIME, YEAR_MONTH};

pub const FUNCTIONS: &[Scalar] = &[("sequence", 2..=3, sequence)];

/// How the steps of a sequence are taken.
#[derive(Clone, Copy)]
struct Walk {
    /// For dates and timestamps.
    zone: Option<Zone>,
    /// The microseconds in a day for dates, and otherwise 1.
    unit: i64,
    is_by_months: bool,
}

fn sequence(Call { binder, name, mut args }: Call) -> Result<Typed> {
    let interval =
        args.iter().any(|arg| types::is_datetime(&arg.data_type)).then(|| args.split_off(2).pop()).flatten();
    if let Some(text) = args.iter().find(|arg| arg.data_type == types::STRING) {
        return Err(text.mismatch(name, "integers, dates or timestamps"));
    }
    let mut args = binder.unify(name, args)?;
    let item = args[0].data_type.clone();
    let (zone, unit) = match item {
        DataType::Date32 => (Some(Zone::UTC), MICROS_PER_DAY),
        DataType::Timestamp(_, None) => (Some(Zone::UTC), 1),
        DataType::Timestamp(..) => (Some(binder.zone), 1),
        _ if item.is_integer() => (None, 1),
        _ => return Err(args[0].mismatch(name, "integers, dates or timestamps")),
    };
    let walk =
        Walk { zone, unit, is_by_months: interval.as_ref().is_some_and(|it| it.data_type == YEAR_MONTH) };
    if let Some(step) = interval {
        args.push(if walk.is_by_months { step } else { binder.implicit(name, step, &DAY_TIME)? });
    }
    let returns = types::array(item.clone());
    let run = move |args: &[ArrayRef]| {
        let numbers = |arg: &ArrayRef| match arg.as_primitive_opt::<IntervalYearMonthType>() {
            Some(months) => Ok(months.unary::<_, Int64Type>(i64::from)),
            None => Ok(cast(arg, &DataType::Int64)?.as_primitive::<Int64Type>().clone()),
        };
        let args = args.iter().map(numbers).collect::<Result<Vec<_>>>()?;
        let nulls = args.iter().fold(None, |all, arg| NullBuffer::union(all.as_ref(), arg.nulls()));
        let (mut items, mut lengths) = (Vec::new(), Vec::new());
        for row in 0..args[0].len() {
            let before = items.len();
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                walk.add(
                    args[0].value(row),
                    args[1].value(row),
                    args.get(2).map(|it| it.value(row)),
                    &mut items,
                )?;
            }
            lengths.push(items.len() - before);
        }
        lists(OffsetBuffer::from_lengths(lengths), cast(&Int64Array::from(items), &item)?, nulls)
    };
    // A constant would be copied for each row without a look at its size.
    Ok(Kernel::new(name, returns, run).unfolded().call(args))
}

impl Walk {
    fn add(self, start: i64, stop: i64, step: Option<i64>, items: &mut Vec<i64>) -> Result<()> {
        let usual = if self.zone.is_some() { MICROS_PER_DAY } else { 1 };
        let step = step.unwrap_or(if start <= stop { usual } else { -usual });
        if start != stop && step.signum() != stop.cmp(&start) as i64 {
            bail!(
                "ILLEGAL_SEQUENCE_BOUNDARIES",
                "the step of a sequence must lead from its start to its end"
            );
        } else if !self.is_by_months && self.unit > 1 && step / self.unit == 0 {
            bail!("ILLEGAL_SEQUENCE_BOUNDARIES", "the step of a sequence of dates must be at least a day");
        } else if stop.checked_sub(start).is_none() {
            bail!("ARITHMETIC_OVERFLOW", "the ends of a sequence are further apart than a BIGINT holds");
        } else if step == 0 {
            items.push(start);
            return Ok(());
        }
        let (start, stop) = in_range(start.checked_mul(self.unit).zip(stop.checked_mul(self.unit)))?;
        let longest_step =
            u128::from(step.unsigned_abs()) * if self.is_by_months { 31 * MICROS_PER_DAY as u128 } else { 1 };
        let least = usize::try_from(u128::from(start.abs_diff(stop)) / longest_step).unwrap_or(usize::MAX);
        check_count(items.len().saturating_add(least))?;
        let mut last = start;
        for count in 0.. {
            let next = match self.zone {
                None => last.checked_add(if count > 0 { step } else { 0 }),
                Some(zone) => self.time_after(zone, start, step, count),
            };
            let Some(next) = next.filter(|next| if step > 0 { *next <= stop } else { *next >= stop }) else {
                break;
            };
            items.push(next.div_euclid(self.unit));
            last = next;
        }
        check_count(items.len())
    }

    /// Each time is counted from the start, so that a short month does not pull the later ones back.
    fn time_after(self, zone: Zone, start: i64, step: i64, count: i64) -> Option<i64> {
        if self.is_by_months {
            return add_to_time(zone, start, step.checked_mul(count)?.try_into().ok()?, 0);
        }
        let rest = step % MICROS_PER_DAY;
        add_to_time(zone, start, 0, (step - rest).checked_mul(count)?)?.checked_add(rest.checked_mul(count)?)
    }
}
