//! The invariants that must hold at the end, and the history that is recorded to check them.

use std::collections::BTreeSet;

use nmhost_master::messages::TaskId;
use nmhost_protocol::{ApplicationId, AttemptId, ContainerId, Exit};
use nmhost_scheduler::{Action, ApplicationReport};

use crate::faults::{Fault, TOLERATED};
use crate::workload::BUG;
use crate::world::World;

/// Parts of the messages with which an application fails when it exceeds a limit on retries.
const LIMITS: [&str; 5] =
    ["times; the", "executors failed", "which ran the ApplicationMaster", "in a row", "run again"];

#[derive(Default)]
pub struct History {
    pub faults: Vec<Fault>,
    /// How many faults have yet to be injected or repaired.
    pub pending_faults: u32,
    pub granted: BTreeSet<ContainerId>,
    pub computed: BTreeSet<(ApplicationId, TaskId)>,
    pub recomputed: BTreeSet<ApplicationId>,
    pub driver_exits: Vec<(ApplicationId, Exit)>,
    given_up: BTreeSet<AttemptId>,
    pub is_over: bool,
}

impl History {
    pub fn record(&mut self, action: &Action) {
        match action {
            Action::CloseAttempt { attempt, .. } => _ = self.given_up.insert(*attempt),
            Action::StartMaster { container: ContainerId { attempt, .. }, .. } => {
                self.given_up.extend((1..attempt.number).map(|number| attempt.application.attempt(number)));
            }
            _ => {}
        }
    }
}

impl World {
    /// What a master's node asks before it publishes.
    pub fn confirm(&self, attempt: AttemptId) -> bool {
        let is_current =
            self.resource_manager.scheduler.as_ref().expect("it was reached").is_current(attempt);
        assert!(
            !(is_current && self.history.given_up.contains(&attempt)),
            "{attempt} was given up, and may publish"
        );
        is_current
    }

    pub fn describe(&self) -> String {
        let reports = Vec::from_iter(self.programs.keys().map(|id| self.report(*id)));
        let attempts = Vec::from_iter(self.nodes.iter().map(|node| Vec::from_iter(node.attempts.keys())));
        format!(
            "after {:?}, the nodes hold {attempts:?}, and the applications are {reports:#?}",
            self.history.faults
        )
    }

    /// A leaked container keeps the run from ever ending, and so shows as a hang.
    pub fn check_for_the_end(&mut self) {
        let reports =
            self.programs.keys().map(|id| self.report(*id).filter(|report| report.finished_at.is_some()));
        let Some(reports) = reports.collect::<Option<Vec<_>>>() else { return };
        if self.history.pending_faults > 0 || self.nodes.iter().any(|node| !node.attempts.is_empty()) {
            return;
        }
        assert!(self.masters.is_empty() && self.executors.is_empty(), "a guest has outlived its container");
        for node in self.resource_manager.scheduler.iter().flat_map(|scheduler| scheduler.nodes()) {
            assert!(node.containers == 0 && node.used == Default::default(), "room is left booked: {node:?}");
        }
        for report in reports {
            let classify_outcome = self.classify_outcome(&report);
            self.count(classify_outcome);
        }
        self.history.is_over = true;
    }

    fn classify_outcome(
        &self,
        ApplicationReport { id, exit, preempted_containers, .. }: &ApplicationReport,
    ) -> &'static str {
        let (exit, program) = (exit.as_ref().expect("it has finished"), &self.programs[id]);
        let History { faults, driver_exits, recomputed, .. } = &self.history;
        let says = |text| exit.message.contains(text);
        if faults.iter().all(|fault| *fault == Fault::Drain)
            && !program.speculates
            && program.failing_task.is_none()
        {
            assert!(!recomputed.contains(id) || *preempted_containers > 0, "a drain made {id} repeat a task");
        }
        // A bad node fails any number of tasks while no other is available. Three crashes fail a job of two executors.
        let crashes = faults.iter().filter(|fault| **fault == Fault::ExecutorCrash).count();
        let may_have_no_good_node =
            faults.contains(&Fault::BadNode) && (faults.len() > 1 || self.programs.len() > 1);
        let may_exceed_a_limit = faults.len() > TOLERATED || may_have_no_good_node || crashes == TOLERATED;
        if exit.is_success() {
            assert!(driver_exits.contains(&(*id, exit.clone())), "{id} succeeded, though its driver did not");
            "applications succeeded"
        } else if program.failing_task.is_some()
            && (says(BUG) || says("task 0 failed 4 times") && !faults.is_empty())
        {
            "applications failed of their own bug"
        } else if program.nondeterministic.is_some()
            && (says("came out differently") || says("not known to be the same"))
        {
            "applications failed since a rerun differed"
        } else if may_exceed_a_limit && LIMITS.into_iter().any(says) {
            "applications failed at a limit on retries"
        } else {
            panic!("{id} failed after just {faults:?}: {exit}")
        }
    }
}
