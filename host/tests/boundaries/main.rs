//! What the host refuses of guests and of peers, tried with its crates linked into one process.

mod arbitrary_calls;
mod authorization;
mod session;
