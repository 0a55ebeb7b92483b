//! Tests that values round-trip through the codec, or are refused.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::net::IpAddr;

use serde::de::DeserializeOwned;
use serde::ser::SerializeSeq;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{decode, encode};

fn bytes_of(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(value, &mut bytes).unwrap();
    bytes
}

/// Checks that a value round-trips twice in a row, so it ends where it should, and tries it cut short at every byte.
fn round_trips<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T) {
    let once = bytes_of(&value);
    let mut rest = &once.repeat(2)[..];
    assert_eq!(decode::<T>(&mut rest).unwrap(), value);
    assert_eq!(decode::<T>(&mut rest).unwrap(), value);
    assert!(rest.is_empty());
    assert!((0..once.len()).all(|end| decode::<T>(&mut &once[..end]).is_err()), "{value:?}");
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Plain {
    Unit,
    Newtype(Option<Option<()>>),
    Tuple(i8, char),
    Struct { address: IpAddr },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Internal {
    Unit,
    Struct { plain: Vec<Plain> },
    Newtype(BTreeMap<String, f32>),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "body")]
enum Adjacent {
    Unit,
    Pair(u8, Plain),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Number(i64),
    Left { left: u8 },
    Right { right: u8 },
    Wide(u128),
    Plain(Plain),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Sparse {
    #[serde(skip_serializing_if = "Option::is_none")]
    first: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    second: Option<u8>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Flat {
    #[serde(flatten)]
    sparse: Sparse,
    #[serde(flatten)]
    rest: BTreeMap<String, Plain>,
}

fn plains() -> Vec<Plain> {
    let options = [None, Some(None), Some(Some(()))].map(Plain::Newtype);
    let others = [Plain::Unit, Plain::Tuple(-128, 'é'), Plain::Struct { address: [10, 0, 0, 1].into() }];
    options.into_iter().chain(others).collect()
}

#[test]
fn numbers_and_lengths_round_trip_at_every_width() {
    for edge in (0..64).flat_map(|bit| [(1u64 << bit) - 1, 1 << bit, u64::MAX >> bit]) {
        round_trips((edge, edge as i64, !edge as i64, edge as u32, edge as i16, edge as u8));
    }
    round_trips((u128::MAX, i128::MIN, true, false, (), f32::MIN, [0.5f64; 16]));
    for len in [0, 1, 31, 32, 63, 64, 127, 128, 300] {
        round_trips(("x".repeat(len), "é".repeat(len), vec![70_000u32; len]));
        round_trips(nmhost_protocol::ByteBuf::from(vec![0xf9; len]));
    }
    for bits in [f64::NAN.to_bits() | 5, (-0.0f64).to_bits()] {
        assert_eq!(decode::<f64>(&mut &bytes_of(&f64::from_bits(bits))[..]).unwrap().to_bits(), bits);
    }
    assert_eq!(decode::<(&str, u8)>(&mut &bytes_of(&("word", 1))[..]).unwrap(), ("word", 1));
}

#[test]
fn serdes_harder_forms_round_trip() {
    round_trips(plains());
    round_trips([
        Internal::Unit,
        Internal::Struct { plain: plains() },
        Internal::Newtype([("a".into(), 0.1)].into()),
    ]);
    round_trips([Adjacent::Unit, Adjacent::Pair(1, Plain::Unit)]);
    round_trips([Untagged::Number(-1), Untagged::Left { left: 1 }, Untagged::Right { right: 1 }]);
    round_trips(plains().into_iter().map(Untagged::Plain).collect::<Vec<_>>());
    round_trips(Sparse { first: None, second: Some(2) });
    let rest = plains().into_iter().map(|plain| (format!("{plain:?}"), plain)).collect();
    round_trips(Flat { sparse: Sparse { first: None, second: Some(2) }, rest });
    round_trips(json!({"a": [1, -1, 1.0, u64::MAX, null, true, {}], "": {"b": "c"}}));
    round_trips(BTreeMap::from([((1, 2), Ok(3)), ((4, 5), Err("no".to_owned()))]));
}

#[test]
fn what_cannot_round_trip_is_refused_by_name() {
    let error = decode::<Untagged>(&mut &bytes_of(&Untagged::Wide(1 << 100))[..]).unwrap_err().to_string();
    assert!(error.contains("Untagged") && error.contains("u128"), "{error}");
    assert!(decode::<u8>(&mut &bytes_of(&256)[..]).is_err());
    assert!(decode::<(u8, u8)>(&mut &bytes_of(&(1, 2, 3))[..]).is_err());

    struct Miscounted;
    impl Serialize for Miscounted {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.serialize_seq(Some(2))?.end()
        }
    }
    let mut bytes = vec![7];
    let error = encode(&Miscounted, &mut bytes).unwrap_err().to_string();
    assert!(error.contains("Miscounted: its Serialize announced 2 items and wrote 0"), "{error}");
    assert_eq!(bytes, [7]);
}

#[test]
fn what_serde_would_misread_is_refused_by_name() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Overlapping {
        Float(f64),
        Integer(i64),
        Less { a: u8 },
        More { a: u8, b: u8 },
        Table(HashMap<String, u32>),
    }
    for value in [Overlapping::Integer(3), Overlapping::More { a: 1, b: 2 }] {
        let error = decode::<(u8, Overlapping)>(&mut &bytes_of(&(0, value))[..]).unwrap_err().to_string();
        assert!(error.contains("Overlapping") && error.contains("untagged"), "{error}");
    }
    round_trips([Overlapping::Float(3.0), Overlapping::Less { a: 1 }]);
    round_trips(Overlapping::Table((0..20).map(|n| (n.to_string(), n)).collect()));

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Unnamed(
        #[serde(default, skip_serializing_if = "Option::is_none")] Option<u8>,
        #[serde(default, skip_serializing_if = "Option::is_none")] Option<u8>,
    );
    let error = decode::<Unnamed>(&mut &bytes_of(&Unnamed(None, Some(1)))[..]).unwrap_err().to_string();
    assert!(error.contains("Unnamed: skip_serializing_if"), "{error}");
    round_trips(Unnamed(Some(1), Some(2)));
}

#[test]
fn random_documents_round_trip_and_damaged_ones_never_panic() {
    fn document(random: &mut fastrand::Rng, depth: u8) -> serde_json::Value {
        let text =
            |random: &mut fastrand::Rng| (0..random.u8(..30)).map(|_| random.char(..)).collect::<String>();
        match random.u8(..if depth == 0 { 5 } else { 7 }) {
            0 => json!(random.bool().then(|| random.bool())),
            1 => json!(random.u64(..) >> random.u8(..64)),
            2 => json!(random.i64(..) >> random.u8(..64)),
            3 => json!(random.f64()),
            4 => json!(text(random)),
            5 => (0..random.u8(..4)).map(|_| document(random, depth - 1)).collect(),
            _ => (0..random.u8(..4)).map(|_| (text(random), document(random, depth - 1))).collect(),
        }
    }
    let random = &mut fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let value = document(random, 3);
        let mut bytes = bytes_of(&value);
        round_trips(value);
        let place = random.usize(..bytes.len());
        bytes[place] = random.u8(..);
        let _ = decode::<serde_json::Value>(&mut &bytes[..]);
    }
}

#[test]
fn what_has_the_size_of_an_array_of_floats_reads_as_it_was_written() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Metres(f64);

    round_trips([1.5, -0.0, f64::MAX]);
    round_trips([0.25; 31]);
    round_trips([0.25; 32]);
    round_trips((Metres(1.0), 2.0, crate::Float(3.0)));
    round_trips((1.0, 2.0, u64::MAX));
    round_trips([7_i64, -7, 1 << 62]);
    assert!(decode::<[f64; 3]>(&mut &bytes_of(&[1.0; 4])[..]).is_err());
    assert!(decode::<[u64; 3]>(&mut &bytes_of(&[1.0; 3])[..]).is_err());
}
