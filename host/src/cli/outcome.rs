//! How a command ends: its final message, and its exit code.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use nmhost_client::plain;
pub use nmhost_client::{CommandFailed, bad_options};
use nmhost_protocol::{ApplicationId, Cause, Exit};

use super::logging;

pub fn of_application(id: ApplicationId, exit: Exit) -> Result<()> {
    if exit.is_success() {
        return Ok(());
    }
    let what = exit.summary();
    let what = what.strip_prefix(&id.to_string()).map_or(what.clone(), |rest| format!("it{rest}"));
    Err(CommandFailed(Exit { message: format!("{id} failed: {what}"), ..exit }).into())
}

/// Whether the application was killed, or ran out of time.
pub fn is_cut_short(error: &anyhow::Error) -> bool {
    error
        .downcast_ref()
        .is_some_and(|CommandFailed(exit)| matches!(exit.cause, Cause::Killed | Cause::TimedOut))
}

/// Prints one of the command's own messages on stderr.
pub fn say(line: &str) {
    if logging::is_json() {
        return tracing::info!("{line}");
    }
    let _ = io::stderr().write_all(format!("nmhost: {}\n", plain(line)).as_bytes());
}

pub fn exit_code(result: Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    if logging::is_json() {
        tracing::error!("{error:#}");
    } else if is_cut_short(&error) {
        // Print on another thread, because a stalled reader of stdout may be the reader of stderr too.
        let (line, (said, done)) = (format!("{error:#}"), mpsc::channel::<()>());
        std::thread::spawn(move || {
            say(&line);
            drop(said);
        });
        let _ = done.recv_timeout(Duration::from_secs(1));
    } else {
        say(&format!("{error:#}"));
    }
    // An exit status keeps only the lowest byte, and a failure must never become 0.
    error
        .downcast_ref()
        .map_or(Cause::Refused.exit_code() as u8, |CommandFailed(exit)| (exit.code as u8).max(1))
        .into()
}
