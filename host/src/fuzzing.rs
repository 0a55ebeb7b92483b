//! Entry points for property tests and `cargo fuzz`. They are no part of the interface.

use nmhost_common::limits::Limits;
pub use nmhost_node_manager::guest::ABI;
use nmhost_protocol::abi::Call;
use nmhost_protocol::master::{ToNode, ToResourceManager};
use nmhost_protocol::wire;
use nmhost_rpc::messages::{
    Destination, FromSubmitter, LogChunk, NodeCommand, NodeEvent, NodeRequest, ProbeAnswer, RmRequest,
    SubmitStep, Update,
};

/// Decodes the bytes as every type that a guest or a peer can send, and returns how many decodings succeed.
pub fn decode_everything(bytes: &[u8]) -> usize {
    if let Ok(RmRequest::Submit { spec, .. }) = wire::decode(bytes) {
        let _ = (spec.check(), Limits::of_submitter(&spec.settings));
    }
    nmhost_resource_manager::history::History::default().feed(bytes);
    let decoded = [
        wire::decode::<RmRequest>(bytes).is_ok(),
        wire::decode::<NodeRequest>(bytes).is_ok(),
        wire::decode::<NodeEvent>(bytes).is_ok(),
        wire::decode::<Option<(Destination, LogChunk)>>(bytes).is_ok(),
        wire::decode::<ProbeAnswer>(bytes).is_ok(),
        wire::decode::<FromSubmitter>(bytes).is_ok(),
        wire::decode::<nmhost_scheduler::NodeRecoveryState>(bytes).is_ok(),
        wire::decode::<Result<NodeCommand, String>>(bytes).is_ok(),
        wire::decode::<Result<SubmitStep, String>>(bytes).is_ok(),
        wire::decode::<Result<Update, String>>(bytes).is_ok(),
        wire::decode::<Call>(bytes).is_ok(),
        wire::decode::<ToNode>(bytes).is_ok(),
        wire::decode::<ToResourceManager>(bytes).is_ok(),
    ];
    decoded.into_iter().filter(|decoded| *decoded).count()
}

#[cfg(test)]
mod tests {
    use nmhost_protocol::abi::{BlockId, Sender};
    use nmhost_protocol::events::{Event, Record};
    use nmhost_protocol::master::{Ask, Launch};
    use nmhost_protocol::{ContainerId, NodeId, Resources};
    use nmhost_rpc::messages::{ApplicationSpec, AttemptRequest, LogStream, SubmitStep};
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn samples() -> Vec<Vec<u8>> {
        let container: ContainerId = "container_1_0001_01_000002".parse().unwrap();
        let (attempt, node, resources) =
            (container.attempt, NodeId::new("a:1"), Resources { memory: 9, cores: 1 });
        let ask = ToResourceManager::Ask(Ask { id: 1, resources, total: 2, locality: Default::default() });
        let launch = Launch { args: vec!["a".into()], ..Launch::default() };
        let chunk = LogChunk {
            container,
            stream: LogStream::Stdout,
            foreground: true,
            bytes: vec![1].into(),
            stamp: Default::default(),
            position: Some(Default::default()),
        };
        let channel = AttemptRequest::Channel { to: Some(container), from: Sender::Driver };
        vec![
            wire::encode(&RmRequest::Submit {
                spec: Box::new(ApplicationSpec::sample()),
                shares_folders: true,
                token: 1,
            }),
            wire::encode(&NodeRequest::ForAttempt(attempt, channel)),
            wire::encode(&NodeEvent::Master(attempt, ask.clone())),
            wire::encode(&(Destination::Both, &chunk)),
            wire::encode(&Ok::<_, ()>(Update::Output(chunk))),
            wire::encode(&Ok::<_, ()>(SubmitStep::Accepted(attempt.application))),
            wire::encode(&Ok::<_, ()>(NodeCommand::Grant { container, resources })),
            wire::encode(&ProbeAnswer::Ok(vec![blake3::hash(b"").into()])),
            wire::encode(&FromSubmitter::End(nmhost_protocol::Exit::with_code(3))),
            wire::encode(&Call::OpenBlockList { blocks: (&BlockId(node.clone(), 1)).into(), section: 2 }),
            wire::encode(&Call::OpenBlocks { blocks: vec![BlockId(node, 1)], section: 2 }),
            wire::encode(&ToNode::Start { container, launch }),
            wire::encode(&ask),
        ]
    }

    #[test]
    fn no_damage_to_a_message_panics_its_decoder() {
        let (mut samples, mut random) = (samples(), StdRng::seed_from_u64(1));
        assert!(samples.iter().all(|sample| decode_everything(sample) > 0));
        let mut log = Vec::new();
        wire::encode_frame(
            &Record { at: 1, event: Event::JobEnded { job: 1, failure: Some("é".into()) } },
            &mut log,
        );
        samples.push(log);
        if let Some(corpus) = std::env::var_os("NMHOST_FUZZ_CORPUS") {
            for (index, sample) in samples.iter().enumerate() {
                std::fs::write(std::path::Path::new(&corpus).join(index.to_string()), sample).unwrap();
            }
        }
        let mut refused = 0;
        for sample in samples.iter().cycle().take(20_000) {
            let mut bytes = sample.clone();
            for _ in 0..random.random_range(1..4) {
                let at = random.random_range(0..=bytes.len());
                let end = bytes.len().min(at + random.random_range(0..3));
                // The last three announce the longest string, list and map.
                let markers = [random.random(), random.random(), 0xdb, 0xdd, 0xdf];
                bytes.splice(
                    at..end,
                    [markers[random.random_range(0..5)], 0xff][..random.random_range(0..3)].to_vec(),
                );
            }
            refused += usize::from(decode_everything(&bytes) == 0);
        }
        assert!((10_000..20_000).contains(&refused), "{refused}");
    }
}
