//! Fetches a file that a submission over HTTP names. A node reads it, since only nodes have exports and S3 endpoints.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use nmhost_common::paths::normalize;
use nmhost_protocol::units::Size;
use nmhost_rpc::auth::Identity;
use nmhost_rpc::messages::{FolderGrant, NodeRequest, RemoteSource};
use nmhost_rpc::net::request;
use nmhost_scheduler::AdmissionError;
use quinn::Connection;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};

use super::SubmissionService;

impl SubmissionService {
    /// Copies `place`, an S3 URL or an absolute path, to `to`. Returns the file's size, which is at most `room`.
    pub async fn fetch(
        &self,
        who: &Identity,
        place: &str,
        env: &[(String, String)],
        to: &Path,
        room: u64,
    ) -> Result<u64> {
        self.dispatcher.leadership.await_recovery().await?;
        let request = NodeRequest::Fetch(self.source(who, place, env));
        // Nodes with the same label have the same exports, so one node of each label is asked.
        let nodes = BTreeMap::from_iter(
            (self.dispatcher.lock().node_connections.iter())
                .map(|(id, link)| (link.label.clone(), (id.clone(), link.connection.clone()))),
        );
        let mut problem = anyhow!(AdmissionError::NoNodes);
        for (id, connection) in nodes.into_values() {
            match download(&connection, &request, to, room).await {
                Ok(bytes) => return Ok(bytes),
                Err(error) => problem = anyhow!("node {id} cannot send {place}: {error:#}"),
            }
        }
        Err(problem)
    }

    fn source(&self, who: &Identity, place: &str, env: &[(String, String)]) -> RemoteSource {
        if !place.starts_with('/') {
            return RemoteSource::Object { url: place.into(), env: env.into() };
        }
        let path = normalize("/", place);
        let (parent, name) = path.rsplit_once('/').unwrap_or_default();
        let host = normalize("/", parent);
        let mut folder = FolderGrant { guest: host.clone(), host, writable: false, rules: Vec::new() };
        let principal = self.access.identities.principal(who);
        self.dispatcher.read(|scheduler| {
            self.access.attach_rules(std::slice::from_mut(&mut folder), &principal, scheduler.policy())
        });
        RemoteSource::File { folder, name: name.into() }
    }
}

async fn download(node: &Connection, asked: &NodeRequest, to: &Path, room: u64) -> Result<u64> {
    let (_writer, mut reader) = request(node, asked).await?;
    let bytes: u64 = reader.reply().await?;
    ensure!(bytes <= room, "it has {}, and the submission has room for {}", Size(bytes), Size(room));
    let mut file = tokio::fs::File::create(to).await?;
    let mut from = BufReader::with_capacity(1 << 20, (&mut reader.0).take(bytes));
    ensure!(tokio::io::copy_buf(&mut from, &mut file).await? == bytes, "it ended early; submit again");
    file.flush().await?;
    Ok(bytes)
}
