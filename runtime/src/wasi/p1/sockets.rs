//! The calls on sockets, of which a guest has none.

use super::WasiCall;
use crate::files::{Errno, Result};

impl WasiCall<'_> {
    pub(super) async fn sock_accept(&mut self, fd: u32, _flags: u32, _out: u32) -> Result {
        self.refuse(fd, Errno::NOTSOCK)
    }

    pub(super) async fn sock_recv(&mut self, fd: u32, _: u32, _: u32, _: u32, _: u32, _: u32) -> Result {
        self.refuse(fd, Errno::NOTSOCK)
    }

    pub(super) async fn sock_send(&mut self, fd: u32, _: u32, _: u32, _: u32, _: u32) -> Result {
        self.refuse(fd, Errno::NOTSOCK)
    }

    pub(super) async fn sock_shutdown(&mut self, fd: u32, _how: u32) -> Result {
        self.refuse(fd, Errno::NOTSOCK)
    }
}
