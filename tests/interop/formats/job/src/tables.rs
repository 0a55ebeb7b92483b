//! Rows with the types of other crates, in a partitioned table.

use nmhost_sdk::{Compression, Output, Result, SparkContext};
use serde::{Deserialize, Serialize};

use crate::{read, save};

#[derive(Serialize, Deserialize)]
struct Typed<K = uuid::Uuid> {
    id: i64,
    price: rust_decimal::Decimal,
    rate: Option<rust_decimal::Decimal>,
    huge: bigdecimal::BigDecimal,
    key: K,
    born: chrono::NaiveDate,
    seen: chrono::DateTime<chrono::Utc>,
    local: chrono::NaiveDateTime,
    due: jiff::civil::Date,
    sent: jiff::Timestamp,
    wall: jiff::civil::DateTime,
    day: chrono::NaiveDate,
    place: Option<String>,
}

/// Spark has no type for a time of day.
#[derive(Serialize, Deserialize)]
struct Clocks {
    opens: chrono::NaiveTime,
    closes: jiff::civil::Time,
}

/// With the mode `plain`, the copy is not partitioned.
pub fn copy(sc: &SparkContext, [mode, from, input, to, table]: [&str; 5]) -> Result<()> {
    let mut output = Output::from(table).decimal("price", 9, 2).decimal("huge", 38, 2);
    if to.ends_with(".zst") {
        output = output.compression(Compression::Zstd);
    }
    let by_day = output.clone().partition_by(["day", "place"]);
    let output = match mode {
        "clocks" => return save(read::<Clocks>(sc, from, input.into()), to, table.into()),
        "text-key" => return save(read::<Typed<String>>(sc, from, input.into()), to, by_day),
        "plain" => output,
        "append" => by_day.append(),
        "overwrite-partitions" => by_day.overwrite_partitions(),
        _ => by_day,
    };
    save(read::<Typed>(sc, from, input.into()), to, output)
}
