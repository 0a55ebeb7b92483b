//! Skewness, kurtosis, correlation and regression, from central moments.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::Accumulator;

use super::{AggregateCall, custom};
use crate::error::{Result, bail, refuse};
use crate::expressions::Typed;

/// The count, the mean, and the sums of the second to fourth powers of the deviations.
type OfOne = [f64; 5];
/// The count, the means of `y` and `x`, and the sums of the products of their deviations: `yy`, `xx` and `xy`.
type OfTwo = [f64; 6];

/// The operations are in Spark's order, so that the last digits are the same.
#[derive(Clone, Copy)]
struct Moments<const N: usize, F> {
    sums: [f64; N],
    /// Adds a row, whose values come first in the second array.
    update: fn([f64; N], [f64; N]) -> [f64; N],
    merge: fn([f64; N], [f64; N]) -> [f64; N],
    finish: F,
}

pub fn of_one(call: AggregateCall, finish: fn(OfOne) -> Option<f64>) -> Result<Typed> {
    Moments { sums: [0.0; _], update: update_one, merge: merge_one, finish: move |sums| Ok(finish(sums)) }
        .call(call)
}

pub fn of_two(call: AggregateCall, finish: fn(OfTwo) -> Option<f64>) -> Result<Typed> {
    Moments { sums: [0.0; _], update: update_two, merge: merge_two, finish: move |sums| Ok(finish(sums)) }
        .call(call)
}

pub fn correlation(call: AggregateCall) -> Result<Typed> {
    let finish = |[n, _, _, yy, xx, xy]: OfTwo| match (yy * xx).sqrt() {
        _ if n == 1.0 => Ok(None),
        0.0 => bail!(
            "DIVIDE_BY_ZERO",
            "corr has values that are all the same; use try_divide on covar_pop and stddev_pop to get NULL"
        ),
        spread => Ok(Some(xy / spread)),
    };
    // Spark's `corr` starts from its first argument, and the regressions from their second.
    let args = call.args.iter().rev().cloned().collect();
    Moments { sums: [0.0; _], update: update_two, merge: merge_two, finish }
        .call(AggregateCall { args, ..call })
}

fn update_one([n, mean, m2, m3, m4]: OfOne, [value, ..]: OfOne) -> OfOne {
    let (n, delta) = (n + 1.0, value - mean);
    let step = delta / n;
    let (delta2, step2) = (delta * delta, step * step);
    let m2 = m2 + delta * (delta - step);
    let m3 = m3 - 3.0 * step * m2 + delta * (delta2 - step2);
    [
        n,
        mean + step,
        m2,
        m3,
        m4 - 4.0 * step * m3 - 6.0 * step2 * m2 + delta * (delta * delta2 - step * step2),
    ]
}

fn merge_one([n1, mean, a2, a3, a4]: OfOne, [n2, other_mean, b2, b3, b4]: OfOne) -> OfOne {
    let (delta, n) = (other_mean - mean, n1 + n2);
    let step = delta / n;
    [
        n,
        mean + step * n2,
        a2 + b2 + delta * step * n1 * n2,
        a3 + b3 + step * step * delta * n1 * n2 * (n1 - n2) + 3.0 * step * (n1 * b2 - n2 * a2),
        a4 + b4
            + step * step * step * delta * n1 * n2 * (n1 * n1 - n1 * n2 + n2 * n2)
            + 6.0 * step * step * (n1 * n1 * b2 + n2 * n2 * a2)
            + 4.0 * step * (n1 * b3 - n2 * a3),
    ]
}

fn update_two([n, mean_y, mean_x, yy, xx, xy]: OfTwo, [y, x, ..]: OfTwo) -> OfTwo {
    let (n, dy, dx) = (n + 1.0, y - mean_y, x - mean_x);
    let (mean_y, mean_x) = (mean_y + dy / n, mean_x + dx / n);
    [n, mean_y, mean_x, yy + dy * (y - mean_y), xx + dx * (x - mean_x), xy + dx * (y - mean_y)]
}

fn merge_two(
    [n1, y, x, yy, xx, xy]: OfTwo,
    [n2, other_y, other_x, other_yy, other_xx, other_xy]: OfTwo,
) -> OfTwo {
    let (dy, dx, n) = (other_y - y, other_x - x, n1 + n2);
    let spread = |one: f64, other: f64| one * (other / n) * n1 * n2;
    [
        n,
        y + dy / n * n2,
        x + dx / n * n2,
        yy + other_yy + spread(dy, dy),
        xx + other_xx + spread(dx, dx),
        xy + other_xy + spread(dx, dy),
    ]
}

/// The rows that have no null, each filled up with zeros.
fn whole_rows<const N: usize>(columns: &[ArrayRef]) -> impl Iterator<Item = [f64; N]> {
    let rows = (0..columns[0].len()).filter(|row| columns.iter().all(|it| it.is_valid(*row)));
    rows.map(|row| {
        std::array::from_fn(|place| {
            columns.get(place).map_or(0.0, |it| it.as_primitive::<Float64Type>().value(row))
        })
    })
}

impl<const N: usize, F: Fn([f64; N]) -> Result<Option<f64>> + Copy + Send + Sync + 'static> Moments<N, F> {
    fn call(self, call: AggregateCall) -> Result<Typed> {
        if call.is_distinct {
            refuse!("{} with DISTINCT; select the distinct values in a subquery", call.name);
        }
        let state = vec![DataType::Float64; N];
        call.of_doubles(custom::function(call.name, ScalarValue::Float64(None), state, move |_| {
            Ok(Box::new(self))
        }))
    }
}

impl<const N: usize, F> std::fmt::Debug for Moments<N, F> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.sums.fmt(f)
    }
}

impl<const N: usize, F: Fn([f64; N]) -> Result<Option<f64>> + Send + Sync + 'static> Accumulator
    for Moments<N, F>
{
    fn update_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        self.sums = whole_rows(values).fold(self.sums, self.update);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        self.sums = whole_rows::<N>(states).filter(|sums| sums[0] > 0.0).fold(self.sums, self.merge);
        Ok(())
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        Ok(self.sums.map(ScalarValue::from).into())
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        Ok(if self.sums[0] > 0.0 { (self.finish)(self.sums)? } else { None }.into())
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}
