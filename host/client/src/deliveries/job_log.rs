//! The file of `--joblog`: a line of JSON for each input that has ended.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nmhost_common::files::check_version;
use nmhost_protocol::sweep::Finished;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// Every record starts so, even one that a crash has cut short.
const RECORD_START: &str = r#"{"id":"#;

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct Record {
    id: u64,
    input: Option<String>,
    exit_code: i32,
    #[serde(default)]
    seconds: f64,
    #[serde(default)]
    container: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    message: String,
    #[serde(default)]
    version: u32,
}

pub struct JobLog {
    path: PathBuf,
    file: File,
    /// What must happen before the first record: the old ones go, or the last line is ended.
    start: Option<Start>,
    pub inputs: BTreeMap<u64, String>,
    failure: Option<std::io::Error>,
}

enum Start {
    Truncate,
    EndLine,
}

impl JobLog {
    /// Also gives how often each input has succeeded, if the log is resumed.
    pub fn open(path: &Path, resumes: bool) -> Result<(Self, HashMap<String, usize>)> {
        let file = OpenOptions::new().read(true).append(true).create(true).open(path);
        let file = file.with_context(|| format!("cannot write --joblog {}", path.display()))?;
        let (mut succeeded, mut start, is_file) = (HashSet::new(), None, file.metadata()?.is_file());
        let (mut reader, mut line) = (BufReader::new(&file), Vec::new());
        for number in 1.. {
            line.clear();
            if !is_file || reader.read_until(b'\n', &mut line)? == 0 {
                break;
            }
            start = (!line.ends_with(b"\n")).then_some(Start::EndLine);
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if let Ok(Versioned { version }) = serde_json::from_slice(text) {
                check_version(version, VERSION)
                    .with_context(|| format!("cannot use line {number} of --joblog {}", path.display()))?;
            }
            match serde_json::from_slice(text) {
                Ok(Record { id, input: Some(input), exit_code: 0, .. }) if resumes => {
                    _ = succeeded.insert((id, input))
                }
                Ok(_) => {}
                Err(_) if text.iter().zip(RECORD_START.bytes()).all(|(a, b)| *a == b) => {}
                Err(_) => {
                    bail!("line {number} of {} is not that of a job log; name another file", path.display())
                }
            }
        }
        let mut counts = HashMap::new();
        succeeded.into_iter().for_each(|(_, input)| *counts.entry(input).or_default() += 1);
        let start = if resumes || !is_file { start } else { Some(Start::Truncate) };
        Ok((Self { path: path.into(), file, start, inputs: BTreeMap::new(), failure: None }, counts))
    }

    pub fn append(&mut self, Finished { id, container, exit_code, millis, message }: Finished) {
        let (input, seconds) = (self.inputs.get(&id).cloned(), millis as f64 / 1000.0);
        let record = Record { id, input, exit_code, seconds, container, message, version: VERSION };
        let line = serde_json::to_string(&record).expect("it is plain data") + "\n";
        let written = self.begin().and_then(|()| self.file.write_all(line.as_bytes()));
        self.failure = self.failure.take().or(written.err());
    }

    /// A command that is refused never gets here, and so leaves the old log.
    fn begin(&mut self) -> std::io::Result<()> {
        match self.start.take() {
            Some(Start::Truncate) => self.file.set_len(0),
            Some(Start::EndLine) => self.file.write_all(b"\n"),
            None => Ok(()),
        }
    }

    pub fn problem(mut self) -> Option<String> {
        let failure = self.failure.take().or_else(|| self.begin().err())?;
        Some(format!("the job log {} is incomplete: {failure}", self.path.display()))
    }
}
