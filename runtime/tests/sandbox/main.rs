//! The runtime through its public API, with real guests.

mod arbitrary;
mod compiling;
mod files;
mod like_wasmtime;
mod limits;
mod ordinary_rust;
mod quick_code;
mod running;
mod scheduling;
mod snapshots;
mod support;
