//! etcd, through its JSON gateway, which writes bytes in base64 and 64-bit numbers as text.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use reqwest::{Certificate, Identity, Url};
use serde_json::{Value, json};

pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const PAGE: usize = 500;
/// So many ResourceManagers' addresses are remembered, the latest to start.
const MAX_ADDRESSES: usize = 8;

#[derive(Args)]
pub struct EtcdOptions {
    /// Keep the cluster's state in etcd, and take turns with the other ResourceManagers that do
    #[arg(long, value_name = "URL", value_delimiter = ',', value_parser = url)]
    etcd: Vec<Url>,
    /// What this cluster's keys start with, if several share one etcd [default: /nmhost]
    #[arg(long, value_name = "PREFIX", requires = "etcd")]
    etcd_prefix: Option<String>,
    /// The authority of etcd's certificates, in PEM [default: the system's]
    #[arg(long, value_name = "FILE", requires = "etcd")]
    etcd_ca: Option<PathBuf>,
    /// A certificate to show to etcd, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["etcd", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// That certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Etcd {
    http: reqwest::Client,
    urls: Arc<[Url]>,
    /// Moves on at each failure, and never back at a late one.
    turn: Arc<AtomicUsize>,
    prefix: String,
}

fn url(text: &str) -> Result<Url> {
    let text = text.trim();
    let url = Url::parse(&if text.contains("://") { text.into() } else { format!("http://{text}") }).ok();
    url.filter(|url| ["http", "https"].contains(&url.scheme()) && url.username().is_empty())
        .context("write it like https://etcd.example:2379")
}

pub(super) fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn decode(value: &Value) -> Result<Vec<u8>> {
    Ok(BASE64_STANDARD.decode(value.as_str().unwrap_or_default())?)
}

/// The gateway leaves out a number that is 0.
pub(super) fn number(value: &Value) -> i64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

impl EtcdOptions {
    /// Gives `None` without `--etcd`.
    pub fn client(self) -> Result<Option<Etcd>> {
        if self.etcd.is_empty() {
            return Ok(None);
        }
        // It fails only if one is installed already.
        let _ = crate::net::full_provider().install_default();
        let read =
            |path: &PathBuf| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let mut http = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        if let Some(path) = &self.etcd_ca {
            let roots = Certificate::from_pem_bundle(&read(path)?).ok().filter(|roots| !roots.is_empty());
            http = http.tls_certs_only(roots.context("--etcd-ca holds no certificate in PEM")?);
        } else if self.etcd.iter().all(|url| url.scheme() == "http") {
            http = http.tls_certs_only([]);
        }
        if let Some((certificate, key)) = self.etcd_cert.as_ref().zip(self.etcd_key.as_ref()) {
            let identity = Identity::from_pem(&[read(certificate)?, read(key)?].join(&b'\n'));
            http = http.identity(
                identity.context("--etcd-cert and --etcd-key are not a certificate and a key in PEM")?,
            );
        }
        let is_local = |url: &Url| {
            url.host_str()
                .is_some_and(|host| ["localhost", "[::1]"].contains(&host) || host.starts_with("127."))
        };
        for url in self.etcd.iter().filter(|url| url.scheme() == "http" && !is_local(url)) {
            tracing::warn!("the cluster's keys travel to {url} in the clear; use https, with --etcd-cert");
        }
        let prefix = format!("{}/", self.etcd_prefix.as_deref().unwrap_or("/nmhost").trim_end_matches('/'));
        Ok(Some(Etcd { http: http.build()?, urls: self.etcd.into(), turn: Arc::default(), prefix }))
    }
}

impl Etcd {
    /// The largest record, which leaves room in etcd's request of 1.5 MiB.
    pub const MAX_RECORD: usize = 1 << 20;

    pub(super) fn key(&self, name: &str) -> String {
        encode(format!("{}{name}", self.prefix))
    }

    /// Is sent once, since a request that failed may still have been carried out.
    pub(super) async fn call(&self, method: &str, request: Value, timeout: Duration) -> Result<Value> {
        let turn = self.turn.load(Ordering::Relaxed);
        let url = &self.urls[turn % self.urls.len()];
        let call = async {
            let post = self.http.post(format!("{}/v3/{method}", url.as_str().trim_end_matches('/')));
            let post =
                post.header("Grpc-Metadata-Hasleader", "true").timeout(timeout).body(request.to_string());
            let response = post.send().await.map_err(reqwest::Error::without_url)?;
            let (status, body) = (response.status(), response.bytes().await?);
            let answer: Value = serde_json::from_slice(&body)
                .map_err(|_| anyhow!("it answered {status}, and is not etcd 3.4 or later"))?;
            let message = answer["message"].as_str().or(answer["error"]["message"].as_str());
            ensure!(status.is_success() && message.is_none(), "{}", message.unwrap_or(status.as_str()));
            Ok(answer)
        };
        let answer = call.await.with_context(|| format!("cannot use etcd at {url}"));
        answer.inspect_err(|_| _ = self.turn.fetch_max(turn + 1, Ordering::Relaxed))
    }

    /// For what is safe to repeat: tries each member.
    async fn call_any(&self, method: &str, request: Value) -> Result<Value> {
        for _ in 1..self.urls.len() {
            if let Ok(answer) = self.call(method, request.clone(), TIMEOUT).await {
                return Ok(answer);
            }
        }
        self.call(method, request, TIMEOUT).await
    }

    pub async fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let answer = self.call_any("kv/range", json!({ "key": self.key(name) })).await?;
        answer["kvs"].get(0).map(|found| decode(&found["value"])).transpose()
    }

    /// Gives the value that the first to ask has put.
    pub async fn agree_on(&self, name: &str, value: &[u8]) -> Result<Vec<u8>> {
        let key = self.key(name);
        let put = json!({
            "compare": [{ "key": key, "target": "CREATE", "create_revision": "0" }],
            "success": [{ "request_put": { "key": key, "value": encode(value) } }],
        });
        self.call_any("kv/txn", put).await?;
        self.get(name).await?.with_context(|| format!("{}{name} was removed from etcd", self.prefix))
    }

    /// What is in a folder of keys, by the rest of each name.
    pub(super) async fn list(&self, folder: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let (mut from, mut found) = (format!("{folder}/"), Vec::new());
        loop {
            // `0` is the character after `/`.
            let range = json!({ "key": self.key(&from), "range_end": self.key(&format!("{folder}0")), "limit": PAGE });
            let page = self.call_any("kv/range", range).await?;
            for entry in page["kvs"].as_array().into_iter().flatten() {
                let key = String::from_utf8(decode(&entry["key"])?)?;
                let name = key
                    .get(self.prefix.len() + folder.len() + 1..)
                    .context("etcd gave a key out of range")?;
                from = format!("{folder}/{name}\0");
                found.push((name.to_owned(), decode(&entry["value"])?));
            }
            if page["more"] != true {
                return Ok(found);
            }
        }
    }

    /// Makes this ResourceManager known to the others.
    pub async fn announce(&self, address: &str) -> Result<()> {
        let time = crate::trust::wall_clock().to_be_bytes();
        self.call_any(
            "kv/put",
            json!({ "key": self.key(&format!("addresses/{address}")), "value": encode(time) }),
        )
        .await?;
        let mut known = self.list("addresses").await?;
        known.sort_by(|a, b| b.1.cmp(&a.1));
        for (old, _) in known.iter().filter(|(other, _)| other != address).skip(MAX_ADDRESSES - 1) {
            self.call_any("kv/deleterange", json!({ "key": self.key(&format!("addresses/{old}")) })).await?;
        }
        Ok(())
    }

    pub async fn addresses(&self) -> Result<Vec<String>> {
        Ok(self.list("addresses").await?.into_iter().map(|(address, _)| address).collect())
    }
}
