//! What the tests share.

pub mod archives;
pub mod damage;
pub mod etcd;
pub mod gate;
pub mod guests;
pub mod mounts;
mod neighbour;
pub mod outage;
pub mod proxy;
pub mod s3;
pub mod sql;
pub mod text;
pub mod tools;
mod usage;

use std::path::{Path, PathBuf};
use std::{env, fs};

pub use neighbour::beside_a_word_count;
use nmhost_cluster::{Client, Cluster, Command, Nmhost, eventually};
use serde_json::Value;
pub use usage::Measured;

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// Kept between runs.
pub const KEPT: &str = env!("CARGO_TARGET_TMPDIR");

pub const NODE: &str = "--cores 8 --memory 16g --export-rw .";
pub const DEPLOY_MODES: [&str; 2] = ["--deploy-mode client", "--deploy-mode cluster"];
pub const EVERY_MODE: [&str; 3] = ["--master local[2]", DEPLOY_MODES[0], DEPLOY_MODES[1]];

pub fn binary() -> PathBuf {
    let built = || Path::new(KEPT).with_file_name("debug").join("nmhost");
    env::var_os("NMHOST").map_or_else(built, |given| Path::new(ROOT).join(given))
}

pub fn nmhost() -> Nmhost {
    Nmhost::new(binary()).compile_cache(Path::new(KEPT).join("compiled"))
}

/// A cluster whose nodes export the test's folder, and a tenant of it.
pub fn cluster_of(nodes: usize) -> (Cluster, Client) {
    cluster_with(&vec![NODE; nodes])
}

/// The same, with these options for each node.
pub fn cluster_with(nodes: &[&str]) -> (Cluster, Client) {
    let mut cluster = nmhost().cluster();
    for options in nodes {
        cluster.add_node(options);
    }
    let alice = cluster.add_user("alice");
    (cluster, alice)
}

/// Runs the guests of `tests/suite/guests`. Options and arguments are split at white space.
pub trait Submit {
    fn job(&self, options: &str, arguments: &str) -> Command;
    fn shell(&self, options: &str, arguments: &str) -> Command;
    fn master(&self, options: &str, arguments: &str) -> Command;
    /// The id of the application that was submitted last.
    fn latest(&self) -> String;
}

impl Submit for Client {
    fn job(&self, options: &str, arguments: &str) -> Command {
        self.command("submit").words(options).arg(guests::jobs()).words(arguments)
    }

    fn shell(&self, options: &str, arguments: &str) -> Command {
        self.command("shell").words(options).arg(guests::program()).words(arguments)
    }

    fn master(&self, options: &str, arguments: &str) -> Command {
        self.command("submit").words(options).arg("--framework").arg(guests::master()).words(arguments)
    }

    fn latest(&self) -> String {
        let ids = self.applications().into_iter().map(|report| report["id"].as_str().unwrap().to_owned());
        ids.max().expect("an application was submitted")
    }
}

/// Its commands get a real terminal, whose bytes are their stdout.
pub fn at_a_terminal(cluster: &Cluster, client: &Client) -> Client {
    let launcher = put(cluster, "terminal", r#"exec script -qec "stty cols 100 rows 40; $*" /dev/null"#);
    client.launched_by(&format!("sh {}", launcher.display()))
}

/// Writes a file in the test's folder, and the folders that lead to it.
pub fn put(cluster: &Cluster, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = cluster.dir().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path
}

/// Every file beneath a folder, sorted. Whatever goes meanwhile is left out.
pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => files.extend(files_under(&entry.path())),
            _ => files.push(entry.path()),
        }
    }
    files.sort();
    files
}

pub fn array(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not an array"))
}

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// Turns a condition into what [`eventually`] takes.
pub fn holds(condition: bool, otherwise: impl std::fmt::Debug) -> Result<(), String> {
    if condition { Ok(()) } else { Err(format!("{otherwise:?}")) }
}

/// Waits until every application has ended, and no node has a container.
#[track_caller]
pub fn await_idle(cluster: &Cluster) {
    eventually(|| {
        let (applications, nodes) = (cluster.admin().applications(), cluster.admin().nodes());
        holds(applications.iter().all(|report| !report["finished_at"].is_null()), &applications)?;
        holds(nodes.iter().all(|node| node["containers"] == 0), &nodes)
    });
}
