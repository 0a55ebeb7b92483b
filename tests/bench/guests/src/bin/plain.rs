//! A word count as one first writes it, with a `String` for each word.

use std::collections::HashSet;
use std::error::Error;

use nmhost_sdk::SparkContext;

fn main() -> Result<(), Box<dyn Error>> {
    let input = std::env::args().nth(1).ok_or("usage: plain INPUT")?;
    let sc = SparkContext::new()?;
    let dull: HashSet<&str> = ["a", "the"].into();

    let counts: Vec<(String, u64)> = sc
        .text_file(&input)
        .flat_map(|line| line.split_whitespace().map(str::to_owned).collect::<Vec<_>>())
        .filter(|word| !dull.contains(word.as_str()))
        .map(|word| (word, 1))
        .reduce_by_key(|a, b| a + b)
        .collect()?;

    println!("{} words", counts.len());
    Ok(())
}
