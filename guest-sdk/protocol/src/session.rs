//! What `nmhost sql` and its driver say to each other. The driver is built into the command, so these may change freely.
//!
//! The driver's arguments are a format (`table`, `csv` or `json`), then `terminal` or `pipe` for what stdout is, and in
//! cluster mode a script. Without a script it connects to [`Address::Submitter`](crate::abi::Address::Submitter), and
//! answers requests until the command closes that channel. It prints results, errors and times itself.

use serde::{Deserialize, Serialize};

/// The longest statement.
pub const MAX_STATEMENT_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Runs one statement, which starts on this line of its script. It gets [`Response::Finished`].
    Execute { statement: String, line: u32 },
    /// Fails in place of a statement that is too long to be sent. It gets [`Response::Finished`].
    TooLong { line: u32 },
    /// Ends the running statement, if there is one. It has no response of its own.
    Cancel,
    /// Gets [`Response::Names`].
    Names,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Response {
    /// `stops_script` says that the statement has failed, and that `hive.cli.errors.ignore` is not set.
    Finished { stops_script: bool },
    /// The tables, columns and functions that a prompt may complete.
    Names(Vec<String>),
}

/// The offset just after the first `;` that is outside quotes and comments, or `None` if the statement goes on.
pub fn end_of_statement(text: &str) -> Option<usize> {
    let mut splitter = Splitter::default();
    text.bytes().position(|byte| splitter.ends_statement(byte)).map(|at| at + 1)
}

/// Whether the text has only spaces, comments and semicolons.
pub fn is_blank(text: &str) -> bool {
    let mut splitter = Splitter::default();
    for byte in text.bytes() {
        splitter.ends_statement(byte);
        if splitter.has_code {
            return false;
        }
    }
    matches!(splitter.state, State::Code | State::LineComment)
}

/// The text from its first byte that is neither a space nor in a comment.
pub fn without_leading_comments(text: &str) -> &str {
    let (mut splitter, mut start) = (Splitter::default(), 0);
    for (at, byte) in text.bytes().enumerate() {
        if let State::Code = splitter.state {
            start = at;
        }
        if splitter.ends_statement(byte) || splitter.has_code {
            return &text[start..];
        }
    }
    if matches!(splitter.state, State::Code | State::LineComment) { "" } else { &text[start..] }
}

/// A script's statements, each with the line that it starts on. The last needs no semicolon.
pub fn statements(script: &str) -> impl Iterator<Item = (&str, u32)> {
    let (mut rest, mut line) = (script, 1u32);
    let all = std::iter::from_fn(move || {
        let (statement, first_line);
        (statement, rest) = rest.split_at(end_of_statement(rest).unwrap_or(rest.len()));
        (first_line, line) = (line, line.saturating_add(statement.matches('\n').count() as u32));
        (!statement.is_empty()).then_some((statement, first_line))
    });
    all.filter(|(statement, _)| !is_blank(statement))
}

/// Finds the ends of statements a byte at a time, so that a script may arrive in pieces.
#[derive(Default)]
pub struct Splitter {
    state: State,
    has_code: bool,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Code,
    /// After a lone `r`, a quote opens a text such as `r'\d'`, in which a backslash escapes nothing.
    Word {
        is_raw_prefix: bool,
    },
    /// After a `-` or a `/`, which may begin a comment.
    Sign(u8),
    LineComment,
    /// Comments nest, as in Spark. `last` is the byte before, unless that ended a `/*` or a `*/`.
    Comment {
        depth: u32,
        last: u8,
    },
    Quoted {
        quote: u8,
        is_raw: bool,
        is_escaped: bool,
    },
}

impl Splitter {
    /// Takes the next byte, and returns whether it is a `;` outside quotes and comments.
    pub fn ends_statement(&mut self, byte: u8) -> bool {
        use State::*;
        self.state = match (self.state, byte) {
            (Sign(b'-'), b'-') => LineComment,
            (LineComment, b'\n') => Code,
            (LineComment, _) => LineComment,
            (Sign(b'/'), b'*') => Comment { depth: 1, last: 0 },
            (Comment { depth, last: b'/' }, b'*') => Comment { depth: depth.saturating_add(1), last: 0 },
            (Comment { depth: 1, last: b'*' }, b'/') => Code,
            (Comment { depth, last: b'*' }, b'/') => Comment { depth: depth - 1, last: 0 },
            (Comment { depth, .. }, last) => Comment { depth, last },
            (Quoted { quote, is_escaped: false, .. }, _) if byte == quote => Code,
            (Quoted { quote, is_raw, is_escaped }, _) => {
                Quoted { quote, is_raw, is_escaped: byte == b'\\' && !is_raw && !is_escaped }
            }
            (Code | Word { .. } | Sign(_), _) => {
                self.take_code(byte);
                return byte == b';';
            }
        };
        false
    }

    fn take_code(&mut self, byte: u8) {
        let before = self.state;
        self.state = match byte {
            b'-' | b'/' => State::Sign(byte),
            b'\'' | b'"' | b'`' => {
                let is_raw = byte == b'`' || matches!(before, State::Word { is_raw_prefix: true });
                State::Quoted { quote: byte, is_raw, is_escaped: false }
            }
            b'r' | b'R' if !matches!(before, State::Word { .. }) => State::Word { is_raw_prefix: true },
            _ if byte.is_ascii_alphanumeric() || byte == b'_' => State::Word { is_raw_prefix: false },
            _ => State::Code,
        };
        let may_be_blank = matches!(byte, b';' | b'-' | b'/') || byte.is_ascii_whitespace();
        self.has_code |= !may_be_blank || matches!(before, State::Sign(_));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_semicolon_in_code_ends_a_statement() {
        let script = "SELECT ';', \"a\\\";\", `b;\\`; -- no;\n;/* a /* b; */ c; */\nSELECT r'\\';SELECT 'é;";
        let expected = [
            ("SELECT ';', \"a\\\";\", `b;\\`;", 1),
            ("/* a /* b; */ c; */\nSELECT r'\\';", 2),
            ("SELECT 'é;", 3),
        ];
        assert_eq!(Vec::from_iter(statements(script)), expected);
        assert_eq!(end_of_statement("SELECT 1 -- ;"), None);
        assert!(is_blank(" -- a\n;") && !is_blank("/* never closed; SELECT 1"));
        assert_eq!(
            ["-- a\n /* é */ é b", " - 1", " /* a", "-- a"].map(without_leading_comments),
            ["é b", "- 1", "/* a", ""]
        );
        assert!(is_blank("/*/ */--") && !["-", "- ", "/;", "/-- a", "''"].into_iter().any(is_blank));
        assert_eq!(
            ["or'\\';'", "'\\\\';", "1-;", "/**/;"].map(end_of_statement),
            [None, Some(5), Some(3), Some(5)]
        );
    }
}
