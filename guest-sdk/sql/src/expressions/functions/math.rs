//! Mathematical functions, and those that stand for arithmetic operators.

use std::f64::consts::{E, LN_2, PI};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::kernels::{cmp, numeric, zip::zip};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;

use super::building::{in_capitals, written};
use super::{Call, Scalar};
use crate::error::{Result, error, refuse};
use crate::expressions::arithmetic::divided_by_zero;
use crate::expressions::kernel::Kernel;
use crate::expressions::{Arithmetic, CastMode, Typed};
use crate::types::{self, is_datetime, is_interval};

pub const FUNCTIONS: &[Scalar] = &[
    ("pi", 0..=0, |_| Ok(Typed::literal(PI).called("PI()"))),
    ("e", 0..=0, |_| Ok(Typed::literal(E).called("E()"))),
    ("sqrt", 1..=1, |call| of_double(call, f64::sqrt)),
    ("cbrt", 1..=1, |call| of_double(call, f64::cbrt)),
    ("exp", 1..=1, |call| of_double(call, libm::exp)),
    ("expm1", 1..=1, |call| of_double(call, libm::expm1)),
    ("sin", 1..=1, |call| of_double(call, f64::sin)),
    ("cos", 1..=1, |call| of_double(call, f64::cos)),
    ("tan", 1..=1, |call| of_double(call, f64::tan)),
    ("cot", 1..=1, |call| of_double(call, |x| 1.0 / x.tan())),
    ("sec", 1..=1, |call| of_double(call, |x| 1.0 / x.cos())),
    ("csc", 1..=1, |call| of_double(call, |x| 1.0 / x.sin())),
    ("asin", 1..=1, |call| of_double(call, f64::asin)),
    ("acos", 1..=1, |call| of_double(call, f64::acos)),
    ("atan", 1..=1, |call| of_double(call, f64::atan)),
    ("sinh", 1..=1, |call| of_double(call, f64::sinh)),
    ("cosh", 1..=1, |call| of_double(call, f64::cosh)),
    ("tanh", 1..=1, |call| of_double(call, f64::tanh)),
    ("asinh", 1..=1, |call| of_double(call, libm::asinh)),
    ("acosh", 1..=1, |call| of_double(call, |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) })),
    ("atanh", 1..=1, |call| of_double(call, |x| 0.5 * (libm::log1p(x) - libm::log1p(-x)))),
    ("degrees", 1..=1, |call| of_double(call, f64::to_degrees)),
    ("radians", 1..=1, |call| of_double(call, f64::to_radians)),
    ("signum", 1..=1, |call| of_double(call, sign)),
    ("sign", 1..=1, |call| call.total(sign)),
    ("rint", 1..=1, |call| call.total(f64::round_ties_even)),
    ("ln", 1..=1, |call| call.total(ln)),
    ("log10", 1..=1, |call| call.total(|x: f64| above(x, 0.0).map(f64::log10)).map(in_capitals)),
    ("log2", 1..=1, |call| call.total(|x: f64| Some(ln(x)? / LN_2)).map(in_capitals)),
    ("log1p", 1..=1, |call| call.total(|x: f64| above(x, -1.0).map(libm::log1p)).map(in_capitals)),
    ("log", 1..=2, |mut call| {
        if call.args.len() == 1 {
            call.args.insert(0, Typed::literal(E).named("E()"));
        }
        call.total(|base: f64, x: f64| Some(ln(x)? / ln(base)?)).map(in_capitals)
    }),
    ("pow", 2..=2, |call| call.total(power)),
    ("power", 2..=2, |call| call.total(power).map(in_capitals)),
    ("hypot", 2..=2, |call| call.total(f64::hypot).map(in_capitals)),
    ("atan2", 2..=2, |call| call.total(|y: f64, x: f64| (y + 0.0).atan2(x + 0.0)).map(in_capitals)),
    ("factorial", 1..=1, |call| {
        call.total(|n: i32| (0..=20).contains(&n).then(|| (1..=i64::from(n)).product::<i64>()))
    }),
    ("width_bucket", 4..=4, |call| call.total(width_bucket)),
    ("abs", 1..=1, absolute),
    ("negative", 1..=1, |call| call.binder.negate(call.args[0].clone())),
    ("positive", 1..=1, |Call { binder, args, .. }| {
        Ok(binder.number_or_interval("+", args[0].clone())?.called(format!("(+ {})", args[0].name)))
    }),
    ("mod", 2..=2, |Call { binder, args, .. }| {
        binder.numeric(Arithmetic::Remainder, args[0].clone(), args[1].clone(), false)
    }),
    ("pmod", 2..=2, positive_remainder),
    ("try_add", 2..=2, |call| or_null(call, Arithmetic::Add)),
    ("try_subtract", 2..=2, |call| or_null(call, Arithmetic::Subtract)),
    ("try_multiply", 2..=2, |call| or_null(call, Arithmetic::Multiply)),
    ("try_divide", 2..=2, |call| or_null(call, Arithmetic::Divide)),
    ("try_mod", 2..=2, |call| or_null(call, Arithmetic::Remainder)),
];

fn of_double(call: Call, function: fn(f64) -> f64) -> Result<Typed> {
    call.total(function).map(in_capitals)
}

fn sign(x: f64) -> f64 {
    if x == 0.0 { x } else { x.signum() }
}

fn above(x: f64, bound: f64) -> Option<f64> {
    (x > bound || x.is_nan()).then_some(x)
}

fn ln(x: f64) -> Option<f64> {
    above(x, 0.0).map(libm::log)
}

/// C makes these 1, and Java does not.
fn power(base: f64, exponent: f64) -> f64 {
    if base.abs() == 1.0 && !exponent.is_finite() { f64::NAN } else { libm::pow(base, exponent) }
}

fn width_bucket(value: f64, from: f64, to: f64, buckets: i64) -> Option<i64> {
    if !(1..i64::MAX).contains(&buckets)
        || value.is_nan()
        || from == to
        || !from.is_finite()
        || !to.is_finite()
    {
        return None;
    }
    let (value, from, to) = if from < to { (value, from, to) } else { (-value, -from, -to) };
    Some(match value {
        _ if value < from => 0,
        _ if value >= to => buckets + 1,
        _ => ((buckets as f64 * (value - from) / (to - from)) as i64).saturating_add(1),
    })
}

fn absolute(call: Call) -> Result<Typed> {
    let value = call.binder.number_or_interval(call.name, call.args[0].clone())?;
    // Arrow orders -0.0 below zero, so it is negated too.
    let zero = ScalarValue::new_zero(&value.data_type)?.to_scalar()?;
    let run = move |args: &[ArrayRef]| {
        let negated = numeric::neg(&args[0]).map_err(|_| {
            let type_name = types::upper(args[0].data_type());
            error!(
                "ARITHMETIC_OVERFLOW",
                "abs of the least {type_name} does not fit; cast to a wider type first"
            )
        })?;
        Ok(zip(&cmp::lt(&args[0], &zero)?, &negated, &args[0])?)
    };
    Ok(Kernel::new("abs", value.data_type.clone(), run).call([value]))
}

fn positive_remainder(call: Call) -> Result<Typed> {
    let (binder, divisor) = (call.binder, call.args[1].clone());
    let remainder = |dividend| binder.numeric(Arithmetic::Remainder, dividend, divisor.clone(), false);
    let rest = remainder(call.args[0].clone())?;
    let data_type = rest.data_type.clone();
    let result = if data_type.is_integer() {
        call.rows(|dividend: i64, divisor: i64| match dividend.checked_rem(divisor) {
            None if divisor == 0 => Err(divided_by_zero(Arithmetic::Remainder)),
            Some(rest @ ..0) => Ok(((i128::from(rest) + i128::from(divisor)) % i128::from(divisor)) as i64),
            rest => Ok(rest.unwrap_or(0)),
        })?
    } else if rest.expr.is_volatile() {
        refuse!("pmod on a random fraction; select it in a subquery")
    } else {
        let raised = remainder(binder.numeric(Arithmetic::Add, rest.clone(), divisor.clone(), false)?)?;
        binder.case(vec![(binder.compare(Operator::Lt, rest.clone(), written(0))?, raised)], Some(rest))?
    };
    binder.cast(result, &data_type, CastMode::Ansi)
}

fn or_null(Call { binder, name, args }: Call, operator: Arithmetic) -> Result<Typed> {
    if args.iter().any(|arg| is_datetime(&arg.data_type) || is_interval(&arg.data_type)) {
        refuse!("{name} on dates, times or intervals; use the operator {}", operator.symbol());
    }
    binder.numeric(operator, args[0].clone(), args[1].clone(), true)
}
