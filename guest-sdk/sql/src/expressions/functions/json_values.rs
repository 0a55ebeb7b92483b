//! `from_json` and `to_json`.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::datatypes::{DataType, TimestampMicrosecondType};
use datafusion::common::ScalarValue;

use super::{Call, Scalar};
use crate::error::{Result, bail, excerpt, refuse};
use crate::expressions::items::map_leaves;
use crate::expressions::kernel::Kernel;
use crate::expressions::{CastMode, Typed, cast_array, element_type, format};
use crate::json::{ArrayMaker, Json, Kind, Leniency};
use crate::syntax;
use crate::types::{self, STRING};

pub const FUNCTIONS: &[Scalar] = &[("from_json", 2..=3, from_json), ("to_json", 1..=2, to_json)];

/// The value of the one option that a function has, in lower case.
fn option(function: &str, options: Option<&Typed>, known: &str) -> Result<Option<String>> {
    let Some(options) = options else { return Ok(None) };
    let map = match options.constant()? {
        Some(ScalarValue::Map(map)) if map.entries().is_empty() => return Ok(None),
        Some(ScalarValue::Map(map)) if options.data_type == types::map(STRING, STRING) => map,
        _ => return Err(options.mismatch(function, "a constant map of text for its options")),
    };
    if let Some(other) =
        map.keys().as_string_view().iter().flatten().find(|key| !key.eq_ignore_ascii_case(known))
    {
        refuse!("the option {other} of {function}");
    }
    Ok(map.values().as_string_view().iter().flatten().last().map(str::to_lowercase))
}

fn from_json(Call { binder, name, mut args }: Call) -> Result<Typed> {
    let schema =
        args[1].constant_text()?.ok_or_else(|| args[1].mismatch(name, "constant text for its schema"))?;

    let (to, zone) = (syntax::parse_schema(&schema)?, binder.zone);
    if !to.is_nested() {
        bail!(
            "DATATYPE_MISMATCH",
            "from_json makes a struct, an array or a map, and not {}",
            types::upper(&to)
        );
    }
    let is_strict = match option(name, args.get(2), "mode")?.as_deref() {
        None | Some("permissive") => false,
        Some("failfast") => true,
        Some(other) => {
            bail!("PARSE_MODE_UNSUPPORTED", "from_json has no mode {other}; use PERMISSIVE or FAILFAST")
        }
    };
    if matches!(&to, DataType::Struct(fields) if fields.find("_corrupt_record").is_some()) {
        refuse!("the field _corrupt_record in from_json; keep the text in a column of its own");
    }
    let column =
        if let DataType::Map(..) = to { "entries".into() } else { format!("from_json({})", args[0].name) };
    let returns = to.clone();
    let run = move |args: &[ArrayRef]| {
        let mut maker = ArrayMaker {
            convert: &|texts, to| cast_array(&texts, to, CastMode::Try, zone),
            bad: Vec::new(),
            copies_text: true,
        };
        let mut values = Vec::new();
        for (row, text) in args[0].as_string_view().iter().enumerate() {
            values.push(text.filter(|text| !text.trim_ascii().is_empty()).and_then(|text| {
                root(text, &to).or_else(|| {
                    maker.bad.push((row, format!("'{}' is not JSON of that type", excerpt(text, 100))));
                    // A struct is then one of nulls.
                    matches!(to, DataType::Struct(_))
                        .then(|| Json { raw: text, kind: Kind::Object(Vec::new()) })
                })
            }));
        }
        let made =
            maker.array(&Vec::from_iter(values.iter().map(Option::as_ref).enumerate()), &to, "value")?;
        match maker.bad.iter().min().filter(|_| is_strict) {
            Some((_, why)) => {
                bail!("MALFORMED_RECORD_IN_PARSING", "{why}; the mode PERMISSIVE gives NULL instead")
            }
            None => Ok(made),
        }
    };
    let kernel = Kernel::new(if is_strict { "from_json_failfast" } else { name }, returns, run);
    Ok(kernel.call([binder.implicit(name, args.remove(0), &STRING)?]).called(column))
}

/// The value of a text, if it is of the type's kind. One object may stand for an array of structs.
fn root<'t>(text: &'t str, to: &DataType) -> Option<Json<'t>> {
    let value = Json::parse_start(text, Leniency { nan: true, controls: false })?;
    match (&value.kind, element_type(to)) {
        (Kind::Object(_), Some(DataType::Struct(_))) => {
            Some(Json { raw: text, kind: Kind::Array(vec![value]) })
        }
        (Kind::Object(_), None) | (Kind::Array(_), Some(_)) => Some(value),
        _ => None,
    }
}

fn to_json(Call { binder, name, mut args }: Call) -> Result<Typed> {
    let keeps_nulls = option(name, args.get(1), "ignoreNullFields")?.is_some_and(|it| it == "false");
    let (value, zone) = (args.remove(0), binder.zone);
    if !value.data_type.is_nested() {
        return Err(value.mismatch(name, "a struct, an array or a map"));
    }
    let run = move |args: &[ArrayRef]| -> Result<ArrayRef> {
        let values = map_leaves(&args[0], in_milliseconds)?;
        let write = |row| {
            let mut text = String::new();
            values
                .is_valid(row)
                .then(|| format::json(&values, row, zone, keeps_nulls, &mut text))
                .map(|()| text)
        };
        Ok(Arc::new(StringViewArray::from_iter((0..values.len()).map(write))))
    };
    let column = format!("to_json({})", value.name);
    Ok(Kernel::new(if keeps_nulls { "to_json_with_nulls" } else { name }, STRING, run)
        .infallible()
        .call([value])
        .called(column))
}

/// Spark writes no finer times than that.
fn in_milliseconds(values: &ArrayRef) -> ArrayRef {
    let Some(times) = values.as_primitive_opt::<TimestampMicrosecondType>() else { return values.clone() };
    let cut =
        times.unary::<_, TimestampMicrosecondType>(|micros| micros.saturating_sub(micros.rem_euclid(1000)));
    Arc::new(cut.with_data_type(values.data_type().clone()))
}
