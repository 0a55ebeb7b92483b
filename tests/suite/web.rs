//! The ResourceManager over HTTP, reached with a cluster file's `web` and `token`. `tests/interop/web` has the tests
//! that use other people's clients.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use nmhost_cluster::{Client, Signal, eventually};
use serde_json::{Value, json};

use crate::support::etcd::Etcd;
use crate::support::s3::{CREDENTIALS, S3Server};
use crate::support::{NODE, Submit, cluster_of, cluster_with, guests, holds, nmhost, put};

/// Someone who talks HTTP.
struct Caller {
    address: String,
    secret: String,
}

impl Caller {
    fn of(client: &Client) -> Self {
        let file: toml::Table = fs::read_to_string(client.cluster_file().unwrap()).unwrap().parse().unwrap();
        let key = |key: &str| file[key].as_str().unwrap();
        Self { address: key("web").strip_prefix("http://").unwrap().into(), secret: key("token").into() }
    }

    fn with(&self, secret: &str) -> Self {
        Self { address: self.address.clone(), secret: secret.into() }
    }

    /// `request` is like `GET /ui/nodes`, where `~` stands for YARN's prefix. Gives the status and the body.
    fn send(&self, request: &str, body: &Value) -> (u16, String) {
        let (mut stream, body) = (TcpStream::connect(&self.address).unwrap(), body.to_string());
        let head = format!("Authorization: Bearer {}\r\nContent-Length: {}", self.secret, body.len());
        let whole = format!("{} HTTP/1.0\r\n{head}\r\n\r\n{body}", request.replace('~', "/ws/v1/cluster"));
        stream.write_all(whole.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    /// The body suits every route that changes an application.
    fn status(&self, request: &str) -> u16 {
        self.send(request, &json!({ "state": "KILLED", "queue": "default", "priority": 1 })).0
    }

    #[track_caller]
    fn json(&self, request: &str) -> Value {
        let (status, body) = self.send(request, &Value::Null);
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    fn submit(&self, command: &str, resources: &[(&str, &str)]) -> (u16, String) {
        let entry = |(key, url): &(&str, &str)| json!({ "key": key, "value": { "resource": url } });
        let resources = json!({ "entry": Vec::from_iter(resources.iter().map(entry)) });
        let launch = json!({ "commands": { "command": command }, "local-resources": resources });
        self.send("POST ~/apps", &json!({ "am-container-spec": launch }))
    }
}

const OF_THE_CLUSTER: &str = "~/info ~/metrics ~/scheduler ~/nodes ~/apps ~/appstatistics /api/v1/applications \
    /ui/applications/ID \
    /metrics /ui/cluster /ui/nodes /ui/queues /ui/applications";
const FOR_VIEWERS: &str = "~/apps/ID/appattempts /api/v1/applications/ID/jobs /api/v1/applications/ID/environment \
    /ui/applications/ID/tasks /ui/applications/ID/queries/0 /ui/applications/ID/log /ui/applications/ID/profile";

fn reads(routes: &str, id: &str) -> Vec<String> {
    routes.split(' ').map(|route| format!("GET {}", route.replace("ID", id))).collect()
}

fn start_sleeper(owner: &Client, options: &str) -> String {
    owner.shell(&format!("--detach {options}"), "sleep").run().success().stdout.trim().into()
}

#[test]
fn a_request_without_a_token_of_this_cluster_is_refused() {
    let [(cluster, alice), (_other, stranger)] = [1, 0].map(cluster_of);
    let (id, own) = (start_sleeper(&alice, ""), Caller::of(&alice));
    cluster.admin().command("node add --out node.toml").run().success();
    let node = Caller::of(&cluster.client(cluster.dir().join("node.toml")));
    let mut requests = [reads(OF_THE_CLUSTER, &id), reads(FOR_VIEWERS, &id)].concat();
    requests.iter().for_each(|request| assert_eq!(own.status(request), 200, "{request}"));
    requests.extend(["state", "queue", "priority", "timeout"].map(|what| format!("PUT ~/apps/{id}/{what}")));
    requests.extend(["POST ~/apps", "POST ~/apps/new-application", "POST /ui/session"].map(String::from));
    for secret in ["", &Caller::of(&stranger).secret, &format!("{}0", own.secret), &node.secret] {
        requests.iter().for_each(|request| assert_eq!(own.with(secret).status(request), 401, "{request}"));
    }
    for route in ["/health/live", "/health/ready", "/cluster"] {
        assert_eq!(own.with("").status(&format!("GET {route}")), 200);
    }
}

#[test]
fn http_has_the_access_rules_of_the_commands() {
    let (cluster, alice) = cluster_of(1);
    let [bob, viewer, modifier] = ["bob", "vera", "max"].map(|name| Caller::of(&cluster.add_user(name)));
    let id =
        start_sleeper(&alice, "--tags private --conf spark.ui.view.acls=vera --conf spark.modify.acls=max");
    for request in reads(FOR_VIEWERS, &id) {
        assert_eq!([&bob, &modifier, &viewer].map(|it| it.status(&request)), [403, 403, 200], "{request}");
    }
    let page = |caller: &Caller| caller.json(&format!("GET /ui/applications/{id}")).to_string();
    for secret in ["private", "sleep", "vera"] {
        assert_eq!(
            [&bob, &modifier, &viewer].map(|it| page(it).contains(secret)),
            [false, false, true],
            "{secret}"
        );
    }
    for what in ["queue", "priority", "state"] {
        let request = format!("PUT ~/apps/{id}/{what}");
        assert_eq!([&bob, &viewer, &modifier].map(|it| it.status(&request)), [403, 403, 200], "{request}");
    }
    let seen_by = |caller: &Caller| {
        let report = caller.json(&format!("GET ~/apps/{id}"))["app"].take();
        ["state", "applicationTags", "diagnostics"].map(|field| report[field].as_str().unwrap().to_owned())
    };
    assert_eq!(seen_by(&bob), ["KILLED", "", ""]);
    assert_eq!(seen_by(&viewer), ["KILLED", "private", "it was killed by user max"]);
    let audit = fs::read_to_string(cluster.state_dir().join("audit.log")).unwrap();
    assert!(audit.lines().any(|line| line.contains("bob") && line.contains("kill")), "{audit}");
}

#[test]
fn a_link_gives_a_session_that_only_views_and_kills_and_ends_with_a_revocation() {
    let (cluster, alice) = cluster_of(1);
    let (id, own) = (start_sleeper(&alice, ""), Caller::of(&alice));
    let printed = alice.command("ui").arg(&id).run().success().stdout;
    let (page, pass) = printed.trim().split_once('#').unwrap();
    assert_eq!(page, format!("http://{}/cluster/app/{id}", own.address));
    let link = own.with(pass);
    assert_eq!(link.status("GET ~/apps"), 403);
    assert_eq!(own.with(&pass.replace("user/alice", "admin/admin")).status("POST /ui/session"), 401);

    let session = own.with(link.json("POST /ui/session")["pass"].as_str().unwrap());
    for request in ["POST /ui/session", "POST ~/apps/new-application", "POST ~/apps", "PUT ~/apps/ID/queue"] {
        assert_eq!(session.status(&request.replace("ID", &id)), 403, "{request}");
    }
    assert!(matches!(session.status(&format!("PUT ~/apps/{id}/state")), 200 | 202));
    assert_eq!(session.status("GET ~/apps"), 200);
    cluster.admin().command("user revoke alice").run().success();
    assert_eq!(
        [own.status("GET ~/apps"), session.status("GET ~/apps"), link.status("POST /ui/session")],
        [401; 3]
    );
}

#[test]
fn a_submission_gets_only_the_files_that_a_job_could_be_granted() {
    let mut cluster = nmhost().cluster_with_queues("");
    let module =
        put(&cluster, "open/program.wasm", fs::read(guests::program()).unwrap()).display().to_string();
    let at = |path: &str| format!("{}/{path}", cluster.dir().display());
    let [outside, closed, link, missing] =
        ["outside/file", "closed/file", "open/link", "open/missing"].map(at);
    fs::write(cluster.queue_file(), format!("[exports.{:?}]\nread = [\"bob\"]\n", at("closed"))).unwrap();
    cluster.admin().command("queue refresh").run().success();
    ["outside/file", "closed/file"].iter().for_each(|path| drop(put(&cluster, path, "private")));
    std::os::unix::fs::symlink("../outside/file", &link).unwrap();
    cluster.add_node("--cores 2 --memory 4g --export open closed");

    let [alice, bob] = ["alice", "bob"].map(|name| Caller::of(&cluster.add_user(name)));
    let command = format!("shell {module} cat file");
    for (place, said) in [
        (&outside, "does not export"),
        (&closed, "not on the read list"),
        (&link, "outside"),
        (&missing, "No such file"),
    ] {
        let (status, body) = alice.submit(&command, &[("file", place)]);
        assert!(status == 400 && body.contains(said), "{status} {body}");
    }
    assert_eq!(alice.json("GET ~/apps"), json!({ "apps": {} }));
    assert_eq!(bob.submit(&command, &[("file", &closed)]), (202, String::new()));
}

#[test]
fn a_submission_takes_its_files_from_s3_with_the_tenants_credentials() {
    let Some(s3) = S3Server::start() else { return };
    let (_cluster, alice) = cluster_with(&[&format!("{NODE} --s3-endpoint {}", s3.endpoint)]);
    s3.put("program.wasm", fs::read(guests::program()).unwrap());
    s3.put("notes", "from S3\n");
    let submit = |credentials| {
        let command = format!("shell {credentials} s3://data/program.wasm cat notes.txt");
        Caller::of(&alice).submit(&command, &[("notes.txt", "s3a://data/notes")]).0
    };
    assert_eq!([submit(""), submit(CREDENTIALS)], [400, 202]);
    alice.command("app wait").arg(alice.latest()).run().success();
    assert!(alice.command("logs").arg(alice.latest()).run().stdout.contains("from S3"));
}

#[test]
fn a_standby_is_ready_only_once_it_leads_and_then_shows_what_ran_before() {
    let Some(etcd) = Etcd::start() else { return };
    let mut cluster = crate::standby::pair(&etcd, "", "--store shared");
    cluster.add_node(NODE);
    let (admin, standby) = (cluster.admin(), Caller::of(&cluster.admin_of(1)));
    admin.command("example --deploy-mode cluster tasks 5").run().success();
    let (id, state) = (admin.latest(), || standby.json("GET ~/info")["clusterInfo"]["haState"].take());
    let statuses = || {
        ["/health/live", "/health/ready", "/cluster", "~/apps"].map(|it| standby.status(&format!("GET {it}")))
    };
    assert_eq!((statuses(), state()), ([200, 503, 503, 503], json!("STANDBY")));

    cluster.resource_manager().stop();
    eventually(|| holds(statuses() == [200; 4], statuses()));
    assert_eq!(state(), "ACTIVE");
    assert_eq!(standby.json(&format!("GET /api/v1/applications/{id}/jobs/0"))["numCompletedTasks"], 5);
}

#[test]
fn a_move_outlives_the_resource_manager() {
    let mut cluster = nmhost().cluster_with_queues("[root.default]\n[root.other]\n");
    cluster.add_node(NODE);
    let waits = "example --detach --hosts nowhere --conf spark.placement.strict=true pi";
    cluster.admin().command(waits).run().success();
    let (id, admin) = (cluster.admin().latest(), Caller::of(&cluster.admin()));
    assert_eq!(admin.send(&format!("PUT ~/apps/{id}/queue"), &json!({ "queue": "other" })).0, 200);
    cluster.restart_resource_manager();
    assert_eq!(admin.json(&format!("GET ~/apps/{id}/queue")), json!({ "queue": "root.other" }));
}

#[test]
fn a_node_is_ready_while_it_has_a_resource_manager_and_a_disk() {
    let (mut cluster, _) = cluster_of(0);
    let [well, full] = ["", "--min-free-disk 1000000g"].map(|options| {
        let node = cluster.add_node(&format!("{NODE} --web 127.0.0.1:0 {options}"));
        let address = |log: &str| Some(log.split_once("http://")?.1.split_once("/health")?.0.to_owned());
        Caller {
            address: eventually(|| address(&node.log()).ok_or("no address".into())),
            secret: String::new(),
        }
    });
    let statuses =
        |node: &Caller| ["/health/live", "/health/ready"].map(|it| node.status(&format!("GET {it}")));
    assert_eq!([statuses(&well), statuses(&full)], [[200, 200], [200, 503]]);
    assert!(full.send("GET /health/ready", &Value::Null).1.contains("--min-free-disk"));
    cluster.resource_manager().stop();
    eventually(|| holds(statuses(&well) == [200, 503], statuses(&well)));
    cluster.restart_resource_manager();
    eventually(|| holds(statuses(&well) == [200, 200], statuses(&well)));
}

#[test]
fn a_body_that_never_comes_does_not_keep_its_connection() {
    let (_cluster, alice) = cluster_of(0);
    let Caller { address, secret } = Caller::of(&alice);
    let mut stream = TcpStream::connect(address).unwrap();
    write!(
        stream,
        "POST /ws/v1/cluster/apps HTTP/1.1\r\nAuthorization: Bearer {secret}\r\nContent-Length: 9\r\n\r\n"
    )
    .unwrap();
    let answer = std::io::read_to_string(stream).unwrap();
    assert!(answer.starts_with("HTTP/1.1 408"), "{answer}");
}

#[test]
fn a_daemon_can_write_all_of_its_stderr_as_json() {
    let (cluster, _) = cluster_of(0);
    let daemon =
        |options| cluster.outsider().command("--sandbox --log-format json --state-dir own").words(options);
    let mut first = daemon("").spawn();
    assert!(first.next_line().starts_with("ready"));
    let lines =
        |text: &str| Vec::from_iter(text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let says = |lines: &[Value], level: &str, text: &str| {
        lines.iter().any(|line| line["level"] == level && line["message"].as_str().unwrap().contains(text))
    };
    let second = lines(&daemon("--log-level error").run().exits_with(125).stderr);
    assert!(second.len() == 1 && says(&second, "ERROR", "another nmhost uses"), "{second:?}");
    first.signal(Signal::Terminate);
    assert!(says(&lines(&first.wait().success().stderr), "INFO", "the web UI is at"));
}

#[test]
fn signing_out_ends_that_session_alone_and_for_good() {
    let (mut cluster, alice) = cluster_of(0);
    let own = Caller::of(&alice);
    let [first, second] = [(); 2].map(|()| own.with(own.json("POST /ui/session")["pass"].as_str().unwrap()));
    first.json("DELETE /ui/session");
    for _ in 0..2 {
        assert_eq!([first.status("GET /ui/nodes"), second.status("GET /ui/nodes")], [401, 200]);
        cluster.restart_resource_manager();
    }
}

#[test]
fn the_clusters_metrics_mean_what_yarns_do_and_outlast_a_restart() {
    let (mut cluster, alice) = cluster_with(&["--cores 2 --memory 4g"; 2]);
    cluster.add_node("--cores 8 --memory 8g --min-free-disk 100000t");
    let (caller, admin) = (Caller::of(&alice), cluster.admin());
    alice.shell("", "echo").run().success();
    // It ran to its end, so YARN counts it as completed.
    alice.shell("", "exit 3 1").run().exits_with(3);
    let killed = start_sleeper(&alice, "");
    alice.command("app kill").arg(killed).run().success();
    let given_up = start_sleeper(&alice, "");
    alice
        .command("attempt fail")
        .arg(given_up.replace("application", "appattempt") + "_000001")
        .run()
        .success();
    alice.command("app wait").arg(given_up).run();
    cluster.restart_resource_manager();
    let running = start_sleeper(&alice, "--container-memory 1g --conf spark.yarn.am.memory=128m");
    eventually(|| holds(alice.status(&running)["report"]["running_containers"] == 2, "it has not started"));
    cluster.nodes()[..2]
        .iter()
        .for_each(|node| drop(admin.command("node drain").arg(node.id()).run().success()));
    alice.shell("--detach --conf spark.yarn.am.memory=64m", "echo").run().success();

    let metrics = caller.json("GET ~/metrics")["clusterMetrics"].take();
    let nodes = |state: &str| alice.nodes().iter().filter(|node| node["state"] == state).count();
    let expected = json!({
        "appsSubmitted": 6, "appsCompleted": 2, "appsKilled": 1, "appsFailed": 1, "appsRunning": 1, "appsPending": 1,
        "containersAllocated": 2, "containersPending": 1, "containersReserved": 0,
        "allocatedMB": 1152, "availableMB": 0, "totalMB": 1152, "pendingMB": 64, "reservedMB": 0,
        "allocatedVirtualCores": 1, "availableVirtualCores": 0, "totalVirtualCores": 1,
        "pendingVirtualCores": 0, "reservedVirtualCores": 0,
        "totalNodes": 3, "activeNodes": 0, "unhealthyNodes": 1, "lostNodes": 0, "rebootedNodes": 0, "shutdownNodes": 0,
        "decommissioningNodes": nodes("DECOMMISSIONING"), "decommissionedNodes": nodes("DECOMMISSIONED"),
    });
    assert_eq!(metrics, expected);
}
