//! Snapshots, forks, and how a snapshot travels.

use std::io;

use nmhost_runtime::{Outcome, Program, Sandbox, Snapshot, SnapshotReceiver};
use rand::rngs::ChaCha12Rng;
use rand::{RngExt, SeedableRng};

use crate::support::puppet::{self, DATA_AT, ORDER_BYTES};
use crate::support::{Container, MIB, Node, Puppet};

const PAGE: usize = 64 << 10;
const BAD_DESCRIPTOR: i32 = 8;

pub struct Job {
    pub node: Node,
    pub program: Program,
    pub executor: Container,
    pub driver: Puppet,
}

impl Job {
    pub async fn new(data: &str) -> Self {
        let node = Node::new();
        let program = node.load(&puppet::module(data)).await;
        let driver = Puppet::run(&node.container(|_| ()).sandbox, &program);
        Self { executor: node.container(|_| ()), node, program, driver }
    }

    pub fn fork(&self, snapshot: &Snapshot, argument: u8) -> Puppet {
        Puppet::fork(&self.executor.sandbox, &self.program, snapshot, argument)
    }

    /// Gives the received snapshot, and the bytes that travelled.
    fn send(&self, snapshot: &Snapshot, held: Option<&Snapshot>) -> (Snapshot, usize) {
        let pieces = pieces(snapshot, held.map(Snapshot::generation));
        (self.receive(&pieces, held, u64::MAX).unwrap(), pieces.iter().map(Vec::len).sum())
    }

    pub fn receive(&self, pieces: &[Vec<u8>], held: Option<&Snapshot>, most: u64) -> io::Result<Snapshot> {
        let mut receiver = SnapshotReceiver::new(self.node.dir.path(), held.cloned(), most);
        pieces.iter().try_for_each(|piece| receiver.push(piece))?;
        receiver.finish()
    }
}

pub fn pieces(snapshot: &Snapshot, since: Option<u64>) -> Vec<Vec<u8>> {
    snapshot.delta(since).map(|piece| piece.unwrap().into()).collect()
}

#[tokio::test]
async fn a_fork_starts_from_the_drivers_memory_and_globals_and_changes_neither() {
    let mut job = Job::new("initial").await;
    job.driver.put(DATA_AT as u64, b"INI").await;
    job.driver.call("set_global", &[5]).await;
    let snapshot = job.driver.snapshot().await;
    job.driver.put(DATA_AT as u64, b"later").await;

    for argument in 1..4 {
        let mut fork = job.fork(&snapshot, argument);
        assert_eq!(fork.get(DATA_AT as u64, 7).await, b"INItial");
        assert_eq!(fork.call("get_global", &[]).await, 5);
        assert_eq!(fork.call("task_arguments", &[0]).await, argument.into());
        assert_eq!(fork.call("task_arguments", &[1]).await, 4);
        assert_eq!(fork.call("size", &[]).await, 4 + 16);
        fork.put(DATA_AT as u64, b"a fork's").await;
        fork.call("set_global", &[6]).await;
        assert_eq!(fork.try_snapshot().await.unwrap_err().kind(), io::ErrorKind::Unsupported);
        assert!(matches!(fork.end().await, Outcome::Returned));
    }
    assert_eq!(job.driver.get(DATA_AT as u64, 7).await, b"lateral");
}

#[tokio::test]
async fn a_forks_random_bytes_follow_its_seed() {
    let mut job = Job::new("").await;
    let (snapshot, mut drawn) = (job.driver.snapshot().await, Vec::new());
    for seed in [1, 1, 2] {
        let mut fork = job.fork(&snapshot, seed);
        fork.call("random_get", &[2000, 16]).await;
        drawn.push(fork.get(2000, 16).await);
    }
    assert!(drawn[0] == drawn[1] && drawn[0] != drawn[2]);
}

#[tokio::test]
async fn a_file_that_the_driver_had_open_fails_in_a_fork_and_aliases_no_other() {
    let mut job = Job::new("").await;
    let drivers = job.driver.open("tmp/a").await;
    let snapshot = job.driver.snapshot().await;
    let mut fork = job.fork(&job.send(&snapshot, None).0, 0);
    let own = fork.open("tmp/b").await;
    assert_eq!(fork.call("fd_tell", &[own, 2000]).await, 0);
    assert_eq!(fork.call("fd_tell", &[drivers, 2000]).await, BAD_DESCRIPTOR);
}

#[tokio::test]
async fn only_changed_pages_travel_however_many_actions_came_before() {
    let mut job = Job::new("").await;
    job.driver.call("grow", &[512]).await;
    job.driver.call("fill", &[MIB, 1, 30 * MIB]).await;
    let first = job.driver.snapshot().await;
    let (mut held, bytes) = job.send(&first, None);
    assert!((30 << 20..31 << 20).contains(&bytes));
    for action in 0..300 {
        job.driver.call("fill", &[MIB + action * 100_000, 2, 1]).await;
        let (snapshot, bytes) = (job.driver.snapshot().await, 2 * 4096);
        assert!(snapshot.changed_bytes() <= bytes);
        let sent;
        (held, sent) = job.send(&snapshot, Some(&held));
        assert!(sent < bytes as usize + 200);
    }
    let memory = job.fork(&held, 0).get(MIB, 30 * MIB).await;
    assert_eq!(memory.iter().filter(|byte| **byte == 2).count(), 300);
}

/// Writes at random places, of sizes that end in an overlay or in a layer, to a guest and its model.
async fn scribble(guest: &mut Puppet, model: &mut Vec<u8>, random: &mut ChaCha12Rng) {
    if random.random_ratio(1, 4) && model.len() < 12 << 20 {
        let pages = random.random_range(1..50);
        guest.call("grow", &[pages as u64]).await;
        model.resize(model.len() + pages * PAGE, 0);
    }
    for _ in 0..[0, 1, 3, 60][random.random_range(0..4)] {
        let at = random.random_range(ORDER_BYTES..model.len());
        let longest = if random.random_ratio(1, 20) { 5 << 20 } else { 10_000 };
        let len = random.random_range(0..longest).min(model.len() - at);
        let byte = if random.random_ratio(1, 5) { 0 } else { random.random() };
        guest.call("fill", &[at as u64, byte.into(), len as u64]).await;
        model[at..at + len].fill(byte);
    }
}

async fn holds(guest: &mut Puppet, model: &[u8]) -> bool {
    guest.call("size", &[]).await as usize * PAGE == model.len()
        && guest.get(0, model.len() as u64).await[ORDER_BYTES..] == model[ORDER_BYTES..]
}

/// The fork's memory is used again by the next, so it is left in a mess.
async fn check_fork(
    on: &Sandbox,
    program: &Program,
    snapshot: &Snapshot,
    model: &[u8],
    random: &mut ChaCha12Rng,
) {
    let (mut fork, mut model) = (Puppet::fork(on, program, snapshot, 0), model.to_vec());
    let size = fork.call("size", &[]).await as usize * PAGE;
    assert!((256 << 10..=1 << 20).contains(&(size - model.len())));
    model.resize(size, 0);
    assert!(holds(&mut fork, &model).await, "a fork of {snapshot:?} differs");
    scribble(&mut fork, &mut model, random).await;
    assert!(matches!(fork.end().await, Outcome::Returned));
}

#[tokio::test]
async fn every_fork_holds_what_its_driver_held_wherever_and_whenever_it_runs() {
    for (seed, data) in [(1, "copied".into()), (2, "mapped".repeat(20_000))] {
        let (mut job, mut random) = (Job::new(&data).await, ChaCha12Rng::seed_from_u64(seed));
        let mut model = vec![0; 4 * PAGE];
        model[DATA_AT..][..data.len()].copy_from_slice(data.as_bytes());
        let remote = job.node.container(|_| ()).sandbox;
        let (mut old, mut near, mut far) = (None, None, None);
        for _ in 0..70 {
            scribble(&mut job.driver, &mut model, &mut random).await;
            let snapshot = job.driver.snapshot().await;
            check_fork(&job.executor.sandbox, &job.program, &snapshot, &model, &mut random).await;
            // A node may miss generations, and may pass on what it received.
            if random.random_ratio(2, 3) {
                let near = near.insert(job.send(&snapshot, near.as_ref()).0);
                if random.random() {
                    let far = far.insert(job.send(near, far.as_ref()).0);
                    check_fork(&remote, &job.program, far, &model, &mut random).await;
                }
            }
            if random.random_ratio(1, 8) {
                assert!(holds(&mut job.driver, &model).await, "the driver changed under {snapshot:?}");
                if let Some((snapshot, model)) = old.replace((snapshot, model.clone())) {
                    check_fork(&job.executor.sandbox, &job.program, &snapshot, &model, &mut random).await;
                }
            }
        }
    }
}

#[tokio::test]
async fn a_large_heap_that_is_remapped_while_it_is_copied_keeps_its_bytes() {
    let (mut job, mut random) = (Job::new(&"mapped".repeat(20_000)).await, ChaCha12Rng::seed_from_u64(3));
    job.driver.call("grow", &[640]).await;
    let mut model = job.driver.get(0, 644 * PAGE as u64).await;
    // Every page changes in the first two rounds, and a few of each chunk in the others.
    for step in [4096, 4096, 300_000, 300_000] {
        for start in (PAGE..model.len() - PAGE).step_by(MIB as usize) {
            let end = (start + MIB as usize).min(model.len());
            model[start..end].iter_mut().step_by(step).for_each(|byte| *byte = random.random());
            job.driver.put(start as u64, &model[start..end]).await;
        }
        let snapshot = job.driver.snapshot().await;
        assert!(holds(&mut job.driver, &model).await, "the driver changed under {snapshot:?}");
        for snapshot in [&job.send(&snapshot, None).0, &snapshot] {
            check_fork(&job.executor.sandbox, &job.program, snapshot, &model, &mut random).await;
        }
    }
}

#[tokio::test]
async fn a_transfer_that_is_incomplete_too_large_or_without_its_base_is_refused() {
    let (mut job, mut other) = (Job::new("").await, Job::new("").await);
    let (first, second, foreign) =
        (job.driver.snapshot().await, job.driver.snapshot().await, other.driver.snapshot().await);
    let (whole, delta) = (pieces(&first, None), pieces(&second, Some(1)));
    for (pieces, held, most, said) in [
        (&whole[..2], None, MIB, "cut short"),
        (&[whole[0].clone(), whole[2].clone()][..], None, MIB, "pages are missing"),
        (&whole, None, 1000, "the limit is 1000"),
        (&delta, None, MIB, "not here"),
        (&delta, Some(&foreign), MIB, "not here"),
    ] {
        let error = job.receive(pieces, held, most).unwrap_err().to_string();
        assert!(error.contains(said), "{said}: {error}");
    }
}

#[tokio::test]
async fn a_snapshot_of_another_module_is_refused() {
    let mut job = Job::new("").await;
    let snapshot = job.driver.snapshot().await;
    for memory in ["(memory 4)", "(memory 5)", "(memory 1 1)", ""] {
        let wat =
            format!(r#"(module {memory} (func (export "_start")) (func (export "task") (param i32 i32)))"#);
        let outcome =
            Puppet::fork(&job.executor.sandbox, &job.node.load(&wat).await, &snapshot, 0).end().await;
        assert!(
            matches!(&outcome, Outcome::Failed(why) if why.contains("not of this module")),
            "{outcome:?}"
        );
    }
}
