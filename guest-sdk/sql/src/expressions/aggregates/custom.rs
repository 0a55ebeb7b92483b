//! Makes an aggregate function of an accumulator of our own.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

use crate::error::Result;

type Start = dyn Fn(AccumulatorArgs) -> DataFusionResult<Box<dyn Accumulator>> + Send + Sync;

/// Like a kernel's, its name must hold whatever it has captured.
struct Custom {
    name: String,
    /// Its value for no rows.
    empty: ScalarValue,
    state: Vec<DataType>,
    signature: Signature,
    start: Box<Start>,
}

/// `state` has the types that partial results are sent in, and `empty` is the result for no rows.
pub fn function(
    name: impl Into<String>,
    empty: ScalarValue,
    state: Vec<DataType>,
    start: impl Fn(AccumulatorArgs) -> DataFusionResult<Box<dyn Accumulator>> + Send + Sync + 'static,
) -> Arc<AggregateUDF> {
    let signature = Signature::user_defined(Volatility::Immutable);
    Arc::new(Custom { name: name.into(), empty, state, signature, start: Box::new(start) }.into())
}

pub fn null(data_type: &DataType) -> Result<ScalarValue> {
    Ok(ScalarValue::try_new_null(data_type)?)
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.empty) == (&other.name, &other.empty)
    }
}

impl Eq for Custom {}

impl Hash for Custom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state)
    }
}

impl AggregateUDFImpl for Custom {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> DataFusionResult<Vec<DataType>> {
        Ok(types.into())
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(self.empty.data_type())
    }

    fn default_value(&self, _: &DataType) -> DataFusionResult<ScalarValue> {
        Ok(self.empty.clone())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> DataFusionResult<Vec<FieldRef>> {
        let field = |(place, it): (usize, &DataType)| {
            Field::new(format!("{}[{place}]", args.name), it.clone(), true).into()
        };
        Ok(self.state.iter().enumerate().map(field).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> DataFusionResult<Box<dyn Accumulator>> {
        (self.start)(args)
    }
}
