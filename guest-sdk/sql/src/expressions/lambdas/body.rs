//! Evaluates the body of a lambda within a kernel.
//!
//! What the body uses of its row becomes further arguments of the kernel. So the optimiser sees an ordinary call, and
//! never moves a part of the body to where it would run on other values.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array, new_empty_array};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ident};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExprRef;

use super::Lambda;
use crate::error::{Result, error};
use crate::execution::{BATCH_ROWS, frames};
use crate::expressions::items::{check_count, inner_count};
use crate::expressions::kernel::{Kernel, guarded};
use crate::expressions::{Typed, compile, evaluate};

/// How many items of a row's own arrays are copied at a time, for a body that uses them.
const MAX_COPIED: usize = 1 << 20;

/// A body whose columns are its parameters, and then what it has captured.
struct Compiled {
    expr: Expr,
    returns: DataType,
    /// Made for the first batch, which shows the types of what is captured.
    physical: OnceLock<Result<PhysicalExprRef>>,
}

/// A body, with the values that it has captured in one batch.
pub struct Body<'b> {
    compiled: &'b Compiled,
    captured: &'b [ArrayRef],
}

/// Calls a kernel that is given its arguments, and a body to evaluate.
pub fn call_with(
    name: &str,
    mut args: Vec<Typed>,
    lambda: Lambda,
    returns: DataType,
    run: impl Fn(&[ArrayRef], &Body) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Result<Typed> {
    let mut columns = Vec::from_iter(lambda.parameters.into_iter().map(|parameter| parameter.expr));
    let (own, count) = (columns.len(), args.len());
    let as_column = |expr: Expr| {
        use Expr::*;
        let is_of_many_rows = matches!(expr, AggregateFunction(_) | WindowFunction(_));
        let is_subquery = matches!(expr, ScalarSubquery(_) | Exists(_) | InSubquery(_));
        if is_of_many_rows && expr.exists(|part| Ok(columns[..own].contains(part)))? {
            Err(error!(
                "INVALID_LAMBDA_FUNCTION_CALL",
                "an aggregate cannot take a lambda's parameter; explode the array first"
            ))?;
        } else if !(is_of_many_rows
            || is_subquery
            || matches!(expr, Column(_) | OuterReferenceColumn(..) | LambdaVariable(_)))
        {
            return Ok(Transformed::no(expr));
        }
        let place = columns.iter().position(|known| *known == expr).unwrap_or_else(|| {
            columns.push(expr);
            columns.len() - 1
        });
        Ok(Transformed::new(ident(place.to_string()), true, TreeNodeRecursion::Jump))
    };
    let expr = lambda.body.expr.transform_down(as_column)?.data;
    args.extend(columns.drain(own..).map(|captured| Typed::new(captured, DataType::Null)));
    let compiled = Compiled { expr: expr.clone(), returns: lambda.body.data_type, physical: OnceLock::new() };
    let run =
        move |args: &[ArrayRef]| run(&args[..count], &Body { compiled: &compiled, captured: &args[count..] });
    Ok(Kernel::new(name, returns, run).with_body(expr).call(args))
}

impl Body<'_> {
    /// Evaluates it on values of its parameters. `rows` has the row that each belongs to.
    pub fn evaluate(&self, parameters: &[ArrayRef], rows: &[u32]) -> Result<ArrayRef> {
        let fields = parameters.iter().chain(self.captured).enumerate();
        let schema = Arc::new(Schema::new(Vec::from_iter(
            fields.map(|(place, values)| Field::new(place.to_string(), values.data_type().clone(), true)),
        )));
        let physical =
            self.compiled.physical.get_or_init(|| prepare(&self.compiled.expr, &schema)).clone()?;
        let (mut results, mut start, mut made) = (Vec::new(), 0, 0);
        while start < rows.len() {
            let mut copied = 0;
            let fits = |row: &&u32| {
                let had_room = copied < MAX_COPIED;
                copied += self
                    .captured
                    .iter()
                    .map(|it| inner_count(it, **row as usize..**row as usize + 1))
                    .sum::<usize>();
                had_room
            };
            let own = UInt32Array::from_iter_values(
                rows[start..].iter().take(BATCH_ROWS).take_while(fits).copied(),
            );
            let given = parameters.iter().map(|values| Ok(values.slice(start, own.len())));
            let columns = given.chain(self.captured.iter().map(|values| take(values, &own, None)));
            let result =
                evaluate(&physical, &frames::batch(&schema, columns.collect::<Result<_, _>>()?, own.len())?)?;
            (start, made) = (start + own.len(), made + inner_count(&result, 0..result.len()));
            check_count(made)?;
            results.push(result);
        }
        if results.is_empty() {
            return Ok(new_empty_array(&self.compiled.returns));
        }
        Ok(concat(&Vec::from_iter(results.iter().map(|it| &**it)))?)
    }
}

/// Does for a body what planning does for other expressions. Some of DataFusion's functions run only when simplified.
fn prepare(expr: &Expr, schema: &SchemaRef) -> Result<PhysicalExprRef> {
    let columns = Arc::new(DFSchema::try_from(schema.clone())?);
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(columns.clone()).build());
    let simple = simplifier.simplify(simplifier.coerce(expr.clone(), &columns)?)?;
    compile(&guarded(simple)?.data, schema)
}
