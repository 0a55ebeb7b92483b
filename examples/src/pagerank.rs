//! Ten rounds of PageRank, as in Spark's example. Each line of the input is a link: two page numbers.

use anyhow::Context;
use nmhost_sdk::{Float, SparkContext, Text};

use crate::Usage;

const ROUNDS: usize = 10;

pub fn run(args: &[String]) -> anyhow::Result<()> {
    let [input] = args else { anyhow::bail!(Usage) };
    let sc = SparkContext::new()?;
    let lines = sc.text_lines(input).filter(|line| !line.trim().is_empty());
    let edges = lines
        .try_map(|line| parse(line.clone()).with_context(|| format!("{line:?} is not two page numbers")));
    let links = edges.group_by_key().map_values(Vec::from_iter).cache();

    let mut ranks = links.map_values(|_| 1.0);
    for _ in 0..ROUNDS {
        let shares = links.join(&ranks).flat_map(|(_, (targets, rank))| {
            let share = rank / targets.len() as f64;
            targets.into_iter().map(move |target| (target, share))
        });
        ranks = shares.reduce_by_key(|a, b| a + b).map_values(|sum| 0.15 + 0.85 * sum);
    }

    for (page, rank) in ranks.top_by(5, |(_, rank)| Float(*rank))? {
        println!("page {page} has rank {rank:.3}");
    }
    println!("sum of ranks {:.1}", ranks.values().sum()?);
    Ok(())
}

fn parse(line: Text) -> Option<(u32, u32)> {
    let mut pages = line.into_words().map(|page| page.parse().ok());
    let link = (pages.next()??, pages.next()??);
    pages.next().is_none().then_some(link)
}
