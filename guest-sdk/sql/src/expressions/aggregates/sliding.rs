//! Aggregates over a frame that rows leave.
//!
//! As in Spark, each frame is aggregated anew. Most aggregates cannot take a row back, and a sum of doubles that does
//! so loses its small values beside a large one, and stays NaN after an infinity.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF};
use datafusion::physical_expr::PhysicalExprRef;

use super::custom;

#[derive(Debug)]
struct Frame {
    function: Arc<AggregateUDF>,
    return_field: FieldRef,
    schema: Schema,
    exprs: Vec<PhysicalExprRef>,
    expr_fields: Vec<FieldRef>,
    ignore_nulls: bool,
    /// The arguments for the rows in the frame, in the pieces that they came in.
    pieces: VecDeque<Vec<ArrayRef>>,
}

pub fn replayed(function: Arc<AggregateUDF>, returns: &DataType) -> Result<Arc<AggregateUDF>> {
    let (name, empty) = (format!("sliding_{}", function.name()), function.default_value(returns)?);
    Ok(custom::function(name, empty, Vec::new(), move |args| {
        Ok(Box::new(Frame {
            function: function.clone(),
            return_field: args.return_field,
            schema: args.schema.clone(),
            exprs: args.exprs.into(),
            expr_fields: args.expr_fields.into(),
            ignore_nulls: args.ignore_nulls,
            pieces: VecDeque::new(),
        }))
    }))
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.pieces.push_back(values.into());
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let mut leaving = values[0].len();
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece[0].len() <= leaving) {
            leaving -= piece[0].len();
        }
        for values in self.pieces.front_mut().into_iter().flatten() {
            *values = values.slice(leaving, values.len() - leaving);
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut fresh = self.function.accumulator(AccumulatorArgs {
            return_field: self.return_field.clone(),
            schema: &self.schema,
            ignore_nulls: self.ignore_nulls,
            order_bys: &[],
            is_reversed: false,
            name: self.function.name(),
            is_distinct: false,
            exprs: &self.exprs,
            expr_fields: &self.expr_fields,
        })?;
        self.pieces.iter().try_for_each(|piece| fresh.update_batch(piece))?;
        fresh.evaluate()
    }

    /// The rows themselves belong to the window's operator.
    fn size(&self) -> usize {
        size_of_val(self) + self.pieces.capacity() * size_of::<Vec<ArrayRef>>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame has no partial result")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame has no partial result")
    }
}
