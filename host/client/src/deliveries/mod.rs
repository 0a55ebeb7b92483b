//! What a submitter keeps of an application besides its output: fetched files, and the job log.

mod fetched_folder;
mod job_log;

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use nmhost_common::paths::normalize;
use nmhost_node_manager::guest::FetchSink;
use nmhost_protocol::sweep::Finished;
use nmhost_protocol::{Cause, ContainerId, Exit, wire};
use nmhost_rpc::messages::{Fetched, LogChunk, LogStream};
use parking_lot::Mutex;

use self::fetched_folder::FetchedFolder;
pub(crate) use self::job_log::JobLog;
use crate::bad_options;
use crate::request::{SubmissionPlan, text};

#[derive(Args)]
pub struct FetchOptions {
    /// Bring what the application writes beneath this folder to this machine, with no shared storage
    #[arg(long, value_name = "DIR", conflicts_with_all = ["detach", "key"])]
    fetch: Option<PathBuf>,
    /// Let fetched files and outputs replace those that are there
    #[arg(long, requires = "fetch")]
    fetch_overwrite: bool,
}

impl FetchOptions {
    pub fn apply(&self, plan: &mut SubmissionPlan) -> Result<()> {
        let Some(dir) = &self.fetch else { return Ok(()) };
        let path =
            normalize(&plan.working_directory, &text(dir.as_os_str(), "--fetch").map_err(bad_options)?);
        plan.deliveries.0.lock().folder =
            Some(FetchedFolder::open(dir, self.fetch_overwrite).map_err(bad_options)?);
        plan.fetch = Some(path);
        Ok(())
    }
}

#[derive(Default)]
pub struct Deliveries(Mutex<State>);

#[derive(Default)]
struct State {
    folder: Option<FetchedFolder>,
    job_log: Option<JobLog>,
    /// The start of a line of the master's.
    unfinished: Vec<u8>,
}

impl Deliveries {
    pub(crate) fn log_into(&self, job_log: JobLog) {
        self.0.lock().job_log = Some(job_log);
    }

    /// Returns whether the chunk is one of ours, and so is not to be shown.
    pub(crate) fn take(&self, chunk: &LogChunk) -> bool {
        let State { folder, job_log, unfinished } = &mut *self.0.lock();
        match (chunk.stream, folder, job_log) {
            (LogStream::Fetched, Some(folder), _) => {
                let mut frames = &chunk.bytes[..];
                let pieces = std::iter::from_fn(|| wire::take_frame(&mut frames));
                pieces.filter_map(|frame| wire::decode(frame).ok()).for_each(|piece| folder.take(piece));
            }
            (LogStream::Stdout, folder, Some(job_log)) if chunk.container.number == 1 => {
                unfinished.extend_from_slice(&chunk.bytes);
                let whole = unfinished.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
                for mut finished in
                    String::from_utf8_lossy(&unfinished[..whole]).lines().filter_map(Finished::parse)
                {
                    // A container ends only after its files have come.
                    let refusal =
                        folder.as_ref().and_then(|it| it.refusal_of(&Fetched::shell_writer(finished.id)));
                    if let Some(refusal) = refusal {
                        (finished.exit_code, finished.message) = (Cause::Refused.exit_code(), refusal.into());
                    }
                    job_log.append(finished);
                }
                unfinished.drain(..whole);
            }
            _ => return false,
        }
        true
    }

    /// An application has failed if its files or its job log are incomplete.
    pub(crate) fn finish(&self, exit: Exit) -> Exit {
        let State { folder, job_log, .. } = std::mem::take(&mut *self.0.lock());
        let problems = [folder.and_then(FetchedFolder::problem), job_log.and_then(JobLog::problem)];
        problems.into_iter().flatten().fold(exit, |exit, problem| match exit.is_success() {
            true => Exit::new(Cause::Refused, problem),
            false => Exit { message: format!("{}\nalso, {problem}", exit.summary()), ..exit },
        })
    }
}

/// For a driver in client mode.
#[async_trait::async_trait]
impl FetchSink for Deliveries {
    async fn send(&self, _: Option<ContainerId>, piece: Fetched) {
        if let Some(folder) = &mut self.0.lock().folder {
            folder.take(piece);
        }
    }

    async fn flush(&self) -> Result<()> {
        Ok(())
    }
}
