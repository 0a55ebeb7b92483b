//! The chaos runs' job of RDDs, and a reader of its table.

use std::path::Path;

use nmhost_cluster::{Client, Cluster, Command};

use super::reader::TableReader;
use super::{Job, NUMBERS, sums};
use crate::support::{Submit, text};

pub struct RddJob {
    arguments: String,
    reader: TableReader,
}

impl RddJob {
    pub fn new(cluster: &Cluster, kind: &str, seed: u64) -> Self {
        let reader = TableReader::start(cluster, &format!("{seed}/out-table"), &format!("{seed}-stop"));
        Self { arguments: format!("lineage chaos {kind} {seed}/out"), reader }
    }
}

impl Job for RddJob {
    fn command(&self, client: &Client, options: &str) -> Command {
        client.job(options, &self.arguments)
    }

    fn check(self: Box<Self>, folder: &Path, story: &str) -> (&'static str, u64) {
        let sums = sums();
        let expected = (0..NUMBERS).map(|n| format!("{n} {}", sums[n as usize % 101]));
        assert!(text::output_lines(&folder.join("out")).into_iter().eq(expected), "a wrong answer: {story}");
        ("whole states that a reader saw", self.reader.finish(story))
    }
}
