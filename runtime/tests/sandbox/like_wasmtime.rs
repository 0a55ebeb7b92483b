//! Random series of calls give the same results here as in `wasmtime-wasi`. docs/guide/sandbox-rust.md lists the
//! differences that are meant, and the series stay clear of those.

use std::collections::BTreeMap;

use nmhost_runtime::Stream;
use wasmtime_wasi::p1::{self, WasiP1Ctx};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{FsPerms, WasiCtxBuilder};

use crate::support::{Node, probe, tokio_runtime};

const SEEDS: u64 = 300;

fn in_wasmtime(module: &wasmtime::InstancePre<WasiP1Ctx>, seed: &str) -> String {
    let (top, stdout) = (tempfile::tempdir().unwrap(), MemoryOutputPipe::new(1 << 20));
    std::fs::create_dir(top.path().join("work")).unwrap();
    let mut wasi = WasiCtxBuilder::new();
    wasi.allow_blocking_current_thread(true).args(&["guest", seed]).stdout(stdout.clone());
    wasi.preopened_dir(top.path(), "/", FsPerms::ReadWrite).unwrap();
    let store = &mut wasmtime::Store::new(module.module().engine(), wasi.build_p1());
    let start = module.instantiate(&mut *store).unwrap().get_typed_func::<(), ()>(&mut *store, "_start");
    start.unwrap().call(store, ()).unwrap();
    String::from_utf8(stdout.contents().into()).unwrap()
}

#[test]
fn random_calls_give_what_they_do_in_wasmtime() {
    let (bytes, tokio, engine) = (probe::series(), tokio_runtime(), wasmtime::Engine::default());
    let mut linker = wasmtime::Linker::new(&engine);
    p1::add_to_linker_sync(&mut linker, |wasi| wasi).unwrap();
    let theirs = linker.instantiate_pre(&wasmtime::Module::new(&engine, &bytes).unwrap()).unwrap();
    let node = tokio.block_on(async { Node::new() });
    let ours = tokio.block_on(node.try_load(&bytes, || ())).unwrap();

    let (mut differences, mut successes) = (BTreeMap::new(), 0);
    for seed in (0..SEEDS).map(|seed| seed.to_string()) {
        let container =
            node.container(|config| config.namespace.grant("work", node.folder(&seed, &[]), true));
        tokio.block_on(container.outcome(&ours, &[&seed]));
        let (got, expected) = (container.output.take(Stream::Stdout), in_wasmtime(&theirs, &seed));
        assert_eq!(got.lines().count(), expected.lines().count());
        successes += got.lines().filter(|line| !line.contains("errno")).count() as u64;
        // What follows the first difference may differ because of it.
        if let Some((got, expected)) = got.lines().zip(expected.lines()).find(|(a, b)| a != b) {
            differences.insert(format!("{got}, and not{}", expected.split_once(':').unwrap().1), seed);
        }
    }
    assert!(differences.is_empty(), "by seed: {differences:#?}");
    assert!(successes > 20 * SEEDS, "only {successes} calls succeeded");
}
