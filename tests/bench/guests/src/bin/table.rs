//! Times 1,000 small jobs while the driver holds a table that does not change.

use std::error::Error;
use std::time::Instant;

use nmhost_sdk::SparkContext;

fn main() -> Result<(), Box<dyn Error>> {
    let megabytes: usize = std::env::args().nth(1).ok_or("usage: table MEGABYTES")?.parse()?;
    let table = Vec::from_iter(1..=(megabytes * 125_000).max(2) as u64);
    let sc = SparkContext::new()?;
    let job = || sc.parallelize(vec![0, table.len() - 1], 2).filter(|at| table[*at] > 0).count();

    // The first ships the table.
    let start = Instant::now();
    job()?;
    let first = start.elapsed().as_secs_f64();
    let start = Instant::now();
    let count = (0..1000).map(|_| job()).sum::<Result<u64, _>>()?;
    println!("{count} in {:.4} s, after {first:.4} s", start.elapsed().as_secs_f64());
    Ok(())
}
