//! Random programs, and what they must give.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use fastrand::Rng;
use nmhost_master::messages::{BlockDependency, Profile, RddId, StagePlan, TaskId};
use nmhost_protocol::Resources;
use nmhost_protocol::settings::{self, Settings};
use nmhost_protocol::units::GIB;
use nmhost_scheduler::{DEFAULT_QUEUE, Submission};
use serde::{Deserialize, Serialize};

/// The error of the task that always fails.
pub const BUG: &str = "the program has a bug";

#[derive(Debug)]
pub struct Program {
    pub in_client: bool,
    /// A stage's id is its place here.
    pub stages: Vec<StagePlan>,
    pub actions: Vec<Action>,
    /// A stage whose tasks give a different result each time.
    pub nondeterministic: Option<RddId>,
    /// A task that always fails.
    pub failing_task: Option<TaskId>,
    pub speculates: bool,
    /// `None` is dynamic allocation.
    executors: Option<u32>,
    cores: u32,
    pub longest_task_millis: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Action {
    pub stage: RddId,
    pub save: Option<SaveMode>,
    /// The action is submitted without waiting for the one before.
    pub overlaps: bool,
}

/// A new output has a folder of its own. The other saves of all applications go to one table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SaveMode {
    Create,
    Append,
    OverwritePartitions,
}

/// What a task makes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Content {
    pub value: u64,
    /// The random value of each nondeterministic task that went into this content.
    pub draws: BTreeMap<TaskId, u64>,
}

pub fn mix(task: TaskId, inputs: &[u64], draw: Option<u64>) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((task, inputs, draw))
}

impl Program {
    pub fn random(random: &mut Rng) -> Self {
        let (stored, actions) = (random.u32(1..=4), random.u32(1..=3));
        let mut stages = Vec::<StagePlan>::new();
        for id in 0..stored + actions {
            let most = if random.u8(..8) == 0 { 16 } else { 5 };
            let (mut partitions, mut inputs) = (random.u32(1..=most), Vec::<BlockDependency>::new());
            for _ in 0..id.min(random.u32(1..=2)) {
                // Mostly the latest, which makes chains.
                let earlier = id.min(stored);
                let parent =
                    &stages[if random.bool() { earlier - 1 } else { random.u32(..earlier) } as usize];
                let is_narrow = inputs.is_empty() && random.u8(..3) == 0;
                if is_narrow {
                    partitions = parent.partitions;
                }
                inputs.push(BlockDependency {
                    tasks: 0..partitions,
                    stage: parent.id,
                    first: is_narrow.then_some(0),
                });
            }
            let name = format!("stage {id}");
            stages.push(StagePlan {
                id: RddId(id),
                name,
                partitions,
                seed: id.into(),
                inputs,
                profile: Profile::default(),
            });
        }
        let action = |id| {
            let save = [SaveMode::Create, SaveMode::Append, SaveMode::OverwritePartitions]
                .get(random.usize(..6))
                .copied();
            // As in the SDK, a driver makes one save to a table at a time.
            let overlaps = random.u8(..4) == 0 && save.is_none_or(|mode| mode == SaveMode::Create);
            Action { stage: RddId(id), save, overlaps }
        };
        let actions = Vec::from_iter((stored..stored + actions).map(action));
        Self {
            in_client: random.bool(),
            nondeterministic: (random.u8(..4) == 0).then(|| RddId(random.u32(..stored))),
            failing_task: (random.u8(..16) == 0).then(|| (actions[random.usize(..actions.len())].stage, 0)),
            speculates: random.u8(..3) == 0,
            executors: random.bool().then(|| random.u32(1..=4)),
            cores: random.u32(1..=2),
            longest_task_millis: [4, 300, 300, 1500][random.usize(..4)],
            stages,
            actions,
        }
    }

    pub fn submission(&self) -> Submission {
        Submission {
            queue: DEFAULT_QUEUE.into(),
            master: Resources { memory: GIB, cores: 0 },
            worker: Some(Resources { memory: GIB, cores: self.cores }),
            spare_attempts: 3,
            elastic: self.executors.is_none(),
            ..Submission::default()
        }
    }

    pub fn settings(&self) -> Settings {
        let mut all = Settings::default();
        all.set(settings::DEPLOY_MODE, if self.in_client { "client" } else { "cluster" });
        all.set(settings::EXECUTOR_CORES, self.cores);
        all.set(settings::SPECULATION, self.speculates);
        match self.executors {
            Some(count) => all.set(settings::EXECUTOR_INSTANCES, count),
            None => all.set(settings::DYNAMIC_ALLOCATION, true),
        }
        all
    }

    /// What a task gives on a cluster where nothing fails, given the nondeterministic tasks' random values.
    pub fn expected(
        &self,
        task: TaskId,
        draws: &BTreeMap<TaskId, u64>,
        known: &mut BTreeMap<TaskId, u64>,
    ) -> u64 {
        if let Some(value) = known.get(&task) {
            return *value;
        }
        let mut sources = Vec::from_iter(
            self.stages[task.0.0 as usize].inputs.iter().map(|input| (input.stage, input.first)),
        );
        sources.sort_unstable();
        sources.dedup();
        let mut inputs = Vec::new();
        for (parent, first) in sources {
            let partitions =
                first.map_or(0..self.stages[parent.0 as usize].partitions, |_| task.1..task.1 + 1);
            inputs.extend(partitions.map(|partition| self.expected((parent, partition), draws, known)));
        }
        *known.entry(task).or_insert(mix(task, &inputs, draws.get(&task).copied()))
    }
}
