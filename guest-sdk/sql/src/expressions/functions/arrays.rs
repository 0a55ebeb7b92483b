//! Functions that make arrays, take them apart, or move their items by position.

use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::datatypes::{DataType, Int32Type};
use datafusion::logical_expr::Expr;

use super::{Call, Scalar};
use crate::error::{Error, Result, bail, error};
use crate::expressions::items::*;
use crate::expressions::kernel::{Kernel, Nulls};
use crate::expressions::nested::with_items;
use crate::expressions::{Binder, CastMode, Typed, element_type, format};
use crate::types::{self, STRING};

pub const FUNCTIONS: &[Scalar] = &[
    ("array", 0..=usize::MAX, array),
    ("size cardinality", 1..=1, size),
    ("array_size", 1..=1, |call| {
        if !call.args[0].data_type.is_null() {
            item_type(call.name, &call.args[0])?;
        }
        size(call)
    }),
    ("element_at try_element_at", 2..=2, element_at),
    ("get", 2..=2, |Call { binder, name, mut args }| {
        binder.array_item(name, args.remove(0), args.remove(0), |index, length| {
            Ok(usize::try_from(index).ok().filter(|index| *index < length))
        })
    }),
    ("array_concat", 1..=usize::MAX, concat),
    ("array_reverse", 1..=1, |call| {
        of_same_type(call, |args| rearranged(&args[0], |_, own| Some(own.rev())))
    }),
    ("array_compact", 1..=1, |call| {
        of_same_type(call, |args| {
            rearranged(&args[0], |_, own| {
                Some(own.filter(|item| !format::is_null(all_items(&args[0]), *item)))
            })
        })
    }),
    ("slice", 3..=3, slice),
    ("array_append", 2..=2, |call| insert(call, Typed::literal(-1))),
    ("array_prepend", 2..=2, |call| insert(call, Typed::literal(1))),
    ("array_insert", 3..=3, |mut call| {
        let position = index(call.binder, call.name, call.args.remove(1))?;
        insert(call, position)
    }),
    ("array_repeat", 2..=2, repeat),
    ("flatten", 1..=1, flatten),
    ("arrays_zip", 1..=usize::MAX, zip),
    ("array_join", 2..=3, join),
];

fn integer(values: &ArrayRef, row: usize) -> Option<i64> {
    values.is_valid(row).then(|| values.as_primitive::<Int32Type>().value(row).into())
}

/// Spark does not narrow a `BIGINT` here, as it does for other arguments.
fn index(binder: &Binder, function: &str, given: Typed) -> Result<Typed> {
    match given.data_type {
        DataType::Int8 | DataType::Int16 | DataType::Int32 => {
            binder.implicit(function, given, &DataType::Int32)
        }
        _ => Err(given.mismatch(function, "an INT for its index")),
    }
}

fn index_of_zero() -> Error {
    error!("INVALID_INDEX_OF_ZERO", "the index 0 is not valid; the first item is 1, and the last is -1")
}

/// A function whose result has the type of the array that is its first argument.
pub fn of_same_type(call: Call, run: fn(&[ArrayRef]) -> Result<ArrayRef>) -> Result<Typed> {
    let returns = types::array(item_type(call.name, &call.args[0])?);
    Ok(Kernel::new(call.name, returns, run).call(call.args))
}

/// The type that two types of items are brought to. Text is not promoted here, as it is in a comparison.
pub fn common_item_type(call: &Call, one: &DataType, other: &DataType) -> Result<DataType> {
    if (*one == STRING) != (*other == STRING) && !one.is_null() && !other.is_null() {
        let (one, other) = (types::upper(one), types::upper(other));
        bail!(
            "DATATYPE_MISMATCH",
            "{} needs values of one type, and has {one} and {other}; cast one",
            call.name
        );
    }
    call.binder.common_type(call.name, [one, other])
}

/// Casts an array and a value, so that the value could be one of its items.
pub fn with_item(mut call: Call) -> Result<Call> {
    let common = common_item_type(&call, &item_type(call.name, &call.args[0])?, &call.args[1].data_type)?;
    let casts = call.args.into_iter().zip([types::array(common.clone()), common]);
    call.args = casts.map(|(arg, to)| call.binder.cast(arg, &to, CastMode::Ansi)).collect::<Result<_>>()?;
    Ok(call)
}

fn array(call: Call) -> Result<Typed> {
    let args = call.binder.unify(call.name, call.args)?;
    let Some(first) = args.first() else {
        let empty = gather(&[&new_empty_array(&DataType::Null)], 1, |_, _| Ok(true))?;
        return Ok(Typed::literal(datafusion::common::ScalarValue::try_from_array(&empty, 0)?));
    };
    let run = |args: &[ArrayRef]| {
        gather(&Vec::from_iter(args), args[0].len(), |row, places| {
            places.extend((0..args.len()).map(|arg| (arg, row)));
            Ok(true)
        })
    };
    Ok(Kernel::new("array", types::array(first.data_type.clone()), run)
        .with_nulls(Nulls::Never)
        .infallible()
        .call(args))
}

fn size(call: Call) -> Result<Typed> {
    match call.args[0].data_type {
        DataType::List(_) | DataType::Map(..) => {}
        DataType::Null => return Typed::null(&DataType::Int32),
        _ => return Err(call.args[0].mismatch(call.name, "an array or a map")),
    }
    let run = |args: &[ArrayRef]| -> Result<ArrayRef> {
        Ok(Arc::new(Int32Array::from_iter(
            (0..args[0].len()).map(|row| Some(span(&args[0], row)?.len() as i32)),
        )))
    };
    Ok(Kernel::new("size", DataType::Int32, run).infallible().call(call.args))
}

fn element_at(Call { binder, name, mut args }: Call) -> Result<Typed> {
    fn place(index: i32, length: usize) -> Result<Option<usize>> {
        let distance = index.unsigned_abs() as usize;
        if index == 0 {
            return Err(index_of_zero());
        }
        Ok((distance <= length).then(|| if index > 0 { distance - 1 } else { length - distance }))
    }
    let (whole, key) = (args.remove(0), args.remove(0));
    if let DataType::Map(..) = whole.data_type {
        // Unlike `[]`, this widens the map's keys, and does not narrow the one that is wanted.
        let (own, value) = map_types(name, &whole)?;
        if own.is_numeric() && key.data_type.is_numeric() {
            let common = binder.common_type(name, [&own, &key.data_type])?;
            return binder.map_value(binder.cast(whole, &types::map(common, value), CastMode::Ansi)?, key);
        }
        return binder.map_value(whole, key);
    }
    let key = index(binder, name, key)?;
    match name {
        "try_element_at" => binder.array_item(name, whole, key, place),
        _ => binder.array_item(name, whole, key, |index, length| match place(index, length)? {
            None => bail!(
                "INVALID_ARRAY_INDEX_IN_ELEMENT_AT",
                "the index {index} is outside an array of {length} items; use try_element_at to get NULL"
            ),
            found => Ok(found),
        }),
    }
}

fn concat(call: Call) -> Result<Typed> {
    let args = call.binder.unify("concat", call.args)?;
    of_same_type(Call { args, ..call }, |args| {
        gather(&Vec::from_iter(args.iter().map(all_items)), args[0].len(), |row, places| {
            for (source, arrays) in args.iter().enumerate() {
                let Some(own) = span(arrays, row) else { return Ok(false) };
                check_count(places.len() + own.len())?;
                places.extend(own.map(|item| (source, item)));
            }
            Ok(true)
        })
    })
}

fn slice(call: Call) -> Result<Typed> {
    let takes = [call.args[0].data_type.clone(), DataType::Int32, DataType::Int32];
    let args = call.binder.arguments(call.name, call.args, &takes)?;
    of_same_type(Call { args, ..call }, |args| {
        gather(&[all_items(&args[0])], args[0].len(), |row, places| {
            let (Some(own), Some(start), Some(length)) =
                (span(&args[0], row), integer(&args[1], row), integer(&args[2], row))
            else {
                return Ok(false);
            };
            if start == 0 {
                bail!("INVALID_PARAMETER_VALUE.START", "slice cannot start at 0; the first item is 1");
            } else if length < 0 {
                bail!(
                    "INVALID_PARAMETER_VALUE.LENGTH",
                    "slice needs a length of at least 0, and has {length}"
                );
            }
            // Spark gives no items if the end does not fit in an INT.
            let skipped = if start > 0 { start - 1 } else { own.len() as i64 + start };
            if let (Ok(skipped), Ok(_)) = (usize::try_from(skipped), i32::try_from(skipped + length)) {
                places.extend(own.skip(skipped).take(length as usize).map(|item| (0, item)));
            }
            Ok(true)
        })
    })
}

/// Nulls fill the gap to a position outside the array.
fn insert(call: Call, position: Typed) -> Result<Typed> {
    let mut call = with_item(call)?;
    call.args.push(position);
    of_same_type(call, |args| {
        gather(&[all_items(&args[0]), &args[1]], args[0].len(), |row, places| {
            let Some((own, position)) = span(&args[0], row).zip(integer(&args[2], row)) else {
                return Ok(false);
            };
            if position == 0 {
                return Err(index_of_zero());
            }
            let passed = (position.unsigned_abs() - 1) as usize;
            check_count(passed)?;
            places.extend(own.map(|item| (0, item)));
            let turn = |places: &mut Vec<Place>| {
                if position < 0 {
                    places.reverse()
                }
            };
            turn(places);
            places.resize(places.len().max(passed), NOWHERE);
            places.insert(passed, (1, row));
            turn(places);
            Ok(true)
        })
    })
}

/// Not folded, since a constant would be copied for each row without a look at its size.
fn repeat(Call { binder, name, mut args }: Call) -> Result<Typed> {
    let (item, count) = (args.remove(0), binder.implicit(name, args.remove(0), &DataType::Int32)?);
    let run = |args: &[ArrayRef]| {
        gather(&[&args[0]], args[0].len(), |row, places| {
            let Some(count) = integer(&args[1], row).map(|count| count.max(0) as usize) else {
                return Ok(false);
            };
            check_count(count)?;
            places.resize(count, (0, row));
            Ok(true)
        })
    };
    Ok(Kernel::new(name, types::array(item.data_type.clone()), run).unfolded().call([item, count]))
}

fn flatten(call: Call) -> Result<Typed> {
    let returns = item_type(call.name, &call.args[0])?;
    element_type(&returns).ok_or_else(|| call.args[0].mismatch(call.name, "an array of arrays"))?;
    let run = |args: &[ArrayRef]| {
        let inner = all_items(&args[0]);
        gather(&[all_items(inner)], args[0].len(), |row, places| {
            let mut add = |array| span(inner, array).map(|own| places.extend(own.map(|item| (0, item))));
            Ok(span(&args[0], row).and_then(|mut arrays| arrays.try_for_each(&mut add)).is_some())
        })
    };
    Ok(Kernel::new(call.name, returns, run).call(call.args))
}

/// A field is named after its column, or else after its place.
fn zip(call: Call) -> Result<Typed> {
    let field = |(place, arg): (usize, &Typed)| {
        let name = match &arg.expr {
            Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::LambdaVariable(_) => arg.name.clone(),
            Expr::ScalarFunction(it) if it.name().starts_with("field_") => {
                arg.name.rsplit('.').next().unwrap_or_default().into()
            }
            _ => place.to_string(),
        };
        Ok((name, item_type(call.name, arg)?))
    };
    let item = types::structure(call.args.iter().enumerate().map(field).collect::<Result<Vec<_>>>()?);
    let DataType::Struct(fields) = item.clone() else { unreachable!() };
    let run = move |args: &[ArrayRef]| {
        let arrays = padded(args)?;
        let columns = arrays.iter().map(all_items).cloned().collect();
        with_items(arrays[0].as_list(), Arc::new(StructArray::try_new(fields.clone(), columns, None)?))
    };
    Ok(Kernel::new(call.name, types::array(item), run).call(call.args))
}

fn join(call: Call) -> Result<Typed> {
    let takes = [types::array(STRING), STRING, STRING];
    let count = call.args.len();
    let run = |args: &[ArrayRef]| -> Result<ArrayRef> {
        let (texts, mut joined, mut bytes) =
            (all_items(&args[0]).as_string_view(), StringViewBuilder::new(), 0);
        for row in 0..args[0].len() {
            let Some(own) = span(&args[0], row).filter(|_| args.iter().all(|arg| arg.is_valid(row))) else {
                joined.append_null();
                continue;
            };
            let (between, for_null) =
                (args[1].as_string_view().value(row), args.get(2).map(|it| it.as_string_view().value(row)));
            let parts =
                Vec::from_iter(own.filter_map(|item| {
                    if texts.is_valid(item) { Some(texts.value(item)) } else { for_null }
                }));
            bytes = parts.iter().map(|part| part.len() + between.len()).fold(bytes, usize::saturating_add);
            check_count(bytes / 16)?;
            joined.append_value(parts.join(between));
        }
        Ok(Arc::new(joined.finish()))
    };
    Ok(Kernel::new(call.name, STRING, run).call(call.binder.arguments(
        call.name,
        call.args,
        &takes[..count],
    )?))
}
