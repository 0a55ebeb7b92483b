//! Functions that compare the items of arrays: searching, sorting, and arrays as sets.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array};
use datafusion::arrow::datatypes::DataType;

use super::arrays::{common_item_type, of_same_type, with_item};
use super::{Call, Scalar};
use crate::error::Result;
use crate::expressions::format::is_null;
use crate::expressions::items::*;
use crate::expressions::kernel::Kernel;
use crate::expressions::{CastMode, Typed, names};
use crate::types;

pub const FUNCTIONS: &[Scalar] = &[
    ("array_contains", 2..=2, contains),
    ("array_position", 2..=2, position),
    ("array_remove", 2..=2, |call| of_same_type(comparing(with_item(call)?)?, remove)),
    ("array_min", 1..=1, |call| extreme(call, false)),
    ("array_max", 1..=1, |call| extreme(call, true)),
    ("sort_array", 1..=2, sort_array),
    ("array_sort", 1..=1, |call| of_same_type(comparing(call)?, sort_with_nulls_last)),
    ("array_distinct", 1..=1, |call| of_same_type(comparing(call)?, union)),
    ("array_union", 2..=2, |call| of_same_type(two_sets(call)?, union)),
    ("array_intersect", 2..=2, |call| of_same_type(two_sets(call)?, |args| by_membership(args, true))),
    ("array_except", 2..=2, |call| of_same_type(two_sets(call)?, |args| by_membership(args, false))),
    ("arrays_overlap", 2..=2, |call| {
        Ok(Kernel::new(call.name, DataType::Boolean, overlap).infallible().call(two_sets(call)?.args))
    }),
];

fn comparing(call: Call) -> Result<Call> {
    check_orderable(call.name, &call.args[0]).map(|()| call)
}

fn two_sets(mut call: Call) -> Result<Call> {
    let (one, other) = (item_type(call.name, &call.args[0])?, item_type(call.name, &call.args[1])?);
    let to = types::array(common_item_type(&call, &one, &other)?);
    call.args =
        call.args.into_iter().map(|arg| call.binder.cast(arg, &to, CastMode::Ansi)).collect::<Result<_>>()?;
    comparing(call)
}

/// Where each array first has its row's value, from 1, or 0 if it does not.
fn positions(args: &[ArrayRef]) -> Result<Int64Array> {
    let (items, wanted) = (sort_keys(all_items(&args[0]))?, sort_keys(&args[1])?);
    let find = |row| {
        let mut own = span(&args[0], row).filter(|_| !is_null(&args[1], row))?;
        Some(own.position(|item| items.row(item) == wanted.row(row)).map_or(0, |place| place as i64 + 1))
    };
    Ok((0..args[0].len()).map(find).collect())
}

fn has_null(arrays: &ArrayRef, row: usize) -> bool {
    span(arrays, row).into_iter().flatten().any(|item| is_null(all_items(arrays), item))
}

fn position(call: Call) -> Result<Typed> {
    let kernel = Kernel::new(call.name, DataType::Int64, |args| Ok(Arc::new(positions(args)?)));
    Ok(kernel.infallible().call(comparing(with_item(call)?)?.args))
}

fn contains(call: Call) -> Result<Typed> {
    if call.args[1].data_type.is_null() {
        return Err(call.args[1].mismatch(call.name, "a value with a type"));
    }
    let run = |args: &[ArrayRef]| -> Result<ArrayRef> {
        let answer = |(row, place): (usize, Option<i64>)| {
            Some(place? > 0).filter(|found| *found || !has_null(&args[0], row))
        };
        Ok(Arc::new(BooleanArray::from_iter(positions(args)?.iter().enumerate().map(answer))))
    };
    Ok(Kernel::new(call.name, DataType::Boolean, run).infallible().call(comparing(with_item(call)?)?.args))
}

fn remove(args: &[ArrayRef]) -> Result<ArrayRef> {
    let (items, unwanted) = (&sort_keys(all_items(&args[0]))?, &sort_keys(&args[1])?);
    rearranged(&args[0], |row, own| {
        (!is_null(&args[1], row)).then(|| own.filter(move |item| items.row(*item) != unwanted.row(row)))
    })
}

fn extreme(call: Call, is_greatest: bool) -> Result<Typed> {
    let run = move |args: &[ArrayRef]| {
        let (items, keys) = (all_items(&args[0]), sort_keys(all_items(&args[0]))?);
        let find = |row| {
            let (own, key) =
                (span(&args[0], row)?.filter(|item| !is_null(items, *item)), |item: &usize| keys.row(*item));
            Some((0, if is_greatest { own.rev().max_by_key(key) } else { own.min_by_key(key) }?))
        };
        take_places(&[items], (0..args[0].len()).map(|row| find(row).unwrap_or(NOWHERE)).collect())
    };
    Ok(Kernel::new(call.name, item_type(call.name, &call.args[0])?, run).call(comparing(call)?.args))
}

fn sort_array(mut call: Call) -> Result<Typed> {
    call.args.resize(2, Typed::literal(true).named("true"));
    if call.args[1].data_type != DataType::Boolean {
        return Err(call.args[1].mismatch(call.name, "a BOOLEAN"));
    }
    let name = format!("sort_array({})", names(&call.args));
    let sorted = of_same_type(comparing(call)?, |args| {
        let keys = sort_keys(all_items(&args[0]))?;
        rearranged(&args[0], |row, own| {
            let (mut own, is_ascending) = (Vec::from_iter(own), args[1].as_boolean().value(row));
            own.sort_by(|a, b| {
                if is_ascending { keys.row(*a).cmp(&keys.row(*b)) } else { keys.row(*b).cmp(&keys.row(*a)) }
            });
            args[1].is_valid(row).then_some(own)
        })
    });
    Ok(sorted?.called(name))
}

fn sort_with_nulls_last(args: &[ArrayRef]) -> Result<ArrayRef> {
    let (items, keys) = (all_items(&args[0]), sort_keys(all_items(&args[0]))?);
    rearranged(&args[0], |_, own| {
        let mut own = Vec::from_iter(own);
        own.sort_by_key(|item| (is_null(items, *item), keys.row(*item)));
        Some(own)
    })
}

fn union(args: &[ArrayRef]) -> Result<ArrayRef> {
    let items = args.iter().map(|arg| normalized(all_items(arg))).collect::<Result<Vec<_>>>()?;
    let keys = items.iter().map(sort_keys).collect::<Result<Vec<_>>>()?;
    gather(&Vec::from_iter(&items), args[0].len(), |row, places| {
        let mut seen = HashSet::new();
        for (source, arrays) in args.iter().enumerate() {
            let Some(own) = span(arrays, row) else { return Ok(false) };
            places.extend(own.filter(|item| seen.insert(keys[source].row(*item))).map(|item| (source, item)));
        }
        Ok(true)
    })
}

/// The first array's distinct items that the second has, or that it lacks.
fn by_membership(args: &[ArrayRef], keeps_shared: bool) -> Result<ArrayRef> {
    let (keys, other_keys) = (&sort_keys(all_items(&args[0]))?, sort_keys(all_items(&args[1]))?);
    normalized(&rearranged(&args[0], |row, own| {
        let mut others = HashSet::<_>::from_iter(span(&args[1], row)?.map(|item| other_keys.row(item)));
        Some(own.filter(move |item| {
            if keeps_shared { others.remove(&keys.row(*item)) } else { others.insert(keys.row(*item)) }
        }))
    })?)
}

fn overlap(args: &[ArrayRef]) -> Result<ArrayRef> {
    let (keys, other_keys) = (sort_keys(all_items(&args[0]))?, sort_keys(all_items(&args[1]))?);
    let answer = |row| {
        let (own, others) = span(&args[0], row).zip(span(&args[1], row))?;
        let is_unknown = !own.is_empty() && !others.is_empty() && args.iter().any(|arg| has_null(arg, row));
        let others = HashSet::<_>::from_iter(others.map(|item| other_keys.row(item)));
        let is_shared = own
            .filter(|item| !is_null(all_items(&args[0]), *item))
            .any(|item| others.contains(&keys.row(item)));
        (is_shared || !is_unknown).then_some(is_shared)
    };
    Ok(Arc::new(BooleanArray::from_iter((0..args[0].len()).map(answer))))
}
