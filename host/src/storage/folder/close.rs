#![allow(unsafe_code)]

use std::io;
use std::os::fd::{IntoRawFd, OwnedFd};

/// NFS and FUSE may report a failed write only here. Dropping a file ignores that, and syncing it is slow.
pub fn close(file: OwnedFd) -> io::Result<()> {
    // SAFETY: the descriptor is owned, and is not used again.
    if unsafe { libc::close(file.into_raw_fd()) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
