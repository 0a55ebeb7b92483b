//! The job on a real cluster of separate processes: `cargo test-cluster`.
#![cfg(not(target_family = "wasm"))]

use nmhost_cluster::{Cluster, build_job};

#[test]
fn the_job_runs_on_the_nodes_that_are_left() {
    let job = build_job(env!("CARGO_PKG_NAME"));
    let mut cluster = Cluster::start(3);
    std::fs::write(cluster.dir().join("input.txt"), "a b\nb\n").unwrap();
    let ann = cluster.add_user("ann");

    cluster.node_mut(0).stop();
    let submit = ann.submit("--deploy-mode cluster --dir .", job).arg("input.txt");
    submit.run().success().prints("2 b\n1 a\n");
}
