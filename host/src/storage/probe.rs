//! One machine's answers, when the ResourceManager asks whether all see the same storage in a folder.

use std::path::Path;

use anyhow::{Context, Result};
use cap_std::fs::{Dir, MetadataExt, OpenOptions};
use nmhost_protocol::wire;

use super::{Exports, folder};
use crate::messages::{ContentHash, Folder, Probe, ProbeAnswer, ProbeStep};

/// It may block. An error reads on from the host's name.
pub fn answer_probe(exports: &Exports, probe: &Probe) -> ProbeAnswer {
    let prints = probe.folders.iter().map(|folder| {
        let seen = look(&exports.open(folder)?, folder, probe.step);
        Ok(ContentHash::from(blake3::hash(&seen.with_context(|| format!("cannot use {folder}"))?)))
    });
    prints.collect::<Result<_>>().map_err(|error| format!("{error:#}"))
}

fn look(dir: &Dir, folder: &Folder, step: ProbeStep) -> Result<Vec<u8>> {
    let marker = |token: u64| format!(".nmhost-probe-{token:016x}");
    match step {
        ProbeStep::Identify => {
            let (boot, metadata) = (std::fs::read("/proc/sys/kernel/random/boot_id")?, dir.dir_metadata()?);
            return Ok(wire::encode(&(boot, metadata.dev(), metadata.ino())));
        }
        ProbeStep::Compare(token) if folder.writable => return Ok(vec![dir.exists(marker(token)).into()]),
        // A folder that cannot be listed whole fails alike wherever it is the same.
        ProbeStep::Compare(_) => return Ok(wire::encode(&folder::list(dir, Path::new(""), "."))),
        ProbeStep::Mark(token) if folder.writable => {
            dir.open_with(marker(token), OpenOptions::new().write(true).create_new(true))?;
        }
        ProbeStep::Unmark(token) if folder.writable => drop(dir.remove_file(marker(token))),
        ProbeStep::Mark(_) | ProbeStep::Unmark(_) => {}
    }
    Ok(Vec::new())
}
