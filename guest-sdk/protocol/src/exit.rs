use std::fmt;

use serde::{Deserialize, Serialize};

/// How a task, a container or an application ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(target_family = "wasm", non_exhaustive)]
pub struct Exit {
    /// What ended it, which says whether to try again.
    pub cause: Cause,
    /// The code that a command ends with because of this.
    pub code: i32,
    /// What happened and what to do about it. It may hold a tenant's text.
    pub message: String,
    /// One frame a line, innermost first. Empty if there is none.
    pub backtrace: String,
}

/// The kind of an [`Exit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(target_family = "wasm", non_exhaustive)]
pub enum Cause {
    /// The program returned, or exited with a code of its own.
    Exited,
    /// A panic or a trap.
    Crashed,
    /// It passed a limit.
    Limit,
    /// It ran out of time.
    TimedOut,
    /// A person or its ApplicationMaster ended it, or its application ended.
    Killed,
    /// Its module cannot run.
    BadModule,
    /// The cluster would not or could not start it.
    Refused,
    /// Its node, or the snapshot that it needed, is gone. This is no fault of the program.
    Lost,
    /// Its room was borrowed, and was taken back. This is no fault of the program either.
    Preempted,
    /// A cause from a later release.
    #[serde(other)]
    Unknown,
}

impl Exit {
    /// An ending whose code follows from its cause.
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        let code = match cause {
            Cause::Exited => 0,
            Cause::TimedOut => 124,
            Cause::Refused | Cause::Lost | Cause::Preempted | Cause::Unknown => 125,
            Cause::BadModule => 126,
            Cause::Crashed => 134,
            Cause::Limit | Cause::Killed => 137,
        };
        Self { cause, code, message: message.into(), backtrace: String::new() }
    }

    /// A program's own ending.
    pub fn with_code(code: i32) -> Self {
        Self { code, ..Self::new(Cause::Exited, "") }
    }

    /// A refusal of what the user typed, with the code 2.
    pub fn bad_options(message: impl Into<String>) -> Self {
        Self { code: 2, ..Self::new(Cause::Refused, message) }
    }

    /// The same ending, with this message.
    #[must_use]
    pub fn with_message(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self }
    }

    /// Whether the program ended by itself, with the code 0.
    pub fn is_success(&self) -> bool {
        self.cause == Cause::Exited && self.code == 0
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.message.as_str() {
            "" => write!(f, "exited with code {}", self.code)?,
            message => f.write_str(message)?,
        }
        if !self.backtrace.is_empty() {
            write!(f, "\nbacktrace:\n{}", self.backtrace.trim_end())?;
        }
        Ok(())
    }
}
