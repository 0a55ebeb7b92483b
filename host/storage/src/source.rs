//! Sends the ResourceManager one file that a job could have been granted.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use futures::TryStreamExt;
use nmhost_rpc::messages::{FolderGrant, RemoteSource};
use nmhost_rpc::net::FrameWriter;
use nmhost_runtime_base::PrivateFilter;
use tokio::io::{AsyncReadExt, BufReader};

use super::folder::without_blocking;
use super::{Exports, S3};

pub async fn send_source(exports: Arc<Exports>, source: RemoteSource, to: &mut FrameWriter) -> Result<()> {
    match source {
        RemoteSource::File { folder, name } => {
            let (file, bytes) = tokio::task::spawn_blocking(move || open(&exports, &folder, &name)).await??;
            to.reply(&bytes).await?;
            let mut file = BufReader::with_capacity(1 << 20, tokio::fs::File::from_std(file).take(bytes));
            tokio::io::copy_buf(&mut file, &mut to.0).await?;
        }
        RemoteSource::Object { url, env } => {
            let s3 = S3::new(&env, std::future::ready(Ok(exports.s3_endpoints.clone())));
            let object = s3.get(&url).await.map_err(|error| anyhow!(error.message))?;
            to.reply(&object.meta.size).await?;
            let mut body = object.into_stream();
            // A failure just ends the stream early, since an error message would be mistaken for file content.
            while let Ok(Some(piece)) = body.try_next().await {
                to.send_bytes(piece).await?;
            }
        }
    }
    Ok(())
}

fn open(exports: &Exports, folder: &FolderGrant, name: &str) -> Result<(std::fs::File, u64)> {
    let dir = exports.open(folder).map_err(|problem| anyhow!("it {problem:#}"))?;
    let file = dir.open_with(name, without_blocking().read(true))?;
    let file = PrivateFilter::of_grant(&dir).check(file)?;
    let metadata = file.metadata()?;
    ensure!(metadata.is_file(), "it is not a file");
    Ok((file.into_std(), metadata.len()))
}
