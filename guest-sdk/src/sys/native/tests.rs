use std::sync::atomic::{AtomicBool, Ordering};

use nmhost_protocol::abi::{Address, ErrorKind, Event, Fork, Handle, SnapshotId};
use nmhost_protocol::settings::Settings;
use nmhost_protocol::{Cause, Exit};

use super::{Entries, Guard, faults, start};
use crate::sys;

fn idle() {
    loop {
        sys::wait(None).unwrap();
    }
}

fn driver(task: fn(u32)) -> Guard {
    start(Entries { master: idle, executor: idle, task }, Settings::default())
}

fn fork(snapshot: SnapshotId, argument: u32) -> Handle {
    sys::fork(Fork { snapshot, argument, seed: 0, input: vec![7].into() }).unwrap()
}

fn endings(count: usize) -> Vec<Result<Vec<u8>, Exit>> {
    let ending = |event| match event {
        Event::ForkEnded { result, .. } => result.map(|bytes| bytes.into_vec()),
        other => panic!("{other:?}"),
    };
    std::iter::repeat_with(|| sys::wait(None).unwrap()).flatten().take(count).map(ending).collect()
}

#[test]
fn a_fork_that_panics_is_explained_and_leaves_no_blocks() {
    let _guard = driver(|argument| {
        sys::finish_block(sys::create_block().unwrap()).unwrap();
        assert!(argument == 0, "bad record");
        sys::fork_output(sys::fork_input().unwrap()).unwrap();
    });
    let snapshot = sys::snapshot().unwrap().0;
    fork(snapshot, 0);
    fork(snapshot, 1);
    let [first, second] = endings(2).try_into().unwrap();
    assert_eq!(first, Ok(vec![7]));
    let message = second.unwrap_err().message;
    assert!(message.contains("bad record") && message.contains("tests.rs:"), "{message}");
    assert_eq!(faults::blocks().len(), 1);
}

#[test]
fn no_fork_runs_or_starts_after_its_snapshot_is_dropped() {
    static RUNNING: AtomicBool = AtomicBool::new(false);
    struct Running;
    impl Drop for Running {
        fn drop(&mut self) {
            RUNNING.store(false, Ordering::SeqCst);
        }
    }
    let _guard = driver(|_| {
        let _running = Running;
        RUNNING.store(true, Ordering::SeqCst);
        loop {
            sys::fork_input().unwrap();
        }
    });
    let snapshot = sys::snapshot().unwrap().0;
    fork(snapshot, 0);
    fork(snapshot, 0);
    while !RUNNING.load(Ordering::SeqCst) {
        std::thread::yield_now();
    }
    sys::drop_snapshot(snapshot).unwrap();
    assert!(!RUNNING.load(Ordering::SeqCst));
    assert!(endings(2).into_iter().all(|ending| ending.unwrap_err().cause == Cause::Lost));
}

#[test]
fn blocks_read_by_section_until_they_are_lost_and_cost_the_guest_no_memory() {
    let _guard = driver(|_| {});
    let writer = sys::create_block().unwrap();
    let before = crate::heap::live_bytes();
    for (section, bytes) in [(1, b"ab"), (0, b"xx"), (1, b"cd")] {
        sys::write(writer, section, bytes).unwrap();
    }
    assert_eq!(crate::heap::live_bytes(), before);
    let id = sys::finish_block(writer).unwrap().id;
    let (reader, mut bytes) = (sys::open_blocks(vec![id.clone(); 2], 1).unwrap(), Vec::new());
    while sys::read(reader, &mut bytes).unwrap() > 0 {}
    assert_eq!(bytes, b"abcdabcd");

    assert_eq!(faults::lose_blocks(|_| true), 1);
    let error = sys::read(sys::open_blocks(vec![id.clone()], 1).unwrap(), &mut bytes).unwrap_err();
    assert_eq!((error.kind, error.block), (ErrorKind::BlockLost, Some(id)));
}

#[test]
fn a_master_that_dies_closes_its_channels_with_the_reason() {
    let master = || {
        sys::wait(None).unwrap();
        sys::record(vec![1, 2]).unwrap();
        panic!("no plan");
    };
    let _guard = start(Entries { master, executor: idle, task: |_| {} }, Settings::default());
    sys::connect(Address::Master).unwrap();
    let events = sys::wait(None).unwrap();
    assert!(matches!(&events[..], [Event::Closed { error: Some(error), .. }] if error.contains("no plan")));
    assert_eq!(faults::event_log(), [1, 2]);
}
