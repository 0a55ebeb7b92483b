//! The ResourceManager: the shell of I/O around the [`Scheduler`](nmhost_scheduler::Scheduler).
//!
//! `service` says which role may ask what, and `access` which person. `submission` takes applications in,
//! `membership` nodes, and `state` carries out the scheduler's actions.

mod access;
mod administration;
mod application;
mod audit;
mod folders;
mod logs;
mod membership;
mod ports;
mod service;
mod state;
mod submission;
mod summary;
mod throttle;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use nmhost_protocol::units::GIB;
use nmhost_scheduler::Scheduler;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

pub use self::administration::QueueFile;
use self::audit::Audit;
use self::ports::Ports;
use self::state::{Clock, State};
pub use self::summary::summarize;
use self::throttle::Throttle;
use crate::cache::Cache;
use crate::messages::ContentHash;
use crate::net::{self, Binding, Endpoint};
use crate::trust::{Authority, ClusterFile, Gate, Identity, Register, Role};
use crate::{files, web};

pub const ADMIN_FILE: &str = "admin.toml";
/// For staged files that no application uses.
const STAGING_BYTES: u64 = 4 * GIB;

pub struct ResourceManagerConfig {
    pub binding: Binding,
    pub dir: PathBuf,
    /// `None` for a local master, which has no web server and keeps no keys on disk.
    pub web: Option<SocketAddr>,
    pub queues: Option<QueueFile>,
}

pub struct ResourceManager {
    pub address: String,
    /// The base URL of the HTTP routes.
    pub web: String,
    endpoint: Endpoint,
    authority: Authority,
    /// Whoever needs both locks takes this one before `state`.
    register: Mutex<Register>,
    gate: Gate,
    audit: Audit,
    throttle: Throttle,
    queue_file: Option<PathBuf>,
    clock: Clock,
    state: Mutex<State>,
    /// Each user's own, so that naming a hash gives nobody else's file.
    staging: Arc<Cache<(String, ContentHash)>>,
    log_dir: PathBuf,
    deadline_moved: Notify,
    tasks: Mutex<Vec<AbortOnDropHandle<()>>>,
}

impl ResourceManager {
    pub async fn start(
        ResourceManagerConfig { binding, dir, web, queues }: ResourceManagerConfig,
    ) -> Result<Arc<Self>> {
        let authority = match web {
            Some(_) => Authority::open_or_create(&dir.join("authority.toml"))?,
            None => Authority::new()?,
        };
        let credentials = authority.issue(&Identity::of(Role::ResourceManager))?;
        let before = Ports::read(&dir)?;
        let endpoint = ports::bind(binding.listen, before.quic, |at| Endpoint::server(at, &credentials))?;
        let listener = web.map(|listen| ports::bind(listen, before.web, web::listen)).transpose()?;
        let web_address = listener.as_ref().map(|listener| listener.local_addr()).transpose()?;

        // Applications are not remembered across restarts, so no id leads to an earlier log.
        let log_dir = dir.join("logs");
        files::remove_dir(&log_dir)?;
        files::create_private_dir(&log_dir)?;
        let kept = |name| web.map(|_| dir.join(name));
        let (register, gate) = (Register::open(kept("identities.toml"))?, Gate::default());
        gate.set(register.revocations());
        let (queue_file, policy) = queues.map(|file| (file.path, file.policy)).unzip();
        let clock = Clock::start();
        let this = Arc::new(Self {
            address: binding.address(endpoint.port()?)?,
            web: web_address.map(|address| format!("http://{address}")).unwrap_or_default(),
            state: Mutex::new(State::new(Scheduler::new(clock.now(), policy.unwrap_or_default()))),
            staging: Arc::new(Cache::new(dir.join("staging"), STAGING_BYTES)?),
            endpoint: endpoint.clone(),
            authority,
            register: Mutex::new(register),
            gate,
            audit: Audit::new(kept("audit.log")),
            throttle: Throttle::default(),
            queue_file,
            clock,
            log_dir,
            deadline_moved: Notify::new(),
            tasks: Mutex::default(),
        });
        if let Some(web_address) = web_address {
            before.replace(&dir, endpoint.port()?, web_address.port())?;
            this.cluster_file(&Identity::of(Role::Admin))?.write(&dir.join(ADMIN_FILE))?;
        }
        let mut tasks =
            vec![tokio::spawn(net::serve(endpoint, this.clone())), tokio::spawn(this.clone().keep_time())];
        tasks.extend(web.map(|_| tokio::spawn(this.clone().announce_expiries())));
        tasks.extend(listener.map(|listener| tokio::spawn(web::serve(listener, this.clone()))));
        *this.tasks.lock() = tasks.into_iter().map(AbortOnDropHandle::new).collect();
        Ok(this)
    }

    pub fn cluster_file(&self, identity: &Identity) -> Result<ClusterFile> {
        let (token, credentials) = (self.authority.token(identity), self.authority.issue(identity)?);
        Ok(ClusterFile::new(self.address.clone(), self.web.clone(), token, credentials))
    }

    /// The person whose token this is, if they are let in.
    pub fn bearer_of(&self, token: &str) -> Option<Result<Identity, String>> {
        let who = self.authority.bearer_of(token).filter(|who| !who.role.is_daemon())?;
        let refusal =
            self.gate.refusal(&who).or_else(|| Some(self.throttle.count_request(&who).err()?.to_string()));
        refusal.iter().for_each(|reason| self.audit.refused(&who, "use HTTP", reason));
        Some(refusal.map_or(Ok(who), Err))
    }

    pub fn read<T>(&self, read: impl FnOnce(&Scheduler) -> T) -> T {
        read(&self.state.lock().scheduler)
    }

    pub async fn shut_down(&self) {
        self.tasks.lock().clear();
        self.endpoint.close().await;
    }
}
