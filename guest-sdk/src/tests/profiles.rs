//! Stages that ask for executors of another size.

use nmhost_protocol::events::Event;

use super::{assert_fails, context, events};
use crate::{ResourceProfile, Result};

#[test]
fn only_the_stage_with_a_profile_runs_on_executors_of_that_size() -> Result<()> {
    let (large, wide) = (ResourceProfile::new().memory("3g"), ResourceProfile::new().memory("2g").cores(2));
    let numbers = context().range(0..100, 2).with_resources(&large).map(|n| (n % 2, n)).with_resources(&wide);
    assert_eq!(numbers.reduce_by_key(|a, b| a + b).values().sum()?, 4950);
    let (mut sizes, mut ran) = (std::collections::BTreeMap::new(), std::collections::BTreeSet::new());
    for event in events() {
        match event {
            Event::ExecutorAdded { executor, resources, .. } => {
                drop(sizes.insert(executor, resources.to_string()))
            }
            Event::TaskEnded(task) => drop(ran.insert((task.stage, sizes[&task.executor].clone()))),
            _ => {}
        }
    }
    assert_eq!(Vec::from_iter(ran), [(0, "3 GiB and 2 cores".into()), (1, "1 GiB and 1 core".into())]);
    assert_fails(
        numbers.with_resources(&ResourceProfile::new().memory("lots")).count(),
        &["with_resources at", "not a size"],
    );
    Ok(())
}
