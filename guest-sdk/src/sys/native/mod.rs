//! A whole cluster inside this process, for tests and debuggers. It confines nothing.
//!
//! Each instance is a thread, and so is each fork, which finds the driver's memory where it is. A thread
//! cannot be killed, so a stopped one unwinds out of its next call to the host.

mod cluster;
#[cfg(test)]
pub mod faults;
mod forks;
mod guest;
mod input;
mod output;
mod resource_manager;
mod storage;
mod table;
#[cfg(test)]
mod tests;

use std::hash::BuildHasher;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use nmhost_protocol::abi::{Answer, Handle, HostError};
use nmhost_protocol::settings::{self, Settings};
use nmhost_protocol::wire;

use self::cluster::{Cluster, DRIVER};
use self::guest::Guest;
use super::malformed;
use crate::heap::uncounted;

/// What stands for a module's exports. Every container that the master starts runs `executor`.
#[derive(Clone, Copy)]
pub struct Entries {
    pub master: fn(),
    pub executor: fn(),
    pub task: fn(argument: u32),
}

/// Dropping this stops every instance and fork, and waits for them. It stays on the driver's thread.
#[must_use]
pub struct Guard(Arc<Cluster>, PhantomData<Rc<()>>);

/// Starts an application and its master, and makes this thread its driver.
pub fn start(entries: Entries, mut settings: Settings) -> Guard {
    crate::fork::report_panics(crate::task::origin::explain);
    for (key, value) in [
        (settings::EXECUTOR_INSTANCES, "2"),
        (settings::EXECUTOR_CORES, "1"),
        (settings::EXECUTOR_MEMORY, "1g"),
        (settings::DEPLOY_MODE, "client"),
    ] {
        settings.0.entry(key.into()).or_insert_with(|| value.into());
    }
    let cluster = Cluster::start(entries, settings);
    Guest::enter(&cluster, DRIVER, None);
    Guard(cluster, PhantomData)
}

impl Drop for Guard {
    fn drop(&mut self) {
        Guest::leave(&self.0);
        self.0.shut_down();
    }
}

/// Stands for a fork's first random bytes.
pub fn seed() -> u64 {
    Guest::current().map_or(0, |guest| guest.cluster.secret.hash_one(guest.seed.get()))
}

/// Stands for a container's `/tmp`.
pub fn scratch_root() -> PathBuf {
    Guest::current().map_or_else(|_| std::env::temp_dir(), |guest| guest.cluster.scratch_root())
}

// What the host allocates is not the guest's, so calls cross as bytes here too, and go uncounted.

pub(super) fn call(request: &[u8]) -> Answer {
    let bytes = uncounted(|| {
        let call = wire::decode(request).map_err(malformed);
        wire::encode(&call.and_then(|call| Guest::current()?.call(call)))
    });
    let answer = wire::decode(&bytes).map_err(malformed);
    uncounted(|| drop(bytes));
    answer?
}

pub(super) fn read(reader: Handle, into: &mut Vec<u8>) -> Result<usize, HostError> {
    uncounted(|| Guest::current()?.read(reader, into))
}

pub(super) fn write(writer: Handle, section: u32, bytes: &[u8]) -> Result<(), HostError> {
    uncounted(|| Guest::current()?.write(writer, section, bytes))
}
