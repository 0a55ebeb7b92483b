//! The encoding of every message: MessagePack with named fields, so that unknown ones are skipped.

mod decoder;

use serde::{Deserialize, Serialize};

/// No message of ours nests this deep. Skipping an unknown field recurses, so it needs a bound.
const MAX_DEPTH: usize = 32;

#[derive(Debug, thiserror::Error)]
#[error("malformed message: {0}")]
pub struct Malformed(Box<rmp_serde::decode::Error>);

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    encode_into(message, &mut bytes);
    bytes
}

pub fn encode_into(message: &impl Serialize, bytes: &mut Vec<u8>) {
    rmp_serde::encode::write_named(bytes, message).expect("messages are plain data");
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Malformed> {
    T::deserialize(&mut decoder::Decoder { rest: bytes, depth: MAX_DEPTH })
}

/// Appends `message` behind its length, a little-endian `u32`.
pub fn encode_frame(message: &impl Serialize, bytes: &mut Vec<u8>) {
    let start = bytes.len();
    bytes.extend([0; 4]);
    encode_into(message, bytes);
    let length = (bytes.len() - start - 4) as u32;
    bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// Takes the first frame's body off `bytes`, or leaves them alone if it is not all there.
pub fn take_frame<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    *bytes = rest;
    Some(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Old {
        kept: u8,
    }

    #[test]
    fn unknown_fields_are_skipped() {
        #[derive(Serialize)]
        struct New {
            added: Vec<String>,
            kept: u8,
        }
        let bytes = encode(&New { added: vec!["x".into()], kept: 7 });
        assert_eq!(decode::<Old>(&bytes).unwrap(), Old { kept: 7 });
    }

    #[test]
    fn a_later_hosts_answer_reads_without_what_is_new() {
        use crate::abi::{Answer, ErrorKind, Event, Handle, HostError};

        #[derive(Serialize)]
        enum Kind {
            Invented,
        }
        #[derive(Serialize)]
        struct Error {
            kind: Kind,
            message: &'static str,
            added: Old,
        }
        #[derive(Serialize)]
        enum Later {
            Done { added: Vec<u8>, operation: u32, answer: Result<(), Error> },
        }
        let error = Error { kind: Kind::Invented, message: "why", added: Old { kept: 1 } };
        let bytes = encode(&Later::Done { added: vec![1], operation: 7, answer: Err(error) });
        let answer: Answer = Err(HostError::new(ErrorKind::Unknown, "why"));
        assert_eq!(decode::<Event>(&bytes).unwrap(), Event::Done { operation: Handle(7), answer });
        assert_eq!(decode::<crate::Cause>(&encode(&Kind::Invented)).unwrap(), crate::Cause::Unknown);
    }

    #[test]
    fn deep_nesting_is_refused_before_the_stack_ends() {
        let mut bytes = vec![0x81, 0xa1, b'x'];
        bytes.resize(1_000_000, 0x91);
        assert!(decode::<Old>(&bytes).is_err());
        assert!(decode::<Shape>(&b"\x81\xa5Inner".repeat(100_000)).is_err());
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Shape {
        Unit,
        Inner(Box<Shape>),
        Numbers(u8, u64, i32, i64, f64, u128),
        Others {
            text: (String, char),
            bytes: (serde_bytes::ByteBuf, Vec<u8>),
            map: std::collections::BTreeMap<u16, Option<bool>>,
            address: std::net::SocketAddr,
            time: Result<std::time::Duration, ()>,
        },
        Flat(Flat),
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Flat {
        own: i8,
        #[serde(flatten)]
        old: Old,
    }

    #[test]
    fn whole_and_damaged_messages_read_as_in_rmp_serde_or_are_refused() {
        let shapes = vec![
            Shape::Inner(Shape::Unit.into()),
            Shape::Numbers(200, u64::MAX, -70_000, i64::MIN, 0.5, 1 << 100),
            Shape::Others {
                text: ("é".repeat(20), 'ß'),
                bytes: (vec![1, 255].into(), vec![0; 17]),
                map: [(1, None), (300, Some(true))].into(),
                address: "[::1]:80".parse().unwrap(),
                time: Ok(std::time::Duration::new(5, 7)),
            },
            Shape::Flat(Flat { own: -1, old: Old { kept: 2 } }),
        ];
        let (bytes, mut accepted) = (encode(&shapes), 0);
        assert_eq!(decode::<Vec<Shape>>(&bytes).unwrap(), shapes);
        for at in 0..bytes.len() {
            assert!(decode::<Vec<Shape>>(&bytes[..at]).is_err());
            for byte in 0..=255 {
                let damaged = [&bytes[..at], &[byte], &bytes[at + 1..]].concat();
                if let Ok(read) = decode::<Vec<Shape>>(&damaged) {
                    assert_eq!(
                        encode(&read),
                        encode(&rmp_serde::from_slice::<Vec<Shape>>(&damaged).unwrap())
                    );
                    accepted += 1;
                }
            }
        }
        assert!(accepted > 2 * bytes.len());
    }

    #[test]
    fn a_frame_is_taken_only_when_whole() {
        let mut bytes = Vec::new();
        encode_frame(&Old { kept: 1 }, &mut bytes);
        for end in 0..bytes.len() {
            assert_eq!(take_frame(&mut &bytes[..end]), None);
        }
        let mut rest = &bytes[..];
        assert_eq!(decode::<Old>(take_frame(&mut rest).unwrap()).unwrap(), Old { kept: 1 });
        assert!(rest.is_empty());
    }
}
