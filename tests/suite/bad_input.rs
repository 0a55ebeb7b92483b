//! What cannot run is refused before it is queued, with the cause and the remedy.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use nmhost_cluster::Signal;

use crate::support::{DEPLOY_MODES, EVERY_MODE, Submit, cluster_of, cluster_with, guests, put};

fn module(fields: &str) -> Vec<u8> {
    wat::parse_str(format!(r#"(module {fields} (memory (export "memory") 1))"#)).unwrap()
}

#[test]
fn a_file_that_cannot_run_is_named_for_what_it_is() {
    const START: &str = r#"(func (export "_start"))"#;
    let (cluster, alice) = cluster_of(1);
    let whole = fs::read(guests::jobs()).unwrap();
    let files: [(Vec<u8>, &[&str]); 9] = [
        (fs::read("/bin/sh").unwrap(), &["native Linux program", "wasm32-wasip1"]),
        (Vec::new(), &["empty file", "wasm32-wasip1"]),
        (b"fn main() {}\n".into(), &["Rust source", "wasm32-wasip1"]),
        (whole[..5000].into(), &["truncated", "build it again"]),
        (whole[..whole.len() - 1].into(), &["truncated", "build it again"]),
        (module(r#"(func (export "add"))"#), &["no entry point", "wasm32-wasip1"]),
        (module(&format!(r#"(import "env" "frob" (func)) {START}"#)), &["env::frob", "wasm32-wasip1"]),
        (module(&format!(r#"(import "nmhost_v99" "call" (func)) {START}"#)), &["ABI 99", "upgrade nmhost"]),
        (module(&format!("{START} (memory 1)")), &["several memories", "wasm32-wasip1"]),
    ];
    for command in ["submit --master local", "submit --deploy-mode cluster", "shell"] {
        alice.command(command).arg("missing.wasm").run().exits_with(127).says(&["missing.wasm"]);
        for (content, words) in &files {
            put(&cluster, "bad.wasm", content);
            alice.command(command).arg("bad.wasm").run().exits_with(126).says(&["bad.wasm"]).says(words);
        }
    }
    assert!(alice.applications().is_empty());
}

#[test]
fn a_request_that_no_node_could_hold_is_refused_with_both_sizes() {
    let (_cluster, alice) = cluster_with(&["--cores 2 --memory 4g", "--cores 3 --memory 6g"]);
    let commands = [
        (alice.job("--executor-memory 7g", ""), ["7 GiB", "6 GiB"]),
        (alice.job("--executor-cores 4", ""), ["4 cores", "3 cores"]),
        (alice.job("--deploy-mode cluster --driver-cores 5", ""), ["5 cores", "3 cores"]),
        (alice.shell("--container-memory 9g", ""), ["9 GiB", "6 GiB"]),
    ];
    for (command, sizes) in commands {
        command.run().exits_with(125).says(&sizes);
    }
    assert!(alice.applications().is_empty());
}

#[test]
fn a_cluster_with_no_nodes_says_so() {
    let (_cluster, alice) = cluster_of(0);
    for mode in DEPLOY_MODES {
        alice.job(mode, "").run().exits_with(125).says(&["no nodes", "--join"]);
    }
}

#[test]
fn a_cluster_that_cannot_be_reached_says_so() {
    let (mut cluster, alice) = cluster_of(1);
    cluster.resource_manager().signal(Signal::Pause);
    alice.job("", "").run().exits_with(125).says(&["cannot reach the ResourceManager at 127.0.0.1:"]);
    cluster.resource_manager().signal(Signal::Kill);
    alice.job("", "").run().exits_with(125).says(&["cannot reach the ResourceManager at 127.0.0.1:"]);
}

#[test]
fn a_cluster_file_that_is_missing_or_damaged_is_named() {
    let (cluster, _) = cluster_of(0);
    put(&cluster, "damaged.toml", "version = 1\nca = [");
    for file in ["missing.toml", "damaged.toml"] {
        assert_ne!(cluster.client(file).command("app list").run().says(&[file]).code, 0);
    }
}

#[test]
fn text_that_is_not_utf_8_is_refused_by_name() {
    let (_cluster, alice) = cluster_of(1);
    let bad = |bytes| OsStr::from_bytes(bytes);
    for mode in EVERY_MODE {
        alice.job(mode, "echo V").arg(bad(b"caf\xe9")).run().exits_with(2).says(&["caf", "UTF-8"]);
        let copied = alice.job(&format!("{mode} --env LATIN"), "").env("LATIN", bad(b"\xe9"));
        copied.run().exits_with(2).says(&["LATIN", "UTF-8"]);
        let given = alice.command("submit --env").arg(bad(b"LATIN=\xe9")).words(mode).arg(guests::jobs());
        given.run().exits_with(2).says(&["LATIN", "UTF-8"]);
    }
    assert!(alice.applications().is_empty());
}

#[test]
fn a_bad_option_is_named() {
    let (_cluster, alice) = cluster_of(1);
    let options = [
        ("--executor-memory lots", "lots"),
        ("--num-executors 0", "--num-executors"),
        ("--deploy-mode sideways", "sideways"),
        ("--master mesos://host", "mesos://host"),
        ("--conf nothing", "--conf"),
        ("--conf spark.limit.patience=1", "patience"),
        ("--files missing.txt", "missing.txt"),
        ("--no-such-option", "--no-such-option"),
    ];
    for (option, named) in options {
        alice.job(option, "").run().exits_with(2).says(&[named]);
    }
    alice.command("example nonesuch").run().exits_with(2).says(&["nonesuch", "wordcount"]);
    assert!(alice.applications().is_empty());
}
