//! Bounds how deeply a request nests before it is decoded, since decoding recurses.

use prost::encoding::{WireType, decode_key, decode_varint};

use crate::error::{Result, bail};

/// A step of a DataFrame, or a call in an expression, takes two levels.
const MAX_DEPTH: usize = 1500;

/// It does not know the schema, so it takes any field that reads as a message for one.
pub fn check(message: &[u8]) -> Result<()> {
    let mut open = vec![message];
    while let Some(rest) = open.last_mut() {
        match next_field(rest) {
            Some(inner) => open.extend(inner),
            None => drop(open.pop()),
        }
        if open.len() > MAX_DEPTH {
            bail!(
                "STATEMENT_TOO_COMPLEX",
                "the plan has too many steps; cut it with localCheckpoint(), or use one select for many withColumn"
            );
        }
    }
    Ok(())
}

/// Skips a field, and gives its bytes if they may be a message. It gives `None` where the message ends.
fn next_field<'m>(rest: &mut &'m [u8]) -> Option<Option<&'m [u8]>> {
    match decode_key(rest).ok()?.1 {
        WireType::Varint => decode_varint(rest).ok().map(|_| None),
        WireType::ThirtyTwoBit => rest.split_off(..4).map(|_| None),
        WireType::SixtyFourBit => rest.split_off(..8).map(|_| None),
        WireType::LengthDelimited => {
            let length = usize::try_from(decode_varint(rest).ok()?).ok()?;
            rest.split_off(..length).map(Some)
        }
        WireType::StartGroup => Some(Some(std::mem::take(rest))),
        WireType::EndGroup => Some(None),
    }
}
