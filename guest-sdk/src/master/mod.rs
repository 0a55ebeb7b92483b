//! A job's ApplicationMaster. It runs no user code.
//!
//! The [`Allocator`] and the [`Scheduler`] decide. This file only carries their news and their actions.

mod allocator;
mod config;
mod log;
mod scheduler;

use std::collections::BTreeMap;
use std::error::Error;
use std::time::{Duration, Instant};

use nmhost_protocol::abi::{self, Handle, Sender};
use nmhost_protocol::{Cause, ContainerId, Exit, settings, wire};

use self::allocator::Allocator;
pub use self::config::Config;
use self::log::Log;
use self::scheduler::Scheduler;
use crate::framework::{ApplicationMaster, Event, Input, Launch};
use crate::messages::{FromDriver, FromExecutor, RddId, ToDriver};
use crate::sys;

/// While a job runs, the log and the progress are at most this old.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub fn run() {
    let mut cluster = ApplicationMaster::register().unwrap_or_else(|error| panic!("{error}"));
    let exit = match Config::read(cluster.settings()) {
        Ok(config) => Master::new(&mut cluster, config).serve(),
        Err(error) => Ok(Exit { code: 2, ..Exit::new(Cause::Refused, error.to_string()) }),
    };
    cluster.unregister(exit.unwrap_or_else(|error| panic!("{error}")))
}

struct Master<'m> {
    cluster: &'m mut ApplicationMaster,
    allocator: Allocator,
    scheduler: Scheduler,
    log: Log,
    executor_env: Vec<(String, String)>,
    started: Instant,
    report_by: Option<Duration>,
    driver: Option<Handle>,
    executors: BTreeMap<ContainerId, Handle>,
    containers: BTreeMap<Handle, ContainerId>,
    operations: BTreeMap<Handle, RddId>,
    exit: Option<Exit>,
}

impl<'m> Master<'m> {
    fn new(cluster: &'m mut ApplicationMaster, config: Config) -> Self {
        Self {
            executor_env: cluster.settings().family(settings::EXECUTOR_ENV),
            cluster,
            allocator: Allocator::new(&config),
            scheduler: Scheduler::new(&config),
            log: Log::start(),
            started: Instant::now(),
            report_by: None,
            driver: None,
            executors: BTreeMap::new(),
            containers: BTreeMap::new(),
            operations: BTreeMap::new(),
            exit: None,
        }
    }

    fn serve(mut self) -> Result<Exit> {
        loop {
            let deadline = [self.allocator.deadline(), self.scheduler.deadline(), self.report_by]
                .into_iter()
                .flatten()
                .min();
            let input = self.cluster.next_input(deadline.and_then(|time| self.started.checked_add(time)))?;
            let now = self.started.elapsed();
            match input {
                Some(Input::Cluster(event)) => self.handle_cluster(event),
                Some(Input::Host(event)) => self.handle_host(now, event)?,
                None => {}
            }
            self.allocator.handle_time(now);
            self.scheduler.handle_time(now);
            self.carry_out(now)?;
            if let Some(exit) = self.exit.take() {
                self.scheduler.handle_driver_gone();
                self.carry_out(now)?;
                self.log.flush(now);
                return Ok(exit);
            }
            if self.report_by.take_if(|time| *time <= now).is_some() {
                self.log.flush(now);
                self.cluster.report_progress(self.scheduler.progress());
            }
        }
    }

    fn handle_cluster(&mut self, event: Event) {
        match event {
            Event::Granted(grant) => self.allocator.handle_grant(grant),
            Event::Completed { container, exit } => {
                if let Some(channel) = self.executors.remove(&container) {
                    self.containers.remove(&channel);
                    sys::close(channel);
                }
                self.scheduler.handle_executor_removed(container, &exit);
                self.allocator.handle_completed(container, exit);
            }
            Event::Refused { resources, reason } => {
                self.allocator.handle_refusal(resources, &reason);
                self.scheduler.handle_size_refused(resources, &reason);
            }
            Event::Preempting { container, .. } => {
                self.allocator.handle_preempting(container);
                self.scheduler.handle_executor_leaving(container);
            }
        }
    }

    fn handle_host(&mut self, now: Duration, event: abi::Event) -> Result<()> {
        match event {
            abi::Event::Accepted { channel, from: Sender::Driver } => self.driver = Some(channel),
            abi::Event::Accepted { channel, from: Sender::Container(container) } => {
                self.executors.insert(container, channel);
                self.containers.insert(channel, container);
            }
            abi::Event::Message { channel, message } if Some(channel) == self.driver => {
                match wire::decode(&message)? {
                    FromDriver::Start => self.allocator.handle_context(now),
                    FromDriver::Define(stages) => self.scheduler.handle_stages(stages),
                    FromDriver::Submit(job) => self.scheduler.handle_job(*job),
                    FromDriver::Cancel(job) => self.scheduler.handle_cancel(job),
                    FromDriver::Unpersist(stage) => self.scheduler.handle_unpersist(stage),
                    FromDriver::Forget(stages) => self.scheduler.handle_forget(stages),
                }
            }
            abi::Event::Message { channel, message } => {
                let Some(&container) = self.containers.get(&channel) else { return Ok(()) };
                match wire::decode(&message)? {
                    FromExecutor::Register => {
                        if let Some(grant) = self.allocator.handle_registered(now, container) {
                            self.scheduler.handle_executor_added(grant);
                        }
                    }
                    FromExecutor::Ended(tasks) => {
                        tasks
                            .into_iter()
                            .for_each(|(id, result)| self.scheduler.handle_task_ended(id, result));
                    }
                }
            }
            abi::Event::Closed { channel, .. } if Some(channel) == self.driver => {
                self.driver = None;
                self.scheduler.handle_driver_gone();
            }
            // An executor is lost in one way only: its container completes.
            abi::Event::Closed { channel, .. } => {
                self.containers
                    .get(&channel)
                    .into_iter()
                    .for_each(|container| self.cluster.release(*container));
            }
            abi::Event::Done { operation, answer } => {
                if let Some(job) = self.operations.remove(&operation) {
                    self.scheduler.handle_operation_done(job, answer);
                }
            }
            abi::Event::DriverExited(exit) => self.exit = Some(exit),
            abi::Event::ForkEnded { .. } => {}
        }
        Ok(())
    }

    fn carry_out(&mut self, now: Duration) -> Result<()> {
        while let Some(action) = self.scheduler.poll_action() {
            match action {
                scheduler::Action::Log(event) => {
                    self.log.add(now, event);
                    self.report_by.get_or_insert(now + REPORT_INTERVAL);
                }
                scheduler::Action::TellDriver(message) => self.tell_driver(now, &message)?,
                scheduler::Action::TellExecutor(container, message) => {
                    self.executors
                        .get(&container)
                        .map(|channel| sys::send(*channel, &message))
                        .transpose()?;
                }
                scheduler::Action::DropBlocks(blocks) => sys::drop_blocks(blocks)?,
                scheduler::Action::Begin(job, operation) => match sys::begin(operation) {
                    Ok(operation) => drop(self.operations.insert(operation, job)),
                    Err(error) => self.scheduler.handle_operation_done(job, Err(error)),
                },
            }
        }
        self.allocator
            .handle_load(now, &self.scheduler.backlogs(), |container| self.scheduler.is_busy(container));
        while let Some(action) = self.allocator.poll_action() {
            match action {
                allocator::Action::Ask { size, change, locality } => {
                    self.cluster.prefer(size, locality);
                    self.cluster.ask_for_more_or_fewer(size, change);
                }
                allocator::Action::Release(container) => {
                    self.scheduler.handle_executor_leaving(container);
                    self.cluster.release(container);
                }
                allocator::Action::Start(grant) => {
                    let launch = Launch {
                        entry: Some("nmhost_executor".into()),
                        env: self.executor_env.clone(),
                        ..Launch::default()
                    };
                    self.scheduler.handle_executor_starting(&grant);
                    self.cluster.start(&grant, launch)?;
                }
                allocator::Action::ResumeDriver => self.tell_driver(now, &ToDriver::Ready)?,
                allocator::Action::Unregister(exit) => drop(self.exit.get_or_insert(exit)),
            }
        }
        Ok(())
    }

    /// The log goes first, because the driver may end the application as soon as it hears.
    fn tell_driver(&mut self, now: Duration, message: &ToDriver) -> Result<()> {
        self.log.flush(now);
        Ok(self.driver.map_or(Ok(()), |driver| sys::send(driver, message))?)
    }
}
