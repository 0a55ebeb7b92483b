//! Code that the daemons and the client share, and that does not use the network.

pub mod byte_queue;
pub mod call_error;
pub mod exit_text;
pub mod file_cache;
pub mod files;
pub mod limits;
pub mod machine;
pub mod paths;
pub mod redaction;
pub mod temp_dir;
pub mod terminal;

/// The version of nmhost.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
