//! Who may talk to a cluster, and what each may ask.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::{Submit, cluster_of, files_under, put};

/// A cluster file with `theirs`'s lines for these keys, and otherwise `ours`'s.
fn splice(ours: &Path, theirs: &Path, keys: &[&str]) -> String {
    let [mut ours, theirs] =
        [ours, theirs].map(|file| fs::read_to_string(file).unwrap().parse::<toml::Table>().unwrap());
    for key in keys {
        ours[*key] = theirs[*key].clone();
    }
    ours.to_string()
}

#[test]
fn a_certificate_of_another_cluster_is_refused() {
    let (cluster, _) = cluster_of(1);
    let (other, _) = cluster_of(0);
    for cluster in [&cluster, &other] {
        cluster.admin().command("node add --out join.toml").run().success();
    }
    // Without our CA the stranger refuses us. With it, it is we who must refuse the stranger.
    for foreign in [&["ca", "certificate", "key"][..], &["certificate", "key"]] {
        let admin =
            splice(cluster.admin().cluster_file().unwrap(), other.admin().cluster_file().unwrap(), foreign);
        let stranger = cluster.client(put(&cluster, "stranger.toml", admin));
        stranger.command("app list").run().exits_with(125).says(&["cluster"]).prints("");
        stranger.shell("", "echo").run().exits_with(125);

        let join = splice(&cluster.dir().join("join.toml"), &other.dir().join("join.toml"), foreign);
        put(&cluster, "stranger.toml", join);
        let node = cluster
            .outsider()
            .command("--sandbox --join stranger.toml --listen 127.0.0.1:0 --state-dir node");
        assert_ne!(node.run().prints("").code, 0);
    }
    assert_eq!(cluster.admin().nodes().len(), 1);
    assert!(cluster.admin().applications().is_empty());
}

#[test]
fn each_role_may_do_only_its_own_work() {
    let (cluster, alice) = cluster_of(1);
    for command in ["user add eve --out new.toml", "node add --out new.toml"] {
        alice.command(command).run().exits_with(125).says(&["only the administrator"]);
    }
    assert!(!cluster.dir().join("new.toml").exists());

    let as_node = cluster.outsider().command("--sandbox --listen 127.0.0.1:0 --state-dir node --join");
    assert_ne!(as_node.arg(alice.cluster_file().unwrap()).run().says(&["nmhost node add"]).code, 0);

    cluster.admin().command("node add --out join.toml").run().success();
    assert_ne!(cluster.client("join.toml").shell("", "echo").run().says(&["nmhost user add"]).code, 0);
}

#[test]
fn an_application_is_its_owners_and_the_administrators() {
    let (cluster, alice) = cluster_of(1);
    let mut sleeper = alice.shell("", "sleep").spawn();
    assert_eq!(sleeper.next_line(), "sleeping");
    let (id, bob) = (alice.latest(), cluster.add_user("bob"));
    for command in ["app status", "app kill", "logs"] {
        bob.command(command).arg(&id).run().exits_with(125).says(&["belongs to alice"]).prints("");
    }
    assert_eq!(alice.status(&id)["report"]["state"], "RUNNING");
    cluster.admin().command("app kill").arg(&id).run().success();
    sleeper.wait().exits_with(137);
}

#[test]
fn only_its_owner_can_read_a_key() {
    let (cluster, _) = cluster_of(1);
    let has_key = |file: &_| fs::read_to_string(file).is_ok_and(|text| text.contains("PRIVATE KEY"));
    let keys = Vec::from_iter(files_under(cluster.dir().parent().unwrap()).into_iter().filter(has_key));
    // The authority's, the administrator's, the nodes' and alice's.
    assert!(keys.len() >= 4, "{keys:?}");
    for file in keys {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
}
