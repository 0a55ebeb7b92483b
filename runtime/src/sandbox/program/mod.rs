//! A compiled module or component, linked and ready to instantiate.

mod cache;
mod linkers;
mod loader;
mod tiering;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use wasmtime::component::Component;
use wasmtime::{Engine, ExternType, InstancePre, Module, ModuleExport, WasmBacktrace};
use wasmtime_wasi::p2::bindings::CommandPre;

pub(crate) use self::cache::ProgramCache;
use self::linkers::Linkers;
pub(crate) use self::tiering::Tiering;
use super::InstanceState;
use crate::BadModule;
use crate::compile::artifact::Artifact;
use crate::compile::integrity::{self, FileVersion};
use crate::compile::{CompilerLauncher, backtrace};
use crate::memory::{ADDRESS_SPACE, WASM_PAGE};
use crate::module::{GLOBAL_PREFIX, MEMORY_EXPORT, START_EXPORT};
use crate::wasi::p2;

/// Clones are cheap, and share the code.
#[derive(Clone)]
pub struct Program(Arc<LoadedProgram>);

type WeakProgram = Weak<LoadedProgram>;
type Hash = [u8; 32];

struct LoadedProgram {
    code: LinkedCode,
    path: PathBuf,
    /// The version of the cache file that passed verification.
    version: FileVersion,
    has_source: bool,
    launcher: Arc<CompilerLauncher>,
    /// The offsets that were last located, and the report. Tasks tend to fail in the same place.
    located: tokio::sync::Mutex<(Vec<usize>, String)>,
    /// Set if this is quick code.
    tiering: Option<Arc<Tiering>>,
}

pub(crate) enum LinkedCode {
    Module(CoreModule),
    Component(CommandPre<p2::Preview2Context>, Artifact),
}

pub(crate) struct CoreModule {
    pub pre: InstancePre<InstanceState>,
    pub artifact: Artifact,
    /// The minimum and maximum size of the module's memory in bytes, if the runtime is to initialize that memory.
    pub own_memory: Option<(usize, usize)>,
    pub memory: Option<ModuleExport>,
    pub globals: Vec<ModuleExport>,
    pub start: Option<ModuleExport>,
    pub task: Option<ModuleExport>,
}

impl CoreModule {
    fn new(linkers: &Linkers, module: &Module, artifact: Artifact) -> wasmtime::Result<Self> {
        let bytes = |pages: u64| (pages as usize).saturating_mul(WASM_PAGE).min(ADDRESS_SPACE);
        let own_memory = match module.get_export(MEMORY_EXPORT) {
            Some(ExternType::Memory(ty)) => {
                Some((bytes(ty.minimum()), bytes(ty.maximum().unwrap_or(u64::MAX))))
            }
            _ => None,
        };
        let index = |name| module.get_export_index(name);
        let globals =
            module.exports().map(|export| export.name()).filter(|name| name.starts_with(GLOBAL_PREFIX));
        Ok(Self {
            pre: linkers.modules.instantiate_pre(module)?,
            artifact,
            own_memory,
            memory: index(MEMORY_EXPORT).or(index("memory")),
            globals: globals.filter_map(index).collect(),
            start: index(START_EXPORT),
            task: index(linkers.abi.task_export),
        })
    }
}

/// Native code from the cache, not yet linked.
struct UnlinkedProgram {
    native: NativeCode,
    artifact: Artifact,
    version: FileVersion,
}

enum NativeCode {
    Module(Module),
    Component(Component),
}

impl UnlinkedProgram {
    #[allow(unsafe_code)]
    pub fn open(engine: &Engine, path: &Path, stamp: &Path) -> wasmtime::Result<Self> {
        let file = File::open(path)?;
        let version = integrity::verify(&file, path, stamp)?;
        let artifact = Artifact::read(file)?;
        let native = if artifact.is_component() {
            // SAFETY: deserializing trusts the file as native code. Only the compiler process or a package's
            // installer writes it, in a folder that is hidden from guests, and it has just been found unchanged.
            NativeCode::Component(unsafe { Component::deserialize_file(engine, path) }?)
        } else {
            // SAFETY: as above.
            NativeCode::Module(unsafe { Module::deserialize_open_file(engine, artifact.file.try_clone()?) }?)
        };
        Ok(Self { native, artifact, version })
    }

    pub fn link(
        self,
        linkers: &Linkers,
        path: PathBuf,
        launcher: Arc<CompilerLauncher>,
    ) -> wasmtime::Result<LoadedProgram> {
        let Self { native, artifact, version } = self;
        let has_source = artifact.has_source();
        let code = match native {
            NativeCode::Module(module) => LinkedCode::Module(CoreModule::new(linkers, &module, artifact)?),
            NativeCode::Component(component) => {
                let pre = p2::linker(&linkers.engine)?.instantiate_pre(&component)?;
                LinkedCode::Component(CommandPre::new(pre)?, artifact)
            }
        };
        Ok(LoadedProgram {
            code,
            path,
            version,
            has_source,
            launcher,
            located: Default::default(),
            tiering: None,
        })
    }
}

impl Program {
    pub(crate) fn code(&self) -> &LinkedCode {
        &self.0.code
    }

    pub(crate) fn tiering(&self) -> Option<&Arc<Tiering>> {
        self.0.tiering.as_ref()
    }

    /// The program that a new instance should run: the optimised one, if that has replaced this.
    pub(crate) fn best(&self) -> Self {
        self.tiering().and_then(|tiering| tiering.optimized()).unwrap_or(self).clone()
    }

    /// Whether the cache file is unchanged since it was loaded. The code is mapped, so a write would change it.
    fn is_intact(&self) -> bool {
        let (LinkedCode::Module(CoreModule { artifact, .. }) | LinkedCode::Component(_, artifact)) =
            self.code();
        FileVersion::of(&artifact.file).is_ok_and(|version| version == self.0.version)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The compiler process's report on these offsets. It is empty if the module has no line tables.
    pub(crate) async fn locate(&self, offsets: &[usize]) -> String {
        if !self.0.has_source {
            return String::new();
        }
        self.0.launcher.locate(&self.0.path, offsets).await.unwrap_or_default()
    }

    /// Files and lines are left out if the module has none, or if they cannot be read in time.
    pub(crate) async fn describe(&self, trace: &WasmBacktrace) -> String {
        let mut offsets: Vec<_> = trace.frames().iter().filter_map(|frame| frame.module_offset()).collect();
        offsets.sort_unstable();
        offsets.dedup();
        let mut located = self.0.located.lock().await;
        if located.0 != offsets {
            let report = self.locate(&offsets).await;
            *located = (offsets, report);
        }
        backtrace::render(trace.frames(), &located.1)
    }
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Program").field(&self.0.path).finish()
    }
}

fn failure(doing: &str, error: impl std::fmt::Display) -> BadModule {
    BadModule(format!("the host could not {doing}: {error:#}"))
}
