//! `nmhost --sandbox` and `nmhost rm`

use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ArgAction, Args, value_parser};
use futures::future::{join_all, try_join_all};
use nmhost_common::files;
use nmhost_common::limits::{LimitOption, Limits};
use nmhost_common::paths::shell_word;
use nmhost_node_manager::guest::{
    CompileLimits, DEFAULT_CACHE_BYTES, compile_cache_size, shared_compile_cache, start_runtime,
};
use nmhost_node_manager::{DEFAULT_RACK, NodeConfig, NodeManager};
use nmhost_protocol::Resources;
use nmhost_protocol::units::Size;
use nmhost_resource_manager::{
    ADMIN_FILE, EtcdOptions, QueueFile, ResourceManager, ResourceManagerConfig, Retention, Standbys,
    WebConfig,
};
use nmhost_rpc::auth::{ClusterFile, Identity, Role, check_name};
use nmhost_rpc::net::{Advertised, BindAddress};
use nmhost_storage::{Exports, S3Endpoint};
use nmhost_web::{self as web, Certificate, HttpServer};

use super::connection::default_state_dir;
use super::logging::LogOptions;
use super::machine;
use super::outcome::{bad_options, say};
use super::ui::link_for_stderr;
use super::values::{address, duration, size, time_limit};
use crate::BUILTINS;

#[derive(Args)]
#[command(next_help_heading = "Daemon")]
pub struct DaemonOptions {
    /// Where keys, logs, blocks and caches are kept [default: ~/.local/state/nmhost]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The UDP address to listen on. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = address)]
    listen: SocketAddr,
    /// The address that others use to reach this daemon
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<Advertised>,
    #[command(flatten)]
    pub logging: LogOptions,
}

#[derive(Args)]
#[command(next_help_heading = "ResourceManager")]
pub struct RmOptions {
    /// The TCP address for the web UI and the REST API. Off loopback it speaks HTTPS. With --join, only
    /// health routes [default: 127.0.0.1:0; with --join, none]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    web: Option<SocketAddr>,
    /// A certificate chain for it, in PEM [default: one from the cluster's own authority]
    #[arg(long, value_name = "FILE", requires = "web_key")]
    web_cert: Option<PathBuf>,
    /// That certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "web_cert")]
    web_key: Option<PathBuf>,
    /// The queues and access lists, in TOML [default: one queue that everyone shares]
    #[arg(long, value_name = "FILE")]
    queues: Option<PathBuf>,
    /// Let every user be granted the exported folders that have no access list, and not only the administrator
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(
        default_value_t = false,
        default_missing_value = "true",
        hide_default_value = true,
        hide_possible_values = true
    )]
    open_exports: bool,
    /// Forget an application and its logs so long after its end [default: keep the latest 1000]
    #[arg(long, value_name = "DURATION", value_parser = time_limit)]
    keep_logs: Option<Duration>,
    /// Remove an unused module or file so long after it was last submitted [default: keep 4 GiB of them]
    #[arg(long, value_name = "DURATION", value_parser = time_limit)]
    keep_staged: Option<Duration>,
}

#[derive(Args)]
#[command(next_help_heading = "Standby ResourceManagers")]
pub struct StandbyOptions {
    #[command(flatten)]
    etcd: EtcdOptions,
    /// A shared folder or s3://BUCKET/PREFIX, for staged files and logs [default: where the first to start keeps them]
    #[arg(long, value_name = "PLACE", requires = "etcd")]
    store: Option<String>,
    /// The S3 service of --store. Its credentials are this process's AWS_* variables
    #[arg(long, value_name = "URL", requires = "etcd")]
    store_endpoint: Option<S3Endpoint>,
}

#[derive(Args)]
#[command(next_help_heading = "Node")]
pub struct NodeOptions {
    /// Join the cluster of this file from `nmhost node add`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["nodes", "web_cert", "queues", "open_exports", "keep_logs", "keep_staged"])]
    join: Option<PathBuf>,
    /// How many nodes to run in this process
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1000))]
    nodes: u32,
    /// Cores of each node [default: the machine's]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    cores: Option<u32>,
    /// Memory of each node, such as 8g [default: the machine's, or its cgroup's limit]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,
    #[arg(long, value_name = "NAME", default_value = DEFAULT_RACK)]
    rack: String,
    /// Run only applications that ask for this label with --node-label
    #[arg(long, value_name = "NAME", value_parser = label)]
    label: Option<String>,
    /// Let jobs be granted folders beneath this one, to read
    #[arg(long, value_name = "DIR", num_args = 1..)]
    export: Vec<PathBuf>,
    /// Let jobs be granted folders beneath this one, to read and write
    #[arg(long, value_name = "DIR", num_args = 1..)]
    export_rw: Vec<PathBuf>,
    /// Let jobs use this S3 service, with credentials of their own
    #[arg(long, value_name = "URL", num_args = 1..)]
    s3_endpoint: Vec<S3Endpoint>,
    /// Change a limit on containers, such as scratch=20g
    #[arg(long, value_name = "NAME=AMOUNT")]
    limit: Vec<LimitOption>,
    /// How much to keep in the state folder of compiled code, and of localized files that no application uses
    #[arg(long, value_name = "SIZE", default_value = "10g", value_parser = size)]
    cache_size: u64,
    /// How much of that is for compiled code [default: $NMHOST_COMPILE_CACHE_SIZE, else two fifths]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    compile_cache_size: Option<u64>,
    /// With less than this free in its state folder, the node takes no new containers
    #[arg(long, value_name = "SIZE", default_value = "256m", value_parser = size)]
    min_free_disk: u64,
    /// The longest that one module may take to compile [default: 10min]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    compile_time: Option<Duration>,
    /// The most memory that compiling one module may take [default: 8g]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    compile_memory: Option<u64>,
}

fn label(text: &str) -> Result<String> {
    check_name(text, "label").map(|()| text.into())
}

pub async fn serve(
    daemon: DaemonOptions,
    node: Option<NodeOptions>,
    rm: RmOptions,
    standby: Option<StandbyOptions>,
) -> Result<()> {
    let stop = super::signals::interruption()?;
    let binding = BindAddress { listen: daemon.listen, advertise: daemon.advertise };
    binding.address(0).map_err(bad_options)?;
    let join = node.as_ref().and_then(|node| node.join.as_deref()).map(read_join_file).transpose()?;
    let queues = rm.queues.as_deref().map(QueueFile::read).transpose().map_err(bad_options)?;
    let standbys = standby.map(StandbyOptions::read).transpose().map_err(bad_options)?.flatten();
    let web_certificate = rm.web_cert.zip(rm.web_key).map(|(chain, key)| Certificate::read(&chain, &key));
    let web_certificate = web_certificate.transpose().map_err(bad_options)?;
    let (dir, _lock) = take_state_dir(daemon.state_dir, join.is_some())?;
    tokio::task::spawn_blocking(nmhost_common::temp_dir::remove_abandoned);

    let health = join.as_ref().zip(rm.web).map(|(file, at)| HttpServer::of_node(at, &file.credentials));
    let health = health.transpose()?;

    // Startup can wait long for other daemons. Interrupting it is safe, as it leaves nothing that a crash would not.
    let (resource_manager, cluster, binding) = match join {
        Some(cluster) => (None, cluster, binding),
        None => {
            let config = ResourceManagerConfig {
                binding: binding.clone(),
                dir: dir.clone(),
                web: Some(WebConfig {
                    listen: rm.web.unwrap_or((Ipv4Addr::LOCALHOST, 0).into()),
                    has_certificate: web_certificate.is_some(),
                }),
                queues,
                open_exports: rm.open_exports,
                revocations_dir: dirs::state_dir().map(|home| home.join("nmhost-revocations")),
                standbys,
                retention: Retention { logs: rm.keep_logs, staged_files: rm.keep_staged },
            };
            let Some((started, listener)) =
                stop.run_until_cancelled(ResourceManager::start(config)).await.transpose()?
            else {
                return Ok(());
            };
            if let Some(listener) = listener {
                let site = HttpServer::new(listener, web_certificate, &started.identities.authority)?;
                tokio::spawn(web::serve(site, started.clone(), &BUILTINS));
            }
            let cluster = started.addresses.cluster_file(&Identity::of(Role::Node))?;
            (Some(started), cluster, binding.beside())
        }
    };
    let address = cluster.resource_manager().to_owned();
    let nodes = match node {
        Some(options) => stop.run_until_cancelled(options.start(cluster, binding, &dir)).await.transpose()?,
        None => Some(Vec::new()),
    };
    let Some(nodes) = nodes else { return Ok(()) };
    if let Some((site, node)) = health.zip(nodes.first()) {
        say(&format!("its health routes are at {}/health/live and /health/ready", site.url));
        tokio::spawn(web::serve_health(site, node.readiness()));
    }

    match &resource_manager {
        Some(started) => explain_use(&dir, started, nodes.len()),
        None => say(&format!("this node has joined the ResourceManager at {address}; Ctrl-C stops it")),
    }
    let names: String = nodes.iter().map(|node| format!(" node={}", node.id())).collect();
    // The process that started the daemon may have closed its stdout.
    let _ = writeln!(std::io::stdout(), "ready rm={address}{names}");
    sd_notify::notify(&[sd_notify::NotifyState::Ready]).context("cannot tell systemd that it is ready")?;

    stop.cancelled().await;
    join_all(nodes.into_iter().map(NodeManager::shut_down)).await;
    if let Some(resource_manager) = resource_manager {
        resource_manager.shut_down().await;
    }
    Ok(())
}

fn read_join_file(path: &Path) -> Result<ClusterFile> {
    let file = ClusterFile::read(path)?;
    let (identity, path) = (file.credentials.identity()?, path.display());
    ensure!(
        identity.role == Role::Node,
        "{path} is for {identity}; make a node's with `nmhost node add --out FILE`"
    );
    identity.expiry_warning().inspect(|warning| say(&format!("warning: {warning}")));
    Ok(file)
}

/// Chooses and locks the state folder. By default each joining node takes its own, so that a machine can run several.
fn take_state_dir(given: Option<PathBuf>, joins: bool) -> Result<(PathBuf, File)> {
    let choices = match given {
        Some(dir) => vec![std::path::absolute(dir)?],
        None if joins => {
            let joined = default_state_dir()?.join("joined");
            (1..=1000).map(|number: u32| joined.join(number.to_string())).collect()
        }
        None => vec![default_state_dir()?],
    };
    for dir in &choices {
        if let Some(lock) = files::lock_dir(dir)? {
            return Ok((dir.clone(), lock));
        }
    }
    anyhow::bail!(
        "another nmhost uses {}; stop it, or choose another folder with --state-dir",
        choices[0].display()
    )
}

fn explain_use(dir: &Path, resource_manager: &ResourceManager, nodes: usize) {
    let file = shell_word(&dir.join(ADMIN_FILE).to_string_lossy());
    let next = match nodes {
        0 => "nmhost node add --out node.toml\n  nmhost --sandbox --join node.toml",
        _ => "nmhost example --deploy-mode cluster pi",
    };
    let address = &resource_manager.addresses.address;
    let page = match ClusterFile::read(&dir.join(ADMIN_FILE)) {
        Ok(admin) => link_for_stderr(&admin, None),
        Err(_) => format!("{}/cluster", resource_manager.addresses.web),
    };
    match resource_manager.dispatcher.leadership.standby() {
        None => say(&format!("the web UI is at {page}")),
        Some(reason) => {
            say(&format!("{} serves the web UI only once it leads; {reason}", resource_manager.addresses.web))
        }
    }
    say(&format!(
        "the cluster runs at {address}; Ctrl-C stops it. To use it:\n  export NMHOST_CLUSTER={file}\n  {next}"
    ));
}

impl StandbyOptions {
    fn read(self) -> Result<Option<Standbys>> {
        let Self { etcd, store, store_endpoint } = self;
        Ok(etcd.client()?.map(|etcd| Standbys { etcd, store, store_endpoint }))
    }
}

impl NodeOptions {
    async fn start(self, cluster: ClusterFile, binding: BindAddress, dir: &Path) -> Result<Vec<NodeManager>> {
        let exports = Arc::new(self.exports().map_err(bad_options)?);
        let (default, shared_cache) = (CompileLimits::default(), shared_compile_cache());
        let (code_bytes, file_bytes) = self.cache_sizes(shared_cache.is_some()).map_err(bad_options)?;
        let compiling = CompileLimits {
            time: self.compile_time.unwrap_or(default.time),
            memory: self.compile_memory.unwrap_or(default.memory),
        };
        let cache = nmhost_runtime::CacheDir {
            path: shared_cache.unwrap_or(dir.join("compiled")),
            max_bytes: code_bytes,
        };
        let runtime = start_runtime(cache, compiling, crate::builtins::hashes())?;
        let config = NodeConfig {
            cluster,
            binding,
            dir: dir.join("nodes"),
            rack: self.rack,
            label: self.label.unwrap_or_default(),
            capacity: Resources {
                memory: self.memory.unwrap_or_else(machine::memory),
                cores: self.cores.unwrap_or_else(machine::cores),
            },
            max_containers: runtime.max_instances() as u32 / self.nodes,
            exports,
            limits: Limits::of_node(&self.limit),
            cache_bytes: file_bytes / u64::from(self.nodes),
            least_free_disk: Some(self.min_free_disk),
            revocations_dir: self.join.is_some().then(|| dir.into()),
            runtime,
        };
        // Remove the folders of all earlier nodes, even if this start has fewer nodes.
        files::remove_dir(&config.dir)?;
        let own = |number: u32| NodeConfig { dir: config.dir.join(number.to_string()), ..config.clone() };
        try_join_all((1..=self.nodes).map(own).map(NodeManager::start)).await
    }

    /// Returns the cache sizes for compiled code and for localized files. A compile cache outside the state folder does
    /// not count against `--cache-size`.
    fn cache_sizes(&self, code_is_elsewhere: bool) -> Result<(u64, u64)> {
        let (all, given) = (self.cache_size, self.compile_cache_size.or(compile_cache_size()?));
        if code_is_elsewhere {
            return Ok((given.unwrap_or(DEFAULT_CACHE_BYTES), all));
        }
        let code = given.unwrap_or(all / 5 * 2);
        ensure!(
            code <= all,
            "the compile cache's {} do not fit in {}; raise --cache-size",
            Size(code),
            Size(all)
        );
        Ok((code, all - code))
    }

    fn exports(&self) -> Result<Exports> {
        let mut exports = Exports::default();
        for (flag, dirs, writable) in
            [("--export", &self.export, false), ("--export-rw", &self.export_rw, true)]
        {
            for dir in dirs {
                exports
                    .add(dir, writable)
                    .with_context(|| format!("{flag} {} must be a folder", dir.display()))?;
            }
        }
        exports.s3_endpoints.clone_from(&self.s3_endpoint);
        Ok(exports)
    }
}
