//! The sandbox's imports. They keep no state, because a snapshot is taken in the middle of a call.

#![allow(unsafe_code)]

use nmhost_protocol::abi::{Answer, Handle, HostError};
use nmhost_protocol::wire;

use super::malformed;

mod raw {
    #[link(wasm_import_module = "nmhost_v1")]
    unsafe extern "C" {
        pub fn call(request: *const u8, len: usize) -> usize;
        pub fn take(into: *mut u8);
        pub fn read(handle: u32, into: *mut u8, len: usize) -> isize;
        pub fn write(handle: u32, section: u32, from: *const u8, len: usize) -> isize;
    }
}

pub fn call(request: &[u8]) -> Answer {
    // SAFETY: the host only reads the slice.
    let len = unsafe { raw::call(request.as_ptr(), request.len()) };
    // SAFETY: `len` is what the host has just announced.
    wire::decode(&unsafe { take(len) }).map_err(malformed)?
}

/// Makes an encoded call and leaves its answer, which takes no memory.
pub fn tell(request: &[u8]) {
    // SAFETY: the host only reads the slice.
    unsafe { raw::call(request.as_ptr(), request.len()) };
}

pub fn read(reader: Handle, into: &mut Vec<u8>) -> Result<usize, HostError> {
    let room = into.spare_capacity_mut();
    // SAFETY: the host writes within `room`, and returns how much of it it filled, or announces an error.
    unsafe {
        let count = checked(raw::read(reader.0, room.as_mut_ptr().cast(), room.len()))?;
        into.set_len(into.len() + count);
        Ok(count)
    }
}

pub fn write(writer: Handle, section: u32, bytes: &[u8]) -> Result<(), HostError> {
    // SAFETY: the host only reads the slice, and its result goes straight to `checked`.
    unsafe { checked(raw::write(writer.0, section, bytes.as_ptr(), bytes.len())).map(drop) }
}

/// # Safety
/// `result` must be what the latest `read` or `write` returned.
unsafe fn checked(result: isize) -> Result<usize, HostError> {
    // SAFETY: a negative result announces the length of an error.
    let error = |_| wire::decode(&unsafe { take(result.unsigned_abs()) }).unwrap_or_else(malformed);
    usize::try_from(result).map_err(error)
}

/// # Safety
/// `len` must be the length that the host last announced.
unsafe fn take(len: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(len);
    // SAFETY: the host fills exactly `len` bytes.
    unsafe {
        raw::take(bytes.as_mut_ptr());
        bytes.set_len(len);
    }
    bytes
}
