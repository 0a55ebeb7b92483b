//! Reads the chaos job's table again and again while the job writes it, on a local master of its own.

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nmhost_cluster::Cluster;

use crate::support::Submit;

/// What the table holds before the job's saves, and after each.
const STATES: [&str; 5] = ["", "0a 1a 2a", "0a 1a 1b 2a 2b", "0c 1c 2a 2b", "0c 0d 1c 2a 2b 2d"];
/// A reader may fail rather than see a part of a write.
const REFUSALS: [&str; 2] = ["only partly published", "was removed after the job listed it"];
const PAUSE: Duration = Duration::from_millis(100);

pub struct TableReader {
    stop: Sender<()>,
    thread: JoinHandle<Vec<Result<String, String>>>,
}

impl TableReader {
    pub fn start(cluster: &Cluster, table: &str) -> Self {
        let (client, arguments) = (cluster.outsider(), format!("tables read {table}"));
        let (path, (stop, stopped)): (PathBuf, _) = (cluster.dir().join(table), mpsc::channel());
        let read = move || {
            let output = client.job("--master local[1] --dir .", &arguments).run();
            if output.code == 0 { Ok(output.stdout.trim().into()) } else { Err(output.stderr) }
        };
        let thread = thread::spawn(move || {
            let mut answers = Vec::new();
            while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                answers.extend(path.exists().then(&read));
            }
            answers.push(read());
            answers
        });
        Self { stop, thread }
    }

    /// Checks what was read, and gives how many different states that was. The job must have succeeded.
    pub fn finish(self, story: &str) -> u64 {
        drop(self.stop);
        let (answers, mut states) = (self.thread.join().unwrap(), Vec::new());
        for answer in &answers {
            match answer {
                Ok(text) => states.push(
                    STATES.iter().position(|it| it == text).unwrap_or_else(|| panic!("read {text}: {story}")),
                ),
                Err(error) => assert!(REFUSALS.iter().any(|it| error.contains(it)), "{error}: {story}"),
            }
        }
        assert!(
            states.is_sorted() && answers.last() == Some(&Ok(STATES[4].into())),
            "read {answers:?}: {story}"
        );
        states.dedup();
        states.len() as u64
    }
}
