//! Where containers and tasks run, and how many executors there are.

use std::collections::BTreeSet;

use nmhost_cluster::{Client, Cluster, eventually};

use crate::support::{Submit, array, cluster_with, holds, number, put};
use crate::tenants::await_cores;

/// For each of the application's workers in order, which of the cluster's nodes it is on.
fn places(cluster: &Cluster, owner: &Client, id: &str) -> Vec<usize> {
    let status = owner.status(id);
    let place = |container: &serde_json::Value| {
        cluster.nodes().iter().position(|node| container["node"] == node.id())
    };
    array(&status["containers"]).iter().skip(1).map(|container| place(container).unwrap()).collect()
}

#[test]
fn a_host_comes_before_its_rack_and_that_before_any_node() {
    let small = "--cores 1 --memory 4g --rack /near";
    let (cluster, alice) = cluster_with(&["--cores 8 --memory 16g --rack /far", small, small]);
    let host = format!("--hosts {}", cluster.nodes()[2].id());
    for (options, expected) in [("", 0), (&host, 2)] {
        alice.shell(options, "echo").run().success();
        assert_eq!(places(&cluster, &alice, &alice.latest()), [expected]);
    }
    alice.job(&format!("{host} --num-executors 3"), "actions 1").run().success();
    assert_eq!(places(&cluster, &alice, &alice.latest()), [2, 1, 0]);
    alice
        .shell("--racks /near --num-containers 9 --conf spark.placement.strict=true", "echo")
        .run()
        .success();
    assert!(!places(&cluster, &alice, &alice.latest()).contains(&0));
}

#[test]
fn a_labelled_node_runs_only_what_asks_for_it() {
    let (cluster, alice) = cluster_with(&["--cores 1 --memory 4g", "--cores 8 --memory 16g --label big"]);
    for (options, expected) in [("", 0), ("--node-label big", 1)] {
        alice.shell(&format!("--num-containers 2 {options}"), "echo").run().success();
        assert_eq!(places(&cluster, &alice, &alice.latest()), [expected; 2]);
    }
    alice
        .shell("--node-label gpu", "echo")
        .run()
        .exits_with(125)
        .says(&["no running node has the label \"gpu\""]);
}

#[test]
fn a_standalone_master_spreads_or_packs_and_serves_in_order() {
    let (cluster, alice) = cluster_with(&["--cores 4 --memory 8g"; 3]);
    let standalone = "--master spark://any:7077 --deploy-mode cluster";
    for (spread, nodes) in [(true, 3), (false, 1)] {
        let options = format!("{standalone} --total-executor-cores 3 --conf spark.deploy.spreadOut={spread}");
        alice.job(&options, "actions 1").run().success();
        let places = places(&cluster, &alice, &alice.latest());
        assert_eq!((places.len(), BTreeSet::from_iter(places).len()), (3, nodes));
    }
    let submit = |cores: u32| {
        let options =
            format!("--master spark://any:7077 --total-executor-cores {cores} --executor-memory 64m");
        alice.job(&options, "shout").spawn()
    };
    let first = submit(12);
    await_cores(&alice, 12);
    let _second = submit(12);
    let second = await_cores(&alice, 0);
    let _third = submit(12);
    eventually(|| {
        holds(
            alice.latest() != second && alice.status(&alice.latest())["report"]["waiting"].is_string(),
            "no third",
        )
    });
    first.wait().success();
    eventually(|| {
        holds(alice.status(&second)["report"]["allocated"]["cores"] == 12, "the second has not all")
    });
}

#[test]
fn a_supervised_driver_is_started_again() {
    let (cluster, alice) = cluster_with(&["--cores 2 --memory 8g --export-rw ."]);
    std::fs::create_dir(cluster.dir().join("tries")).unwrap();
    let options = "--master spark://any:7077 --deploy-mode cluster --dir-rw tries";
    alice.job(options, "succeed-on-try 3 tries").run().exits_with(1).prints("1\n");
    alice
        .job(&format!("{options} --supervise"), "succeed-on-try 3 tries")
        .run()
        .success()
        .prints("2\n3\n")
        .says(&["attempt 1 of"]);
    assert!(
        alice
            .command("submit --status")
            .arg(alice.latest())
            .run()
            .success()
            .stdout
            .contains("_000002 (FINISHED)")
    );
}

#[test]
fn executors_follow_the_backlog_and_go_while_the_driver_waits() {
    let (cluster, alice) = cluster_with(&["--cores 3 --memory 2g --export ."; 2]);
    let mut job = alice
        .job("--dir . --conf spark.dynamicAllocation.executorIdleTimeout=200ms", "hold-until go")
        .spawn();
    await_cores(&alice, 6);
    put(&cluster, "go", "");
    assert_eq!(job.next_line(), "(1279200, 0)");
    await_cores(&alice, 0);
    job.wait().success();

    let mut job = alice.job("--conf spark.dynamicAllocation.executorIdleTimeout=1ms", "shout").spawn();
    assert_eq!(job.next_line(), "reading");
    await_cores(&alice, 0);
    job.send("back\n");
    assert_eq!(job.next_line(), "BACK");
}

#[test]
fn a_task_waits_for_the_node_of_its_cached_data_but_only_so_long() {
    let (_cluster, alice) = cluster_with(&["--cores 1 --memory 4g"; 2]);
    let away = |wait: &str| {
        let options = format!("--num-executors 2 --conf spark.locality.wait={wait}");
        alice.job(&options, "read-cached").run().success().stdout
    };
    assert_eq!(away("1h"), "0\n");
    assert_ne!(away("10ms"), "0\n");
}

#[test]
fn a_stage_gets_the_executors_of_its_profile_even_on_a_full_node() {
    let (_cluster, alice) = cluster_with(&["--cores 2 --memory 2g"]);
    let output =
        alice.job("--num-executors 2 --executor-memory 32m", "profiles 32m 512m 1t 512m").run().success();
    let lines = Vec::from_iter(output.stdout.lines());
    assert!(lines[0].contains("memory") && lines[2].contains("the largest node has 2 GiB"), "{output}");
    assert_eq!([lines[1], lines[3]], ["200", "200"]);
    let status = alice.status(&alice.latest());
    assert!(
        array(&status["work"]["executors"]).iter().any(|it| number(&it["resources"]["memory"]) == 512 << 20)
    );
}
