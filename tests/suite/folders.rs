//! Granted folders: `--dir`, `--dir-rw` and the nodes' exports.

use std::fs;

use tempfile::TempDir;

use crate::support::{
    DEPLOY_MODES, EVERY_MODE, KEPT, NODE, Submit, cluster_of, cluster_with, files_under, put,
};

#[test]
fn a_path_that_was_not_granted_names_the_option_that_would_grant_it() {
    let (cluster, alice) = cluster_of(1);
    put(&cluster, "data/in.txt", "a\n");
    for mode in EVERY_MODE {
        // One goes through the SDK, and one through std.
        for job in ["count-lines data/in.txt", "cat data/in.txt"] {
            alice.job(mode, job).run().exits_with(1).says(&["data/in.txt", "add --dir data"]);
        }
        let sort = alice.command("example --dir data").words(mode).words("sort data/in.txt data/out");
        sort.run().exits_with(1).says(&["data/out", "add --dir-rw data"]);
    }
    alice.shell("", "cat data/in.txt").run().exits_with(1).says(&["data/in.txt", "add --dir data"]);
}

#[test]
fn paths_work_as_they_were_typed_also_beside_files() {
    // A container has a /tmp of its own, so work both inside the machine's and away from it.
    let [inside, away] = ["/tmp", KEPT].map(|parent| TempDir::new_in(parent).unwrap());
    let elsewhere = TempDir::new_in("/tmp").unwrap();
    let absolute = elsewhere.path().join("absolute.txt");
    fs::write(&absolute, "absolute\n").unwrap();
    let [inside, away, elsewhere, absolute] =
        [inside.path(), away.path(), elsewhere.path(), &absolute].map(|path| path.to_str().unwrap());
    let (_cluster, alice) =
        cluster_with(&[&format!("{NODE} --export {inside} --export {away} --export {elsewhere}")]);
    for top in [inside, away] {
        for (folder, name) in [("here", "dot"), ("x", "up"), ("y", "shipped"), ("z", "renamed")] {
            fs::create_dir(format!("{top}/{folder}")).unwrap();
            fs::write(format!("{top}/{folder}/{name}.txt"), format!("{name}\n")).unwrap();
        }
        let grants =
            format!("--dir . --dir ../x --dir {elsewhere} --dir ../z::/data --files ../y/shipped.txt");
        let paths =
            format!("dot.txt ./dot.txt ../x/up.txt {top}/x/up.txt {absolute} /data/renamed.txt shipped.txt");
        let texts = "dot\ndot\nup\nup\nabsolute\nrenamed\nshipped\n";
        let here = format!("{top}/here");
        for mode in EVERY_MODE {
            for (job, printed) in [("cat", texts), ("count-lines", &"1\n".repeat(7))] {
                let command = alice.job(&format!("{mode} {grants}"), job).words(&paths);
                command.current_dir(&here).run().success().prints(printed);
            }
        }
        alice.shell(&grants, "cat").words(&paths).current_dir(&here).run().success().prints(texts);
    }
}

#[test]
fn a_folder_that_a_node_does_not_export_names_the_flag() {
    let (cluster, alice) = cluster_with(&["--memory 8g --export .", "--memory 8g"]);
    let [exporting, closed] = [0, 1].map(|index| cluster.nodes()[index].id());
    alice.job("--dir .", "").run().exits_with(125).says(&[closed, "--export "]);
    let output = alice.job("--dir-rw .", "").run().exits_with(125).says(&["--export-rw "]);
    assert!(output.stderr.contains(exporting) || output.stderr.contains(closed), "{output}");
    assert!(alice.applications().is_empty());
}

#[test]
fn a_folder_that_the_nodes_do_not_share_is_refused_before_any_work() {
    const OPTIONS: &str = "--memory 8g --export-rw data";
    let (mut cluster, alice) = cluster_of(0);
    // A node holds its export open, so the first keeps the folder that is moved away.
    put(&cluster, "data/in.txt", "one\n");
    cluster.add_node(OPTIONS);
    fs::rename(cluster.dir().join("data"), cluster.dir().join("moved")).unwrap();
    put(&cluster, "data/in.txt", "another\n");
    cluster.add_node(OPTIONS);
    let before = files_under(cluster.dir());
    for mode in DEPLOY_MODES {
        for grant in ["--dir data", "--dir-rw data"] {
            let output = alice.job(&format!("{mode} {grant}"), "count-lines data").run().exits_with(125);
            output.says(&["not the same storage", cluster.nodes()[0].id(), cluster.nodes()[1].id()]);
        }
    }
    assert!(alice.applications().is_empty());
    assert_eq!(files_under(cluster.dir()), before);
}

#[test]
fn an_output_that_exists_is_left_alone_and_a_missing_input_is_named() {
    let (cluster, alice) = cluster_of(1);
    put(&cluster, "in.txt", "b\na\n");
    put(&cluster, "out/precious", "");
    let before = files_under(cluster.dir());
    let sort = |paths| alice.command("example --dir-rw . sort").words(paths).run().exits_with(1);
    sort("in.txt out").says(&["out already exists"]);
    sort("in.txt /elsewhere/new").says(&["/elsewhere/new is not in a folder that was granted"]);
    sort("/in.txt new").says(&["/in.txt is not in a folder that was granted"]);
    sort("missing.txt new").says(&["missing.txt does not exist"]);
    assert_eq!(files_under(cluster.dir()), before);
}
