//! Caches a file, and answers queries that are typed at it. It needs client mode, which has a stdin.

use std::cmp::Reverse;
use std::io::Write;

use nmhost_sdk::{Rdd, SparkContext, Text};

use crate::{Usage, printable};

const HELP: &str = "queries: count, grep TEXT, top [N], quit";
const SHOWN: usize = 10;

pub fn run(args: &[String]) -> anyhow::Result<()> {
    let [input] = args else { anyhow::bail!(Usage) };
    let sc = SparkContext::new()?;
    anyhow::ensure!(
        sc.conf("spark.submit.deployMode") == Some("client"),
        "repl reads the terminal, so it needs --deploy-mode client"
    );
    let lines = sc.text_lines(input).cache();
    let words = lines.flat_map(Text::into_words).map(|word| (word, 1u64)).reduce_by_key(|a, b| a + b);
    eprintln!("{} lines cached; {HELP}", lines.count()?);

    loop {
        eprint!("> ");
        let mut query = String::new();
        if std::io::stdin().read_line(&mut query)? == 0 || query.trim() == "quit" {
            return Ok(());
        }
        if let Err(error) = answer(query.trim(), &lines, &words) {
            eprintln!("error: {error:#}");
        }
        std::io::stdout().flush()?;
    }
}

fn answer(query: &str, lines: &Rdd<Text>, words: &Rdd<(Text, u64)>) -> anyhow::Result<()> {
    match query.split_once(' ').map_or((query, ""), |(verb, rest)| (verb, rest.trim())) {
        ("", _) => {}
        ("count", "") => println!("{} lines", lines.count()?),
        ("grep", text) if !text.is_empty() => {
            let matches = lines.filter(|line| line.contains(text));
            matches.take(SHOWN)?.iter().for_each(|line| println!("{}", printable(line)));
            println!("{} lines match", matches.count()?);
        }
        ("top", count) => {
            let count = if count.is_empty() { SHOWN } else { count.parse()? };
            for (word, count) in words.top_by(count, |(word, count)| (*count, Reverse(word.clone())))? {
                println!("{count:>10} {}", printable(&word));
            }
        }
        _ => anyhow::bail!("{query:?} is not a query; {HELP}"),
    }
    Ok(())
}
