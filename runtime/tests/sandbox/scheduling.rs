//! Sharing the CPU, and killing.

use std::sync::Arc;
use std::thread::available_parallelism;

use async_trait::async_trait;
use nmhost_runtime::{Guest, Host, Outcome, Start, Stop, Transfer};
use tokio::sync::watch;

use crate::support::{Container, Node, eventually, probe, start};

const SPIN: &str = r#"(module (func (export "_start") (loop (br 0))))"#;

async fn all_is_freed(container: Container) {
    eventually("its memory should be freed", || container.memory_in_use() == 0).await;
    drop(container.sandbox);
    eventually("its scratch folder should go", || !container.scratch.exists()).await;
    eventually("its output should be let go", || Arc::strong_count(&container.output) == 1).await;
}

#[tokio::test]
async fn kill_ends_a_guest_that_spins_sleeps_or_waits_for_input() {
    for (node, probe) in probe::both().await {
        for stuck in ["spin", "sleep 3600000", "stdin"] {
            let (container, (_typist, stdin)) = (node.container(|_| ()), tokio::io::duplex(1));
            let start = Start { stdin: Some(Box::new(stdin)), ..start(&["write /tmp/a x", stuck]) };
            let running = container.sandbox.run(&probe, start);
            container.output.printed_something().await;
            assert!(container.memory_in_use() > 0 && container.scratch.exists());
            drop(running);
            all_is_freed(container).await;
        }
    }
}

#[tokio::test]
async fn a_guest_waits_while_its_output_is_full_and_can_be_killed_there() {
    for (node, probe) in probe::both().await {
        let container = node.container(|_| ());
        container.output.full.send_replace(true);
        let [patient, killed] = [(); 2].map(|()| container.sandbox.run(&probe, start(&["print 1"])));
        eventually("both should wait", || container.output.full.receiver_count() == 2).await;
        drop(killed);
        eventually("one should go", || container.output.full.receiver_count() == 1).await;
        container.output.full.send_replace(false);
        assert!(matches!(patient.await.outcome, Outcome::Returned));
        assert_eq!(container.output.take(nmhost_runtime::Stream::Stdout), "x\n");
        all_is_freed(container).await;
    }
}

#[tokio::test]
async fn kill_ends_a_start_function_tail_calls_and_a_long_host_call() {
    let node = Node::new();
    for items in [
        "(func $spin (loop (br 0))) (start $spin) (func $main)",
        "(func $main (return_call $main))",
        "(func $main (loop (drop (call $random (i32.const 0) (i32.const 16000000))) (br 0)))",
    ] {
        let wat = format!(
            r#"(module (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
               (memory 250) {items} (export "_start" (func $main)))"#
        );
        let container = node.container(|_| ());
        let running = container.sandbox.run(&node.load(&wat).await, start(&[]));
        eventually("it should start", || container.memory_in_use() > 0).await;
        drop(running);
        all_is_freed(container).await;
    }
}

#[tokio::test]
async fn spinners_and_sleepers_do_not_hold_up_a_neighbour() {
    let (node, probe) = probe::both().await.remove(0);
    let (spin, crowd) = (node.load(SPIN).await, node.container(|config| config.limits.memory = 1 << 40));
    let count = 16 * available_parallelism().unwrap().get();
    let both =
        |_| [crowd.sandbox.run(&spin, start(&[])), crowd.sandbox.run(&probe, start(&["sleep 3600000"]))];
    let _running: Vec<_> = (0..count).map(both).collect();
    node.container(|_| ()).check(&probe, &[("sleep 1", "ok"); 20]).await;
}

/// Counts its guest's calls in one of two tallies.
struct Tally(watch::Sender<[u32; 2]>, usize);

#[async_trait]
impl Host for Tally {
    async fn call(&mut self, _: &[u8], _: &mut Guest<'_>) -> Result<Vec<u8>, Stop> {
        self.0.send_if_modified(|tallies| {
            tallies[self.1] += 1;
            tallies[self.1] % 256 == 0
        });
        Ok(Vec::new())
    }

    async fn read(&mut self, _: u32, _: &mut [u8]) -> Result<Transfer, Stop> {
        Err("not expected".into())
    }

    async fn write(&mut self, _: u32, _: u32, _: &[u8]) -> Result<Transfer, Stop> {
        Err("not expected".into())
    }
}

#[tokio::test]
async fn the_cpu_is_shared_by_cores_and_not_by_the_number_of_instances() {
    let wat = r#"(module (import "test_v1" "call" (func $call (param i32 i32) (result i32)))
        (func (export "_start") (local $left i32)
            (loop $again
                (local.set $left (i32.const 100000))
                (loop $work (br_if $work (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))
                (drop (call $call (i32.const 0) (i32.const 0)))
                (br $again))))"#;
    let (node, threads) = (Node::new(), available_parallelism().unwrap().get());
    let (program, tallies) = (node.load(wat).await, watch::Sender::new([0; 2]));
    let mut running = Vec::new();
    for (index, (cores, instances)) in [(1, 8 * threads), (4, 2 * threads)].into_iter().enumerate() {
        let sandbox = node.container(|config| config.cores = cores).sandbox;
        let start = || Start { host: Box::new(Tally(tallies.clone(), index)), ..start(&[]) };
        running.extend((0..instances).map(|_| sandbox.run(&program, start())));
    }
    let enough = |tallies: &[u32; 2]| (tallies[0] + tallies[1]) as usize > 10_000 * threads;
    let [small, large] = *tallies.subscribe().wait_for(enough).await.unwrap();
    assert!((2 * small..8 * small).contains(&large), "one core did {small}, and four did {large}");
}
