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
    /// It exceeded a limit.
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

impl Cause {
    /// The code that a command ends with for this cause. A program that exits gives its own.
    pub const fn exit_code(self) -> i32 {
        match self {
            Self::Exited => 0,
            Self::TimedOut => 124,
            Self::Refused | Self::Lost | Self::Preempted | Self::Unknown => 125,
            Self::BadModule => 126,
            Self::Crashed => 134,
            Self::Limit | Self::Killed => 137,
        }
    }
}

impl Exit {
    /// An ending whose code follows from its cause.
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        let code = cause.exit_code();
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

    /// A refusal of a module that does not exist, with the code 127.
    pub fn module_not_found(message: impl Into<String>) -> Self {
        Self { code: 127, ..Self::new(Cause::BadModule, message) }
    }

    /// The same ending, with this message.
    #[must_use]
    pub fn with_message(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self }
    }

    /// What happened, without the backtrace.
    pub fn summary(&self) -> String {
        if self.message.is_empty() { format!("exited with code {}", self.code) } else { self.message.clone() }
    }

    /// Whether the program ended by itself, with the code 0.
    pub fn is_success(&self) -> bool {
        self.cause == Cause::Exited && self.code == 0
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.summary())?;
        if !self.backtrace.is_empty() {
            write!(f, "\nbacktrace:\n{}", self.backtrace.trim_end())?;
        }
        Ok(())
    }
}
