//! Entry points for property tests and `cargo fuzz`. They are no part of the interface.

use nmhost_protocol::abi::Call;
use nmhost_protocol::master::{ToNode, ToResourceManager};
use nmhost_protocol::{Exit, wire};

use crate::limits::Limits;
use crate::messages::{
    Audience, NodeCommand, NodeNews, NodeRequest, OutputChunk, ProbeAnswer, RmRequest, SubmitStep, Update,
};

/// Reads the bytes as each thing that a guest or a peer can send, and says how many of those they are.
pub fn decode_everything(bytes: &[u8]) -> usize {
    if let Ok(RmRequest::Submit { spec, .. }) = wire::decode(bytes) {
        let _ = (spec.check(), Limits::of_submitter(&spec.settings));
    }
    crate::resource_manager::summarize(bytes);
    let decoded = [
        wire::decode::<RmRequest>(bytes).is_ok(),
        wire::decode::<NodeRequest>(bytes).is_ok(),
        wire::decode::<NodeNews>(bytes).is_ok(),
        wire::decode::<(Audience, OutputChunk)>(bytes).is_ok(),
        wire::decode::<ProbeAnswer>(bytes).is_ok(),
        wire::decode::<Exit>(bytes).is_ok(),
        wire::decode::<Result<NodeCommand, String>>(bytes).is_ok(),
        wire::decode::<Result<SubmitStep, String>>(bytes).is_ok(),
        wire::decode::<Result<Update, String>>(bytes).is_ok(),
        wire::decode::<Call>(bytes).is_ok(),
        wire::decode::<ToNode>(bytes).is_ok(),
        wire::decode::<ToResourceManager>(bytes).is_ok(),
    ];
    decoded.into_iter().filter(|decoded| *decoded).count()
}
