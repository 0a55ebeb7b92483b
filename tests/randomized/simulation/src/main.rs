//! A cluster in one thread, with a clock that jumps and faults that follow from a seed.
//!
//! The ResourceManager's scheduler and the nodes' ledgers are the real `nmhost-scheduler`. The ApplicationMaster and
//! the driver's connection to it are the real `nmhost-master`, whose host is a [`port::Port`]. The network, the nodes,
//! executors, tasks and storage are models. Outputs are committed and listed by the real `nmhost-protocol`, and each
//! seed also runs that alone, with several [`writers`] on one table.
//!
//! `nmhost-simulation [COUNT [FIRST]]` runs COUNT seeds. A single seed prints a trace.

mod checks;
mod driver;
mod executor;
mod faults;
mod guests;
mod network;
mod node;
mod port;
mod reader;
mod resource_manager;
mod storage;
mod table;
mod workload;
mod world;
mod writers;

use std::collections::BTreeMap;
use std::process::ExitCode;

/// The run stops after this many failed seeds.
const MAX_FAILURES: u32 = 8;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|word| word.parse()).collect();
    let (count, first) = match numbers.as_deref() {
        Ok([]) => (500, 0),
        Ok([count]) => (*count, 0),
        Ok([count, first]) => (*count, *first),
        _ => {
            eprintln!("usage: nmhost-simulation [COUNT [FIRST]]");
            return ExitCode::from(2);
        }
    };
    let (mut totals, mut failures) = (BTreeMap::<&str, u64>::new(), 0);
    for seed in first..first + count {
        let Ok(counts) = std::panic::catch_unwind(|| [world::run(seed, count == 1), writers::run(seed)])
        else {
            eprintln!("seed {seed} failed; `nmhost-simulation 1 {seed}` shows how");
            failures += 1;
            if failures == MAX_FAILURES { break } else { continue }
        };
        counts.into_iter().flatten().for_each(|(what, count)| *totals.entry(what).or_default() += count);
    }
    if failures > 0 {
        return ExitCode::FAILURE;
    }
    println!("{count} seeds passed");
    totals.iter().for_each(|(what, count)| println!("{count:>10} {what}"));
    ExitCode::SUCCESS
}
