//! Making structs, and reaching into structs, arrays and maps.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, make_comparator,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Int32Type, Int64Type};

use super::format::items;
use super::items::{map_types, normalized};
use super::kernel::{Kernel, Nulls};
use super::{Binder, Typed};
use crate::error::{Result, bail, error, suggestion};
use crate::types::{self, same_name};

impl Binder {
    /// A struct whose fields have the values' names.
    pub fn structure(&self, fields: Vec<Typed>) -> Typed {
        let data_type = types::structure(fields.iter().map(|field| (&field.name, field.data_type.clone())));
        let DataType::Struct(types) = data_type.clone() else { unreachable!() };
        let run = move |args: &[datafusion::logical_expr::ColumnarValue], rows| -> Result<ArrayRef> {
            let columns = args.iter().map(|arg| arg.to_array(rows)).collect::<Result<_, _>>()?;
            Ok(Arc::new(StructArray::try_new_with_length(types.clone(), columns, None, rows)?))
        };
        Kernel::of_values("struct", data_type, run).with_nulls(Nulls::Never).infallible().call(fields)
    }

    /// `value.name`: a struct's field, that field of each struct in an array, or a map's value.
    pub fn field(&self, value: Typed, name: &str) -> Result<Typed> {
        let (whole_name, element) = (format!("{}.{name}", value.name), element_type(&value.data_type));
        let fields = match element.unwrap_or(&value.data_type) {
            DataType::Struct(fields) => fields,
            DataType::Map(..) if element.is_none() => {
                return self.subscript(value, Typed::literal(name).named(name));
            }
            _ => return Err(value.mismatch(&format!("`.{name}`"), "a struct, an array of structs or a map")),
        };
        let mut matching = fields.iter().enumerate().filter(|(_, field)| same_name(field.name(), name));
        let Some((index, field)) = matching.next() else {
            let near = suggestion(name, fields.iter().map(|field| field.name().as_str())).unwrap_or_default();
            bail!(
                "FIELD_NOT_FOUND",
                "`{}` is {}, and has no field `{name}`{near}",
                value.name,
                types::name(&value.data_type)
            );
        };
        if matching.next().is_some() {
            bail!("AMBIGUOUS_REFERENCE_TO_FIELDS", "`{}` has several fields named `{name}`", value.name);
        }
        let returns = element.map_or(field.data_type().clone(), |_| types::array(field.data_type().clone()));
        let run = move |args: &[ArrayRef]| match args[0].as_list_opt::<i32>() {
            Some(list) => with_items(list, field_of(list.values().as_struct(), index)),
            None => Ok(field_of(args[0].as_struct(), index)),
        };
        Ok(Kernel::new(format!("field_{index}"), returns, run).infallible().call([value]).named(whole_name))
    }

    /// The value in a struct of a subquery's first value and its number of rows.
    pub fn only_value(&self, counted: Typed) -> Typed {
        let DataType::Struct(fields) = &counted.data_type else { unreachable!("it is a struct") };
        let run = |args: &[ArrayRef]| {
            if field_of(args[0].as_struct(), 1).as_primitive::<Int64Type>().iter().any(|rows| rows > Some(1))
            {
                bail!(
                    "SCALAR_SUBQUERY_TOO_MANY_ROWS",
                    "a subquery that is used as a value gave more than one row"
                );
            }
            Ok(field_of(args[0].as_struct(), 0))
        };
        Kernel::new("only_value", fields[0].data_type().clone(), run).call([counted])
    }

    /// `value[key]`. An array's items count from 0.
    pub fn subscript(&self, value: Typed, key: Typed) -> Result<Typed> {
        let name = format!("{}[{}]", value.name, key.name);
        let found = match (&value.data_type, key.constant_text()?) {
            (DataType::Map(..), _) => self.map_value(value, key),
            (DataType::List(element), text)
                if text.is_none() || !matches!(element.data_type(), DataType::Struct(_)) =>
            {
                self.array_item("subscript", value, key, |index, len| match usize::try_from(index) {
                    Ok(index) if index < len => Ok(Some(index)),
                    _ => bail!(
                        "INVALID_ARRAY_INDEX",
                        "the index {index} is outside an array of {len} items; use get to get NULL"
                    ),
                })
            }
            (_, Some(field)) => return self.field(value, &field),
            _ => Err(value.mismatch("`[]`", "an array or a map")),
        };
        Ok(found?.named(name))
    }

    /// Takes one item of each array. `place` finds it from the index that was given and the array's length.
    pub fn array_item(
        &self,
        label: &str,
        array: Typed,
        index: Typed,
        place: fn(i32, usize) -> Result<Option<usize>>,
    ) -> Result<Typed> {
        let element =
            element_type(&array.data_type).ok_or_else(|| array.mismatch(label, "an array"))?.clone();
        let run = move |args: &[ArrayRef]| {
            let (lists, indexes) = (args[0].as_list::<i32>(), args[1].as_primitive::<Int32Type>());
            let places = (0..lists.len()).map(|row| {
                let own = items(lists.value_offsets(), row);
                let found = if lists.is_valid(row) && indexes.is_valid(row) {
                    place(indexes.value(row), own.len())?
                } else {
                    None
                };
                Ok(found.map(|found| (own.start + found) as u32))
            });
            Ok(take(lists.values(), &places.collect::<Result<UInt32Array>>()?, None)?)
        };
        Ok(Kernel::new(label, element, run).call([array, self.implicit(label, index, &DataType::Int32)?]))
    }

    /// The array of a map's keys, for 0, or of its values, for 1.
    pub fn map_part(&self, map: Typed, part: usize) -> Result<Typed> {
        let element = <[_; 2]>::from(map_types("this function", &map)?)[part].clone();
        let run = move |args: &[ArrayRef]| {
            let maps = args[0].as_map();
            lists(maps.offsets().clone(), maps.entries().column(part).clone(), maps.nulls().cloned())
        };
        Ok(Kernel::new(["map_keys", "map_values"][part], types::array(element), run).infallible().call([map]))
    }

    /// For each array, the places of its items, from 0.
    pub fn positions(&self, array: Typed) -> Typed {
        let run = |args: &[ArrayRef]| {
            let visible = without_hidden_items(&args[0])?;
            let all = visible.as_list::<i32>().offsets().lengths().flat_map(|length| 0..length as i32);
            with_items(
                visible.as_list(),
                Arc::new(datafusion::arrow::array::Int32Array::from_iter_values(all)),
            )
        };
        Kernel::new("positions", types::array(DataType::Int32), run).infallible().call([array])
    }

    /// The value for a key, or null.
    pub fn map_value(&self, map: Typed, key: Typed) -> Result<Typed> {
        let (key_type, value_type) = map_types("a lookup", &map)?;
        let run = |args: &[ArrayRef]| {
            let (maps, wanted) = (args[0].as_map(), normalized(&args[1])?);
            let compare = make_comparator(&normalized(maps.keys())?, &wanted, Default::default())?;
            let places = (0..maps.len()).map(|row| {
                let mut own = items(maps.value_offsets(), row).filter(|_| maps.is_valid(row));
                own.find(|entry| compare(*entry, row).is_eq()).map(|entry| entry as u32)
            });
            Ok(take(maps.values(), &UInt32Array::from_iter(places), None)?)
        };
        let key = self.implicit("a lookup", key, &key_type)?;
        Ok(Kernel::new("map_value", value_type, run).infallible().call([map, key]))
    }
}

pub fn element_type(data_type: &DataType) -> Option<&DataType> {
    if let DataType::List(element) = data_type { Some(element.data_type()) } else { None }
}

/// A field is null wherever its struct is.
fn field_of(structs: &StructArray, index: usize) -> ArrayRef {
    structs.flatten().1.swap_remove(index)
}

/// The same lists with other items.
pub fn with_items(old: &ListArray, items: ArrayRef) -> Result<ArrayRef> {
    lists(old.offsets().clone(), items, old.nulls().cloned())
}

pub fn lists(offsets: OffsetBuffer<i32>, items: ArrayRef, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let DataType::List(field) = types::array(items.data_type().clone()) else { unreachable!() };
    Ok(Arc::new(ListArray::try_new(field, offsets, items, nulls)?))
}

/// A slice of lists or maps keeps the items of the rows that it lacks, and a null may have items. Nothing may fail on those.
pub fn without_hidden_items(array: &ArrayRef) -> Result<ArrayRef> {
    let (offsets, all): (_, &dyn Array) = match array.as_map_opt() {
        Some(maps) => (maps.value_offsets(), maps.entries()),
        None => (array.as_list::<i32>().value_offsets(), array.as_list::<i32>().values()),
    };
    let visible = || (0..array.len()).map(|row| if array.is_valid(row) { items(offsets, row) } else { 0..0 });
    if visible().map(|own| own.len()).sum::<usize>() == all.len() {
        return Ok(array.clone());
    }
    let kept = take(all, &UInt32Array::from_iter_values(visible().flatten().map(|item| item as u32)), None)?;
    let (offsets, nulls) =
        (OffsetBuffer::from_lengths(visible().map(|own| own.len())), array.nulls().cloned());
    match array.data_type() {
        DataType::Map(field, sorted) => {
            Ok(Arc::new(MapArray::try_new(field.clone(), offsets, kept.as_struct().clone(), nulls, *sorted)?))
        }
        DataType::List(field) => Ok(Arc::new(ListArray::try_new(field.clone(), offsets, kept, nulls)?)),
        other => Err(error!("INTERNAL_ERROR", "{other} has no items")),
    }
}
