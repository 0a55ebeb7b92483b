//! Several writers and a reader on one table, with no cluster around them, so that they meet at every step.
//!
//! A writer may die or freeze at any request, and a request may fail before or after it takes effect. A writer that
//! fails or falls silent gets a further attempt, while the frozen one may still wake.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use nmhost_protocol::abi::{ErrorKind, HostError, Staged, WriteId, WriteSummary};
use nmhost_protocol::commit::{self, LOG_FOLDER, Mode, Write};
use nmhost_protocol::table::Schema;
use nmhost_protocol::{ApplicationId, AttemptId};

use crate::reader;
use crate::table::{Files, Intent, Store, Table, Task};
use crate::world::SECOND;

/// Faults stop from this attempt on, so that every write ends.
const FIRST_SAFE_ATTEMPT: u32 = 4;

/// An application that makes one write.
struct Application {
    mode: Mode,
    partitions: Vec<u32>,
    attempt: Rc<Cell<u32>>,
    has_succeeded: bool,
}

type Writer = (AttemptId, Task<Result<(), HostError>>);

struct Writers {
    random: Rng,
    now: Duration,
    table: Rc<RefCell<Table>>,
    applications: Vec<Application>,
    /// By when each goes on, and its token.
    tasks: BTreeMap<(Duration, u64), Writer>,
    has_faults: bool,
    /// Attempts start within this time. If it is long, whole commits fall between the steps of a listing.
    spread_millis: u64,
    counts: BTreeMap<&'static str, u64>,
}

/// Runs one seed, and panics if a check fails. Gives how often each notable event happened.
pub fn run(seed: u64) -> BTreeMap<&'static str, u64> {
    let mut random = Rng::with_seed(seed);
    // Where stamps are costly, a table of another engine that has no log yet is not watched from above.
    let (has_cheap_stamps, has_faults) = (random.bool(), random.u8(..4) > 0);
    let foreign =
        (0..3).filter(|_| has_cheap_stamps && random.bool()).map(|partition| format!("p={partition}/old"));
    let table = Table::with(Files::from_iter(foreign));
    let (now, applications, tasks, counts) = Default::default();
    let spread_millis = [50, 500, 3000][random.usize(..3)];
    let mut writers =
        Writers { spread_millis, random, now, table: table.clone(), applications, tasks, has_faults, counts };
    for _ in 0..writers.random.usize(2..=4) {
        writers.add_application();
    }
    while !writers.tasks.is_empty() {
        let (start, most) =
            (reader::STARTS[writers.random.usize(..3)], [2, 8, 60][writers.random.usize(..3)]);
        let odds = writers.random.u8(1..20);
        let is_read = reader::read(&table, start, has_cheap_stamps, || {
            {
                // The writers stand still for most of a listing, so that it often sees no journal.
                let steps = if writers.random.u8(..odds) == 0 { writers.random.u32(..most) } else { 0 };
                (0..steps).for_each(|_| writers.step())
            }
        });
        writers.count(if is_read { "table listings checked" } else { "table listings repeated" });
        writers.step();
    }
    writers.check_the_end();
    writers.counts
}

impl Writers {
    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    fn add_application(&mut self) {
        let id = WriteId { driver: self.random.u64(..), job: 0, ordinal: 0 };
        let modes = [
            Mode::Append(id),
            Mode::Append(id),
            Mode::OverwritePartitions(id),
            Mode::OverwritePartitions(id),
            Mode::OverwriteTable,
        ];
        let partitions = (0..self.random.usize(1..=3)).map(|_| self.random.u32(..3)).collect();
        let (mode, attempt) = (modes[self.random.usize(..modes.len())], Rc::default());
        self.applications.push(Application { mode, partitions, attempt, has_succeeded: false });
        self.start_attempt(self.applications.len() - 1);
    }

    fn start_attempt(&mut self, index: usize) {
        let Application { mut mode, ref partitions, attempt: ref current, .. } = self.applications[index];
        current.set(current.get() + 1);
        assert!(current.get() < 50, "a write never succeeds");
        let attempt = ApplicationId { cluster: 1, number: index as u32 }.attempt(current.get());
        // In cluster mode each attempt has a driver of its own.
        if let (Mode::Append(id) | Mode::OverwritePartitions(id), 0) = (&mut mode, index % 2) {
            id.driver = self.random.u64(..);
        }
        let schema = Schema { partition_by: vec!["p".into()], ..Schema::default() };
        let (write, token) =
            (Write { path: "table".into(), attempt, mode, schema, inputs: Vec::new() }, self.random.u64(..));
        let part =
            |(task, partition)| (format!("p={partition}/part-{task}"), Staged(format!("{token}-{task}")));
        let parts = Vec::from_iter(partitions.iter().enumerate().map(part));
        let store = Store {
            table: self.table.clone(),
            intent: Some(Intent { write: write.clone(), token, parts: parts.clone() }),
            timer: Rc::default(),
            random: RefCell::new(self.random.fork()),
            failure_odds: (self.has_faults && attempt.number < FIRST_SAFE_ATTEMPT).then_some(60),
        };
        let (timer, current) = (store.timer.clone(), current.clone());
        let future = Box::pin(async move {
            let confirm = async {
                if current.get() == attempt.number {
                    Ok(())
                } else {
                    Err(HostError::new(ErrorKind::Denied, "stale"))
                }
            };
            commit::check(&store, &write, None).await?;
            commit::commit(
                &store,
                &write,
                token,
                parts,
                WriteSummary { rows: 1, ..Default::default() },
                confirm,
            )
            .await
        });
        self.tasks.insert(
            (self.now + Duration::from_millis(self.random.u64(..self.spread_millis)), token),
            (attempt, Task { future, timer }),
        );
    }

    fn step(&mut self) {
        let Some(((time, token), (attempt, mut task))) = self.tasks.pop_first() else { return };
        self.now = self.now.max(time);
        let index = attempt.application.number as usize;
        let is_current = self.applications[index].attempt.get() == attempt.number;
        let mut wakes_at = match task.poll(self.now) {
            Ok(Ok(())) => return self.applications[index].has_succeeded |= is_current,
            Ok(Err(error)) => {
                assert!(self.has_faults, "with no fault, {attempt} failed: {error}");
                return if is_current {
                    self.start_attempt(index)
                };
            }
            Err(time) => time,
        };
        if self.has_faults && attempt.number < FIRST_SAFE_ATTEMPT && self.random.u32(..60) == 0 {
            let dies = self.random.bool();
            self.count(if dies { "table writers killed" } else { "table writers frozen" });
            if is_current && (dies || self.random.bool()) {
                self.start_attempt(index);
            }
            if dies {
                return;
            }
            wakes_at += [SECOND / 10, SECOND, 16 * SECOND, 40 * SECOND][self.random.usize(..4)]
                .mul_f64(1.0 + self.random.f64() / 10.0);
        }
        self.tasks.insert((wakes_at, token), (attempt, task));
    }

    fn check_the_end(&mut self) {
        // One more writer recovers what the dead have left.
        self.has_faults = false;
        self.add_application();
        while !self.tasks.is_empty() {
            self.step();
        }
        let table = self.table.borrow();
        assert!(table.states.last() == Some(&table.data_files()), "the table has {:?}", table.data_files());
        let log = Vec::from_iter(table.objects.keys().filter(|path| path.starts_with(LOG_FOLDER)));
        assert!(log.len() == 1, "the log has {log:?}");
        for (number, application) in (0..).zip(&self.applications) {
            let is_own = |commit: &Intent| commit.write.attempt.application.number == number;
            assert!(application.has_succeeded && table.commits.iter().any(is_own), "write {number} is lost");
            // Once the whole table has been replaced, a retry rightly adds its rows again.
            for commits in table.commits.split(|commit| commit.write.mode == Mode::OverwriteTable) {
                assert!(
                    commits.iter().filter(|commit| is_own(commit)).count() <= 1,
                    "write {number} is doubled"
                );
            }
            let attempts = table
                .commits
                .iter()
                .filter(|commit| is_own(commit))
                .map(|commit| commit.write.attempt.number);
            assert!(attempts.is_sorted(), "an attempt of write {number} has committed after its successor");
        }
    }
}
