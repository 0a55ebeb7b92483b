//! Functions that take a lambda, such as `transform`.

use datafusion::arrow::datatypes::DataType;

use super::functions::{Definition, lookup};
use super::{Binder, Typed};
use crate::error::Result;

/// A lambda whose body has been resolved.
pub struct Lambda {
    /// A `LambdaVariable` for each type that was offered, also for those that the text does not name.
    pub parameters: Vec<Typed>,
    pub body: Typed,
}

/// A call with lambdas among its arguments.
pub struct LambdaCall<'b> {
    pub binder: &'b Binder,
    pub name: &'b str,
    /// The arguments before the first lambda.
    pub args: Vec<Typed>,
    /// How many parameters each lambda names.
    pub arities: Vec<usize>,
    /// Resolves one of the lambdas, given the types of its parameters.
    pub resolve: &'b dyn Fn(usize, &[DataType]) -> Result<Lambda>,
}

pub const FUNCTIONS: &[Definition<fn(LambdaCall) -> Result<Typed>>] = &[];

/// Gives `None` if no function of this name takes a lambda.
pub fn call(call: LambdaCall) -> Result<Option<Typed>> {
    lookup(FUNCTIONS, call.name, call.args.len() + call.arities.len())?.map(|build| build(call)).transpose()
}
