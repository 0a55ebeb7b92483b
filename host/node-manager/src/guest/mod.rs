//! The host's side of the guest ABI, on a node or in a client-mode submitter.
//!
//! An [`GuestServices`] is what one host keeps for an application attempt. An [`Instance`] is one of the attempt's
//! guests, with its forks. The `calls` module answers their calls.

mod calls;
mod channels;
mod event_queue;
mod exits;
mod fetch;
mod forks;
mod instance;
mod master_connector;
mod pipe;
mod programs;
mod services;
mod session_channel;
mod snapshots;
mod streams;

pub use fetch::FetchSink;
pub use instance::{EntryPoint, Instance, InstanceKind, MasterLink};
pub use master_connector::MasterConnector;
pub use programs::{
    ABI, COMPILER_COMMAND, CompileLimits, DEFAULT_CACHE_BYTES, compile_cache_size, load_program,
    shared_compile_cache, start_runtime, user_compile_cache,
};
pub use services::GuestServices;
pub use session_channel::{SessionChannel, SessionOffer};
