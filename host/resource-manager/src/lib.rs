//! The ResourceManager: the I/O around the [`Scheduler`], which makes its decisions. It needs no Wasmtime.
//!
//! `router` checks each request's role, and hands it to one of the `services`. Those check the user's rights in
//! `security`, and change the `state` through its [`Dispatcher`], which stores each change before anyone hears of
//! it. `election` begins and ends a leader's terms, from the records in the `store`. `logs` keeps applications'
//! output, and [`history`] and [`profile`] read it.

mod addresses;
mod application;
mod config;
mod denied;
mod election;
pub mod history;
mod logs;
mod ports;
pub mod profile;
mod router;
mod security;
mod services;
mod staging;
mod standby;
mod state;
mod state_dir;
mod store;
mod web_listener;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nmhost_rpc::auth::{
    CertificateAuthority, Identity, IdentityRegistry, RevocationFile, RevocationFilter, Role,
};
use nmhost_rpc::messages::LocalResource;
use nmhost_rpc::net::{self, Endpoint};
use nmhost_scheduler::Scheduler;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::addresses::Addresses;
pub use self::config::{ResourceManagerConfig, Retention, Standbys};
pub use self::denied::Denied;
use self::election::Election;
pub use self::logs::FileRange;
use self::ports::Ports;
pub use self::security::RequestRefusal;
use self::security::{AccessControl, AuditLog, IDENTITIES_FILE, IdentityService, RateLimiter};
use self::services::{ApplicationService, AttachService, NodeService, QueueService, SubmissionService};
pub use self::services::{ApplicationView, QueueFile};
use self::state::{Dispatcher, HaState};
pub use self::state::{FinishedCounts, SessionId};
use self::state_dir::StateDir;
pub use self::store::EtcdOptions;
use self::store::{BlobStore, FileStore, NoStore, Store};
pub use self::web_listener::{WebConfig, WebListener, listen_for_http};

pub const ADMIN_FILE: &str = "admin.toml";
/// How long a shutdown waits for the last writes.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// Puts the services together. Each service owns its state, and holds only the other parts that it needs.
pub struct ResourceManager {
    pub addresses: Arc<Addresses>,
    pub dispatcher: Arc<Dispatcher>,
    pub identities: Arc<IdentityService>,
    pub access: Arc<AccessControl>,
    pub applications: ApplicationService,
    pub submissions: SubmissionService,
    pub nodes: Arc<NodeService>,
    queues: Arc<QueueService>,
    attached: AttachService,
    tasks: Tasks,
}

#[derive(Default)]
struct Tasks {
    stopping: CancellationToken,
    /// The election task is not aborted. It ends by itself after `stopping`, so that it can resign.
    election: Mutex<Option<JoinHandle<()>>>,
    others: Mutex<Vec<AbortOnDropHandle<()>>>,
}

impl ResourceManager {
    /// Returns once this ResourceManager leads, or knows that another does. The caller serves HTTP on the listener.
    pub async fn start(config: ResourceManagerConfig) -> Result<(Arc<Self>, Option<WebListener>)> {
        let (authority, blob_store, store) = open_stores(&config).await?;
        let (endpoint, web) = bind(&config, &authority)?;
        let this = Arc::new(Self::new(config, authority, blob_store, endpoint.clone(), web.as_ref())?);
        let mut others = Vec::new();
        if let Some(etcd) = &this.addresses.etcd {
            etcd.announce(&this.addresses.address).await?;
            others = etcd.addresses().await?;
        }
        this.addresses.set_addresses(others)?;

        *this.tasks.election.lock() = Some(tokio::spawn(this.election().election_loop(store)));
        let mut ha_state = this.dispatcher.leadership.ha_state.subscribe();
        let first = ha_state.wait_for(|it| !matches!(it, HaState::Starting)).await?.clone();
        if let HaState::CannotLead { reason, .. } = first {
            bail!(reason);
        }

        let mut tasks = vec![tokio::spawn(net::serve(endpoint, this.clone()))];
        if this.addresses.etcd.is_some() {
            tasks.push(tokio::spawn(this.addresses.clone().keep_learning_addresses()));
        }
        if web.is_some() {
            tasks.push(tokio::spawn(this.identities.clone().announce_expiries()));
        }
        *this.tasks.others.lock() = tasks.into_iter().map(AbortOnDropHandle::new).collect();
        Ok((this, web))
    }

    fn new(
        config: ResourceManagerConfig,
        authority: CertificateAuthority,
        blob_store: Option<BlobStore>,
        endpoint: Endpoint,
        web: Option<&WebListener>,
    ) -> Result<Self> {
        let ResourceManagerConfig {
            binding,
            dir,
            queues,
            open_exports,
            revocations_dir,
            standbys,
            retention,
            ..
        } = config;
        let (address, etcd) = (binding.address(endpoint.port()?)?, standbys.map(|standbys| standbys.etcd));
        let (is_in_etcd, authority) = (etcd.is_some(), Arc::new(authority));
        // A local master keeps no files.
        let file = |name| blob_store.is_some().then(|| dir.join(name));
        let (queue_file, queues) = queues.map(|file| (file.path, file.policy)).unzip();

        let dispatcher = Arc::new(Dispatcher::new(queues.unwrap_or_default()));
        let audit = Arc::new(AuditLog::new(file("audit.log")));
        let addresses = Arc::new(Addresses {
            address: address.clone(),
            web: web.map(|web| web.url.clone()).unwrap_or_default(),
            all: Mutex::default(),
            etcd,
            admin_file: file(ADMIN_FILE),
            authority: authority.clone(),
        });
        let identities = Arc::new(IdentityService {
            registry: Mutex::new(IdentityRegistry::open(file(IDENTITIES_FILE).filter(|_| !is_in_etcd))?),
            revocation_filter: RevocationFilter::default(),
            revocation_file: revocations_dir.map(|dir| RevocationFile::new(&dir, authority.certificate())),
            is_in_etcd,
            authority,
            addresses: addresses.clone(),
            dispatcher: dispatcher.clone(),
            audit: audit.clone(),
        });
        let access = Arc::new(AccessControl {
            rate_limiter: RateLimiter::default(),
            open_exports,
            identities: identities.clone(),
            dispatcher: dispatcher.clone(),
            audit: audit.clone(),
        });
        let dir = Arc::new(StateDir { path: dir, blob_store, retention, dispatcher: dispatcher.clone() });
        let attached = AttachService { dispatcher: dispatcher.clone() };
        Ok(Self {
            applications: ApplicationService {
                dir: dir.clone(),
                access: access.clone(),
                dispatcher: dispatcher.clone(),
                audit: audit.clone(),
            },
            submissions: SubmissionService {
                is_in_etcd,
                access: access.clone(),
                attached: attached.clone(),
                dir: dir.clone(),
                dispatcher: dispatcher.clone(),
            },
            nodes: Arc::new(NodeService {
                endpoint,
                address,
                identities: identities.clone(),
                dir,
                dispatcher: dispatcher.clone(),
                audit: audit.clone(),
            }),
            queues: Arc::new(QueueService { queue_file, dispatcher: dispatcher.clone(), audit }),
            attached,
            addresses,
            dispatcher,
            identities,
            access,
            tasks: Tasks::default(),
        })
    }

    fn election(&self) -> Election {
        Election {
            stopping: self.tasks.stopping.clone(),
            dispatcher: self.dispatcher.clone(),
            dir: self.nodes.dir.clone(),
            identities: self.identities.clone(),
            nodes: self.nodes.clone(),
            queues: self.queues.clone(),
            attached: self.attached.clone(),
        }
    }

    /// Reads the scheduler's view of the cluster. It checks no rights.
    pub fn read<T>(&self, read: impl FnOnce(&Scheduler) -> T) -> T {
        self.dispatcher.read(read)
    }

    /// Stages a file that is on a local master's own file system, and is known to have the resource's content.
    pub async fn adopt(&self, user: &str, resource: &LocalResource, file: &Path) -> Result<()> {
        let staging = self.dispatcher.lock().term.as_ref().map(|term| term.staging.clone());
        staging.context("this ResourceManager does not lead")?.adopt(user, resource, file).await
    }

    pub async fn shut_down(&self) {
        self.dispatcher.lock().journal.catch_up();
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, self.dispatcher.durable()).await;
        self.tasks.stopping.cancel();
        let election = self.tasks.election.lock().take();
        if let Some(election) = election {
            let _ = election.await;
        }
        self.tasks.others.lock().clear();
        self.nodes.endpoint.close().await;
    }
}

/// Returns the CA, the blob store and the record store. Records go to etcd or the state folder, or for a local master
/// nowhere.
async fn open_stores(
    config: &ResourceManagerConfig,
) -> Result<(CertificateAuthority, Option<BlobStore>, Box<dyn Store>)> {
    let (authority_file, kept_dir) = (config.dir.join("authority.toml"), config.dir.join("kept"));
    Ok(match (&config.standbys, config.web) {
        (Some(Standbys { etcd, store, store_endpoint }), _) => (
            standby::agree_on_authority(etcd, &authority_file).await?,
            Some(
                standby::agree_on_blob_store(etcd, store.as_deref(), store_endpoint.as_ref(), &kept_dir)
                    .await?,
            ),
            Box::new(etcd.clone()),
        ),
        (None, Some(_)) => (
            CertificateAuthority::open_or_create(&authority_file)?,
            Some(BlobStore::Own(kept_dir)),
            Box::new(FileStore(config.dir.join("state.redb"))),
        ),
        (None, None) => (CertificateAuthority::new()?, None, Box::new(NoStore)),
    })
}

/// Binds the QUIC and HTTP sockets. Port 0 reuses the ports of the last start, so that cluster files stay valid.
fn bind(
    config: &ResourceManagerConfig,
    authority: &CertificateAuthority,
) -> Result<(Endpoint, Option<WebListener>)> {
    let (dir, binding): (&Path, _) = (&config.dir, &config.binding);
    let (credentials, before) = (authority.issue(&Identity::of(Role::ResourceManager))?, Ports::read(dir)?);
    let endpoint = ports::bind(binding.listen, before.quic, |at| Endpoint::server(at, &credentials))?;
    let Some(web) = config.web else { return Ok((endpoint, None)) };
    let listener = ports::bind(web.listen, before.web, listen_for_http)?;
    before.replace(dir, endpoint.port()?, listener.local_addr()?.port())?;
    Ok((endpoint, Some(WebListener::new(listener, binding, web.has_certificate)?)))
}
