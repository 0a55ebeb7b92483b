//! Windows, and the functions that need one.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::functions_window as library;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{Expr, SortExpr, WindowFrame, WindowFunctionDefinition, WindowUDF};

use super::aggregates::AggregateCall;
use super::functions::{Definition, lookup};
use super::{CastMode, Typed, names};
use crate::error::{Result, bail, error};

#[derive(Clone)]
pub struct Window {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortExpr>,
    /// `None` if the query gives none.
    pub frame: Option<WindowFrame>,
}

impl Window {
    /// Whether rows leave its frame.
    pub fn is_sliding(&self) -> bool {
        self.frame.as_ref().is_some_and(|frame| !frame.is_ever_expanding())
    }

    pub fn apply(
        &self,
        fun: WindowFunctionDefinition,
        args: Vec<Expr>,
        filter: Option<Box<Expr>>,
        null_treatment: Option<NullTreatment>,
    ) -> Expr {
        let Self { partition_by, order_by, frame } = self.clone();
        let window_frame = frame.unwrap_or_else(|| WindowFrame::new((!order_by.is_empty()).then_some(false)));
        let params = WindowFunctionParams {
            args,
            partition_by,
            order_by,
            window_frame,
            filter,
            null_treatment,
            distinct: false,
        };
        Expr::WindowFunction(Box::new(WindowFunction { fun, params }))
    }
}

pub const FUNCTIONS: &[Definition<super::aggregates::Build>] = &[
    ("row_number", 0..=0, |call| ranking(call, library::row_number::row_number_udwf(), Vec::new())),
    ("rank", 0..=0, |call| ranking(call, library::rank::rank_udwf(), Vec::new())),
    ("dense_rank", 0..=0, |call| ranking(call, library::rank::dense_rank_udwf(), Vec::new())),
    ("percent_rank", 0..=0, |call| {
        call.over(library::rank::percent_rank_udwf(), Vec::new(), DataType::Float64)
    }),
    ("cume_dist", 0..=0, |call| {
        call.over(library::cume_dist::cume_dist_udwf(), Vec::new(), DataType::Float64)
    }),
    ("ntile", 0..=1, |call| {
        let buckets = call.offset(0, 1)?;
        ranking(call, library::ntile::ntile_udwf(), vec![buckets])
    }),
    ("lag", 1..=3, |call| shifted(call, library::lead_lag::lag_udwf())),
    ("lead", 1..=3, |call| shifted(call, library::lead_lag::lead_udwf())),
    ("nth_value", 2..=2, |call| {
        let args = vec![call.args[0].expr.clone(), call.offset(1, 1)?];
        call.over(library::nth_value::nth_value_udwf(), args, call.args[0].data_type.clone())
    }),
];

/// Gives `None` if there is no such window function.
pub fn call(call: AggregateCall) -> Result<Option<Typed>> {
    let Some(build) = lookup(FUNCTIONS, call.name, call.args.len())? else { return Ok(None) };
    let Some(window) = &call.window else {
        bail!("WINDOW_FUNCTION_WITHOUT_OVER_CLAUSE", "{} needs an OVER clause", call.name)
    };
    if window.order_by.is_empty() {
        bail!("WINDOW_FUNCTION_FRAME_NOT_ORDERED", "{} needs an ORDER BY in its window", call.name);
    } else if call.is_distinct || call.filter.is_some() || !call.within_group.is_empty() {
        bail!("INVALID_SQL_SYNTAX", "{} takes no DISTINCT, FILTER or WITHIN GROUP", call.name);
    }
    let name = match call.name {
        "rank" | "dense_rank" | "percent_rank" => format!("{}()", call.name.to_uppercase()),
        "nth_value" if call.ignores_nulls => format!("nth_value({}) ignore nulls", names(&call.args)),
        "lag" | "lead" => {
            let given = call.args.iter().map(|arg| &*arg.name);
            format!(
                "{}({})",
                call.name,
                Vec::from_iter(given.chain(["1", "NULL"].into_iter().skip(call.args.len() - 1))).join(", ")
            )
        }
        _ => format!("{}({})", call.name, names(&call.args)),
    };
    Ok(Some(build(call)?.or_named(name)))
}

/// The one frame that a function can have, as it is spelled in the name of a column.
pub fn own_frame(function: &str, args: &[Typed]) -> Result<Option<String>> {
    Ok(match function {
        "row_number" | "rank" | "dense_rank" | "percent_rank" | "ntile" => {
            Some("ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW".into())
        }
        "cume_dist" => Some("RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW".into()),
        "lag" | "lead" => {
            let offset = args.get(1).map(Typed::constant_integer).transpose()?.flatten().unwrap_or(1);
            let offset = if function == "lag" { offset.saturating_neg() } else { offset };
            Some(format!("ROWS BETWEEN {offset} FOLLOWING AND {offset} FOLLOWING"))
        }
        _ => None,
    })
}

impl AggregateCall<'_> {
    /// Calls a window function of DataFusion's over this call's window.
    pub fn over(&self, function: Arc<WindowUDF>, args: Vec<Expr>, returns: DataType) -> Result<Typed> {
        let window =
            self.window.as_ref().ok_or_else(|| error!("INTERNAL_ERROR", "{} has no window", self.name))?;
        Ok(Typed::new(
            window.apply(
                function.into(),
                args,
                None,
                self.ignores_nulls.then_some(NullTreatment::IgnoreNulls),
            ),
            returns,
        ))
    }

    /// A constant `INT`, or 1 if it is left out. A larger one would be cut to 32 bits in the sandbox.
    fn offset(&self, index: usize, least: i64) -> Result<Expr> {
        let Some(given) = self.args.get(index) else { return Ok(Typed::literal(1i64).expr) };
        match given.constant_integer()? {
            Some(offset) if (least..=i32::MAX.into()).contains(&offset) => Ok(Typed::literal(offset).expr),
            _ => Err(given.mismatch(self.name, &format!("a constant INT of at least {least}"))),
        }
    }
}

fn ranking(call: AggregateCall, function: Arc<WindowUDF>, args: Vec<Expr>) -> Result<Typed> {
    let rank = call.over(function, args, DataType::UInt64)?;
    Ok(Typed::new(datafusion::logical_expr::cast(rank.expr, DataType::Int32), DataType::Int32))
}

fn shifted(call: AggregateCall, function: Arc<WindowUDF>) -> Result<Typed> {
    let (binder, value, offset) = (call.binder, call.args[0].clone(), call.offset(1, (-i32::MAX).into())?);
    let shift = |args, returns: &DataType| call.over(function.clone(), args, returns.clone());
    let Some(default) = call.args.get(2) else { return shift(vec![value.expr, offset], &value.data_type) };
    let default = binder.cast(default.clone(), &value.data_type, CastMode::Ansi)?;
    match default.constant()? {
        Some(default) => shift(vec![value.expr, offset, Typed::literal(default).expr], &value.data_type),
        // DataFusion takes only a constant default. A shifted constant shows whether the row exists.
        None if !call.ignores_nulls => {
            let is_outside =
                shift(vec![Typed::literal(true).expr, offset.clone()], &DataType::Boolean)?.expr.is_null();
            let inside = shift(vec![value.expr, offset], &value.data_type)?;
            Ok(binder.case(vec![(Typed::boolean(is_outside), default)], Some(inside))?.named(""))
        }
        None => crate::error::refuse!("{} with IGNORE NULLS and a default that is not constant", call.name),
    }
}
