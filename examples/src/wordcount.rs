//! Counts each word, and prints the commonest.

use std::cmp::Reverse;

use nmhost_sdk::{SparkContext, Text};

use crate::Usage;

pub fn run(args: &[String]) -> anyhow::Result<()> {
    let ([input] | [input, _]) = args else { anyhow::bail!(Usage) };
    let sc = SparkContext::new()?;
    let counts =
        sc.text_lines(input).flat_map(Text::into_words).map(|word| (word, 1u64)).reduce_by_key(|a, b| a + b);
    if let Some(output) = args.get(1) {
        counts.map(|(word, count)| format!("{word}\t{count}")).save_as_text_file(output)?;
    }

    let add = |a: (u64, u64), b: (u64, u64)| (a.0 + b.0, a.1 + b.1);
    let (distinct, all) = counts.map(|(_, count)| (1, count)).fold((0, 0), add)?;
    println!("{distinct} distinct words, {all} in all");
    for (word, count) in counts.top_by(10, |(word, count)| (*count, Reverse(word.clone())))? {
        println!("{count:>10} {}", crate::printable(&word));
    }
    Ok(())
}
