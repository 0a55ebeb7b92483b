//! Aggregates that keep every value: `collect_list` and `listagg`.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::functions_aggregate::array_agg::array_agg_udaf;

use super::{AggregateCall, tally};
use crate::error::{Result, bail, refuse};
use crate::expressions::items::{all_items, gather, normalized, span};
use crate::expressions::kernel::Kernel;
use crate::expressions::nested::without_hidden_items;
use crate::expressions::{Typed, lists};
use crate::types::{self, STRING};

pub fn collect_list(call: AggregateCall) -> Result<Typed> {
    let name = AggregateCall { name: "collect_list", ..call.clone() }.spelled();
    if call.is_distinct {
        return Ok(tally::collect_set(call)?.called(name));
    }
    let value = call.args[0].clone();
    let never_null = |args: &[ArrayRef]| {
        let (all, lengths) =
            (&args[0], (0..args[0].len()).map(|row| span(&args[0], row).map_or(0, |own| own.len())));
        let visible = without_hidden_items(all)?;
        lists(OffsetBuffer::from_lengths(lengths), all_items(&visible).clone(), None)
    };
    let kernel = Kernel::new("or_empty", types::array(value.data_type.clone()), never_null).infallible();
    Ok(kernel.call([collected(call, &value, value.clone())?]).called(name))
}

/// The items of the rows in which `value` is not null.
fn collected(mut call: AggregateCall, value: &Typed, item: Typed) -> Result<Typed> {
    call.keep_present(std::slice::from_ref(value));
    call.library(array_agg_udaf(), vec![item])
}

pub fn listagg(mut call: AggregateCall) -> Result<Typed> {
    let (binder, keys, is_distinct) = (call.binder, std::mem::take(&mut call.within_group), call.is_distinct);
    if call.args[0].data_type == DataType::Binary {
        refuse!("{} of BINARY values", call.name);
    } else if is_distinct && keys.iter().any(|key| key.value.expr != call.args[0].expr) {
        bail!(
            "INVALID_WITHIN_GROUP_EXPRESSION",
            "with DISTINCT, {} can be ordered only by its value",
            call.name
        );
    }
    call.args.resize(2, Typed::null(&STRING)?.named("NULL"));
    let (mut name, args) =
        (call.spelled(), binder.arguments(call.name, call.args.clone(), &[STRING, STRING])?);
    if !keys.is_empty() {
        name = name.replacen(call.name, "listagg", 1);
        name += &format!(
            " WITHIN GROUP (ORDER BY {})",
            Vec::from_iter(keys.iter().map(|key| &*key.spelled)).join(", ")
        );
    }
    if args[1].constant()?.is_none() {
        return Err(args[1].mismatch(call.name, "a constant delimiter"));
    }
    let delimiter = Typed::literal(args[1].constant_text()?.unwrap_or_default());
    // The value breaks ties, so that the result does not depend on how the rows were divided among tasks.
    let fields = Vec::from_iter(keys.iter().map(|key| key.value.clone()).chain([args[0].clone()]));
    let sorted_by =
        keys.iter().map(|key| SortField::new_with_options(key.value.data_type.clone(), key.options));
    let converter = RowConverter::new(sorted_by.chain([SortField::new(STRING)]).collect())?;
    let (label, is_ordered) =
        (format!("in_order{:?}", Vec::from_iter(keys.iter().map(|key| key.options))), !keys.is_empty());
    let in_order = move |args: &[ArrayRef]| {
        let items = normalized(all_items(&args[0]))?;
        let columns = items.as_struct().columns();
        let bytes = converter.convert_columns(columns)?;
        gather(&[columns.last().expect("the value is last")], args[0].len(), |row, places| {
            places.extend(span(&args[0], row).into_iter().flatten().map(|item| (0, item)));
            if is_ordered {
                places.sort_by_key(|place| bytes.row(place.1));
            }
            Ok(!places.is_empty())
        })
    };
    call.is_distinct &= call.window.is_some();
    let all = collected(call, &args[0], binder.structure(fields))?;
    let texts = Kernel::new(label, types::array(STRING), in_order).call([all]);
    let texts = if is_distinct { binder.call("array_distinct", [texts])? } else { texts };
    Ok(binder.call("array_join", [texts, delimiter])?.called(name))
}
