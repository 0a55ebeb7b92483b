//! An ApplicationMaster is a tenant's code, and has only what it was granted.

use std::fs;
use std::net::UdpSocket;

use nmhost_cluster::eventually;

use crate::support::{Submit, beside_a_word_count, cluster_of, files_under, put};

/// How the test's master exits when the cluster refuses it.
const REFUSED: i32 = 3;

#[test]
fn a_master_starts_only_what_it_was_granted_once_and_at_that_size() {
    let cases = [
        ("start-ungranted", "not granted"),
        ("start-itself", "started before"),
        ("start-twice", "started before"),
        ("start-after-its-end", "not granted"),
        ("enlarge", "its limit is 16 MiB"),
        ("start-module ../../../rm/admin.toml", "was submitted"),
    ];
    beside_a_word_count("", |_, mallory| {
        for (misdeed, reason) in cases {
            mallory.master("", misdeed).run().exits_with(REFUSED).says(&[reason]);
        }
    });
}

#[test]
fn a_master_cannot_reach_another_applications_containers_channels_or_blocks() {
    beside_a_word_count("", |cluster, mallory| {
        put(cluster, "bob/holds", "");
        let victim =
            cluster.add_user("bob").master("--dir-rw bob --visibility application", "victim bob").spawn();
        let holds = eventually(|| {
            let text = fs::read_to_string(cluster.dir().join("bob/holds")).unwrap();
            if text.ends_with('\n') { Ok(text) } else { Err("the victim has not started".into()) }
        });
        let [master, granted, block, node] = Vec::from_iter(holds.split_whitespace())[..] else {
            panic!("{holds}")
        };
        let cases = [
            (format!("start {granted} {node}"), "not granted"),
            (format!("connect {master} {node}"), "belongs to another application"),
            (format!("read-block {block} {node}"), "is lost"),
        ];
        for (misdeed, reason) in cases {
            mallory.master("", &misdeed).run().exits_with(REFUSED).says(&[reason]);
        }
        mallory.master("", &format!("release-and-drop {granted} {block} {node}")).run().success();
        put(cluster, "bob/done", "");
        victim.wait().success();
    });
}

#[test]
fn a_master_cannot_make_its_node_call_an_address_of_its_choosing() {
    let (_cluster, alice) = cluster_of(1);
    let bystander = UdpSocket::bind("127.0.0.1:0").unwrap();
    bystander.set_nonblocking(true).unwrap();
    let address = bystander.local_addr().unwrap();
    for misdeed in [format!("start container_1_0001_01_000002 {address}"), format!("read-block 1 {address}")]
    {
        alice.master("", &misdeed).run().exits_with(REFUSED).says(&["not a running node of this cluster"]);
    }
    assert!(bystander.recv(&mut [0; 2000]).is_err());
}

#[test]
fn an_instance_makes_only_the_calls_of_its_part() {
    let cases = [
        ("from-worker resource-manager", "only an ApplicationMaster"),
        ("from-worker publish", "may not make that call"),
        ("snapshot", "may not make that call"),
        ("unopened-handle", "handle 12345"),
        ("garbage", "refused: "),
    ];
    beside_a_word_count("", |_, mallory| {
        for (misdeed, reason) in cases {
            mallory.master("--dir-rw .", misdeed).run().exits_with(REFUSED).says(&[reason]);
        }
        mallory.master("", "wild-pointer").run().exits_with(134).says(&["memory"]);
    });
}

#[test]
fn a_master_publishes_only_its_own_files_and_only_in_a_writable_grant() {
    let (cluster, alice) = cluster_of(1);
    put(&cluster, "secret/key", "secret");
    put(&cluster, "read-only/file", "");
    put(&cluster, "mine/file", "");
    std::os::unix::fs::symlink("../secret", cluster.dir().join("mine/link")).unwrap();
    let before = files_under(cluster.dir());
    let publish = |words| alice.master("--dir read-only --dir-rw mine", "publish").words(words).run();
    let cases = [
        ("secret/out part -", "--dir-rw"),
        ("read-only/out part -", "--dir-rw"),
        ("mine/link/out part -", "leads out of its granted folder"),
        ("mine/out ../../../secret/part -", "cannot be the name"),
        ("mine/out part ../../secret/key", "was not staged"),
    ];
    for (words, reason) in cases {
        publish(words).exits_with(REFUSED).says(&[reason]);
    }
    assert_eq!(files_under(cluster.dir()), before);
    publish("mine/out part -").success();
    assert!(cluster.dir().join("mine/out/part").exists());
}
