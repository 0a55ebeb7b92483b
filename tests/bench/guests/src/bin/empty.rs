//! The sandbox's `/bin/true`.

fn main() {}
