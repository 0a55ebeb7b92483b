//! Runs the user's Python beside the server.

use std::ffi::OsString;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;

use anyhow::{Context, Result};
use nmhost_protocol::Exit;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::outcome::{CommandFailed, bad_options};

const LAUNCHER: &str = include_str!("launcher.py");
const INTERPRETERS: [&str; 2] = ["PYSPARK_DRIVER_PYTHON", "PYSPARK_PYTHON"];

/// Runs a script with its arguments, or a shell if there is none.
pub async fn run(url: &str, script: &[OsString]) -> Result<()> {
    let named = INTERPRETERS.iter().find_map(|name| std::env::var_os(name).filter(|value| !value.is_empty()));
    let program = named.unwrap_or("python3".into());
    // A file that is only in memory is never left behind.
    let mut launcher = std::fs::File::from(memfd_create("launcher.py", MemfdFlags::CLOEXEC)?);
    launcher.write_all(LAUNCHER.as_bytes())?;
    let path = format!("/proc/{}/fd/{}", std::process::id(), launcher.as_raw_fd());

    let mut python = tokio::process::Command::new(&program);
    // The token is in a variable, since other users can see arguments.
    python.env("SPARK_REMOTE", url).env("NMHOST_PID", std::process::id().to_string()).env_remove("MASTER");
    if script.is_empty() {
        let options = std::env::var("PYSPARK_DRIVER_PYTHON_OPTS").unwrap_or("-i".into());
        python.env("PYTHONSTARTUP", &path).args(options.split_whitespace());
    } else {
        python.env("NMHOST_SCRIPT", "1").args(["-c", LAUNCHER]).args(script);
    }
    // Ctrl-C reaches Python from the terminal, and is its to handle.
    let (_interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let advice =
        || format!("cannot run {}; install Python 3, or name it in {}", program.display(), INTERPRETERS[1]);
    let mut child = python.kill_on_drop(true).spawn().with_context(advice).map_err(bad_options)?;
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            _ = terminate.recv() => {
                let _ = child.id().and_then(|id| Pid::from_raw(id as i32)).map(|id| kill_process(id, Signal::TERM));
            }
        }
    };
    match status.code().or(status.signal().map(|signal| 128 + signal)) {
        Some(0) => Ok(()),
        code => Err(CommandFailed(
            Exit::with_code(code.unwrap_or(1)).with_message(format!("Python ended with {status}")),
        )
        .into()),
    }
}
