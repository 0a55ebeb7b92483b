//! A sample of the operators beside plain iterators, in real sandboxes on two nodes.

use crate::support::{DEPLOY_MODES, Submit, cluster_with, number};

const NODES: [&str; 2] = ["--cores 1 --memory 8g"; 2];

#[test]
fn operators_agree_with_iterators() {
    let (_cluster, alice) = cluster_with(&NODES);
    for mode in DEPLOY_MODES {
        alice.job(mode, "operators 12 2000").run().success().prints("12 seeds agree\n");
    }
}

#[test]
fn operators_agree_with_iterators_when_they_spill() {
    let (_cluster, alice) = cluster_with(&NODES);
    let job = alice.job("--deploy-mode cluster --executor-memory 16m", "operators 1 400000");
    job.run().success().prints("1 seeds agree\n");
    assert!(number(&alice.status(&alice.latest())["work"]["totals"]["spilled_bytes"]) > 0);
}
