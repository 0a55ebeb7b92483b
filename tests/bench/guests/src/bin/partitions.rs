//! Writes ten million orders as Parquet, plainly or by day, and reads them back. The days are mixed, so each task has
//! rows for all 365. `Workloads.java` makes the same rows.

use std::time::Instant;

use nmhost_sdk::{Date, Input, Output, Result, SparkContext};
use serde::{Deserialize, Serialize};

const ROWS: i64 = 10_000_000;
const TASKS: usize = 16;
/// 2031-01-01.
const FIRST_DAY: i64 = 22_280;

#[derive(Serialize, Deserialize)]
struct Order {
    id: i64,
    customer: String,
    quantity: i32,
    price: f64,
    day: Date,
}

fn order(id: i64) -> Order {
    let mixed = id * 2_654_435_761 % 4_294_967_291;
    Order {
        id,
        customer: format!("customer-{}", mixed % 100_000),
        quantity: (id % 10) as i32,
        price: (mixed % 99_991) as f64 / 100.0,
        day: Date::from_days(FIRST_DAY + mixed % 365).expect("it is in 2031"),
    }
}

/// Prints the number of orders, the sum of their quantities, and the time that listing and reading took.
fn total(sc: &SparkContext, input: Input) -> Result<()> {
    let start = Instant::now();
    let orders = sc.parquet_file::<Order>(input).map(|order| (1, i64::from(order.quantity)));
    let (count, quantity) = orders.fold((0u64, 0), |a, b| (a.0 + b.0, a.1 + b.1))?;
    println!("{count}/{quantity} in {:.4} s", start.elapsed().as_secs_f64());
    Ok(())
}

fn main() -> Result<()> {
    let (sc, arguments) = (SparkContext::new()?, Vec::from_iter(std::env::args().skip(1)));
    let orders = sc.range(0..ROWS, TASKS).map(order);
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["write", table] => orders.save_as_parquet(table),
        ["write-by-day", table] => orders.save_as_parquet(Output::from(table).partition_by(["day"])),
        ["read", table] => total(&sc, table.into()),
        ["read", table, day] => total(&sc, Input::from(table).only_partitions("day", [day])),
        _ => panic!("these arguments fit no command: {arguments:?}"),
    }
}
