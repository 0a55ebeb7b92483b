//! The `nmhost` binary.

/// Embedded here and not in the library, so that neither the library's metadata nor its tests hold a copy.
#[cfg(feature = "sql")]
static SQL_MODULE: Option<&[u8]> = Some(include_bytes!(env!("NMHOST_BUILT_SQL_MODULE")));
#[cfg(not(feature = "sql"))]
static SQL_MODULE: Option<&[u8]> = None;

fn main() -> std::process::ExitCode {
    nmhost::main(SQL_MODULE)
}
