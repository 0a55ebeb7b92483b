//! Jobs for tests that break things under them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, SystemTime};
use std::{env, fs, io};

use nmhost_sdk::{Output, SparkContext, TaskContext};

use crate::Result;

pub fn run(sc: &SparkContext, words: &[&str]) -> Result {
    match *words {
        ["steps"] => follow_steps(sc),
        ["straggle", out] => straggle(sc, out),
        ["save-and-crash", out] => save_and_crash(sc, out),
        ["overwrite-when-told", out] => overwrite_when_told(sc, out),
        ["chaos", kind, out] => chaos(sc, kind, out),
        _ => panic!("no such job: {words:?}"),
    }
}

fn clock() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

fn task() -> TaskContext {
    TaskContext::get().unwrap()
}

fn await_file(path: &str) {
    while !Path::new(path).exists() {
        sleep(Duration::from_millis(10));
    }
}

/// In cluster mode, which of the application's attempts this is.
pub fn attempt() -> u32 {
    env::var("CONTAINER_ID").unwrap().rsplit('_').nth(1).unwrap().parse().unwrap()
}

/// Runs an action for each line of stdin. Each run of a map of `sum` leaves a file in `runs`.
fn follow_steps(sc: &SparkContext) -> Result {
    let note_run = |n: i64| (n % 1000 == 0).then(|| fs::write(format!("runs/{n}-{}", clock()), "").unwrap());
    let sums = sc
        .range(0..6000, 6)
        .map(|n| (note_run(n), (n % 10, n)).1)
        .shuffle_into(2)
        .reduce_by_key(|a, b| a + b);
    let times = sc.range(0..2, 2).map(|_| clock()).cache();
    for line in io::stdin().lines() {
        let answer = match &*line? {
            "sum" => sums.values().sum(),
            "times" => times.collect().map(|times| times.len() as i64),
            "hold" => {
                sums.values().map(|sum| (fs::write("held", "").unwrap(), await_file("go"), sum).2).sum()
            }
            other => panic!("no such step: {other}"),
        };
        println!("{}", answer.map_or_else(|error| error.to_string(), |number| number.to_string()));
    }
    Ok(())
}

fn straggle(sc: &SparkContext, out: &str) -> Result {
    let dawdle = |n| (n == 3 && task().attempt() == 0).then(|| sleep(Duration::from_secs(3600)));
    Ok(sc.range(0..8, 4).map(|n| (dawdle(n), n).1).save_as_text_file(out)?)
}

/// The first attempt writes three parts and then fails, and the second writes two.
fn save_and_crash(sc: &SparkContext, out: &str) -> Result {
    let attempt = attempt();
    let lines = sc.range(0..6, 4 - attempt as usize).map(|n| format!("{attempt}:{n}"));
    lines.save_as_text_file(out)?;
    assert!(attempt > 1, "the first attempt crashes");
    println!("{}", lines.save_as_text_file(out).unwrap_err());
    Ok(())
}

/// The last task makes the file `held-ATTEMPT`, and waits for `go-ATTEMPT`.
fn overwrite_when_told(sc: &SparkContext, out: &str) -> Result {
    let attempt = attempt();
    let hold = || (fs::write(format!("held-{attempt}"), "").unwrap(), await_file(&format!("go-{attempt}")));
    let lines = sc.range(0..3, 3).map(|n| ((n == 2).then(hold), format!("{attempt}:{n}")).1);
    Ok(lines.save_as_text_file(Output::from(out).overwrite())?)
}

/// Saves the line `n sum` for each number, where the sum is of those that leave its remainder by 101. Its tasks
/// take their time, so that faults find them at work.
fn chaos(sc: &SparkContext, kind: &str, out: &str) -> Result {
    const NUMBERS: i64 = 30_000;
    let pause = |n: i64| (n % 2500 == 0).then(|| sleep(Duration::from_millis(60)));
    println!("started");
    let seen = sc.accumulator(0, |a, b| a + b);
    let mut numbers = sc.range(0..NUMBERS, 6).map(|n| (pause(n), n).1);
    if kind == "unstable" {
        // Each run of a map sends its numbers elsewhere, so a reducer that is not redone doubles or misses some.
        let scatter = |n: &i64| {
            let mut hasher = DefaultHasher::new();
            (n, clock()).hash(&mut hasher);
            hasher.finish() % 64
        };
        numbers = numbers
            .key_by(scatter)
            .shuffle_into(5)
            .group_by_key()
            .flat_map(|(_, group)| Vec::from_iter(group));
    }
    let pairs = numbers.map(|n| (pause(n), seen.add(1), (n % 101, n)).2).cache();
    let sums = pairs.shuffle_into(4).reduce_by_key(|a, b| a + b);
    let rows =
        pairs.shuffle_into(4).join(&sums).map(|(_, row)| (pause(row.0), row).1).shuffle_into(5).sort_by_key();
    // An earlier action would pin the unstable maps to their first run.
    if kind != "unstable" {
        assert_eq!(sums.values().sum()?, NUMBERS * (NUMBERS - 1) / 2);
        // Large enough to come back in blocks.
        assert!(rows.map(|row| format!("{row:?}")).collect()?.len() == NUMBERS as usize);
    }
    rows.map(|(n, sum)| (pause(n), format!("{n} {sum}")).1).save_as_text_file(out)?;
    if kind != "unstable" {
        assert_eq!(seen.value()?, NUMBERS);
    }
    println!("changing the table");
    for (mode, tag, parts) in
        [("append", "a", "0,1,2"), ("append", "b", "1,2"), ("partitions", "c", "0,1"), ("append", "d", "0,2")]
    {
        super::tables::save(sc, &format!("{out}-table"), mode, tag, parts, Duration::from_millis(120))?;
    }
    Ok(())
}
