//! What `nmhost-cluster` promises to users' tests.

use std::path::Path;
use std::process::Command;
use std::thread;

use crate::support::{Submit, nmhost, put, tools};

#[test]
fn a_dropped_cluster_leaves_no_process_and_no_file() {
    let mut cluster = nmhost().cluster().with_nodes(2);
    let mut sleeper = cluster.add_user("alice").shell("", "sleep").spawn();
    sleeper.next_line();
    cluster.node_mut(1).pause();
    let daemons = cluster.nodes().iter().chain(cluster.resource_managers());
    let mut traces = Vec::from_iter(daemons.map(|daemon| format!("/proc/{}", daemon.pid()).into()));
    traces.push(cluster.root().to_owned());
    assert!(traces.iter().all(|path| Path::exists(path)));
    drop((sleeper, cluster));
    assert_eq!(traces.iter().find(|path| path.exists()), None);
}

/// Each process gets a host name of its own that no resolver would even ask about, since its label is too long.
#[test]
fn several_run_at_once_on_a_host_whose_name_does_not_resolve() {
    let (folder, name) = (nmhost().empty_cluster(), "n".repeat(64));
    let script = put(&folder, "rename", format!("hostname {name} && exec \"$@\""));
    let launcher = format!("unshare --user --map-root-user --uts sh {}", script.display());
    let trial = Command::new("sh")
        .args(["-c", &format!("{launcher} sh -c 'hostname && ! getent hosts {name}'")])
        .output();
    let trial = trial.unwrap();
    if !trial.status.success() {
        let why = String::from_utf8_lossy(&trial.stderr);
        return tools::leave_out(&format!("a host whose name does not resolve is NOT TESTED: {why}"));
    }
    assert_eq!(String::from_utf8_lossy(&trial.stdout).trim(), name);
    let run_a_job = |mode| {
        let cluster = nmhost().launched_by(&launcher).cluster().with_nodes(2);
        let job = cluster.add_user("alice").command("example --num-executors 2 --deploy-mode").arg(mode);
        job.words("tasks 10").run().success().prints("10\n");
    };
    thread::scope(|scope| {
        scope.spawn(|| run_a_job("client"));
        run_a_job("cluster");
    });
}
