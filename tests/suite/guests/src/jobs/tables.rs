//! Jobs that write to a partitioned table, and read it. A write has ten rows in each of its partitions, all with its tag.

use std::time::Duration;

use nmhost_sdk::{Input, Output, SparkContext};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::lineage::attempt;

const ROWS: i64 = 10;

#[derive(Serialize, Deserialize)]
struct Row {
    id: i64,
    tag: String,
    part: u32,
}

pub fn run(sc: &SparkContext, words: &[&str]) -> Result {
    match *words {
        ["read", table] => read(sc, table.into()).map(|content| println!("{content}")),
        ["watch", table, stop] => watch(sc, table, stop),
        ["read", table, part] => {
            read(sc, Input::from(table).only_partitions("part", [part])).map(|content| println!("{content}"))
        }
        // The first attempt fails after its first save, and the second makes both.
        ["append-and-crash", table, tag] => {
            save(
                sc,
                table,
                "append",
                &tag.replace("ATTEMPT", &attempt().to_string()),
                "0,1",
                Duration::ZERO,
            )?;
            assert!(attempt() > 1, "the first attempt crashes");
            save(sc, table, "append", "last", "1", Duration::ZERO)
        }
        ["create-or-append-and-crash", table, tag] => {
            save(sc, table, if attempt() == 1 { "create" } else { "append" }, tag, "0", Duration::ZERO)?;
            panic!("each attempt crashes")
        }
        [mode, table, tag, parts] => save(sc, table, mode, tag, parts, Duration::ZERO),
        _ => panic!("no such job: {words:?}"),
    }
}

pub fn save(sc: &SparkContext, table: &str, mode: &str, tag: &str, parts: &str, pause: Duration) -> Result {
    let parts = Vec::from_iter(parts.split(',').map(|part| part.parse().unwrap()));
    let rows = sc.range(0..ROWS, 2).flat_map(|id| {
        std::thread::sleep(pause / 5);
        parts.iter().map(move |&part| Row { id, tag: tag.into(), part })
    });
    let output = Output::from(table).partition_by(["part"]);
    Ok(rows.save_as_json(match mode {
        "append" => output.append(),
        "partitions" => output.overwrite_partitions(),
        "overwrite" => output.overwrite(),
        "table" => output.overwrite_table(),
        _ => output,
    })?)
}

/// Reads the table until the file `stop` exists, and once more. It prints each answer that differs from the last.
fn watch(sc: &SparkContext, table: &str, stop: &str) -> Result {
    println!("watching");
    let mut last = String::new();
    loop {
        let is_last = std::path::Path::new(stop).exists();
        let answer = read(sc, table.into()).unwrap_or_else(|error| format!("error: {:?}", error.to_string()));
        if answer != last {
            println!("{answer}");
        }
        if is_last {
            return Ok(());
        }
        last = answer;
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// Gives each partition and tag, such as `0a 1a 1b`. One that does not have ten rows is followed by its count.
fn read(sc: &SparkContext, input: Input) -> Result<String> {
    let counts = sc
        .json_file::<Row>(input)
        .map(|row| (format!("{}{}", row.part, row.tag), 1))
        .reduce_by_key(|a, b| a + b);
    let show = |(name, count)| if count == ROWS { name } else { format!("{name}x{count}") };
    Ok(counts.sort_by_key().map(show).collect()?.join(" "))
}
