//! What the functions on arrays and maps share: comparing items, and making new arrays and maps of them.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::arrow::row::{RowConverter, Rows, SortField};

use super::kernel::Kernel;
use super::nested::{element_type, lists, without_hidden_items};
use super::{Typed, Zone, format, with_canonical_nans};
use crate::error::{Result, bail, excerpt};
use crate::types::{self, entry_types};

/// The most items that a function makes for one batch of rows.
const MAX_ITEMS: usize = 16_000_000;

/// Which of several arrays an item is in, and where.
pub type Place = (usize, usize);
/// Stands for a null item.
pub const NOWHERE: Place = (usize::MAX, 0);

pub fn check_count(items: usize) -> Result<()> {
    if items > MAX_ITEMS {
        bail!(
            "COLLECTION_SIZE_LIMIT_EXCEEDED",
            "the arrays of one batch of rows may have {MAX_ITEMS} items together; make them shorter, or join with range()"
        );
    }
    Ok(())
}

/// The type of an argument's items.
pub fn item_type(function: &str, array: &Typed) -> Result<DataType> {
    element_type(&array.data_type).cloned().ok_or_else(|| array.mismatch(function, "an array"))
}

/// The types of an argument's keys and values.
pub fn map_types(function: &str, map: &Typed) -> Result<(DataType, DataType)> {
    let DataType::Map(entries, _) = &map.data_type else { return Err(map.mismatch(function, "a map")) };
    Ok((entry_types(entries).0.clone(), entry_types(entries).1.clone()))
}

pub fn check_orderable(function: &str, value: &Typed) -> Result<()> {
    let is_orderable = types::is_orderable(&value.data_type);
    is_orderable.then_some(()).ok_or_else(|| value.mismatch(function, "values that can be compared"))
}

/// The items of all the arrays.
pub fn all_items(arrays: &ArrayRef) -> &ArrayRef {
    arrays.as_list::<i32>().values()
}

/// Where the items of one array or map are, or `None` if it is null.
pub fn span(arrays: &ArrayRef, row: usize) -> Option<Range<usize>> {
    let offsets =
        arrays.as_map_opt().map_or_else(|| arrays.as_list::<i32>().value_offsets(), |it| it.value_offsets());
    arrays.is_valid(row).then(|| format::items(offsets, row))
}

/// How many items some values hold, at any depth. Bytes count too, since they are copied and text is not.
pub fn inner_count(values: &dyn Array, rows: Range<usize>) -> usize {
    let within = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    let with = |items: &dyn Array, own: Range<usize>| own.len().saturating_add(inner_count(items, own));
    match values.data_type() {
        DataType::List(_) => {
            with(values.as_list::<i32>().values(), within(values.as_list::<i32>().value_offsets()))
        }
        DataType::Map(..) => with(values.as_map().entries(), within(values.as_map().value_offsets())),
        DataType::Struct(_) => values
            .as_struct()
            .columns()
            .iter()
            .map(|it| inner_count(it, rows.clone()))
            .fold(0, usize::saturating_add),
        DataType::Binary => within(values.as_binary::<i32>().value_offsets()).len() / 16,
        _ => 0,
    }
}

/// Takes values from arrays of one type.
pub fn take_places(sources: &[&ArrayRef], mut places: Vec<Place>) -> Result<ArrayRef> {
    let null = new_null_array(sources[0].data_type(), 1);
    let sources = Vec::from_iter(sources.iter().copied().chain([&null]).map(|it| &**it));
    places.iter_mut().filter(|place| **place == NOWHERE).for_each(|place| place.0 = sources.len() - 1);
    if null.data_type().is_nested() || *null.data_type() == DataType::Binary {
        let counts = places.iter().map(|(source, at)| inner_count(sources[*source], *at..at + 1));
        check_count(counts.fold(0, usize::saturating_add))?;
    }
    Ok(interleave(&sources, &places)?)
}

/// Makes an array for each row. `pick` adds the places of its items, or gives false for a null.
pub fn gather(
    sources: &[&ArrayRef],
    rows: usize,
    mut pick: impl FnMut(usize, &mut Vec<Place>) -> Result<bool>,
) -> Result<ArrayRef> {
    let (mut places, mut own, mut lengths, mut valid) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for row in 0..rows {
        valid.push(pick(row, &mut own)?);
        own.truncate(if valid[row] { own.len() } else { 0 });
        check_count(places.len() + own.len())?;
        lengths.push(own.len());
        places.append(&mut own);
    }
    lists(OffsetBuffer::from_lengths(lengths), take_places(sources, places)?, Some(NullBuffer::from(valid)))
}

/// Each array with some of its own items, in any order.
pub fn rearranged<I: IntoIterator<Item = usize>>(
    arrays: &ArrayRef,
    mut pick: impl FnMut(usize, Range<usize>) -> Option<I>,
) -> Result<ArrayRef> {
    gather(&[all_items(arrays)], arrays.len(), |row, places| {
        let picked = span(arrays, row).and_then(|own| pick(row, own));
        Ok(picked.map(|picked| places.extend(picked.into_iter().map(|item| (0, item)))).is_some())
    })
}

/// Changes the values that are not nested, at any depth, and keeps their types.
pub fn map_leaves(values: &ArrayRef, change: fn(&ArrayRef) -> ArrayRef) -> Result<ArrayRef> {
    if !values.data_type().is_nested() {
        return Ok(change(values));
    }
    let data = values.to_data();
    let children =
        data.child_data().iter().map(|it| Ok(map_leaves(&make_array(it.clone()), change)?.to_data()));
    let children = children.collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().child_data(children).build()?))
}

/// Spark takes the two zeros to be equal, and all NaNs.
pub fn normalized(values: &ArrayRef) -> Result<ArrayRef> {
    map_leaves(values, |leaves| {
        with_canonical_nans(match leaves.data_type() {
            DataType::Float32 => {
                Arc::new(leaves.as_primitive::<Float32Type>().unary::<_, Float32Type>(|it| it + 0.0))
            }
            DataType::Float64 => {
                Arc::new(leaves.as_primitive::<Float64Type>().unary::<_, Float64Type>(|it| it + 0.0))
            }
            _ => leaves.clone(),
        })
    })
}

impl Typed {
    /// The value as a key, in which the two zeros are one.
    pub fn normalized(self) -> Self {
        fn has_floats(data_type: &DataType) -> bool {
            match data_type {
                DataType::List(item) => has_floats(item.data_type()),
                DataType::Struct(fields) => fields.iter().any(|field| has_floats(field.data_type())),
                other => other.is_floating(),
            }
        }
        if !has_floats(&self.data_type) {
            return self;
        }
        let (name, kernel) = (
            self.name.clone(),
            Kernel::new("normalized", self.data_type.clone(), |args| normalized(&args[0])),
        );
        kernel.infallible().call([self]).named(name)
    }
}

/// Bytes that compare as Spark compares the values, with nulls first.
pub fn sort_keys(values: &ArrayRef) -> Result<Rows> {
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    Ok(converter.convert_columns(&[normalized(values)?])?)
}

/// The type of a map that a function makes.
pub fn map_type(function: &str, key: DataType, value: DataType) -> Result<DataType> {
    if !types::is_orderable(&key) {
        bail!("DATATYPE_MISMATCH", "{function} cannot make a map whose keys hold maps; use their entries");
    }
    Ok(types::map(key, value))
}

/// Makes maps of arrays of keys and arrays of values. A map is null where its keys are.
pub fn maps(keys: &ArrayRef, values: &ArrayRef) -> Result<ArrayRef> {
    let (keys, values) = (without_hidden_items(keys)?, without_hidden_items(values)?);
    let (all_keys, offsets) = (all_items(&keys), keys.as_list::<i32>().offsets());
    if !offsets.lengths().eq(values.as_list::<i32>().offsets().lengths()) {
        bail!("MAP_KEY_VALUE_DIFF_SIZES", "a map needs as many keys as values");
    } else if all_keys.logical_null_count() > 0 {
        bail!("NULL_MAP_KEY", "a map's key cannot be NULL; filter such keys out");
    }
    let (bytes, mut seen) = (sort_keys(all_keys)?, HashSet::new());
    for mut own in (0..keys.len()).filter_map(|row| span(&keys, row)) {
        seen.clear();
        if let Some(twice) = own.find(|key| !seen.insert(bytes.row(*key))) {
            let key = format::to_string(all_keys, twice, Zone::UTC);
            bail!("DUPLICATED_MAP_KEY", "a map has the key {} twice; remove one", excerpt(&key, 200));
        }
    }
    let columns = vec![normalized(all_keys)?, all_items(&values).clone()];
    let DataType::Map(entry, _) = types::map(columns[0].data_type().clone(), columns[1].data_type().clone())
    else {
        unreachable!()
    };
    let DataType::Struct(fields) = entry.data_type().clone() else { unreachable!() };
    let entries = StructArray::try_new(fields, columns, None)?;
    Ok(Arc::new(MapArray::try_new(entry, offsets.clone(), entries, keys.nulls().cloned(), false)?))
}

/// The arrays of some maps' keys, and of their values.
pub fn map_parts(maps: &ArrayRef) -> Result<[ArrayRef; 2]> {
    let visible = without_hidden_items(maps)?;
    let maps = visible.as_map();
    let part = |items: &ArrayRef| lists(maps.offsets().clone(), items.clone(), maps.nulls().cloned());
    Ok([part(maps.keys())?, part(maps.values())?])
}

/// Lines up the items of arrays, with nulls after the shorter ones. A row is null if any of its arrays is.
pub fn padded(arrays: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let longest = |row| arrays.iter().try_fold(0, |most, it| Some(span(it, row)?.len().max(most)));
    let pad = |array: &ArrayRef| {
        gather(&[all_items(array)], array.len(), |row, places| {
            let Some((own, longest)) = span(array, row).zip(longest(row)) else { return Ok(false) };
            places.extend(own.map(|item| (0, item)));
            places.resize(longest, NOWHERE);
            Ok(true)
        })
    };
    arrays.iter().map(pad).collect()
}
