//! Reads the chaos job's table again and again while the job writes it, on a local master of its own.

use std::fs;
use std::path::PathBuf;

use nmhost_cluster::{Cluster, Process};

use crate::support::Submit;

/// What the table holds before the job's saves, and after each.
const STATES: [&str; 5] = ["", "0a 1a 2a", "0a 1a 1b 2a 2b", "0c 1c 2a 2b", "0c 0d 1c 2a 2b 2d"];
/// The table may not be there yet, and a reader may fail rather than see a part of a write.
const REFUSALS: [&str; 3] =
    ["does not exist", "only partly published", "was removed after the job listed it"];

pub struct TableReader {
    job: Process,
    stop: PathBuf,
}

impl TableReader {
    /// The reader ends when the file `stop` appears.
    pub fn start(cluster: &Cluster, table: &str, stop: &str) -> Self {
        let mut job = cluster
            .outsider()
            .job("--master local[1] --dir .", &format!("tables watch {table} {stop}"))
            .spawn();
        assert_eq!(job.next_line(), "watching");
        Self { job, stop: cluster.dir().join(stop) }
    }

    /// Checks what was read, and gives how many different states that was. The writing job must have succeeded.
    pub fn finish(self, story: &str) -> u64 {
        fs::write(self.stop, "").unwrap();
        let (printed, mut states) = (self.job.wait().success().stdout.clone(), Vec::new());
        for answer in printed.lines().filter(|line| *line != "watching") {
            let is_refusal = answer.starts_with("error: ") && REFUSALS.iter().any(|it| answer.contains(it));
            let state = STATES.iter().position(|state| *state == answer);
            assert!(is_refusal || state.is_some(), "read {answer}: {story}");
            states.extend(state);
        }
        assert!(
            states.is_sorted() && printed.lines().last() == STATES.last().copied(),
            "read {printed}: {story}"
        );
        states.dedup();
        states.len() as u64
    }
}
