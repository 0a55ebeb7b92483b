//! Functions that make maps, or take them apart.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::DataType;

use super::{Call, Scalar};
use crate::error::{Result, bail};
use crate::expressions::items::*;
use crate::expressions::kernel::Kernel;
use crate::expressions::lambdas::{Lambda, parameter, transformed};
use crate::expressions::nested::with_items;
use crate::expressions::{CastMode, Typed, lists, names};
use crate::types::{self, STRING};

pub const FUNCTIONS: &[Scalar] = &[
    ("map", 0..=usize::MAX, map),
    ("map_from_arrays", 2..=2, from_arrays),
    ("map_from_entries", 1..=1, from_entries),
    ("map_keys", 1..=1, |mut call| call.binder.map_part(call.args.remove(0), 0)),
    ("map_values", 1..=1, |mut call| call.binder.map_part(call.args.remove(0), 1)),
    ("map_entries", 1..=1, entries),
    ("map_concat", 0..=usize::MAX, concat),
    ("map_contains_key", 2..=2, |Call { binder, mut args, .. }| {
        binder.call("array_contains", [binder.map_part(args.remove(0), 0)?, args.remove(0)])
    }),
    ("str_to_map", 1..=3, from_text),
];

fn map(call: Call) -> Result<Typed> {
    if call.args.len() % 2 == 1 {
        bail!("WRONG_NUM_ARGS", "map takes a value for each key, and has {} arguments", call.args.len());
    }
    let part =
        |first| call.binder.call("array", Vec::from_iter(call.args.iter().skip(first).step_by(2).cloned()));
    from_arrays(Call { args: vec![part(0)?, part(1)?], ..call })
}

fn from_arrays(Call { name, args, .. }: Call) -> Result<Typed> {
    let returns = map_type(name, item_type(name, &args[0])?, item_type(name, &args[1])?)?;
    let run = |args: &[ArrayRef]| {
        maps(&nullif(&args[0], &is_null(&args[1])?)?, &nullif(&args[1], &is_null(&args[0])?)?)
    };
    Ok(Kernel::new("map_from_arrays", returns, run).call(args))
}

/// A null entry makes the map null.
fn from_entries(Call { name, args, .. }: Call) -> Result<Typed> {
    let returns = match item_type(name, &args[0])? {
        DataType::Struct(pair) if pair.len() == 2 => {
            map_type(name, pair[0].data_type().clone(), pair[1].data_type().clone())?
        }
        _ => return Err(args[0].mismatch(name, "an array of structs with two fields")),
    };
    let run = |args: &[ArrayRef]| {
        let is_whole =
            |own: &std::ops::Range<usize>| own.clone().all(|entry| all_items(&args[0]).is_valid(entry));
        let whole = rearranged(&args[0], |_, own| Some(own).filter(is_whole))?;
        let part = |field| with_items(whole.as_list(), all_items(&whole).as_struct().column(field).clone());
        maps(&part(0)?, &part(1)?)
    };
    Ok(Kernel::new(name, returns, run).call(args))
}

fn entries(Call { name, args, .. }: Call) -> Result<Typed> {
    let (key, value) = map_types(name, &args[0])?;
    let entry = types::structure([("key", key), ("value", value)]);
    let DataType::Struct(fields) = entry.clone() else { unreachable!() };
    let run = move |args: &[ArrayRef]| {
        let maps = args[0].as_map();
        let entries = StructArray::try_new(fields.clone(), maps.entries().columns().into(), None)?;
        lists(maps.offsets().clone(), Arc::new(entries), maps.nulls().cloned())
    };
    Ok(Kernel::new("map_entries", types::array(entry), run).infallible().call(args))
}

fn concat(Call { binder, name, args }: Call) -> Result<Typed> {
    if args.is_empty() {
        return binder.cast(binder.call("map", [])?, &types::map(STRING, STRING), CastMode::Ansi);
    }
    let each =
        binder.unify(name, args)?.into_iter().map(|map| entries(Call { binder, name, args: vec![map] }));
    from_entries(Call {
        binder,
        name,
        args: vec![binder.call("array_concat", each.collect::<Result<Vec<_>>>()?)?],
    })
}

/// Both separators are patterns, as in `split`.
fn from_text(Call { binder, name, mut args }: Call) -> Result<Typed> {
    let usual = [",", ":"].map(|mark| Typed::literal(mark).named(mark));
    args.extend(usual.into_iter().skip(args.len() - 1));
    let column = format!("{name}({})", names(&args));
    let pairs = binder.call("split", [args.remove(0), args.remove(0)])?;
    let pair = parameter("pair", STRING);
    let body = binder.call("split", [pair.clone(), args.remove(0), Typed::literal(2)])?;
    let part = |place: i32| binder.call("get", [body.clone(), Typed::literal(place)]);
    let entry = Lambda { parameters: vec![pair], body: binder.structure(vec![part(0)?, part(1)?]) };
    let entries = transformed(pairs, entry)?;
    Ok(from_entries(Call { binder, name: "map_from_entries", args: vec![entries] })?.called(column))
}
