//! What all the sandboxes of a process share.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::runtime::Handle;

use super::program::{Program, ProgramCache};
use crate::compile::{CacheDir, CompilerConfig};
use crate::kernel::MAPPINGS;
use crate::threads::GuestThreads;
use crate::{Abi, BadModule};

#[derive(Clone, Debug)]
pub struct RuntimeConfig {
    pub abi: Abi,
    pub cache: CacheDir,
    pub builtins: BuiltinCode,
    pub compiler: CompilerConfig,
}

/// Where the code is for the modules that come with the executable.
#[derive(Clone, Debug, Default)]
pub struct BuiltinCode {
    pub hashes: Vec<[u8; 32]>,
    /// Where a package would have put the output of [`compile_for_package`](crate::compile_for_package).
    pub installed_dir: Option<PathBuf>,
    /// Where they are compiled to otherwise, if it can be written.
    pub cache: Option<CacheDir>,
}

/// The guest threads and the compile cache.
#[derive(Clone)]
pub struct Runtime {
    pub(crate) threads: Arc<GuestThreads>,
    pub(crate) tokio: Handle,
    cache: Arc<ProgramCache>,
}

impl Runtime {
    /// Call it inside a tokio runtime, whose timers and I/O then serve the guest threads too.
    pub fn new(config: RuntimeConfig) -> io::Result<Self> {
        let tokio = Handle::try_current().map_err(io::Error::other)?;
        let threads = GuestThreads::new(tokio.clone());
        threads.start()?;
        Ok(Self { cache: Arc::new(ProgramCache::new(config, threads.clone())), threads, tokio })
    }

    /// Lets a module start on quickly compiled code, which its forks leave for optimised code if they run for long. That
    /// compiler is not trusted with a stranger's module.
    pub fn allow_quick_code(&self, hash: [u8; 32]) {
        self.cache.allow_quick_code(hash);
    }

    /// Gives a module's program if that needs no compile, and so no copy of the module.
    pub async fn find(&self, hash: [u8; 32]) -> Option<Program> {
        self.cache.find(hash).await
    }

    /// Gives the program in `file`, whose contents the caller has checked against `hash`. It is
    /// compiled once, however many wait. `on_compile` is called if this call has to wait for that.
    ///
    /// If a `user` stops waiting, the compile continues at a lower priority than awaited ones, until that user abandons
    /// another. `file` is kept until then.
    pub async fn load(
        &self,
        hash: [u8; 32],
        file: impl AsRef<Path> + Send + Sync + 'static,
        user: Option<&str>,
        on_compile: impl FnOnce() + Send,
    ) -> Result<Program, BadModule> {
        self.cache.load(hash, file, user, on_compile).await
    }

    /// How many instances the kernel's limit on mappings leaves room for.
    pub fn max_instances(&self) -> usize {
        /// Two each for the stack, the memory and the data in its midst, and one towards forks and growth.
        const PER_INSTANCE: u64 = 7;
        // Each also takes over 4 GiB of the 128 TiB of address space.
        (MAPPINGS.size / PER_INSTANCE).min(30_000) as usize
    }
}
