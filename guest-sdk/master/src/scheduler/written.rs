//! The files that a job's tasks have staged, and what they add up to.

use std::collections::{BTreeMap, BTreeSet};

use nmhost_protocol::abi::{MAX_MESSAGE, Operation, Output, WriteSummary};
use nmhost_protocol::events::Event;

use crate::messages::StagedFiles;

#[derive(Default)]
pub struct Written {
    /// By partition. A later attempt's files replace an earlier one's.
    tasks: BTreeMap<u32, StagedFiles>,
    /// The size of their names in the call that publishes them.
    encoded_bytes: usize,
}

fn encoded_bytes(staged: &StagedFiles) -> usize {
    staged.files.iter().map(|(name, staged)| name.len() + staged.0.len() + 8).sum()
}

impl Written {
    pub fn add(&mut self, partition: u32, staged: StagedFiles) -> Result<(), String> {
        self.encoded_bytes += encoded_bytes(&staged);
        self.encoded_bytes -= self.tasks.insert(partition, staged).as_ref().map_or(0, encoded_bytes);
        if self.encoded_bytes < MAX_MESSAGE - (64 << 10) {
            return Ok(());
        }
        Err("it writes more files than one save can publish; use fewer partitions, or save in several steps"
            .into())
    }

    /// The operation that publishes the files, and the event that says it has.
    pub fn publish(self, output: Output, job: u32, ordinal: Option<u32>) -> (Operation, Option<Event>) {
        let (mut files, mut summary, mut bytes) = (Vec::new(), WriteSummary::default(), 0);
        for staged in self.tasks.into_values() {
            files.extend(staged.files);
            summary += staged.summary;
            bytes += staged.bytes;
        }
        let folders = files.iter().filter_map(|(name, _)| Some(name.rsplit_once('/')?.0));
        let event = ordinal.map(|ordinal| Event::OutputPublished {
            job,
            path: output.path.clone(),
            ordinal,
            rows: summary.rows,
            files: files.len() as u64,
            bytes,
            partitions: BTreeSet::from_iter(folders).len() as u64,
        });
        (Operation::Publish { output, files, summary }, event)
    }
}
