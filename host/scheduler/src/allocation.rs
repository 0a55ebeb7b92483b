//! Who gets the next container.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use nmhost_protocol::master::{FromResourceManager, Grant};
use nmhost_protocol::{ApplicationId, ContainerId, Resources};

use crate::application::{Application, Container, Phase, Want, is_master};
use crate::holds::FIRST_PATIENCE;
use crate::node::NodeIndex;
use crate::partition::PartitionIndex;
use crate::placement::Obstacle;
use crate::policy::ROOT;
use crate::shares::{Holder, Lane, ShareId, Shares};
use crate::{Action, AttemptReport, Scheduler};

/// So many of those whose turn it was, but who did not fit, are considered for a reservation.
const MAX_PASSED: usize = 8;

/// Grants go to each master in one message.
pub type Grants = BTreeMap<ApplicationId, Vec<Grant>>;
pub type Passed = (ApplicationId, Want, Obstacle);

impl Scheduler {
    /// Hands out containers one at a time, each to whoever is next, until none fits.
    pub(crate) fn allocate(&mut self) {
        if self.is_recovering() {
            return;
        }
        let mut grants = Grants::new();
        for partition in 0..self.partitions.len() {
            loop {
                self.keep_promises(&mut grants);
                if !self.serve_next(partition, &mut grants) {
                    break;
                }
            }
        }
        for (id, grants) in grants {
            self.tell_master(id, FromResourceManager::Granted(grants));
        }
    }

    /// Gives whether anything changed.
    fn serve_next(&mut self, index: PartitionIndex, grants: &mut Grants) -> bool {
        let (partition, mut passed, mut short_of_room) = (&self.partitions[index], Vec::new(), false);
        let mut offer = |application: &Application| {
            for (want, demand) in application.wants() {
                let id = application.attempt.application;
                let obstacle = match self.place(application, want) {
                    Ok(node) => return ControlFlow::Break((id, want, node)),
                    Err(obstacle) => obstacle,
                };
                short_of_room |=
                    want == Want::Master && matches!(obstacle, Obstacle::NoRoom | Obstacle::Limit(_));
                let passable =
                    matches!(obstacle, Obstacle::NoRoom | Obstacle::Limit(_) | Obstacle::Crowded(_));
                if passable
                    && passed.len() < MAX_PASSED
                    && demand.holds.is_empty()
                    && application.reserves_from <= self.now
                {
                    passed.push((id, want, obstacle));
                }
            }
            ControlFlow::Continue(())
        };
        let shares = &partition.shares;
        let master =
            partition.masters_stirred.then(|| self.visit(shares, ROOT, Lane::Masters, true, &mut offer));
        let master = master.and_then(ControlFlow::break_value);
        let next = master.or_else(|| {
            shares.wished.smallest().find(|size| partition.free.has(*size))?;
            self.visit(shares, ROOT, Lane::Workers, true, &mut offer).break_value()
        });
        self.partitions[index].masters_stirred = master.is_some() || short_of_room;
        let Some((id, want, node)) = next else { return false };
        if !passed.into_iter().any(|passed| passed.0 != id && self.reserve(passed, id, want)) {
            self.grant(id, want, node, grants);
        }
        true
    }

    /// Visits the applications that wait in a lane, in turn. With `skip_full`, not those at a limit.
    pub(crate) fn visit<T>(
        &self,
        shares: &Shares,
        id: ShareId,
        lane: Lane,
        skip_full: bool,
        visitor: &mut impl FnMut(&Application) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        let share = &shares[id];
        match (&share.holder, lane) {
            (Holder::Application(id), _) => visitor(&self.applications[id]),
            (Holder::User(_), Lane::Masters) => {
                self.first_in_line(shares, id).map_or(ControlFlow::Continue(()), visitor)
            }
            (_, Lane::Workers) if skip_full && share.load.used().cores >= share.limit.cores => {
                ControlFlow::Continue(())
            }
            _ => {
                share.waiting(lane).try_for_each(|child| self.visit(shares, child, lane, skip_full, visitor))
            }
        }
    }

    /// A user's masters start in order, but one that could not run even alone holds nobody up.
    pub(crate) fn first_in_line(&self, shares: &Shares, user: ShareId) -> Option<&Application> {
        let mut line = shares[user].waiting(Lane::Masters).filter_map(|child| match shares[child].holder {
            Holder::Application(id) => Some(&*self.applications[&id]),
            _ => None,
        });
        line.find(|it| self.could_ever_run(&it.submission, it.queue, it.partition).is_ok())
    }

    pub(crate) fn grant(&mut self, id: ApplicationId, want: Want, index: NodeIndex, grants: &mut Grants) {
        let (now, application) = (self.now, self.applications.get_mut(&id).expect("it waits"));
        let demand = application.demands.get_mut(&want).expect("it is wanted");
        demand.granted += 1;
        let resources = demand.resources;
        // A hold that is no longer needed, or whose place under a limit this container takes.
        let replaced = demand.holds.last().copied();
        application.begin_waiting(now);
        application.patience = FIRST_PATIENCE;
        let was_told = application.told.take_if(|(_, had_no_worker)| *had_no_worker).is_some();
        let (attempt, node) = (application.attempt, self.nodes[index].id.clone());
        match want {
            Want::Master => {
                (application.phase, application.master_node) = (Phase::Launched, Some(node.clone()));
                application.master_incarnation = self.nodes[index].offer.incarnation;
                application.attempts.push(AttemptReport {
                    id: attempt,
                    node,
                    started_at: now,
                    finished_at: None,
                    exit: None,
                });
                self.partitions[application.partition].gate.take_if(|(first, _)| *first == id);
                self.partitions[application.partition].masters_stirred = true;
                self.save(id);
                self.start_master(id, index);
            }
            Want::Ask(ask) => {
                application.last_container += 1;
                application.last_node = Some(index);
                let container =
                    ContainerId { attempt, epoch: self.term.epoch, number: application.last_container };
                self.book(container, index, resources);
                self.actions.push_back(Action::Grant { node: node.clone(), container, resources });
                let rack = self.nodes[index].rack.clone();
                grants.entry(id).or_default().push(Grant { container, ask, node, rack, resources });
            }
        }
        self.actions.extend((was_told || want == Want::Master).then_some(Action::Changed(id)));
        replaced.into_iter().for_each(|hold| self.drop_hold(hold));
    }

    /// An attempt's number is stored before this, so its master's id needs no epoch to be unique.
    pub(crate) fn start_master(&mut self, id: ApplicationId, index: NodeIndex) {
        let application = self.application_mut(id);
        application.last_container = 1;
        let (container, resources) = (application.container_id(1), application.submission.master);
        self.book(container, index, resources);
        self.actions.push_back(Action::StartMaster {
            node: self.nodes[index].id.clone(),
            container,
            resources,
        });
    }

    /// Counts the container in its application and on its node, where it opens the attempt if need be.
    pub(crate) fn book(&mut self, container: ContainerId, index: NodeIndex, resources: Resources) {
        let ContainerId { attempt, epoch, number } = container;
        let application = self.applications.get_mut(&attempt.application).expect("it has not ended");
        application.meter.advance(self.now, application.load.used());
        application
            .containers
            .insert(number, Container { epoch, node: index, resources, granted_at: self.now });
        let held = application.nodes.entry(index).or_insert_with(|| {
            let node = self.nodes[index].id.clone();
            let master_node = application.master_node.clone().expect("its master is placed first");
            self.nodes[index].attempts.insert(attempt);
            self.actions.push_back(Action::OpenAttempt { node, attempt, master_node });
            Resources::default()
        });
        if is_master(container) {
            application.load.masters += resources;
        } else {
            *held += resources;
            application.load.workers += resources;
        }
        self.change_node(index, |node| {
            node.containers.insert(container);
            if is_master(container) {
                node.masters += 1;
                node.load.masters += resources;
            } else {
                node.load.workers += resources;
            }
        });
        self.restate(attempt.application);
    }
}
