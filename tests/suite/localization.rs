//! Files that travel with an application, and the nodes' copies of them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nmhost_cluster::{Cluster, Signal, eventually};

use crate::support::archives::{self, Entry};
use crate::support::{EVERY_MODE, Measured, NODE, Submit, cluster_of, cluster_with, files_under, holds, put};

fn files_with(dir: &Path, content: &str) -> Vec<PathBuf> {
    let is_as_long = |file: &PathBuf| file.metadata().is_ok_and(|about| about.len() == content.len() as u64);
    let has_it =
        |file: &PathBuf| is_as_long(file) && fs::read(file).is_ok_and(|bytes| bytes == content.as_bytes());
    files_under(dir).into_iter().filter(has_it).collect()
}

/// The first node's distinct copies of this content, by inode and the time when each was written.
fn copies(cluster: &Cluster, content: &str) -> BTreeSet<(u64, i64, i64)> {
    let files = files_with(cluster.nodes()[0].state_dir(), content);
    files
        .iter()
        .flat_map(fs::metadata)
        .map(|about| (about.ino(), about.mtime(), about.mtime_nsec()))
        .collect()
}

#[track_caller]
fn await_copies(cluster: &Cluster, content: &str, count: usize) {
    eventually(|| holds(copies(cluster, content).len() == count, copies(cluster, content)));
}

#[test]
fn files_and_archives_appear_in_the_working_directory() {
    let (cluster, alice) = cluster_of(1);
    put(&cluster, "in/plain.txt", "plain\n");
    put(&cluster, "in/other.txt", "renamed\n");
    for (name, bytes) in
        archives::in_each_format(&[Entry::File("top", b"top\n"), Entry::File("a/b/deep", b"deep\n")])
    {
        put(&cluster, &format!("in/{name}"), bytes);
    }
    let options = "--files in/plain.txt,in/other.txt#alias --archives in/a.zip,in/a.tar#t,in/a.tar.gz#z";
    let cat = "cat plain.txt alias a.zip/top a.zip/a/b/deep t/top t/a/b/deep z/top z/a/b/deep";
    let texts = format!("plain\nrenamed\n{}", "top\ndeep\n".repeat(3));
    for mode in EVERY_MODE {
        alice.job(&format!("{mode} {options}"), cat).run().success().prints(&texts);
    }
    alice.shell(options, cat).run().success().prints(&texts);
    alice.shell(options, "ls .").run().success().prints("a.zip alias plain.txt t z\n");
}

#[test]
fn names_that_clash_or_climb_and_archives_that_are_damaged_are_refused() {
    let (cluster, alice) = cluster_of(1);
    put(&cluster, "a/same", "1");
    put(&cluster, "b/same", "2");
    alice.shell("--files a/same,b/same", "echo").run().exits_with(2).says(&["same", "FILE#NAME"]);
    alice.shell("--files a/same#../up", "echo").run().exits_with(2).says(&["../up"]);
    for (name, bytes) in archives::in_each_format(&[Entry::File("file", &[1; 5000])]) {
        put(&cluster, name, &bytes[..bytes.len() / 2]);
        assert_ne!(alice.shell(&format!("--archives {name}"), "echo").run().says(&[name]).code, 0);
    }
}

#[test]
fn many_containers_and_later_applications_share_one_download() {
    const CONTENT: &str = "fetched once\n";
    let (cluster, alice) = cluster_of(1);
    put(&cluster, "file", CONTENT);
    let mut sleepers = alice.shell("--num-containers 6 --files file", "sleep").spawn();
    (0..6).for_each(|_| assert_eq!(sleepers.next_line(), "sleeping"));
    let first = copies(&cluster, CONTENT);
    assert_eq!(first.len(), 1);
    alice.shell("--files file#other", "cat other").run().success().prints(CONTENT);
    assert_eq!(copies(&cluster, CONTENT), first);

    put(&cluster, "file", "fetched anew\n");
    alice.shell("--files file", "cat file").run().success().prints("fetched anew\n");
}

#[test]
fn visibility_decides_who_shares_a_copy_and_how_long_it_stays() {
    let (cluster, alice) = cluster_of(1);
    let bob = cluster.add_user("bob");
    for (visibility, kept) in [("public", 1), ("private", 2), ("application", 0)] {
        let content = format!("a file that is {visibility}\n");
        put(&cluster, "file", &content);
        for user in [&alice, &alice, &bob] {
            let options = format!("--files file --visibility {visibility}");
            user.shell(&options, "cat file").run().success().prints(&content);
        }
        await_copies(&cluster, &content, kept);
    }
}

#[test]
fn a_full_cache_evicts_only_what_is_unused() {
    let (cluster, alice) = cluster_with(&[&format!("{NODE} --cache-size 1m")]);
    let [used, unused] = ["u", "x"].map(|letter| letter.repeat(2 << 20));
    put(&cluster, "used", &used);
    put(&cluster, "unused", &unused);
    let mut sleeper = alice.shell("--files used", "sleep").spawn();
    sleeper.next_line();
    alice.shell("--files unused", "echo").run().success();
    await_copies(&cluster, &unused, 0);
    assert_eq!(copies(&cluster, &used).len(), 1);
    sleeper.signal(Signal::Interrupt);
    await_copies(&cluster, &used, 0);
}

#[test]
fn a_node_that_restarts_clears_what_its_containers_left() {
    const CONTENT: &str = "left behind\n";
    let (mut cluster, alice) = cluster_of(1);
    put(&cluster, "file", CONTENT);
    let mut hoarder = alice.shell("--files file --visibility application", "hoard").spawn();
    hoarder.next_line();
    assert!(copies(&cluster, CONTENT).len() == 1 && cluster.nodes()[0].usage().disk > 16 << 20);
    cluster.node_mut(0).restart();
    assert!(copies(&cluster, CONTENT).is_empty() && cluster.nodes()[0].usage().disk < 1 << 20);
}

#[test]
fn a_copy_that_does_not_match_its_hash_is_never_used() {
    const CONTENT: &str = "as it was submitted\n";
    let (mut cluster, alice) = cluster_of(1);
    put(&cluster, "file", CONTENT);
    alice.shell("--files file", "cat file").run().success().prints(CONTENT);
    let [staged] = &files_with(&cluster.state_dir().join("staging"), CONTENT)[..] else {
        panic!("one copy is staged")
    };
    fs::set_permissions(staged, fs::Permissions::from_mode(0o600)).unwrap();
    fs::write(staged, CONTENT.to_uppercase()).unwrap();

    // Only the new node is large enough, and it must fetch the file.
    cluster.add_node("--memory 64g");
    let output = alice.shell("--files file --container-memory 32g", "cat file").run();
    output.exits_with(125).prints("").says(&["file does not have the content that was announced"]);
}
