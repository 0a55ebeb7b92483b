//! The executor backend: it registers with the master, and turns each task it is sent into a fork.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nmhost_protocol::abi::{Address, Event, Fork, Handle, HostError};
use nmhost_protocol::{ByteBuf, Exit, wire};

use crate::messages::{FromExecutor, LaunchId, RddId, TaskFailure, TaskLaunch, TaskReport, ToExecutor};
use crate::rdd::job::registry;
use crate::{sys, task};

/// While other tasks are running, a report waits this long so that it can be sent with theirs.
const REPORT_DELAY: Duration = Duration::from_millis(5);
/// Reports are sent when they reach this size, which is far below the longest message.
const REPORT_BYTES: usize = 1 << 20;

pub fn run() {
    crate::fork::report_panics(crate::task::origin::explain);
    if let Err(error) = Executor::register().and_then(Executor::serve) {
        panic!("the executor cannot go on: {error}");
    }
}

struct Executor {
    master: Handle,
    /// The encoded executor properties, which are the first frame of every fork's input.
    properties: Vec<u8>,
    forks: BTreeMap<Handle, LaunchId>,
    reports: Vec<(LaunchId, Result<TaskReport, TaskFailure>)>,
    report_bytes: usize,
    report_by: Option<Instant>,
}

impl Executor {
    fn register() -> Result<Self, HostError> {
        let master = sys::connect(Address::Master)?;
        sys::send(master, &FromExecutor::Register)?;
        let (properties, forks, reports) = Default::default();
        Ok(Self { master, properties, forks, reports, report_bytes: 0, report_by: None })
    }

    fn serve(mut self) -> Result<(), HostError> {
        loop {
            let timeout = self.report_by.map(|time| time.saturating_duration_since(Instant::now()));
            for event in sys::wait(timeout)? {
                match event {
                    Event::Message { channel, message } if channel == self.master => {
                        self.handle_message(&message)?
                    }
                    Event::Closed { channel, .. } if channel == self.master => return Ok(()),
                    Event::ForkEnded { fork, result } => self.handle_fork_ended(fork, result)?,
                    _ => {}
                }
            }
            if let Some(time) = self.report_by
                && (self.reports.len() >= self.forks.len() || time <= Instant::now())
            {
                self.report()?;
            }
        }
    }

    fn handle_message(&mut self, message: &[u8]) -> Result<(), HostError> {
        match wire::decode(message).expect("the master runs the same module") {
            ToExecutor::Registered(properties) => wire::encode_frame(&properties, &mut self.properties),
            ToExecutor::Launch(tasks) => {
                for TaskLaunch { id, snapshot, job, seed, description } in tasks {
                    let input = [&self.properties[..], &description].concat().into();
                    self.forks.insert(sys::fork(Fork { snapshot, argument: job.0, seed, input })?, id);
                }
            }
            ToExecutor::Cancel(id) => {
                self.forks
                    .iter()
                    .filter(|(_, launch)| **launch == id)
                    .for_each(|(fork, _)| sys::close(*fork));
            }
        }
        Ok(())
    }

    fn handle_fork_ended(&mut self, fork: Handle, result: Result<ByteBuf, Exit>) -> Result<(), HostError> {
        let Some(id) = self.forks.remove(&fork) else { return Ok(()) };
        let bytes = result.as_ref().map_or_else(|exit| exit.backtrace.len(), |output| output.len());
        if self.report_bytes + bytes > REPORT_BYTES {
            self.report()?;
        }
        let unreadable = |error| Err(TaskFailure::Error(format!("its report cannot be read: {error}")));
        let result = result
            .map_err(TaskFailure::Exit)
            .and_then(|output| wire::decode(&output).unwrap_or_else(unreadable));
        self.reports.push((id, result));
        self.report_bytes += bytes;
        self.report_by.get_or_insert_with(|| Instant::now() + REPORT_DELAY);
        Ok(())
    }

    fn report(&mut self) -> Result<(), HostError> {
        (self.report_bytes, self.report_by) = (0, None);
        sys::send(self.master, &FromExecutor::Ended(std::mem::take(&mut self.reports)))
    }
}

/// The entry point of a fork, which runs one task of this job.
pub fn run_task(job: u32) {
    task::run(|stage, partition| {
        registry::with_stage(RddId(job), stage, |node| {
            task::set_heap_baseline();
            node.run(partition)
        })
    });
}
