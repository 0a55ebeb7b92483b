//! `nmhost shell --each`, and files that travel without shared storage.

use std::collections::BTreeMap;
use std::fs;

use nmhost_cluster::Cluster;
use serde_json::Value;

use crate::support::{Submit, cluster_of, cluster_with, files_under, guests, put, text};

/// The records in order, as input and exit code.
fn job_log(cluster: &Cluster) -> Vec<(String, i64)> {
    let record = |line| serde_json::from_str::<Value>(line).unwrap();
    let pair = |it: Value| (it["input"].as_str().unwrap().into(), it["exit_code"].as_i64().unwrap());
    fs::read_to_string(cluster.dir().join("log")).unwrap().lines().map(record).map(pair).collect()
}

fn fetched(cluster: &Cluster) -> BTreeMap<String, String> {
    let out = cluster.dir().join("out");
    let entry = |path: &std::path::PathBuf| {
        let path = out.join(path);
        (path.strip_prefix(&out).unwrap().display().to_string(), fs::read_to_string(&path).unwrap())
    };
    files_under(&out).iter().map(entry).collect()
}

#[test]
fn an_input_is_one_argument_whatever_it_holds() {
    let (cluster, alice) = cluster_of(2);
    put(&cluster, "list", "\u{feff}two words\r\n\r\n--help\r\n$HOME {} é\t\u{1b}\r\n");
    for client in [cluster.outsider(), alice.clone()] {
        let output =
            client.shell("--each list --tag", "echo <{}> {}").run().success().says(&["3 inputs succeeded"]);
        let mut lines = Vec::from_iter(output.stdout.lines());
        lines.sort();
        let odd = "$HOME {} é\\t\\u{1b}";
        assert_eq!(
            lines,
            [
                &format!("{odd}\t[\"<{odd}>\", \"{odd}\"]"),
                "--help\t[\"<--help>\", \"--help\"]",
                "two words\t[\"<two words>\", \"two words\"]"
            ]
        );
    }
    let mut piped = alice.shell("--each - --quiet", "echo first").spawn();
    piped.send("last\n");
    assert_eq!(piped.wait().success().prints("[\"first\", \"last\"]\n").stderr, "");
    alice.shell("--tag", "pieces 2").run().success().prints(&format!("1\t{}\n", "1".repeat(20)).repeat(2));
}

#[test]
fn a_failure_stops_the_rest_only_if_asked() {
    let (cluster, alice) = cluster_with(&["--cores 1 --memory 8g"]);
    put(&cluster, "list", "1\n2\n0\n0\n");
    let output = alice.shell("--each list", "exit 7").run().exits_with(7);
    output.says(&["2 of 4 inputs succeeded. These failed:\n  1 (code 7)\n  2 (code 7)"]);
    put(&cluster, "list", "1\n".repeat(100));
    alice.shell("--each list --halt-on-failure", "exit 7").run().exits_with(7).says(&["did not run"]);
}

#[test]
fn files_travel_both_ways_and_a_resumed_sweep_runs_exactly_the_failed_inputs() {
    let (mut cluster, alice) = cluster_with(&["--cores 2 --memory 8g"; 2]);
    let content = |n| match n {
        0..4 => "slow".into(),
        10 | 20 => "bad".into(),
        30 => String::new(),
        31 => "large ".repeat(500_000),
        _ => format!("text {n}"),
    };
    let names = Vec::from_iter((0..60).map(|n| format!("in/{n}.txt")));
    (0..).zip(&names).for_each(|(n, name)| drop(put(&cluster, name, content(n))));
    put(&cluster, "list", names.join("\n"));
    let sweep = |more| {
        alice.shell(&format!("--each list --transfer --fetch out --joblog log {more}"), "convert {} out")
    };

    let mut first = sweep("").spawn();
    (0..4).for_each(|_| assert_eq!(first.next_line(), "waiting"));
    let master = alice.status(&alice.latest())["report"]["master_node"].clone();
    let other = cluster.nodes().iter().position(|node| master != node.id()).unwrap();
    cluster.node_mut(other).kill();
    first.wait().exits_with(3).says(&["58 of 60 inputs succeeded", "in/10.txt (code 3)"]);
    let mut expected =
        BTreeMap::from_iter((0..60).map(|n| (format!("upper/{n}.txt"), content(n).to_uppercase())));
    expected.retain(|_, text| text != "BAD");
    assert!(fetched(&cluster) == expected && job_log(&cluster).len() == 60);

    put(&cluster, "in/10.txt", "mended");
    sweep("--resume-failed").run().exits_with(3);
    let mut again = job_log(&cluster).split_off(60);
    again.sort();
    assert_eq!(again, [("in/10.txt".into(), 0), ("in/20.txt".into(), 3)]);
    expected.insert("upper/10.txt".into(), "MENDED".into());
    assert!(fetched(&cluster) == expected);
}

#[test]
fn a_container_sees_only_its_own_input() {
    let (cluster, alice) = cluster_of(1);
    let absolute = put(&cluster, "in/a", "A");
    put(&cluster, "in/b", "B");
    put(&cluster, "list", format!("in/a\nin/../in/b\n{}\n", absolute.display()));
    let output = alice.shell("--each list --transfer", "cat").run().success();
    assert_eq!((output.stdout.matches('A').count(), output.stdout.matches('B').count()), (2, 1));
    alice
        .shell("--each list --transfer", "cat {} in/b")
        .run()
        .exits_with(1)
        .says(&["1 of 3 inputs succeeded"]);
    put(&cluster, "list", "in/a\nin/missing\n");
    alice.shell("--each list --transfer", "cat").run().exits_with(2).says(&["cannot transfer in/missing"]);
    alice.shell("--each list --joblog list", "cat").run().exits_with(2).says(&["is not that of a job log"]);
}

#[test]
fn nothing_is_replaced_unasked_and_two_cannot_write_one_name() {
    let (cluster, alice) = cluster_of(1);
    put(&cluster, "out/a", "mine");
    alice
        .shell("--fetch out", "write out/a new")
        .run()
        .exits_with(125)
        .says(&["out/a already exists", "--fetch-overwrite"]);
    assert_eq!(fetched(&cluster), [("a".into(), "mine".into())].into());
    alice.shell("--fetch out --fetch-overwrite", "write out/a new").run().success();
    assert_eq!(fetched(&cluster), [("a".into(), "new".into())].into());

    put(&cluster, "list", "x\ny\n");
    let both = alice.shell("--fetch out --fetch-overwrite --each list --joblog log", "write out/b").run();
    both.exits_with(125).says(&["both wrote out/b"]);
    let (succeeded, failed): (Vec<_>, Vec<_>) =
        job_log(&cluster).into_iter().partition(|(_, code)| *code == 0);
    assert_eq!((&fetched(&cluster)["b"], failed.len()), (&succeeded[0].0, 1));
}

#[test]
fn a_jobs_output_and_its_drivers_files_are_fetched() {
    let (cluster, alice) = cluster_of(2);
    let mut numbers = Vec::from_iter((0..100_000).map(|n| n.to_string()));
    numbers.sort();
    for mode in ["client", "cluster"] {
        let out = cluster.dir().join(mode);
        let run = |more| {
            alice
                .job(
                    &format!("--deploy-mode {mode} --fetch {mode} {more}"),
                    &format!("save-and-report {mode}"),
                )
                .run()
        };
        run("").success();
        put(&cluster, &format!("{mode}/numbers/part-old"), "old");
        run("").exits_with(125).says(&["already exists"]);
        run("--fetch-overwrite").success();
        let mut lines = text::output_lines(&out.join("numbers"));
        lines.sort();
        assert!(lines == numbers && out.join("numbers/_SUCCESS").exists());
        assert_eq!(fs::read_to_string(out.join("report.txt")).unwrap(), "done");
        assert_eq!(fs::read_dir(out).unwrap().count(), 2);
    }
}

#[test]
fn partitions_stream_through_a_program_whose_failure_is_the_tasks() {
    let (_cluster, alice) = cluster_of(2);
    let options = format!("--files {}#tool.wasm --executor-memory 64m", guests::program().display());
    let pipe = |words| alice.job(&options, &format!("pipe {words}")).run();
    pipe("300000 tool.wasm upper").success().prints("300000 [\"LINE 0\", \"LINE 1\"]\n");
    pipe("300000 tool.wasm head").success().prints("3 [\"line 0\", \"line 100000\"]\n");
    pipe("0 tool.wasm line-endings").success().prints("15 [\"a\", \"b\"]\n");
    pipe("0 tool.wasm count-stdin 0").success().prints("3 [\"0\", \"0\"]\n");
    pipe("9 tool.wasm count-stdin 7")
        .exits_with(1)
        .says(&["pipe through tool.wasm failed: exited with code 7"]);
    pipe("9 tool.wasm panic").exits_with(1).says(&["its stderr ends", "the program gives up"]);
    pipe("9 tool.wasm exceed memory").exits_with(1).says(&["its limit is 64 MiB"]);
    pipe("9 other.wasm").exits_with(1).says(&["add it with --files"]);
}
