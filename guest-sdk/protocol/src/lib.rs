//! What nmhost and its guests must agree on. It does no I/O, and builds natively and for wasm.
//!
//! Read [`abi`] for what a guest can ask of its host, [`master`] for what an ApplicationMaster says
//! to the cluster, and [`events`] for the record it keeps. Messages that only hosts exchange, or
//! only guests, are not here.
//!
//! Old guests meet new hosts, so these types only grow: a new field needs `#[serde(default)]`, and
//! a guest skips a message of a kind it does not know.

#![forbid(unsafe_code)]

pub mod abi;
pub mod events;
mod exit;
mod ids;
pub mod master;
mod resources;
pub mod settings;
pub mod units;
pub mod wire;

pub use exit::{Cause, Exit};
pub use ids::{ApplicationId, AttemptId, BadId, ContainerId, NodeId};
pub use resources::Resources;
pub use serde_bytes::ByteBuf;
