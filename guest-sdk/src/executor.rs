//! The executor backend: it registers with the master, and turns each task it is sent into a fork.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nmhost_protocol::abi::{Address, Event, Fork, Handle, HostError};
use nmhost_protocol::{ByteBuf, Exit, wire};

use crate::messages::{Failure, FromExecutor, LaunchId, TaskLaunch, TaskReport, ToExecutor};
use crate::sys;

/// While there is work in hand, reports wait this long for company.
const PATIENCE: Duration = Duration::from_millis(5);
/// Reports are sent when they reach this size, which is far below the longest message.
const REPORT_BYTES: usize = 1 << 20;

pub fn run() {
    crate::fork::report_panics();
    if let Err(error) = Executor::register().and_then(Executor::serve) {
        panic!("the executor cannot go on: {error}");
    }
}

struct Executor {
    master: Handle,
    /// As the first frame of every fork's input.
    properties: Vec<u8>,
    forks: BTreeMap<Handle, LaunchId>,
    reports: Vec<(LaunchId, Result<TaskReport, Failure>)>,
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
                    Event::Message { channel, message } if channel == self.master => self.obey(&message)?,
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

    fn obey(&mut self, message: &[u8]) -> Result<(), HostError> {
        match wire::decode(message).expect("the master runs the same module") {
            ToExecutor::Registered(properties) => wire::encode_frame(&properties, &mut self.properties),
            ToExecutor::Launch(tasks) => {
                for TaskLaunch { id, snapshot, job, seed, order } in tasks {
                    let input = [&self.properties[..], &order].concat().into();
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
        let unreadable = |error| Err(Failure::Error(format!("its report cannot be read: {error}")));
        let result =
            result.map_err(Failure::Exit).and_then(|output| wire::decode(&output).unwrap_or_else(unreadable));
        self.reports.push((id, result));
        self.report_bytes += bytes;
        self.report_by.get_or_insert_with(|| Instant::now() + PATIENCE);
        Ok(())
    }

    fn report(&mut self) -> Result<(), HostError> {
        (self.report_bytes, self.report_by) = (0, None);
        sys::send(self.master, &FromExecutor::Ended(std::mem::take(&mut self.reports)))
    }
}
