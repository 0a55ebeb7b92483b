//! The guest modules that `build.rs` compiles and the binary embeds.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use nmhost_client::{BuiltinModule, BuiltinModules};
use nmhost_node_manager::guest::ABI;

/// The hidden subcommand with which a package compiles them.
pub const PACKAGE_COMMAND: &str = "__compile-builtins";

pub static BUILTINS: BuiltinModules = BuiltinModules {
    examples: include!(concat!(env!("OUT_DIR"), "/examples.rs")),
    parquet_examples: include!(concat!(env!("OUT_DIR"), "/parquet-examples.rs")),
    shell_master: include!(concat!(env!("OUT_DIR"), "/shell.rs")),
};

/// The driver of `nmhost sql`, if the binary has one.
pub static SQL: OnceLock<BuiltinModule> = OnceLock::new();

fn all() -> impl Iterator<Item = &'static BuiltinModule> {
    [&BUILTINS.examples, &BUILTINS.parquet_examples, &BUILTINS.shell_master].into_iter().chain(SQL.get())
}

pub fn hashes() -> Vec<[u8; 32]> {
    all().map(|module| module.hash).collect()
}

pub fn compile_for_package(dir: &Path) -> Result<()> {
    all().try_for_each(|module| {
        nmhost_runtime::compile_for_package(module.bytes, &ABI, dir)
            .map_err(anyhow::Error::from)
            .with_context(|| format!("cannot compile {} into {}", module.name, dir.display()))
    })
}
