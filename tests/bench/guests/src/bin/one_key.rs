//! Puts every line of a file under one key, groups or joins them, and prints their count and their bytes' sum.

use std::error::Error;

use nmhost_sdk::SparkContext;

fn main() -> Result<(), Box<dyn Error>> {
    let [operator, input] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("usage: one_key group|join INPUT".into());
    };
    let sc = SparkContext::new()?;
    let lines = sc.text_file(input).map(|line| (0u8, line));
    let weigh = |line: &str| (1, line.bytes().map(u64::from).sum());
    let add = |a: (u64, u64), b: (u64, u64)| (a.0 + b.0, a.1 + b.1);
    let weights = if operator == "group" {
        lines.group_by_key().map(|(_, lines)| lines.into_iter().map(|line| weigh(&line)).fold((0, 0), add))
    } else {
        lines.join(&sc.parallelize(vec![(0, ()), (1, ())], 1)).map(|(_, (line, ()))| weigh(&line))
    };
    let (count, sum) = weights.reduce(add)?;
    println!("{count}/{sum}");
    Ok(())
}
