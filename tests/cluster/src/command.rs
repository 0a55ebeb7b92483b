use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use serde_json::Value;

use crate::Process;

/// An `nmhost` command that has not run yet.
#[must_use]
pub struct Command(pub(crate) std::process::Command);

/// What a command printed, and how it ended.
pub struct Output {
    /// As a shell gives it: 128 plus the signal, for one that ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub(crate) command: String,
}

impl Command {
    /// Adds arguments, split at white space.
    pub fn words(self, words: &str) -> Self {
        self.args(words.split_whitespace())
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.0.args(arguments);
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn current_dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.0.current_dir(dir);
        self
    }

    /// Its stdin stays open until [`Process::wait`].
    #[track_caller]
    pub fn spawn(self) -> Process {
        Process::start(self.0)
    }

    #[track_caller]
    pub fn run(self) -> Output {
        self.spawn().wait()
    }
}

impl Output {
    /// Asserts that the command succeeded.
    #[track_caller]
    pub fn success(self) -> Self {
        self.exits_with(0)
    }

    /// Asserts its exit code.
    #[track_caller]
    pub fn exits_with(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit code {code}\n{self}");
        self
    }

    /// Asserts that it printed exactly this on stdout.
    #[track_caller]
    pub fn prints(self, stdout: &str) -> Self {
        assert!(self.stdout == stdout, "expected {stdout:?} on stdout\n{self}");
        self
    }

    /// Asserts that each of these is on its stderr.
    #[track_caller]
    pub fn says(self, texts: &[&str]) -> Self {
        for text in texts {
            assert!(self.stderr.contains(text), "expected {text:?} on stderr\n{self}");
        }
        self
    }

    /// The stdout of a command that was given `--json`.
    #[track_caller]
    pub fn json(self) -> Value {
        let output = self.success();
        serde_json::from_str(&output.stdout).unwrap_or_else(|error| panic!("{error}\n{output}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 6000;
        writeln!(f, "{} ended with {}", self.command, self.code)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let end = &text[text.ceil_char_boundary(text.len().saturating_sub(SHOWN))..];
            writeln!(f, "--- {name}, {} bytes\n{end}", text.len())?;
        }
        Ok(())
    }
}
