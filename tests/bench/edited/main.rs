//! The job that the row `edit` changes and runs, in a crate from `nmhost new`. Usage: edited LINES OUTPUT
//!
//! It makes up a log, parses it with a regular expression, and saves and reads back the totals as Parquet.

use anyhow::Context;
use nmhost_sdk::{Output, SparkContext};
use serde::{Deserialize, Serialize};

const EDIT: u64 = 0;

#[derive(Serialize, Deserialize)]
struct Total {
    page: String,
    status: u16,
    bytes: u64,
}

fn main() -> anyhow::Result<()> {
    let [_, lines, output] = &Vec::from_iter(std::env::args())[..] else { anyhow::bail!("give LINES OUTPUT") };
    let (lines, sc) = (lines.parse().context("LINES is a number")?, SparkContext::new()?);
    let pattern = regex::Regex::new(r"^GET (/\S+) ([0-9]{3}) ([0-9]+)$")?;
    let log = sc.range(0..lines, 2).map(|n| format!("GET /pages/{} {} {}", n % 9973, 200 + n % 3, n % 10));
    let totals = log
        .try_map(|line| {
            let (_, [page, status, bytes]) = pattern.captures(&line).context("it is no request")?.extract();
            anyhow::Ok(((page.to_owned(), status.parse()?), bytes.parse::<u64>()?))
        })
        .reduce_by_key(|a, b| a + b)
        .map(|((page, status), bytes)| Total { page, status, bytes });
    totals.save_as_parquet(Output::from(output).overwrite())?;
    println!("{}", EDIT + sc.parquet_file(output).map(|total: Total| total.bytes).sum()?);
    Ok(())
}
