//! The functions that the analyzer's own syntax needs.

use chrono::Datelike;
use datafusion::functions as library;
use datafusion::functions_nested as nested;

use super::Scalar;
use crate::expressions::rows::Date;
use crate::expressions::{Typed, zone};
use crate::types::{self, STRING};

pub const FUNCTIONS: &[Scalar] = &[
    ("coalesce", 1..=usize::MAX, |call| {
        call.binder.library(library::core::coalesce(), call.binder.unify(call.name, call.args)?)
    }),
    ("typeof", 1..=1, |call| Ok(Typed::literal(types::name(&call.args[0].data_type)))),
    ("array", 0..=usize::MAX, |call| {
        call.binder.library(nested::make_array::make_array_udf(), call.binder.unify(call.name, call.args)?)
    }),
    ("map_entries", 1..=1, |call| call.binder.library(nested::map_entries::map_entries_udf(), call.args)),
    ("upper ucase", 1..=1, |call| {
        call.binder.library(library::string::upper(), call.binder.arguments(call.name, call.args, &[STRING])?)
    }),
    ("substring substr", 2..=3, |call| {
        call.binder.library(datafusion_spark::function::string::substring(), call.args)
    }),
    ("date_part", 2..=2, |call| call.binder.call("year", [call.args[1].clone()])),
    ("year", 1..=1, |call| call.rows(|date: Date| zone::date(date.0).map(|date| date.year()))),
];
