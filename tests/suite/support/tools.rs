//! Tools that a machine may lack.

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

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
