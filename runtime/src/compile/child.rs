//! The compiler process.

use std::env::{var, var_os};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::process::exit;

use rustix::process::{Resource, Rlimit, setrlimit};
use wasmparser::{Parser, Payload};
use wasmtime::{Config, Engine, Result, format_err};

use super::artifact::{self, Artifact};
use super::integrity::{self, stamp_path};
use super::launcher::{REFUSED, variable};
use super::{backtrace, cache_dir};
use crate::engine::{Tier, config};
use crate::module::{HOW_TO_BUILD, rewrite, without_atomics};
use crate::{Abi, BadModule, MAX_MODULE_BYTES, inspect};

/// Does the one job that a [`Runtime`](crate::Runtime) started this process for, and exits.
pub fn compiler_main() -> ! {
    let Err(error) = work() else { exit(0) };
    eprintln!("{error:#}");
    exit(if error.is::<BadModule>() { REFUSED } else { 1 })
}

fn work() -> Result<()> {
    let artifact =
        var_os(variable::ARTIFACT).ok_or_else(|| format_err!("only nmhost starts the compiler"))?;
    std::thread::spawn(|| {
        let _ = io::stdin().read(&mut [0]);
        exit(1)
    });
    for (resource, limit) in [(Resource::Data, var(variable::MEMORY)?.parse()?), (Resource::Core, 0)] {
        let most = rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX).min(limit);
        setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) })?;
    }
    let artifact = Path::new(&artifact);
    let Some(module) = var_os(variable::MODULE) else {
        let offsets =
            var(variable::OFFSETS)?.split_whitespace().map(str::parse).collect::<Result<Vec<_>, _>>()?;
        eprint!("{}", backtrace::locate(&Artifact::read(File::open(artifact)?)?.source()?, &offsets)?);
        return Ok(());
    };

    // Processes that share the cache wait for each other. Losing the lock only costs a second compile.
    let lock_path = artifact.with_extension("lock");
    let lock = File::create(&lock_path).map_err(|error| unwritable(artifact, error))?;
    lock.lock()?;
    let compiled = if artifact.exists() { Ok(()) } else { compile_file(module.as_ref(), artifact) };
    let _ = fs::remove_file(lock_path);
    let _ = cache_dir::trim(artifact, var(variable::CACHE_BYTES)?.parse()?);
    compiled
}

fn compile_file(module: &Path, artifact: &Path) -> Result<()> {
    let mut bytes = Vec::new();
    let file = File::open(module)?;
    bytes.try_reserve_exact(file.metadata()?.len().min(MAX_MODULE_BYTES + 1) as usize)?;
    file.take(MAX_MODULE_BYTES + 1).read_to_end(&mut bytes)?;
    let (import_prefix, version) =
        (var(variable::IMPORT_PREFIX)?.leak(), var(variable::ABI_VERSION)?.parse()?);
    let tier = if var_os(variable::QUICK).is_some() { Tier::Quick } else { Tier::Optimized };
    let written =
        compile(tier, config(tier), &bytes, &Abi { import_prefix, version, task_export: "" }, artifact)?;
    integrity::record_as_whole(&written, &stamp_path(artifact));
    Ok(())
}

pub(super) fn compile(
    tier: Tier,
    mut config: Config,
    bytes: &[u8],
    abi: &Abi,
    artifact: &Path,
) -> Result<File> {
    let is_component = inspect(bytes, abi)?.is_component();
    // The search takes a tenth of a quick compile. A module with atomics fails that, and goes to Cranelift.
    let bytes = if tier == Tier::Quick { bytes.into() } else { without_atomics(bytes)? };
    let rewritten = if is_component { None } else { Some(rewrite(&bytes)?) };
    let (source, data) = rewritten.as_ref().map_or((&bytes[..], &[][..]), |(source, data)| (source, data));
    let is_line_table =
        |payload| matches!(payload, Ok(Payload::CustomSection(it)) if it.name() == ".debug_line");
    let has_lines = Parser::new(0).parse_all(source).any(is_line_table);
    // The map from code to offsets in the module serves only to find lines.
    let engine = Engine::new(config.generate_address_map(has_lines))?;
    let code =
        if is_component { engine.precompile_component(source) } else { engine.precompile_module(source) };
    let code = code.map_err(|error| match error.is::<wasmtime::OutOfMemory>() {
        true => error,
        false => BadModule(format!("this module is not valid here ({}); {HOW_TO_BUILD}", error.root_cause()))
            .into(),
    })?;
    let written = artifact::write(artifact, &code, is_component, data, if has_lines { source } else { &[] });
    Ok(written.map_err(|error| unwritable(artifact, error))?)
}

fn unwritable(artifact: &Path, error: io::Error) -> BadModule {
    let dir = artifact.parent().unwrap_or(artifact).display();
    BadModule(format!("the compiled code cannot be written to {dir}: {error}"))
}
