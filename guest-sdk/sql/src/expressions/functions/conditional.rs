//! Functions that choose among values, test them, cast them or fail.

use std::cmp::Ordering;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, NullArray, make_comparator};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{self, SortOptions};
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::Float64Type;
use datafusion::logical_expr::{Expr, Operator};

use super::building::written;
use super::{Call, Scalar};
use crate::error::{Result, bail, refuse};
use crate::expressions::kernel::Kernel;
use crate::expressions::{Binder, CastMode, Typed, names};
use crate::types::{self, STRING};

pub const FUNCTIONS: &[Scalar] = &[
    ("coalesce", 1..=usize::MAX, coalesce),
    ("nvl ifnull", 2..=2, coalesce),
    ("zeroifnull", 1..=1, |call| coalesce(call.defaulting(1, written(0)))),
    ("nullif", 2..=2, null_if),
    ("nullifzero", 1..=1, |call| null_if(call.defaulting(1, written(0)))),
    ("if", 3..=3, |Call { binder, args, .. }| {
        let chosen = binder.case(vec![(args[0].clone(), args[1].clone())], Some(args[2].clone()))?;
        Ok(chosen.called(format!("(IF({}))", names(&args))))
    }),
    ("nvl2", 3..=3, |Call { binder, args, .. }| {
        binder.case(vec![(is_not_null(&args[0]), args[1].clone())], Some(args[2].clone()))
    }),
    ("isnull", 1..=1, |Call { args, .. }| {
        Ok(Typed::boolean(args[0].expr.clone().is_null()).called(format!("({} IS NULL)", args[0].name)))
    }),
    ("isnotnull", 1..=1, |Call { args, .. }| {
        Ok(is_not_null(&args[0]).called(format!("({} IS NOT NULL)", args[0].name)))
    }),
    ("isnan", 1..=1, |call| call.total(|number: Option<f64>| number.is_some_and(f64::is_nan))),
    ("nanvl", 2..=2, |call| match call.args.iter().all(|arg| matches!(arg.data_type, Float32 | Null)) {
        true => call.total(|one: f32, other: Option<f32>| if one.is_nan() { other } else { Some(one) }),
        false => call.total(|one: f64, other: Option<f64>| if one.is_nan() { other } else { Some(one) }),
    }),
    ("equal_null", 2..=2, |Call { binder, args, .. }| {
        binder.compare(Operator::IsNotDistinctFrom, args[0].clone(), args[1].clone())
    }),
    ("greatest", 2..=usize::MAX, |call| extreme(call, Ordering::Greater)),
    ("least", 2..=usize::MAX, |call| extreme(call, Ordering::Less)),
    ("decode", 2..=usize::MAX, |call| match call.args.len() {
        2 => super::encodings::decode(call),
        _ => search(call),
    }),
    ("typeof", 1..=1, |call| Ok(Typed::literal(types::name(&call.args[0].data_type)))),
    ("raise_error", 1..=1, |Call { binder, args, .. }| {
        let name = format!("raise_error(USER_RAISED_EXCEPTION, map(errorMessage, {}))", args[0].name);
        Ok(raise(binder, args[0].clone())?.called(name))
    }),
    ("assert_true", 1..=2, |call| {
        let message = written(format!("'{}' is not true!", call.args[0].name));
        let call = call.defaulting(1, message);
        let failure = raise(call.binder, call.args[1].clone())?;
        let checked = call.binder.case(vec![(call.args[0].clone(), Typed::null(&Null)?)], Some(failure))?;
        Ok(checked.called(call.spelling()))
    }),
    (
        "boolean tinyint smallint int bigint float double decimal string binary date timestamp",
        1..=1,
        |call| {
            let value = call.binder.cast(
                call.args[0].clone(),
                &crate::syntax::parse_type(call.name)?,
                CastMode::Ansi,
            )?;
            Ok(value.called(&call.args[0].name))
        },
    ),
];

fn is_not_null(value: &Typed) -> Typed {
    Typed::boolean(value.expr.clone().is_not_null())
}

/// A `CASE` would draw a random value once to test it, and again to give it.
fn repeatable(user: &str, value: &Typed) -> Result<Typed> {
    if value.expr.is_volatile() {
        refuse!("{user} on a random value; select it in a subquery");
    }
    Ok(value.clone())
}

fn coalesce(call: Call) -> Result<Typed> {
    let mut values = call.binder.unify(call.name, call.args)?;
    let data_type = values[0].data_type.clone();
    // These cannot fail, so it does no harm to evaluate them on every row.
    if !data_type.is_null()
        && values[1..].iter().all(|it| matches!(it.expr, Expr::Column(_) | Expr::Literal(..)))
    {
        let first = |args: &[ArrayRef]| {
            args[1..].iter().try_fold(args[0].clone(), |found, next| match found.null_count() {
                0 => Ok(found),
                _ => Ok(zip(&compute::is_not_null(&found)?, &found, next)?),
            })
        };
        return Ok(Kernel::new("first_not_null", data_type, first).infallible().call(values));
    }
    let last = values.pop().expect("there is one");
    let branches = values.iter().map(|value| Ok((is_not_null(value), repeatable(call.name, value)?)));
    if values.is_empty() { Ok(last) } else { call.binder.case(branches.collect::<Result<_>>()?, Some(last)) }
}

fn null_if(Call { binder, name, args }: Call) -> Result<Typed> {
    let is_equal = binder.compare(Operator::Eq, repeatable(name, &args[0])?, args[1].clone())?;
    binder.case(vec![(is_equal, Typed::null(&args[0].data_type)?)], Some(args[0].clone()))
}

/// `decode(value, search, result, ..., default)`
fn search(Call { binder, name, args }: Call) -> Result<Typed> {
    let (pairs, otherwise) = args[1..].as_chunks::<2>();
    let branches = pairs.iter().map(|[wanted, result]| {
        Ok((
            binder.compare(Operator::IsNotDistinctFrom, repeatable(name, &args[0])?, wanted.clone())?,
            result.clone(),
        ))
    });
    let otherwise = otherwise.first().cloned().map_or_else(|| Typed::null(&STRING), Ok)?;
    binder.case(branches.collect::<Result<_>>()?, Some(otherwise))
}

/// It skips nulls, and keeps the first of equal values.
fn extreme(Call { binder, name, args }: Call, wanted: Ordering) -> Result<Typed> {
    if args.iter().any(|arg| arg.data_type == STRING)
        && let Some(other) = args.iter().find(|arg| !matches!(arg.data_type, Utf8View | Null))
    {
        return Err(other.mismatch(name, "values of one type"));
    }
    let args = binder.comparable(name, args)?;
    let data_type: DataType = args[0].data_type.clone();
    if data_type.is_null() {
        return Typed::null(&Null);
    }
    let choose = move |args: &[ArrayRef]| {
        args[1..].iter().try_fold(args[0].clone(), |best, next| {
            let compare = make_comparator(&sort_key(next)?, &sort_key(&best)?, SortOptions::default())?;
            let wins = |row| next.is_valid(row) && (best.is_null(row) || compare(row, row) == wanted);
            Ok(zip(&Vec::from_iter((0..best.len()).map(wins)).into(), next, &best)?)
        })
    };
    Ok(Kernel::new(name, data_type, choose).infallible().call(args))
}

/// Arrow puts -0.0 before 0.0.
fn sort_key(values: &ArrayRef) -> Result<ArrayRef> {
    if !values.data_type().is_floating() {
        return Ok(values.clone());
    }
    let doubles = compute::cast(values, &Float64)?;
    Ok(std::sync::Arc::new(doubles.as_primitive::<Float64Type>().unary::<_, Float64Type>(|it| it + 0.0)))
}

fn raise(binder: &Binder, message: Typed) -> Result<Typed> {
    let fail = |args: &[ArrayRef]| match args[0].as_string_view().iter().next() {
        Some(message) => bail!("USER_RAISED_EXCEPTION", "{}", message.unwrap_or("null")),
        None => Ok(std::sync::Arc::new(NullArray::new(0)) as ArrayRef),
    };
    Ok(Kernel::new("raise_error", Null, fail).unfolded().call([binder.implicit(
        "raise_error",
        message,
        &STRING,
    )?]))
}
