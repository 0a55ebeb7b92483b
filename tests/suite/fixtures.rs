//! What earlier releases wrote still works, and what a later one writes is refused. See `tests/fixtures`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use nmhost_cluster::{Client, Cluster, Output};
use serde_json::{Map, Value};

use crate::support::etcd::Etcd;
use crate::support::s3::{CREDENTIALS, S3Server};
use crate::support::sql::Session;
use crate::support::{EVERY_MODE, NODE, ROOT, Submit, cluster_of, files_under, nmhost, put, text};

const RELEASES: [&str; 2] = ["v1", "v2"];
const COUNTS: &str = "be 2\nnot 1\nor 1\nto 2\n";
/// Where the fixtures' ResourceManager was.
const ADDRESS: &str = "127.0.0.1:18032";

fn fixture(release: &str, name: &str) -> PathBuf {
    Path::new(ROOT).join("tests/fixtures").join(release).join(name)
}

/// That fixture of each release that has it.
fn every(name: &str) -> Vec<PathBuf> {
    let found =
        Vec::from_iter(RELEASES.iter().map(|release| fixture(release, name)).filter(|it| it.exists()));
    assert!(!found.is_empty(), "no release has {name}");
    found
}

fn unpack(source: &Path, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    if source.is_dir() {
        for name in fs::read_dir(source).unwrap().map(|entry| entry.unwrap().file_name()) {
            unpack(&source.join(&name), &to.join(name));
        }
    } else if source.extension().is_some_and(|it| it == "xz") {
        let (packed, plain) = (File::open(source).unwrap(), File::create(to.with_extension("")).unwrap());
        assert!(
            Command::new("xz")
                .arg("-d")
                .stdin(packed)
                .stdout(plain)
                .status()
                .expect("xz is installed")
                .success()
        );
    } else {
        fs::copy(source, to).unwrap();
    }
}

fn read_json(path: &Path) -> Map<String, Value> {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Gives what the file held before.
#[track_caller]
fn replace_in(path: &Path, old: &[u8], new: &[u8]) -> Vec<u8> {
    let before = fs::read(path).unwrap();
    let at = before.windows(old.len()).position(|it| it == old).expect("it is there");
    fs::write(path, [&before[..at], new, &before[at + old.len()..]].concat()).unwrap();
    before
}

/// Later releases may add fields.
#[track_caller]
fn assert_has_all_of(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => then.iter().for_each(|(key, then)| {
            let now = now.get(key).unwrap_or_else(|| panic!("{place} has no {key}"));
            assert_has_all_of(now, then, &format!("{place}.{key}"));
        }),
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_has_all_of(now, then, place));
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

fn with_queues(release: &str) -> Cluster {
    let cluster = nmhost().empty_cluster();
    unpack(&fixture(release, "queues.toml"), &cluster.queue_file());
    cluster
}

fn with_state_folder(release: &str) -> (Cluster, PathBuf) {
    let cluster = with_queues(release);
    let state = cluster.root().join("rm-0");
    unpack(&fixture(release, "alone/state"), &state);
    (cluster, state)
}

/// Leaves the stored ports to the test that expects them.
fn use_any_ports(state: &Path) {
    fs::write(state.join("ports.toml"), "version = 1\nquic = 0\nweb = 0\n").unwrap();
}

/// The old file, with today's address.
fn old_client(cluster: &Cluster, file: &Path, name: &str) -> Client {
    let copy = cluster.root().join(name);
    unpack(file, &copy);
    replace_in(&copy, ADDRESS.as_bytes(), cluster.resource_managers()[0].id().as_bytes());
    cluster.client(copy)
}

fn id_of(client: &Client, name: &str) -> String {
    let report = client.applications().into_iter().find(|report| report["name"] == name);
    report.unwrap()["id"].as_str().unwrap().into()
}

pub fn get(cluster: &Cluster, who: &Client, route: &str) -> Value {
    let key = |client: &Client, key: &str| {
        let file: toml::Table = fs::read_to_string(client.cluster_file().unwrap()).unwrap().parse().unwrap();
        file[key].as_str().unwrap().to_owned()
    };
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--oauth2-bearer", &key(who, "token")]);
    let answer = curl.arg(key(&cluster.admin(), "web") + route).output().expect("curl is installed");
    serde_json::from_slice(&answer.stdout).unwrap()
}

fn goes_on_from(cluster: &mut Cluster, folder: &Path) {
    let [ann, eve] = ["ann.toml", "eve.toml"].map(|name| old_client(cluster, &folder.join(name), name));
    for (question, then) in read_json(&folder.join("answers.json")) {
        let now = match question.starts_with('/') {
            true => get(cluster, &ann, &question),
            false => cluster.admin().command(&question).run().json(),
        };
        assert_has_all_of(&now, &then, &question);
    }
    assert_eq!(ann.applications().len(), 4);
    eve.command("app list").run().exits_with(125).says(&["has been revoked"]);
    let wait = |name: &str| ann.command("app wait").arg(id_of(&ann, name)).run();
    wait("counted").success().prints(COUNTS).says(&["counted\n"]);
    wait("failed").exits_with(1).prints("").says(&["this task is bad"]);
    wait("killed").exits_with(137).says(&["killed by the administrator"]);
    assert!(ann.command("logs").arg(id_of(&ann, "counted")).run().success().stdout.contains(COUNTS));
    ann.command("node list").run().success();
    cluster.admin().command("node resume 127.0.0.1:18041").run().success();

    old_client(cluster, &folder.join("node.toml"), "join.toml");
    for _ in 0..2 {
        cluster.add_node(NODE);
    }
    wait("queued").success().prints(COUNTS);

    // The command that has this key is not run again.
    unpack(&folder.with_file_name("job.wasm.xz"), &cluster.dir().join("job.wasm.xz"));
    put(cluster, "words.txt", "to be or\nnot to be\n");
    let again =
        ann.command("submit --deploy-mode cluster --key monday --files words.txt job.wasm count words.txt");
    again.run().success().prints(COUNTS);
    assert_eq!(ann.applications().len(), 4);
}

#[test]
fn a_resource_manager_goes_on_from_an_earlier_releases_state_folder() {
    for release in RELEASES {
        let (mut cluster, state) = with_state_folder(release);
        let admin = fs::read(state.join("admin.toml")).unwrap();
        let daemon = cluster.add_resource_manager("");
        assert!(daemon.id() == ADDRESS || daemon.log().contains("port 18032 is taken"), "{}", daemon.log());
        old_client(&cluster, &put(&cluster, "admin.toml", admin), "old.toml")
            .command("user list")
            .run()
            .success();
        goes_on_from(&mut cluster, &fixture(release, "alone"));
    }
}

#[test]
fn a_resource_manager_goes_on_from_an_earlier_releases_keys_in_etcd() {
    for release in RELEASES {
        let Some(etcd) = Etcd::start() else { return };
        let (mut cluster, folder) = (with_queues(release), fixture(release, "etcd"));
        for entry in read_json(&folder.join("keys.json")).values() {
            assert!(etcd.call("kv/put", &entry.to_string()));
        }
        unpack(&folder.join("store"), &cluster.root().join("store"));
        cluster.add_resource_manager(&format!("--etcd {} --store ../store", etcd.url));
        goes_on_from(&mut cluster, &folder);
    }
}

#[test]
fn a_module_of_an_earlier_sdk_runs_in_every_mode() {
    let (cluster, alice) = cluster_of(2);
    put(&cluster, "words.txt", "to be or\nnot to be\n");
    for release in RELEASES {
        unpack(&fixture(release, "job.wasm.xz"), &cluster.dir().join("job.wasm.xz"));
        for (number, mode) in EVERY_MODE.into_iter().enumerate() {
            let (job, out) = (cluster.dir().join("job.wasm"), format!("{release}-{number}"));
            let count = alice.submit(&format!("{mode} --dir-rw ."), job).words("count words.txt");
            count.arg(&out).run().success().prints(COUNTS);
            assert_eq!(text::output_lines(&cluster.dir().join(out)), Vec::from_iter(COUNTS.lines()));
        }
    }
}

#[test]
fn an_earlier_releases_object_files_are_read_and_a_later_ones_refused() {
    const ITEMS: &str = "(-1, Some(-0.5), Err(\"é\"), {'k': [true]})\n\
        (0, None, Ok(5ns), {'k': [false]})\n\
        (1099511627776, Some(549755813888.0), Ok(1099511627776.000000005s), {'k': [false]})\n";
    for release in RELEASES {
        let folder = nmhost().empty_cluster();
        unpack(&fixture(release, "objects"), &folder.dir().join("objects"));
        let read = || folder.outsider().job("--dir .", "print-objects objects").run();
        read().success().prints(ITEMS);
        replace_in(&folder.dir().join("objects/part-00000.objects"), b"objects\x01", b"objects\x63");
        read().exits_with(1).says(&["version 99", "newer SDK"]);
    }
}

#[test]
fn an_earlier_releases_copy_of_the_sdk_is_updated_and_a_later_ones_refused() {
    for release in RELEASES {
        let folder = nmhost().empty_cluster();
        let (record, gone) = (folder.dir().join("nmhost/copy.toml"), folder.dir().join("nmhost/gone.toml"));
        unpack(&fixture(release, "copy/copy.toml"), &record);
        // Under a name that no release has, so that only its recorded hash shows that nobody edited it.
        unpack(&fixture(release, "copy/sdk-manifest.toml"), &gone);
        replace_in(&record, b"\"sdk/Cargo.toml\"", b"\"gone.toml\"");
        let update = || folder.outsider().command("new --update").run();
        let old = replace_in(&record, b"version = ", b"version = 9");
        update().exits_with(2).says(&["upgrade nmhost"]);
        fs::write(&record, old).unwrap();
        update().success().says(&["files changed"]);
        assert!(!gone.exists() && folder.dir().join("nmhost/sdk/src/lib.rs").exists());
    }
}

/// Puts a fixture in `out`, and a copy of a later version in `later`. Gives what saves to either.
fn upload(s3: &S3Server, fixture: &Path, folder: &Cluster) -> impl Fn(&str) -> Output {
    for file in files_under(fixture) {
        let (name, content) =
            (file.strip_prefix(fixture).unwrap().display(), fs::read_to_string(&file).unwrap());
        s3.put(&format!("later/{name}"), content.replace("\"version\":", "\"version\":9"));
        s3.put(&format!("out/{name}"), content);
    }
    let options = format!("{CREDENTIALS} --env AWS_ENDPOINT_URL={}", s3.endpoint);
    move |to| folder.outsider().job(&options, &format!("save s3://data/{to} 1 1 well")).run()
}

#[test]
fn an_earlier_releases_dead_publisher_is_undone_and_a_later_ones_left_alone() {
    for publishing in every("publishing") {
        let Some(s3) = S3Server::start() else { return };
        let folder = nmhost().empty_cluster();
        let save = upload(&s3, &publishing, &folder);
        let names = s3.names("later");
        save("later").exits_with(1).says(&["_publishing-", "nmhost"]);
        assert_eq!(s3.names("later"), names);

        save("out").exits_with(1).says(&["already exists"]);
        assert_eq!(s3.names("out"), ["_SUCCESS", "part-00000", "part-00001", "part-00002"]);
        s3.download("out", &folder.dir().join("out"));
        assert_eq!(text::output_lines(&folder.dir().join("out")), ["old 0", "old 1", "old 2"]);
    }
}

#[test]
fn an_earlier_releases_unfinished_commit_is_undone_and_a_later_ones_left_alone() {
    for committing in every("committing") {
        let Some(s3) = S3Server::start() else { return };
        let folder = nmhost().empty_cluster();
        let save = upload(&s3, &committing, &folder);
        let names = || ["later", "later/.nmhost-commits"].map(|folder| s3.names(folder));
        let before = names();
        save("later").exits_with(1).says(&["written by a later nmhost"]);
        assert_eq!(names(), before);

        save("out").exits_with(1).says(&["already exists"]);
        assert_eq!(s3.parts("out"), ["_SUCCESS", "part-00000", "part-00001", "part-00002"]);
        s3.download("out", &folder.dir().join("out"));
        assert_eq!(text::output_lines(&folder.dir().join("out")), ["old 0", "old 1", "old 2"]);
    }
}

#[test]
fn an_earlier_releases_warehouse_is_read_and_written() {
    const TOTALS: &str = "SELECT day, coalesce(total, 0) AS total FROM shop.totals ORDER BY day";
    for warehouse in every("warehouse") {
        let folder = nmhost().empty_cluster();
        unpack(&warehouse, &folder.dir().join("spark-warehouse"));
        let mut session = Session::start(&folder.outsider(), "");
        session.answers(
            "SELECT * FROM shop.sales JOIN towns USING (id)",
            "id,price,day,town|1,2.50,2031-05-17,Ulm",
        );
        session.answers(TOTALS, "day,total|2031-05-17,6.75|2031-05-18,0.00");
        session.run("INSERT INTO shop.sales VALUES (4, 1, DATE '2031-05-18')");
        session.answers(TOTALS, "day,total|2031-05-17,6.75|2031-05-18,1.00");
    }
}

#[test]
fn an_earlier_releases_job_log_is_resumed_and_a_later_ones_refused() {
    for sweep in every("sweep") {
        let folder = nmhost().empty_cluster();
        unpack(&sweep, folder.dir());
        put(&folder, "missing.txt", "found\n");
        let options = "--each list.txt --transfer --joblog log.jsonl --resume-failed";
        let resume = || folder.outsider().shell(options, "cat").run();
        resume().success().prints("found\n");
        replace_in(&folder.dir().join("log.jsonl"), b"\"version\":", b"\"version\":9");
        resume().exits_with(2).says(&["line 1 of --joblog", "upgrade nmhost"]);
    }
}

#[test]
fn an_earlier_releases_copy_of_revocations_outlasts_a_restore() {
    // The first release kept none.
    for release in &RELEASES[1..] {
        let (mut cluster, state) = with_state_folder(release);
        use_any_ports(&state);
        let identities = fs::read_to_string(state.join("identities.toml")).unwrap();
        let earlier = identities.lines().filter(|line| !line.starts_with("revoked_at"));
        let earlier = Vec::from_iter(earlier).join("\n").replace("generation = 1", "generation = 0");
        fs::write(state.join("identities.toml"), earlier).unwrap();
        let copies = cluster.root().join("home/.local/state/nmhost-revocations");
        unpack(&fixture(release, "alone/revocations"), &copies);
        cluster.add_resource_manager("");
        let eve = old_client(&cluster, &fixture(release, "alone/eve.toml"), "eve.toml");
        eve.command("app list").run().exits_with(125).says(&["has been revoked"]);
    }
}

#[test]
fn a_later_releases_files_are_refused_and_left_as_they_are() {
    let (mut cluster, state) = with_state_folder("v1");
    let files = ["authority.toml", "identities.toml", "ports.toml"].map(|name| state.join(name));
    use_any_ports(&state);
    for (file, code) in files.into_iter().map(|file| (file, 125)).chain([(cluster.queue_file(), 2)]) {
        let old = replace_in(&file, b"version = 1", b"version = 2");
        let new = fs::read(&file).unwrap();
        let rm = cluster.outsider().command("rm --queues ../queues.toml --state-dir").arg(&state);
        rm.run().exits_with(code).says(&[file.file_name().unwrap().to_str().unwrap(), "this nmhost reads"]);
        assert_eq!(fs::read(&file).unwrap(), new);
        fs::write(&file, old).unwrap();
    }

    cluster.add_resource_manager("");
    let ann = old_client(&cluster, &fixture("v1", "alone/ann.toml"), "ann.toml");
    let id = id_of(&ann, "counted");
    let [mark, log] = ["mark", "log"].map(|kind| state.join(format!("logs/{id}.{kind}")));
    // The later mark has other fields too.
    let changes: [(_, &[u8], &[u8]); 2] =
        [(mark, b"version\x01\xa5files", b"version\x02\xa5other"), (log, b"log 1", b"log 2")];
    for (file, old, new) in changes {
        let old = replace_in(&file, old, new);
        ann.command("logs").arg(&id).run().exits_with(125).says(&["version 2", "upgrade nmhost"]);
        fs::write(&file, old).unwrap();
    }
    ann.command("app wait").arg(&id).run().success().prints(COUNTS);
    replace_in(ann.cluster_file().unwrap(), b"version = 1", b"version = 2");
    ann.command("app list").run().says(&["version 2", "upgrade nmhost"]).prints("");
}

#[test]
fn a_module_of_an_earlier_sdk_is_refused_a_table_with_a_log() {
    let (cluster, alice) = cluster_of(1);
    put(&cluster, "table/_delta_log/00000000000000000000.json", "{}\n");
    put(&cluster, "table/year=2024/part-0.txt", "deleted\n");
    for release in RELEASES {
        unpack(&fixture(release, "job.wasm.xz"), &cluster.dir().join("job.wasm.xz"));
        for path in ["table", "table/year=2024", "t*/*/*.txt"] {
            let count =
                alice.submit("--dir-rw .", cluster.dir().join("job.wasm")).args(["count", path, "out"]);
            count.run().exits_with(1).says(&["Delta Lake"]);
        }
    }
}
