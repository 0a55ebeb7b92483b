//! A job's ApplicationMaster. It runs no user code.
//!
//! The [`Allocator`] and the [`Scheduler`] decide. This file only gives them events and runs their actions.

use std::collections::{BTreeMap, VecDeque};
use std::error::Error;
use std::time::{Duration, Instant};

use nmhost_protocol::abi::{self, Handle, Sender};
use nmhost_protocol::master::Launch;
use nmhost_protocol::{Cause, ContainerId, Exit, settings, wire};

use crate::allocator::{self, Allocator};
use crate::client::{AmRmClient, Event, Input};
use crate::event_log::EventLogWriter;
use crate::messages::{FromDriver, FromExecutor, ToDriver};
use crate::scheduler::{self, PendingOperation, Scheduler};
use crate::{Config, Host};

/// While a job runs, the log and the progress are at most this old.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub struct JobMaster<H> {
    pub client: AmRmClient<H>,
    allocator: Allocator,
    scheduler: Scheduler,
    log: EventLogWriter,
    executor_env: Vec<(String, String)>,
    report_by: Option<Duration>,
    driver: Option<Handle>,
    /// The messages to resend if the driver reconnects. `None` if the driver cannot reconnect.
    unacknowledged: Option<VecDeque<ToDriver>>,
    executors: BTreeMap<ContainerId, Handle>,
    containers: BTreeMap<Handle, ContainerId>,
    operations: BTreeMap<Handle, PendingOperation>,
    exit: Option<Exit>,
}

impl<H: Host> JobMaster<H> {
    /// Registers, serves the application until it has an outcome, and unregisters.
    pub fn run(host: H) -> ! {
        let client = AmRmClient::register(host).unwrap_or_else(|error| panic!("{error}"));
        match Config::read(&client.instance_info().settings) {
            Ok(config) => {
                let mut master = Self::new(client, &config);
                let exit = master.serve().unwrap_or_else(|error| panic!("{error}"));
                master.client.unregister(exit)
            }
            Err(error) => client.unregister(Exit::bad_options(error.to_string())),
        }
    }

    /// All times that the master is given count from this call.
    pub fn new(client: AmRmClient<H>, config: &Config) -> Self {
        Self {
            executor_env: client.instance_info().settings.family(settings::EXECUTOR_ENV),
            allocator: Allocator::new(config),
            scheduler: Scheduler::new(config, client.node().clone()),
            client,
            log: EventLogWriter::start(),
            report_by: None,
            driver: None,
            unacknowledged: config.driver_outlives.then(VecDeque::new),
            executors: BTreeMap::new(),
            containers: BTreeMap::new(),
            operations: BTreeMap::new(),
            exit: None,
        }
    }

    fn serve(&mut self) -> Result<Exit> {
        let started = Instant::now();
        loop {
            let input = self.client.next_input(self.deadline().and_then(|time| started.checked_add(time)))?;
            if let Some(exit) = self.handle(started.elapsed(), input)? {
                return Ok(exit);
            }
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        [self.allocator.deadline(), self.scheduler.deadline(), self.report_by].into_iter().flatten().min()
    }

    /// Handles one input, or `None` at the deadline. Gives the application's outcome once there is one.
    pub fn handle(&mut self, now: Duration, input: Option<Input>) -> Result<Option<Exit>> {
        self.scheduler.handle_time(now);
        match input {
            Some(Input::Cluster(event)) => self.handle_cluster(now, event),
            Some(Input::Host(event)) => self.handle_host(now, event)?,
            None => {}
        }
        self.allocator.handle_time(now);
        self.run_actions(now)?;
        if let Some(exit) = self.exit.take() {
            self.scheduler.handle_driver_gone();
            self.run_actions(now)?;
            self.log.flush(now, self.client.host());
            return Ok(Some(exit));
        }
        if self.report_by.take_if(|time| *time <= now).is_some() {
            if self.log.log_running(now, self.scheduler.running()) {
                self.report_by = Some(now + REPORT_INTERVAL);
            }
            self.log.flush(now, self.client.host());
            self.client.report_progress(self.scheduler.progress());
        }
        Ok(None)
    }

    fn handle_cluster(&mut self, now: Duration, event: Event) {
        match event {
            Event::Granted(grant) => self.allocator.handle_grant(grant),
            Event::Completed { container, mut exit } => {
                if let Some(channel) = self.executors.remove(&container) {
                    self.containers.remove(&channel);
                    self.client.host().close(channel);
                }
                // An executor returns only when its channel has closed.
                if exit.is_success() {
                    exit = Exit::new(Cause::Lost, format!("{container} lost its ApplicationMaster"));
                }
                self.scheduler.handle_executor_removed(container, &exit);
                self.allocator.handle_completed(now, container, exit);
            }
            Event::Refused { resources, reason } => {
                self.allocator.handle_refusal(resources, &reason);
                self.scheduler.handle_size_refused(resources, &reason);
            }
            Event::Preempting { container, .. } => {
                self.allocator.handle_retiring(container);
                self.scheduler.handle_executor_leaving(container);
            }
            Event::Draining { node, .. } => self.scheduler.handle_draining(node),
            Event::Resumed { node } => self.scheduler.handle_drain_ended(&node),
            Event::NodeLost { node } => self.scheduler.handle_node_lost(&node),
        }
    }

    /// A driver that reconnects resubmits its jobs, so it must not be told that they were cancelled.
    fn handle_driver_lost(&mut self, now: Duration) -> Result<()> {
        let Some(channel) = self.driver.take() else { return Ok(()) };
        self.client.host().close(channel);
        self.scheduler.handle_driver_gone();
        self.run_actions(now)
    }

    fn handle_host(&mut self, now: Duration, event: abi::Event) -> Result<()> {
        match event {
            abi::Event::Accepted { channel, from: Sender::Driver } => {
                self.handle_driver_lost(now)?;
                self.driver = Some(channel);
                self.unacknowledged
                    .iter()
                    .flatten()
                    .try_for_each(|message| self.client.host().send(channel, message))?;
            }
            abi::Event::Accepted { channel, from: Sender::Container(container) } => {
                self.executors.insert(container, channel);
                self.containers.insert(channel, container);
            }
            abi::Event::Message { channel, message } if Some(channel) == self.driver => {
                match wire::decode(&message)? {
                    FromDriver::Start => self.allocator.handle_context(now),
                    FromDriver::Reconnected => self.scheduler.handle_driver_reconnected(),
                    FromDriver::Ack => drop(self.unacknowledged.as_mut().and_then(VecDeque::pop_front)),
                    FromDriver::Define(stages) => self.scheduler.handle_stages(stages),
                    FromDriver::Delivered(stage, checksums) => {
                        self.scheduler.handle_delivered(stage, checksums)
                    }
                    FromDriver::Record(event) => {
                        self.log.add(now, event);
                        self.tell_driver(now, ToDriver::Recorded)?
                    }
                    FromDriver::PinNodes => self.scheduler.handle_pin_nodes(),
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
                self.handle_driver_lost(now)?
            }
            abi::Event::Closed { channel, error } => {
                let Some(&container) = self.containers.get(&channel) else { return Ok(()) };
                match error {
                    Some(error) => {
                        let why = format!("the ApplicationMaster lost touch with {container}: {error}");
                        self.scheduler.handle_executor_removed(container, &Exit::new(Cause::Lost, why));
                        self.allocator.handle_retiring(container);
                    }
                    // The executor has ended. Only its container's exit says whether its tasks are at fault.
                    None => self.client.release(container),
                }
            }
            abi::Event::Done { operation, answer } => {
                if let Some(pending) = self.operations.remove(&operation) {
                    self.scheduler.handle_operation_done(pending, answer);
                }
            }
            abi::Event::DriverExited(exit) => self.exit = Some(exit),
            abi::Event::ForkEnded { .. } => {}
        }
        Ok(())
    }

    fn run_actions(&mut self, now: Duration) -> Result<()> {
        while let Some(action) = self.scheduler.poll_action() {
            match action {
                scheduler::Action::Log(event) => {
                    self.log.add(now, event);
                    self.report_by.get_or_insert(now + REPORT_INTERVAL);
                }
                scheduler::Action::TellDriver(message) => self.tell_driver(now, message)?,
                scheduler::Action::TellExecutor(container, message) => {
                    self.report_by.get_or_insert(now + REPORT_INTERVAL);
                    self.executors
                        .get(&container)
                        .map(|channel| self.client.host().send(*channel, &message))
                        .transpose()?;
                }
                scheduler::Action::DropBlocks(blocks) => self.client.host().drop_blocks(blocks)?,
                scheduler::Action::Begin(pending, operation) => match self.client.host().begin(operation) {
                    Ok(operation) => drop(self.operations.insert(operation, pending)),
                    Err(error) => self.scheduler.handle_operation_done(pending, Err(error)),
                },
                scheduler::Action::Replace(container) => self.allocator.handle_replaced(container),
                scheduler::Action::Retire(container) => self.allocator.handle_retiring(container),
                scheduler::Action::Avoid(nodes) => self.allocator.handle_avoid(nodes),
                scheduler::Action::Vacated(node) => self.client.vacate(node),
            }
        }
        self.allocator
            .handle_load(now, &self.scheduler.backlogs(), |container| self.scheduler.is_busy(container));
        while let Some(action) = self.allocator.poll_action() {
            match action {
                allocator::Action::Ask { size, change, locality } => {
                    self.client.prefer(size, locality);
                    self.client.ask_for_more_or_fewer(size, change);
                }
                allocator::Action::Release(container) => {
                    self.scheduler.handle_executor_leaving(container);
                    self.client.release(container);
                }
                allocator::Action::Start(grant) => {
                    let mut launch = Launch::default().entry("nmhost_executor");
                    launch.env.clone_from(&self.executor_env);
                    self.scheduler.handle_executor_starting(&grant);
                    self.client.start(&grant, launch)?;
                }
                allocator::Action::ResumeDriver => self.tell_driver(now, ToDriver::Ready)?,
                allocator::Action::Unregister(exit) => drop(self.exit.get_or_insert(exit)),
            }
        }
        Ok(())
    }

    /// The event log is flushed first, because the driver may end the application on receiving the message.
    fn tell_driver(&mut self, now: Duration, message: ToDriver) -> Result<()> {
        self.log.flush(now, self.client.host());
        self.driver.map(|driver| self.client.host().send(driver, &message)).transpose()?;
        if let Some(unacknowledged) = self.unacknowledged.as_mut().filter(|_| message.needs_ack()) {
            unacknowledged.push_back(message);
        }
        Ok(())
    }
}
