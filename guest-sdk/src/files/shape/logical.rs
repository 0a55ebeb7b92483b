//! The types of other crates that serde shows as text, and that Parquet has types of its own for.
//!
//! The SDK does not depend on those crates, so any version of them will do. It knows the types by their names.

use std::any::type_name;

use serde::de::Visitor;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogicalType {
    Date,
    /// A moment.
    Timestamp,
    /// A date and a time of day, with no zone.
    LocalTimestamp,
    Time,
    Uuid,
    Decimal,
}

impl LogicalType {
    /// The type that a visitor makes. One from another crate, as with `#[serde(with)]`, may want other text.
    pub fn of<'de, V: Visitor<'de>>() -> Option<Self> {
        let path = type_name::<V::Value>().split('<').next()?;
        let (library, name) = (path.split_once("::")?.0, path.rsplit_once("::")?.1);
        let logical = match (library, name) {
            ("chrono", "NaiveDate") | ("jiff", "Date") => Self::Date,
            ("chrono", "DateTime") | ("jiff", "Timestamp") => Self::Timestamp,
            ("chrono", "NaiveDateTime") | ("jiff", "DateTime") => Self::LocalTimestamp,
            ("chrono", "NaiveTime") | ("jiff", "Time") => Self::Time,
            ("uuid", "Uuid") => Self::Uuid,
            ("rust_decimal", "Decimal") | ("bigdecimal", "BigDecimal") => Self::Decimal,
            _ => return None,
        };
        (type_name::<V>().trim_start_matches('<').split_once("::")?.0 == library).then_some(logical)
    }

    /// Text that a value of the type can be made from.
    pub fn example(self) -> &'static str {
        match self {
            Self::Date => "2000-01-01",
            Self::Timestamp => "2000-01-01T00:00:00Z",
            Self::LocalTimestamp => "2000-01-01T00:00:00",
            Self::Time => "00:00:00",
            Self::Uuid => "00000000-0000-0000-0000-000000000000",
            Self::Decimal => "1",
        }
    }
}
