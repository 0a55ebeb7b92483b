//! Outputs in real folders, by the same rules as the real host.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use nmhost_protocol::AttemptId;
use nmhost_protocol::abi::{Answer, ErrorKind, HostError, Operation, Output, Reply, WriteSummary};
use nmhost_protocol::commit::{self, Mode, Parts, TableStore, Write};
use nmhost_protocol::listing::SUCCESS;

use super::storage::{Stream, failed};
use super::table::{LocalTable, block_on, move_parts, staging_name};

type Result<T> = std::result::Result<T, HostError>;

#[derive(Default)]
pub struct Outputs(HashMap<u64, OpenOutput>);

/// Its staging folder lasts until it is published or given up.
struct OpenOutput {
    write: Write,
    table: LocalTable,
}

impl Drop for OpenOutput {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.table.staging);
    }
}

fn ended(output: &Output) -> HostError {
    HostError::new(ErrorKind::NotFound, format!("{} is no longer being written", output.path))
}

impl Outputs {
    pub fn stage(&self, output: &Output) -> Result<Stream> {
        let table = &self.0.get(&output.token).ok_or_else(|| ended(output))?.table;
        let name = table.random().to_string();
        Ok(Stream::Staged {
            file: File::create(table.staging.join(&name)).map_err(failed(&output.path))?,
            name,
        })
    }

    pub fn perform(&mut self, operation: Operation, attempt: AttemptId) -> Answer {
        match operation {
            Operation::Publish { output, files, summary } => self
                .0
                .remove(&output.token)
                .ok_or_else(|| ended(&output))?
                .publish(output.token, files, summary)?,
            Operation::Abort(output) => drop(self.0.remove(&output.token)),
            operation => {
                return self.create(Write::new(operation, attempt, inputs_within)?).map(Reply::Output);
            }
        }
        Ok(Reply::Done)
    }

    fn create(&mut self, write: Write) -> Result<Output> {
        let (path, in_place) = (write.path.clone(), write.mode.id().is_some());
        let mut table = LocalTable { path: path.clone(), staging: Default::default() };
        let token = table.random();
        let (folder, name) = (Path::new(&path), staging_name(write.attempt, token));
        table.staging = if in_place { folder.join(name) } else { folder.with_file_name(name) };
        fs::create_dir_all(&table.staging).map_err(failed(&path))?;
        let open = OpenOutput { write, table };
        open.check(None)?;
        self.0.insert(token, open);
        Ok(Output { path, token, in_place })
    }
}

impl OpenOutput {
    fn check(&self, written: Option<(&Parts, WriteSummary)>) -> Result<()> {
        let Self { write, table } = self;
        match fs::symlink_metadata(&write.path) {
            Ok(_) if write.mode == Mode::Create => Err(commit::exists(&write.path)),
            Ok(entry) if entry.is_dir() || write.mode.id().is_some() => {
                block_on(commit::check(table, write, written))
            }
            _ => Ok(()),
        }
    }

    fn publish(&self, token: u64, parts: Parts, summary: WriteSummary) -> Result<()> {
        let Self { write, table } = self;
        if write.mode.id().is_some() {
            return block_on(commit::commit(table, write, token, parts, summary, async { Ok(()) }));
        }
        self.check(Some((&parts, summary)))?;
        replace(&table.staging, &write.name_whole_folder(&parts, token)?, &write.path)
            .map_err(failed(&write.path))
    }
}

fn replace(staging: &Path, parts: &Parts, path: &str) -> io::Result<()> {
    let ready = staging.join("ready");
    fs::create_dir(&ready)?;
    move_parts(staging, &ready, parts)?;
    File::create(ready.join(SUCCESS))?;
    if fs::symlink_metadata(path).is_ok() {
        fs::rename(path, staging.join("old"))?;
    }
    fs::rename(ready, path)
}

fn inputs_within(output: &str, inputs: &[String]) -> Vec<String> {
    let Ok(output) = fs::canonicalize(output) else { return Vec::new() };
    let within =
        |input| Some(fs::canonicalize(input).ok()?.strip_prefix(&output).ok()?.display().to_string());
    inputs.iter().filter_map(within).collect()
}
