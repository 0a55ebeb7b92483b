//! What must hold at the end, and what is noted on the way in order to check it.

use std::collections::BTreeSet;

use nmhost_protocol::{ApplicationId, AttemptId, ContainerId, Exit};
use nmhost_scheduler::{Action, ApplicationReport};

use crate::faults::{Fault, TOLERATED};
use crate::messages::TaskId;
use crate::workload::BUG;
use crate::world::World;

/// What an application says when it has passed a limit on retries.
const LIMITS: [&str; 5] =
    ["times; the", "executors failed", "which ran the ApplicationMaster", "in a row", "run again"];

#[derive(Default)]
pub struct Witness {
    pub faults: Vec<Fault>,
    /// Those that have yet to strike, or to be put right.
    pub faults_to_come: u32,
    pub granted: BTreeSet<ContainerId>,
    pub computed: BTreeSet<(ApplicationId, TaskId)>,
    pub recomputed: BTreeSet<ApplicationId>,
    pub driver_exits: Vec<(ApplicationId, Exit)>,
    given_up: BTreeSet<AttemptId>,
    pub is_over: bool,
}

impl Witness {
    pub fn see(&mut self, action: &Action) {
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
            !(is_current && self.witness.given_up.contains(&attempt)),
            "{attempt} was given up, and may publish"
        );
        is_current
    }

    pub fn describe(&self) -> String {
        let reports = Vec::from_iter(self.programs.keys().map(|id| self.report(*id)));
        let stays = Vec::from_iter(self.nodes.iter().map(|node| Vec::from_iter(node.stays.keys())));
        format!(
            "after {:?}, the nodes hold {stays:?}, and the applications are {reports:#?}",
            self.witness.faults
        )
    }

    /// A container that is left behind keeps this from ever being so, and shows as a hang.
    pub fn check_for_the_end(&mut self) {
        let reports =
            self.programs.keys().map(|id| self.report(*id).filter(|report| report.finished_at.is_some()));
        let Some(reports) = reports.collect::<Option<Vec<_>>>() else { return };
        if self.witness.faults_to_come > 0 || self.nodes.iter().any(|node| !node.stays.is_empty()) {
            return;
        }
        assert!(self.masters.is_empty() && self.executors.is_empty(), "a guest has outlived its container");
        for node in self.resource_manager.scheduler.iter().flat_map(|scheduler| scheduler.nodes()) {
            assert!(node.containers == 0 && node.used == Default::default(), "room is left booked: {node:?}");
        }
        for report in reports {
            let verdict = self.verdict(&report);
            self.count(verdict);
        }
        self.witness.is_over = true;
    }

    fn verdict(
        &self,
        ApplicationReport { id, exit, preempted_containers, .. }: &ApplicationReport,
    ) -> &'static str {
        let (exit, program) = (exit.as_ref().expect("it has finished"), &self.programs[id]);
        let Witness { faults, driver_exits, recomputed, .. } = &self.witness;
        let says = |text| exit.message.contains(text);
        if faults.iter().all(|fault| *fault == Fault::Drain)
            && !program.speculates
            && program.doomed.is_none()
        {
            assert!(!recomputed.contains(id) || *preempted_containers > 0, "a drain made {id} repeat a task");
        }
        // A bad node fails any number of tasks while no other is to be had, and three crashes end two executors' job.
        let crashes = faults.iter().filter(|fault| **fault == Fault::ExecutorCrash).count();
        let is_cornered = faults.contains(&Fault::BadNode) && (faults.len() > 1 || self.programs.len() > 1);
        let may_pass_a_limit = faults.len() > TOLERATED || is_cornered || crashes == TOLERATED;
        if exit.is_success() {
            assert!(driver_exits.contains(&(*id, exit.clone())), "{id} succeeded, though its driver did not");
            "applications succeeded"
        } else if program.doomed.is_some()
            && (says(BUG) || says("task 0 failed 4 times") && !faults.is_empty())
        {
            "applications failed of their own bug"
        } else if program.unstable.is_some() && says("came out differently") {
            "applications failed since a rerun differed"
        } else if may_pass_a_limit && LIMITS.into_iter().any(says) {
            "applications failed at a limit on retries"
        } else {
            panic!("{id} failed after just {faults:?}: {exit}")
        }
    }
}
