//! Expands a path or a glob into a list of files.

use nmhost_protocol::abi::{ErrorKind, FileInfo, HostError};
use nmhost_protocol::table::{PartitionFilter, token_of};

use crate::sys;

/// How often the paths of one input are listed again, because a table that they share has changed in between.
const MAX_LISTINGS: usize = 10;

pub fn find_all(paths: &[&str], partitions: &[PartitionFilter]) -> Result<Vec<FileInfo>, String> {
    let mut earlier = Vec::new();
    for _ in 0..MAX_LISTINGS {
        let files = paths.iter().map(|path| find(path, partitions)).collect::<Result<Vec<_>, _>>()?.concat();
        // The host sees each commit whole only within one path. The files of commits show whether one came between two.
        let is_committed = |path: &&String| path.rsplit('/').next().and_then(token_of).is_some();
        let committed = Vec::from_iter(files.iter().map(|file| &file.path).filter(is_committed).cloned());
        if paths.len() == 1 || committed == earlier {
            return Ok(files);
        }
        earlier = committed;
    }
    Err("other jobs keep changing the input while it is listed; read their table with one path".into())
}

fn find(path: &str, partitions: &[PartitionFilter]) -> Result<Vec<FileInfo>, String> {
    let is_absent = |error: &HostError| matches!(error.kind, ErrorKind::NotFound | ErrorKind::Denied);
    let mut error = match sys::list(path, None, partitions) {
        Ok(files) => return Ok(files),
        Err(error) => error,
    };
    let glob = path.trim_end_matches('/');
    // The longest folder that exists is literal, even if its name looks like a glob.
    let mut starts = Vec::from_iter(
        glob.match_indices(['*', '?', '[', '{'])
            .map(|(wild, _)| glob[..wild].rfind('/').map_or(0, |slash| slash + 1)),
    );
    starts.dedup();
    while let Some(start) = starts.pop().filter(|_| is_absent(&error)) {
        let (folder, pattern) = glob.split_at(start);
        match sys::list(if folder.is_empty() { "./" } else { folder }, Some(pattern), partitions) {
            Ok(files) if !files.is_empty() || !partitions.is_empty() => return Ok(files),
            Ok(_) => return Err(format!("there is no {path}, and no file matches it as a glob")),
            Err(next) => error = next,
        }
    }
    Err(error.message)
}
