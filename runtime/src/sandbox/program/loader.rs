//! Maps a module's code from the disk, and compiles it first if it is not there.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use tokio::sync::watch;

use super::linkers::Linkers;
use super::{Hash, LoadedProgram, UnlinkedProgram, failure};
use crate::compile::artifact::{EXTENSION, VERSION};
use crate::compile::cache_dir::QUICK_SUFFIX;
use crate::compile::integrity::stamp_path;
use crate::compile::{CompileJob, CompilerLauncher, installed};
use crate::engine::Tier;
use crate::kernel::address_space_note;
use crate::module::{HOW_TO_BUILD, printable};
use crate::threads::GuestThreads;
use crate::{Abi, BadModule, BuiltinCode, CacheDir, RuntimeConfig};

pub(super) struct Loader {
    abi: Abi,
    cache: CacheDir,
    builtins: BuiltinCode,
    launcher: Arc<CompilerLauncher>,
    threads: Arc<GuestThreads>,
    /// One for each tier. They are made on first use, so that a node starts without them.
    linkers: [OnceLock<Result<Arc<Linkers>, BadModule>>; 2],
}

impl Loader {
    pub fn new(
        RuntimeConfig { abi, cache, builtins, compiler }: RuntimeConfig,
        threads: Arc<GuestThreads>,
    ) -> Self {
        let launcher = Arc::new(CompilerLauncher::new(compiler));
        Self { abi, cache, builtins, launcher, threads, linkers: Default::default() }
    }

    /// Gives the code that a package installed, or else the cache's. Code that cannot be used counts as missing.
    pub async fn find(&self, hash: Hash, tier: Tier) -> Result<Option<LoadedProgram>, BadModule> {
        let (linkers, cache) = (self.linkers(tier)?, self.cache_of(hash));
        // The folder may have been removed since the start.
        let making = || format!("make its compile cache, {}", cache.path.display());
        cache.prepare().map_err(|error| failure(&making(), error))?;
        let builtins = self.builtins.installed_dir.as_ref().filter(|_| self.builtins.hashes.contains(&hash));
        if let Some(path) = builtins.and_then(|dir| installed::find(dir, hash)) {
            let stamp = stamp_path(&cache.path.join(path.file_name().unwrap_or_default()));
            match open(&linkers, &path, stamp).await {
                Ok(mapped) => return self.link(mapped, &linkers, path).map(Some),
                Err(error) => tracing::info!("{} is not used: {error:#}", path.display()),
            }
        }
        let path = path_in(cache, hash, tier, &linkers);
        match open(&linkers, &path, stamp_path(&path)).await {
            Ok(mapped) => self.link(mapped, &linkers, path).map(Some),
            Err(error) => {
                if error.downcast_ref::<io::Error>().is_none_or(|it| it.kind() != ErrorKind::NotFound) {
                    tracing::warn!("{} cannot be used, and is compiled again: {error:#}", path.display());
                    let _ = std::fs::remove_file(&path);
                }
                Ok(None)
            }
        }
    }

    pub async fn compile(
        &self,
        hash: Hash,
        tier: Tier,
        module: &Path,
        waiters: watch::Receiver<usize>,
    ) -> Result<LoadedProgram, BadModule> {
        let (linkers, cache) = (self.linkers(tier)?, self.cache_of(hash));
        let path = path_in(cache, hash, tier, &linkers);
        let job = CompileJob { module, abi: &self.abi, tier, artifact: &path, cache_bytes: cache.max_bytes };
        self.launcher.compile(job, waiters).await?;
        let mapped = open(&linkers, &path, stamp_path(&path)).await.map_err(|error| {
            failure("load the compiled module", format!("{error:#}{}", address_space_note()))
        })?;
        self.link(mapped, &linkers, path)
    }

    fn cache_of(&self, hash: Hash) -> &CacheDir {
        let shared = self.builtins.cache.as_ref();
        shared
            .filter(|cache| self.builtins.hashes.contains(&hash) && cache.is_writable())
            .unwrap_or(&self.cache)
    }

    fn linkers(&self, tier: Tier) -> Result<Arc<Linkers>, BadModule> {
        let start = || {
            let linkers = Linkers::new(self.abi, tier).map_err(|error| failure("start Wasmtime", error))?;
            self.threads.interrupt(tier, &linkers.engine);
            Ok(Arc::new(linkers))
        };
        self.linkers[tier as usize].get_or_init(start).clone()
    }

    fn link(
        &self,
        mapped: UnlinkedProgram,
        linkers: &Linkers,
        path: PathBuf,
    ) -> Result<LoadedProgram, BadModule> {
        mapped.link(linkers, path, self.launcher.clone()).map_err(|error| {
            let problem = printable(&format!("{error:#}"), 500);
            BadModule(format!("this module cannot be linked ({problem}); {HOW_TO_BUILD}"))
        })
    }
}

fn path_in(cache: &CacheDir, hash: Hash, tier: Tier, linkers: &Linkers) -> PathBuf {
    let settings = (VERSION, linkers.engine.precompile_compatibility_hash());
    let settings = BuildHasherDefault::<DefaultHasher>::default().hash_one(settings);
    let suffix = if tier == Tier::Quick { QUICK_SUFFIX } else { "" };
    cache.path.join(format!("{}-{settings:016x}{suffix}.{EXTENSION}", blake3::Hash::from(hash)))
}

async fn open(linkers: &Linkers, path: &Path, stamp: PathBuf) -> wasmtime::Result<UnlinkedProgram> {
    let (engine, path) = (linkers.engine.clone(), path.to_owned());
    tokio::task::spawn_blocking(move || UnlinkedProgram::open(&engine, &path, &stamp)).await?
}
