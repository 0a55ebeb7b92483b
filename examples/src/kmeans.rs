//! Twenty rounds of k-means, from the first points as centres. Each line of the input is 16 numbers.

use anyhow::Context;
use nmhost_sdk::{SparkContext, Text};

use crate::Usage;

const DIMENSIONS: usize = 16;
const CLUSTERS: usize = 16;
const ROUNDS: usize = 20;

type Point = [f64; DIMENSIONS];

pub fn run(args: &[String]) -> anyhow::Result<()> {
    let [input] = args else { anyhow::bail!(Usage) };
    let sc = SparkContext::new()?;
    let lines = sc.text_lines(input).filter(|line| !line.trim().is_empty());
    let points = lines
        .try_map(|line| parse(line.clone()).with_context(|| format!("{line:?} is not {DIMENSIONS} numbers")))
        .cache();

    let mut centres = points.take(CLUSTERS)?;
    for _ in 0..ROUNDS {
        let sums = points
            .map(|point| (nearest(&centres, &point), (point, 1u64)))
            .reduce_by_key(|(a, m), (b, n)| (std::array::from_fn(|axis| a[axis] + b[axis]), m + n))
            .collect()?;
        for (cluster, (sum, count)) in sums {
            centres[cluster] = sum.map(|total| total / count as f64);
        }
    }
    println!("sum of the centres' coordinates {:.1}", centres.iter().flatten().sum::<f64>());
    Ok(())
}

fn parse(line: Text) -> Option<Point> {
    let (mut point, mut numbers) = ([0.0; DIMENSIONS], line.into_words());
    for coordinate in &mut point {
        *coordinate = numbers.next()?.parse().ok()?;
    }
    numbers.next().is_none().then_some(point)
}

fn nearest(centres: &[Point], point: &Point) -> usize {
    let (mut best, mut least) = (0, f64::INFINITY);
    for (cluster, centre) in centres.iter().enumerate() {
        let distance: f64 = centre.iter().zip(point).map(|(c, x)| (x - c) * (x - c)).sum();
        if distance < least {
            (best, least) = (cluster, distance);
        }
    }
    best
}
