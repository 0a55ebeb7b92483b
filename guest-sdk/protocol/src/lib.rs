//! What nmhost and its guests must agree on. It does no I/O, and builds natively and for wasm.
//!
//! Read [`abi`] for what a guest can ask of its host, [`master`] for what an ApplicationMaster says
//! to the cluster, and [`events`] for the record it keeps. [`table`] says how files make a table,
//! [`listing`] which files a path means, and [`commit`] how a write becomes visible.
//! Messages that only hosts exchange, or only guests, are not here.
//!
//! # How these types may grow
//!
//! A module that is built today must run on every later host, so nothing here is renamed or removed.
//!
//! - A struct, or a variant with named fields, may gain a field with `#[serde(default)]`. An old guest skips it,
//!   and so leaves it out of an [`abi::FileInfo`] or [`abi::Output`] that it hands back. Tuples and ids are fixed.
//! - [`Cause`] and [`abi::ErrorKind`] may gain variants without data, which an old guest reads as `Unknown`.
//! - The messages of [`master`] and [`events`] may gain kinds, which old readers skip.
//! - [`abi::Call`] and [`abi::Operation`] may gain kinds, which an old host refuses as `Invalid`. An old guest
//!   cannot skip a new [`abi::Reply`], [`abi::Event`] or [`abi::Sender`], so only a new call may lead to one.
//!
//! The types that the SDK hands on to its users are `non_exhaustive` for guests. Hosts are built with this crate.

#![forbid(unsafe_code)]

pub mod abi;
mod block_list;
pub mod commit;
pub mod connect;
pub mod events;
#[deny(missing_docs)]
mod exit;
#[deny(missing_docs)]
mod ids;
pub mod listing;
pub mod master;
#[deny(missing_docs)]
mod resources;
pub mod session;
pub mod settings;
pub mod sweep;
pub mod table;
pub mod units;
pub mod wire;

pub use block_list::BlockList;
pub use exit::{Cause, Exit};
pub use ids::{ApplicationId, AttemptId, BadId, ContainerId, NodeId};
pub use resources::Resources;
pub use serde_bytes::ByteBuf;
