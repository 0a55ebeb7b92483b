//! Finds a program in memory, else on disk, else by compiling it: once, however many ask.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, WeakShared};
use parking_lot::Mutex;

use super::artifact::VERSION;
use super::launcher::Launcher;
use super::program::{Mapped, Program, WeakProgram};
use crate::engine::Linkers;
use crate::module::{HOW_TO_BUILD, printable};
use crate::{Abi, BadModule, RuntimeConfig};

/// How many programs stay loaded while nothing runs them. Each holds two descriptors.
const KEPT: usize = 32;

type Hash = [u8; 32];
type Loading = BoxFuture<'static, Result<Program, BadModule>>;

pub(crate) struct Cache {
    abi: Abi,
    dir: PathBuf,
    launcher: Arc<Launcher>,
    /// Made on first use, so that a node starts without it.
    linkers: OnceLock<Result<Arc<Linkers>, BadModule>>,
    programs: Mutex<Programs>,
}

#[derive(Default)]
struct Programs {
    loaded: HashMap<Hash, WeakProgram>,
    recent: VecDeque<Program>,
    /// Weak, so that a compile ends when nobody waits for it. The flag says whether it is one.
    loading: HashMap<Hash, (WeakShared<Loading>, bool)>,
}

impl Cache {
    pub fn new(RuntimeConfig { abi, cache_dir, compiler }: RuntimeConfig) -> Self {
        let launcher = Arc::new(Launcher::new(compiler));
        Self { abi, dir: cache_dir, launcher, linkers: OnceLock::new(), programs: Mutex::default() }
    }

    pub async fn load(
        self: &Arc<Self>,
        hash: Hash,
        file: &Path,
        on_compile: impl FnOnce(),
    ) -> Result<Program, BadModule> {
        let (loading, compiles) = {
            let mut programs = self.programs.lock();
            if let Some(loaded) = programs.loaded.get(&hash).and_then(WeakProgram::upgrade) {
                return Ok(Program(loaded));
            }
            match programs.loading.get(&hash).and_then(|(weak, compiles)| Some((weak.upgrade()?, *compiles)))
            {
                Some(joined) => joined,
                None => self.begin(&mut programs, hash, file)?,
            }
        };
        if compiles {
            on_compile();
        }
        loading.await
    }

    fn begin(
        self: &Arc<Self>,
        programs: &mut Programs,
        hash: Hash,
        file: &Path,
    ) -> Result<(Shared<Loading>, bool), BadModule> {
        let start = || Linkers::new(self.abi).map(Arc::new).map_err(|error| failure("start Wasmtime", error));
        let linkers = self.linkers.get_or_init(start).clone()?;
        let settings = (VERSION, linkers.engine.precompile_compatibility_hash());
        let settings = BuildHasherDefault::<DefaultHasher>::default().hash_one(settings);
        let path = self.dir.join(format!("{}-{settings:016x}.cwasm", blake3::Hash::from(hash)));
        let compiles = !path.exists();

        let (cache, file) = (self.clone(), file.to_owned());
        let loading = async move {
            let fetched = cache.fetch(linkers, &file, path).await;
            let mut programs = cache.programs.lock();
            programs.loading.remove(&hash);
            let program = fetched?;
            programs.recent.truncate(KEPT - 1);
            programs.recent.push_front(program.clone());
            programs.loaded.retain(|_, program| program.strong_count() > 0);
            programs.loaded.insert(hash, Arc::downgrade(&program.0));
            Ok(program)
        };
        let loading = loading.boxed().shared();
        programs.loading.retain(|_, (weak, _)| weak.upgrade().is_some());
        programs.loading.extend(loading.downgrade().map(|weak| (hash, (weak, compiles))));
        Ok((loading, compiles))
    }

    async fn fetch(&self, linkers: Arc<Linkers>, file: &Path, path: PathBuf) -> Result<Program, BadModule> {
        let open = || {
            let (engine, path) = (linkers.engine.clone(), path.clone());
            tokio::task::spawn_blocking(move || Mapped::open(&engine, &path)).map(|opened| opened?)
        };
        let mapped = match open().await {
            Ok(mapped) => mapped,
            Err(error) => {
                if error
                    .downcast_ref::<std::io::Error>()
                    .is_none_or(|it| it.kind() != std::io::ErrorKind::NotFound)
                {
                    let _ = std::fs::remove_file(&path);
                }
                let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.dir);
                made.map_err(|error| {
                    failure(&format!("make its compile cache, {}", self.dir.display()), error)
                })?;
                self.launcher.compile(file, &path, &self.abi).await?;
                open().await.map_err(|error| failure("load the compiled module", error))?
            }
        };
        mapped.link(&linkers, path, self.launcher.clone()).map_err(|error| {
            let problem = printable(&format!("{error:#}"), 500);
            BadModule(format!("this module cannot be linked ({problem}); {HOW_TO_BUILD}"))
        })
    }
}

fn failure(doing: &str, error: impl std::fmt::Display) -> BadModule {
    BadModule(format!("the host could not {doing}: {error:#}"))
}
