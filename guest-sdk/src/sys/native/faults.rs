//! Lets a test break, and look into, the application that its thread is part of: as driver or as task.

use nmhost_protocol::abi::BlockId;
use nmhost_protocol::{Cause, ContainerId, Exit};

use super::cluster::{DRIVER, MASTER, State, container_of};
use super::guest::Guest;

fn with_state<T>(action: impl FnOnce(&mut State) -> T) -> T {
    action(&mut Guest::current().unwrap().cluster.lock())
}

/// The blocks that exist now.
pub fn blocks() -> Vec<BlockId> {
    with_state(|state| state.storage.blocks.keys().cloned().collect())
}

/// Says how many were lost.
pub fn lose_blocks(mut chosen: impl FnMut(&BlockId) -> bool) -> usize {
    with_state(|state| state.storage.blocks.extract_if(.., |id, _| chosen(id)).count())
}

/// The containers that run now, other than the master's.
pub fn executors() -> Vec<ContainerId> {
    with_state(|state| state.instances.range(MASTER + 1..).map(|(id, _)| container_of(*id)).collect())
}

/// The container of the task that asks.
pub fn this_executor() -> ContainerId {
    container_of(Guest::current().unwrap().instance)
}

/// Ends a container as [`Cause::Lost`]. Its blocks stay.
pub fn lose_executor(container: ContainerId) {
    with_state(|state| state.stop(container.number, Exit::new(Cause::Lost, "its node was lost")));
}

/// Breaks the channel between the driver and its master.
pub fn cut_off_driver() {
    with_state(|state| state.break_channels_of(DRIVER));
}

/// The frames that the master has recorded.
pub fn event_log() -> Vec<u8> {
    with_state(|state| state.event_log.clone())
}
