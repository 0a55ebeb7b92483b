//! The `nmhost` binary.

use nmhost_client::BuiltinModule;

/// Embedded here and not in the library, so that neither the library's metadata nor its tests hold a copy.
#[cfg(feature = "sql")]
static SQL_MODULE: Option<BuiltinModule> = Some(include!(concat!(env!("OUT_DIR"), "/nmhost-sql.rs")));
#[cfg(not(feature = "sql"))]
static SQL_MODULE: Option<BuiltinModule> = None;

fn main() -> std::process::ExitCode {
    nmhost::main(SQL_MODULE)
}
