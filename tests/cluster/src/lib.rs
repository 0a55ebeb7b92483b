//! Gives a test a real nmhost cluster: separate processes on free loopback ports, in a temporary folder.
//!
//! It runs the installed `nmhost`, and so builds no Wasmtime. Many clusters can run at once, none needs a
//! host name, and one that is dropped leaves nothing behind. Whatever goes wrong is a panic that shows the
//! command and its output, and so is a wait of more than five minutes for one command.
//!
//! ```no_run
//! let mut cluster = nmhost_cluster::Cluster::start(3);
//! let alice = cluster.add_user("alice");
//! let job = alice.command("example --deploy-mode cluster pi 1000").spawn();
//! cluster.node_mut(2).pause();
//! cluster.add_node("--cores 4 --rack /b");
//! cluster.node_mut(2).resume();
//! assert!(job.wait().success().stdout.starts_with("Pi is roughly 3.1"));
//! ```
//!
//! [`Nmhost`] starts clusters of other shapes, such as one with queues, and [`build_job`] builds your job.

mod client;
mod cluster;
mod command;
mod daemon;
mod job;
mod process;

pub use client::Client;
pub use cluster::{Cluster, Nmhost};
pub use command::{Command, Output};
pub use daemon::Daemon;
pub use job::build_job;
pub use process::{Process, Signal, eventually};
