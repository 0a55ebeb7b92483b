//! Spark's JSON for a type, which PySpark sends in place of DDL.

use datafusion::arrow::datatypes::{DataType, Field};
use serde_json::Value;

use crate::error::{Result, error, refuse};
use crate::types;

/// The key under which a field keeps its JSON metadata.
pub const METADATA: &str = "metadata";

/// A struct's fields keep their nullability and metadata.
pub fn parse(text: &str) -> Result<DataType> {
    data_type(
        &serde_json::from_str(text)
            .map_err(|why| error!("INVALID_SCHEMA", "the schema is not JSON: {why}"))?,
    )
}

fn data_type(json: &Value) -> Result<DataType> {
    if let Some(name) = json.as_str() {
        return super::parse_type(name).map_err(|_| crate::Error::unsupported(&format!("the type {name}")));
    }
    Ok(match (json["type"].as_str(), json["fields"].as_array()) {
        (Some("array"), _) => types::array(data_type(&json["elementType"])?),
        (Some("map"), _) => types::map(data_type(&json["keyType"])?, data_type(&json["valueType"])?),
        (Some("struct"), Some(fields)) => DataType::Struct(fields.iter().map(field).collect::<Result<_>>()?),
        (other, _) => refuse!("the type {}", other.unwrap_or("of this schema")),
    })
}

fn field(json: &Value) -> Result<Field> {
    let name =
        json["name"].as_str().ok_or_else(|| error!("INVALID_SCHEMA", "a field of the schema has no name"))?;
    let field = Field::new(name, data_type(&json["type"])?, json["nullable"] != false);
    Ok(match json["metadata"].as_object().filter(|metadata| !metadata.is_empty()) {
        Some(metadata) if metadata.contains_key("__COLLATIONS") => refuse!("the collation of `{name}`"),
        Some(_) => field.with_metadata([(METADATA, json["metadata"].to_string())]),
        None => field,
    })
}
