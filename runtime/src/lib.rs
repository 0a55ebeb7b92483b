//! One Wasmtime sandbox: compile cache, limits, WASI grants, snapshot and fork. It knows no cluster.
//!
//! A [`Runtime`] turns a module into a [`Program`]. A [`Sandbox`] is one container: it runs programs,
//! and forks of their [`Snapshot`]s, under one set of [`SandboxLimits`]. Guests reach the files of a
//! [`Namespace`] through WASI, and everything else through a [`Host`].
//!
//! Each folder imports only those after it: `sandbox`, `compile`, `module`, `snapshot`, `wasi`, `files`, `memory`.

mod abi;
mod compile;
mod engine;
mod files;
mod kernel;
mod limits;
mod memory;
mod module;
mod sandbox;
mod snapshot;
mod threads;
mod wasi;

pub use abi::{Abi, Guest, Host, StopReason, Transfer};
pub use compile::{CacheDir, CompilerConfig, compile_for_package, compiler_main};
pub use files::{
    Namespace, PRIVATE_MARKER, PrivateFilter, ResolvedPath, is_private, mark_private, real_path,
};
pub use kernel::address_space_note;
pub use limits::{Charge, CreationRate, SandboxLimit, SandboxLimitExceeded, SandboxLimits};
#[doc(hidden)]
pub use module::rewritten;
pub use module::{BadModule, MAX_MODULE_BYTES, ModuleInfo, inspect};
pub use sandbox::{
    BuiltinCode, ForkOptions, Frame, Outcome, Profiler, Program, RunningInstance, Runtime, RuntimeConfig,
    Sample, Sandbox, SandboxConfig, StartOptions, Termination,
};
pub use snapshot::{Snapshot, SnapshotReceiver};
pub use threads::Spawned;
pub use wasi::{Output, Stream};
