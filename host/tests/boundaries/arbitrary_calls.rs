//! Real guests make seeded, arbitrary calls as master, driver and task. The host must never panic.

use nmhost_protocol::abi::WriteId;
use nmhost_protocol::table::{PartitionFilter, PartitionKey, Schema};
use std::fmt::Write;
use std::process::Command;

use nmhost_protocol::abi::*;
use nmhost_protocol::master::{Ask, Launch, ToNode, ToResourceManager};
use nmhost_protocol::{ByteBuf, ContainerId, NodeId, Resources, wire};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const SEEDS: u64 = 24;
const CALLS: usize = 120;
/// The guest's memory is twice this: requests lie below, and buffers above.
const BUFFERS: u32 = 1 << 20;

struct Script {
    random: StdRng,
    data: Vec<u8>,
}

impl Script {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).unwrap().clone()
    }

    /// Mostly small, so that it often names something real.
    fn number(&mut self) -> u64 {
        let (small, any) = (self.random.random_range(0..12), self.random.random());
        self.pick(&[small, small, small, small, small, small, (1 << 31) + small, u64::MAX, any])
    }

    fn handle(&mut self) -> Handle {
        Handle(self.number() as u32)
    }

    fn path(&mut self) -> String {
        let long = "x/".repeat(3000);
        self.pick(&[
            "", ".", "..", "/", "in", "in/x", "out", "out/a/b", "../out", "/tmp", "a\0b", "é", "s3://b/k",
            &long,
        ])
        .into()
    }

    fn bytes(&mut self) -> ByteBuf {
        let container = self.container();
        let resources = Resources { memory: self.number() << 20, cores: self.number() as u32 };
        let ask =
            Ask { id: self.number() as u32, resources, total: self.number(), locality: Default::default() };
        let choices = [
            wire::encode(&ToResourceManager::Register),
            wire::encode(&ToResourceManager::Ask(ask)),
            wire::encode(&ToResourceManager::Release(vec![container])),
            wire::encode(&ToResourceManager::Progress(f32::NAN)),
            wire::encode(&ToNode::Start { container, launch: Launch::default() }),
            (0..self.random.random_range(0..40)).map(|_| self.random.random()).collect(),
        ];
        self.pick(&choices).into()
    }

    fn container(&mut self) -> ContainerId {
        ContainerId { number: self.number(), .."container_1_0001_01_000001".parse().unwrap() }
    }

    /// None is a node of the cluster, so the host must contact none.
    fn node(&mut self) -> NodeId {
        NodeId::new(self.pick(&["", ":", "no node"]))
    }

    fn call(&mut self) -> Call {
        let output = Output { path: self.path(), token: self.number(), in_place: self.random.random() };
        let blocks: Vec<_> =
            (0..self.random.random_range(0..3)).map(|_| BlockId(self.node(), self.number())).collect();
        let (container, node, snapshot) = (self.container(), self.node(), SnapshotId(self.number()));
        match self.random.random_range(0..23) {
            0 => Call::Describe,
            1 => Call::LastWords { text: self.path(), out_of_memory: self.random.random() },
            2 => Call::Record(self.bytes()),
            3 => Call::Wait { timeout_micros: Some(self.random.random_range(0..1000)) },
            4 => Call::Close(self.handle()),
            5 => Call::Connect(self.pick(&[Address::Master, Address::ResourceManager, Address::Submitter])),
            6 => Call::Connect(
                self.pick(&[Address::Node(node.clone()), Address::Container { container, node }]),
            ),
            7 | 8 => Call::Send { channel: self.handle(), message: self.bytes() },
            9 => Call::Snapshot,
            10 => Call::DropSnapshot(snapshot),
            11 => Call::Fork(Fork { snapshot, argument: 0, seed: self.number(), input: self.bytes() }),
            12 => Call::ForkInput,
            13 => Call::ForkOutput(self.bytes()),
            14 => Call::CreateBlock,
            15 => Call::Finish(self.handle()),
            16 if self.number().is_multiple_of(2) => {
                Call::OpenBlockList { blocks: blocks.iter().collect(), section: self.number() as u32 }
            }
            16 => Call::OpenBlocks { blocks, section: self.number() as u32 },
            17 => Call::DropBlocks(blocks),
            18 if self.number().is_multiple_of(2) => Call::List { path: self.path() },
            18 => {
                let key = PartitionKey { name: self.path(), is_text: self.random.random() };
                let partitions = vec![
                    PartitionFilter { key, values: vec![Some(self.path())] };
                    self.number() as usize % 2
                ];
                let (path, glob) = (self.path(), (self.number().is_multiple_of(2)).then(|| self.path()));
                self.pick(&[Call::FindSample { path: path.clone() }, Call::Find { path, glob, partitions }])
            }
            19 => Call::OpenFile {
                file: FileInfo {
                    path: self.path(),
                    bytes: self.number(),
                    version: self.number().is_multiple_of(2).then(|| self.path()),
                },
                offset: self.number(),
            },
            20 => Call::Stage { output, name: self.path() },
            21 => {
                let (path, inputs, partition_by) = (output.path, vec![self.path()], vec![self.path()]);
                let schema = Schema { partition_by: partition_by.clone(), ..Schema::default() };
                let (id, whole_table) =
                    (WriteId { driver: self.number(), job: 0, ordinal: 0 }, self.random.random());
                Call::Begin(self.pick(&[
                    Operation::CreateOutput { path: path.clone() },
                    Operation::ReplaceOutput {
                        path: path.clone(),
                        inputs: inputs.clone(),
                        partition_by,
                        whole_table,
                    },
                    Operation::AppendOutput { path: path.clone(), schema: schema.clone(), id },
                    Operation::ReplacePartitions { path, inputs, schema, id },
                ]))
            }
            _ => {
                let files = vec![(self.path(), Staged(self.path()))];
                Call::Begin(self.pick(&[
                    Operation::Abort(output.clone()),
                    Operation::Publish { output, files, summary: Default::default() },
                ]))
            }
        }
    }

    fn send(&mut self, request: &[u8]) -> String {
        let (at, len) = (self.data.len(), request.len());
        self.data.extend(request);
        format!("(drop (call $call (i32.const {at}) (i32.const {len}))) (call $take (i32.const {BUFFERS}))\n")
    }

    fn step(&mut self) -> String {
        let (handle, section) = (self.handle().0, self.number() as u32);
        let len = self.pick(&[0, 1, CHUNK as u32, BUFFERS]);
        let buffer = format!("(i32.const {BUFFERS}) (i32.const {len})");
        let mut request = wire::encode(&self.call());
        match self.random.random_range(0..10) {
            0 => return format!("(drop (call $read (i32.const {handle}) {buffer}))\n"),
            1 => {
                return format!("(drop (call $write (i32.const {handle}) (i32.const {section}) {buffer}))\n");
            }
            2 => {
                let at = self.random.random_range(0..request.len());
                request[at] = self.random.random();
            }
            _ => {}
        }
        let may_last =
            matches!(wire::decode(&request), Ok(Call::Wait { timeout_micros: None | Some(1000..) }));
        if may_last { String::new() } else { self.send(&request) }
    }

    fn steps(&mut self) -> String {
        (0..CALLS).map(|_| self.step()).collect()
    }

    fn module(&mut self) -> Vec<u8> {
        let wait = self.send(&wire::encode(&Call::Wait { timeout_micros: None }));
        let fork = Fork { snapshot: SnapshotId(1), argument: 0, seed: 0, input: ByteBuf::new() };
        // The driver's only event is the end of its task, so the task's calls are sure to be made.
        let one_task =
            [Call::Snapshot, Call::Fork(fork)].map(|call| self.send(&wire::encode(&call))).concat() + &wait;
        let connect = self.send(&wire::encode(&Call::Connect(Address::Submitter)));
        let (master, driver, task) = (self.steps(), self.steps(), self.steps());
        let data = self.data.iter().fold(String::new(), |mut text, byte| {
            write!(text, "\\{byte:02x}").unwrap();
            text
        });
        let text = format!(
            r#"(module
            (import "nmhost_v1" "call" (func $call (param i32 i32) (result i32)))
            (import "nmhost_v1" "take" (func $take (param i32)))
            (import "nmhost_v1" "read" (func $read (param i32 i32 i32) (result i32)))
            (import "nmhost_v1" "write" (func $write (param i32 i32 i32 i32) (result i32)))
            (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
            (memory (export "memory") 32)
            (data (i32.const 0) "{data}")
            (func (export "nmhost_master") {master} (loop {wait} (br 0)))
            (func (export "_start") {one_task} {connect} {driver} (call $exit (i32.const 42)))
            (func (export "nmhost_task") (param i32 i32) {task}))"#
        );
        wat::parse_str(text).unwrap()
    }
}

#[test]
fn no_series_of_calls_panics_the_host() {
    for seed in 0..SEEDS {
        let dir = tempfile::tempdir().unwrap();
        let granted = dir.path().join("granted");
        std::fs::create_dir(&granted).unwrap();
        std::fs::write(granted.join("in"), "some input").unwrap();
        let module = Script { random: StdRng::seed_from_u64(seed), data: Vec::new() }.module();
        std::fs::write(dir.path().join("job.wasm"), module).unwrap();

        let mut submit = Command::new(env!("CARGO_BIN_EXE_nmhost"));
        submit.current_dir(&granted).env("NMHOST_COMPILE_CACHE", dir.path().join("compiled"));
        // Every third driver has a session, on which a message that is no response ends the command.
        let has_session = seed % 3 == 0;
        submit.arg(if has_session { "sql" } else { "submit" }).env("NMHOST_SQL_MODULE", "../job.wasm");
        submit.args(["--master", "local", "--timeout", "60s", "--dir-rw", "."]);
        submit.arg(if has_session { "-eSELECT 1" } else { "../job.wasm" });
        let output = submit.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        let has_ended = output.status.code() == Some(42) || has_session && said.contains("does not fit");
        assert!(!said.contains("panicked") && has_ended, "seed {seed}: {said}");
        assert!(!dir.path().join("out").exists(), "seed {seed} wrote outside its grant");
    }
}
