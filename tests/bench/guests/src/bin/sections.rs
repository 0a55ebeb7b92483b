//! Times a shuffle of a million records from some number of partitions into as many.

use std::error::Error;
use std::time::Instant;

use nmhost_sdk::{Partitioner, SparkContext};

fn main() -> Result<(), Box<dyn Error>> {
    let partitions: usize = std::env::args().nth(1).ok_or("usage: sections PARTITIONS")?.parse()?;
    let sc = SparkContext::new()?;
    let start = Instant::now();
    let pairs = sc.range(0..1_000_000, partitions).map(|number| (number, number));
    let sum = pairs.partition_by(&Partitioner::hash(partitions)).values().sum()?;
    println!("{sum} in {:.4} s", start.elapsed().as_secs_f64());
    Ok(())
}
