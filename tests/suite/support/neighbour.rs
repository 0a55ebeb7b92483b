//! The sandbox's promise: whatever one tenant does, another gets the right answer and the node recovers.

use std::sync::mpsc::{self, TryRecvError};
use std::thread;

use nmhost_cluster::{Client, Cluster, eventually};

use super::{Measured, NODE, Submit, await_idle, cluster_with, guests, holds, put, text};

/// What an allocator and the caches of a long-lived process may keep.
const MEMORY_MARGIN: u64 = 48 << 20;
/// The node keeps no unused files, so only its own few are left.
const IDLE_DISK: u64 = 16 << 10;

/// Runs `misbehave` as one user, on a node with these further options, while another counts words over and over.
pub fn beside_a_word_count(node_options: &str, misbehave: impl FnOnce(&Cluster, &Client)) {
    let (cluster, alice) = cluster_with(&[&format!("{NODE} --cache-size 0 {node_options}")]);
    let mallory = cluster.add_user("mallory");
    let input = text::generate(20_000);
    put(&cluster, "alice/words.txt", &input);
    let right = text::summary(&text::count_words(&input));
    let count_words = || {
        let output =
            alice.command("example --deploy-mode cluster --dir alice wordcount alice").run().success();
        assert_eq!(output.stdout.lines().next(), Some(&*right));
    };

    // The node may keep compiled modules, so it meets them all before it is measured.
    count_words();
    mallory.job("--deploy-mode cluster", "actions 1").run().success();
    mallory.master("", "from-worker nothing").run().success();
    for program in guests::programs() {
        mallory.command("shell").arg(program).arg("echo").run().success();
    }
    await_idle(&cluster);
    let node = &cluster.nodes()[0];
    let before = node.usage();

    thread::scope(|scope| {
        let (_misbehaving, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            count_words();
            while ended.try_recv() == Err(TryRecvError::Empty) {
                count_words();
            }
        });
        misbehave(&cluster, &mallory);
    });

    await_idle(&cluster);
    eventually(|| {
        let now = node.usage();
        let returned = now.memory <= before.memory + MEMORY_MARGIN
            && now.handles <= before.handles
            && now.disk <= IDLE_DISK;
        holds(returned, (before, now))
    });
}
