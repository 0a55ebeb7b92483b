//! The code of the built-in modules that a package installs beside the executable.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::artifact::EXTENSION;
use super::child::compile;
use crate::engine::{Tier, portable_config};
use crate::{Abi, is_private, mark_private};

fn file_name(hash: [u8; 32]) -> String {
    format!("{}.{EXTENSION}", blake3::Hash::from(hash))
}

/// Compiles a module into `dir`, for any recent CPU of this architecture. It runs in this process, without limits.
pub fn compile_for_package(module: &[u8], abi: &Abi, dir: &Path) -> wasmtime::Result<()> {
    fs::create_dir_all(dir)?;
    mark_private(dir)?;
    let path = dir.join(file_name(blake3::hash(module).into()));
    compile(Tier::Optimized, portable_config()?, module, abi, &path)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o644))?)
}

/// The module's code, if it is there and nobody could have written it who could not also replace the executable.
pub(crate) fn find(dir: &Path, hash: [u8; 32]) -> Option<PathBuf> {
    // With no links in the path, these are all the folders through which the file could be swapped.
    let path = dir.join(file_name(hash)).canonicalize().ok()?;
    let executable = std::env::current_exe().ok()?;
    let owner = executable.metadata().ok()?.uid();
    let is_safe = |path: &Path| {
        path.metadata().is_ok_and(|about| [0, owner].contains(&about.uid()) && about.mode() & 0o022 == 0)
    };
    let apart = path.ancestors().take_while(|folder| !executable.starts_with(folder));
    (is_private(path.parent()?) && apart.into_iter().all(is_safe)).then_some(path)
}
