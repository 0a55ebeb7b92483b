//! Functions that apply a lambda to the entries of maps.

use std::collections::HashMap;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};

use super::LambdaCall;
use super::arrays::{is_true, rows_of};
use super::body::{Body, call_with};
use crate::error::Result;
use crate::expressions::items::*;
use crate::expressions::nested::with_items;
use crate::expressions::{CastMode, Typed};
use crate::types;

/// The arrays of keys and of values, and the body's value for each entry.
fn for_entries(maps: &ArrayRef, body: &Body) -> Result<([ArrayRef; 2], ArrayRef)> {
    let parts = map_parts(maps)?;
    let results =
        body.evaluate(&parts.each_ref().map(|part| all_items(part).clone()), &rows_of(&parts[0]))?;
    Ok((parts, results))
}

/// Replaces the keys, for 0, or the values, for 1.
pub fn transform(call: &LambdaCall, part: usize) -> Result<Typed> {
    let mut entry = <[_; 2]>::from(map_types(call.name, &call.args[0])?);
    let lambda = call.lambda(0, 2, &entry)?;
    entry[part] = lambda.body.data_type.clone();
    let [key, value] = entry;
    call_with(call.name, call.args.clone(), lambda, map_type(call.name, key, value)?, move |args, body| {
        let (mut parts, results) = for_entries(&args[0], body)?;
        parts[part] = with_items(parts[part].as_list(), results)?;
        maps(&parts[0], &parts[1])
    })
}

pub fn filter(call: &LambdaCall) -> Result<Typed> {
    let lambda = call.predicate(2, &<[_; 2]>::from(map_types(call.name, &call.args[0])?))?;
    call_with(call.name, call.args.clone(), lambda, call.args[0].data_type.clone(), |args, body| {
        let ([keys, values], answers) = for_entries(&args[0], body)?;
        let kept = |part| rearranged(part, |_, own| Some(own.filter(|entry| is_true(&answers, *entry))));
        maps(&kept(&keys)?, &kept(&values)?)
    })
}

pub fn zip_with(call: &LambdaCall) -> Result<Typed> {
    let (binder, name) = (call.binder, call.name);
    let (one, other) = (map_types(name, &call.args[0])?, map_types(name, &call.args[1])?);
    let key = binder.common_type(name, [&one.0, &other.0])?;
    let casts = call.args.iter().zip([&one.1, &other.1]);
    let args = casts.map(|(map, value)| {
        binder.cast(map.clone(), &types::map(key.clone(), value.clone()), CastMode::Ansi)
    });
    let args = args.collect::<Result<_>>()?;
    let lambda = call.lambda(0, 3, &[key.clone(), one.1, other.1])?;
    let returns = types::map(key, lambda.body.data_type.clone());
    call_with(name, args, lambda, returns, |args, body| {
        let sides = [args[0].as_map(), args[1].as_map()];
        let (bytes, mut values) =
            ([sort_keys(sides[0].keys())?, sort_keys(sides[1].keys())?], [Vec::new(), Vec::new()]);
        let keys = gather(&sides.map(|side| side.keys()), args[0].len(), |row, places| {
            let Some(spans) = span(&args[0], row).zip(span(&args[1], row)) else { return Ok(false) };
            let mut known = HashMap::new();
            for (side, own) in [spans.0, spans.1].into_iter().enumerate() {
                for entry in own {
                    let place = *known.entry(bytes[side].row(entry)).or_insert_with(|| {
                        places.push((side, entry));
                        values.iter_mut().for_each(|values| values.push(NOWHERE));
                        values[0].len() - 1
                    });
                    values[side][place] = (0, entry);
                }
            }
            Ok(true)
        })?;
        let [one, other] = values;
        let parameters = [
            all_items(&keys).clone(),
            take_places(&[sides[0].values()], one)?,
            take_places(&[sides[1].values()], other)?,
        ];
        maps(&keys, &with_items(keys.as_list(), body.evaluate(&parameters, &rows_of(&keys))?)?)
    })
}
