//! Functions that make structs.

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::Ident;

use super::{Call, Scalar};
use crate::error::{Result, bail};
use crate::expressions::{Binder, Typed};
use crate::syntax;
use crate::types::same_name;

pub const FUNCTIONS: &[Scalar] = &[
    // The fields have the arguments' names.
    ("struct", 0..=usize::MAX, |call| Ok(call.binder.structure(call.args))),
    ("named_struct", 0..=usize::MAX, named_struct),
    // PySpark's `withField`, and without a value its `dropFields`.
    ("update_fields", 2..=3, update_fields),
];

fn update_fields(Call { binder, name, args }: Call) -> Result<Typed> {
    let path = args[1].constant_text()?.ok_or_else(|| args[1].mismatch(name, "constant text for a name"))?;
    let change = if let Some(value) = args.get(2) {
        format!("WithField({})", value.name)
    } else {
        "dropfield()".into()
    };
    let updated = with_field(binder, args[0].clone(), &syntax::column_name(&path)?, args.get(2))?;
    Ok(updated.called(format!("update_fields({}, {change})", args[0].name)))
}

fn with_field(binder: &Binder, whole: Typed, path: &[Ident], value: Option<&Typed>) -> Result<Typed> {
    let DataType::Struct(known) = &whole.data_type else {
        return Err(whole.mismatch("update_fields", "a struct"));
    };
    let (name, mut fields) = (&path[0].value, Vec::new());
    let changed = match &path[1..] {
        [] => value.cloned(),
        rest => Some(with_field(binder, binder.field(whole.clone(), name)?, rest, value)?),
    };
    let mut changed = changed.map(|value| value.named(name));
    for field in known {
        match same_name(field.name(), name) {
            true => fields.extend(changed.take()),
            false => fields.push(binder.field(whole.clone(), field.name())?.named(field.name())),
        }
    }
    fields.extend(changed);
    if fields.is_empty() {
        bail!("DATATYPE_MISMATCH", "`{}` would have no field left", whole.name);
    }
    binder.case(vec![(Typed::boolean(whole.expr.is_not_null()), binder.structure(fields))], None)
}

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
