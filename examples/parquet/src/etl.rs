//! A nightly job: raw events in, and one day's partition of a Parquet table out. It can be run again when events
//! come late. `docs/guide/tables.md` follows it.

use anyhow::Context;
use nmhost_sdk::{Date, Input, Output, SparkContext, Timestamp};
use serde::{Deserialize, Serialize};

pub const USAGE: &str = r#"etl RAW TABLE DAY
  RAW  JSON Lines, such as {"id": 1, "time": "2031-05-17T09:30:00Z", "user": "ada", "cents": 250}
  DAY  such as 2031-05-17"#;

const BAD_RECORDS_SHOWN: usize = 5;

#[derive(Serialize, Deserialize)]
struct RawEvent {
    id: i64,
    time: Timestamp,
    user: String,
    cents: Option<i64>,
}

#[derive(Serialize, Deserialize)]
struct Event {
    id: i64,
    time: Timestamp,
    user: String,
    cents: Option<i64>,
    day: Date,
}

pub fn run(raw: &str, table: &str, day: &str) -> anyhow::Result<()> {
    let day: Date = day.parse().with_context(|| format!("{day:?} is not a day"))?;
    let sc = SparkContext::new()?;
    let skipped = sc.accumulator(0, |a, b| a + b);
    let events = sc
        .json_file::<RawEvent>(Input::from(raw).skip_bad_records(&skipped))
        .filter(|event| event.time.date() == day)
        // An event that was sent twice counts once.
        .key_by(|event| event.id)
        .reduce_by_key(|first, _| first)
        .map(|(_, RawEvent { id, time, user, cents })| Event { id, time, user, cents, day });
    events.save_as_parquet(Output::from(table).partition_by(["day"]).overwrite_partitions())?;

    if let count @ 1.. = skipped.value()? {
        eprintln!("bad records that were skipped: {count}");
        for bad in sc.json_bad_records::<RawEvent>(raw).take(BAD_RECORDS_SHOWN)? {
            let line = bad.line.map(|line| format!(", line {line}")).unwrap_or_default();
            eprintln!("  {}{line}: {}", bad.path.escape_debug(), bad.reason);
        }
    }
    let saved = sc.parquet_file::<Event>(Input::from(table).only_partitions("day", [day]));
    println!("events on {day}: {}", saved.count()?);
    Ok(())
}
