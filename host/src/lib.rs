//! The `nmhost` command: its subcommands, the embedded guests, and the wiring that starts daemons.
//!
//! The interface is the command line. `CONTRIBUTING.md` has the map of the crates beneath this one.

mod builtins;
mod cli;
#[doc(hidden)]
pub mod fuzzing;

pub use builtins::BUILTINS;
pub use cli::main;
