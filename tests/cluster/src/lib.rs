//! Gives a test a real nmhost cluster: separate processes on free loopback ports, in a temporary folder.
//!
//! Many can run at once, and one that is dropped leaves nothing behind. Whatever goes wrong is a panic
//! that shows the command and its output.
//!
//! ```no_run
//! let mut cluster = nmhost_cluster::Nmhost::new("target/release/nmhost").cluster();
//! cluster.add_node("--cores 2 --memory 8g");
//! let alice = cluster.add_user("alice");
//! let output = alice.command("example --deploy-mode cluster pi").run().success();
//! assert!(output.stdout.starts_with("Pi is roughly 3.1"));
//! ```

mod client;
mod cluster;
mod command;
mod node;
mod process;

pub use client::Client;
pub use cluster::{Cluster, Nmhost};
pub use command::{Command, Output};
pub use node::{Node, Usage};
pub use process::{Process, Signal, eventually};
