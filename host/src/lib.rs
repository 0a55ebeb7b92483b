//! The `nmhost` command: its subcommands, the embedded guests, and the wiring that starts daemons.
//!
//! The interface is the command line. `CONTRIBUTING.md` has the map of the crates beneath this one.

mod cli;
#[doc(hidden)]
pub mod fuzzing;

pub use cli::main;
use nmhost_client::BuiltinModules;

/// The embedded guest modules, which `build.rs` compiles.
pub static BUILTINS: BuiltinModules = BuiltinModules {
    examples: include_bytes!(env!("NMHOST_EXAMPLES_MODULE")),
    parquet_examples: include_bytes!(env!("NMHOST_PARQUET_EXAMPLES_MODULE")),
    shell_master: include_bytes!(env!("NMHOST_SHELL_MODULE")),
};
