//! An output on S3. S3 has no rename, so every write follows the [commit protocol](commit).

use std::sync::Arc;

use nmhost_protocol::abi::{HostError, WriteSummary};
use nmhost_protocol::commit::{self, Parts, Write};
use tokio_util::sync::CancellationToken;

use super::table::S3Table;
use super::{S3, invalid, split};

pub struct S3Output {
    table: S3Table,
    write: Write,
    token: u64,
}

impl S3Output {
    pub async fn create(
        s3: Arc<S3>,
        write: Write,
        token: u64,
        closed: CancellationToken,
    ) -> Result<Self, HostError> {
        let (path, folder) = (&write.path, s3.object(&write.path).await?);
        if folder.key.as_ref().is_empty() {
            let remedy = format!("name a new folder in it, such as {}/result", folder.bucket);
            return Err(invalid(format!("{path} is a whole bucket; {remedy}")));
        }
        folder.undo_v1_publishers().await?;
        if write.mode.id().is_some() && folder.is_file().await? {
            return Err(invalid(format!("{path} is a file, and a table is a folder; choose another output")));
        }
        let table = S3Table { s3, folder, closed };
        commit::check(&table, &write, None).await?;
        Ok(Self { table, write, token })
    }

    pub async fn publish(
        &self,
        parts: Parts,
        summary: WriteSummary,
        confirm: impl Future<Output = Result<(), HostError>>,
    ) -> Result<(), HostError> {
        commit::commit(&self.table, &self.write, self.token, parts, summary, confirm).await
    }
}

/// The inputs that lie inside an output, relative to it.
pub fn inputs_within(output: &str, inputs: &[String]) -> Vec<String> {
    let within = |input: &String| {
        let ((bucket, key), (output_bucket, folder)) = (split(input)?, split(output)?);
        let inner = std::path::Path::new(key).strip_prefix(folder).ok()?;
        (bucket == output_bucket).then(|| inner.display().to_string())
    };
    inputs.iter().filter_map(within).collect()
}
