//! Functions that take a lambda, such as `transform`.

mod arrays;
mod body;
mod maps;

use std::cell::RefCell;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::LambdaVariable;

pub use self::arrays::transformed;
use super::functions::{Definition, lookup};
use super::{Binder, Typed, names};
use crate::analysis::Attribute;
use crate::error::{Result, bail};

/// What a parameter is called in the name of a column.
pub const PARAMETER_NAME: &str = "namedlambdavariable()";

/// A lambda whose body has been resolved.
pub struct Lambda {
    /// A [`parameter`] for each type that was offered, also for those that the text does not name.
    pub parameters: Vec<Typed>,
    pub body: Typed,
}

/// A call with lambdas among its arguments.
pub struct LambdaCall<'b> {
    pub binder: &'b Binder,
    pub name: &'b str,
    /// The arguments that are not lambdas.
    pub args: Vec<Typed>,
    /// How many parameters each lambda names.
    pub arities: Vec<usize>,
    /// Resolves one of the lambdas, given the types of its parameters.
    pub resolve: &'b dyn Fn(usize, &[DataType]) -> Result<Lambda>,
}

type Build = fn(&LambdaCall) -> Result<Typed>;

/// The least number of arguments has one lambda, and any further argument is a lambda too.
pub const FUNCTIONS: &[Definition<Build>] = &[
    ("transform", 2..=2, arrays::transform),
    ("filter", 2..=2, arrays::filter),
    ("exists", 2..=2, |call| arrays::quantify(call, true)),
    ("forall", 2..=2, |call| arrays::quantify(call, false)),
    ("aggregate reduce", 3..=4, arrays::aggregate),
    ("zip_with", 3..=3, arrays::zip_with),
    ("array_sort", 2..=2, arrays::sort),
    ("transform_keys", 2..=2, |call| maps::transform(call, 0)),
    ("transform_values", 2..=2, |call| maps::transform(call, 1)),
    ("map_filter", 2..=2, maps::filter),
    ("map_zip_with", 3..=3, maps::zip_with),
];

/// Gives `None` if no function of this name takes a lambda.
pub fn call(call: LambdaCall) -> Result<Option<Typed>> {
    let Some(build) = lookup(FUNCTIONS, call.name, call.args.len() + call.arities.len())? else {
        return Ok(None);
    };
    if !matches!(lookup(FUNCTIONS, call.name, call.args.len() + 1), Ok(Some(_)))
        || lookup(FUNCTIONS, call.name, call.args.len()).is_ok()
    {
        bail!(
            "INVALID_LAMBDA_FUNCTION_CALL",
            "{} has a lambda in the place of a value, or the reverse",
            call.name
        );
    }
    let spelled = RefCell::new(vec![names(&call.args)]);
    let spell = |body: &str, arity| {
        spelled
            .borrow_mut()
            .push(format!("lambdafunction({body}, {})", vec![PARAMETER_NAME; arity].join(", ")))
    };
    let arities = call.arities.clone();
    let resolve = |index, types: &[DataType]| {
        (call.resolve)(index, types).inspect(|it| spell(&it.body.name, arities[index]))
    };
    let value = build(&LambdaCall { resolve: &resolve, ..call })?;
    if matches!(call.name, "aggregate" | "reduce") && arities.len() == 1 {
        spell(PARAMETER_NAME, 1);
    }
    Ok(Some(value.named(format!("{}({})", call.name, spelled.borrow().join(", ")))))
}

/// A variable that no other lambda has.
pub fn parameter(name: &str, data_type: DataType) -> Typed {
    let id = Attribute::new(name, data_type.clone()).id;
    let field = Arc::new(Field::new(&id, data_type.clone(), true));
    Typed::new(Expr::LambdaVariable(LambdaVariable::new(id, Some(field))), data_type).named(name)
}

impl LambdaCall<'_> {
    /// One of the lambdas, which must name at least `least` of the parameters.
    fn lambda(&self, index: usize, least: usize, types: &[DataType]) -> Result<Lambda> {
        let arity = self.arities[index];
        if arity < least {
            bail!(
                "INVALID_LAMBDA_FUNCTION_CALL",
                "the lambda of {} needs {least} parameters, and has {arity}",
                self.name
            );
        }
        (self.resolve)(index, types)
    }

    fn predicate(&self, least: usize, types: &[DataType]) -> Result<Lambda> {
        let Lambda { parameters, body } = self.lambda(0, least, types)?;
        Ok(Lambda { parameters, body: self.binder.implicit(self.name, body, &DataType::Boolean)? })
    }
}
