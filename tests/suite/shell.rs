//! `nmhost shell`, and a framework of one's own.

use std::collections::BTreeSet;

use crate::support::{
    Measured, Submit, array, await_idle, cluster_of, cluster_with, files_under, guests, put,
};

#[test]
fn containers_run_in_waves_on_every_node_each_with_its_own_ids() {
    let (cluster, alice) = cluster_with(&["--cores 2 --memory 8g"; 2]);
    for program in guests::programs() {
        let output = alice.command("shell --num-containers 50").arg(program).arg("ids").run().success();
        let (ids, containers): (Vec<_>, BTreeSet<_>) =
            output.stdout.lines().map(|line| line.split_once(' ').unwrap()).unzip();
        let mut ids = Vec::from_iter(ids.iter().map(|id| id.parse::<u32>().unwrap()));
        ids.sort();
        assert_eq!((ids, containers.len()), (Vec::from_iter(1..=50), 50));

        let status = alice.status(&alice.latest());
        let ran = array(&status["containers"])
            .iter()
            .filter(|report| containers.contains(report["id"].as_str().unwrap()));
        let nodes = BTreeSet::from_iter(ran.map(|report| report["node"].as_str().unwrap()));
        assert_eq!(nodes, cluster.nodes().iter().map(|node| node.id()).collect());
    }
}

#[test]
fn a_program_gets_its_arguments_with_or_without_a_cluster() {
    let (cluster, alice) = cluster_of(1);
    let arguments = ["", "two words", "--help", "$HOME", "é語"];
    for client in [cluster.outsider(), alice] {
        for program in guests::programs() {
            let output = client.command("shell").arg(program).arg("echo").args(arguments).run();
            output.success().prints(&format!("{arguments:?}\n"));
        }
    }
}

#[test]
fn containers_output_arrives_in_whole_lines() {
    let (_cluster, alice) = cluster_of(2);
    for program in guests::programs() {
        let output =
            alice.command("shell --num-containers 8").arg(program).words("pieces 200").run().success();
        let mut lines = Vec::from_iter(output.stdout.lines());
        lines.sort();
        assert_eq!(lines, Vec::from_iter((1..=8).flat_map(|id| vec![id.to_string().repeat(20); 200])));
    }
}

#[test]
fn the_command_exits_as_the_container_that_failed() {
    let (_cluster, alice) = cluster_of(1);
    for code in [7, 200] {
        let output = alice.shell("--num-containers 4", &format!("exit {code} 3")).run();
        output.exits_with(code).says(&["1 of 4 containers failed", "YARN_SHELL_ID 3"]);
    }
    for program in guests::programs() {
        alice
            .command("shell")
            .arg(program)
            .arg("panic")
            .run()
            .exits_with(134)
            .says(&["the program gives up"]);
    }
}

#[test]
fn a_failed_container_is_tried_again_as_often_as_asked() {
    let (cluster, alice) = cluster_of(1);
    for (retries, code) in [(0, 1), (1, 1), (2, 0)] {
        let folder = format!("tries-{retries}");
        std::fs::create_dir(cluster.dir().join(&folder)).unwrap();
        let options = format!("--dir-rw . --retries {retries}");
        alice.shell(&options, "succeed-on-try 3").arg(&folder).run().exits_with(code);
        assert_eq!(files_under(&cluster.dir().join(folder)).len(), retries + 1);
    }
}

#[test]
fn a_container_is_neither_a_process_nor_a_thread() {
    let (cluster, alice) = cluster_with(&["--cores 500 --memory 64g"]);
    put(&cluster, "file", "");
    let mut sleepers =
        alice.shell("--num-containers 400 --container-memory 16m --files file", "sleep").spawn();
    (0..400).for_each(|_| assert_eq!(sleepers.next_line(), "sleeping"));
    let mut job = alice.job("--deploy-mode cluster --num-executors 4", "spin-in-tasks").spawn();
    job.next_line();
    let (usage, cores) = (cluster.nodes()[0].usage(), std::thread::available_parallelism().unwrap().get());
    assert!(
        usage.child_processes == 0 && usage.threads < 100 + 4 * cores && usage.handles < 200,
        "{usage:?}"
    );
}

#[test]
fn the_example_master_finds_a_factor_or_says_that_there_is_none() {
    let (cluster, alice) = cluster_of(2);
    for client in [cluster.outsider(), alice] {
        let factor = |number| client.command("submit --framework").arg(guests::factor()).arg(number).run();
        factor("10967535067").success().prints("10967535067 = 104723 * 104729\n");
        factor("104729").exits_with(1).prints("").says(&["104729 has no factors"]);
    }
    await_idle(&cluster);
}

#[test]
fn submit_runs_a_program_that_has_no_sdk_once() {
    let (_cluster, alice) = cluster_of(1);
    alice.command("submit").arg(guests::program()).arg("echo").run().success().prints("[]\n");
}

#[test]
fn a_job_that_is_started_with_no_driver_says_how_to_run_it() {
    let (_cluster, alice) = cluster_of(1);
    for command in ["shell", "submit --framework"] {
        let output = alice.command(command).arg(guests::jobs()).words("count-lines in.txt").run();
        output.exits_with(1).says(&["needs a driver", "nmhost submit"]);
    }
}
