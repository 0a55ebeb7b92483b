//! Brings one container its own file, out of the application's pack.

use anyhow::{Result, ensure};
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use nmhost_common::files::ScratchDir;
use nmhost_common::limits::Limit;
use nmhost_protocol::master::PackedFile;
use nmhost_protocol::{Cause, ContainerId, Exit};
use nmhost_rpc::messages::RmRequest;
use nmhost_rpc::net::{TrafficClass, request};
use nmhost_runtime::Namespace;
use tokio::io::AsyncReadExt;

use crate::guest::GuestServices;

const MAX_PATH: usize = 4096;

/// Gives the application's namespace with the file in it. The file lasts as long as the folder.
pub async fn transfer(
    attempt: &GuestServices,
    container: ContainerId,
    file: &PackedFile,
) -> Result<(Namespace, ScratchDir), Exit> {
    if file.bytes > attempt.limits.get(Limit::Scratch) {
        return Err(attempt.limits.exceeded(container, Limit::Scratch, Some(file.bytes)));
    }
    let brought = async {
        ensure!(file.path.len() <= MAX_PATH, "its path has over {MAX_PATH} bytes");
        let dir = ScratchDir::new(
            attempt.dir.created()?.join(format!("input-{}-{}", container.epoch, container.number)),
        );
        download(attempt, file, &dir.created()?.join(Namespace::FILE)).await?;
        let mut namespace = attempt.storage.namespace().clone();
        namespace.file(&file.path, Dir::open_ambient_dir(dir.path(), ambient_authority())?);
        Ok((namespace, dir))
    };
    brought
        .await
        .map_err(|error| Exit::new(Cause::Refused, format!("{container} cannot get its input: {error:#}")))
}

async fn download(attempt: &GuestServices, file: &PackedFile, to: &std::path::Path) -> Result<()> {
    let PackedFile { offset, bytes, .. } = *file;
    if bytes == 0 {
        return Ok(std::fs::write(to, [])?);
    }
    let asked = &RmRequest::DownloadPart { application: attempt.context.attempt.application, offset, bytes };
    let download = attempt.connections.with_resource_manager(TrafficClass::Bulk, |connection| async move {
        let (_, mut reader) = request(&connection, asked).await?;
        reader.reply::<()>().await?;
        let mut from = tokio::io::BufReader::with_capacity(bytes.min(1 << 20) as usize, reader.0.take(bytes));
        let copied = tokio::io::copy_buf(&mut from, &mut tokio::fs::File::create(to).await?).await?;
        ensure!(copied == bytes, "only {copied} of its {bytes} bytes came");
        Ok(())
    });
    download.await
}
