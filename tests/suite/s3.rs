//! Jobs that read from and write to a real S3 server.

use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use nmhost_cluster::{Client, Cluster};

use crate::support::s3::{CREDENTIALS, S3Server};
use crate::support::{DEPLOY_MODES, NODE, Submit, cluster_with, text};

fn cluster_for(s3: &S3Server) -> (Cluster, Client) {
    cluster_with(&[&*format!("{NODE} --s3-endpoint {}", s3.endpoint); 2])
}

#[test]
fn word_count_and_sort_run_from_and_to_s3() {
    let Some(s3) = S3Server::start() else { return };
    let (cluster, alice) = cluster_for(&s3);
    let (large, small) = (text::generate(400_000), "odd names count too\n");
    s3.put("in/large.txt", &large);
    s3.put("in/deep/é 100% [a,b]+#?.txt", small);
    s3.put("in/_left_out", "hidden\n");
    s3.put("input-beside", "not in the folder\n");
    let all = large + small;
    let counts = text::count_words(&all);
    let mut counted = Vec::from_iter(counts.iter().map(|(word, count)| format!("{word}\t{count}")));
    counted.sort();
    let mut sorted = Vec::from_iter(all.lines());
    sorted.sort();

    let local = format!("--master local[2] --env AWS_ENDPOINT_URL={}", s3.endpoint);
    for (number, mode) in [DEPLOY_MODES[0], DEPLOY_MODES[1], &local].into_iter().enumerate() {
        let written = |example: &str| {
            let out = format!("out/{example}{number}");
            let paths = ["s3://data/in".into(), format!("s3a://data/{out}")];
            alice.command("example").words(mode).words(CREDENTIALS).arg(example).args(paths).run().success();
            s3.download(&out, &cluster.dir().join(&out));
            text::output_lines(&cluster.dir().join(&out))
        };
        let mut words = written("wordcount");
        words.sort();
        assert!(words == counted, "the counts differ with {mode}");
        assert!(written("sort") == sorted, "the order differs with {mode}");
    }
    assert_eq!(s3.names(".uploads"), [""; 0]);
}

#[test]
fn output_on_s3_appears_whole_or_not_at_all() {
    let Some(s3) = S3Server::start() else { return };
    let (cluster, alice) = cluster_for(&s3);
    let save = |arguments: &str| alice.job(CREDENTIALS, &format!("save s3://data/out {arguments}")).run();
    let lines = |copy: &str| {
        s3.download("out", &cluster.dir().join(copy));
        text::output_lines(&cluster.dir().join(copy))
    };
    save("1000 4 fail").exits_with(1).says(&["the last item"]);
    assert_eq!((s3.names("out"), s3.names(".uploads")), (vec![], vec![]));

    // The first part is empty, and the second takes three pieces.
    let count = 1_600_000;
    save(&format!("{count} 1 after-an-empty-part")).success();
    assert!(lines("first").into_iter().eq((0..count).map(|number| number.to_string())));
    assert_eq!(s3.parts("out"), ["_SUCCESS", "part-00000", "part-00001"]);

    save("10 1 fail").exits_with(1).says(&["s3://data/out already exists"]);
    assert_eq!(lines("second").len(), count);
}

#[test]
fn an_overwrite_on_s3_replaces_all_or_nothing() {
    let Some(s3) = S3Server::start() else { return };
    let (cluster, alice) = cluster_for(&s3);
    let overwrite = |input: &str, bad: &str| {
        alice.job(CREDENTIALS, &format!("overwrite s3://data/{input} s3://data/out {bad}")).run()
    };
    let lines = |copy: &str| {
        s3.download("out", &cluster.dir().join(copy));
        text::output_lines(&cluster.dir().join(copy))
    };
    s3.put("new.txt", "x\ny\n");
    alice.job(CREDENTIALS, "save s3://data/out 9 9 well").run().success();
    let old = lines("old");

    overwrite("new.txt", "y").exits_with(1).says(&["this line is bad"]);
    overwrite("out/part-00001*", "none").exits_with(1).says(&["out/part-00001"]);
    assert_eq!(lines("kept"), old);

    overwrite("new.txt", "none").success();
    assert_eq!(lines("replaced"), ["x", "y"]);
}

#[test]
fn sessions_runs_from_and_to_s3() {
    let Some(s3) = S3Server::start() else { return };
    let (cluster, alice) = cluster_for(&s3);
    let mut log = GzEncoder::new(Vec::new(), Compression::fast());
    for (time, user) in [("09:00", "ada"), ("09:20", "ada"), ("09:25", "bo"), ("11:00", "ada")] {
        writeln!(log, r#"{{"time": "2031-05-17T{time}:00Z", "user": "{user}", "path": "/{time}"}}"#).unwrap();
    }
    let (log, users) = (log.finish().unwrap(), "user,country\nada,Peru\n");
    s3.put("logs/day.gz", &log);
    s3.put("users.csv", users);
    let sessions = |options: &str, root: &str| {
        let paths = ["logs", "users.csv", "out"].map(|name| format!("{root}/{name}"));
        let command = alice.command("example").words("--deploy-mode cluster").words(options);
        command.arg("sessions").args(paths).run().success().prints("3 sessions\n");
    };
    sessions(CREDENTIALS, "s3://data");

    // DuckDB checks what this example writes to a folder, so S3 must hold the same bytes.
    let dir = cluster.dir().join("sessions");
    fs::create_dir_all(dir.join("logs")).unwrap();
    fs::write(dir.join("logs/day.gz"), log).unwrap();
    fs::write(dir.join("users.csv"), users).unwrap();
    sessions(&format!("--dir-rw {}", dir.display()), dir.to_str().unwrap());
    let (names, copy) = (s3.parts("out"), dir.join("copy"));
    s3.download("out", &copy);
    assert_eq!(names.len(), fs::read_dir(dir.join("out")).unwrap().count());
    for name in names {
        assert!(
            fs::read(copy.join(&name)).unwrap() == fs::read(dir.join("out").join(&name)).unwrap(),
            "{name}"
        );
    }
}

#[test]
fn each_mistake_with_s3_is_named() {
    let Some(mut s3) = S3Server::start() else { return };
    let (_cluster, alice) = cluster_for(&s3);
    s3.put("in.txt", "a\n");
    let read = |options: &str, path: &str| alice.job(options, &format!("count-lines {path}")).run();
    read(CREDENTIALS, "s3://data/in.txt").success().prints("1\n");

    let with = |variable: &str| format!("{CREDENTIALS} --env {variable}");
    let cases = [
        (with("AWS_SECRET_ACCESS_KEY=wrong"), "s3://data/in.txt", "check AWS_SECRET_ACCESS_KEY"),
        (with("AWS_ACCESS_KEY_ID=nobody"), "s3://data/in.txt", "check AWS_ACCESS_KEY_ID"),
        (with("AWS_REGION=é"), "s3://data/in.txt", "AWS_REGION holds"),
        (String::new(), "s3://data/in.txt", "without credentials; give --env AWS_ACCESS_KEY_ID"),
        (CREDENTIALS.into(), "s3://nowhere/in.txt", "the bucket s3://nowhere does not exist"),
        (CREDENTIALS.into(), "s3://data/missing", "s3://data/missing does not exist"),
        (CREDENTIALS.into(), "s3://data/../other", "is not a key"),
        (
            with(&format!("AWS_ENDPOINT_URL={}/x", s3.endpoint)),
            "s3://data/in.txt",
            "start it with --s3-endpoint",
        ),
    ];
    for (options, path, expected) in cases {
        read(&options, path).exits_with(1).says(&[expected]);
    }
    s3.stop();
    read(CREDENTIALS, "s3://data/in.txt").exits_with(1).says(&[&s3.endpoint, "cannot be reached"]);
}

#[test]
fn a_job_never_borrows_the_credentials_of_its_host() {
    let Some(s3) = S3Server::start() else { return };
    let (cluster, _) = cluster_with(&[]);
    s3.put("in.txt", "a\n");
    // A local master's node is this very process.
    let read = |options: &str| {
        let options = format!("--env AWS_ENDPOINT_URL={} {options}", s3.endpoint);
        let job = cluster.outsider().job(&options, "count-lines s3://data/in.txt");
        job.env("AWS_ACCESS_KEY_ID", "tenant").env("AWS_SECRET_ACCESS_KEY", "secret").run()
    };
    read("").exits_with(1).says(&["without credentials"]);
    read("--env AWS_ACCESS_KEY_ID --env AWS_SECRET_ACCESS_KEY").success().prints("1\n");
}
