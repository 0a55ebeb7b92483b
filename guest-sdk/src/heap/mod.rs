//! The global allocator, which knows about forks and counts what is in use.

#[cfg(not(target_family = "wasm"))]
mod native;

#[cfg(not(target_family = "wasm"))]
pub use native::{live_bytes, uncounted};
