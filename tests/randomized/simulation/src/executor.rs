//! A model of an executor and its tasks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use nmhost_master::messages::{
    FromExecutor, LaunchId, Records, StagedFiles, TaskDescription, TaskFailure, TaskOutput, TaskReport,
    ToExecutor,
};
use nmhost_protocol::abi::{BlockId, Event, Handle, Staged, WriteSummary};
use nmhost_protocol::events::TaskMetrics;
use nmhost_protocol::{Cause, ContainerId, Exit, wire};

use crate::guests::Guest;
use crate::network::IDLE_TIMEOUT;
use crate::node::index_of;
use crate::port;
use crate::workload::{BUG, Content, mix};
use crate::world::{Host, World};

pub struct Executor {
    pub node: usize,
    cores: usize,
    channel: Handle,
    waiting: VecDeque<Task>,
    running: BTreeSet<LaunchId>,
    /// The next task to end here fails.
    pub fails_next_task: bool,
}

struct Task {
    container: ContainerId,
    node: usize,
    id: LaunchId,
    description: TaskDescription,
    unread: VecDeque<BlockId>,
    read: Vec<Content>,
}

impl World {
    pub fn start_executor(&mut self, node: usize, container: ContainerId, cores: u32) {
        let (channel, waiting, running) = (port::new_handle(), VecDeque::new(), BTreeSet::new());
        self.executors.insert(
            container,
            Executor { node, cores: cores as usize, channel, waiting, running, fails_next_task: false },
        );
        let (guest, master_node) =
            (Guest::Executor(container), self.nodes[node].attempts[&container.attempt].master_node);
        self.connect_to_master(guest, Host::Node(node), channel, (container.attempt, master_node));
        self.forward(guest, channel, wire::encode(&FromExecutor::Register));
    }

    pub fn run_executor(&mut self, container: ContainerId, event: Event) {
        let Some(executor) = self.executors.get_mut(&container) else { return };
        let node = executor.node;
        let Event::Message { message, .. } = event else {
            return self.end_container(node, container, Exit::with_code(0));
        };
        match wire::decode(&message).expect("it is well formed") {
            ToExecutor::Registered(_) => {}
            ToExecutor::Launch(tasks) => executor.waiting.extend(tasks.into_iter().map(|task| {
                let description: TaskDescription =
                    wire::decode(&task.description).expect("it is well formed");
                let unread = description.inputs.iter().flat_map(|(_, blocks)| blocks.ids()).collect();
                Task { container, node, id: task.id, description, unread, read: Vec::new() }
            })),
            ToExecutor::Cancel(id) => {
                if let Some(place) = executor.waiting.iter().position(|task| task.id == id) {
                    executor.waiting.remove(place);
                    executor.running.insert(id);
                }
                self.report_task(
                    container,
                    id,
                    Err(TaskFailure::Exit(Exit::new(Cause::Killed, "cancelled"))),
                );
            }
        }
        self.start_tasks(container);
    }

    fn start_tasks(&mut self, container: ContainerId) {
        while let Some(executor) = self.executors.get_mut(&container).filter(|it| it.running.len() < it.cores)
            && let Some(task) = executor.waiting.pop_front()
        {
            executor.running.insert(task.id);
            self.after(Duration::ZERO, Host::Node(task.node), |world| world.read_inputs(task));
        }
    }

    fn is_running(&self, task: &Task) -> bool {
        self.executors.get(&task.container).is_some_and(|executor| executor.running.contains(&task.id))
    }

    fn read_inputs(&mut self, mut task: Task) {
        if !self.is_running(&task) {
            return;
        }
        let Some(block) = task.unread.pop_front() else { return self.compute(task) };
        let source = index_of(&block.0);
        self.reach(Host::Node(task.node), Host::Node(source), IDLE_TIMEOUT, move |world, reached| {
            let node_attempt = world.nodes[source].attempts.get(&task.container.attempt).filter(|_| reached);
            match node_attempt.map(|node_attempt| node_attempt.blocks.get(&block.1)) {
                Some(Some(content)) => {
                    task.read.push(content.clone());
                    world.read_inputs(task);
                }
                found => {
                    let failure = TaskFailure::Fetch {
                        message: format!("{block:?} is lost"),
                        block,
                        whole_node: found.is_none(),
                    };
                    world.count("fetches failed");
                    world.report_task(task.container, task.id, Err(failure));
                }
            }
        });
    }

    fn compute(&mut self, task: Task) {
        let longest = self.programs[&task.container.attempt.application].longest_task_millis;
        let time = self.millis(1..longest) * if self.one_in(30) { 10 } else { 1 };
        self.after(time, Host::Node(task.node), move |world| {
            if world.is_running(&task) {
                let metrics = TaskMetrics { run_micros: time.as_micros() as u64, ..TaskMetrics::default() };
                let result =
                    world.produce(&task).map(|output| TaskReport { output, metrics, updates: Vec::new() });
                world.report_task(task.container, task.id, result);
            }
        });
    }

    fn produce(
        &mut self,
        Task { container, node, description, read, .. }: &Task,
    ) -> Result<TaskOutput, TaskFailure> {
        let (id, program) =
            ((description.stage, description.partition), &self.programs[&container.attempt.application]);
        let fails_next_task =
            self.executors.get_mut(container).is_some_and(|it| std::mem::take(&mut it.fails_next_task));
        if program.failing_task == Some(id) {
            return Err(TaskFailure::Error(BUG.into()));
        } else if fails_next_task || self.nodes[*node].is_bad {
            return Err(TaskFailure::Error("its node failed it".into()));
        }
        let draw = (program.nondeterministic == Some(description.stage)).then(|| self.random.u64(..));
        let is_last = program.actions.iter().any(|action| action.stage == description.stage);
        let draws = BTreeMap::from_iter(
            read.iter().flat_map(|input| input.draws.clone()).chain(draw.map(|draw| (id, draw))),
        );
        let content =
            Content { value: mix(id, &Vec::from_iter(read.iter().map(|input| input.value)), draw), draws };
        if self.history.computed.insert((container.attempt.application, id)) {
            self.count("tasks");
        } else {
            self.history.recomputed.insert(container.attempt.application);
            self.count("tasks done again");
        }
        Ok(if description.output.is_some() {
            let summary = WriteSummary { rows: 1, digest: content.value, typed_keys: 0 };
            let name =
                format!("p={}/{}-{}", description.partition % 3, description.stage.0, description.partition);
            let files = vec![(name, Staged(self.storage.staged.len().to_string()))];
            self.storage.staged.push(content);
            TaskOutput::Files(StagedFiles { files, summary, bytes: 1 })
        } else if is_last {
            TaskOutput::Records(Records { count: 1, inline: wire::encode(&content).into(), block: None })
        } else {
            TaskOutput::Block(
                self.store_block(container.attempt, *node, content).expect("its executor runs there"),
            )
        })
    }

    fn report_task(&mut self, container: ContainerId, id: LaunchId, result: Result<TaskReport, TaskFailure>) {
        let Some(executor) = self.executors.get_mut(&container) else { return };
        if executor.running.remove(&id) {
            let channel = executor.channel;
            self.forward(
                Guest::Executor(container),
                channel,
                wire::encode(&FromExecutor::Ended(vec![(id, result)])),
            );
            self.start_tasks(container);
        }
    }
}
