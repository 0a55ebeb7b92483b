//! Spark Connect's messages for types.

use datafusion::arrow::datatypes::{DataType, Field, Fields, IntervalUnit};

use super::proto::data_type::{self as of, Kind};
use super::{given, proto, variant_name};
use crate::analysis::Relation;
use crate::error::{Result, refuse};
use crate::syntax::{self, json_schema::METADATA};
use crate::types;

/// A relation's columns. One is said to have no nulls only if that is sure.
pub fn schema(relation: &Relation) -> proto::DataType {
    let fields = relation.visible().map(|column| {
        let planned = relation.plan.schema().field_with_unqualified_name(&column.id);
        let field =
            Field::new(&column.name, column.data_type.clone(), planned.map_or(true, |it| it.is_nullable()));
        column.metadata.iter().fold(field, |field, json| field.with_metadata([(METADATA, json.to_string())]))
    });
    to_proto(&DataType::Struct(fields.collect()))
}

pub fn to_proto(data_type: &DataType) -> proto::DataType {
    let inner = |data_type| Some(Box::new(to_proto(data_type)));
    let days_to =
        |end| of::DayTimeInterval { start_field: Some(0), end_field: Some(end), ..Default::default() };
    let kind = match data_type {
        DataType::Boolean => Kind::Boolean(Default::default()),
        DataType::Int8 => Kind::Byte(Default::default()),
        DataType::Int16 => Kind::Short(Default::default()),
        DataType::Int32 => Kind::Integer(Default::default()),
        DataType::Int64 => Kind::Long(Default::default()),
        DataType::Float32 => Kind::Float(Default::default()),
        DataType::Float64 => Kind::Double(Default::default()),
        DataType::Decimal128(precision, scale) => Kind::Decimal(of::Decimal {
            precision: Some((*precision).into()),
            scale: Some((*scale).into()),
            ..Default::default()
        }),
        DataType::Utf8View => Kind::String(Default::default()),
        DataType::Binary => Kind::Binary(Default::default()),
        DataType::Date32 => Kind::Date(Default::default()),
        DataType::Timestamp(_, Some(_)) => Kind::Timestamp(Default::default()),
        DataType::Timestamp(_, None) => Kind::TimestampNtz(Default::default()),
        DataType::Interval(IntervalUnit::YearMonth) => Kind::YearMonthInterval(of::YearMonthInterval {
            start_field: Some(0),
            end_field: Some(1),
            ..Default::default()
        }),
        DataType::Interval(_) => Kind::DayTimeInterval(days_to(0)),
        DataType::Duration(_) => Kind::DayTimeInterval(days_to(3)),
        DataType::List(element) => Kind::Array(Box::new(of::Array {
            element_type: inner(element.data_type()),
            contains_null: true,
            ..Default::default()
        })),
        DataType::Map(entries, _) => {
            let (key, value) = types::entry_types(entries);
            Kind::Map(Box::new(of::Map {
                key_type: inner(key),
                value_type: inner(value),
                value_contains_null: true,
                ..Default::default()
            }))
        }
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|field| of::StructField {
                name: field.name().clone(),
                data_type: Some(to_proto(field.data_type())),
                nullable: field.is_nullable(),
                metadata: field.metadata().get(METADATA).cloned(),
            });
            Kind::Struct(of::Struct { fields: fields.collect(), ..Default::default() })
        }
        _ => Kind::Null(Default::default()),
    };
    proto::DataType { kind: Some(kind) }
}

pub fn from_proto(data_type: &proto::DataType) -> Result<DataType> {
    let inner = |inner: &Option<Box<proto::DataType>>| from_proto(given(inner, "type")?);
    Ok(match given(&data_type.kind, "type")? {
        Kind::Null(_) => DataType::Null,
        Kind::Boolean(_) => DataType::Boolean,
        Kind::Byte(_) => DataType::Int8,
        Kind::Short(_) => DataType::Int16,
        Kind::Integer(_) => DataType::Int32,
        Kind::Long(_) => DataType::Int64,
        Kind::Float(_) => DataType::Float32,
        Kind::Double(_) => DataType::Float64,
        Kind::Decimal(it) => {
            syntax::parse_type(&format!("decimal({}, {})", it.precision.unwrap_or(10), it.scale()))?
        }
        Kind::String(it) if !["", "UTF8_BINARY"].contains(&&*it.collation) => {
            refuse!("the collation {}", it.collation)
        }
        Kind::String(_) | Kind::Char(_) | Kind::VarChar(_) => types::STRING,
        Kind::Binary(_) => DataType::Binary,
        Kind::Date(_) => DataType::Date32,
        Kind::Timestamp(_) => types::timestamp(),
        Kind::TimestampNtz(_) => types::TIMESTAMP_NTZ,
        Kind::YearMonthInterval(it) if (it.start_field(), it.end_field.unwrap_or(1)) == (0, 1) => {
            types::YEAR_MONTH
        }
        Kind::DayTimeInterval(it) if (it.start_field(), it.end_field.unwrap_or(3)) == (0, 3) => {
            types::DAY_TIME
        }
        Kind::Array(it) => types::array(inner(&it.element_type)?),
        Kind::Map(it) => types::map(inner(&it.key_type)?, inner(&it.value_type)?),
        Kind::Struct(it) => {
            let field = |field: &of::StructField| {
                Ok((field.name.clone(), from_proto(given(&field.data_type, "type")?)?))
            };
            types::structure(it.fields.iter().map(field).collect::<Result<Vec<_>>>()?)
        }
        Kind::Unparsed(it) => syntax::parse_schema(&it.data_type_string)?,
        other => refuse!("the type {}", variant_name(other)),
    })
}

/// The columns of a schema in DDL or in JSON. One that is no struct is the single column `value`.
pub fn parse_fields(schema: &str) -> Result<Fields> {
    let is_json = schema.trim_start().starts_with(['{', '"']);
    Ok(match if is_json { syntax::json_schema::parse(schema)? } else { syntax::parse_schema(schema)? } {
        DataType::Struct(fields) => fields,
        other => vec![Field::new("value", other, true)].into(),
    })
}

pub fn columns_of(fields: &Fields) -> Result<syntax::Columns> {
    fields.iter().map(|field| Ok((field.name().clone(), types::canonical(field.data_type())?))).collect()
}
