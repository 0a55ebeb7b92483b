//! Output is published once and whole, whatever becomes of the attempts that write it.

use nmhost_cluster::{Client, Cluster, eventually};

use crate::support::s3::{CREDENTIALS, S3Server};
use crate::support::text::output_lines;
use crate::support::{NODE, Submit, await_idle, cluster_of, cluster_with, files_under, holds, put};

const IN_CLUSTER: &str = "--deploy-mode cluster --dir-rw . --num-executors 1";

fn await_file(cluster: &Cluster, name: &str) {
    eventually(|| holds(cluster.dir().join(name).exists(), name));
}

fn save_in_two_attempts(alice: &Client, options: &str, out: &str) {
    let options = format!("{IN_CLUSTER} --conf spark.yarn.maxAppAttempts=2 {options}");
    let save = || alice.job(&options, &format!("lineage save-and-crash {out}")).run();
    // The second attempt's own second save is refused, and so is each attempt of another application.
    assert!(save().success().stdout.contains("already exists"));
    save().exits_with(1).says(&["already exists"]);
}

#[test]
fn a_later_attempt_replaces_its_applications_output_and_nobody_else_does() {
    let (cluster, alice) = cluster_of(1);
    save_in_two_attempts(&alice, "", "out");
    assert_eq!(output_lines(&cluster.dir().join("out")).join(" "), "2:0 2:1 2:2 2:3 2:4 2:5");
    assert_eq!(files_under(cluster.dir()).len(), 3);
}

#[test]
fn a_master_on_a_paused_node_cannot_publish_when_it_comes_back() {
    let (mut cluster, alice) = cluster_of(1);
    let job = alice.job(IN_CLUSTER, "lineage overwrite-when-told data/out").spawn();
    await_file(&cluster, "held-1");
    cluster.node_mut(0).pause();
    put(&cluster, "go-1", "");
    put(&cluster, "go-2", "");
    cluster.add_node(NODE);
    job.wait().success();
    cluster.node_mut(0).resume();
    eventually(|| holds(alice.nodes().iter().all(|node| node["state"] == "RUNNING"), "the node is not back"));
    await_idle(&cluster);
    assert_eq!(output_lines(&cluster.dir().join("data/out")), ["2:0", "2:1", "2:2"]);
    assert_eq!(files_under(&cluster.dir().join("data")).len(), 4);
}

#[test]
fn on_s3_a_failed_or_dead_publisher_is_undone_and_a_later_attempt_replaces_its_own() {
    let Some(s3) = S3Server::start() else { return };
    let (cluster, alice) = cluster_with(&[&format!("{NODE} --s3-endpoint {}", s3.endpoint)]);
    let lines = |folder: &str| {
        let copy = tempfile::tempdir().unwrap();
        s3.download(folder, copy.path());
        output_lines(copy.path()).join(" ")
    };
    save_in_two_attempts(&alice, CREDENTIALS, "s3://data/out");
    assert_eq!(lines("out"), "2:0 2:1 2:2 2:3 2:4 2:5");

    // One of the three uploads goes, so the overwrite fails after it has revealed the others' parts.
    let job = alice
        .job(&format!("{IN_CLUSTER} {CREDENTIALS}"), "lineage overwrite-when-told s3://data/out")
        .spawn();
    await_file(&cluster, "held-1");
    let uploads = s3.names(".uploads");
    let has_data = |upload: &&String| !s3.names(&format!(".uploads/{upload}")).is_empty();
    s3.remove(&format!(".uploads/{}", uploads.iter().find(has_data).unwrap()));
    put(&cluster, "go-1", "");
    job.wait().exits_with(1);
    assert_eq!(lines("out"), "2:0 2:1 2:2 2:3 2:4 2:5");
    assert_eq!(s3.names(".uploads"), [""; 0]);

    // What a master of release 1 leaves that dies between two parts.
    let uploads = r#"{"_SUCCESS": "a", "part-00000": "b", "part-00007": "c"}"#;
    let record = format!(
        r#"{{"version": 1, "attempt": "appattempt_1_0001_000001", "uploads": {uploads}, "old": []}}"#
    );
    s3.put("new/_publishing-1", record);
    s3.put("new/part-00007", "stray\n");
    alice.job(CREDENTIALS, "save s3://data/new 3 1 plainly").run().success();
    assert_eq!(lines("new"), "0 1 2");
}
