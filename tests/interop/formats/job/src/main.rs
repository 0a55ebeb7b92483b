//! ```text
//! copy TYPE FORMAT INPUT FORMAT OUTPUT   the formats are csv, json, parquet and objects, perhaps with .gz, .zst or .bz2
//! loose FORMAT INPUT OUTPUT              copies `Loose` records to JSON
//! orders COUNT FORMAT OUTPUT             makes up orders
//! table MODE FORMAT INPUT FORMAT OUTPUT  copies typed rows to a partitioned table
//! total FORMAT INPUT                     prints the sum of their quantities; for text, the count of lines
//! ```

mod tables;

use std::collections::BTreeMap;

use nmhost_sdk::{Compression, Data, Date, Input, Output, Rdd, Result, SparkContext, Text, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Flat {
    id: i64,
    name: String,
    note: Option<String>,
    count: Option<i32>,
    score: Option<f64>,
    active: bool,
    seen: Option<Timestamp>,
    day: Date,
}

#[derive(Serialize, Deserialize)]
struct Nested {
    id: i64,
    seen: Option<Timestamp>,
    tags: Option<Vec<Option<String>>>,
    grid: Vec<Vec<i64>>,
    stops: Vec<Stop>,
    home: Option<Stop>,
}

#[derive(Serialize, Deserialize)]
struct Stop {
    town: String,
    nights: Option<i64>,
}

/// What only Parquet has.
#[derive(Serialize, Deserialize)]
struct Rare {
    price: String,
    rough_price: f64,
    total: i64,
    big: u64,
    key: String,
    clock: String,
    fine: String,
    blob: Vec<u8>,
    stock: BTreeMap<String, i32>,
}

/// A test's file has whichever of these it is about.
#[derive(Serialize, Deserialize)]
struct Loose {
    id: i64,
    name: Option<String>,
    _year: Option<i32>,
    day: Option<Date>,
    time: Option<Timestamp>,
    single: Option<f32>,
    double: Option<f64>,
}

#[derive(Serialize, Deserialize)]
struct Order {
    id: i64,
    placed: Timestamp,
    customer: Text,
    product: Text,
    quantity: u64,
    price: f64,
}

fn read<T: Data>(sc: &SparkContext, format: &str, input: Input) -> Rdd<'static, T> {
    match format.split('.').next() {
        Some("csv") => sc.csv_file(input),
        Some("json") => sc.json_file(input),
        Some("parquet") => sc.parquet_file(input),
        Some("objects") => sc.object_file(input),
        _ => panic!("there is no format {format}"),
    }
}

fn write<T: Data>(items: Rdd<T>, format: &str, path: &str) -> Result<()> {
    let (format, output) = match format.split_once('.') {
        Some((format, "gz")) => (format, Output::from(path).compression(Compression::Gzip)),
        Some((format, "zst")) => (format, Output::from(path).compression(Compression::Zstd)),
        Some((format, "bz2")) => (format, Output::from(path).compression(Compression::Bzip2)),
        _ => (format, Output::from(path)),
    };
    save(items, format, output)
}

fn save<T: Data>(items: Rdd<T>, format: &str, output: Output) -> Result<()> {
    match format.trim_end_matches(".zst") {
        "csv" => items.save_as_csv(output),
        "json" => items.save_as_json(output),
        "parquet" => items.save_as_parquet(output),
        "objects" => items.save_as_object_file(output),
        _ => panic!("there is no format {format}"),
    }
}

fn order(id: i64) -> Order {
    let mixed = id.cast_unsigned().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20;
    Order {
        id,
        placed: Timestamp::from_micros(1_900_000_000_000_000 + id * 1_234_567).expect("it is in range"),
        customer: format!("customer-{}", mixed % 100_000).into(),
        product: ["teapot", "lamp, brass", "bicycle bell", "umbrella"][(mixed >> 20) as usize % 4].into(),
        quantity: id.cast_unsigned() % 10,
        price: (mixed % 99_991) as f64 / 100.0,
    }
}

fn main() -> Result<()> {
    let (sc, arguments) = (SparkContext::new()?, Vec::from_iter(std::env::args().skip(1)));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["copy", kind, from, input, to, output] => {
            // More partitions than some inputs have rows, so that files are split and some parts are empty.
            let input = Input::from(input).partitions(5);
            match kind {
                "flat" => write(read::<Flat>(&sc, from, input), to, output)?,
                "nested" => write(read::<Nested>(&sc, from, input), to, output)?,
                "rare" => write(read::<Rare>(&sc, from, input), to, output)?,
                _ => panic!("there is no type {kind}"),
            }
        }
        ["loose", format, input, output] => {
            read::<Loose>(&sc, format, Input::from(input).partitions(5)).save_as_json(output)?
        }
        ["orders", "0", format, output] => write(sc.empty_rdd::<Order>(), format, output)?,
        ["orders", count, format, output] => {
            write(sc.range(0..count.parse().expect("it is a number"), 4).map(order), format, output)?
        }
        ["table", mode, from, input, to, output] => tables::copy(&sc, [mode, from, input, to, output])?,
        ["total", "text", input] => println!("{}", sc.text_lines(input).count()?),
        ["total", format, input] => {
            println!("{}", read(&sc, format, input.into()).map(|order: Order| order.quantity).sum()?)
        }
        _ => panic!("these arguments fit no command: {arguments:?}"),
    }
    Ok(())
}
