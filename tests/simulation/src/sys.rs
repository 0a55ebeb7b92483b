//! Stands where the SDK's `sys` does. A guest's calls are gathered in its [`Port`], and nothing waits.

use std::cell::{Cell, RefCell};
use std::mem;
use std::time::Duration;

use nmhost_protocol::abi::{Address, BlockId, Event, Handle, HostError, Operation, Surroundings};
use nmhost_protocol::wire;
use serde::Serialize;

type Result<T> = std::result::Result<T, HostError>;

pub enum Call {
    Connect(Handle, Address),
    Send(Handle, Vec<u8>),
    Close(Handle),
    DropBlocks(Vec<BlockId>),
    Begin(Handle, Operation),
}

#[derive(Default)]
pub struct Port {
    pub surroundings: Option<Surroundings>,
    pub events: Vec<Event>,
    pub calls: Vec<Call>,
}

thread_local! {
    static PORT: RefCell<Port> = RefCell::default();
    static LAST_HANDLE: Cell<u32> = const { Cell::new(0) };
}

impl Port {
    pub fn enter<T>(&mut self, guest: impl FnOnce() -> T) -> T {
        PORT.set(mem::take(self));
        let result = guest();
        *self = PORT.take();
        result
    }
}

pub fn reset() {
    LAST_HANDLE.set(0);
}

/// No two guests have the same, so a channel goes by one number at both its ends.
pub fn new_handle() -> Handle {
    LAST_HANDLE.set(LAST_HANDLE.get() + 1);
    Handle(LAST_HANDLE.get())
}

fn call(call: Call) -> Result<()> {
    PORT.with_borrow_mut(|port| port.calls.push(call));
    Ok(())
}

pub fn describe() -> Result<Surroundings> {
    Ok(PORT.with_borrow_mut(|port| port.surroundings.take()).expect("a master asks once"))
}

pub fn record(_: Vec<u8>) -> Result<()> {
    Ok(())
}

pub fn wait(_: Option<Duration>) -> Result<Vec<Event>> {
    Ok(PORT.with_borrow_mut(|port| mem::take(&mut port.events)))
}

pub fn close(handle: Handle) {
    let _ = call(Call::Close(handle));
}

pub fn connect(address: Address) -> Result<Handle> {
    let handle = new_handle();
    call(Call::Connect(handle, address)).map(|()| handle)
}

pub fn send(channel: Handle, message: &impl Serialize) -> Result<()> {
    call(Call::Send(channel, wire::encode(message)))
}

pub fn drop_blocks(blocks: Vec<BlockId>) -> Result<()> {
    call(Call::DropBlocks(blocks))
}

pub fn begin(operation: Operation) -> Result<Handle> {
    let handle = new_handle();
    call(Call::Begin(handle, operation)).map(|()| handle)
}
