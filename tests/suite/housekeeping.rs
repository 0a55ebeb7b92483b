//! Usage, tags, retention and purging on a shared cluster.

use std::collections::BTreeMap;

use nmhost_cluster::{Client, Cluster, eventually};

use crate::support::{Submit, array, cluster_of, files_under, holds, nmhost, number};

/// The applications and the core-hours of each name.
fn usage(client: &Client, options: &str) -> BTreeMap<String, (u64, f64)> {
    let rows = client.command(&format!("usage --json {options}")).run().json();
    let row = |it: &serde_json::Value| {
        (
            it["name"].as_str().unwrap_or("").into(),
            (number(&it["applications"]), it["core_hours"].as_f64().unwrap()),
        )
    };
    array(&rows).iter().map(row).collect()
}

fn kept(cluster: &Cluster, folder: &str) -> usize {
    files_under(&cluster.resource_managers()[0].state_dir().join(folder)).len()
}

#[test]
fn usage_outlasts_a_purge_and_a_restart_and_is_its_users_own() {
    let (mut cluster, alice) = cluster_of(1);
    let bob = cluster.add_user("bob");
    bob.shell("--num-containers 20", "echo").run().success();
    alice.shell("--num-containers 20 --tags nightly,team", "echo").run().success();
    let (id, admin) = (alice.latest(), cluster.admin());
    let before = usage(&admin, "");
    let seconds = alice.status(&id)["report"]["consumed"]["core_seconds"].as_f64().unwrap();
    assert!(before.keys().eq(["alice", "bob"]) && (before["alice"].1 * 3600.0 - seconds).abs() < 1e-9);
    assert!(usage(&bob, "--by tag").keys().eq([""]));
    assert!(usage(&admin, "--since 2001-01-01 --until 2002-01-01").is_empty());

    bob.command("app purge").arg(&id).run().exits_with(125);
    let staged = kept(&cluster, "kept/staging");
    alice.command("app purge").arg(&id).run().success();
    assert_eq!(kept(&cluster, "kept/staging"), staged / 2);
    assert!(
        files_under(&cluster.resource_managers()[0].state_dir().join("logs"))
            .iter()
            .all(|it| !it.to_string_lossy().contains(&id))
    );
    cluster.restart_resource_manager();
    alice.command("logs").arg(&id).run().exits_with(125).says(&["knows no"]);
    assert_eq!(usage(&admin, ""), before);
    let by_tag = usage(&alice, "--by tag");
    assert!(by_tag.keys().eq(["nightly", "team"]) && by_tag["team"] == before["alice"]);
}

#[test]
fn a_tag_kills_only_its_users_own_applications() {
    let (cluster, alice) = cluster_of(1);
    let bob = cluster.add_user("bob");
    let start = |client: &Client, tag| {
        let mut process = client.shell(&format!("--tags {tag} --container-memory 64m"), "sleep").spawn();
        process.next_line();
        process
    };
    let (doomed, _other_tag, _other_user) =
        (start(&alice, "run-1"), start(&alice, "run-2"), start(&bob, "run-1"));
    alice.command("app purge").arg(alice.latest()).run().exits_with(125);
    cluster.admin().command("app kill --tags run-1").run().success().says(&["no unfinished application"]);
    alice.command("app kill --tags ALL").run().success().says(&["no unfinished application"]);
    alice.command("app kill --tag run-1").run().success();
    doomed.wait().exits_with(137);
    let listed =
        |since| array(&alice.command(&format!("app list --json --since {since}")).run().json()).len();
    assert_eq!([listed("1h"), listed("2999-01-01")], [3, 2]);
    alice.command("app list --since yesterday").run().exits_with(2).says(&["such as 2h"]);
}

#[test]
fn logs_and_staged_files_go_when_the_operator_says() {
    let cluster = nmhost().cluster_with("--keep-logs 1s --keep-staged 1s").with_nodes(1);
    let alice = cluster.add_user("alice");
    alice.shell("", "echo").run().success();
    eventually(|| {
        let left = (alice.applications().len(), kept(&cluster, "logs"), kept(&cluster, "kept/staging"));
        holds(left == (0, 0, 0), left)
    });
    assert_eq!(usage(&alice, "")["alice"].0, 1);
}
