//! Tables that several jobs write and read, in folders and on S3, whatever becomes of a writer.

use std::fs::{self, File};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use nmhost_cluster::{Client, Cluster, Output, eventually};

use crate::support::gate::Gate;
use crate::support::proxy::{self, Treatment};
use crate::support::s3::{CREDENTIALS, S3Server};
use crate::support::{NODE, Submit, cluster_of, cluster_with, files_under, holds, put};

const FIRST_ATTEMPTS_CRASH: i32 = 134;

/// A table, and the options with which jobs reach it.
struct Table {
    client: Client,
    options: String,
    path: &'static str,
}

impl Table {
    fn job(&self, options: &str, command: &str, rest: &str) -> nmhost_cluster::Command {
        self.client
            .job(&format!("{} {options}", self.options), &format!("tables {command} {} {rest}", self.path))
    }

    fn save(&self, mode: &str, rest: &str) -> Output {
        self.job("", mode, rest).run()
    }

    fn read(&self) -> String {
        self.job("", "read", "").run().success().stdout.trim().into()
    }
}

fn on_each_storage(test: impl Fn(&Table)) {
    let s3 = S3Server::start();
    let endpoint = s3.as_ref().map(|s3| format!("--s3-endpoint {}", s3.endpoint)).unwrap_or_default();
    let (cluster, client) = cluster_with(&[&*format!("{NODE} {endpoint}"); 2]);
    test(&Table { client, options: "--dir-rw . --num-executors 2".into(), path: "lake/t" });
    assert!(
        files_under(&cluster.dir().join("lake"))
            .iter()
            .all(|file| !file.to_string_lossy().contains(".nmhost-app"))
    );
    if s3.is_some() {
        test(&Table {
            client: cluster.add_user("bob"),
            options: format!("{CREDENTIALS} --num-executors 2"),
            path: "s3://data/t",
        });
    }
}

#[test]
fn each_mode_replaces_only_what_it_says_and_the_last_lines_say_what_was_written() {
    on_each_storage(|table| {
        table.save("create", "a 0,1").success().says(&["wrote 20 rows to", "/t (2 files in 2 partitions"]);
        table.save("append", "b 1,2").success();
        table.save("partitions", "c 0,3").success();
        table.save("create", "x 0").exits_with(1).says(&["already exists"]);
        table.save("overwrite", "x 0,1,2").exits_with(1).says(&[
            "part=3",
            "overwrite_partitions",
            "overwrite_table",
        ]);
        assert_eq!(table.read(), "0c 1a 1b 2b 3c");
        table.job("", "read", "1").run().success().prints("1a 1b\n");
        table.save("table", "d 4").success();
        assert_eq!(table.read(), "4d");
    });
}

#[test]
fn jobs_that_append_at_once_all_succeed() {
    on_each_storage(|table| {
        let jobs = ["a", "b", "c", "d"].map(|tag| table.job("", "append", &format!("{tag} 0,1")).spawn());
        jobs.into_iter().for_each(|job| _ = job.wait().success());
        assert_eq!(table.read(), "0a 0b 0c 0d 1a 1b 1c 1d");
    });
}

#[test]
fn a_second_attempt_does_not_append_again() {
    on_each_storage(|table| {
        let run = |tag| {
            table
                .job("--deploy-mode cluster --conf spark.yarn.maxAppAttempts=2", "append-and-crash", tag)
                .run()
        };
        run("a").success();
        assert_eq!(table.read(), "0a 1a 1last");
        run("ATTEMPT").exits_with(FIRST_ATTEMPTS_CRASH).says(&["an earlier attempt", "none were added"]);
        assert_eq!(table.read(), "01 0a 11 1a 1last");
    });
}

#[test]
fn a_second_attempt_does_not_append_what_the_first_created_the_table_with() {
    on_each_storage(|table| {
        let job = table.job(
            "--deploy-mode cluster --conf spark.yarn.maxAppAttempts=2",
            "create-or-append-and-crash",
            "a",
        );
        job.run().exits_with(FIRST_ATTEMPTS_CRASH).says(&["none were added"]);
        assert_eq!(table.read(), "0a");
    });
}

#[test]
fn a_table_may_be_the_granted_folder_and_abandoned_staging_is_removed() {
    let (cluster, client) = cluster_of(1);
    let [old, recent] = [1, 2]
        .map(|token| put(&cluster, &format!("t/.nmhost-appattempt_1_0001_000001-{token:016x}/lock"), ""));
    let yesterday = SystemTime::now() - Duration::from_secs(24 * 3600);
    File::open(old.parent().unwrap()).unwrap().set_modified(yesterday).unwrap();
    let (table, held) =
        (Table { client, options: "--dir-rw t".into(), path: "t" }, File::open(&old).unwrap());
    held.lock().unwrap();
    table.save("append", "a 0").success();
    assert!(old.exists());
    drop(held);
    table.save("append", "b 0").success();
    assert_eq!((table.read(), old.exists(), recent.exists()), ("0a 0b".into(), false, true));
}

/// It kills the process at its first sync after `$KILL_IF` has appeared.
const KILLER: &str = r#"
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int fd) {
    if (access(getenv("KILL_IF"), F_OK) == 0) kill(getpid(), SIGKILL);
    return syscall(SYS_fsync, fd);
}
"#;

#[test]
fn a_writer_that_is_killed_in_the_middle_of_a_commit_is_undone_by_the_next() {
    let (cluster, _) = cluster_with(&[]);
    let (source, library) = (put(&cluster, "killer.c", KILLER), cluster.dir().join("killer.so"));
    assert!(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-o"])
            .arg(&library)
            .arg(source)
            .status()
            .unwrap()
            .success()
    );
    let table =
        Table { client: cluster.outsider(), options: "--master local[2] --dir-rw .".into(), path: "t" };
    table.save("create", "a 0,1").success();
    let killed = table
        .job("", "partitions", "b 1,2")
        .env("LD_PRELOAD", library)
        .env("KILL_IF", cluster.dir().join("t/part=2"));
    let mut killed = killed.spawn();
    eventually(|| holds(!killed.is_running(), "the writer still runs"));
    assert_eq!(fs::read_dir(cluster.dir().join("t/part=1")).unwrap().count(), 2);

    let (reader, writer) = (table.job("", "read", "").spawn(), table.job("", "append", "c 0").spawn());
    reader.wait().exits_with(1).says(&["only partly published", "run that job again"]);
    writer.wait().success();
    assert_eq!(table.read(), "0a 0c 1a");
    assert_eq!(files_under(&cluster.dir().join("t")).len(), 5);
}

/// Starts a save on a local master, whose requests to S3 stop where they have `text`.
fn freeze(
    cluster: &Cluster,
    s3: &S3Server,
    text: &'static str,
    mode: &str,
    rest: &str,
) -> (Gate, nmhost_cluster::Process) {
    let gate = Gate::before_all(&s3.endpoint, text);
    let job = local(cluster, &gate.url).job("", mode, rest).spawn();
    gate.await_request();
    (gate, job)
}

fn local(cluster: &Cluster, url: &str) -> Table {
    let options = format!("--master local[2] {CREDENTIALS} --env AWS_ENDPOINT_URL={url}");
    Table { client: cluster.outsider(), options, path: "s3://data/t" }
}

#[test]
fn on_s3_a_writer_that_froze_before_its_commit_is_undone_and_cannot_go_on() {
    let Some(s3) = S3Server::start() else { return };
    let (cluster, _) = cluster_with(&[]);
    let table = local(&cluster, &s3.endpoint);
    table.save("create", "a 0,1").success();
    let (gate, frozen) = freeze(&cluster, &s3, ".commit?uploadId", "partitions", "b 1,2");
    assert_eq!(s3.names("t/part=1").len(), 2);
    let (reader, writer) = (table.job("", "read", "1").spawn(), table.job("", "append", "c 1").spawn());
    reader.wait().exits_with(1).says(&["only partly published"]);
    writer.wait().success();
    gate.open();
    frozen.wait().exits_with(1);
    assert_eq!((table.read(), s3.names(".uploads")), ("0a 1a 1c".into(), vec![]));
}

#[test]
fn on_s3_a_late_delete_does_not_remove_a_successors_objects() {
    let Some(s3) = S3Server::start() else { return };
    let (cluster, _) = cluster_with(&[]);
    let table = local(&cluster, &s3.endpoint);
    table.save("create", "a 0,1").success();
    let (gate, frozen) = freeze(&cluster, &s3, "<Key>t/part=0/part-", "table", "b 0");
    table.save("table", "c 0,1").success();
    gate.open();
    frozen.wait().success();
    assert_eq!(table.read(), "0c 1c");
    assert!(s3.names("t").contains(&"_SUCCESS".into()));
}

#[test]
fn on_s3_a_reader_waits_for_a_live_writer() {
    let Some(s3) = S3Server::start() else { return };
    let (cluster, _) = cluster_with(&[]);
    local(&cluster, &s3.endpoint).save("create", "a 0,1").success();
    let writing = Gate::before(&s3.endpoint, ".commit?uploadId");
    let writer = local(&cluster, &writing.url).job("", "partitions", "b 1").spawn();
    writing.await_request();
    let looks = Arc::new(AtomicU32::new(0));
    let counted = looks.clone();
    let url = proxy::start(&s3.endpoint, move |request| {
        assert!(!request.contains("part%3D0"), "a partition that is not wanted is listed");
        counted.fetch_add(request.starts_with("HEAD /data/t").into(), Relaxed);
        Treatment::Forward
    });
    let reader = local(&cluster, &url).job("", "read", "1").spawn();
    eventually(|| holds(looks.load(Relaxed) > 2, "the reader has not looked again"));
    writing.open();
    writer.wait().success();
    reader.wait().success().prints("1b\n");
}
