//! From a tenant's module to native code.
//!
//! The node never compiles, and never reads DWARF. A [`child`] process does both, under limits that
//! the [`launcher`] sets, and leaves an [`artifact`] on disk for the node to map.

pub(crate) mod artifact;
pub(crate) mod backtrace;
pub(crate) mod cache_dir;
mod child;
pub(crate) mod installed;
pub(crate) mod integrity;
mod launcher;
mod queue;

pub use cache_dir::CacheDir;
pub use child::compiler_main;
pub use installed::compile_for_package;
pub use launcher::CompilerConfig;
pub(crate) use launcher::{CompileJob, CompilerLauncher};
