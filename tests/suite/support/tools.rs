//! Other projects' programs, which a machine may lack.

use std::io::{self, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{env, process};

use super::ROOT;

/// Says loudly that tests are left out. In CI that is a failure.
pub fn leave_out(problem: &str) {
    assert!(env::var_os("CI").is_none(), "{problem}");
    // `eprintln` would be captured.
    io::stderr().write_all(format!("\nWARNING: {problem}\n").as_bytes()).unwrap();
}

/// A program on PATH, or else in the package that `make test` installs.
pub fn find(program: &str, package: &str, problem: &str) -> Option<PathBuf> {
    let on_path = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let folders = on_path.into_iter().chain([Path::new(ROOT).join("target").join(package).join("bin")]);
    let found = folders.map(|dir| dir.join(program)).find(|path| path.exists());
    if found.is_none() {
        leave_out(problem);
    }
    found
}

/// For a server that must be told its port. It lies below those that the kernel gives out, so no connection
/// takes it before the server starts, or while that restarts.
pub fn free_port() -> u16 {
    static GIVEN: AtomicU32 = AtomicU32::new(0);
    // Suites that run side by side start far apart.
    let next = || 20_000 + ((process::id() * 499 + GIVEN.fetch_add(1, Relaxed)) % 12_000) as u16;
    std::iter::repeat_with(next).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}
