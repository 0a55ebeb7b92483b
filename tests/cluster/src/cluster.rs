use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::node::serve;
use crate::{Client, Node, Process};

const QUEUE_FILE: &str = "queues.toml";

/// The program under test.
#[derive(Clone)]
pub struct Nmhost {
    pub(crate) binary: PathBuf,
    pub(crate) compile_cache: Option<PathBuf>,
}

/// A ResourceManager and its nodes, each a process with its own state folder.
pub struct Cluster {
    // Dropped in this order, so that no process is left to write in the folder.
    nodes: Vec<Node>,
    resource_manager: Process,
    outsider: Client,
    root: TempDir,
}

impl Nmhost {
    #[track_caller]
    pub fn new(binary: impl AsRef<Path>) -> Self {
        let binary = binary.as_ref();
        let binary = fs::canonicalize(binary)
            .unwrap_or_else(|error| panic!("cannot find nmhost at {}: {error}", binary.display()));
        Self { binary, compile_cache: None }
    }

    /// Keeps compiled modules here, so that clusters share them. Compiling one takes seconds.
    pub fn compile_cache(self, dir: impl AsRef<Path>) -> Self {
        Self { compile_cache: Some(std::path::absolute(dir).expect("the path is not empty")), ..self }
    }

    /// Starts a ResourceManager, with no nodes yet.
    #[track_caller]
    pub fn cluster(&self) -> Cluster {
        self.start(None)
    }

    /// The same, with this text as its `--queues` file.
    #[track_caller]
    pub fn cluster_with_queues(&self, queues: &str) -> Cluster {
        self.start(Some(queues))
    }

    #[track_caller]
    fn start(&self, queues: Option<&str>) -> Cluster {
        let root = TempDir::with_prefix("nmhost-test-").expect("a temporary folder can be made");
        let [home, dir] = ["home", "work"].map(|name| root.path().join(name));
        [&home, &dir].into_iter().try_for_each(fs::create_dir).expect("the folder is writable");
        let outsider = Client { nmhost: self.clone(), home, dir, cluster_file: None };
        if let Some(queues) = queues {
            fs::write(root.path().join(QUEUE_FILE), queues).expect("the folder is writable");
        }
        let resource_manager = start_resource_manager(&outsider, root.path());
        Cluster { nodes: Vec::new(), resource_manager, outsider, root }
    }
}

#[track_caller]
fn start_resource_manager(operator: &Client, root: &Path) -> Process {
    let (command, queues) = (operator.command("rm --web 127.0.0.1:0"), root.join(QUEUE_FILE));
    serve(if queues.exists() { command.arg("--queues").arg(queues) } else { command }, &root.join("rm")).0
}

impl Cluster {
    /// Where clients and nodes run, so that `--export .` and `--dir .` name it. It starts empty.
    pub fn dir(&self) -> &Path {
        &self.outsider.dir
    }

    /// The ResourceManager's state folder.
    pub fn state_dir(&self) -> PathBuf {
        self.root.path().join("rm")
    }

    pub fn resource_manager(&mut self) -> &mut Process {
        &mut self.resource_manager
    }

    /// Kills it if it runs, and starts it again on the same state folder and port.
    #[track_caller]
    pub fn restart_resource_manager(&mut self) {
        self.resource_manager.kill_and_reap();
        self.resource_manager = start_resource_manager(&self.outsider, self.root.path());
    }

    /// What `queue refresh` reads, in a cluster that was started with queues.
    pub fn queue_file(&self) -> PathBuf {
        self.root.path().join(QUEUE_FILE)
    }

    /// A client with no cluster file, whose jobs run on a local master.
    pub fn outsider(&self) -> Client {
        self.outsider.clone()
    }

    pub fn admin(&self) -> Client {
        self.client(self.state_dir().join("admin.toml"))
    }

    /// A client that uses this cluster file.
    pub fn client(&self, cluster_file: impl Into<PathBuf>) -> Client {
        Client { cluster_file: Some(cluster_file.into()), ..self.outsider() }
    }

    #[track_caller]
    pub fn add_user(&self, name: &str) -> Client {
        let file = self.root.path().join(format!("user-{name}.toml"));
        self.admin().command("user add").arg(name).arg("--out").arg(&file).run().success();
        self.client(file)
    }

    /// Starts a node with these options, split at white space, and waits until it has joined.
    #[track_caller]
    pub fn add_node(&mut self, options: &str) -> &mut Node {
        let join_file = self.root.path().join("join.toml");
        if !join_file.exists() {
            self.admin().command("node add --out").arg(&join_file).run().success();
        }
        let state_dir = self.root.path().join(format!("node-{}", self.nodes.len()));
        self.nodes.push_mut(Node::start(self.outsider(), join_file, state_dir, options))
    }

    /// In the order in which they were added.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn node_mut(&mut self, index: usize) -> &mut Node {
        &mut self.nodes[index]
    }
}
