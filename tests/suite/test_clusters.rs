//! What `nmhost-cluster` promises to users' tests.

use std::path::Path;

use crate::support::{Submit, nmhost};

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
