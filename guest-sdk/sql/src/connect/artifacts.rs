//! The blobs in which a client sends the rows of a large `createDataFrame`.

use std::collections::HashMap;

use bytes::Bytes;

use super::proto::add_artifacts_request::{ArtifactChunk, Payload};
use super::proto::add_artifacts_response::ArtifactSummary;
use super::proto::artifact_statuses_response::ArtifactStatus;
use super::{given, proto};
use crate::error::{Result, bail, error, refuse};

const PREFIX: &str = "cache/";
/// They last as long as the session, in its driver's memory.
const MAX_BYTES: usize = 512 << 20;

#[derive(Default)]
pub struct Artifacts {
    whole: HashMap<String, Bytes>,
    bytes: usize,
    /// The one that is arriving in chunks, with how many are still to come.
    partial: Option<(String, Vec<u8>, i64)>,
}

impl Artifacts {
    pub fn add(&mut self, request: proto::AddArtifactsRequest) -> Result<proto::AddArtifactsResponse> {
        let mut done = Vec::new();
        match given(&request.payload, "artifact")? {
            Payload::Batch(batch) => {
                for artifact in &batch.artifacts {
                    self.begin(&artifact.name, 1)?;
                    done.extend(self.append(given(&artifact.data, "data")?)?);
                }
            }
            Payload::BeginChunk(first) => {
                self.begin(&first.name, first.num_chunks)?;
                done.extend(self.append(given(&first.initial_chunk, "data")?)?);
            }
            Payload::Chunk(chunk) => done.extend(self.append(chunk)?),
        }
        Ok(proto::AddArtifactsResponse { artifacts: done, ..Default::default() })
    }

    fn begin(&mut self, name: &str, chunks: i64) -> Result<()> {
        if !name.starts_with(PREFIX) {
            refuse!(
                "the artifact {name}; no Python or JVM code runs on the cluster, and files are read where they are"
            );
        }
        self.partial = Some((name.into(), Vec::new(), chunks));
        Ok(())
    }

    fn append(&mut self, chunk: &ArtifactChunk) -> Result<Option<ArtifactSummary>> {
        let begun = self.partial.take().filter(|_| i64::from(crc32fast::hash(&chunk.data)) == chunk.crc);
        let (name, mut bytes, chunks) = begun.ok_or_else(|| {
            error!("CONNECT_INVALID_PLAN", "a chunk of an artifact is damaged, or out of place")
        })?;
        bytes.extend_from_slice(&chunk.data);
        if self.bytes + bytes.len() > MAX_BYTES {
            bail!(
                "LOCAL_RELATION_SIZE_LIMIT_EXCEEDED",
                "a session may be given {} MiB by createDataFrame; save the rows as Parquet, and read that",
                MAX_BYTES >> 20
            );
        } else if chunks > 1 {
            self.partial = Some((name, bytes, chunks - 1));
            return Ok(None);
        }
        bytes.shrink_to_fit();
        self.bytes += bytes.len();
        self.whole.insert(name.clone(), bytes.into());
        Ok(Some(ArtifactSummary { name, is_crc_successful: true }))
    }

    pub fn statuses(&self, request: proto::ArtifactStatusesRequest) -> proto::ArtifactStatusesResponse {
        let status = |name: String| (name.clone(), ArtifactStatus { exists: self.whole.contains_key(&name) });
        proto::ArtifactStatusesResponse {
            statuses: request.names.into_iter().map(status).collect(),
            ..Default::default()
        }
    }

    pub fn get(&self, hash: &str) -> Result<Bytes> {
        let found = self.whole.get(&format!("{PREFIX}{hash}")).cloned();
        found.ok_or_else(|| {
            error!("CONNECT_INVALID_PLAN", "the DataFrame's rows were given to another session")
        })
    }
}
