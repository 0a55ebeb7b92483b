//! Estimates pi by throwing darts at a square.

use nmhost_sdk::{SparkContext, TaskContext};

use crate::Usage;

const SAMPLES: usize = 100_000;

pub fn run(args: &[String]) -> anyhow::Result<()> {
    let partitions: usize = match args {
        [] => 10,
        [partitions] => partitions.parse().map_err(|_| Usage)?,
        _ => anyhow::bail!(Usage),
    };
    let sc = SparkContext::new()?;
    let hits = sc.range(0..partitions as i64, partitions).map(|_| {
        let task = TaskContext::get().expect("this runs in a task");
        (0..SAMPLES).filter(|_| task.random().powi(2) + task.random().powi(2) <= 1.0).count() as u64
    });
    println!("Pi is roughly {}", 4.0 * hits.sum()? as f64 / (SAMPLES as f64 * partitions as f64));
    Ok(())
}
