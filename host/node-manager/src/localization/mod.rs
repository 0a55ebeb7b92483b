//! Brings an application's files to a host, and lays them out as its guests see them.

mod archive;
mod fetch;
mod transfer;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub use archive::unpack;
use cap_std::ambient_authority;
use cap_std::fs::Dir;
pub use fetch::Localizer;
use nmhost_common::files::{self, ScratchDir};
use nmhost_rpc::messages::{ApplicationSpec, LocalResource, ResourceKind};
use nmhost_runtime::Namespace;
use nmhost_storage::{Exports, Mounts};
pub(crate) use transfer::transfer;

/// The folder, in an attempt's own, of the files that guests see in their working directory.
pub const FILES: &str = "files";

/// `copies` has this host's copy of each of the spec's files and archives, on the file system of `dir`.
pub fn lay_out(
    spec: &ApplicationSpec,
    copies: &[Option<PathBuf>],
    exports: &Exports,
    dir: &ScratchDir,
    host: &str,
) -> Result<Mounts> {
    let open = |path: &Path| Dir::open_ambient_dir(path, ambient_authority());
    let mut namespace = Namespace::new(&spec.working_directory);
    if spec.resources.iter().any(|resource| resource.kind == ResourceKind::File) {
        let working = dir.created()?.join(FILES);
        files::create_private_dir(&working)?;
        namespace.working_directory(open(&working)?);
    }
    for (resource, copy) in spec.resources.iter().zip(copies) {
        let Some(copy) = copy else { continue };
        let cannot = || format!("{host} cannot lay out {}", resource.name);
        match resource.kind {
            ResourceKind::Module | ResourceKind::Pack => {}
            ResourceKind::File => {
                fs::hard_link(copy, dir.path().join(FILES).join(&resource.name)).with_context(cannot)?;
            }
            ResourceKind::Archive(_) => namespace.archive(&resource.name, open(copy).with_context(cannot)?),
        }
    }
    let mut grants = Vec::new();
    for folder in &spec.folders {
        let opened = exports.open(folder).map_err(|error| anyhow::anyhow!("{host} {error:#}"))?;
        let opened = Arc::new(opened);
        namespace.grant(&folder.guest, opened.clone(), folder.writable);
        grants.push((opened, folder.host.clone().into()));
    }
    Ok(Mounts { namespace, grants })
}

/// Refuses a submitter's file that has changed since it was hashed, because the nodes get the earlier content.
pub fn check_hash(path: &Path, resource: &LocalResource) -> Result<()> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(fs::File::open(path)?)?;
    let is_same = resource.hash == hasher.finalize().into();
    ensure!(is_same, "{} changed as it was being submitted; submit again", resource.name);
    Ok(())
}
