//! A runtime for one test, and two guests: the [`probe`] is ordinary Rust, and the [`Puppet`] makes
//! whatever raw call it is told to.

pub mod probe;
pub mod puppet;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use cap_std::fs::Dir;
use nmhost_runtime::{
    Abi, BadModule, CompilerConfig, Guest, Host, Namespace, Outcome, Output, Program, Runtime, RuntimeConfig,
    Sandbox, SandboxConfig, SandboxLimit, SandboxLimits, StartOptions, StopReason, Stream, Termination,
    Transfer,
};
use proptest::test_runner::{Config, RngSeed};
pub use puppet::Puppet;
use tempfile::TempDir;
use tokio::sync::watch;

pub const MIB: u64 = 1 << 20;
pub const ABI: Abi = Abi { import_prefix: "test_v", version: 2, task_export: "task" };
pub const LIMITS: SandboxLimits =
    SandboxLimits { memory: 256 * MIB, scratch_bytes: 16 * MIB, files: 1000, handles: 64 };
/// Only a test that has already failed waits this long.
const TIMEOUT: Duration = Duration::from_secs(120);

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn tokio_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

/// This test program is its own compiler: that test calls `compiler_main` when it is started for that.
pub fn compiler() -> CompilerConfig {
    let args = ["--exact", "compiling::a_module_is_compiled_once_however_many_ask", "--nocapture"];
    let program = std::env::current_exe().unwrap();
    CompilerConfig {
        program,
        args: args.map(Into::into).into(),
        timeout: TIMEOUT,
        memory: 4 << 30,
        concurrency: 2,
    }
}

pub struct Node {
    pub runtime: Runtime,
    pub dir: TempDir,
}

impl Node {
    pub fn new() -> Self {
        Self::with(None, compiler())
    }

    pub fn with(cache: Option<&Path>, compiler: CompilerConfig) -> Self {
        Self::configured(|config| {
            cache.into_iter().for_each(|path| config.cache.path = path.into());
            config.compiler = compiler;
        })
    }

    pub fn configured(change: impl FnOnce(&mut RuntimeConfig)) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let cache = nmhost_runtime::CacheDir { path: dir.path().join("cache"), max_bytes: 4 << 30 };
        let mut config =
            RuntimeConfig { abi: ABI, cache, builtins: Default::default(), compiler: compiler() };
        change(&mut config);
        Self { runtime: Runtime::new(config).unwrap(), dir }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Makes a folder with some files, to be granted.
    pub fn folder(&self, name: &str, files: &[(&str, &str)]) -> Dir {
        std::fs::create_dir_all(self.path(name)).unwrap();
        files.iter().for_each(|(file, text)| std::fs::write(self.path(name).join(file), text).unwrap());
        Dir::open_ambient_dir(self.path(name), cap_std::ambient_authority()).unwrap()
    }

    pub async fn try_load(
        &self,
        module: &[u8],
        on_compile: impl FnOnce() + Send,
    ) -> Result<Program, BadModule> {
        self.try_load_for(None, module, on_compile).await
    }

    pub async fn try_load_for(
        &self,
        user: Option<&str>,
        module: &[u8],
        on_compile: impl FnOnce() + Send,
    ) -> Result<Program, BadModule> {
        let file = tempfile::NamedTempFile::new_in(&self.dir).unwrap().keep().unwrap().1;
        std::fs::write(&file, module).unwrap();
        self.runtime.load(blake3::hash(module).into(), file, user, on_compile).await
    }

    pub async fn load(&self, wat: &str) -> Program {
        self.try_load(&wat::parse_str(wat).unwrap(), || ()).await.unwrap()
    }

    pub fn container(&self, adjust: impl FnOnce(&mut SandboxConfig)) -> Container {
        let output = Arc::new(Captured::default());
        let scratch = self.path(&format!("scratch-{}", rand::random::<u64>()));
        let mut config = SandboxConfig {
            limits: LIMITS,
            cores: 1,
            namespace: Namespace::new("/home/user/project"),
            scratch: scratch.clone(),
            env: Vec::new(),
            output: output.clone(),
        };
        adjust(&mut config);
        Container { sandbox: Sandbox::new(&self.runtime, config), output, scratch }
    }

    pub async fn run(&self, wat: &str) -> Outcome {
        self.container(|_| ()).sandbox.run(&self.load(wat).await, start(&[])).await.outcome
    }
}

pub struct Container {
    pub sandbox: Sandbox,
    pub output: Arc<Captured>,
    pub scratch: PathBuf,
}

impl Container {
    /// Runs the probe, and checks the line that it prints for each command.
    pub async fn check(&self, probe: &Program, script: &[(&str, &str)]) -> Termination {
        let commands: Vec<_> = script.iter().map(|(command, _)| *command).collect();
        let ending = self.sandbox.run(probe, start(&commands)).await;
        let printed = self.output.take(Stream::Stdout);
        let seen: Vec<_> = commands.into_iter().zip(printed.lines()).collect();
        assert_eq!(seen, script, "{ending:?} {}", self.output.take(Stream::Stderr));
        ending
    }

    pub async fn outcome(&self, probe: &Program, commands: &[&str]) -> Outcome {
        self.sandbox.run(probe, start(commands)).await.outcome
    }

    pub fn memory_in_use(&self) -> u64 {
        const TOO_MUCH: u64 = 1 << 50;
        self.sandbox.charge(TOO_MUCH).unwrap_err().wanted - TOO_MUCH
    }
}

pub fn start(args: &[&str]) -> StartOptions {
    let args = ["guest"].iter().chain(args).map(|arg| arg.to_string()).collect();
    StartOptions { entry: "_start".into(), args, stdin: None, host: Box::new(Echo) }
}

#[track_caller]
pub fn exceeded_limit(outcome: Outcome) -> (SandboxLimit, u64) {
    let Outcome::Limit(exceeded) = outcome else { panic!("no limit was passed: {outcome:?}") };
    assert!(exceeded.wanted > exceeded.allowed);
    (exceeded.limit, exceeded.allowed)
}

#[track_caller]
pub fn trapped(outcome: Outcome) -> (String, String) {
    let Outcome::Trapped { message, backtrace } = outcome else { panic!("no trap: {outcome:?}") };
    (message, backtrace)
}

/// Waits for an event, and fails the test instead of hanging if it never comes.
pub async fn expect_event<T>(what: &str, event: impl Future<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, event).await.expect(what)
}

/// For what happens in the background, with no event to wait on.
pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let waiting = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    expect_event(what, waiting).await;
}

#[derive(Default)]
pub struct Captured {
    streams: watch::Sender<[Vec<u8>; 2]>,
    pub full: watch::Sender<bool>,
}

impl Captured {
    pub fn take(&self, stream: Stream) -> String {
        let mut bytes = Vec::new();
        self.streams.send_modify(|streams| bytes = std::mem::take(&mut streams[stream as usize]));
        String::from_utf8_lossy(&bytes).into()
    }

    pub async fn printed_lines(&self, count: usize) {
        let lines = |bytes: &[u8]| bytes.iter().filter(|byte| **byte == b'\n').count();
        self.streams.subscribe().wait_for(|streams| lines(&streams[0]) >= count).await.unwrap();
    }
}

#[async_trait]
impl Output for Captured {
    async fn ready(&self) {
        self.full.subscribe().wait_for(|full| !full).await.unwrap();
    }

    fn write(&self, stream: Stream, bytes: &[u8]) {
        assert!((1..=64 << 10).contains(&bytes.len()));
        self.streams.send_modify(|streams| streams[stream as usize].extend(bytes));
    }
}

/// Answers a call with its request.
pub struct Echo;

#[async_trait]
impl Host for Echo {
    async fn call(&mut self, request: &[u8], _: &mut Guest<'_>) -> Result<Vec<u8>, StopReason> {
        assert_ne!(request, b"panic", "as asked");
        Ok(request.into())
    }

    async fn read(&mut self, _: u32, _: &mut [u8]) -> Result<Transfer, StopReason> {
        Ok(Transfer::Failed(b"nothing to read".into()))
    }

    async fn write(&mut self, _: u32, _: u32, _: &[u8]) -> Result<Transfer, StopReason> {
        Err("nowhere to write".into())
    }
}
