//! A write to a table: where it goes, and what it may replace.

use super::{Parts, Result, invalid};
use crate::AttemptId;
use crate::abi::{ErrorKind, HostError, Operation, Staged, WriteId};
use crate::table::{MAX_PARTITION_KEYS, Schema, check_part_name, unique_name};

#[derive(Clone, Debug)]
pub struct Write {
    pub path: String,
    pub attempt: AttemptId,
    pub mode: Mode,
    pub schema: Schema,
    /// The files and folders within the table that the job reads, relative to it.
    pub inputs: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Create,
    /// Replaces what this attempt, or an earlier one of its application, has published.
    Redo,
    /// Replaces everything, unless that removes a partition which the write does not have.
    Overwrite,
    OverwriteTable,
    OverwritePartitions(WriteId),
    Append(WriteId),
}

impl Mode {
    /// The id of a write that changes a table in place. Any other write makes the whole folder.
    pub fn id(self) -> Option<WriteId> {
        match self {
            Self::OverwritePartitions(id) | Self::Append(id) => Some(id),
            _ => None,
        }
    }
}

impl Write {
    /// The write that an operation begins. `within` takes the table's path and the paths of the job's inputs, and gives
    /// those inside the table, relative to it.
    pub fn new(
        operation: Operation,
        attempt: AttemptId,
        within: impl FnOnce(&str, &[String]) -> Vec<String>,
    ) -> Result<Self> {
        let (path, mode, schema, inputs) = match operation {
            Operation::CreateOutput { path } => (path, Mode::Create, Schema::default(), Vec::new()),
            Operation::RedoOutput { path } => (path, Mode::Redo, Schema::default(), Vec::new()),
            Operation::ReplaceOutput { path, inputs, partition_by, whole_table } => {
                let mode = if whole_table { Mode::OverwriteTable } else { Mode::Overwrite };
                (path, mode, Schema { partition_by, ..Schema::default() }, inputs)
            }
            Operation::ReplacePartitions { path, inputs, schema, id } => {
                (path, Mode::OverwritePartitions(id), schema, inputs)
            }
            Operation::AppendOutput { path, schema, id } => (path, Mode::Append(id), schema, Vec::new()),
            _ => return Err(invalid("the operation does not begin an output".into())),
        };
        let min_keys = usize::from(matches!(mode, Mode::OverwritePartitions(_)));
        if !(min_keys..=MAX_PARTITION_KEYS).contains(&schema.partition_by.len()) {
            return Err(invalid(format!("partition_by takes 1 to {MAX_PARTITION_KEYS} columns")));
        }
        let write = Self { inputs: within(&path, &inputs), path, attempt, mode, schema };
        match write.inputs.first() {
            Some(input) if mode.id().is_none() => Err(write.holds_input(input)),
            _ => Ok(write),
        }
    }

    /// Names the parts of a whole folder that one rename commits. Those of a partition's folder are unique, since a
    /// dead writer of the table around it may yet have to delete the names that the folder had before.
    pub fn name_whole_folder(&self, parts: &Parts, token: u64) -> Result<Parts> {
        let is_partition =
            self.path.trim_end_matches('/').rsplit('/').next().is_some_and(|name| name.contains('='));
        let name = |(name, staged): &(String, Staged)| {
            check_part_name(name)?;
            Ok((if is_partition { unique_name(name, token) } else { name.clone() }, staged.clone()))
        };
        parts.iter().map(name).collect()
    }

    /// A path within the table, as the user would write it.
    pub(super) fn show(&self, inner: &str) -> String {
        format!("{}/{inner}", self.path.trim_end_matches('/')).trim_end_matches('/').into()
    }

    pub(super) fn holds_input(&self, input: &str) -> HostError {
        invalid(format!(
            "{} cannot be overwritten, since the job reads {} from it; choose another output, or checkpoint the RDD \
             first",
            self.path,
            self.show(input)
        ))
    }
}

/// Whether `attempt` is a later attempt of the same application as `other`.
pub fn supersedes(attempt: AttemptId, other: AttemptId) -> bool {
    attempt.application == other.application && attempt.number > other.number
}

pub fn exists(path: &str) -> HostError {
    let remedy = "remove it, choose another output, or save with the overwrite or the append option";
    HostError::new(ErrorKind::AlreadyExists, format!("{path} already exists; {remedy}"))
}
