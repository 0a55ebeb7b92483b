//! Functions of our own, and calls of DataFusion's.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::expr::{Case, Placeholder};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use super::{Binder, Typed, with_canonical_nans};
use crate::error::{Result, error};
use crate::types;

type Run = dyn Fn(&[ColumnarValue], usize) -> Result<ArrayRef> + Send + Sync;

/// A function of whole arrays. Two with the same name, type and body are taken to be the same, so the name must
/// hold whatever the function has captured, besides the session's time zone.
#[derive(Clone)]
pub struct Kernel {
    name: String,
    returns: DataType,
    signature: Signature,
    can_fail: bool,
    nulls: Nulls,
    is_folded: bool,
    /// The body of its lambda.
    body: Option<Expr>,
    run: Arc<Run>,
}

/// When a function may give null.
#[derive(Clone, Copy)]
pub enum Nulls {
    Any,
    OnlyFromArguments,
    Never,
}

impl Kernel {
    /// Constant arguments come as single values.
    pub fn of_values(
        name: impl Into<String>,
        returns: DataType,
        run: impl Fn(&[ColumnarValue], usize) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let signature = Signature::user_defined(Volatility::Immutable);
        Self {
            name: name.into(),
            returns,
            signature,
            can_fail: true,
            nulls: Nulls::Any,
            is_folded: true,
            body: None,
            run: Arc::new(run),
        }
    }

    /// Every argument comes as an array with an item for each row.
    pub fn new(
        name: impl Into<String>,
        returns: DataType,
        run: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self::of_values(name, returns, move |args, rows| {
            run(&args.iter().map(|arg| arg.to_array(rows)).collect::<Result<Vec<_>, _>>()?)
        })
    }

    /// Says that no value makes it fail, so it may run on rows that a condition before it has ruled out.
    pub fn infallible(self) -> Self {
        Self { can_fail: false, ..self }
    }

    pub fn with_nulls(self, nulls: Nulls) -> Self {
        Self { nulls, ..self }
    }

    /// Says that it runs in tasks, once for each row, even if its arguments are constant.
    pub fn volatile(self) -> Self {
        Self { signature: Signature::user_defined(Volatility::Volatile), is_folded: false, ..self }
    }

    /// Says that it runs in tasks, even if its arguments are constant, since it may fail or panic.
    pub fn unfolded(self) -> Self {
        Self { is_folded: false, ..self }
    }

    /// Says that it evaluates the body of a lambda, which may hold a user's function or a random value.
    pub fn with_body(self, body: Expr) -> Self {
        let kernel = if body.is_volatile() { self.volatile() } else { self.unfolded() };
        Self { name: format!("{}[{body}]", kernel.name), body: Some(body), ..kernel }
    }

    pub fn labelled(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// A call with constant arguments becomes its value. One that fails is kept, since it may never be reached.
    pub fn call(self, args: impl IntoIterator<Item = Typed>) -> Typed {
        let (args, returns) = (Vec::from_iter(args.into_iter().map(|arg| arg.expr)), self.returns.clone());
        let constants = args.iter().map(|arg| arg.as_literal().cloned().map(ColumnarValue::Scalar));
        let constants = constants.collect::<Option<Vec<_>>>().filter(|_| self.is_folded);
        match constants.and_then(|args| ScalarValue::try_from_array(&self.evaluate(&args, 1).ok()?, 0).ok()) {
            Some(value) => Typed::new(lit(value), returns),
            None => Typed::new(ScalarUDF::new_from_impl(self).call(args), returns),
        }
    }

    fn evaluate(&self, args: &[ColumnarValue], rows: usize) -> Result<ArrayRef> {
        (self.run)(args, rows).map(with_canonical_nans)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.returns, &self.body) == (&other.name, &other.returns, &other.body)
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state)
    }
}

impl ScalarUDFImpl for Kernel {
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
        Ok(self.returns.clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> DataFusionResult<FieldRef> {
        let is_nullable = match self.nulls {
            Nulls::Any => true,
            Nulls::OnlyFromArguments => args.arg_fields.iter().any(|field| field.is_nullable()),
            Nulls::Never => false,
        };
        Ok(Arc::new(Field::new(&self.name, self.returns.clone(), is_nullable)))
    }

    fn should_evaluate_const(&self, _: &[&ScalarValue]) -> bool {
        self.is_folded
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        if call.number_rows == 0 {
            return Ok(ColumnarValue::Array(datafusion::arrow::array::new_empty_array(&self.returns)));
        }
        Ok(ColumnarValue::Array(self.evaluate(&call.args, call.number_rows)?))
    }
}

impl Binder {
    /// Calls a function of DataFusion's. The arguments must already have the types that Spark would give them.
    pub fn library(&self, function: Arc<ScalarUDF>, args: Vec<Typed>) -> Result<Typed> {
        let stand_ins = function.call(args.iter().map(stand_in).collect());
        let data_type =
            stand_ins.get_type(&DFSchema::empty()).map_err(|_| wrong_arguments(function.name(), &args))?;
        self.canonical(Typed::new(function.call(args.into_iter().map(|arg| arg.expr).collect()), data_type))
    }

    /// Gives a result of DataFusion's the one Arrow type that stands for its Spark type, and the one NaN.
    pub fn canonical(&self, value: Typed) -> Result<Typed> {
        let data_type = types::canonical(&value.data_type)?;
        if data_type == value.data_type && !data_type.is_floating() {
            return Ok(value);
        }
        let (name, to) = (value.name.clone(), data_type.clone());
        let convert = move |args: &[ArrayRef]| {
            super::cast_array(&args[0], &to, super::CastMode::Ansi, super::Zone::UTC)
        };
        Ok(Kernel::new("canonical", data_type, convert).infallible().call([value]).named(name))
    }
}

/// An expression of the same type that needs no schema.
pub fn stand_in(arg: &Typed) -> Expr {
    match &arg.expr {
        literal @ Expr::Literal(..) => literal.clone(),
        _ => {
            let field = Arc::new(Field::new("", arg.data_type.clone(), true));
            Expr::Placeholder(Placeholder::new_with_field("$1".into(), Some(field)))
        }
    }
}

pub fn wrong_arguments(function: &str, args: &[Typed]) -> crate::Error {
    let types = Vec::from_iter(args.iter().map(|arg| types::upper(&arg.data_type))).join(", ");
    error!("DATATYPE_MISMATCH", "{function} cannot take ({types}); cast its arguments")
}

/// Spark does not evaluate the right side of `AND` or `OR` on a row that the left side decides, so `n <> 0 AND 1 / n > 0`
/// never fails there. DataFusion evaluates both on all rows, but the branches of a `CASE` only on their own. This runs
/// after the optimiser, which could not take such a `CASE` apart.
pub fn guard_fallible(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewrite_expressions(plan, guarded)
}

/// Renames the kernels of a plan that has another time zone, so that none counts as the same as one of the session's.
pub fn tell_kernels_apart(plan: LogicalPlan, time_zone: &str) -> Result<LogicalPlan> {
    let rename = |mut expr: Expr| {
        if let Expr::ScalarFunction(call) = &mut expr
            && let Some(kernel) = call.func.inner().downcast_ref::<Kernel>()
        {
            let renamed = kernel.clone().labelled(&format!("{} in {time_zone}", kernel.name));
            call.func = Arc::new(ScalarUDF::new_from_impl(renamed));
        }
        Ok(Transformed::yes(expr))
    };
    rewrite_expressions(plan, |expr| expr.transform_up(rename))
}

fn rewrite_expressions(
    plan: LogicalPlan,
    rewrite: impl Fn(Expr) -> DataFusionResult<Transformed<Expr>>,
) -> Result<LogicalPlan> {
    let plan = plan.transform_up_with_subqueries(|node| {
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(rewrite(expr)?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(plan?.data)
}

/// [`guard_fallible`] for one expression.
pub fn guarded(expr: Expr) -> DataFusionResult<Transformed<Expr>> {
    let can_fail = |expr: &Expr| {
        expr.exists(|expr| match expr {
            Expr::ScalarFunction(call) => {
                Ok(call.func.inner().downcast_ref::<Kernel>().is_some_and(|it| it.can_fail))
            }
            _ => Ok(false),
        })
    };
    let guard = |expr: Expr| match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right })
            if can_fail(&right)? =>
        {
            let decided = op == Operator::Or;
            let branches = vec![
                (Box::new(lit(decided)), Box::new(lit(decided))),
                (Box::new(lit(!decided)), right.clone()),
            ];
            let if_null =
                Expr::BinaryExpr(BinaryExpr::new(Box::new(lit(ScalarValue::Boolean(None))), op, right));
            Ok(Transformed::yes(Expr::Case(Case::new(Some(left), branches, Some(Box::new(if_null))))))
        }
        other => Ok(Transformed::no(other)),
    };
    expr.transform_up(guard)
}
