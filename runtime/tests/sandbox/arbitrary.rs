//! Arbitrary input never panics the host.

use nmhost_runtime::{Outcome, Stream, inspect, rewritten};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRunner;
use rand::rngs::ChaCha12Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::files::{protected, with_grants};
use crate::snapshots::{Job, pieces};
use crate::support::{ABI, MIB, Node, Puppet, probe, puppet, seeded, tokio_runtime};

const END: u64 = 4 << 16;
const NAMES: [&str; 13] =
    ["in", "out", "tmp", "a", "b", "up", "near", "absolute", "dangling", "secret", "..", ".", ""];

fn path(random: &mut ChaCha12Rng) -> String {
    let mut names = vec![NAMES[random.random_range(0..3)]];
    names.extend((0..random.random_range(0..4)).map(|_| NAMES.choose(random).unwrap()));
    names.join("/")
}

/// Mostly what a call could accept, since a call that is refused at once tests little.
fn number(random: &mut ChaCha12Rng) -> u64 {
    let edges = [END, 1 << 31, 1 << 32, 1 << 63, 0];
    match random.random_range(0..20) {
        0..10 => random.random_range(0..8),
        10..16 => 1000 + 8 * random.random_range(0..40),
        16 => random.random_range(0..END),
        17..19 => edges.choose(random).unwrap().wrapping_add_signed(random.random_range(-9..2)),
        _ => random.random(),
    }
}

/// Plants small numbers, which read as `iovec`s or subscriptions, and paths where `arguments` name them.
async fn plant(guest: &mut Puppet, function: &str, arguments: &mut [u64], random: &mut ChaCha12Rng) {
    let words: Vec<_> = (0..100).map(|_| (number(random) as u32).to_le_bytes()).collect();
    guest.put(1000, words.as_flattened()).await;
    // Where each path's folder and address lie among the arguments.
    let paths: &[(usize, usize)] = match function {
        "path_open" | "path_filestat_get" | "path_filestat_set_times" => &[(0, 2)],
        "path_link" => &[(0, 2), (4, 5)],
        "path_rename" => &[(0, 1), (3, 4)],
        "path_symlink" => &[(2, 0), (2, 3)],
        _ if function.starts_with("path_") => &[(0, 1)],
        _ => &[],
    };
    for &(folder, slot) in paths {
        if random.random_ratio(4, 5) {
            let (path, at) = (path(random), 4000 + 100 * slot as u64);
            guest.put(at, path.as_bytes()).await;
            arguments[folder] = 3;
            arguments[slot..slot + 2].copy_from_slice(&[at, path.len() as u64]);
        }
    }
    if function == "poll_oneoff" && (arguments[0] as u32) < END as u32 {
        // The first subscription is ready at once, so that the call cannot sleep.
        arguments[0] = 1000;
        guest.put(1000, &[0; 48]).await;
    }
}

#[tokio::test]
async fn every_import_takes_any_pointers_lengths_and_numbers() {
    let (node, mut random) = (Node::new(), ChaCha12Rng::seed_from_u64(1));
    let program = node.load(&puppet::module("")).await;
    let imports: Vec<_> = puppet::functions().take_while(|(name, _)| *name != "grow").collect();
    let mut succeeded = std::collections::BTreeSet::new();
    for _ in 0..40 {
        let container = with_grants(&node);
        let before = protected(&node);
        for _ in 0..25 {
            let mut guest = Puppet::run(&container.sandbox, &program);
            guest.open("tmp/file").await;
            for _ in 0..200 {
                let (function, parameters) = *imports.choose(&mut random).unwrap();
                let mut arguments: Vec<_> = parameters.chars().map(|_| number(&mut random)).collect();
                plant(&mut guest, function, &mut arguments, &mut random).await;
                let Some(result) = guest.try_call(function, &arguments).await else { break };
                succeeded.extend((result == 0).then_some(function));
            }
            match guest.end().await {
                Outcome::Returned | Outcome::Limit(_) => {}
                Outcome::Trapped { message, .. } if message.contains("outside its memory") => {}
                Outcome::Trapped { message, .. } if message.contains("more than the 2 GiB") => {}
                other => panic!("{other:?}"),
            }
        }
        assert_eq!(container.memory_in_use(), 0);
        assert_eq!(protected(&node), before);
    }
    assert!(succeeded.len() >= 35, "too few calls got past their checks: {succeeded:?}");
}

#[tokio::test]
async fn no_series_of_file_calls_reads_or_changes_what_is_protected() {
    let mut random = ChaCha12Rng::seed_from_u64(2);
    let forms =
        ["read @", "list @", "write @ x", "mkdir @", "remove @", "remove-all @", "touch @", "resize @ 1"];
    let forms = [&forms[..], &["rename @ @", "link @ @", "symlink @ @"]].concat();
    for (node, probe) in probe::both().await {
        for _ in 0..20 {
            let container = with_grants(&node);
            let before = protected(&node);
            let mut command = || {
                let words = forms.choose(&mut random).unwrap().split(' ');
                words.map(|word| word.replace('@', &path(&mut random))).collect::<Vec<_>>().join(" ")
            };
            let script: Vec<_> = (0..200).map(|_| command()).collect();
            let outcome =
                container.outcome(&probe, &script.iter().map(String::as_str).collect::<Vec<_>>()).await;
            assert!(matches!(outcome, Outcome::Returned), "{outcome:?}");
            assert!(!container.output.take(Stream::Stdout).contains("the secret"));
            assert_eq!(protected(&node), before);
        }
    }
}

#[derive(Clone, Debug)]
enum Damage {
    Set(Index, u8),
    Insert(Index, Vec<u8>),
    Cut(Index),
}

fn damages() -> impl Strategy<Value = Vec<Damage>> {
    let byte = || prop_oneof![any::<u8>(), select(&[0, 1, 0x7f, 0x80, 0xff][..])];
    let damage = prop_oneof![
        8 => (any::<Index>(), byte()).prop_map(|(at, byte)| Damage::Set(at, byte)),
        2 => (any::<Index>(), vec(byte(), 1..40)).prop_map(|(at, bytes)| Damage::Insert(at, bytes)),
        1 => any::<Index>().prop_map(Damage::Cut),
    ];
    vec(damage, 1..4)
}

fn damage(bytes: &mut Vec<u8>, damages: Vec<Damage>) {
    for damage in damages {
        let len = bytes.len();
        match damage {
            _ if len == 0 => {}
            Damage::Set(at, byte) => bytes[at.index(len)] = byte,
            Damage::Insert(at, more) => drop(bytes.splice(at.index(len)..at.index(len), more)),
            Damage::Cut(at) => bytes.truncate(at.index(len)),
        }
    }
}

#[test]
fn the_inspector_takes_any_bytes_and_the_rewriter_keeps_a_module_valid() {
    let module = r#"(module (import "test_v1" "take" (func (param i32))) (memory 1) (table 1 funcref)
        (global (mut i32) (i32.const 0)) (func $main (export "_start") (data.drop 0)
            (drop (i32.atomic.rmw.add (i32.const 0) (i32.const 1))) (atomic.fence)) (start $main)
        (elem (i32.const 0) $main) (data (i32.const 9) "active") (data "passive"))"#;
    let component = r#"(component (import "wasi:cli/exit@0.2.0" (instance $exit)) (core module (memory 1))
        (component) (export "wasi:cli/run@0.2.0" (instance $exit)))"#;
    let files = [module, module, component].map(|text| wat::parse_str(text).unwrap()).to_vec();
    let check = |(mut bytes, damages): (Vec<u8>, _)| {
        damage(&mut bytes, damages);
        let (inspected, rewritten) = (inspect(&bytes, &ABI), rewritten(&bytes));
        match inspected {
            Err(refusal) => prop_assert!(!refusal.to_string().contains(char::is_control)),
            Ok(info) if !info.is_component() && wasmparser::validate(&bytes).is_ok() => {
                prop_assert!(wasmparser::validate(&rewritten.unwrap()).is_ok());
            }
            Ok(_) => {}
        }
        Ok(())
    };
    let file = prop_oneof![9 => select(files), 1 => vec(any::<u8>(), 0..100)];
    TestRunner::new(seeded(20_000)).run(&(file, damages()), check).unwrap();
}

#[test]
fn a_forged_snapshot_is_refused_or_harms_only_its_fork() {
    let tokio = tokio_runtime();
    let mut job = tokio.block_on(Job::new("data"));
    let [first, second] = [(); 2].map(|()| {
        tokio.block_on(job.driver.call("random_get", &[100_000, 5000]));
        tokio.block_on(job.driver.snapshot())
    });
    let check = |(since, piece, damages): (bool, Index, _)| {
        let mut pieces = pieces(&second, since.then_some(1));
        let piece = piece.get_mut(&mut pieces);
        // The bytes of a page mean nothing to the receiver.
        let rest = piece.split_off(piece.len().min(100));
        damage(piece, damages);
        piece.extend(rest);
        if let Ok(snapshot) = job.receive(&pieces, Some(&first), 64 * MIB) {
            prop_assert!(snapshot.bytes() <= 64 * MIB);
            prop_assert!(snapshot.delta(None).all(|piece| piece.is_ok()));
            match tokio.block_on(job.fork(&snapshot, 0).end()) {
                Outcome::Returned => {}
                Outcome::Failed(why) if why.contains("not of this module") => {}
                other => prop_assert!(false, "{other:?}"),
            }
        }
        Ok(())
    };
    TestRunner::new(seeded(2000)).run(&(any::<bool>(), any::<Index>(), damages()), check).unwrap();
}
