//! Skewness, kurtosis, correlation and regression, from central moments.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::Accumulator;

use super::{AggregateCall, custom};
use crate::error::{Result, refuse};
use crate::expressions::Typed;

/// The count, the mean, and the sums of the second to fourth powers of the deviations.
pub type OfOne = [f64; 5];
/// The count, the means of `y` and `x`, and the sums of the products of their deviations: `yy`, `xx` and `xy`.
pub type OfTwo = [f64; 6];

#[derive(Debug)]
struct Moments<const N: usize> {
    sums: [f64; N],
    merge: fn([f64; N], [f64; N]) -> [f64; N],
    finish: fn([f64; N]) -> Option<f64>,
}

pub fn of_one(call: AggregateCall, finish: fn(OfOne) -> Option<f64>) -> Result<Typed> {
    build(call, finish, |[n1, mean, a2, a3, a4], [n2, other_mean, b2, b3, b4]| {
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
    })
}

pub fn of_two(call: AggregateCall, finish: fn(OfTwo) -> Option<f64>) -> Result<Typed> {
    build(call, finish, |[n1, y, x, yy, xx, xy], [n2, other_y, other_x, other_yy, other_xx, other_xy]| {
        let (dy, dx, n) = (other_y - y, other_x - x, n1 + n2);
        let spread = |one: f64, other: f64| one * (other / n) * n1 * n2;
        [
            n,
            y + dy / n * n2,
            x + dx / n * n2,
            yy + other_yy + spread(dy, dy),
            xx + other_xx + spread(dx, dx),
            xy + other_xy + spread(dy, dx),
        ]
    })
}

fn build<const N: usize>(
    call: AggregateCall,
    finish: fn([f64; N]) -> Option<f64>,
    merge: fn([f64; N], [f64; N]) -> [f64; N],
) -> Result<Typed> {
    if call.is_distinct {
        refuse!("{} with DISTINCT; select the distinct values in a subquery", call.name);
    }
    call.of_doubles(custom::function(
        call.name,
        ScalarValue::Float64(None),
        vec![DataType::Float64; N],
        move |_| Ok(Box::new(Moments { sums: [0.0; N], merge, finish })),
    ))
}

impl<const N: usize> Moments<N> {
    /// Merges each row that has no null, with its values put into `template` from `first` on.
    fn add(&mut self, columns: &[ArrayRef], mut template: [f64; N], first: usize) {
        let columns = Vec::from_iter(columns.iter().map(|it| it.as_primitive::<Float64Type>()));
        for row in (0..columns[0].len()).filter(|row| columns.iter().all(|it| it.is_valid(*row))) {
            template[first..].iter_mut().zip(&columns).for_each(|(sum, column)| *sum = column.value(row));
            if template[0] > 0.0 {
                self.sums = (self.merge)(self.sums, template);
            }
        }
    }
}

impl<const N: usize> Accumulator for Moments<N> {
    /// A row is a group of one, whose means are its values.
    fn update_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        self.add(values, std::array::from_fn(|place| f64::from(place == 0)), 1);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        self.add(states, [0.0; N], 0);
        Ok(())
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        Ok(self.sums.map(ScalarValue::from).into())
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        Ok((self.finish)(self.sums).filter(|_| self.sums[0] > 0.0).into())
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}
