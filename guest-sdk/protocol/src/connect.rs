//! What the Spark Connect server and a session's driver say to each other. Both are in one binary, so these may change freely.
//!
//! The driver's one argument is [`ARGUMENT`]. It connects to [`Address::Submitter`](crate::abi::Address::Submitter), and
//! answers one call at a time until the server closes that channel. Calls and replies carry Spark Connect's own messages.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub const ARGUMENT: &str = "connect";
/// A larger message is sent in pieces.
pub const PIECE_BYTES: usize = 4 << 20;
/// The largest message of Spark Connect, as in Spark.
pub const MAX_MESSAGE_BYTES: usize = 128 << 20;

/// The calls that the driver answers. The server answers the others itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Method {
    ExecutePlan,
    AnalyzePlan,
    Config,
    /// One message of the client's stream.
    AddArtifacts,
    ArtifactStatus,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// A part of the next call's message.
    Piece(ByteBuf),
    /// Gets any number of replies, and then [`Response::Finished`].
    Call(Method),
    /// Answers a piece or a reply, once the server has room for another.
    More,
    /// Ends the running call, if there is one.
    Cancel,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    /// A part of the next reply.
    Piece(ByteBuf),
    /// The last part of a response message. The server adds the ids.
    Reply(ByteBuf),
    Finished(Option<Failure>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// The Java class that decides which exception the client raises.
    pub exception: String,
    /// Such as `DIVIDE_BY_ZERO`.
    pub class: String,
    pub message: String,
}
