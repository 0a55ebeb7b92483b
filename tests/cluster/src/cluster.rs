use std::path::{Path, PathBuf};
use std::{env, fs};

use tempfile::TempDir;

use crate::daemon::{Kind, Recipe};
use crate::{Client, Daemon};

/// What [`Cluster::start`] gives each node.
const NODE: &str = "--cores 2 --memory 8g --export-rw .";
const CACHE_VARIABLE: &str = "NMHOST_COMPILE_CACHE";

/// The program under test.
#[derive(Clone)]
pub struct Nmhost {
    pub(crate) binary: PathBuf,
    pub(crate) launcher: Vec<String>,
    compile_cache: Option<PathBuf>,
}

/// ResourceManagers and their nodes, each a process with its own state folder.
///
/// Options are split at white space, and override the defaults, such as `--listen 127.0.0.1:0`. Exports with
/// no access list are open to every user, unless a ResourceManager is given `--open-exports=false`.
pub struct Cluster {
    // Dropped in this order, so that no process is left to write in the folder.
    nodes: Vec<Daemon>,
    resource_managers: Vec<Daemon>,
    outsider: Client,
    root: TempDir,
}

impl Nmhost {
    /// The one that `$NMHOST` names, or else `nmhost` on the `PATH`. Its clusters share your own compile cache.
    #[track_caller]
    pub fn installed() -> Self {
        let name = variable("NMHOST").unwrap_or("nmhost".into());
        let folders = env::var_os("PATH").filter(|_| name.parent() == Some("".as_ref())).unwrap_or_default();
        let binary = env::split_paths(&folders).map(|dir| dir.join(&name)).find(|file| file.is_file());
        let found = Self::new(
            binary.unwrap_or_else(|| panic!("cannot find {name:?}; install it, or name it in NMHOST")),
        );
        let caches = variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let cache = variable(CACHE_VARIABLE).or(caches.map(|caches| caches.join("nmhost/compiled")));
        cache.into_iter().fold(found, Self::compile_cache)
    }

    #[track_caller]
    pub fn new(binary: impl AsRef<Path>) -> Self {
        let binary = binary.as_ref();
        let binary = fs::canonicalize(binary)
            .unwrap_or_else(|error| panic!("cannot find nmhost at {}: {error}", binary.display()));
        Self { binary, launcher: Vec::new(), compile_cache: None }
    }

    /// Keeps compiled modules here, so that clusters share them. Compiling one takes seconds.
    pub fn compile_cache(self, dir: impl AsRef<Path>) -> Self {
        Self { compile_cache: Some(std::path::absolute(dir).expect("the path is not empty")), ..self }
    }

    /// Puts these words, such as `ip netns exec a`, before every command. They must `exec` it.
    pub fn launched_by(self, launcher: &str) -> Self {
        Self { launcher: launcher.split_whitespace().map(String::from).collect(), ..self }
    }

    /// Starts a ResourceManager, with no nodes yet.
    #[track_caller]
    pub fn cluster(&self) -> Cluster {
        self.cluster_with("")
    }

    /// The same, with these options for `nmhost rm`.
    #[track_caller]
    pub fn cluster_with(&self, options: &str) -> Cluster {
        let mut cluster = self.empty_cluster();
        cluster.add_resource_manager(options);
        cluster
    }

    /// The same, with this text as its `--queues` file.
    #[track_caller]
    pub fn cluster_with_queues(&self, queues: &str) -> Cluster {
        let mut cluster = self.empty_cluster();
        fs::write(cluster.queue_file(), queues).expect("the folder is writable");
        cluster.add_resource_manager("");
        cluster
    }

    /// Only the folders, for [`Cluster::add_resource_manager`] to go on from.
    #[track_caller]
    pub fn empty_cluster(&self) -> Cluster {
        let root = TempDir::with_prefix("nmhost-test-").expect("a temporary folder can be made");
        let [home, dir] = ["home", "work"].map(|name| root.path().join(name));
        [&home, &dir].into_iter().try_for_each(fs::create_dir).expect("the folder is writable");
        // The nodes of one cluster always share theirs.
        let cache = self.compile_cache.clone().unwrap_or_else(|| root.path().join("compiled"));
        let variables = vec![("HOME", home.clone()), ("TMPDIR", home), (CACHE_VARIABLE, cache)];
        let outsider = Client { nmhost: self.clone(), variables, dir, cluster_file: None };
        Cluster { nodes: Vec::new(), resource_managers: Vec::new(), outsider, root }
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

impl Cluster {
    /// A cluster of the [installed](Nmhost::installed) program. Each node has 2 cores and 8 GiB, whatever
    /// the machine has, and exports [`dir`](Self::dir).
    #[track_caller]
    pub fn start(nodes: usize) -> Self {
        Nmhost::installed().cluster().with_nodes(nodes)
    }

    /// The same, with this text as its `--queues` file.
    #[track_caller]
    pub fn start_with_queues(nodes: usize, queues: &str) -> Self {
        Nmhost::installed().cluster_with_queues(queues).with_nodes(nodes)
    }

    /// Adds nodes like those of [`start`](Self::start).
    #[track_caller]
    pub fn with_nodes(mut self, count: usize) -> Self {
        for _ in 0..count {
            self.add_node(NODE);
        }
        self
    }

    /// Where clients and daemons run, so that `--export .` and `--dir .` name it. It starts empty.
    pub fn dir(&self) -> &Path {
        &self.outsider.dir
    }

    /// Holds all that the cluster has, and goes with it.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// The first ResourceManager's state folder.
    pub fn state_dir(&self) -> PathBuf {
        self.resource_managers[0].state_dir().into()
    }

    /// What `queue refresh` reads, in a cluster that was started with queues.
    pub fn queue_file(&self) -> PathBuf {
        self.root().join("queues.toml")
    }

    /// A client with no cluster file, whose jobs run on a local master.
    pub fn outsider(&self) -> Client {
        self.outsider.clone()
    }

    pub fn admin(&self) -> Client {
        self.admin_of(0)
    }

    /// A client with the `admin.toml` of this ResourceManager.
    pub fn admin_of(&self, index: usize) -> Client {
        self.client(self.resource_managers[index].state_dir().join("admin.toml"))
    }

    /// A client that uses this cluster file.
    pub fn client(&self, cluster_file: impl Into<PathBuf>) -> Client {
        Client { cluster_file: Some(cluster_file.into()), ..self.outsider() }
    }

    #[track_caller]
    pub fn add_user(&self, name: &str) -> Client {
        self.add_user_with(name, "")
    }

    /// With options for `nmhost user add`, such as `--groups ads`.
    #[track_caller]
    pub fn add_user_with(&self, name: &str, options: &str) -> Client {
        let file = self.root().join(format!("user-{name}.toml"));
        self.admin().command("user add").arg(name).words(options).arg("--out").arg(&file).run().success();
        self.client(file)
    }

    /// Starts a node, and waits until it has joined.
    #[track_caller]
    pub fn add_node(&mut self, options: &str) -> &mut Daemon {
        self.start_node(self.outsider(), options)
    }

    /// See [`Nmhost::launched_by`].
    #[track_caller]
    pub fn add_node_launched_by(&mut self, launcher: &str, options: &str) -> &mut Daemon {
        self.start_node(self.outsider.launched_by(launcher), options)
    }

    /// In the order in which they were added.
    pub fn nodes(&self) -> &[Daemon] {
        &self.nodes
    }

    pub fn node_mut(&mut self, index: usize) -> &mut Daemon {
        &mut self.nodes[index]
    }

    /// Starts a ResourceManager. Those of one cluster need the same `--etcd`, and should come before its
    /// users and nodes, whose files name them.
    #[track_caller]
    pub fn add_resource_manager(&mut self, options: &str) -> &mut Daemon {
        self.start_resource_manager(self.outsider(), options)
    }

    /// See [`Nmhost::launched_by`].
    #[track_caller]
    pub fn add_resource_manager_launched_by(&mut self, launcher: &str, options: &str) -> &mut Daemon {
        self.start_resource_manager(self.outsider.launched_by(launcher), options)
    }

    /// In the order in which they were added.
    pub fn resource_managers(&self) -> &[Daemon] {
        &self.resource_managers
    }

    pub fn resource_manager_mut(&mut self, index: usize) -> &mut Daemon {
        &mut self.resource_managers[index]
    }

    /// The first.
    pub fn resource_manager(&mut self) -> &mut Daemon {
        self.resource_manager_mut(0)
    }

    /// [Restarts](Daemon::restart) the first.
    #[track_caller]
    pub fn restart_resource_manager(&mut self) {
        self.resource_manager().restart();
    }

    #[track_caller]
    fn start_node(&mut self, operator: Client, options: &str) -> &mut Daemon {
        let join_file = self.root().join("join.toml");
        if !join_file.exists() {
            self.admin().command("node add --out").arg(&join_file).run().success();
        }
        let state_dir = self.root().join(format!("node-{}", self.nodes.len()));
        let recipe = Recipe { operator, kind: Kind::Node { join_file }, state_dir, options: options.into() };
        self.nodes.push_mut(Daemon::start(recipe))
    }

    #[track_caller]
    fn start_resource_manager(&mut self, operator: Client, options: &str) -> &mut Daemon {
        let state_dir = self.root().join(format!("rm-{}", self.resource_managers.len()));
        let kind = Kind::ResourceManager { queue_file: self.queue_file() };
        let recipe = Recipe { operator, kind, state_dir, options: options.into() };
        self.resource_managers.push_mut(Daemon::start(recipe))
    }
}
