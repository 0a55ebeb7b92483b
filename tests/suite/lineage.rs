//! What a running job has computed is lost or moved, and its answers stay the same.

use std::fs;

use nmhost_cluster::{Client, Cluster, Process, eventually};

use crate::support::damage::{DAMAGES, block_files};
use crate::support::{Submit, await_idle, cluster_of, files_under, holds, put, text};

const SUM: &str = "17997000";
const MAPS: usize = 6;

/// A client-mode driver that runs an action for each line that it is sent.
fn start_steps(cluster: &Cluster, alice: &Client) -> Process {
    fs::create_dir(cluster.dir().join("runs")).unwrap();
    let mut job = alice.job("--dir-rw . --num-executors 2", "lineage steps").spawn();
    assert_eq!(step(&mut job, "sum"), SUM);
    job
}

fn step(job: &mut Process, name: &str) -> String {
    job.send(&format!("{name}\n"));
    job.next_line()
}

fn map_runs(cluster: &Cluster) -> usize {
    files_under(&cluster.dir().join("runs")).len()
}

fn master_node(cluster: &Cluster, alice: &Client) -> usize {
    let status = alice.status(&alice.latest());
    cluster.nodes().iter().position(|node| status["report"]["master_node"] == node.id()).unwrap()
}

#[test]
fn a_lost_truncated_or_corrupt_block_reruns_only_the_map_that_made_it() {
    let (cluster, alice) = cluster_of(2);
    let mut job = start_steps(&cluster, &alice);
    for (before, damage) in DAMAGES.into_iter().enumerate() {
        let mut files = cluster.nodes().iter().flat_map(|node| block_files(node.state_dir()));
        damage.inflict(&files.next().unwrap()).unwrap();
        assert_eq!(
            (step(&mut job, "sum"), map_runs(&cluster)),
            (SUM.into(), MAPS + before + 1),
            "{damage:?}"
        );
    }
    job.wait().success();
}

#[test]
fn a_lost_node_reruns_only_its_own_maps() {
    let (mut cluster, alice) = cluster_of(2);
    let mut job = start_steps(&cluster, &alice);
    let other = 1 - master_node(&cluster, &alice);
    let blocks = block_files(cluster.nodes()[other].state_dir()).len();
    cluster.node_mut(other).restart();
    assert_eq!((step(&mut job, "sum"), map_runs(&cluster)), (SUM.into(), MAPS + blocks));
    job.wait().success();
}

#[test]
fn a_drained_node_hands_over_its_blocks_and_nothing_is_computed_again() {
    let (mut cluster, alice) = cluster_of(2);
    let mut job = start_steps(&cluster, &alice);
    let other = 1 - master_node(&cluster, &alice);
    assert!(!block_files(cluster.nodes()[other].state_dir()).is_empty());
    cluster.admin().command("node drain --wait").arg(cluster.nodes()[other].id()).run().success();
    cluster.node_mut(other).stop();
    assert_eq!((step(&mut job, "sum"), map_runs(&cluster)), (SUM.into(), MAPS));
    job.wait().success();
}

#[test]
fn a_client_mode_driver_takes_its_running_action_to_the_next_master() {
    let (mut cluster, alice) = cluster_of(2);
    let mut job = start_steps(&cluster, &alice);
    assert_eq!(step(&mut job, "times"), "2");
    job.send("hold\n");
    eventually(|| holds(cluster.dir().join("held").exists(), "no task has started"));
    let home = master_node(&cluster, &alice);
    cluster.node_mut(home).stop();
    put(&cluster, "go", "");
    assert_eq!(job.next_line(), SUM);

    // The first master's blocks have gone, and the clock has moved on.
    let refusal = step(&mut job, "times");
    assert!(refusal.contains("came out differently"), "{refusal}");
    assert_eq!(step(&mut job, "sum"), SUM);
    job.wait().success();
    await_idle(&cluster);
}

#[test]
fn a_slow_task_gets_a_copy_and_only_one_of_them_is_published() {
    let (cluster, alice) = cluster_of(2);
    alice.job("--dir-rw . --conf spark.speculation=true", "lineage straggle out").run().success();
    assert_eq!(text::output_lines(&cluster.dir().join("out")).concat(), "01234567");
    assert_eq!(files_under(cluster.dir()).len(), 5);
}
