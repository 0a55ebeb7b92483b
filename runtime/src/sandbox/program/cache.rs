//! Finds a program in memory, else on disk, else by compiling it. Concurrent loads of one module share one compile.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::Path;
use std::sync::{Arc, Weak};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::loader::Loader;
use super::tiering::Tiering;
use super::{Hash, LoadedProgram, Program, WeakProgram, failure};
use crate::engine::Tier;
use crate::threads::GuestThreads;
use crate::{BadModule, RuntimeConfig};

/// How many programs stay loaded while nothing runs them. Each holds two descriptors.
const MAX_IDLE_PROGRAMS: usize = 32;

pub(crate) struct ProgramCache {
    loader: Arc<Loader>,
    programs: Mutex<Programs>,
}

#[derive(Default)]
struct Programs {
    loaded: HashMap<Hash, WeakProgram>,
    recent: VecDeque<Program>,
    loading: HashMap<Hash, Weak<PendingLoad>>,
    /// For each user, the last load that they stopped waiting for. It continues, so that their next try finds it done.
    abandoned: HashMap<String, Arc<PendingLoad>>,
    /// The modules that may start on quick code.
    quick: HashSet<Hash>,
}

/// Dropping it ends the load, and kills its compiler.
struct PendingLoad {
    hash: Hash,
    /// Turns true once the code is known to be missing.
    compiles: watch::Receiver<bool>,
    waiters: watch::Sender<usize>,
    result: Shared<BoxFuture<'static, Result<Program, BadModule>>>,
    task: AbortHandle,
}

impl Drop for PendingLoad {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Waiter<'a> {
    cache: &'a ProgramCache,
    loading: Arc<PendingLoad>,
    user: Option<&'a str>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.loading.waiters.send_modify(|count| *count -= 1);
        let mut programs = self.cache.programs.lock();
        if let Some(user) = self.user.filter(|_| *self.loading.compiles.borrow())
            && programs.loading.contains_key(&self.loading.hash)
        {
            programs.abandoned.insert(user.into(), self.loading.clone());
        }
    }
}

impl Programs {
    fn get(&self, hash: Hash) -> Option<Program> {
        self.loaded.get(&hash).and_then(WeakProgram::upgrade).map(Program).filter(Program::is_intact)
    }

    fn insert(&mut self, hash: Hash, program: LoadedProgram) -> Program {
        let program = Program(Arc::new(program));
        self.recent.truncate(MAX_IDLE_PROGRAMS - 1);
        self.recent.push_front(program.clone());
        self.loaded.retain(|_, program| program.strong_count() > 0);
        self.loaded.insert(hash, Arc::downgrade(&program.0));
        program
    }
}

impl ProgramCache {
    pub fn new(config: RuntimeConfig, threads: Arc<GuestThreads>) -> Self {
        Self { loader: Arc::new(Loader::new(config, threads)), programs: Mutex::default() }
    }

    pub fn allow_quick_code(&self, hash: Hash) {
        self.programs.lock().quick.insert(hash);
    }

    pub async fn find(&self, hash: Hash) -> Option<Program> {
        if let Some(program) = self.programs.lock().get(hash) {
            return Some(program);
        }
        let found = self.loader.find(hash, Tier::Optimized).await.ok()??;
        let mut programs = self.programs.lock();
        Some(programs.get(hash).unwrap_or_else(|| programs.insert(hash, found)))
    }

    pub async fn load(
        self: &Arc<Self>,
        hash: Hash,
        file: impl AsRef<Path> + Send + Sync + 'static,
        user: Option<&str>,
        on_compile: impl FnOnce(),
    ) -> Result<Program, BadModule> {
        let loading = {
            let mut programs = self.programs.lock();
            if let Some(program) = programs.get(hash) {
                return Ok(program);
            }
            match programs.loading.get(&hash).and_then(Weak::upgrade) {
                Some(loading) => {
                    loading.waiters.send_modify(|count| *count += 1);
                    loading
                }
                None => self.begin(&mut programs, hash, file),
            }
        };
        let waiter = Waiter { cache: self, loading, user };
        if waiter.loading.compiles.clone().wait_for(|compiles| *compiles).await.is_ok() {
            on_compile();
        }
        waiter.loading.result.clone().await
    }

    /// The load starts with one waiter.
    fn begin(
        self: &Arc<Self>,
        programs: &mut Programs,
        hash: Hash,
        file: impl AsRef<Path> + Send + Sync + 'static,
    ) -> Arc<PendingLoad> {
        let ((waiters, waiting), (compiling, compiles)) = (watch::channel(1), watch::channel(false));
        let (cache, may_be_quick) = (self.clone(), programs.quick.contains(&hash));
        let task = tokio::spawn(async move {
            let fetched = cache.fetch(hash, file, may_be_quick, compiling, waiting).await;
            let mut programs = cache.programs.lock();
            programs.loading.remove(&hash);
            programs.abandoned.retain(|_, loading| loading.hash != hash);
            Ok(programs.insert(hash, fetched?))
        });
        let abort = task.abort_handle();
        let result = task.map(|ended| ended.map_err(|error| failure("load the module", error))?);
        let loading =
            Arc::new(PendingLoad { hash, compiles, waiters, result: result.boxed().shared(), task: abort });
        programs.loading.retain(|_, loading| loading.strong_count() > 0);
        programs.loading.insert(hash, Arc::downgrade(&loading));
        loading
    }

    async fn fetch(
        &self,
        hash: Hash,
        file: impl AsRef<Path> + Send + Sync + 'static,
        may_be_quick: bool,
        compiling: watch::Sender<bool>,
        waiters: watch::Receiver<usize>,
    ) -> Result<LoadedProgram, BadModule> {
        let loader = self.loader.clone();
        if let Some(program) = loader.find(hash, Tier::Optimized).await? {
            return Ok(program);
        }
        let compile = |tier| {
            compiling.send_replace(true);
            loader.compile(hash, tier, file.as_ref(), waiters.clone())
        };
        // Whatever Winch cannot do, on this CPU or with this module, is left to Cranelift.
        let quick = match may_be_quick {
            false => None,
            true => match loader.find(hash, Tier::Quick).await {
                Ok(None) => compile(Tier::Quick).await.ok(),
                found => found.ok().flatten(),
            },
        };
        let Some(quick) = quick else { return compile(Tier::Optimized).await };
        let optimize = async move {
            let optimized = loader.compile(hash, Tier::Optimized, file.as_ref(), watch::channel(0).1).await;
            let optimized = optimized.inspect_err(|error| tracing::warn!("the quick code stays: {error}"));
            optimized.ok().map(|program| Program(Arc::new(program)))
        };
        Ok(LoadedProgram { tiering: Some(Arc::new(Tiering::start(optimize))), ..quick })
    }
}
