//! Who is let in, and what each role may ask, against a real ResourceManager and node over QUIC.

use std::net::Ipv4Addr;
use std::sync::Arc;

use nmhost_common::limits::Limits;
use nmhost_node_manager::guest::{CompileLimits, start_runtime};
use nmhost_node_manager::{NodeConfig, NodeManager};
use nmhost_protocol::abi::Sender;
use nmhost_protocol::units::GIB;
use nmhost_protocol::{NodeId, Resources};
use nmhost_resource_manager::{ResourceManager, ResourceManagerConfig, WebConfig};
use nmhost_rpc::auth::{CertificateAuthority, ClusterFile, Credentials, Identity, RegisteredIdentity, Role};
use nmhost_rpc::messages::{
    ApplicationSpec, ArchiveFormat, AttemptRequest, NewIdentity, NodeRequest, ResourceKind, RmRequest,
    SubmitStep,
};
use nmhost_rpc::net::{Endpoint, FrameReader, TrafficClass, ask, request};
use quinn::Connection;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::de::IgnoredAny;

struct Cluster {
    rm: Arc<ResourceManager>,
    node: NodeManager,
    _dir: tempfile::TempDir,
}

impl Cluster {
    async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let web = Some(WebConfig { listen: (Ipv4Addr::LOCALHOST, 0).into(), has_certificate: false });
        let config = ResourceManagerConfig { web, ..ResourceManagerConfig::local(dir.path().into()) };
        let binding = config.binding.clone();
        let (rm, _) = ResourceManager::start(config).await.unwrap();
        let node = NodeManager::start(NodeConfig {
            cluster: rm.addresses.cluster_file(&Identity::of(Role::Node)).unwrap(),
            binding,
            dir: dir.path().into(),
            rack: "r".into(),
            label: String::new(),
            capacity: Resources { memory: 8 * GIB, cores: 1 },
            max_containers: 10,
            exports: Arc::default(),
            limits: Limits::of_node(&[]),
            cache_bytes: 0,
            least_free_disk: None,
            revocations_dir: None,
            runtime: start_runtime(
                nmhost_runtime::CacheDir { path: dir.path().join("compiled"), max_bytes: 0 },
                CompileLimits::default(),
                Vec::new(),
            )
            .unwrap(),
        });
        let this = Self { node: node.await.unwrap(), rm, _dir: dir };
        for name in ["ann", "bob", "eve"] {
            let add = NewIdentity { role: Role::User, name: Some(name.into()), groups: None, lifetime: None };
            let admin = Identity::of(Role::Admin);
            assert_eq!(this.refusal(&admin, Role::ResourceManager, &RmRequest::Add(add)).await, "");
        }
        this
    }

    fn credentials(&self, identity: &Identity) -> Credentials {
        self.rm.addresses.cluster_file(identity).unwrap().credentials
    }

    async fn connect(&self, credentials: &Credentials, to: Role) -> anyhow::Result<Connection> {
        let address = if to == Role::Node { self.node.id().as_str() } else { &self.rm.addresses.address };
        Endpoint::client(address, credentials).await?.connect(address, to, TrafficClass::Control).await
    }

    async fn refusal(&self, who: &Identity, to: Role, question: &impl serde::Serialize) -> String {
        let connection = self.connect(&self.credentials(who), to).await.unwrap();
        ask::<IgnoredAny>(&connection, question)
            .await
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default()
    }
}

fn user(name: &str) -> Identity {
    Identity::named(Role::User, name).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_with_no_certificate_is_refused() {
    let cluster = Cluster::start().await;
    let mut roots = rustls::RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_slice(cluster.credentials(&user("ann")).ca.as_bytes()).unwrap())
        .unwrap();
    let mut tls = rustls::ClientConfig::builder_with_provider(nmhost_rpc::net::full_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    tls.alpn_protocols = vec![b"nmhost/1".into()];
    let config =
        quinn::ClientConfig::new(Arc::new(quinn::crypto::rustls::QuicClientConfig::try_from(tls).unwrap()));
    let endpoint = quinn::Endpoint::client((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    for (address, role) in [
        (cluster.rm.addresses.address.as_str(), Role::ResourceManager),
        (cluster.node.id().as_str(), Role::Node),
    ] {
        let connecting =
            endpoint.connect_with(config.clone(), address.parse().unwrap(), role.server_name().unwrap());
        let end = match connecting.unwrap().await {
            Ok(connection) => connection.closed().await,
            Err(error) => error,
        };
        assert!(end.to_string().contains("no certificates"), "{end}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_that_trusts_us_but_has_another_clusters_certificate_is_refused() {
    let cluster = Cluster::start().await;
    let foreign = CertificateAuthority::new().unwrap().issue(&Identity::of(Role::Admin)).unwrap();
    let credentials = Credentials { ca: cluster.credentials(&user("ann")).ca, ..foreign };
    for to in [Role::ResourceManager, Role::Node] {
        let end = match cluster.connect(&credentials, to).await {
            Ok(connection) => connection.closed().await.to_string(),
            Err(error) => error.to_string(),
        };
        assert!(end.contains("invalid peer certificate"), "{end}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_a_tenant_nor_a_node_can_pose_as_the_resource_manager() {
    let cluster = Cluster::start().await;
    let client =
        Endpoint::client(&cluster.rm.addresses.address, &cluster.credentials(&user("ann"))).await.unwrap();
    let tenant =
        Endpoint::server((Ipv4Addr::LOCALHOST, 0).into(), &cluster.credentials(&user("eve"))).unwrap();
    let tenant_address = format!("127.0.0.1:{}", tenant.port().unwrap());
    tokio::spawn(nmhost_rpc::net::serve(tenant, cluster.rm.clone()));
    for address in [&tenant_address, cluster.node.id().as_str()] {
        let error = client.connect(address, Role::ResourceManager, TrafficClass::Control).await.unwrap_err();
        assert!(error.to_string().contains("invalid peer certificate"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_request_is_checked_against_the_role() {
    let cluster = Cluster::start().await;
    let (ann, admin, node) = (user("ann"), Identity::of(Role::Admin), Identity::of(Role::Node));
    let application = "application_1_0001".parse().unwrap();
    let offer = nmhost_scheduler::NodeRegistration { rack: "r".into(), ..Default::default() };
    let add =
        |role| RmRequest::Add(NewIdentity { role, name: Some("eve".into()), groups: None, lifetime: None });
    let cases = [
        (&ann, add(Role::Node), "only the administrator"),
        (&ann, RmRequest::Revoke(Role::User, "bob".into()), "only the administrator"),
        (&ann, RmRequest::Members(Role::User), "only the administrator"),
        (&ann, RmRequest::RefreshQueues, "only the administrator"),
        (&ann, RmRequest::Drain { node: NodeId::new("a:1"), within: None }, "only the administrator"),
        (&node, RmRequest::Resume(NodeId::new("a:1")), "only the administrator"),
        (&admin, add(Role::Admin), "only users and nodes"),
        (&node, add(Role::User), "only the administrator"),
        (
            &ann,
            RmRequest::Join { node: NodeId::new("127.0.0.1:1"), offer, revocations: Default::default() },
            "only a node",
        ),
        (&ann, RmRequest::Download { application, hash: blake3::hash(b"").into() }, "only a node"),
        (&admin, RmRequest::Output { application, node: NodeId::new("a:1"), incarnation: 0 }, "only a node"),
        (&ann, RmRequest::DownloadPart { application, offset: 0, bytes: 1 }, "only a node"),
        (&node, RmRequest::Purge(application), "only users"),
        (&node, RmRequest::Applications, "only users"),
        (&node, RmRequest::Kill(application), "only users"),
    ];
    for (who, question, expected) in cases {
        let refusal = cluster.refusal(who, Role::ResourceManager, &question).await;
        assert!(refusal.starts_with(expected), "{who} asked {question:?}: {refusal}");
    }
    assert_eq!(cluster.refusal(&admin, Role::ResourceManager, &add(Role::Node)).await, "");
    for who in [&ann, &admin, &node] {
        assert!(cluster.refusal(who, Role::Node, &NodeRequest::Statistics).await.contains("may not ask"));
    }
    let channel = AttemptRequest::Channel { to: None, from: Sender::Driver };
    let refusal =
        cluster.refusal(&ann, Role::Node, &NodeRequest::ForAttempt(application.attempt(1), channel)).await;
    assert!(refusal.contains("does not run on"), "{refusal}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_submission_cannot_claim_a_local_master_or_send_its_module_as_something_else() {
    let cluster = Cluster::start().await;
    let local = ApplicationSpec { local: true, ..ApplicationSpec::sample() };
    let mut archive = ApplicationSpec { folders: Vec::new(), ..ApplicationSpec::sample() };
    archive.module.kind = ResourceKind::Archive(ArchiveFormat::Zip);
    for (spec, expected) in [(local, "does not export"), (archive, "is not sent as a module")] {
        let submit = RmRequest::Submit { spec: Box::new(spec), shares_folders: false, token: rand::random() };
        let refusal = cluster.refusal(&user("ann"), Role::ResourceManager, &submit).await;
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn naming_the_hash_of_anothers_file_gives_nothing() {
    let cluster = Cluster::start().await;
    let mut spec =
        ApplicationSpec { folders: Vec::new(), resources: Vec::new(), ..ApplicationSpec::sample() };
    (spec.module.hash, spec.module.bytes) = (blake3::hash(b"secret").into(), 6);
    let submit =
        || RmRequest::Submit { spec: Box::new(spec.clone()), shares_folders: false, token: rand::random() };
    let mut outcomes = Vec::new();
    for (name, content) in [("ann", b"secret"), ("ann", b"secret"), ("eve", b"guess?")] {
        let connection =
            cluster.connect(&cluster.credentials(&user(name)), Role::ResourceManager).await.unwrap();
        let (mut writer, mut reader) = request(&connection, &submit()).await.unwrap();
        let asked = matches!(reader.reply().await.unwrap(), SubmitStep::Upload(_));
        if asked {
            writer.send_bytes(&content[..]).await.unwrap();
        }
        outcomes.push((asked, !asked || reader.reply::<SubmitStep>().await.is_ok()));
    }
    assert_eq!(outcomes, [(true, true), (false, true), (true, false)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revoked_identity_is_cut_off_at_every_daemon_and_stays_so_when_its_name_returns() {
    let cluster = Cluster::start().await;
    let admin = cluster
        .connect(&cluster.credentials(&Identity::of(Role::Admin)), Role::ResourceManager)
        .await
        .unwrap();
    for role in [Role::User, Role::Node] {
        let add =
            RmRequest::Add(NewIdentity { role, name: Some("eve".into()), groups: None, lifetime: None });
        let added =
            async || ask::<(ClusterFile, RegisteredIdentity)>(&admin, &add).await.unwrap().0.credentials;
        let old = added().await;
        let mut open = Vec::new();
        for to in [Role::ResourceManager, Role::Node] {
            let connection = cluster.connect(&old, to).await.unwrap();
            assert!(!ask::<IgnoredAny>(&connection, &()).await.unwrap_err().to_string().contains("revoked"));
            open.push(connection);
        }
        ask::<IgnoredAny>(&admin, &RmRequest::Revoke(role, "eve".into())).await.unwrap();
        for connection in open {
            assert!(connection.closed().await.to_string().contains("has been revoked"));
        }
        let (new, question) = (added().await, RmRequest::HasNode(NodeId::new("a:1")));
        for to in [Role::ResourceManager, Role::Node] {
            assert!(
                cluster.refusal(&old.identity().unwrap(), to, &question).await.contains("has been revoked")
            );
        }
        assert_eq!(cluster.refusal(&new.identity().unwrap(), Role::ResourceManager, &question).await, "");
    }
}

#[test]
fn a_token_names_its_bearer_and_cannot_be_altered() {
    let authority = CertificateAuthority::new().unwrap();
    let token = authority.token(&user("a.nn"));
    assert_eq!(authority.bearer_of(&token), Some(user("a.nn")));
    assert_eq!(authority.bearer_of(&token.replace("user/a.nn", "admin/admin")), None);
    assert_eq!(CertificateAuthority::new().unwrap().bearer_of(&token), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tenants_unfinished_requests_are_bounded_and_hold_up_nobody_else() {
    let cluster = Cluster::start().await;
    let connection =
        cluster.connect(&cluster.credentials(&user("ann")), Role::ResourceManager).await.unwrap();
    let (mut unfinished, mut answers) = (Vec::new(), tokio::task::JoinSet::new());
    for _ in 0..9 {
        let (mut send, receive) = connection.open_bi().await.unwrap();
        send.write_all(&(8u32 << 20).to_le_bytes()).await.unwrap();
        unfinished.push(send);
        answers.spawn(async { FrameReader(receive).reply::<IgnoredAny>().await });
    }
    let refusal = answers.join_next().await.unwrap().unwrap().unwrap_err().to_string();
    assert!(refusal.contains("already sending 64 MiB"), "{refusal}");
    assert_eq!(cluster.refusal(&user("bob"), Role::ResourceManager, &RmRequest::Nodes).await, "");
}
