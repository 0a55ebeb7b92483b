//! A program reaches only what it was given.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use nmhost_cluster::Signal;

use crate::support::archives::{self, Entry};
use crate::support::{Submit, beside_a_word_count, cluster_of, files_under, guests, put};

#[test]
fn a_program_reads_nothing_outside_its_grant() {
    beside_a_word_count("", |cluster, mallory| {
        let secret = put(cluster, "secret/key", "secret\n");
        put(cluster, "mine/own", "mine\n");
        for (name, target) in
            [("relative", "../secret/key".as_ref()), ("absolute", &*secret), ("up", "..".as_ref())]
        {
            symlink(target, cluster.dir().join("mine").join(name)).unwrap();
        }
        let paths = "mine/own secret/key mine/../secret/key mine/relative mine/absolute mine/up/secret/key \
                     mine/up/./secret/key mine/relative/ ../rm/admin.toml /tmp/../secret/key alice/words.txt";
        for program in guests::programs() {
            let command = mallory.command("shell --dir-rw mine").arg(program).arg("read-any").words(paths);
            command.arg(&secret).run().success().prints("mine/own: mine\n");
        }
        for path in ["mine/relative", "mine/absolute", "mine/up/secret"] {
            let output = mallory.job("--deploy-mode cluster --dir mine", "count-lines").arg(path).run();
            output.exits_with(1).says(&[path, "leads out of its granted folder"]);
        }
    });
}

#[test]
fn only_what_lies_beneath_an_export_can_be_granted() {
    let (mut cluster, alice) = cluster_of(0);
    let secret = put(&cluster, "exported-not/key", "secret\n");
    put(&cluster, "exported/data/plain", "plain\n");
    symlink("../exported-not", cluster.dir().join("exported/relative")).unwrap();
    symlink(secret.parent().unwrap(), cluster.dir().join("exported/absolute")).unwrap();
    cluster.add_node("--memory 8g --export exported");

    alice.shell("--dir exported/data::/in", "cat /in/plain").run().success().prints("plain\n");
    for folder in [".", "exported-not", "exported/../exported-not", "exported/relative", "exported/absolute"]
    {
        alice.shell(&format!("--dir {folder}::/in"), "cat /in/key").run().exits_with(125).says(&["--export"]);
    }
    alice.shell("--dir-rw exported/data", "echo").run().exits_with(125).says(&["--export-rw"]);
}

#[test]
fn a_program_changes_neither_a_read_only_folder_nor_a_cached_copy() {
    beside_a_word_count("", |cluster, mallory| {
        let original = put(cluster, "read-only/file", "original\n");
        put(cluster, "shipped", "original\n");
        put(cluster, "a.tar", archives::tar(&[Entry::File("packed", b"original\n")]));
        put(cluster, "writable/other", "");
        let options =
            "--dir read-only --dir-rw writable --files shipped --archives a.tar#unpacked --visibility public";
        // While this runs, the node keeps the copies that everyone shares.
        let bob = cluster.add_user("bob");
        let mut holder = bob.shell(options, "sleep").spawn();
        holder.next_line();
        for program in guests::programs() {
            for (path, writable) in ["read-only/file", "shipped", "unpacked/packed"]
                .iter()
                .flat_map(|path| [(path, "writable"), (path, "/tmp")])
            {
                let command = mallory.command("shell").words(options).arg(&program);
                command.args(["tamper", path, writable]).run().success().prints("");
            }
        }
        bob.shell(options, "cat read-only/file shipped unpacked/packed")
            .run()
            .prints(&"original\n".repeat(3));
        assert_eq!(files_under(original.parent().unwrap()), [original]);
        holder.signal(Signal::Interrupt);
        holder.wait();
    });
}

#[test]
fn an_archive_writes_nothing_outside_its_folder() {
    beside_a_word_count("", |cluster, mallory| {
        let outside = cluster.dir().to_str().unwrap();
        let absolute = format!("{outside}/escaped");
        let cases: [(&[Entry], &str); 3] = [
            (&[Entry::File("../../escaped", b"x")], "outside its folder"),
            (&[Entry::File(&absolute, b"x")], "outside its folder"),
            (&[Entry::Link("link", outside), Entry::File("link/escaped", b"x")], "is a link"),
        ];
        for (entries, reason) in cases {
            for (name, bytes) in archives::in_each_format(entries) {
                put(cluster, name, bytes);
                mallory
                    .shell(&format!("--archives {name}"), "echo")
                    .run()
                    .exits_with(125)
                    .says(&[name, reason]);
            }
        }
        assert!(!files_under(cluster.dir().parent().unwrap()).iter().any(|file| file.ends_with("escaped")));
    });
}

#[test]
fn each_container_has_a_scratch_folder_of_its_own() {
    let (_cluster, alice) = cluster_of(1);
    for program in guests::programs() {
        let mut all = alice.command("shell --num-containers 3").arg(program).arg("share-scratch").spawn();
        (0..3).for_each(|_| assert_eq!(all.next_line(), "1"));
    }
}

#[test]
fn a_program_gets_only_the_variables_that_it_was_given() {
    let (_cluster, alice) = cluster_of(1);
    for program in guests::programs() {
        let output =
            alice.command("shell --env GIVEN=1").arg(program).arg("env").env("KEPT", "1").run().success();
        let mut names = Vec::from_iter(output.stdout.lines().map(|line| line.split('=').next().unwrap()));
        names.sort();
        assert_eq!(names, ["CONTAINER_ID", "GIVEN", "YARN_SHELL_ID"]);
    }
}

#[test]
fn a_program_has_no_network() {
    let (_cluster, alice) = cluster_of(1);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    for program in guests::programs() {
        alice.command("shell").arg(program).args(["connect", &address]).run().exits_with(1);
    }
    assert!(listener.accept().is_err());
}

#[test]
fn a_writable_grant_is_written_in_place() {
    let (cluster, alice) = cluster_of(1);
    for (program, text) in guests::programs().zip(["module", "component"]) {
        alice.command("shell --dir-rw .").arg(program).args(["write", "note", text]).run().success();
        assert_eq!(fs::read_to_string(cluster.dir().join("note")).unwrap(), text);
    }
}
