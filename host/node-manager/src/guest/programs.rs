//! Compiles a module, and reports progress while that takes time.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nmhost_protocol::units::{MIB, Size, parse_size};
use nmhost_protocol::{Cause, Exit, abi};
use nmhost_rpc::messages::LocalResource;
use nmhost_runtime::{
    Abi, BuiltinCode, CacheDir, CompilerConfig, Program, Runtime, RuntimeConfig, address_space_note,
};
use tokio::sync::Notify;

pub const ABI: Abi =
    Abi { import_prefix: abi::IMPORT_PREFIX, version: abi::VERSION, task_export: abi::TASK_EXPORT };

/// The hidden subcommand that runs this executable as a compiler process.
pub const COMPILER_COMMAND: &str = "__compile";
const CACHE_VARIABLE: &str = "NMHOST_COMPILE_CACHE";
const CACHE_SIZE_VARIABLE: &str = "NMHOST_COMPILE_CACHE_SIZE";
const NOTICE_INTERVAL: Duration = Duration::from_secs(5);
pub const DEFAULT_CACHE_BYTES: u64 = 4 << 30;

/// The limits on compiling one module.
pub struct CompileLimits {
    pub time: Duration,
    pub memory: u64,
}

impl Default for CompileLimits {
    fn default() -> Self {
        Self { time: Duration::from_secs(600), memory: 8 << 30 }
    }
}

/// The folder for compiled code, if the environment overrides the default.
pub fn shared_compile_cache() -> Option<PathBuf> {
    std::env::var_os(CACHE_VARIABLE).filter(|dir| !dir.is_empty()).map(PathBuf::from)
}

/// The compile cache's size, if the environment sets one.
pub fn compile_cache_size() -> Result<Option<u64>> {
    let given = std::env::var(CACHE_SIZE_VARIABLE).ok().filter(|size| !size.is_empty());
    let parsed = given.map(|size| parse_size(&size, MIB)).transpose();
    parsed.with_context(|| format!("{CACHE_SIZE_VARIABLE} is wrong"))
}

/// The cache of the user who runs this process.
pub fn user_compile_cache() -> Result<CacheDir> {
    let default = || dirs::cache_dir().unwrap_or_else(|| "/nonexistent".into()).join("nmhost/compiled");
    let max_bytes = compile_cache_size()?.unwrap_or(DEFAULT_CACHE_BYTES);
    Ok(CacheDir { path: shared_compile_cache().unwrap_or_else(default), max_bytes })
}

/// `builtins` are the hashes of the modules that the executable embeds. Unless a package has installed their code, it
/// goes to the user's cache, so that it serves every state folder.
pub fn start_runtime(cache: CacheDir, limits: CompileLimits, builtins: Vec<[u8; 32]>) -> Result<Runtime> {
    let compiler = CompilerConfig {
        // This path runs the same build even after the executable has been replaced on disk.
        program: "/proc/self/exe".into(),
        args: vec![COMPILER_COMMAND.into()],
        timeout: limits.time,
        memory: limits.memory,
        concurrency: 2,
    };
    let unusable = || format!("cannot use {} for compiled code; set {CACHE_VARIABLE}", cache.path.display());
    cache.prepare().with_context(unusable)?;
    let prefix = std::env::current_exe().ok().and_then(|own| Some(own.parent()?.parent()?.to_owned()));
    let builtins = BuiltinCode {
        hashes: builtins,
        installed_dir: prefix.map(|prefix| prefix.join("lib/nmhost")),
        cache: Some(user_compile_cache()?).filter(|own| own.path != cache.path),
    };
    Runtime::new(RuntimeConfig { abi: ABI, cache, builtins, compiler })
        .map_err(|error| anyhow!("cannot start the guests' threads: {error}{}", address_space_note()))
}

/// Loads a module from the local file `copy`, and compiles it if necessary. If `user` is set, the compilation continues
/// after this call is dropped. `notify` gets phrases that can follow "is", such as "compiling job.wasm".
pub async fn load_program(
    runtime: &Runtime,
    module: &LocalResource,
    copy: impl AsRef<Path> + Send + Sync + 'static,
    user: Option<&str>,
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
        program = runtime.load(module.hash.0, copy, user, || compiling.notify_one()) => {
            program.map_err(|problem| Exit::new(Cause::BadModule, format!("{name}: {problem}")))
        }
        never = narrate => never,
    }
}
