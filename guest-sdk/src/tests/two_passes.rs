//! Operators that use their parent twice, on parents that come out differently each time.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use super::{assert_fails, context, sorted};
use crate::{Rdd, Result, SparkContext};

/// An RDD that has the same items in another order each time that it is computed.
fn shuffled(sc: &SparkContext) -> Rdd<'static, i64> {
    sc.range(0..1000, 4).map_partitions(|items| {
        let mut items = Vec::from_iter(items);
        fastrand::shuffle(&mut items);
        items
    })
}

/// Each time that a partition is computed, it has `step` more items than the time before.
fn growing(sc: &SparkContext, partitions: usize, step: i64) -> Rdd<'static, i64> {
    let lengths = Vec::from_iter((0..partitions).map(|_| AtomicI64::new(10)));
    sc.range(0..partitions as i64, partitions)
        .flat_map(move |n| 0..lengths[n as usize].fetch_add(step, Relaxed))
}

#[test]
fn every_operator_is_right_whatever_the_order() -> Result<()> {
    let sc = context();
    let (numbers, all) = (shuffled(&sc), Vec::from_iter(0..1000));
    let parts = numbers.random_split(&[0.8, 0.2], 7);
    assert_eq!(sorted([parts[0].collect()?, parts[1].collect()?].concat()), all);
    assert_eq!(sorted(sc.union(&parts).collect()?), all);
    let (items, indexes): (Vec<_>, Vec<_>) = numbers.zip_with_index().collect()?.into_iter().unzip();
    assert!(sorted(items) == all && indexes.into_iter().eq(0..1000));
    assert_eq!(sorted(numbers.take_sample(false, 1000, 7)?), all);
    assert_eq!(numbers.sort().collect()?, all);
    assert_eq!(numbers.histogram(2)?.1, [500, 500]);
    assert_eq!(numbers.cartesian(&numbers).filter(|(a, b)| a == b).count()?, 1000);
    Ok(())
}

#[test]
fn a_parent_with_other_items_the_second_time_is_an_error() {
    let sc = context();
    let advice = |operator| [operator, "two_passes.rs", "computes its RDD twice", "call cache"];
    for step in [1, -1] {
        assert_fails(growing(&sc, 2, step).zip_with_index().count(), &advice("zip_with_index"));
        for partitions in [1, 2] {
            assert_fails(growing(&sc, partitions, step).take_sample(false, 1, 7), &advice("take_sample"));
        }
        assert_eq!(growing(&sc, 2, step).cache().zip_with_index().count().unwrap(), 20);
    }
    let next = AtomicI64::new(0);
    assert_fails(sc.range(0..10, 2).map(|_| next.fetch_add(1, Relaxed)).histogram(2), &advice("histogram"));
}

#[test]
fn zip_refuses_a_shared_parent_whose_order_may_differ_until_it_is_cached() -> Result<()> {
    let sc = context();
    let numbers = shuffled(&sc);
    let pairs = numbers.zip(&numbers.map(|n| -n));
    assert_fails(pairs.count(), &["zip at", "map_partitions at", "call cache"]);
    assert_eq!(numbers.zip(&shuffled(&sc)).count()?, 1000);
    let _ = numbers.cache();
    assert_eq!(pairs.filter(|(a, b)| *a == -b).count()?, 1000);
    Ok(())
}
