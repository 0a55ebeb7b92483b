//! A Parquet file's columns as Spark's types, and how they fit those of its table.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, MapArray, StructArray, new_null_array};
use datafusion::arrow::datatypes::{DataType::*, *};
use nmhost_protocol::abi::FileInfo;
use nmhost_sdk::engine::{self, Calendar};
use parquet::basic::Type as Physical;
use parquet::file::metadata::ParquetMetaData;

use super::Footer;
use crate::error::{Result, error};
use crate::expressions::{CastMode, Zone, cast_array, is_widening, lists, with_canonical_nans};
use crate::types::{self, entry_types, same_name};

/// The types to decode a file into. They come from Parquet's own, as in Spark, and not from those that Arrow may have stored.
pub fn decoded_schema(metadata: &ParquetMetaData) -> parquet::errors::Result<Schema> {
    fn decoded(field: &FieldRef, leaves: &mut impl Iterator<Item = Physical>) -> FieldRef {
        let data_type = match field.data_type() {
            List(element) => List(decoded(element, leaves)),
            Map(entries, sorted) => Map(decoded(entries, leaves), *sorted),
            Struct(fields) => Struct(fields.iter().map(|field| decoded(field, leaves)).collect()),
            leaf => match (leaves.next(), leaf) {
                // As nanoseconds, years after 2262 would overflow.
                (Some(Physical::INT96), _) => types::timestamp(),
                (_, Utf8) => Utf8View,
                _ => leaf.clone(),
            },
        };
        Arc::new(field.as_ref().clone().with_data_type(data_type))
    }
    let stored = metadata.file_metadata().schema_descr();
    let mut leaves = stored.columns().iter().map(|leaf| leaf.physical_type());
    let plain = parquet::arrow::parquet_to_arrow_schema(stored, None)?;
    Ok(Schema::new(Fields::from_iter(plain.fields().iter().map(|field| decoded(field, &mut leaves)))))
}

pub fn read_footer(file: &FileInfo) -> Footer {
    let metadata = engine::parquet_metadata(file);
    let schema = decoded_schema(&metadata)
        .unwrap_or_else(|error| engine::fail(format_args!("{} cannot be read: {error}", file.path)));
    let column = |field: &FieldRef| match types::canonical(field.data_type()) {
        Ok(data_type) => Ok((field.name().clone(), data_type)),
        Err(_) => {
            Err(format!("the column `{}` is {}, which is not supported", field.name(), field.data_type()))
        }
    };
    let columns = schema
        .fields()
        .iter()
        .map(column)
        .collect::<Result<Vec<_>, _>>()
        .map(|columns| types::ddl(&types::structure(columns)));

    let groups = Vec::from_iter(metadata.row_groups().iter().map(|group| group.num_rows().max(0) as u64));
    let (stored, mut bytes) = (metadata.file_metadata().schema_descr(), vec![0.0; schema.fields().len()]);
    for (leaf, chunk) in metadata.row_groups().iter().flat_map(|group| group.columns().iter().enumerate()) {
        let size = chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size());
        bytes.get_mut(stored.get_column_root_idx(leaf)).into_iter().for_each(|sum| *sum += size as f64);
    }
    let rows = groups.iter().map(|rows| *rows as f64).sum::<f64>().max(1.0);
    let width = |(field, bytes): (&FieldRef, f64)| {
        (
            field.name().clone(),
            field.data_type().primitive_width().map_or(16.0 + bytes / rows, |width| width as f64) as f32,
        )
    };
    Footer { columns, widths: schema.fields().iter().zip(bytes).map(width).collect(), groups }
}

/// The type that holds the values of both. Structs are matched by their fields' names.
pub fn merge(one: &DataType, other: &DataType) -> Result<DataType, String> {
    Ok(match (one, other) {
        (Struct(known), Struct(more)) => {
            let mut fields =
                Vec::from_iter(known.iter().map(|field| (field.name(), field.data_type().clone())));
            for field in more {
                match fields[..known.len()].iter_mut().find(|(name, _)| same_name(name, field.name())) {
                    Some((name, known)) => {
                        *known =
                            merge(known, field.data_type()).map_err(|why| format!("in `{name}`, {why}"))?
                    }
                    None => fields.push((field.name(), field.data_type().clone())),
                }
            }
            types::structure(fields)
        }
        (List(one), List(other)) => types::array(merge(one.data_type(), other.data_type())?),
        (Map(one, _), Map(other, _)) => types::map(
            merge(entry_types(one).0, entry_types(other).0)?,
            merge(entry_types(one).1, entry_types(other).1)?,
        ),
        _ if can_read_as(other, one) => one.clone(),
        _ if can_read_as(one, other) => other.clone(),
        _ => {
            return Err(format!(
                "{} meets {}; read them apart, and cast",
                types::upper(other),
                types::upper(one)
            ));
        }
    })
}

fn can_read_as(stored: &DataType, wanted: &DataType) -> bool {
    let is_exact = is_widening(stored, wanted) && (stored, wanted) != (&Int64, &Float64);
    stored == wanted || is_exact || matches!((stored, wanted), (Null, _) | (Float32, Float64))
}

/// The calendars of a column's dates and timestamps.
#[derive(Clone, Copy)]
pub struct Calendars {
    dates: Calendar,
    times: Calendar,
}

impl Calendars {
    pub fn of(metadata: &ParquetMetaData, column: usize) -> Self {
        let (file, mut calendars) =
            (metadata.file_metadata(), Self { dates: Calendar::Gregorian, times: Calendar::Gregorian });
        for (_, leaf) in file
            .schema_descr()
            .columns()
            .iter()
            .enumerate()
            .filter(|(leaf, _)| file.schema_descr().get_column_root_idx(*leaf) == column)
        {
            let own = if leaf.physical_type() == Physical::INT32 {
                &mut calendars.dates
            } else {
                &mut calendars.times
            };
            if *own == Calendar::Gregorian {
                *own = Calendar::of(leaf, file);
            }
        }
        calendars
    }
}

/// Converts a decoded column to the table's type. A field that the file lacks is null.
pub fn conform(array: &ArrayRef, to: &DataType, calendars: Calendars) -> Result<ArrayRef> {
    let inner = |array: &ArrayRef, to: &DataType| conform(array, to, calendars);
    Ok(match (array.data_type(), to) {
        (Null, _) => new_null_array(to, array.len()),
        (Struct(stored), Struct(fields)) => {
            let column =
                |field: &FieldRef| match stored.iter().position(|own| same_name(own.name(), field.name())) {
                    Some(index) => inner(array.as_struct().column(index), field.data_type()),
                    None => Ok(new_null_array(field.data_type(), array.len())),
                };
            let columns = fields.iter().map(column).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                columns,
                array.nulls().cloned(),
                array.len(),
            )?)
        }
        (List(_), List(element)) => {
            let list = array.as_list::<i32>();
            lists(list.offsets().clone(), inner(list.values(), element.data_type())?, list.nulls().cloned())?
        }
        (Map(..), Map(entry, _)) => {
            let (map, (key, value), Struct(fields)) = (array.as_map(), entry_types(entry), entry.data_type())
            else {
                unreachable!()
            };
            let entries = StructArray::try_new(
                fields.clone(),
                vec![inner(map.keys(), key)?, inner(map.values(), value)?],
                None,
            )?;
            Arc::new(MapArray::try_new(
                entry.clone(),
                map.offsets().clone(),
                entries,
                map.nulls().cloned(),
                false,
            )?)
        }
        (stored, _) => {
            let stored = types::canonical(stored)?;
            if !can_read_as(&stored, to)
                && !matches!(
                    (&stored, to),
                    (Binary, Utf8View) | (Utf8View, Binary) | (Timestamp(..), Timestamp(..))
                )
            {
                let (stored, to) = (types::upper(&stored), types::upper(to));
                return Err(error!(
                    "FAILED_READ_FILE",
                    "it is {stored} in the file, and {to} in the table; declare it as {stored}"
                ));
            }
            rebase(with_canonical_nans(cast_array(array, to, CastMode::Ansi, Zone::UTC)?), calendars)?
        }
    })
}

fn rebase(array: ArrayRef, calendars: Calendars) -> Result<ArrayRef> {
    let failed = |why| error!("FAILED_READ_FILE", "{why}");
    Ok(match array.data_type() {
        Date32 if calendars.dates != Calendar::Gregorian => {
            let rebased =
                |days: i32| calendars.dates.rebase_number(days.into(), false).map(|days| days as i32);
            Arc::new(
                array.as_primitive::<Date32Type>().try_unary::<_, Date32Type, _>(rebased).map_err(failed)?,
            )
        }
        Timestamp(_, Some(_)) if calendars.times != Calendar::Gregorian => {
            let times = array.as_primitive::<TimestampMicrosecondType>();
            let rebased = times.try_unary::<_, TimestampMicrosecondType, _>(|micros| {
                calendars.times.rebase_number(micros, true)
            });
            Arc::new(rebased.map_err(failed)?.with_data_type(types::timestamp()))
        }
        _ => array,
    })
}
