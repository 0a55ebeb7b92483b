//! `--profile FILE`

use std::fs;

use crate::support::{Submit, cluster_with};

#[test]
fn a_profile_has_the_users_functions_from_every_node() {
    let (cluster, alice) = cluster_with(&["--cores 1 --memory 4g"; 2]);
    alice.job("--deploy-mode cluster --num-executors 2 --profile stacks.folded", "busy").run().success();
    let stacks = fs::read_to_string(cluster.dir().join("stacks.folded")).unwrap();
    let millis_in = |name: &str| -> u64 {
        let own = stacks.lines().filter(|line| line.contains(name));
        own.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    };
    let times = [";jobs::busy::grind_apart", ";grind_inlined (busy.rs)"].map(millis_in);
    assert!(times[0] > 0 && times[1] > 0 && 2 * (times[0] + times[1]) > millis_in(""), "{stacks}");
    assert!(!alice.command("logs").arg(alice.latest()).run().success().stdout.contains("grind"));
}

#[test]
fn a_job_that_times_out_on_a_local_master_still_has_its_flame_graph() {
    let (cluster, alice) = cluster_with(&[]);
    // So that the time limit is not spent on compiling.
    alice.job("--master local[2]", "actions 1").run().success();
    alice.job("--master local[2] --timeout 3s --profile flame.svg", "spin-in-tasks").run().exits_with(124);
    let svg = fs::read_to_string(cluster.dir().join("flame.svg")).unwrap();
    assert!(svg.starts_with("<svg") && svg.contains("(main.rs:"), "{svg}");
}

#[test]
fn a_profile_that_cannot_be_written_is_refused_before_the_job_runs() {
    let (_cluster, alice) = cluster_with(&[]);
    let refused = alice.command("example --master local --profile nowhere/flame.svg pi").run();
    refused.exits_with(2).prints("").says(&["--profile nowhere/flame.svg cannot be written"]);
}
