//! Functions and operators on the bits of integers.

use datafusion::arrow::datatypes::DataType::{self, *};

use super::{Call, Scalar};
use crate::error::{Result, bail};
use crate::expressions::{CastMode, Typed};

pub const FUNCTIONS: &[Scalar] = &[
    ("&", 2..=2, |call| combine(call, |a, b| a & b)),
    ("|", 2..=2, |call| combine(call, |a, b| a | b)),
    ("^", 2..=2, |call| combine(call, |a, b| a ^ b)),
    ("~", 1..=1, |call| {
        let (binder, name, data_type) =
            (call.binder, format!("~{}", call.args[0].name), integer_type(&call)?);
        Ok(binder.cast(call.total(|bits: i64| !bits)?, &data_type, CastMode::Try)?.called(name))
    }),
    ("<< shiftleft", 2..=2, |call| shift(call, i32::wrapping_shl, i64::wrapping_shl)),
    (">> shiftright", 2..=2, |call| shift(call, i32::wrapping_shr, i64::wrapping_shr)),
    (">>> shiftrightunsigned", 2..=2, |call| {
        shift(
            call,
            |bits, by| (bits as u32).wrapping_shr(by) as i32,
            |bits, by| (bits as u64).wrapping_shr(by) as i64,
        )
    }),
    ("bit_count", 1..=1, |call| match call.args[0].data_type {
        Boolean => call.total(|bit: bool| i32::from(bit)),
        _ => {
            call.requiring(0, "an integer", DataType::is_integer)?.total(|bits: i64| bits.count_ones() as i32)
        }
    }),
    ("bit_get getbit", 2..=2, |call| {
        let call = call.requiring(0, "an integer", DataType::is_integer)?;
        let (name, width) = (call.name, 8 * call.args[0].data_type.primitive_width().unwrap_or(4) as i32);
        call.binder.rows(&format!("{name}_of_{width}"), call.args, move |bits: i64, place: i32| {
            if !(0..width).contains(&place) {
                bail!("INVALID_PARAMETER_VALUE", "there is no bit {place}; give one from 0 to {}", width - 1);
            }
            Ok((bits >> place & 1) as i8)
        })
    }),
];

fn integer_type(call: &Call) -> Result<DataType> {
    match call.binder.common_type(call.name, call.args.iter().map(|arg| &arg.data_type))? {
        Null => Ok(Int32),
        common if common.is_integer() => Ok(common),
        _ => {
            let other = call.args.iter().find(|arg| !arg.data_type.is_integer()).unwrap_or(&call.args[0]);
            Err(other.mismatch(call.name, "integers"))
        }
    }
}

fn infix(call: &Call) -> String {
    format!("({} {} {})", call.args[0].name, call.name, call.args[1].name)
}

fn combine(call: Call, operator: fn(i64, i64) -> i64) -> Result<Typed> {
    let (binder, name, data_type) = (call.binder, infix(&call), integer_type(&call)?);
    Ok(binder.cast(call.total(operator)?, &data_type, CastMode::Try)?.called(name))
}

fn shift(call: Call, narrow: fn(i32, u32) -> i32, wide: fn(i64, u32) -> i64) -> Result<Typed> {
    let name = if call.name.starts_with("shift") { call.spelling() } else { infix(&call) };
    let shifted = match call.args[0].data_type {
        Int64 => call.total(move |bits: i64, by: i32| wide(bits, by as u32)),
        _ => call.total(move |bits: i32, by: i32| narrow(bits, by as u32)),
    };
    Ok(shifted?.called(name))
}
