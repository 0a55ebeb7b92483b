//! Functions that apply a lambda to the items of arrays.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Int32Type};

use super::body::{Body, call_with};
use super::{Lambda, LambdaCall};
use crate::error::{Result, bail};
use crate::expressions::items::*;
use crate::expressions::nested::{with_items, without_hidden_items};
use crate::expressions::{CastMode, Typed};
use crate::types;

/// The row of each item of some arrays that hide none.
pub fn rows_of(arrays: &ArrayRef) -> Vec<u32> {
    let lengths = arrays.as_list::<i32>().offsets().lengths();
    lengths.enumerate().flat_map(|(row, length)| std::iter::repeat_n(row as u32, length)).collect()
}

/// The arrays without hidden items, and the body's value for each item and its index.
fn for_items(arrays: &ArrayRef, body: &Body) -> Result<(ArrayRef, ArrayRef)> {
    let arrays = without_hidden_items(arrays)?;
    let indexes = arrays.as_list::<i32>().offsets().lengths().flat_map(|length| 0..length as i32);
    let parameters = [all_items(&arrays).clone(), Arc::new(Int32Array::from_iter_values(indexes))];
    let results = body.evaluate(&parameters, &rows_of(&arrays))?;
    Ok((arrays, results))
}

fn pick(values: &ArrayRef, places: impl Iterator<Item = usize>) -> Result<ArrayRef> {
    Ok(take(values, &UInt32Array::from_iter_values(places.map(|place| place as u32)), None)?)
}

pub fn is_true(answers: &ArrayRef, place: usize) -> bool {
    answers.is_valid(place) && answers.as_boolean().value(place)
}

pub fn transform(call: &LambdaCall) -> Result<Typed> {
    let lambda = call.lambda(0, 1, &[item_type(call.name, &call.args[0])?, DataType::Int32])?;
    transformed(call.args[0].clone(), lambda)
}

/// The lambda takes an item, and perhaps its index.
pub fn transformed(array: Typed, mut lambda: Lambda) -> Result<Typed> {
    lambda.parameters.resize(2, super::parameter("index", DataType::Int32));
    let returns = types::array(lambda.body.data_type.clone());
    call_with("transform", vec![array], lambda, returns, |args, body| {
        let (arrays, results) = for_items(&args[0], body)?;
        with_items(arrays.as_list(), results)
    })
}

pub fn filter(call: &LambdaCall) -> Result<Typed> {
    let lambda = call.predicate(1, &[item_type(call.name, &call.args[0])?, DataType::Int32])?;
    call_with(call.name, call.args.clone(), lambda, call.args[0].data_type.clone(), |args, body| {
        let (arrays, answers) = for_items(&args[0], body)?;
        rearranged(&arrays, |_, own| Some(own.filter(|item| is_true(&answers, *item))))
    })
}

/// `exists`, which a true item decides, or `forall`, which a false one does.
pub fn quantify(call: &LambdaCall, decisive: bool) -> Result<Typed> {
    let lambda = call.predicate(1, &[item_type(call.name, &call.args[0])?])?;
    call_with(call.name, call.args.clone(), lambda, DataType::Boolean, move |args, body| {
        let arrays = &args[0];
        let mut answers =
            Vec::from_iter((0..arrays.len()).map(|row| arrays.is_valid(row).then_some(!decisive)));
        let mut open =
            Vec::from_iter((0..arrays.len()).filter_map(|row| Some((row as u32, span(arrays, row)?))));
        // The items go in turn, since the body must not fail on one after the deciding one.
        loop {
            open.retain(|(row, left)| !left.is_empty() && answers[*row as usize] != Some(decisive));
            if open.is_empty() {
                return Ok(Arc::new(BooleanArray::from(answers)));
            }
            let items = pick(all_items(arrays), open.iter_mut().filter_map(|(_, left)| left.next()))?;
            let results = body.evaluate(&[items], &Vec::from_iter(open.iter().map(|it| it.0)))?;
            for ((row, _), result) in
                open.iter().zip(results.as_boolean()).filter(|it| it.1 != Some(!decisive))
            {
                answers[*row as usize] = result;
            }
        }
    })
}

pub fn zip_with(call: &LambdaCall) -> Result<Typed> {
    let lambda =
        call.lambda(0, 2, &[item_type(call.name, &call.args[0])?, item_type(call.name, &call.args[1])?])?;
    let returns = types::array(lambda.body.data_type.clone());
    call_with(call.name, call.args.clone(), lambda, returns, |args, body| {
        let arrays = padded(args)?;
        let items = Vec::from_iter(arrays.iter().map(all_items).cloned());
        with_items(arrays[0].as_list(), body.evaluate(&items, &rows_of(&arrays[0]))?)
    })
}

pub fn aggregate(call: &LambdaCall) -> Result<Typed> {
    let state = call.args[1].data_type.clone();
    let mut merge = call.lambda(0, 2, &[state.clone(), item_type(call.name, &call.args[0])?])?;
    if !merge.body.data_type.equals_datatype(&state) {
        let (start, made) = (types::upper(&state), types::upper(&merge.body.data_type));
        bail!(
            "DATATYPE_MISMATCH",
            "{} starts with {start}, and its lambda gives {made}; cast the start",
            call.name
        );
    }
    merge.body = call.binder.cast(merge.body, &state, CastMode::Ansi)?;
    let merged = call_with("aggregate", call.args.clone(), merge, state.clone(), fold)?;
    if call.arities.len() == 1 {
        return Ok(merged);
    }
    let finish = call.lambda(1, 1, &[state])?;
    let returns = finish.body.data_type.clone();
    // A null array gives null, and a null state does not.
    call_with("finish_aggregate", vec![call.args[0].clone(), merged], finish, returns, |args, body| {
        let rows = Vec::from_iter((0..args[0].len() as u32).filter(|row| args[0].is_valid(*row as usize)));
        let results = body.evaluate(&[pick(&args[1], rows.iter().map(|row| *row as usize))?], &rows)?;
        let mut places = vec![NOWHERE; args[0].len()];
        rows.iter().enumerate().for_each(|(place, row)| places[*row as usize] = (0, place));
        take_places(&[&results], places)
    })
}

/// Merges the first items of all rows, then the second ones, and so on.
fn fold(args: &[ArrayRef], body: &Body) -> Result<ArrayRef> {
    let (arrays, mut states) = (&args[0], args[1].clone());
    let mut open = Vec::from_iter((0..arrays.len()).filter_map(|row| Some((row, row, span(arrays, row)?))));
    let (mut finished, mut places) = (vec![states.slice(0, 0)], vec![NOWHERE; arrays.len()]);
    loop {
        let ended = Vec::from_iter(open.extract_if(.., |(_, _, left)| left.start == left.end));
        if !ended.is_empty() {
            ended.iter().enumerate().for_each(|(place, it)| places[it.0] = (finished.len(), place));
            finished.push(pick(&states, ended.iter().map(|it| it.1))?);
        }
        if open.is_empty() {
            return take_places(&Vec::from_iter(&finished), places);
        }
        let items = pick(all_items(arrays), open.iter_mut().filter_map(|(_, _, left)| left.next()))?;
        let rows = Vec::from_iter(open.iter().map(|it| it.0 as u32));
        states = body.evaluate(&[pick(&states, open.iter().map(|it| it.1))?, items], &rows)?;
        open.iter_mut().enumerate().for_each(|(place, it)| it.1 = place);
    }
}

/// A merge sort of all rows at once, so that one evaluation of the comparator serves many merges.
pub fn sort(call: &LambdaCall) -> Result<Typed> {
    let item = item_type(call.name, &call.args[0])?;
    let lambda = call.lambda(0, 2, &[item.clone(), item])?;
    if lambda.body.data_type != DataType::Int32 {
        return Err(lambda.body.mismatch(call.name, "a comparator that gives an INT"));
    }
    call_with(call.name, call.args.clone(), lambda, call.args[0].data_type.clone(), |args, body| {
        let arrays = without_hidden_items(&args[0])?;
        let (items, mut width) = (all_items(&arrays), 1);
        let spans =
            Vec::from_iter((0..arrays.len()).filter_map(|row| Some((row as u32, span(&arrays, row)?))));
        let mut order = Vec::from_iter(0..items.len());
        while spans.iter().any(|(_, own)| own.len() > width) {
            let mut merges = Vec::new();
            for (row, own) in &spans {
                for start in own.clone().step_by(2 * width) {
                    let (middle, end) = ((start + width).min(own.end), (start + 2 * width).min(own.end));
                    merges.push(Merge { row: *row, next: start, left: start..middle, right: middle..end });
                }
            }
            (order, width) = (merge_all(merges, &order, items, body)?, 2 * width);
        }
        with_items(arrays.as_list(), pick(items, order.into_iter())?)
    })
}

/// Two sorted runs of one row's items, and where the next item of their merge goes.
struct Merge {
    row: u32,
    next: usize,
    left: std::ops::Range<usize>,
    right: std::ops::Range<usize>,
}

fn merge_all(mut merges: Vec<Merge>, order: &[usize], items: &ArrayRef, body: &Body) -> Result<Vec<usize>> {
    let mut merged = order.to_vec();
    loop {
        for done in merges.extract_if(.., |it| it.left.is_empty() || it.right.is_empty()) {
            (done.next..).zip(done.left.chain(done.right)).for_each(|(to, from)| merged[to] = order[from]);
        }
        if merges.is_empty() {
            return Ok(merged);
        }
        // Java asks whether the later item is less, which matters to a comparator that never gives 0.
        let later = pick(items, merges.iter().map(|it| order[it.right.start]))?;
        let earlier = pick(items, merges.iter().map(|it| order[it.left.start]))?;
        let signs = body.evaluate(&[later, earlier], &Vec::from_iter(merges.iter().map(|it| it.row)))?;
        for (merge, sign) in merges.iter_mut().zip(signs.as_primitive::<Int32Type>()) {
            let Some(sign) = sign else {
                bail!(
                    "COMPARATOR_RETURNS_NULL",
                    "the comparator of array_sort gave NULL; make it handle NULL items"
                )
            };
            let run = if sign < 0 { &mut merge.right } else { &mut merge.left };
            merged[merge.next] = order[run.start];
            (run.start, merge.next) = (run.start + 1, merge.next + 1);
        }
    }
}
