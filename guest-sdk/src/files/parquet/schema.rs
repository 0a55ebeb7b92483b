//! The Parquet schema of a type.

use std::collections::BTreeMap;
use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::schema::types::{PrimitiveTypeBuilder, Type, TypePtr};

use crate::files::record_error::{RecordError, Result};
use crate::files::shape::{self, Shape};

/// The precision and the scale that Spark gives a decimal whose type does not say them.
const DEFAULT_DECIMAL: (u8, u8) = (38, 18);

/// The precision and the scale of decimal fields, by their dotted paths.
type Decimals = BTreeMap<String, (u8, u8)>;

/// The decimals that have yet to be met, and the path of the struct that is being described.
struct Context {
    decimals: Decimals,
    path: Vec<String>,
}

pub fn of(shape: &Shape, decimals: &Decimals) -> Result<TypePtr> {
    let context = &mut Context { decimals: decimals.clone(), path: Vec::new() };
    let fields = match shape {
        Shape::Struct(_) | Shape::Tuple(_) => members(shape, context)?,
        Shape::Map(_) | Shape::Unknown => {
            return Err(RecordError::new(
                "a map, or a struct with flattened fields, has no fixed columns; use a plain struct, or save JSON",
            ));
        }
        lone => vec![member("value", lone, context)?],
    };
    if let Some(name) = context.decimals.keys().next() {
        return Err(RecordError::new("the option decimal names it, and the files have no such decimal")
            .in_field(name));
    }
    Type::group_type_builder("schema").with_fields(fields).build().map(Arc::new).map_err(RecordError::new)
}

fn members(shape: &Shape, context: &mut Context) -> Result<Vec<TypePtr>> {
    match shape {
        Shape::Struct(fields) if !fields.is_empty() => {
            fields.iter().map(|field| member(field.name, &field.shape, context)).collect()
        }
        Shape::Tuple(parts) if !parts.is_empty() => {
            (1..).zip(parts).map(|(at, part)| member(&format!("_{at}"), part, context)).collect()
        }
        _ => Err(RecordError::new("it has no fields")),
    }
}

fn member(name: &str, shape: &Shape, context: &mut Context) -> Result<TypePtr> {
    context.path.push(name.into());
    let member = field(name, shape, context);
    context.path.pop();
    member
}

fn field(name: &str, shape: &Shape, context: &mut Context) -> Result<TypePtr> {
    let repetition =
        if matches!(shape, Shape::Option(_)) { Repetition::OPTIONAL } else { Repetition::REQUIRED };
    typed(name, shape.without_option(), repetition, context).map_err(|error| error.in_field(name))
}

fn group(
    name: &str,
    repetition: Repetition,
    logical: Option<LogicalType>,
    fields: Vec<TypePtr>,
) -> Result<TypePtr> {
    let builder = Type::group_type_builder(name).with_repetition(repetition).with_logical_type(logical);
    builder.with_fields(fields).build().map(Arc::new).map_err(RecordError::new)
}

fn typed(name: &str, shape: &Shape, repetition: Repetition, context: &mut Context) -> Result<TypePtr> {
    let repeated = |logical, inner, fields| {
        group(name, repetition, Some(logical), vec![group(inner, Repetition::REPEATED, None, fields)?])
    };
    let (physical, logical) = match *shape {
        Shape::Bool => (Physical::BOOLEAN, None),
        Shape::Integer { bits: bits @ ..=32, signed } => {
            (Physical::INT32, Some(LogicalType::integer(bits as i8, signed)))
        }
        Shape::Integer { bits: 64, signed } => (Physical::INT64, Some(LogicalType::integer(64, signed))),
        Shape::Integer { .. } => {
            return Err(RecordError::new("Parquet has no integers of 128 bits; use 64 bits, or text"));
        }
        Shape::F32 => (Physical::FLOAT, None),
        Shape::F64 => (Physical::DOUBLE, None),
        Shape::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Shape::Bytes => (Physical::BYTE_ARRAY, None),
        Shape::Timestamp | Shape::Logical(shape::LogicalType::Timestamp) => {
            (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS)))
        }
        Shape::Date | Shape::Logical(shape::LogicalType::Date) => (Physical::INT32, Some(LogicalType::Date)),
        Shape::Logical(shape::LogicalType::LocalTimestamp) => {
            (Physical::INT64, Some(LogicalType::timestamp(false, TimeUnit::MICROS)))
        }
        Shape::Logical(shape::LogicalType::Time) => {
            (Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS)))
        }
        Shape::Logical(shape::LogicalType::Uuid) => (Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)),
        Shape::Logical(shape::LogicalType::Decimal) => {
            let digits = context.decimals.remove(&context.path.join("."));
            return decimal(name, repetition, digits.unwrap_or(DEFAULT_DECIMAL));
        }
        Shape::List(ref item) => {
            return repeated(LogicalType::List, "list", vec![field("element", item, context)?]);
        }
        Shape::Map(ref entry) if entry[0].is_option() => {
            return Err(RecordError::new(
                "the keys of a Parquet map cannot be null; use keys that are not Options, or a Vec of pairs",
            ));
        }
        Shape::Map(ref entry) => {
            return repeated(
                LogicalType::Map,
                "key_value",
                vec![field("key", &entry[0], context)?, field("value", &entry[1], context)?],
            );
        }
        Shape::Struct(_) | Shape::Tuple(_) => return group(name, repetition, None, members(shape, context)?),
        Shape::Option(_) | Shape::Unknown => {
            return Err(RecordError::new(
                "its type is not fixed, as with flatten, untagged and serde_json::Value, or holds itself; use plain \
                 fields, or save JSON or objects",
            ));
        }
    };
    primitive(name, physical, repetition)
        .with_logical_type(logical)
        .build()
        .map(Arc::new)
        .map_err(RecordError::new)
}

fn primitive(name: &str, physical: Physical, repetition: Repetition) -> PrimitiveTypeBuilder<'_> {
    let builder = Type::primitive_type_builder(name, physical).with_repetition(repetition);
    if physical == Physical::FIXED_LEN_BYTE_ARRAY { builder.with_length(16) } else { builder }
}

fn decimal(name: &str, repetition: Repetition, (precision, scale): (u8, u8)) -> Result<TypePtr> {
    let physical = match precision {
        _ if scale > precision => {
            return Err(RecordError::new("a decimal's scale cannot exceed its precision"));
        }
        1..=9 => Physical::INT32,
        10..=18 => Physical::INT64,
        19..=38 => Physical::FIXED_LEN_BYTE_ARRAY,
        _ => return Err(RecordError::new("a decimal's precision is from 1 to 38 digits")),
    };
    let (precision, scale) = (precision.into(), scale.into());
    let builder = primitive(name, physical, repetition).with_precision(precision).with_scale(scale);
    builder
        .with_logical_type(Some(LogicalType::decimal(scale, precision)))
        .build()
        .map(Arc::new)
        .map_err(RecordError::new)
}
