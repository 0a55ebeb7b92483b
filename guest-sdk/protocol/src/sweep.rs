//! What `nmhost shell` and its ApplicationMaster tell each other of a sweep. Each record is a line of fields between tabs.

use std::fmt;

/// The file in the master's working directory that has an [`Input`] for each container.
pub const LIST_FILE: &str = ".nmhost-inputs";

#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    /// Its place in the user's list, which stays the same when a sweep is resumed.
    pub id: u64,
    /// The offset and the size of its file in the application's pack.
    pub packed: Option<(u64, u64)>,
    pub text: String,
}

/// The last try of one `YARN_SHELL_ID`.
#[derive(Clone, Debug, PartialEq)]
pub struct Finished {
    pub id: u64,
    pub container: String,
    pub exit_code: i32,
    pub millis: u64,
    /// On one line.
    pub message: String,
}

impl Input {
    pub fn parse(line: &str) -> Option<Self> {
        let [id, offset, bytes, text] = fields(line)?;
        Some(Self {
            id: id.parse().ok()?,
            packed: offset.parse().ok().zip(bytes.parse().ok()),
            text: text.into(),
        })
    }
}

impl Finished {
    pub fn parse(line: &str) -> Option<Self> {
        let [id, container, exit_code, millis, message] = fields(line)?;
        let (id, exit_code, millis) = (id.parse().ok()?, exit_code.parse().ok()?, millis.parse().ok()?);
        Some(Self { id, container: container.into(), exit_code, millis, message: message.into() })
    }
}

fn fields<const N: usize>(line: &str) -> Option<[&str; N]> {
    Vec::from_iter(line.splitn(N, '\t')).try_into().ok()
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.packed {
            Some((offset, bytes)) => write!(f, "{}\t{offset}\t{bytes}\t{}", self.id, self.text),
            None => write!(f, "{}\t\t\t{}", self.id, self.text),
        }
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { id, container, exit_code, millis, message } = self;
        write!(f, "{id}\t{container}\t{exit_code}\t{millis}\t{message}")
    }
}
