//! Nodes that are given up, unhealthy or drained.

use std::fs;

use nmhost_cluster::{Client, eventually};

use crate::support::outage::assert_counted;
use crate::support::{Measured, Submit, await_idle, cluster_of, cluster_with, holds, put};

fn await_state(client: &Client, node: &str, state: &str) {
    eventually(|| {
        let reports = client.nodes();
        holds(reports.iter().any(|report| report["id"] == node && report["state"] == state), reports)
    });
}

#[test]
fn a_node_that_was_given_up_stops_its_containers_when_it_returns() {
    let (mut cluster, alice) = cluster_of(1);
    let node = cluster.nodes()[0].id().to_owned();
    let mut hoarder = alice.shell("--conf spark.yarn.maxAppAttempts=1", "hoard").spawn();
    assert_eq!(hoarder.next_line(), "hoarding");
    let held = cluster.nodes()[0].usage().handles;
    cluster.node_mut(0).pause();
    hoarder.wait().exits_with(125).says(&[&node, "was lost"]);
    cluster.node_mut(0).resume();
    await_state(&alice, &node, "RUNNING");
    eventually(|| holds(cluster.nodes()[0].usage().handles + 150 < held, cluster.nodes()[0].usage()));
    alice.shell("", "echo").run().success();
}

#[test]
fn a_node_with_a_full_or_failing_disk_takes_nothing_and_those_who_wait_are_told() {
    let (mut cluster, alice) = cluster_with(&["--memory 8g --min-free-disk 100000t"]);
    await_state(&alice, cluster.nodes()[0].id(), "UNHEALTHY");
    alice.shell("--timeout 1s", "echo").run().exits_with(124).says(&["is unhealthy", "--min-free-disk"]);

    cluster.node_mut(0).restart_with("--memory 8g");
    let (node, obstacle) = (cluster.nodes()[0].id(), cluster.nodes()[0].state_dir().join("nodes/1/health"));
    eventually(|| fs::create_dir(&obstacle).map_err(|error| error.to_string()));
    await_state(&alice, node, "UNHEALTHY");
    let mut waiter = alice.shell("", "echo").spawn();
    waiter.wait_for_stderr("cannot be written");
    fs::remove_dir(obstacle).unwrap();
    waiter.wait().success().prints("[]\n");
}

#[test]
fn a_drained_node_finishes_its_work_and_takes_no_more_until_it_is_resumed() {
    let (mut cluster, alice) = cluster_of(1);
    let (admin, node) = (cluster.admin(), cluster.nodes()[0].id().to_owned());
    let mut counter = alice.shell("--dir .", "count-until go").spawn();
    counter.next_line();
    alice.command("node drain").arg(&node).run().exits_with(125).says(&["only the administrator"]);
    admin.command("node drain nowhere:1").run().exits_with(125).says(&["nmhost node list"]);
    let mut drain = admin.command("node drain --wait").arg(&node).spawn();
    drain.wait_for_stderr("DECOMMISSIONING");
    let mut waiter = alice.shell("", "echo").spawn();
    waiter.wait_for_stderr("is drained");
    cluster.restart_resource_manager();
    put(&cluster, "go", "");
    assert_counted(&counter.wait().success().stdout, 1);
    drain.wait().success().says(&["can be stopped"]);
    assert!(waiter.is_running());
    admin.command("node resume").arg(&node).run().success();
    waiter.wait().success().prints("[]\n");
}

#[test]
fn a_drain_with_a_timeout_moves_what_does_not_finish() {
    let (mut cluster, alice) = cluster_of(1);
    let node = cluster.nodes()[0].id().to_owned();
    let mut sleeper = alice.shell("", "sleep").spawn();
    assert_eq!(sleeper.next_line(), "sleeping");
    cluster.add_node("--memory 8g");
    cluster.admin().command("node drain --wait --timeout 200ms").arg(&node).run().success();
    assert_eq!(sleeper.next_line(), "sleeping");
    sleeper.wait_for_stderr("ran out of time to drain");
    alice.command("app kill").arg(alice.latest()).run().success();
    await_idle(&cluster);
    await_state(&alice, &node, "DECOMMISSIONED");
}
