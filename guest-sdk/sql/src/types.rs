//! Spark's types, as Arrow's. Each has one Arrow type, so that equal types compare equal.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, IntervalUnit, TimeUnit};

use crate::error::{Result, refuse};

pub const STRING: DataType = DataType::Utf8View;
pub const TIMESTAMP_NTZ: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub const YEAR_MONTH: DataType = DataType::Interval(IntervalUnit::YearMonth);
/// `INTERVAL DAY`, which leaves a date a date when it is added. Its milliseconds are always 0.
pub const DAYS: DataType = DataType::Interval(IntervalUnit::DayTime);
/// Every other day-time interval.
pub const DAY_TIME: DataType = DataType::Duration(TimeUnit::Microsecond);
pub const MAX_PRECISION: u8 = 38;

/// An instant. The session's time zone is applied by the expressions that need it, and is not part of the type.
pub fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub fn array(element: DataType) -> DataType {
    DataType::List(Arc::new(Field::new_list_field(element, true)))
}

pub fn map(key: DataType, value: DataType) -> DataType {
    let entry = Fields::from(vec![Field::new("key", key, false), Field::new("value", value, true)]);
    DataType::Map(Arc::new(Field::new("entries", DataType::Struct(entry), false)), false)
}

pub fn structure(fields: impl IntoIterator<Item = (impl Into<String>, DataType)>) -> DataType {
    DataType::Struct(fields.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect())
}

/// The types of a map's keys and values, from the field of its entries.
pub fn entry_types(entries: &FieldRef) -> (&DataType, &DataType) {
    let DataType::Struct(fields) = entries.data_type() else { unreachable!("a map's entries are structs") };
    (fields[0].data_type(), fields[1].data_type())
}

pub fn is_interval(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_) | DataType::Duration(_))
}

pub fn is_datetime(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Timestamp(..))
}

/// Whether values of the type can be compared, sorted and grouped.
pub fn is_orderable(data_type: &DataType) -> bool {
    match data_type {
        DataType::Map(..) => false,
        DataType::List(element) => is_orderable(element.data_type()),
        DataType::Struct(fields) => fields.iter().all(|field| is_orderable(field.data_type())),
        _ => true,
    }
}

/// Names are equal whatever their case.
pub fn same_name(one: &str, other: &str) -> bool {
    one.eq_ignore_ascii_case(other) || (!one.is_ascii() && one.to_lowercase() == other.to_lowercase())
}

/// The Spark type that holds every value of an Arrow type.
pub fn canonical(data_type: &DataType) -> Result<DataType> {
    use DataType::*;
    Ok(match data_type {
        Null | Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Date32 | Decimal128(_, 0..) => {
            data_type.clone()
        }
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal256(precision @ ..=MAX_PRECISION, scale) => Decimal128(*precision, *scale),
        Utf8 | LargeUtf8 | Utf8View => STRING,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date64 => Date32,
        Timestamp(_, None) => TIMESTAMP_NTZ,
        Timestamp(_, Some(_)) => timestamp(),
        Duration(_) => DAY_TIME,
        Interval(IntervalUnit::YearMonth) => YEAR_MONTH,
        List(element) | LargeList(element) | FixedSizeList(element, _) => {
            array(canonical(element.data_type())?)
        }
        Map(entries, _) => map(canonical(entry_types(entries).0)?, canonical(entry_types(entries).1)?),
        Struct(fields) => {
            let fields = fields.iter().map(|field| Ok((field.name(), canonical(field.data_type())?)));
            structure(fields.collect::<Result<Vec<_>>>()?)
        }
        Dictionary(_, values) => canonical(values)?,
        other => refuse!("the type {other}"),
    })
}

/// The type as `DESCRIBE` and `typeof` show it.
pub fn name(data_type: &DataType) -> String {
    spell(data_type, &|name| name.into())
}

/// The type in a form that parses back to it.
pub fn ddl(data_type: &DataType) -> String {
    spell(data_type, &|name| format!("`{}`", name.replace('`', "``")))
}

/// The type as errors and the names of casts show it.
pub fn upper(data_type: &DataType) -> String {
    name(data_type).to_uppercase()
}

fn spell(data_type: &DataType, field_name: &dyn Fn(&str) -> String) -> String {
    use DataType::*;
    let inner = |data_type| spell(data_type, field_name);
    String::from(match data_type {
        Null => "void",
        Boolean => "boolean",
        Int8 => "tinyint",
        Int16 => "smallint",
        Int32 => "int",
        Int64 => "bigint",
        Float32 => "float",
        Float64 => "double",
        Utf8View => "string",
        Binary => "binary",
        Date32 => "date",
        Timestamp(_, Some(_)) => "timestamp",
        Timestamp(_, None) => "timestamp_ntz",
        Interval(IntervalUnit::YearMonth) => "interval year to month",
        Interval(IntervalUnit::DayTime) => "interval day",
        Duration(_) => "interval day to second",
        Decimal128(precision, scale) => return format!("decimal({precision},{scale})"),
        List(element) => return format!("array<{}>", inner(element.data_type())),
        Map(entries, _) => {
            return format!("map<{},{}>", inner(entry_types(entries).0), inner(entry_types(entries).1));
        }
        Struct(fields) => {
            let fields = fields
                .iter()
                .map(|field| format!("{}:{}", field_name(field.name()), inner(field.data_type())));
            return format!("struct<{}>", Vec::from_iter(fields).join(","));
        }
        other => return other.to_string(),
    })
}
