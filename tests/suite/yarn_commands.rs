//! What the `yarn` command does, in its own spellings.

use std::fs;

use nmhost_cluster::{Client, Signal, eventually};

use crate::support::{NODE, Submit, array, cluster_of, cluster_with, holds, nmhost, put};
use crate::tenants::await_cores;

const QUEUES: &str = "[root.a.x]\n[root.ab]\n";

/// One field of each item of a listing.
#[track_caller]
fn column(client: &Client, words: &str, field: &str) -> Vec<String> {
    let listing = client.command(words).arg("--json").run().json();
    array(&listing).iter().map(|item| item[field].as_str().unwrap().into()).collect()
}

fn detach(command: nmhost_cluster::Command) -> String {
    command.run().success().stdout.trim().into()
}

#[test]
fn applications_are_listed_by_state_type_tag_user_and_queue_and_killed_together() {
    let mut cluster = nmhost().cluster_with_queues(QUEUES);
    cluster.add_node(NODE);
    let (alice, bob) = (cluster.add_user("alice"), cluster.add_user("bob"));
    alice.job("--queue x --name done --tags red,blue", "actions 1").run().success();
    let first = detach(alice.shell("--detach --queue x --name first", "sleep"));
    let second = detach(bob.shell("--detach --queue ab --name second", "sleep"));
    for (words, names) in [
        ("app list", "done first second"),
        ("application -list", "first second"),
        ("application -list -appStates ALL", "done first second"),
        ("app -appStates finished,KILLED -list", "done"),
        ("application -list -appStates ALL -appTypes spark", "done"),
        ("application -list -appStates ALL -appTags green blue", "done"),
        ("app list --user bob", "second"),
        ("app list --queue root.a", "done first"),
    ] {
        assert_eq!(column(&alice, words, "name").join(" "), names, "{words}");
    }
    alice.command("application -list -appStates ASLEEP").run().exits_with(2).says(&["FINISHED"]);
    assert!(alice.command("application -status").arg(&first).run().success().stdout.contains(&first));

    alice
        .command("application -kill")
        .args([&second, &first])
        .run()
        .exits_with(125)
        .says(&["belongs to bob"]);
    assert_eq!(column(&alice, "application -list", "name"), ["second"]);

    alice.job("--queue x --name broken", "fail no-such-way").run();
    for (words, names) in [
        ("app list --states failed", "broken"),
        ("app list --states succeeded,killed", "done first"),
        ("application -list -appStates FINISHED", "done broken"),
        ("application -list -appStates FAILED", ""),
    ] {
        assert_eq!(column(&alice, words, "name").join(" "), names, "{words}");
    }
    let url = column(&alice, "application -list", "tracking_url").remove(0);
    assert!(
        url.starts_with("http://127.0.0.1:") && url.ends_with(&format!("/cluster/app/{second}")),
        "{url}"
    );
    assert!(alice.command("app list").run().stdout.contains(&url));
    assert_eq!(alice.status(&first)["report"]["tracking_url"], url.replace(&second, &first));
    eventually(|| holds(alice.nodes()[0]["applications"] == serde_json::json!([second]), alice.nodes()));
}

#[test]
fn an_application_is_moved_and_given_a_priority_and_a_lifetime() {
    let cluster = nmhost().cluster_with_queues(QUEUES).with_nodes(1);
    let alice = cluster.add_user("alice");
    let id = detach(alice.shell("--detach --queue x", "sleep"));
    let change = |client: &Client, words| client.command("application -appId").arg(&id).words(words).run();
    change(&alice, "").exits_with(2);
    change(&cluster.add_user("bob"), "-updatePriority 1").exits_with(125).says(&["belongs to alice"]);
    change(&alice, "-changeQueue ab -updatePriority -3").success();
    let report = &alice.status(&id)["report"];
    assert_eq!((&report["queue"], &report["priority"]), (&"ab".into(), &(-3).into()));
    alice.command("application -queue x -movetoqueue").arg(&id).run().success().says(&["in queue a.x"]);
    change(&alice, "-updateLifetime 1").success();
    alice.command("app wait").arg(&id).run().exits_with(124);
}

#[test]
fn nodes_and_queues_are_listed_and_shown() {
    let mut cluster = nmhost().cluster_with_queues(QUEUES).with_nodes(2);
    cluster.node_mut(0).stop();
    let (admin, [gone, left]) = (cluster.admin(), [0, 1].map(|index| cluster.nodes()[index].id()));
    eventually(|| holds(column(&admin, "node -list -showDetails", "id") == [left], admin.nodes()));
    assert_eq!(column(&admin, "node -list -states SHUTDOWN", "id"), [gone]);
    assert_eq!(column(&admin, "node -list -all", "version"), [env!("CARGO_PKG_VERSION"); 2]);
    assert!(admin.command("node -list").run().success().stdout.contains(env!("CARGO_PKG_VERSION")));
    assert_eq!(admin.command("node --json -status").arg(left).run().json()["state"], "RUNNING");

    fs::write(cluster.queue_file(), "[root.only]").unwrap();
    admin.command("rmadmin -refreshQueues").run().success();
    assert_eq!(column(&admin, "queue -list", "name"), ["root", "only"]);
    assert_eq!(admin.command("queue -status only --json").run().json()["capacity"], 1.0);
}

#[test]
fn a_killed_container_is_replaced_and_a_failed_attempt_is_followed_by_another() {
    let (cluster, alice) = cluster_with(&["--cores 2 --memory 8g --export ."]);
    let job =
        alice.job("--deploy-mode cluster --supervise --num-executors 2 --dir .", "hold-until go").spawn();
    let id = await_cores(&alice, 2);
    let attempt = column(&alice, &format!("applicationattempt -list {id}"), "id").remove(0);
    let states = || column(&alice, &format!("container -list {attempt}"), "state");
    let executor = column(&alice, &format!("container -list {attempt}"), "id").remove(1);

    let signal = format!("container -signal {executor}");
    alice.command(&signal).run().exits_with(2).says(&["--profile"]);
    cluster
        .add_user("bob")
        .command(&signal)
        .arg("FORCEFUL_SHUTDOWN")
        .run()
        .exits_with(125)
        .says(&["belongs to"]);
    assert_eq!(states(), ["RUNNING"; 3]);
    alice.command(&signal).arg("FORCEFUL_SHUTDOWN").run().success();
    eventually(|| holds(states() == ["RUNNING", "COMPLETE", "RUNNING", "RUNNING"], states()));
    let exit = &alice.command("container --json -status").arg(&executor).run().json()["exit"];
    assert!(
        exit["code"] == 137 && exit["message"] == format!("{executor} was stopped by user alice"),
        "{exit}"
    );

    alice.command("applicationattempt -fail").arg(&attempt).run().success();
    let attempts = || column(&alice, &format!("applicationattempt -list {id}"), "state");
    eventually(|| holds(attempts() == ["FAILED", "RUNNING"], attempts()));
    alice.command("applicationattempt -fail").arg(&attempt).run().success().says(&["had already ended"]);
    put(&cluster, "go", "");
    job.wait().success().prints("(1279200, 0)\n");
    assert_eq!(
        alice.command("applicationattempt --json -status").arg(&attempt).run().json()["state"],
        "FAILED"
    );
}

#[test]
fn logs_are_the_same_during_and_after_a_run_and_can_be_narrowed() {
    let (cluster, alice) = cluster_of(1);
    let id = detach(alice.shell("--detach --num-containers 2", "sleep"));
    let logs = |words: &str| alice.command("logs -applicationId").arg(&id).words(words);
    let mut follower = logs("--follow").spawn();
    assert_eq!([(); 4].map(|()| follower.next_line()).iter().filter(|line| *line == "sleeping").count(), 2);

    let containers = column(&alice, &format!("container list {id}"), "id");
    let section = |index: usize, text: &str| format!("==> {} stdout <==\n{text}", containers[index]);
    let both = section(1, "sleeping\n") + &section(2, "sleeping\n");
    let (second, node) = (format!("-containerId {}", containers[2]), cluster.nodes()[0].id());
    let check = || {
        for (words, printed) in [
            ("-log_files stdout -appOwner alice".into(), both.clone()),
            (format!("-log_files_pattern out$ -nodeAddress {node}"), both.clone()),
            ("-nodeAddress 127.0.0.1:1".into(), String::new()),
            ("-am -1 -log_files stdout".into(), String::new()),
            (format!("{second} -log_files stderr"), String::new()),
            (format!("{second} -size 5"), section(2, "sleep")),
            (format!("{second} -size -4"), section(2, "ing\n")),
        ] {
            logs(&words).run().success().prints(&printed);
        }
        assert_eq!(logs(&format!("{second} -show_container_log_info --json")).run().json()[0]["bytes"], 9);
        logs("-out saved").run().success().prints("");
        let saved = cluster.dir().join("saved").join(&containers[1]).join("stdout");
        assert_eq!(fs::read_to_string(saved).unwrap(), "sleeping\n");
    };
    check();
    alice.command("app kill").arg(&id).run().success();
    follower.wait().success();
    check();

    let mut driver = alice.job("--deploy-mode cluster", "spin-in-tasks").spawn();
    driver.next_line();
    driver.signal(Signal::Interrupt);
    driver.wait();
    let masters =
        |which| alice.command("logs -am").args([which, "-applicationId", &alice.latest()]).run().success();
    assert!(masters("1").stdout.contains("spinning") && masters("-1").stdout.contains("spinning"));
    masters("2").prints("");
}
