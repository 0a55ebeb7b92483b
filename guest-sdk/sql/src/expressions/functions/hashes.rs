//! Digests, checksums, and the hashes that Spark partitions by.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int32Array, Int64Array};
use datafusion::arrow::datatypes::{DataType::*, *};
use datafusion_spark::function::hash as library;

use super::{Call, Scalar};
use crate::error::Result;
use crate::expressions::Typed;
use crate::expressions::format::{is_null, items};
use crate::expressions::kernel::Kernel;
use crate::expressions::zone::MICROS_PER_DAY;
use crate::types;

const SEED: u64 = 42;

pub const FUNCTIONS: &[Scalar] = &[
    ("md5", 1..=1, |call| call.with_library(&[Binary], datafusion::functions::crypto::md5())),
    ("sha sha1", 1..=1, |call| call.with_library(&[Binary], library::sha1())),
    ("sha2", 2..=2, |call| call.with_library(&[Binary, Int32], library::sha2())),
    ("crc32", 1..=1, |call| call.with_library(&[Binary], library::crc32())),
    ("hash", 1..=usize::MAX, |call| {
        hashed(call, Int32, |args| {
            Arc::new(Int32Array::from_iter_values(each_row(args, murmur3).map(|it| it as i32)))
        })
    }),
    ("xxhash64", 1..=usize::MAX, |call| {
        hashed(call, Int64, |args| {
            Arc::new(Int64Array::from_iter_values(
                each_row(args, twox_hash::XxHash64::oneshot).map(|it| it as i64),
            ))
        })
    }),
];

/// Takes a seed and some bytes.
type Mix = fn(u64, &[u8]) -> u64;

fn hashed(call: Call, returns: DataType, run: fn(&[ArrayRef]) -> ArrayRef) -> Result<Typed> {
    if let Some(map) = call.args.iter().find(|arg| !types::is_orderable(&arg.data_type)) {
        return Err(map.mismatch(call.name, "values without maps"));
    }
    Ok(Kernel::new(call.name, returns, move |args| Ok(run(args))).infallible().call(call.args))
}

fn each_row(args: &[ArrayRef], mix: Mix) -> impl Iterator<Item = u64> {
    (0..args[0].len()).map(move |row| args.iter().fold(SEED, |seed, arg| value(arg, row, seed, mix)))
}

fn value(array: &dyn Array, row: usize, seed: u64, mix: Mix) -> u64 {
    macro_rules! at {
        ($type:ty) => {
            array.as_primitive::<$type>().value(row)
        };
    }
    let (int, long) = (|it: i32| mix(seed, &it.to_le_bytes()), |it: i64| mix(seed, &it.to_le_bytes()));
    match array.data_type() {
        _ if is_null(array, row) => seed,
        Boolean => int(array.as_boolean().value(row).into()),
        Int8 => int(at!(Int8Type).into()),
        Int16 => int(at!(Int16Type).into()),
        Int32 => int(at!(Int32Type)),
        Int64 => long(at!(Int64Type)),
        Float32 => int(if at!(Float32Type) == 0.0 { 0 } else { at!(Float32Type).to_bits() as i32 }),
        Float64 => long(if at!(Float64Type) == 0.0 { 0 } else { at!(Float64Type).to_bits() as i64 }),
        Date32 => int(at!(Date32Type)),
        Timestamp(..) => long(at!(TimestampMicrosecondType)),
        Duration(_) => long(at!(DurationMicrosecondType)),
        Interval(IntervalUnit::YearMonth) => int(at!(IntervalYearMonthType)),
        Interval(_) => long(i64::from(at!(IntervalDayTimeType).days).wrapping_mul(MICROS_PER_DAY)),
        Decimal128(..=18, _) => long(at!(Decimal128Type) as i64),
        // The fewest bytes that hold the digits and their sign, as Java's BigInteger gives them.
        Decimal128(..) => {
            let digits = at!(Decimal128Type);
            let sign_bits = if digits < 0 { digits.leading_ones() } else { digits.leading_zeros() };
            mix(seed, &digits.to_be_bytes()[(sign_bits as usize - 1) / 8..])
        }
        Utf8View => mix(seed, array.as_string_view().value(row).as_bytes()),
        Binary => mix(seed, array.as_binary::<i32>().value(row)),
        List(_) => {
            let list = array.as_list::<i32>();
            items(list.value_offsets(), row).fold(seed, |seed, item| value(list.values(), item, seed, mix))
        }
        _ => array.as_struct().columns().iter().fold(seed, |seed, field| value(field, row, seed, mix)),
    }
}

/// Unlike the standard one, Spark's takes each of the last bytes as a signed word.
pub fn murmur3(seed: u64, bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks::<4>();
    let words =
        words.iter().map(|word| u32::from_le_bytes(*word)).chain(rest.iter().map(|byte| *byte as i8 as u32));
    let mut hash = words.fold(seed as u32, |hash, word| {
        let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    }) ^ bytes.len() as u32;
    hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    (hash ^ hash >> 16).into()
}
