//! Aggregate functions, which may also run over a window.

mod choices;
mod custom;
mod lists;
mod moments;
mod sliding;
mod sums;
mod tally;

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate as library;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::{AggregateUDF, Expr};

use self::moments::{of_one, of_two};
use super::functions::{Definition, lookup};
use super::kernel::{stand_in, wrong_arguments};
use super::windows::Window;
use super::{Binder, CastMode, Typed, names};
use crate::error::{Result, bail, error, refuse};

/// A call of an aggregate or a window function.
#[derive(Clone)]
pub struct AggregateCall<'b> {
    pub binder: &'b Binder,
    pub name: &'b str,
    /// `count(*)` has the constant 1.
    pub args: Vec<Typed>,
    pub is_distinct: bool,
    pub filter: Option<Expr>,
    pub ignores_nulls: bool,
    pub window: Option<Window>,
    pub within_group: Vec<OrderKey>,
}

/// A key of `WITHIN GROUP (ORDER BY ...)`.
#[derive(Clone)]
pub struct OrderKey {
    pub value: Typed,
    pub options: SortOptions,
    /// With its order, as in the name of a column.
    pub spelled: String,
}

const TAKE_AN_ORDER: [&str; 5] = ["listagg", "string_agg", "mode", "percentile_cont", "percentile_disc"];

pub type Build = fn(AggregateCall) -> Result<Typed>;

pub const FUNCTIONS: &[Definition<Build>] = &[
    ("count", 1..=usize::MAX, count),
    ("count_if", 1..=1, |mut call| {
        let condition = call.binder.condition(call.name, call.args[0].clone())?;
        call.keep(condition);
        count(call)
    }),
    ("approx_count_distinct", 1..=2, |_| {
        refuse!("approx_count_distinct; use count(DISTINCT value), which is exact")
    }),
    ("sum", 1..=1, |call| sums::sum(call, CastMode::Ansi)),
    ("try_sum", 1..=1, |call| sums::sum(call, CastMode::Try)),
    ("avg mean", 1..=1, |call| sums::average(call, CastMode::Ansi)),
    ("try_avg", 1..=1, |call| sums::average(call, CastMode::Try)),
    ("min", 1..=1, |call| call.of_comparable(library::min_max::min_udaf())),
    ("max", 1..=1, |call| call.of_comparable(library::min_max::max_udaf())),
    ("stddev stddev_samp std", 1..=1, |call| call.of_doubles(library::stddev::stddev_udaf())),
    ("stddev_pop", 1..=1, |call| call.of_doubles(library::stddev::stddev_pop_udaf())),
    ("variance var_samp", 1..=1, |call| call.of_doubles(library::variance::var_samp_udaf())),
    ("var_pop", 1..=1, |call| call.of_doubles(library::variance::var_pop_udaf())),
    ("covar_samp", 2..=2, |call| call.of_doubles(library::covariance::covar_samp_udaf())),
    ("covar_pop", 2..=2, |call| call.of_doubles(library::covariance::covar_pop_udaf())),
    ("skewness", 1..=1, |call| {
        of_one(call, |[n, _, m2, m3, _]| (m2 != 0.0).then(|| n.sqrt() * m3 / (m2 * m2 * m2).sqrt()))
    }),
    ("kurtosis", 1..=1, |call| {
        of_one(call, |[n, _, m2, _, m4]| (m2 != 0.0).then(|| n * m4 / (m2 * m2) - 3.0))
    }),
    ("corr", 2..=2, moments::correlation),
    ("regr_count", 2..=2, |call| count(AggregateCall { args: call.doubles()?, ..call })),
    ("regr_avgy", 2..=2, |call| average_of_pairs(call, 0)),
    ("regr_avgx", 2..=2, |call| average_of_pairs(call, 1)),
    ("regr_syy", 2..=2, |call| of_two(call, |[.., yy, _, _]| Some(yy))),
    ("regr_sxx", 2..=2, |call| of_two(call, |[.., xx, _]| Some(xx))),
    ("regr_sxy", 2..=2, |call| of_two(call, |[.., xy]| Some(xy))),
    ("regr_slope", 2..=2, |call| of_two(call, |[.., xx, xy]| (xx != 0.0).then(|| xy / xx))),
    ("regr_intercept", 2..=2, |call| {
        of_two(call, |[_, y, x, _, xx, xy]| (xx != 0.0).then(|| y - xy / xx * x))
    }),
    ("regr_r2", 2..=2, |call| {
        of_two(call, |[.., yy, xx, xy]| {
            (xx != 0.0).then(|| if yy == 0.0 { 1.0 } else { xy * xy / (xx * yy) })
        })
    }),
    ("bool_and every", 1..=1, |call| call.of_booleans(library::bool_and_or::bool_and_udaf())),
    ("bool_or any some", 1..=1, |call| call.of_booleans(library::bool_and_or::bool_or_udaf())),
    ("bit_and", 1..=1, |call| call.of_integers(library::bit_and_or_xor::bit_and_udaf())),
    ("bit_or", 1..=1, |call| call.of_integers(library::bit_and_or_xor::bit_or_udaf())),
    ("bit_xor", 1..=1, |call| call.of_integers(library::bit_and_or_xor::bit_xor_udaf())),
    ("first first_value any_value", 1..=2, |call| choices::first_or_last(call, true)),
    ("last last_value", 1..=2, |call| choices::first_or_last(call, false)),
    ("min_by", 2..=3, |call| choices::by_key(call, Ordering::Greater)),
    ("max_by", 2..=3, |call| choices::by_key(call, Ordering::Less)),
    ("collect_list array_agg", 1..=1, lists::collect_list),
    ("listagg string_agg", 1..=2, lists::listagg),
    ("collect_set", 1..=1, tally::collect_set),
    ("mode", 0..=2, tally::mode),
    ("median", 1..=1, tally::median),
    ("percentile", 2..=3, tally::percentile),
    ("percentile_cont percentile_disc", 1..=1, tally::percentile_within_group),
    ("percentile_approx approx_percentile", 2..=3, tally::approximate_percentile),
];

/// Gives `None` if there is no such aggregate function.
pub fn call(mut call: AggregateCall) -> Result<Option<Typed>> {
    let Some(build) = lookup(FUNCTIONS, call.name, call.args.len())? else { return Ok(None) };
    if !call.within_group.is_empty() && !TAKE_AN_ORDER.contains(&call.name) {
        bail!("INVALID_SQL_SYNTAX", "{} takes no WITHIN GROUP", call.name);
    }
    if call.is_distinct && call.within_group.is_empty() {
        call.args = call.args.into_iter().map(Typed::normalized).collect();
    }
    let name = call.spelled();
    Ok(Some(build(call)?.or_named(name)))
}

impl AggregateCall<'_> {
    /// Calls an aggregate of DataFusion's, with this call's `DISTINCT`, `FILTER` and window. The result has DataFusion's type.
    pub fn library(&self, function: Arc<AggregateUDF>, args: Vec<Typed>) -> Result<Typed> {
        use datafusion::logical_expr::ExprSchemable;
        let stand_ins = function.call(args.iter().map(stand_in).collect());
        let data_type = stand_ins
            .get_type(&datafusion::common::DFSchema::empty())
            .map_err(|_| wrong_arguments(self.name, &args))?;
        let (args, filter) =
            (args.into_iter().map(|arg| arg.expr).collect(), self.filter.clone().map(Box::new));
        let nulls = self.ignores_nulls.then_some(NullTreatment::IgnoreNulls);
        let expr = match &self.window {
            Some(_) if self.is_distinct => {
                return Err(error!(
                    "DISTINCT_WINDOW_FUNCTION_UNSUPPORTED",
                    "{} cannot be DISTINCT over a window", self.name
                ));
            }
            Some(window) if window.is_sliding() && !can_retract(&function, &data_type) => {
                window.apply(sliding::replayed(function, &data_type)?.into(), args, filter, nulls)
            }
            Some(window) => window.apply(function.into(), args, filter, nulls),
            None => Expr::AggregateFunction(AggregateFunction::new_udf(
                function,
                args,
                self.is_distinct,
                filter,
                Vec::new(),
                nulls,
            )),
        };
        Ok(Typed::new(expr, data_type))
    }

    fn of_comparable(&self, function: Arc<AggregateUDF>) -> Result<Typed> {
        self.binder.canonical(self.library(function, self.binder.comparable(self.name, self.args.clone())?)?)
    }

    fn doubles(&self) -> Result<Vec<Typed>> {
        self.args.iter().map(|arg| self.binder.implicit(self.name, arg.clone(), &Float64)).collect()
    }

    fn of_doubles(&self, function: Arc<AggregateUDF>) -> Result<Typed> {
        self.binder.canonical(self.library(function, self.doubles()?)?)
    }

    fn of_booleans(&self, function: Arc<AggregateUDF>) -> Result<Typed> {
        self.library(function, self.binder.arguments(self.name, self.args.clone(), &[Boolean])?)
    }

    fn of_integers(&self, function: Arc<AggregateUDF>) -> Result<Typed> {
        if !self.args[0].data_type.is_integer() {
            return Err(self.args[0].mismatch(self.name, "an integer"));
        }
        self.library(function, self.args.clone())
    }

    /// The usual name of its column.
    fn spelled(&self) -> String {
        format!("{}({}{})", self.name, if self.is_distinct { "DISTINCT " } else { "" }, names(&self.args))
    }

    /// A constant `BOOLEAN` argument, or false if it is left out.
    fn flag(&self, index: usize) -> Result<bool> {
        let Some(given) = self.args.get(index) else { return Ok(false) };
        match given.constant()? {
            Some(ScalarValue::Boolean(Some(flag))) => Ok(flag),
            _ => Err(given.mismatch(self.name, "a constant BOOLEAN")),
        }
    }

    /// Adds a condition to its `FILTER`.
    fn keep(&mut self, condition: Expr) {
        self.filter = self.filter.take().into_iter().chain([condition]).reduce(Expr::and);
    }

    /// Leaves out the rows in which any of these values is null.
    fn keep_present(&mut self, values: &[Typed]) {
        values.iter().for_each(|value| self.keep(value.expr.clone().is_not_null()));
    }
}

/// Whether an aggregate of DataFusion's can take a row back exactly.
fn can_retract(function: &AggregateUDF, returns: &DataType) -> bool {
    matches!(function.name(), "count" | "sum" | "min" | "max")
        && !returns.is_floating()
        && !returns.is_nested()
}

fn average_of_pairs(mut call: AggregateCall, side: usize) -> Result<Typed> {
    let pair = std::mem::take(&mut call.args);
    call.keep_present(&pair);
    sums::average(AggregateCall { args: vec![pair[side].clone()], ..call }, CastMode::Ansi)
}

fn count(mut call: AggregateCall) -> Result<Typed> {
    let (binder, args) = (call.binder, std::mem::take(&mut call.args));
    let counted = match <[Typed; 1]>::try_from(args) {
        Ok([only]) => only,
        // A row counts if none of its values is null.
        Err(several) => {
            let present = several.iter().map(|arg| arg.expr.clone().is_not_null()).collect();
            let present =
                super::connect(datafusion::logical_expr::Operator::And, present).expect("there are some");
            binder.case(vec![(Typed::boolean(present), binder.structure(several))], None)?
        }
    };
    call.library(library::count::count_udaf(), vec![counted])
}
