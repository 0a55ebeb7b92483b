//! Prints the commonest words of a file or folder: `cargo run -- src`.

use std::cmp::Reverse;

use nmhost_sdk::{Rdd, SparkContext};

const SAMPLE: [&str; 2] = ["to be or not to be", "that is the question"];

fn main() -> anyhow::Result<()> {
    let sc = SparkContext::new()?;
    let lines = match std::env::args().nth(1) {
        Some(input) => sc.text_file(&input),
        None => sc.parallelize(SAMPLE.map(String::from).to_vec(), 2),
    };
    for (word, count) in count_words(&lines).top_by(10, |(word, count)| (*count, Reverse(word.clone())))? {
        println!("{count} {word}");
    }
    Ok(())
}

fn count_words<'a>(lines: &Rdd<'a, String>) -> Rdd<'a, (String, u64)> {
    lines
        .flat_map(|line| line.split_whitespace().map(str::to_lowercase).collect::<Vec<_>>())
        .map(|word| (word, 1))
        .reduce_by_key(|a, b| a + b)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_counted_across_partitions() -> anyhow::Result<()> {
        let sc = SparkContext::new()?;
        let lines = sc.parallelize(vec!["The cat".to_owned(), "the hat".to_owned()], 2);
        let counts = count_words(&lines).sort_by_key().collect()?;
        assert_eq!(counts, [("cat".into(), 1), ("hat".into(), 1), ("the".into(), 2)]);
        Ok(())
    }
}
