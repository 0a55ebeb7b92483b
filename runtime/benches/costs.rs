//! What the runtime alone charges for a container, a snapshot and a fork: `cargo bench --bench costs`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use nmhost_runtime::{
    Abi, CompilerConfig, ForkOptions, Guest, Host, Namespace, Outcome, Output, Program, Runtime,
    RuntimeConfig, Sandbox, SandboxConfig, SandboxLimits, StartOptions, StopReason, Stream, Transfer,
    compiler_main,
};

const ROUNDS: usize = 5000;
const SLEEPERS: usize = 8000;

/// The driver fills `heap` pages, and calls its host for ever. It and its tasks write to a few pages,
/// as a Rust program would to its stack, statics and heap.
fn job(heap: usize) -> String {
    format!(
        r#"(module (import "bench_v1" "call" (func $call (param i32 i32) (result i32)))
        (memory 18) (data (i32.const 0x100000) "{}") (global $round (mut i32) (i32.const 0))
        (func $touch (param $top i32)
            (global.set $round (i32.add (global.get $round) (i32.const 1)))
            (i32.store (i32.const 0xfff00) (global.get $round))
            (i32.store (i32.const 0x110000) (global.get $round))
            (i32.store (local.get $top) (global.get $round)))
        (func (export "_start"))
        (func (export "wait") (call $touch (i32.const 0x11f000)) (drop (call $call (i32.const 0) (i32.const 0))))
        (func (export "drive")
            (memory.fill (i32.shl (memory.grow (i32.const {heap})) (i32.const 16)) (i32.const 1) (i32.const {}))
            (loop (call $touch (i32.const 0x11f000)) (drop (call $call (i32.const 0) (i32.const 0))) (br 0)))
        (func (export "task") (param i32 i32) (call $touch (i32.shl (local.get 1) (i32.const 16)))))"#,
        "x".repeat(60_000),
        heap << 16
    )
}

#[derive(Clone)]
struct Bench {
    runtime: Runtime,
    dir: PathBuf,
}

impl Bench {
    async fn load(&self, wat: &str) -> Program {
        let (module, file) = (wat::parse_str(wat).unwrap(), self.dir.join("module.wasm"));
        std::fs::write(&file, &module).unwrap();
        self.runtime.load(blake3::hash(&module).into(), file, None, || ()).await.unwrap()
    }

    fn sandbox(&self) -> Sandbox {
        let config = SandboxConfig {
            limits: SandboxLimits { memory: 1 << 30, scratch_bytes: 0, files: 0, handles: 0 },
            cores: 1,
            namespace: Namespace::new("/"),
            scratch: self.dir.join("unused"),
            env: Vec::new(),
            output: Arc::new(Silence),
        };
        Sandbox::new(&self.runtime, config)
    }
}

struct Silence;

#[async_trait]
impl Output for Silence {
    async fn ready(&self) {}
    fn write(&self, _: Stream, _: &[u8]) {}
}

enum Part {
    Sleeper(tokio::sync::mpsc::UnboundedSender<()>),
    /// Each call is an action: a snapshot, and one fork of it.
    Driver {
        dir: PathBuf,
        executor: Sandbox,
        program: Program,
        times: [Vec<Duration>; 2],
    },
    Silent,
}

#[async_trait]
impl Host for Part {
    async fn call(&mut self, _: &[u8], guest: &mut Guest<'_>) -> Result<Vec<u8>, StopReason> {
        match self {
            Self::Sleeper(asleep) => {
                asleep.send(())?;
                std::future::pending().await
            }
            Self::Driver { dir, executor, program, times: [snapshots, forks] } if forks.len() < ROUNDS => {
                let began = Instant::now();
                let snapshot = guest.snapshot(dir)?;
                snapshots.push(began.elapsed());
                let (began, start) = (
                    Instant::now(),
                    ForkOptions { argument: 0, seed: [0; 32], host: Box::new(Self::Silent) },
                );
                assert!(matches!(executor.fork(program, &snapshot, start).await.outcome, Outcome::Returned));
                forks.push(began.elapsed());
                Ok(Vec::new())
            }
            Self::Driver { times: [snapshots, forks], .. } => {
                println!("  first snapshot          {:.1?}", snapshots.remove(0));
                report("  later snapshots", snapshots);
                report("  fork, task and drop", forks);
                Err("done".into())
            }
            Self::Silent => Err("not expected".into()),
        }
    }

    async fn read(&mut self, _: u32, _: &mut [u8]) -> Result<Transfer, StopReason> {
        Err("not expected".into())
    }

    async fn write(&mut self, _: u32, _: u32, _: &[u8]) -> Result<Transfer, StopReason> {
        Err("not expected".into())
    }
}

fn start(entry: &str, part: Part) -> StartOptions {
    StartOptions { entry: entry.into(), args: Vec::new(), stdin: None, host: Box::new(part) }
}

fn report(what: &str, times: &mut [Duration]) {
    times.sort();
    let mean = times.iter().sum::<Duration>() / times.len() as u32;
    println!("{what:<26}median {:.1?}, mean {mean:.1?}", times[times.len() / 2]);
}

/// Resident KiB, KiB of page tables, and mappings.
fn footprint() -> [usize; 3] {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let field = |name| status.split(name).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    [field("VmRSS:"), field("VmPTE:"), std::fs::read_to_string("/proc/self/maps").unwrap().lines().count()]
}

async fn containers(bench: Bench) {
    let (program, mut times) = (bench.load(&job(0)).await, Vec::new());
    for _ in 0..ROUNDS {
        let began = Instant::now();
        let ending = bench.sandbox().run(&program, start("_start", Part::Silent)).await;
        assert!(matches!(ending.outcome, Outcome::Returned));
        times.push(began.elapsed());
    }
    report("an empty container", &mut times);

    let (before, (asleep, mut sleeping)) = (footprint(), tokio::sync::mpsc::unbounded_channel());
    let sleep = move |_| bench.sandbox().run(&program, start("wait", Part::Sleeper(asleep.clone())));
    let _running: Vec<_> = (0..SLEEPERS).map(sleep).collect();
    for _ in 0..SLEEPERS {
        sleeping.recv().await.unwrap();
    }
    let after = footprint();
    let [resident, tables, mappings] = [0, 1, 2].map(|at| (after[at] - before[at]) as f64 / SLEEPERS as f64);
    println!(
        "{SLEEPERS} sleepers, each       {resident:.0} KiB, {tables:.0} KiB of page tables, {mappings:.1} mappings"
    );
}

#[tokio::main]
async fn main() {
    if std::env::args().any(|arg| arg == "compile") {
        compiler_main();
    }
    let (dir, program) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
    let timeout = Duration::from_secs(60);
    let config = RuntimeConfig {
        abi: Abi { import_prefix: "bench_v", version: 1, task_export: "task" },
        cache: nmhost_runtime::CacheDir { path: dir.path().join("cache"), max_bytes: 4 << 30 },
        builtins: Default::default(),
        compiler: CompilerConfig {
            program,
            args: vec!["compile".into()],
            timeout,
            memory: 4 << 30,
            concurrency: 1,
        },
    };
    let bench = Bench { runtime: Runtime::new(config).unwrap(), dir: dir.path().into() };
    for megabytes in [1, 500] {
        println!("a driver with {megabytes} MiB");
        let program = bench.load(&job(16 * megabytes)).await;
        let (dir, executor, times) = (bench.dir.clone(), bench.sandbox(), Default::default());
        let driver = Part::Driver { dir, executor, program: program.clone(), times };
        let outcome = bench.sandbox().run(&program, start("drive", driver)).await.outcome;
        assert!(matches!(&outcome, Outcome::Stopped(why) if why.to_string() == "done"), "{outcome:?}");
    }
    bench.sandbox().spawn(containers(bench)).await;
}
