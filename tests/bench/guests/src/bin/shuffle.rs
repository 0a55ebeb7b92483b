//! Times jobs that read one map's output from the other node. It needs two executors, on different nodes.

use std::error::Error;
use std::time::Instant;

use nmhost_sdk::{Partitioner, SparkContext};

fn container() -> String {
    std::env::var("CONTAINER_ID").unwrap_or_default()
}

fn padded(number: usize, length: usize) -> String {
    let digits = number.to_string();
    "0".repeat(length.saturating_sub(digits.len())) + &digits
}

fn main() -> Result<(), Box<dyn Error>> {
    let numbers: Result<Vec<usize>, _> = std::env::args().skip(1).map(|number| number.parse()).collect();
    let [records, length, runs] = numbers?[..] else {
        return Err("usage: shuffle RECORDS LENGTH RUNS".into());
    };
    let sc = SparkContext::new()?;

    // Both partitions get all the records, after one that names their writer.
    let written = sc.range(0..1, 1).flat_map(move |_| {
        let values = [container()].into_iter().chain((0..records).map(move |n| padded(n, length)));
        values.flat_map(|value| [(false, value.clone()), (true, value)])
    });
    let shuffled = written.partition_by(&Partitioner::custom(2, |second: &bool| usize::from(*second)));
    let fetched = shuffled.values().map_partitions(|mut values| {
        let is_remote = values.next() != Some(container());
        is_remote.then(|| values.map(|value| value.len()).sum::<usize>())
    });

    // The first also runs the map.
    fetched.count()?;
    for _ in 0..runs {
        let start = Instant::now();
        let bytes = fetched.collect()?;
        println!("{bytes:?} in {:.4} s", start.elapsed().as_secs_f64());
    }
    Ok(())
}
