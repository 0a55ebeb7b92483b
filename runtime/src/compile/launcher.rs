//! Runs the compiler process, within its limits.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::sync::{Semaphore, watch};

use super::queue::CompileQueue;
use crate::engine::Tier;
use crate::kernel::address_space_note;
use crate::module::printable;
use crate::{Abi, BadModule};

/// The child's parameters are environment variables, which leaves its arguments to the embedder.
pub(super) mod variable {
    pub const MEMORY: &str = "NMHOST_COMPILER_MEMORY";
    pub const ARTIFACT: &str = "NMHOST_COMPILER_ARTIFACT";
    /// To compile: the module's path, the guest ABI, and the cache's size.
    pub const MODULE: &str = "NMHOST_COMPILER_MODULE";
    pub const IMPORT_PREFIX: &str = "NMHOST_COMPILER_IMPORT_PREFIX";
    pub const ABI_VERSION: &str = "NMHOST_COMPILER_ABI_VERSION";
    pub const CACHE_BYTES: &str = "NMHOST_COMPILER_CACHE_BYTES";
    /// Set to compile with Winch.
    pub const QUICK: &str = "NMHOST_COMPILER_QUICK";
    /// To find source lines: offsets in the module, separated by spaces.
    pub const OFFSETS: &str = "NMHOST_COMPILER_OFFSETS";
}

/// The child's exit code when its stderr says what is wrong with the module.
pub(super) const REFUSED: i32 = 3;
const MAX_REPORT: u64 = 16 << 20;
const LOCATE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct CompilerConfig {
    /// With `args`, a command that calls [`compiler_main`](crate::compiler_main).
    pub program: PathBuf,
    pub args: Vec<String>,
    /// The time limit for compiling one module, not counting its wait in the queue.
    pub timeout: Duration,
    /// The memory limit for compiling one module, in bytes.
    pub memory: u64,
    /// How many modules are compiled at once.
    pub concurrency: usize,
}

pub(crate) struct CompileJob<'a> {
    pub module: &'a Path,
    pub abi: &'a Abi,
    pub tier: Tier,
    pub artifact: &'a Path,
    /// The size that the artifact's folder is trimmed to.
    pub cache_bytes: u64,
}

pub(crate) struct CompilerLauncher {
    config: CompilerConfig,
    compiling: CompileQueue,
    /// Slots for source line lookups. They are separate, so that a backtrace never waits for a large compile.
    locating: Semaphore,
}

impl CompilerLauncher {
    pub fn new(config: CompilerConfig) -> Self {
        let slots = config.concurrency.max(1);
        Self { compiling: CompileQueue::new(slots), locating: Semaphore::new(slots), config }
    }

    /// Dropping the future kills the compiler. So does losing its slot while it has no `waiters`, and it then starts
    /// again when a slot is free.
    pub async fn compile(
        &self,
        job: CompileJob<'_>,
        mut waiters: watch::Receiver<usize>,
    ) -> Result<(), BadModule> {
        let ticket = self.compiling.join(*waiters.borrow_and_update() > 0);
        let follow_waiters = async {
            while waiters.changed().await.is_ok() {
                ticket.set_awaited(*waiters.borrow_and_update() > 0);
            }
            std::future::pending().await
        };
        let compile = async {
            loop {
                ticket.until_running(true).await;
                tokio::select! {
                    compiled = self.run_compiler(&job) => return compiled,
                    () = ticket.until_running(false) => {}
                }
            }
        };
        tokio::select! {
            compiled = compile => compiled,
            never = follow_waiters => never,
        }
    }

    async fn run_compiler(&self, job: &CompileJob<'_>) -> Result<(), BadModule> {
        let CompileJob { module, abi, tier, artifact, cache_bytes } = *job;
        let mut command = self.command(artifact);
        command.env(variable::MODULE, module).env(variable::IMPORT_PREFIX, abi.import_prefix);
        command.env(variable::ABI_VERSION, abi.version.to_string());
        command.env(variable::CACHE_BYTES, cache_bytes.to_string());
        command.envs((tier == Tier::Quick).then_some((variable::QUICK, "")));
        let CompilerConfig { timeout, memory, ref program, .. } = self.config;
        let remedy = "build it with optimisations and smaller functions, or raise the node's";
        Err(BadModule(match tokio::time::timeout(timeout, run(command)).await {
            Ok(Ok((status, _))) if status.success() => return Ok(()),
            Ok(Ok((status, report))) if status.code() == Some(REFUSED) => printable(report.trim(), 1000),
            Ok(Ok((status, report))) if is_out_of_memory(status.signal(), &report) => {
                format!(
                    "compiling this module needs more than the limit of {} MiB; {remedy} --compile-memory{}",
                    memory >> 20,
                    address_space_note()
                )
            }
            Ok(Ok((status, report))) => {
                format!("the compiler failed on this module ({status}): {}", printable(report.trim(), 500))
            }
            Ok(Err(error)) => format!("the compiler, {}, could not be run: {error}", program.display()),
            Err(_) => format!(
                "compiling this module takes longer than the limit of {timeout:?}; {remedy} --compile-time"
            ),
        }))
    }

    /// The child's report on where `offsets` are in the source, if it gives one in time.
    pub async fn locate(&self, artifact: &Path, offsets: &[usize]) -> Option<String> {
        let mut command = self.command(artifact);
        command.env(variable::OFFSETS, offsets.iter().map(|offset| format!("{offset} ")).collect::<String>());
        let in_turn = async {
            let _turn = self.locating.acquire().await;
            run(command).await
        };
        let (status, report) = tokio::time::timeout(LOCATE_TIMEOUT, in_turn).await.ok()?.ok()?;
        status.success().then_some(report)
    }

    fn command(&self, artifact: &Path) -> Command {
        let mut command = Command::new(&self.config.program);
        command.args(&self.config.args).env_clear().kill_on_drop(true);
        command.env(variable::MEMORY, self.config.memory.to_string()).env(variable::ARTIFACT, artifact);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        command
    }
}

async fn run(mut command: Command) -> io::Result<(std::process::ExitStatus, String)> {
    let mut child = command.spawn()?;
    // The child exits when its stdin closes, so it does not outlive a node that is killed.
    let _stdin = child.stdin.take();
    let mut report = Vec::new();
    if let Some(stderr) = child.stderr.take() {
        stderr.take(MAX_REPORT).read_to_end(&mut report).await?;
    }
    Ok((child.wait().await?, String::from_utf8_lossy(&report).into_owned()))
}

fn is_out_of_memory(signal: Option<i32>, report: &str) -> bool {
    // Threads' stacks count against the limit too.
    let signs = ["memory allocation", "out of memory", "ThreadPoolBuildError", "failed to spawn thread"];
    signal == Some(libc::SIGKILL) || signs.iter().any(|sign| report.contains(sign))
}
