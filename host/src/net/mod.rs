//! QUIC with mutual TLS. Each request has a stream of its own, which carries length-prefixed frames.

mod address;
mod endpoint;
mod leader;
mod peers;
mod refusal;
mod server;
mod stream;
mod tls;

pub use address::{Advertised, Binding};
pub use endpoint::{Endpoint, Lane, NothingListens, has_ended};
pub use peers::Peers;
pub use server::{Caller, Service, serve};
pub use stream::{Reader, Writer, ask, request};
pub use tls::full_provider;

/// The version of the messages between hosts. Peers of different versions fail the handshake.
const WIRE_PROTOCOL: &[u8] = b"nmhost/1";
