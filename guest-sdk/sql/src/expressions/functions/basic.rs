//! The functions that the analyzer's own syntax needs.

use datafusion::functions_nested as nested;

use super::Scalar;

pub const FUNCTIONS: &[Scalar] = &[
    ("array", 0..=usize::MAX, |call| {
        call.binder.library(nested::make_array::make_array_udf(), call.binder.unify(call.name, call.args)?)
    }),
    ("map_entries", 1..=1, |call| call.binder.library(nested::map_entries::map_entries_udf(), call.args)),
];
