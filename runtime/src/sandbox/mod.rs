//! One container: instances and forks that share limits, files, output and a share of the CPU.

mod component;
mod fork;
mod imports;
mod instance;
mod profiler;
mod program;
mod runtime;
mod state;
mod termination;

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use futures::FutureExt;
use parking_lot::Mutex;
pub use profiler::{Frame, Profiler, Sample};
pub use program::Program;
pub use runtime::{BuiltinCode, Runtime, RuntimeConfig};
use state::InstanceState;
pub use termination::{Outcome, Termination};
use tokio::io::AsyncRead;

use self::program::LinkedCode;
use self::termination::RawTermination;
use crate::files::FileTree;
use crate::limits::Meter;
use crate::snapshot::SharedHeap;
use crate::threads::CpuShare;
use crate::wasi::SandboxResources;
use crate::{
    Charge, Host, Namespace, Output, SandboxLimit, SandboxLimitExceeded, SandboxLimits, Snapshot, Spawned,
};

pub struct SandboxConfig {
    pub limits: SandboxLimits,
    /// Its weight when sandboxes compete for the CPU. It may use more while others are idle.
    pub cores: u32,
    pub namespace: Namespace,
    /// The folder behind `/tmp`. It is made on first use, and removed once the sandbox and all that
    /// runs in it have gone.
    pub scratch: PathBuf,
    pub env: Vec<(String, String)>,
    pub output: Arc<dyn Output>,
}

pub struct StartOptions {
    /// The export to call, as `() -> ()`. A component is always run as a command.
    pub entry: String,
    /// The program's name comes first.
    pub args: Vec<String>,
    pub stdin: Option<Box<dyn AsyncRead + Send + Unpin>>,
    pub host: Box<dyn Host>,
}

pub struct ForkOptions {
    pub argument: u32,
    /// Decides all of the fork's random bytes.
    pub seed: [u8; 32],
    pub host: Box<dyn Host>,
}

/// Creating a sandbox takes no system call. Clones refer to the same sandbox.
#[derive(Clone)]
pub struct Sandbox(Arc<Container>);

/// The state that all clones of a [`Sandbox`], and all its instances, share.
pub(crate) struct Container {
    resources: Arc<SandboxResources>,
    profiler: OnceLock<Profiler>,
    cores: usize,
    /// The memories of forks that have ended. They never pass to another sandbox.
    spare_heaps: Mutex<Vec<SharedHeap>>,
}

impl Sandbox {
    pub fn new(runtime: &Runtime, config: SandboxConfig) -> Self {
        let SandboxConfig { limits, cores, namespace, scratch, env, output } = config;
        let memory = Meter::new(SandboxLimit::Memory, limits.memory);
        let resources = Arc::new(SandboxResources {
            limits,
            share: CpuShare::new(&runtime.threads, cores),
            tree: FileTree::new(runtime.tokio.clone(), namespace, scratch, &limits, memory.clone()),
            memory,
            env: env.into(),
            output,
        });
        Self(Arc::new(Container {
            resources,
            profiler: OnceLock::new(),
            cores: cores.max(1) as usize,
            spare_heaps: Mutex::default(),
        }))
    }

    /// A sandbox with its own output, which shares this one's limits, CPU, files and variables.
    pub fn with_output(&self, output: Arc<dyn Output>) -> Self {
        let SandboxResources { limits, memory, share, tree, env, .. } = &*self.0.resources;
        let (memory, share, env) = (memory.clone(), share.clone(), env.clone());
        let resources =
            Arc::new(SandboxResources { limits: *limits, memory, share, tree: tree.view(), env, output });
        Self(Arc::new(Container {
            resources,
            profiler: OnceLock::new(),
            cores: 1,
            spare_heaps: Mutex::default(),
        }))
    }

    /// Samples the core modules that run here from now on, which must all be the profiler's program.
    pub fn sample_into(&self, profiler: Profiler) {
        self.0.profiler.get_or_init(|| profiler);
    }

    /// Starts an instance, at once.
    pub fn run(&self, program: &Program, start: StartOptions) -> RunningInstance {
        let (container, own) = (self.0.clone(), program.best());
        self.launch(own.clone(), async move {
            match own.code() {
                LinkedCode::Module(core) => {
                    instance::run(container, core, own.tiering().cloned(), start).await
                }
                LinkedCode::Component(command, _) => {
                    Box::pin(component::run(container, command, start)).await
                }
            }
        })
    }

    /// Starts an instance on a copy of `snapshot`, at once, and calls its task export. On quick code it may end as
    /// [`Outcome::Superseded`].
    pub fn fork(&self, program: &Program, snapshot: &Snapshot, start: ForkOptions) -> RunningInstance {
        let (container, own, snapshot) = (self.0.clone(), program.best(), snapshot.clone());
        self.launch(own.clone(), async move {
            match own.code() {
                LinkedCode::Module(core) => {
                    fork::run(container, core, own.tiering().cloned(), snapshot, start).await
                }
                LinkedCode::Component(..) => RawTermination::failed("a component cannot be forked"),
            }
        })
    }

    /// Counts bytes that the host holds for this sandbox against its memory.
    pub fn charge(&self, bytes: u64) -> Result<Charge, SandboxLimitExceeded> {
        self.0.resources.memory.charge(bytes)
    }

    /// Runs host work on the guest threads, and charges its CPU time to this sandbox. The work must await now and then.
    pub fn spawn<F>(&self, work: F) -> Spawned<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        self.0.resources.share.spawn(work)
    }

    fn launch(
        &self,
        program: Program,
        guest: impl Future<Output = RawTermination> + Send + 'static,
    ) -> RunningInstance {
        RunningInstance(self.spawn(async move {
            let finished = AssertUnwindSafe(guest).catch_unwind().await;
            finished.unwrap_or_else(|panic| RawTermination::panicked(&*panic)).explain(&program).await
        }))
    }
}

/// Resolves once the instance, its [`Host`] and all that they held have gone. Dropping it kills the
/// instance, whatever that is doing.
#[must_use = "dropping it kills the instance"]
pub struct RunningInstance(Spawned<Termination>);

impl Future for RunningInstance {
    type Output = Termination;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Termination> {
        Pin::new(&mut self.0).poll(cx)
    }
}
