//! What all the sandboxes of a process share.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use tokio::runtime::Handle;

use crate::compile::{Cache, CompilerConfig, Program};
use crate::limits::Meter;
use crate::threads::Threads;
use crate::{Abi, BadModule, Limit};

#[derive(Clone, Debug)]
pub struct RuntimeConfig {
    pub abi: Abi,
    /// Holds native code, so tenants must not be able to write to it. Processes may share it.
    pub cache_dir: PathBuf,
    pub compiler: CompilerConfig,
}

/// The guest threads and the compile cache.
#[derive(Clone)]
pub struct Runtime {
    pub(crate) threads: Arc<Threads>,
    pub(crate) tokio: Handle,
    /// The files that all guests together have open.
    pub(crate) handles: Arc<Meter>,
    cache: Arc<Cache>,
}

impl Runtime {
    /// Call it inside a tokio runtime, whose timers and I/O then serve the guest threads too.
    pub fn new(config: RuntimeConfig) -> io::Result<Self> {
        let tokio = Handle::try_current().map_err(io::Error::other)?;
        // The other half is the process's own, so that guests cannot cut it off from its peers and logs.
        let handles = Meter::new(Limit::Handles, getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2);
        let threads = Threads::new(tokio.clone());
        threads.start()?;
        Ok(Self { threads, tokio, handles, cache: Arc::new(Cache::new(config)) })
    }

    /// Gives the program in `file`, whose contents the caller has checked against `hash`. It is
    /// compiled once, however many wait. `on_compile` is called if this call has to wait for that.
    pub async fn load(
        &self,
        hash: [u8; 32],
        file: &Path,
        on_compile: impl FnOnce() + Send,
    ) -> Result<Program, BadModule> {
        let program = self.cache.load(hash, file, on_compile).await?;
        self.threads.interrupt(program.engine());
        Ok(program)
    }

    /// How many instances the kernel's limit on mappings leaves room for.
    pub fn max_instances(&self) -> usize {
        /// A stack and a memory with their guards, and the module's data in the midst of the memory.
        const PER_INSTANCE: usize = 6;
        /// For the rest of the process.
        const RESERVED: usize = 4096;
        let setting = std::fs::read_to_string("/proc/sys/vm/max_map_count").ok();
        let mappings = setting.and_then(|text| text.trim().parse().ok()).unwrap_or(65_530_usize);
        // Each also takes over 4 GiB of the 128 TiB of address space.
        (mappings.saturating_sub(RESERVED) / PER_INSTANCE).min(30_000)
    }
}
