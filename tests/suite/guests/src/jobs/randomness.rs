//! Random bytes, thread generators and the order of hash maps, as tasks find them.

use std::collections::{BTreeSet, HashSet};
use std::fs;

use nmhost_sdk::{Rdd, SparkContext, TaskContext};

use crate::Result;

type Draw = fn() -> u64;

const SOURCES: [(&str, Draw); 5] = [
    ("random_get", || rand_0_8::RngCore::next_u64(&mut rand_0_8::rngs::OsRng)),
    ("rand 0.8", rand_0_8::random),
    ("rand 0.9", rand_0_9::random),
    ("rand 0.10", rand_0_10::random),
    ("fastrand", || fastrand::u64(..)),
];

/// Prints how many values differ among those of two actions of 8 tasks, and of the driver afterwards. The driver has
/// used no generator in the first round, and each of them in the second.
pub fn count_distinct_draws(sc: &SparkContext) -> Result {
    for _round in 0..2 {
        for (name, draw) in SOURCES {
            let values = sc.range(0..4000, 8).map(move |_| draw());
            let mut all = BTreeSet::from_iter([values.collect()?, values.collect()?].concat());
            all.extend((0..500).map(|_| draw()));
            println!("{name}: {}", all.len());
        }
    }
    Ok(())
}

/// Each task leaves its draws in `folder`, and fails the first time.
pub fn draw_again_in_a_retry(sc: &SparkContext, folder: &str) -> Result {
    let draw_all = || format!("{:?}", SOURCES.map(|(_, draw)| draw()));
    draw_all();
    let repeats = sc.range(0..2, 2).map(|n| {
        let (path, drawn) = (format!("{folder}/{n}"), draw_all());
        if TaskContext::get().unwrap().attempt() == 0 {
            fs::write(&path, &drawn).unwrap();
            panic!("the first attempt fails");
        }
        fs::read_to_string(path).unwrap() == drawn
    });
    println!("{:?}", repeats.collect()?);
    Ok(())
}

/// A cache that is freed and filled again stands for blocks that were lost.
pub fn draw_again_in_a_later_action(sc: &SparkContext) -> Result {
    let drawn = in_hash_order(sc).map(|n| (n, SOURCES.map(|(_, draw)| draw()))).cache();
    let first = drawn.collect()?;
    drawn.unpersist();
    // The driver makes a map meanwhile.
    sc.range(0..1, 1).count_by_value()?;
    println!("{}", drawn.cache().collect()? == first);
    Ok(())
}

fn in_hash_order(sc: &SparkContext) -> Rdd<'static, i64> {
    sc.range(0..1000, 4).map_partitions(HashSet::<i64>::from_iter)
}

/// Prints `true` for each operator that is right about a parent in the order of a `HashSet`.
pub fn use_hash_order_twice(sc: &SparkContext) -> Result {
    let numbers = in_hash_order(sc);
    // The driver makes a map of its own at each of these actions.
    let set = |rdd: &Rdd<i64>| rdd.collect().map(HashSet::<i64>::from_iter);
    let parts = numbers.random_split(&[0.8, 0.2], 7);
    let (train, test) = (set(&parts[0])?, set(&parts[1])?);
    println!("random_split {}", train.is_disjoint(&test) && train.len() + test.len() == 1000);
    println!(
        "zip {}",
        numbers.zip(&numbers).count().is_err_and(|error| error.to_string().contains("call cache"))
    );
    let small_sets = sc.range(0..1000, 2).flat_map(|n| HashSet::from([3 * n, 3 * n + 1, 3 * n + 2]));
    println!("zip of flat_map {}", small_sets.zip(&small_sets).filter(|(a, b)| a == b).count()? == 3000);
    for (name, ids) in [("index", numbers.zip_with_index()), ("unique_id", numbers.zip_with_unique_id())] {
        let same = ids.join(&ids.map_values(|id| id)).filter(|(_, (a, b))| a == b);
        println!("zip_with_{name} {}", same.count()? == 1000);
    }
    let sample = numbers.sample(false, 0.5, 7);
    println!("sample {}", set(&sample)?.is_disjoint(&set(&numbers.subtract(&sample))?));
    println!("take_sample {}", numbers.take_sample(false, 10, 7)? == numbers.take_sample(false, 10, 7)?);
    let pairs = numbers.zip_with_unique_id().cartesian(&sc.range(0..3, 3));
    println!("cartesian {}", pairs.keys().distinct().count()? == 1000);
    Ok(())
}
