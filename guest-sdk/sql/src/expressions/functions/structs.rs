//! Functions that make structs.

use super::{Call, Scalar};
use crate::error::{Result, bail};
use crate::expressions::Typed;

pub const FUNCTIONS: &[Scalar] = &[
    // The fields have the arguments' names.
    ("struct", 0..=usize::MAX, |call| Ok(call.binder.structure(call.args))),
    ("named_struct", 0..=usize::MAX, named_struct),
];

fn named_struct(call: Call) -> Result<Typed> {
    let (pairs, []) = call.args.as_chunks::<2>() else {
        bail!(
            "WRONG_NUM_ARGS",
            "named_struct takes a value for each name, and has {} arguments",
            call.args.len()
        );
    };
    let field = |[name, value]: &[Typed; 2]| {
        Ok(value.clone().named(
            name.constant_text()?.ok_or_else(|| name.mismatch(call.name, "constant text for a name"))?,
        ))
    };
    Ok(call.binder.structure(pairs.iter().map(field).collect::<Result<_>>()?))
}
