//! Gets a module compiled, and says so while that takes time.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nmhost_protocol::units::Size;
use nmhost_protocol::{Cause, Exit, abi};
use nmhost_runtime::{Abi, CompilerConfig, Program, Runtime, RuntimeConfig};
use tokio::sync::Notify;

use crate::messages::Resource;

pub const ABI: Abi =
    Abi { import_prefix: abi::IMPORT_PREFIX, version: abi::VERSION, task_export: abi::TASK_EXPORT };

/// The hidden command that makes this program a compiler's process.
pub const COMPILER_COMMAND: &str = "__compile";
const CACHE_VARIABLE: &str = "NMHOST_COMPILE_CACHE";
const NOTICE_INTERVAL: Duration = Duration::from_secs(5);

/// For one module.
pub struct CompileLimits {
    pub time: Duration,
    pub memory: u64,
}

impl Default for CompileLimits {
    fn default() -> Self {
        Self { time: Duration::from_secs(600), memory: 8 << 30 }
    }
}

/// Where compiled code is kept.
pub fn compile_cache(default: PathBuf) -> PathBuf {
    std::env::var_os(CACHE_VARIABLE).filter(|dir| !dir.is_empty()).map_or(default, PathBuf::from)
}

pub fn start_runtime(cache_dir: PathBuf, limits: CompileLimits) -> Result<Runtime> {
    let compiler = CompilerConfig {
        // This is the same build even after the file has been replaced.
        program: "/proc/self/exe".into(),
        args: vec![COMPILER_COMMAND.into()],
        timeout: limits.time,
        memory: limits.memory,
        concurrency: 2,
    };
    let unusable = || format!("cannot use {} for compiled code; set {CACHE_VARIABLE}", cache_dir.display());
    crate::files::create_private_dir(&cache_dir).with_context(unusable)?;
    Runtime::new(RuntimeConfig { abi: ABI, cache_dir, compiler }).context("cannot start the guests' threads")
}

/// `copy` has the module's content. A notice reads on from "is".
pub async fn load_program(
    runtime: &Runtime,
    module: &Resource,
    copy: &Path,
    notify: impl Fn(String),
) -> Result<Program, Exit> {
    let (name, compiling) = (&module.name, Notify::new());
    let narrate = async {
        compiling.notified().await;
        let began = Instant::now();
        notify(format!("compiling {name} ({}), which later runs will skip", Size(module.bytes)));
        loop {
            tokio::time::sleep(NOTICE_INTERVAL).await;
            notify(format!("still compiling {name}, after {} s", began.elapsed().as_secs()));
        }
    };
    tokio::select! {
        biased;
        program = runtime.load(module.hash.0, copy, || compiling.notify_one()) => {
            program.map_err(|problem| Exit::new(Cause::BadModule, format!("{name}: {problem}")))
        }
        never = narrate => never,
    }
}
