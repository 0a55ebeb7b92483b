//! Keeps the wanted number of executors alive. It does no I/O, and is told the time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use nmhost_protocol::master::Grant;
use nmhost_protocol::{Cause, ContainerId, Exit, settings};

use super::config::Config;

/// Once one executor has registered, the driver waits this long for the others that were granted.
/// Otherwise a short job would run on whichever node happened to have its module compiled.
const STRAGGLER_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
pub enum Action {
    Ask(u32),
    Start(Grant),
    ResumeDriver,
    Unregister(Exit),
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    AwaitingContext { until: Option<Duration> },
    AwaitingExecutors { until: Option<Duration> },
    Running,
}

pub struct Allocator {
    wanted: u32,
    max_failures: u32,
    failures: u32,
    first_failure: Option<Exit>,
    phase: Phase,
    /// Started, and not yet registered.
    starting: BTreeMap<ContainerId, Grant>,
    actions: VecDeque<Action>,
}

impl Allocator {
    /// Times count from now.
    pub fn new(config: &Config) -> Self {
        Self {
            wanted: config.executors,
            max_failures: config.max_executor_failures,
            failures: 0,
            first_failure: None,
            phase: Phase::AwaitingContext { until: config.context_wait },
            starting: BTreeMap::new(),
            actions: VecDeque::new(),
        }
    }

    pub fn handle_context(&mut self) {
        if let Phase::AwaitingContext { .. } = self.phase {
            self.phase = Phase::AwaitingExecutors { until: None };
            self.actions.push_back(Action::Ask(self.wanted));
        }
    }

    pub fn handle_grant(&mut self, grant: Grant) {
        self.starting.insert(grant.container, grant.clone());
        self.actions.push_back(Action::Start(grant));
    }

    /// Gives the executor's grant, unless it has completed meanwhile.
    pub fn handle_registered(&mut self, now: Duration, container: ContainerId) -> Option<Grant> {
        let grant = self.starting.remove(&container)?;
        if let Phase::AwaitingExecutors { until } = &mut self.phase {
            until.get_or_insert(now + STRAGGLER_WAIT);
            if self.starting.is_empty() {
                self.resume_driver();
            }
        }
        Some(grant)
    }

    pub fn handle_completed(&mut self, container: ContainerId, exit: Exit) {
        self.starting.remove(&container);
        if !matches!(exit.cause, Cause::Lost | Cause::Killed) {
            self.failures += 1;
            let first = self.first_failure.get_or_insert(exit);
            if self.failures >= self.max_failures {
                let message = format!(
                    "executors failed {} times, which is all that {} allows; the first: {first}",
                    self.failures,
                    settings::EXECUTOR_MAX_FAILURES
                );
                return self.actions.push_back(Action::Unregister(Exit::new(Cause::Lost, message)));
            }
        }
        self.actions.push_back(Action::Ask(1));
    }

    pub fn handle_refusal(&mut self, reason: String) {
        self.actions.push_back(Action::Unregister(Exit::new(Cause::Refused, reason)));
    }

    pub fn deadline(&self) -> Option<Duration> {
        match self.phase {
            Phase::AwaitingContext { until } | Phase::AwaitingExecutors { until } => until,
            Phase::Running => None,
        }
    }

    pub fn handle_time(&mut self, now: Duration) {
        let Some(deadline) = self.deadline().filter(|deadline| *deadline <= now) else { return };
        if let Phase::AwaitingContext { until } = &mut self.phase {
            *until = None;
            let message = format!(
                "main did not call SparkContext::new() within {deadline:?}; call it sooner, or raise {}",
                settings::CONTEXT_WAIT
            );
            self.actions.push_back(Action::Unregister(Exit::new(Cause::TimedOut, message)));
        } else {
            self.resume_driver();
        }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    fn resume_driver(&mut self) {
        self.phase = Phase::Running;
        self.actions.push_back(Action::ResumeDriver);
    }
}
