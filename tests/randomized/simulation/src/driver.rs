//! Runs a program's actions over the real driver's connection, and checks each answer. It is the submitter too.

use std::collections::{BTreeMap, VecDeque};

use nmhost_master::connection::{AccumulatorSink, MasterConnection, redo};
use nmhost_master::messages::{AccumulatorUpdate, JobPlan, StagePartitions, TaskId};
use nmhost_protocol::abi::{Event, Handle, Operation, SnapshotId, Staged, WriteId};
use nmhost_protocol::table::Schema;
use nmhost_protocol::{AttemptId, Exit, wire};
use nmhost_scheduler::AttemptState;

use crate::guests::Guest;
use crate::node::index_of;
use crate::port::Port;
use crate::workload::{Action, Content, Program, SaveMode};
use crate::world::{Host, SECOND, World, trace};

/// The attempt that the driver runs in, which has the number 0 in client mode.
pub type DriverId = AttemptId;

pub struct Driver {
    host: Host,
    connection: MasterConnection<Port>,
    /// The driver's channel to a master, and that master's attempt.
    master: Option<(Handle, AttemptId)>,
    unsent: VecDeque<Action>,
    sent: VecDeque<Action>,
    /// The random value of each nondeterministic task, on which all this driver's answers must agree.
    draws: BTreeMap<TaskId, u64>,
    exit: Option<Exit>,
}

struct NoAccumulators;

impl AccumulatorSink for NoAccumulators {
    fn add_update(&mut self, _: TaskId, _: AccumulatorUpdate) {}
    fn invalidate(&mut self, _: &[StagePartitions]) {}
}

fn path_of(id: DriverId, action: Action) -> String {
    match action.save {
        Some(SaveMode::Create) => format!("{}/{}", id.application, action.stage.0),
        _ => "table".into(),
    }
}

/// Stands for the driver's random number.
fn secret_of(id: DriverId) -> u64 {
    u64::from(id.application.number) << 32 | u64::from(id.number)
}

fn operation_of(connection: &MasterConnection<Port>, driver: DriverId, action: Action) -> Option<Operation> {
    let (path, schema) =
        (path_of(driver, action), Schema { partition_by: vec!["p".into()], ..Schema::default() });
    let id = WriteId { driver: secret_of(driver), job: action.stage.0, ordinal: connection.saves_to(&path) };
    Some(match action.save? {
        SaveMode::Create => Operation::CreateOutput { path },
        SaveMode::Append => Operation::AppendOutput { path, schema, id },
        SaveMode::OverwritePartitions => {
            Operation::ReplacePartitions { path, inputs: Vec::new(), schema, id }
        }
    })
}

fn submit(connection: &mut MasterConnection<Port>, id: DriverId, program: &Program, action: Action) {
    let stage = program.stages[action.stage.0 as usize].clone();
    let (mut earlier, mut left) = (BTreeMap::new(), vec![&stage]);
    while let Some(later) = left.pop() {
        for input in later.inputs.iter().filter(|input| !connection.defined.contains_key(&input.stage)) {
            let parent = &program.stages[input.stage.0 as usize];
            left.extend(earlier.insert(parent.id, parent.clone()).is_none().then_some(parent));
        }
    }
    let output = operation_of(connection, id, action);
    let plan = JobPlan {
        partitions: 0..stage.partitions,
        stage,
        snapshot: SnapshotId(0),
        snapshot_size: Default::default(),
        output: if id.number > 1 { output.map(redo) } else { output },
        save_ordinal: None,
        max_result_bytes: u64::MAX,
        only_prepares: false,
    };
    connection.submit(plan, earlier.into_values().collect()).expect("it has a master");
}

impl World {
    pub fn start_driver(&mut self, id: DriverId, host: Host) {
        let connection = MasterConnection::open(Port::new(None)).expect("it connects");
        let (unsent, sent) =
            (self.programs[&id.application].actions.iter().copied().collect(), VecDeque::new());
        self.drivers.insert(
            id,
            Driver { host, connection, master: None, unsent, sent, draws: BTreeMap::new(), exit: None },
        );
        self.run_driver(id, None);
    }

    pub fn run_driver(&mut self, id: DriverId, event: Option<Event>) {
        let Some(mut driver) = self.drivers.remove(&id) else { return };
        if driver.exit.is_none() {
            event.into_iter().for_each(|event| driver.connection.host().post(event));
            let outcome = self.drive(id, &mut driver);
            driver.exit = outcome.map_or_else(
                |message| Some(Exit { message, ..Exit::with_code(1) }),
                |done| done.then(|| Exit::with_code(0)),
            );
            if let Some(exit) = driver.exit.clone() {
                trace!(self, "the driver of {id} ends: {exit}");
                self.history.driver_exits.push((id.application, exit.clone()));
                self.after(SECOND / 1000, driver.host, move |world| {
                    world.post(Guest::Master(id), Event::DriverExited(exit))
                });
            }
        }
        let (host, calls) = (driver.host, driver.connection.host().take_calls());
        self.drivers.insert(id, driver);
        calls.into_iter().for_each(|call| self.answer(Guest::Driver(id), host, call));
    }

    /// Gives whether `main` has returned.
    fn drive(&mut self, id: DriverId, driver: &mut Driver) -> Result<bool, String> {
        // The second poll reports a lost connection that the first has only recorded.
        (0..2)
            .try_for_each(|_| driver.connection.poll(None, &mut NoAccumulators))
            .map_err(|error| error.to_string())?;
        while let Some(action) =
            driver.sent.pop_front_if(|action| !driver.connection.is_running(action.stage))
        {
            let submitted = driver.connection.jobs.remove(&action.stage).expect("it was submitted");
            submitted.end.expect("it has ended")?;
            let parts = match action.save {
                Some(_) => self.saved_parts(id, action),
                None => Some(Vec::from_iter(
                    submitted.results.iter().map(|(at, it)| (*at, wire::decode(&it.inline).unwrap())),
                )),
            };
            parts.into_iter().for_each(|parts| self.check_answer(id, action, parts, &mut driver.draws));
        }
        while let Some(action) = driver
            .unsent
            .pop_front_if(|it| driver.connection.ready && (it.overlaps || driver.sent.is_empty()))
        {
            submit(&mut driver.connection, id, &self.programs[&id.application], action);
            driver.sent.push_back(action);
        }
        Ok(driver.sent.is_empty() && driver.unsent.is_empty())
    }

    /// What a save that has succeeded has committed. It is `None` for the driver of an abandoned master whose successor
    /// has published since, because that driver's outcome is ignored.
    fn saved_parts(&mut self, id: DriverId, action: Action) -> Option<Vec<(u32, Content)>> {
        let table = self.storage.tables[&path_of(id, action)].clone();
        let table = table.borrow();
        let commits = Vec::from_iter(table.commits.iter().filter(|commit| {
            commit.write.attempt.application == id.application
                && commit.write.mode.id().is_none_or(|write| write.job == action.stage.0)
        }));
        let last = commits.last().unwrap_or_else(|| panic!("{id} has lost its save of {:?}", action.stage));
        if action.save == Some(SaveMode::Append) {
            assert!(commits.len() == 1, "{id} has appended {:?} {} times", action.stage, commits.len());
            let is_repeat =
                last.write.attempt.number < self.report(id.application).map_or(0, |it| it.attempt.number);
            self.count(if is_repeat { "appends found to be committed already" } else { "appends checked" });
        }
        let part = |(name, staged): &(String, Staged)| {
            (
                name.rsplit('-').next().unwrap().parse().unwrap(),
                self.storage.staged[staged.0.parse::<usize>().unwrap()].clone(),
            )
        };
        (id.number == 0 || last.write.attempt.number <= id.number)
            .then(|| last.parts.iter().map(part).collect())
    }

    fn check_answer(
        &mut self,
        id: DriverId,
        action: Action,
        parts: Vec<(u32, Content)>,
        draws: &mut BTreeMap<TaskId, u64>,
    ) {
        let program = &self.programs[&id.application];
        let all = 0..program.stages[action.stage.0 as usize].partitions;
        assert!(parts.iter().map(|part| part.0).eq(all), "{id} has a part missing or doubled: {parts:?}");
        for (task, draw) in parts.iter().flat_map(|(_, content)| &content.draws) {
            assert!(
                *draws.entry(*task).or_insert(*draw) == *draw,
                "{id} has used two different runs of {task:?}"
            );
        }
        let mut known = BTreeMap::new();
        for (partition, content) in parts {
            let expected = program.expected((action.stage, partition), draws, &mut known);
            assert!(content.value == expected, "{id} has a wrong answer for {:?}", (action.stage, partition));
        }
        self.count("answers checked");
    }

    /// The attempt that has a master, and its node. The outer `None` means that the submitter gets no report.
    fn master_location(&self, id: DriverId) -> Option<Option<(AttemptId, usize)>> {
        let report =
            self.report(id.application).filter(|_| self.reaches(Host::Client, Host::ResourceManager))?;
        let has_master = matches!(report.attempt_state, AttemptState::Launched | AttemptState::Running);
        Some(report.master_node.filter(|_| has_master).map(|node| (report.attempt, index_of(&node))))
    }

    pub fn connect_driver(&mut self, id: DriverId, host: Host, channel: Handle) {
        let master_location =
            if let Host::Node(node) = host { Some((id, node)) } else { self.master_location(id).flatten() };
        let Some(master_location) = master_location else {
            let closed = Event::Closed { channel, error: Some("there is no master".into()) };
            return self.after(SECOND, host, move |world| world.post(Guest::Driver(id), closed));
        };
        if self
            .drivers
            .get_mut(&id)
            .and_then(|driver| driver.master.replace((channel, master_location.0)))
            .is_some()
        {
            self.count("drivers reconnected");
        }
        self.connect_to_master(Guest::Driver(id), host, channel, master_location);
    }

    /// What each client-mode submitter does with the ResourceManager's reports.
    pub fn follow_reports(&mut self) {
        for id in Vec::from_iter(self.drivers.keys().copied().filter(|id| id.number == 0)) {
            let Some(master_location) = self.master_location(id) else { continue };
            let Driver { master, exit, .. } = &self.drivers[&id];
            if self.report(id.application).is_some_and(|report| report.finished_at.is_some()) {
                self.drivers.remove(&id);
                self.close_channels(Guest::Driver(id));
            } else if let Some(exit) = exit.clone() {
                self.tell_scheduler(nmhost_scheduler::Event::End(id.application, exit));
            } else if let Some((channel, _)) = master.filter(|(_, attempt)| {
                master_location.is_none_or(|master_location| master_location.0 != *attempt)
            }) {
                self.break_stream(channel);
            }
        }
    }
}
